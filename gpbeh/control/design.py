"""The input from which a model would learn most.

Posterior draws stand for what is unknown. Piece by piece, it takes the candidate whose measurements would
most shrink the variance of free runs under random inputs within the same limits.
"""

from typing import Any

import numpy as np

from ..data.record import Array
from ..dynamics.model import Model
from ..errors import whole_number
from ..progress import progress
from ..tensors import threads_for_torch
from .choice import best_plant
from .plant import Deviations, Plant, Run, carried
from .values import Limits

LONGEST_DESIGN = 20_000

_DRAWS, _CANDIDATES, _REFERENCE_RUNS, _REFERENCE_PIECES = 300, 20, 24, 2
_SHORTEST_PIECE, _LONGEST_PIECE, _SCREENED, _AT_A_BOUND = 16, 100, 300, 0.4
_DIVERGES = "the model diverges under inputs within these limits; narrow u_bounds, or give another member"
_RUNAWAY = 3.0  # training ranges
_LEAST_NOISE, _SAFE = 1e-3, 2.0  # a share of an output's range, and standard deviations inside its limits


def design(
    model: Model,
    samples: int,
    *,
    u_bounds: Any = None,
    rate: Any = None,
    y_bounds: Any = None,
    member: int | None = None,
    seed: int = 0,
) -> Array:
    """Design the next experiment's input ``(samples, m)``, to shrink Σ_N most where the plant will run.

    The plant should start at rest, under inputs in the middle of their bounds.

    Parameters
    ----------
    model : Model
    samples : int
    u_bounds, rate, y_bounds
        As for `MPC`. Outputs keep two standard deviations of the model's band inside their limits.
    member : int, optional
        Which member of an average, by weight; by default the most typical.
    seed : int

    Examples
    --------
    >>> import gpbeh as gb
    >>> u = gb.design(gb.fit(gb.examples.valve(60), lag=3), 40, u_bounds=(-2, 2))
    >>> u.shape, bool(abs(u).max() <= 2)
    ((40, 1), True)
    """
    plant, random = best_plant(model, member), np.random.default_rng(whole_number("seed", seed))
    if whole_number("samples", samples, 1) > LONGEST_DESIGN:
        raise ValueError(
            f"samples is {samples}, over the limit of {LONGEST_DESIGN}; design a part and repeat it"
        )
    limits = Limits.of(model.channels, u_bounds, rate, y_bounds)
    if not np.isfinite([limits.low, limits.high]).all():
        raise ValueError("u_bounds must be finite")
    with threads_for_torch(), progress("designing", "samples", samples) as bar:
        search = _Search(plant, limits.scaled(model.channels), random)
        pieces: list[Array] = []
        while sum(map(len, pieces)) < samples:
            pieces.append(search.next_piece())
            bar.update(len(pieces[-1]))
    u = (
        np.vstack(pieces)[:samples] * model.channels.scale[: plant.inputs]
        + model.channels.offset[: plant.inputs]
    )
    return limits.obeyed(u, (limits.low + limits.high) / 2)


class _Search:
    """The experiment so far: its state, each draw's deviation from that, and the draws' covariance."""

    def __init__(self, plant: Plant, limits: Limits, random: np.random.Generator) -> None:
        self.plant, self.limits, self.random, self.last = (
            plant,
            limits,
            random,
            (limits.low + limits.high) / 2,
        )
        settling = plant.settling(plant.slopes(np.append(plant.rest, self.last)[None])[0])
        self.length = int(np.clip(settling, _SHORTEST_PIECE, _LONGEST_PIECE)) + plant.history
        rest = plant.run(plant.rest, np.tile(self.last, (min(settling, 10 * self.length), 1)))
        inputs = self._random_inputs(_REFERENCE_RUNS, _REFERENCE_PIECES * self.length, 0.0)
        # A model may run away where the plant would not, and such runs tell nothing.
        widening = max(((limits.high - limits.low) / plant.spans[: plant.inputs]).max(), 1.0)
        self.middle, self.sane = rest.y[0], _RUNAWAY * widening * plant.spans[plant.inputs :]
        runs = [run for u in inputs if self._is_sane((run := plant.run(rest.end, u)).y)]
        if not runs:
            raise ValueError(_DIVERGES)
        near = np.vstack([run.signals for run in runs])
        self.deviations: Deviations = plant.deviations(_DRAWS, near, random)
        self.x, self.covariance = rest.end, np.eye(_DRAWS) / _DRAWS
        self.change = carried(rest.slopes, self.deviations(rest.points), np.zeros((plant.order, _DRAWS)))[1]
        spans = plant.spans[plant.inputs :, None]
        features = np.vstack(
            [carried(run.slopes, self.deviations(run.points), self.change)[0] for run in runs]
        )
        y = near[:, plant.inputs :]
        inside = ((y >= limits.y_low) & (y <= limits.y_high)).all(axis=1)
        rows = (features[inside if inside.any() else ...] / spans).reshape(-1, _DRAWS)
        self.interest, self.noise = rows.T @ rows, np.maximum(plant.noise[:, None], _LEAST_NOISE * spans)

    def next_piece(self) -> Array:
        """Return the first quarter of the best candidate, and take its measurements as made."""
        candidates, weighed = self._candidates(), self.covariance @ self.interest
        scores = []
        for u in candidates:
            features, risk, *_ = self._measured(u)
            gains = self._gains(features)
            scores.append((-risk, float(np.sum((features @ weighed) * gains))))
        u = candidates[max(range(len(scores)), key=scores.__getitem__)][: self.length // 4]
        features, _, run, self.change = self._measured(u)
        if ((run.y < self.limits.y_low) | (run.y > self.limits.y_high)).any():
            raise ValueError("no input was found that keeps the outputs within y_bounds; move the limits")
        self.covariance -= (features @ self.covariance).T @ self._gains(features)
        self.x, self.last = run.end, u[-1]
        return u

    def _candidates(self) -> Array:
        """Return random inputs: those of many whose mean run keeps best to the output limits."""
        is_limited = self.limits.is_limited.any()
        inputs = self._random_inputs(_SCREENED if is_limited else 3 * _CANDIDATES, self.length, _AT_A_BOUND)
        y = np.array([self.plant.run(self.x, u, slopes=False).y for u in inputs])
        if not (is_sane := self._is_sane(y)).any():
            raise ValueError(_DIVERGES)
        inputs, y = inputs[is_sane], y[is_sane]
        beyond = np.maximum(self.limits.y_low - y, y - self.limits.y_high).max(axis=(1, 2))
        chosen = beyond.clip(0.0).argsort(kind="stable")[:_CANDIDATES]
        return inputs[np.append(chosen, beyond.argmin())]

    def _is_sane(self, y: Array) -> Any:
        return (np.abs(y - self.middle) < self.sane).all(axis=(-2, -1))

    def _gains(self, features: Array) -> Array:
        spread = features @ self.covariance
        return np.linalg.solve(spread @ features.T + np.eye(len(features)), spread).astype(float)

    def _measured(self, u: Array) -> tuple[Array, float, Run, Array]:
        """Return what measurements tell of the draws, how far the band passes a limit, the run and δx."""
        run = self.plant.run(self.x, u)
        forcing = self.deviations(run.points)
        free, change = carried(run.slopes, forcing, self.change)
        reach = _SAFE * np.sqrt(np.square(free).mean(axis=2) + self.noise[:, 0] ** 2)
        risk = (
            np.maximum(self.limits.y_low + reach - run.y, run.y + reach - self.limits.y_high).clip(0.0).sum()
        )
        seen = forcing[:, self.plant.order :] if self.plant.measures_state else free
        return (seen / self.noise).reshape(-1, _DRAWS), float(risk), run, change

    def _random_inputs(self, count: int, length: int, extremes: float) -> Array:
        """Return steps between random levels, each run with its own pace. Some levels are at a bound."""
        random, limits, shape = self.random, self.limits, (count, length, self.plant.inputs)
        holds = np.exp(random.uniform(0, np.log(2 * self.length), (count, 1, shape[2])))
        levels = (0.5 + (random.random(shape) - 0.5) / (1 - extremes)).clip(0, 1)
        held = np.take_along_axis(levels, (random.random(shape) < 1 / holds).cumsum(axis=1) % length, axis=1)
        return limits.obeyed(limits.low + (limits.high - limits.low) * held, self.last)
