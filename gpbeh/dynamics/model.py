"""What every model can do: run free, and predict from measured outputs."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from numbers import Integral
from typing import Any

import numpy as np

from ..core.expansion import Expansion
from ..data.channels import RANGE_MARGIN, Channels
from ..data.lags import Times
from ..data.record import Array, Record
from ..errors import DivergenceWarning, ExtrapolationWarning, warn, whole_number
from .disturbance import Disturbance
from .form import CEILING, Form
from .prediction import Prediction
from .rollout import roll_out

PATHS = 200

_LEAST_PATHS = 30
_RUNAWAY = 100.0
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
    def _states(
        self, signals: Array, starts: Times, count: int, random: np.random.Generator
    ) -> Iterator[Array]:
        """Yield the state at each of the consecutive `starts`, from the scaled signals before it.

        Blocks are ``(draws, starts, order)``: `count` draws, or one if `count` is 0 or the state is certain.
        A state that a gap hides is NaN.
        """

    @abstractmethod
    def _draw(self, count: int, signals: Array, random: np.random.Generator) -> Expansion:
        """Return functions from the posterior, for use near the scaled `signals`."""

    @abstractmethod
    def _one_step(self, signals: Array) -> tuple[Array, Array]:
        """Return mean and covariance of the scaled output at every row after `history`."""

    @property
    def _memory(self) -> int:
        """How many past samples a run can use."""
        return max(self.history, 1)  # one serves to score holding the last value

    @property
    def _input_margin(self) -> float:
        """How far an input may pass its training range without a warning, as a share of that range."""
        return RANGE_MARGIN

    def _noise(self, count: int, length: int, random: np.random.Generator) -> Array:
        """Return draws of the form's e, ``(count, length, p)``."""
        return self.disturbance.sample(count, length, random)

    @property
    @abstractmethod
    def needs_outputs(self) -> bool:
        """Whether a run starts from measured outputs."""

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
        if np.isnan(next(self._states(signals, np.array([len(before)]), 0, np.random.default_rng(0)))).any():
            row, channel = np.argwhere(np.isnan(before))[-1]
            row += len(past or ()) - len(before)
            raise ValueError(
                f"past has a gap in {self.channels.names[channel]!r} at row {row}; "
                f"the model needs its last {self.history} sample(s) whole"
            )
        runs = self.run_scaled(signals, len(inputs), paths, seed, lead=len(before))
        return self._prediction(signals, len(inputs), *runs, free=True)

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
        return before[max(len(before) - self._memory, 0) :]

    def run_scaled(
        self, signals: Array, steps: int, paths: int | None, seed: int, lead: int | None = None
    ) -> tuple[Array, Array]:
        """Return the mean and sample paths, `steps` ahead, of every row after `lead` or `history`."""
        lead = self.history if lead is None else lead
        shape = len(signals) - lead, len(self.y_names)
        count, random = _path_count(paths, shape), np.random.default_rng(whole_number("seed", seed))
        u, starts = signals[lead:, : len(self.u_names)], np.arange(lead, max(len(signals) - steps, lead) + 1)
        (form, g), steps = self._dynamics, min(steps, len(u))
        mean = _ahead(form, g, self._states(signals, starts, 0, random), u, np.zeros((1, *shape)), steps)[0]
        if not count:
            return mean, np.empty((0, *shape))
        visited = signals.copy()
        visited[lead:, self.channels.outputs] = mean
        g, noise = self._draw(count, visited, random), self._noise(count, len(u), random)
        return mean, _ahead(form, g, self._states(signals, starts, count, random), u, noise, steps)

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
        diverged = _warn_of_divergence(mean, paths, float(np.nanmax(np.abs(signals), initial=1.0)))
        mean = mean * scale + offset
        paths *= scale
        paths += offset
        known = signals * channels.scale + channels.offset
        lead = len(signals) - len(mean)
        last = np.maximum(np.arange(len(mean)) - steps + 1, 0) + lead - 1
        held = np.where(last[:, None] >= 0, known[last, outputs], np.nan)
        known[lead:, outputs] = mean
        outside = self._outside(known[lead:], quiet=diverged)
        return Prediction(
            mean=mean,
            paths=paths,
            start=0 if free else self.history,
            steps=None if free else steps,
            first_outside=outside,
            names=self.y_names,
            dt=self.dt,
            _held=held,
            _normal=None if covariance is None else covariance * scale * scale[:, None],
        )

    def _outside(self, signals: Array, *, quiet: bool = False) -> int | None:
        """Return the first row that leaves the training range, if one does, and warn of it."""
        outside = self.channels.first_outside(signals, self._input_margin)
        if outside and not quiet:
            warn(
                f"{outside[1]!r} leaves the range of the training data at step {outside[0]}; from there the "
                "model is extrapolating, so heed the band",
                ExtrapolationWarning,
            )
        return outside[0] if outside else None


def _ahead(form: Form, g: Expansion, states: Iterator[Array], u: Array, noise: Array, steps: int) -> Array:
    """Return a run from the first row, followed by the ends of the runs from each later row."""
    gaps, u = np.concatenate([[0], np.isnan(u).any(axis=1).cumsum()]), np.nan_to_num(u)
    parts, hidden = [], np.empty(0, dtype=bool)
    for block in states:
        done, starts = len(hidden), np.arange(block.shape[1])
        rows = slice(done, done + len(starts) + steps - 1)
        hidden, block = np.append(hidden, np.isnan(block[0].sum(axis=1))), np.nan_to_num(block)
        if not done:
            parts.append(roll_out(form, g, block[:, :1], starts[:1], u, noise, steps, kept=steps)[:, 0])
            block, starts = block[:, 1:], starts[1:]
        if len(starts):
            parts.append(roll_out(form, g, block, starts, u[rows], noise[:, rows], steps, kept=1)[:, :, 0])
    y = np.hstack(parts) if len(parts) > 1 else parts[0]
    origins = np.maximum(np.arange(len(u)) - steps + 1, 0)
    y[:, hidden[origins] | (gaps[1:] > gaps[origins])] = np.nan
    return y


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


def _warn_of_divergence(mean: Array, paths: Array, size: float) -> bool:
    """Warn if a run grows far past the `size` of the signals that it was given, or paths far past the run."""
    reach = min(_RUNAWAY * np.nanmax(np.abs(mean), initial=size), CEILING)
    if (lost := np.abs(mean) >= min(_RUNAWAY**2 * size, CEILING)).any():
        what = f"the simulation diverges by step {lost.any(axis=1).argmax()}: the model is unstable here"
    elif count := sum(bool((np.abs(path) >= reach).any()) for path in paths):
        what = (
            f"{count} of {len(paths)} sample paths diverge, since the data do not rule out an unstable "
            "plant. "
            "That makes std and CRPS huge; interval() is robust to a few"
        )
    else:
        return False
    warn(what, DivergenceWarning)
    return True
