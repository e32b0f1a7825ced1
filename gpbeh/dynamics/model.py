"""What every model can do: run free, predict from measured outputs, and learn from more of them."""

from abc import ABC, abstractmethod
from numbers import Integral, Real
from typing import Any, Self

import numpy as np

from ..data.channels import RANGE_MARGIN, Channels, Experiments, experiments
from ..data.record import Array, Record
from ..data.spikes import without_spikes
from ..errors import DivergenceWarning, ExtrapolationWarning, warn, whole_number
from ..memory import size_of
from .form import CEILING
from .live.stepper import Live, Stepper
from .prediction import Prediction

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

    @property
    @abstractmethod
    def history(self) -> int:
        """How many past samples a run needs."""

    @abstractmethod
    def _runs(
        self, signals: Array, lead: int, steps: int, count: int, random: np.random.Generator
    ) -> tuple[Array, Array]:
        """Return the mean and `count` paths: a run from `lead`, then the ends of runs from later rows."""

    @abstractmethod
    def _updated(self, channels: Channels, signals: list[Array], forgetting: float) -> Self:
        """Return the model with these `channels`, after more scaled experiments."""

    @abstractmethod
    def _live(self, past: Array) -> Live:
        """Return its state after some scaled rows."""

    @property
    def _has_noise(self) -> bool:
        """Whether its data were taken as measurements, which can have spikes."""
        return True

    def _one_step(self, signals: Array) -> tuple[Array, Array] | None:
        """Return mean and covariance of the scaled output at every row after `history`, if they are exact."""
        return None

    def _check_past(self, signals: Array, given: int) -> None:  # noqa: B027
        """Refuse gaps before the last row that hide the state. `past` had `given` rows."""

    @property
    def _memory(self) -> int:
        """How many past samples a run can use."""
        return max(self.history, 1)  # one serves to score holding the last value

    @property
    def _input_margin(self) -> float:
        """How far an input may pass its training range without a warning, as a share of that range."""
        return RANGE_MARGIN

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
        self._check_past(signals[: len(before) + 1], len(past or ()))
        runs = self.run_scaled(signals, len(inputs), paths, seed, lead=len(before))
        return self._prediction(signals, len(inputs), *runs, free=True)

    def predict(
        self,
        data: Record,
        steps: int = 1,
        *,
        start: int | None = None,
        paths: int | None = None,
        seed: int = 0,
    ) -> Prediction:
        """Predict each output from the outputs measured up to `steps` samples before it.

        Parameters
        ----------
        data : Record
        steps : int
            The first rows look ahead as far as they can, so more steps than rows give the free run.
        start : int, optional
            The first row to predict: `history` or more, and by default `first_row`.
        paths, seed
            As for `simulate`. One step of a GP-NARX model or a System needs no paths: its band is exact.

        Returns
        -------
        Prediction
            Its rows are ``data[prediction.start:]``.
        """
        steps, signals = whole_number("steps", steps, 1), self._scaled(data)
        start = self.first_row(len(signals)) if start is None else whole_number("start", start, self.history)
        if start >= len(signals):
            raise ValueError(f"start is {start}, but the record has only {len(signals)} rows")
        if (normal := self._one_step(signals) if steps == 1 else None) is None:
            return self._prediction(signals, steps, *self.run_scaled(signals, steps, paths, seed, start))
        mean, covariance = (each[start - self.history :] for each in normal)
        return self._prediction(signals, 1, mean, np.empty((0, *mean.shape)), covariance=covariance)

    def update(self, more: Experiments, *, forgetting: float = 1.0) -> Self:
        """Return the model with more data, at the same hyperparameters, scaling and centres.

        A GP-NARX model then equals a batch fit. Models with states take an approximate update.

        Parameters
        ----------
        more : Record or list of Records
            Separate experiments, oldest first. To continue a record, begin `history` samples early.
        forgetting : float
            Each new row multiplies the weight of all earlier ones by this, so the model remembers about
            1 / (1 − forgetting) rows.
        """
        if not isinstance(forgetting, Real) or not 0 < forgetting <= 1:
            raise ValueError(f"forgetting must be above 0 and at most 1, such as 0.999; got {forgetting!r}")
        records = without_spikes(experiments(more)) if self._has_noise else experiments(more)
        signals = [self.channels.align(record) for record in records]
        scaled = [self.channels.scaled(each) for each in signals]
        return self._updated(self.channels.widened(np.vstack(signals)), scaled, float(forgetting))

    def stepper(self, past: Record | None = None) -> Stepper:
        """Return a `Stepper` at the end of `past`, which predicts each sample as measurements arrive.

        Examples
        --------
        >>> import gpbeh as gb
        >>> data = gb.examples.two_tanks(300)
        >>> live = gb.fit(data[:250], lag=2).stepper(data[:250])
        >>> now = live.predict(data.u[250])
        >>> low, high = live.step(data.y[250], data.u[251]).interval(0.99)
        >>> bool(low[0] < data.y[251, 0] < high[0])
        True
        """
        before = self.channels.scaled(self._past(past))
        self._check_past(np.pad(before, ((0, 1), (0, 0))), len(past or ()))
        return Stepper(self.channels, self._input_margin, self._live(before))

    def first_row(self, rows: int) -> int:
        """Return how many of a record's `rows` are best kept as the past."""
        return self.history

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
        return self._runs(signals, lead, min(steps, shape[0]), count, random)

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
            start=0 if free else lead,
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


def undriven(u: Array, steps: int) -> np.ndarray:
    """Return which rows' runs of `steps` samples meet a gap in the inputs."""
    gaps = np.concatenate([[0], np.isnan(u).any(axis=1).cumsum()])
    return gaps[1:] > gaps[np.maximum(np.arange(len(u)) - steps + 1, 0)]


def usual_paths(cells: int) -> int:
    """Return the default number of paths, if each has so many values."""
    return min(PATHS, max(_LEAST_PATHS, _USUAL_CELLS // cells))


def _path_count(paths: int | None, shape: tuple[int, int]) -> int:
    cells = shape[0] * shape[1]
    count = usual_paths(cells) if paths is None else whole_number("paths", paths)
    if count == 1:
        raise ValueError("one path cannot give a band; use paths=0 for the point prediction, or 2 or more")
    if count * cells > _MOST_CELLS:
        raise ValueError(
            f"{count} paths of {shape[0]} rows need {size_of(count * cells)}, over the limit of 2 GiB; "
            "ask for fewer paths, or paths=0"
        )
    return count


def _warn_of_divergence(mean: Array, paths: Array, size: float) -> bool:
    """Warn if a run grows far past the `size` of the signals that it was given, or paths far past the run."""
    reach = min(_RUNAWAY * np.nanmax(np.abs(mean), initial=size), CEILING)
    if (lost := np.abs(mean) >= min(_RUNAWAY**2 * size, CEILING)).any():
        what = f"the simulation diverges by step {lost.any(axis=1).argmax()}: the model is unstable here"
    elif count := int(((paths >= reach) | (paths <= -reach)).any(axis=(1, 2)).sum()):
        what = (
            f"{count} of {len(paths)} sample paths diverge, since the data do not rule out an unstable "
            "plant. "
            "That makes std and CRPS huge; interval() is robust to a few"
        )
    else:
        return False
    warn(what, DivergenceWarning)
    return True
