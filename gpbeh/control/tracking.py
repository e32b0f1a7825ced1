"""A controlled plant's state, and the bias that keeps its plans free of steady offset.

The bias is a running mean of the filter's corrections to [x⁺; y]. At a steady state those are constant, so
the biased model rests exactly where the plant does, whatever the mismatch.
"""

import numpy as np
from scipy.linalg import block_diag

from ..data.record import Array
from ..dynamics.loop.recursions import extended_filter
from .plant import Plant, carried

WINDOW = 100

_OWN_ROWS, _MOST_NEW_ROWS = 25, 20
_FORGETTING = 0.07
# As shares of the noise and of an output's range: so that states follow a load, and the filter has a gain.
_LOAD, _LEAST_NOISE = 0.1, 1e-6


class Tracking:
    """An extended Kalman filter that carries on when it is given the same past with a few more rows.

    After `follow`: the state `x`, the `bias`, the one-step errors' `scatter` about their mean, and the
    `recent` rows with predictions in place of missing outputs.
    """

    def __init__(self, plant: Plant) -> None:
        self.plant, least = plant, _LEAST_NOISE * plant.spans[plant.inputs :]
        noise, self._kept = np.maximum(plant.noise, least), WINDOW + plant.history
        if plant.measures_state:
            self._shocks = np.ascontiguousarray(plant.entries * noise)
        else:
            added = block_diag(_loads(plant, noise), np.diag(least))
            self._shocks = np.ascontiguousarray(np.hstack([plant.shocks, added]))
        self._tail, self._length = np.empty((0, 0)), 0

    def follow(self, past: Array, length: int) -> None:
        """Take in the last scaled rows of a past of this `length`."""
        if (new := self._new_rows(past, length)) is None:
            start = max(len(past) - WINDOW, min(len(past), self._own_rows))
            while np.isnan(x := self.plant.state(past[:start])).any():
                if (start := start + 1) > len(past):
                    raise ValueError(
                        f"past needs {max(self.plant.history, 1)} sample(s) in a row without a gap"
                    )
            self.x, self._root, self.recent = x.copy(), np.zeros((len(x), len(x))), past[:start]
            self.bias, self.scatter = np.zeros(len(self.plant.W)), np.zeros(len(self.plant.noise))
            new = len(past) - start
        if new:
            self._advance(past[-new:])
        self._tail, self._length = past[-WINDOW // 2 :], length

    @property
    def _own_rows(self) -> int:
        """The model's own filter takes the first rows, since it knows how little is known of the state."""
        return self.plant.history + _OWN_ROWS * (not self.plant.measures_state)

    def _new_rows(self, past: Array, length: int) -> int | None:
        # A window that slides keeps its length.
        for new in [length - self._length] if length != self._length else [1, 0]:
            if 0 <= new <= _MOST_NEW_ROWS and len(self._tail) and self._length >= self._own_rows:
                old = past[: len(past) - new][-len(self._tail) :]
                if len(old) >= len(self._tail) - 1 > 0 and np.array_equal(old, self._tail[-len(old) :], True):
                    return new
        return None

    def _advance(self, rows: Array) -> None:
        plant, order = self.plant, self.plant.order
        u, y = (each.copy() for each in np.hsplit(rows, [plant.inputs]))
        unknown, u, states = np.isnan(u), np.nan_to_num(u), np.empty((len(u), order))
        work = np.zeros((2, len(plant.W), sum(plant.P.shape) + self._shocks.shape[1]))
        plant.compiled(extended_filter)(
            *(plant.W, plant.P, plant.source, plant.dual, self._shocks, u, unknown, y, self.x, self._root),
            *(states, np.empty((0, order, order)), np.empty((0, order, y.shape[1])), np.empty_like(y)),
            *(
                np.empty(plant.dual.shape[1]),
                np.empty((len(plant.dual), len(plant.P))),
                work,
                plant.scratch(),
            ),
        )
        for x, after, inputs, outputs, lost in zip(states, [*states[1:], self.x], u, y, unknown, strict=True):
            step, gaps = plant.run(x, inputs[None], slopes=False), np.isnan(outputs)
            outputs[gaps] = (step.y[0] + self.bias[order:])[gaps]
            if not (gaps.all() or lost.any()):
                surprise = np.append(after - step.end, outputs - step.y[0]) - self.bias
                self.bias += _FORGETTING * surprise
                self.scatter += _FORGETTING / 2 * (np.square(surprise[order:]) - self.scatter)
        self.recent = np.vstack([self.recent, np.hstack([u, y])])[-self._kept :]


def _loads(plant: Plant, noise: Array) -> Array:
    """Return changes of the states that each move the coming outputs by a small share of their `noise`."""
    own = np.arange(plant.order) < plant.is_noise.argmax()
    slopes = plant.slopes(np.append(plant.rest, np.zeros(plant.inputs))[None]).repeat(_OWN_ROWS, axis=0)
    starts = np.eye(plant.order)[:, own]
    seen = carried(slopes, np.zeros((*slopes.shape[:2], own.sum())), starts)[0] / noise[:, None]
    _, sizes, directions = np.linalg.svd(np.vstack(list(seen)) / _OWN_ROWS**0.5, full_matrices=False)
    return _LOAD * starts @ directions.T / sizes.clip(0.1 * sizes.max(initial=1e-300))
