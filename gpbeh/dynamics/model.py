"""What every model can do: run free, and predict from measured outputs."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from numbers import Integral
from typing import Any

import numpy as np

from ..core.expansion import Expansion
from ..data.channels import Channels
from ..data.lags import Times
from ..data.record import Array, Record
from ..errors import DivergenceWarning, ExtrapolationWarning, warn, whole_number
from .disturbance import Disturbance
from .form import CEILING, Form
from .prediction import Prediction
from .rollout import roll_out

PATHS = 200

_LEAST_PATHS = 30
_USUAL_CELLS, _MOST_CELLS = 1 << 24, 1 << 28


class Model(ABC):
    """A fitted model of a plant.

    Attributes
    ----------
    channels : Channels
        Names, sample time, scaling and training range of its signals.
    """

    channels: Channels
    disturbance: Disturbance

    @property
    @abstractmethod
    def history(self) -> int:
        """How many past samples a run needs."""

    @property
    @abstractmethod
    def _dynamics(self) -> tuple[Form, Expansion]:
        """The form and the posterior mean function in its loop."""

    @abstractmethod
    def _states(self, signals: Array, starts: Times) -> Array:
        """Return the state at each of `starts` from the scaled signals before it; NaN if a gap hides it."""

    @abstractmethod
    def _draw(self, count: int, signals: Array, random: np.random.Generator) -> Expansion:
        """Return functions from the posterior, for use near the scaled `signals`."""

    @abstractmethod
    def _one_step(self, signals: Array) -> tuple[Array, Array]:
        """Return mean and covariance of the scaled output at every row after `history`."""

    @property
    def u_names(self) -> tuple[str, ...]:
        """The inputs, in order."""
        return self.channels.u_names

    @property
    def y_names(self) -> tuple[str, ...]:
        """The outputs, in order."""
        return self.channels.y_names

    @property
    def dt(self) -> float:
        """The time between samples."""
        return self.channels.dt

    def simulate(
        self, u: Any, past: Record | None = None, *, paths: int | None = None, seed: int = 0
    ) -> Prediction:
        """Run free from the end of `past`, feeding back the model's own outputs.

        Parameters
        ----------
        u : array, Series, DataFrame, tensor or Record
            Inputs ``(time, m)`` without gaps. For a model with no inputs, the number of steps will do.
        past : Record
            At least `history` samples that end just before `u` begins.
        paths : int, optional
            Sample paths behind the bands, each with one function draw and its own noise. The default is 200,
            falling to 30 on very long runs. 0 gives the point prediction alone.
        seed : int

        Returns
        -------
        Prediction
            One row per input row.
        """
        if isinstance(u, Integral) and not self.u_names:
            u = np.empty((whole_number("the number of steps", u, 1), 0))
        inputs, before = self.channels.inputs(u), self._past(past)
        if not len(inputs):
            raise ValueError("u has no rows, so there is nothing to simulate")
        if not np.isfinite(inputs).all():
            row, channel = np.argwhere(~np.isfinite(inputs))[0]
            raise ValueError(
                f"input {self.u_names[channel]!r} is {inputs[row, channel]} at row {row}; "
                "a simulation needs every input sample, so fill it in or stop before it"
            )
        unknown = np.full((len(inputs), len(self.y_names)), np.nan)
        signals = self.channels.scaled(np.vstack([before, np.hstack([inputs, unknown])]))
        if np.isnan(self._states(signals, np.array([self.history]))).any():
            row, channel = np.argwhere(np.isnan(before))[-1]
            row += len(past or ()) - len(before)
            raise ValueError(
                f"past has a gap in {self.channels.names[channel]!r} at row {row}; "
                f"the model needs its last {self.history} sample(s) whole"
            )
        return self._prediction(
            signals, len(inputs), *self.run_scaled(signals, len(inputs), paths, seed), free=True
        )

    def predict(self, data: Record, steps: int = 1, *, paths: int | None = None, seed: int = 0) -> Prediction:
        """Predict each output from the outputs measured up to `steps` samples before it.

        Parameters
        ----------
        data : Record
        steps : int
            The first rows look ahead as far as they can, so more steps than rows give the free run.
        paths, seed
            As for `simulate`. One step needs no paths: its band is exact.

        Returns
        -------
        Prediction
            Its rows are ``data[prediction.start:]``.
        """
        steps, signals = whole_number("steps", steps, 1), self._scaled(data)
        if steps > 1:
            return self._prediction(signals, steps, *self.run_scaled(signals, steps, paths, seed))
        mean, covariance = self._one_step(signals)
        return self._prediction(signals, 1, mean, np.empty((0, *mean.shape)), covariance=covariance)

    def _scaled(self, data: Record) -> Array:
        """Return a record's signals in the model's units, if there are enough to predict from."""
        signals = self.channels.scaled(self.channels.align(data))
        if len(signals) <= self.history:
            raise ValueError(
                f"the record has {len(signals)} sample(s); the model needs {self.history + 1} or more"
            )
        return signals

    def _past(self, past: Record | None) -> Array:
        before = (
            np.empty((0, len(self.channels.names))) if past is None else self.channels.align(past, "past")
        )
        if len(before) < self.history:
            raise ValueError(
                f"past has {len(before)} sample(s) but the model needs {self.history}; pass the samples "
                f"before u, as in simulate(test.u[{self.history}:], past=test[:{self.history}])"
            )
        return before[len(before) - self.history :]

    def run_scaled(self, signals: Array, steps: int, paths: int | None, seed: int) -> tuple[Array, Array]:
        """Return the point prediction and sample paths, `steps` ahead, of every row after `history`."""
        shape = len(signals) - self.history, len(self.y_names)
        count, random = _path_count(paths, shape), np.random.default_rng(seed)
        run = self._runner(signals, min(steps, shape[0]))
        mean = run(self._dynamics[1], np.zeros((1, *shape)))[0]
        if not count:
            return mean, np.empty((0, *shape))
        visited = signals.copy()
        visited[self.history :, self.channels.outputs] = mean
        return mean, run(self._draw(count, visited, random), self.disturbance.sample(count, shape[0], random))

    def _runner(self, signals: Array, steps: int) -> Callable[[Expansion, Array], Array]:
        """Return a map from draws and noise to outputs: a run from the first row, then later runs' ends."""
        u = signals[self.history :, : len(self.u_names)]
        starts = np.arange(len(u) - steps + 1)
        states = self._states(signals, starts + self.history)
        origins = np.maximum(np.arange(len(u)) - steps + 1, 0)
        gaps = np.concatenate([[0], np.isnan(u).any(axis=1).cumsum()])
        unknowable = np.isnan(states.sum(axis=1))[origins] | (gaps[1:] > gaps[origins])
        form, u, states = self._dynamics[0], np.nan_to_num(u), np.nan_to_num(states)

        def run(g: Expansion, noise: Array) -> Array:
            y = roll_out(form, g, states[:1], starts[:1], u, noise, steps, kept=steps)[:, 0]
            if len(starts) > 1:
                y = np.hstack(
                    [y, roll_out(form, g, states[1:], starts[1:], u, noise, steps, kept=1)[:, :, 0]]
                )
            y[:, unknowable] = np.nan
            return y

        return run

    def _prediction(
        self,
        signals: Array,
        steps: int,
        mean: Array,
        paths: Array,
        *,
        covariance: Array | None = None,
        free: bool = False,
    ) -> Prediction:
        """Return scaled results in the user's units, with a warning if they cannot be trusted."""
        channels, outputs = self.channels, self.channels.outputs
        offset, scale = channels.offset[outputs], channels.scale[outputs]
        diverged = _warn_of_divergence(mean, paths)
        mean = mean * scale + offset
        paths *= scale
        paths += offset
        known = signals * channels.scale + channels.offset
        last = np.maximum(np.arange(len(mean)) - steps + 1, 0) + self.history - 1
        held = np.where(last[:, None] >= 0, known[last, outputs], np.nan)
        known[self.history :, outputs] = mean
        outside = channels.first_outside(known[self.history :])
        if outside and not diverged:
            warn(
                f"{outside[1]!r} leaves the range of the training data at step {outside[0]}; from there the "
                "model is extrapolating, so heed the band",
                ExtrapolationWarning,
            )
        return Prediction(
            mean=mean,
            paths=paths,
            start=0 if free else self.history,
            steps=None if free else steps,
            first_outside=outside[0] if outside else None,
            names=self.y_names,
            dt=self.dt,
            _held=held,
            _normal=None if covariance is None else covariance * scale * scale[:, None],
        )


def _path_count(paths: int | None, shape: tuple[int, int]) -> int:
    cells = shape[0] * shape[1]
    count = (
        min(PATHS, max(_LEAST_PATHS, _USUAL_CELLS // cells))
        if paths is None
        else whole_number("paths", paths)
    )
    if count == 1:
        raise ValueError("one path cannot give a band; use paths=0 for the point prediction, or 2 or more")
    if count * cells > _MOST_CELLS:
        raise ValueError(f"{count} paths of {shape[0]} rows pass the limit of 2 GiB; ask for fewer paths")
    return count


def _warn_of_divergence(mean: Array, paths: Array) -> bool:
    if (lost := np.abs(mean) >= CEILING).any():
        what = f"the simulation diverges by step {int(lost.any(axis=1).argmax())}"
    elif count := sum(bool((np.abs(path) >= CEILING).any()) for path in paths):
        what = f"{count} of {len(paths)} sample paths diverge, which makes std and CRPS huge"
    else:
        return False
    warn(
        f"{what}; values are held near {CEILING:g}. The model is unstable for these inputs", DivergenceWarning
    )
    return True
