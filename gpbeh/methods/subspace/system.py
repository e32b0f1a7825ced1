"""The model that subspace identification returns."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import ndtri

from ...core.expansion import Expansion
from ...data.channels import RANGE_MARGIN, Channels
from ...data.lags import Times
from ...data.record import Array, Record
from ...dynamics.disturbance import Disturbance
from ...dynamics.drawn import DrawnModel
from ...dynamics.form import Form
from ...dynamics.live.stepper import Live
from ...dynamics.prediction import check_level
from ...errors import whole_number
from ...kernels import Kernel
from ...tensors import array, blocks, tensor, threads_for_torch
from ..fading import pieces
from .drive import Drive
from .membership import SPAN_TOLERANCE, Membership
from .projection import Dynamics
from .series import Series
from .tracker import Prior, Tracker
from .update import updated
from .wander import walks

# Standardised outputs with less noise than this are exact.
NOISE_FREE = 1e-9
NOISE_STATES = 12

_LONGEST_PAST = 10_000
_WORSE, _TELLING_ROWS = 1.5, 200  # a ratio of variances, and the rows that the old one counts as
_LEAST_WINDOW, _MOST_WINDOW_VALUES = 20, 4000
_INPUT_MARGIN = 0.05  # a nonlinearity is known only where the inputs have been


@dataclass(frozen=True, eq=False, repr=False)
class System(DrawnModel):
    """x⁺ = A·x + B·φ(u) + state_offset and y = C·x + D·φ(u) + output_offset + noise, in the data's units.

    With a linear kernel φ(u) = u. Otherwise the channels of φ have zero mean and unit variance on the
    training inputs, are uncorrelated, and come strongest first.

    Attributes
    ----------
    kernel : Kernel
        With a number for every parameter, in standardised units.
    states : (time, order) array
        x at each training row, with the experiments one after another.
    """

    channels: Channels
    kernel: Kernel
    dynamics: Dynamics
    drive: Drive
    disturbance: Disturbance
    states: Array
    surprises: Array
    wander: Array

    @property
    def order(self) -> int:
        """n, the number of states."""
        return self.dynamics.order

    @property
    def lag(self) -> int:
        """The horizon L: how many past and future samples the projection used."""
        return self.dynamics.horizon

    @property
    def nonlinear_channels(self) -> int:
        """q, the number of columns of φ."""
        return self.drive.channels

    @property
    def is_linear(self) -> bool:
        """Whether φ(u) = u."""
        return self.drive.features.is_linear

    @property
    def singular_values(self) -> Array:
        """Of the oblique projection, in standard deviations of the outputs. They fall after `order`."""
        return self.dynamics.singular_values.copy()

    @property
    def poles(self) -> NDArray[np.complex128]:
        """The eigenvalues of A, slowest first."""
        return self.dynamics.poles

    @property
    def A(self) -> Array:
        """``(n, n)``."""
        return self.dynamics.A.copy()

    @property
    def B(self) -> Array:
        """``(n, q)``."""
        return self._in_units[: self.order, :-1].copy()

    @property
    def C(self) -> Array:
        """``(p, n)``."""
        return self.dynamics.C * self.channels.scale[self.channels.outputs, None]

    @property
    def D(self) -> Array:
        """``(p, q)``."""
        return self._in_units[self.order :, :-1].copy()

    @property
    def state_offset(self) -> Array:
        """``(n,)``."""
        return self._in_units[: self.order, -1].copy()

    @property
    def output_offset(self) -> Array:
        """``(p,)``."""
        return self._in_units[self.order :, -1] + self.channels.offset[self.channels.outputs]

    @property
    def noise_std(self) -> Array:
        """Each output's standard deviation of free-run error on the training data, ``(p,)``."""
        return np.sqrt(self.disturbance.covariance.diagonal()) * self.channels.scale[self.channels.outputs]

    @property
    def device(self) -> torch.device:
        """Where its tensors live."""
        return self.drive.offset.device

    @cached_property
    def history(self) -> int:
        """The fewest samples that show every state. A longer `past` gives a better one."""
        ranks = [
            np.linalg.matrix_rank(self.dynamics.observability(k + 1), rtol=1e-6) for k in range(self.order)
        ]
        return ranks.index(max(ranks)) + 1

    @property
    def needs_outputs(self) -> bool:
        return True

    def nonlinearity(self, u: Any) -> Array:
        """Return φ at inputs ``(time, m)``, as ``(time, q)``."""
        scale, offset = self._units
        return self._at(self.drive.standard, u) * scale + offset

    def nonlinearity_interval(self, u: Any, level: float = 0.9) -> tuple[Array, Array]:
        """Return the lower and upper edge, each ``(time, q)``, of φ's credible band, given A and C."""
        check_level(level)
        mean, reach = self.nonlinearity(u), ndtri((1 + level) / 2) * np.sqrt(self._at(self.drive.doubt, u))
        return mean - reach, mean + reach

    def membership(self, data: Record, *, window: int | None = None, false_alarm: float = 0.01) -> Membership:
        """Test whether each window of a record is a trajectory of the system, from any first state.

        A system from noisy data takes the root mean square of the window's white residuals, which is near 1
        for a valid window. One from exact data takes the distance from the span of its trajectories.

        Parameters
        ----------
        data : Record
        window : int, optional
            Samples in a window: by default 2·`lag` but at least 20, or the whole of a shorter record. Longer
            windows show smaller lasting faults; shorter ones show sooner and more exactly where one is.
        false_alarm : float
            The share of valid windows that may be rejected.
        """
        if not 0 < false_alarm < 1:
            raise ValueError(f"false_alarm must lie between 0 and 1, such as 0.01; got {false_alarm!r}")
        signals, inputs, outputs = self._scaled(data), len(self.u_names), len(self.y_names)
        longest = min(
            len(signals), max(_MOST_WINDOW_VALUES // (self.nonlinear_channels + outputs), self.history + 1)
        )
        depth = (
            min(max(2 * self.lag, _LEAST_WINDOW), longest)
            if window is None
            else whole_number("window", window, self.history + 1)
        )
        if depth > longest:
            raise ValueError(f"window is {depth}, but it can be at most {longest} for this record and system")
        series = Series.of([signals], inputs, self.device)
        windows = series.windows(self.drive.standard(series.u), depth)
        if not len(windows):
            raise ValueError(
                f"the record has no {depth} samples in a row without a gap; try a shorter window="
            )
        self._outside(np.where(np.arange(inputs + outputs) < inputs, self.channels.align(data), np.nan))
        if self.disturbance.covariance.max() > NOISE_FREE**2:
            doubt = array(self.drive.doubt(series.u))
            return Membership.by_residual(
                self._tracker.parity(depth), windows, self.order, doubt, self.surprises, false_alarm
            )
        parity = replace(self._tracker, disturbance=Disturbance.white(np.ones(outputs))).parity(depth)
        left, sizes, _ = np.linalg.svd(parity[:, 1:], full_matrices=False)
        orthonormal = (left.T @ parity / sizes[:, None].clip(1e-300))[: len(parity) - self.order]
        return Membership.by_span(tensor(orthonormal, self.device), windows, outputs, SPAN_TOLERANCE)

    def __repr__(self) -> str:
        kind = "Linear system" if self.is_linear else "Hammerstein system"
        channels = "" if self.is_linear else f", {self.nonlinear_channels} nonlinear channel(s)"
        poles = ", ".join(
            f"{pole.real:.4g}" + (f" ± {pole.imag:.4g}j" if pole.imag else "")
            for pole in self.poles
            if pole.imag >= 0
        )
        levels = ", ".join(
            f"{name} {level:.3g}" for name, level in zip(self.y_names, self.noise_std, strict=True)
        )
        lines = [
            f"{kind} of order {self.order}{channels}, horizon {self.lag}, on {len(self.states)} rows",
            f"{', '.join(self.y_names)} from {', '.join(self.u_names)}",
            f"poles: {poles}"
            + (f" ({self.dynamics.reflected} reflected)" if self.dynamics.reflected else ""),
            *([] if self.is_linear else [f"kernel: {self.kernel}"]),
            f"free-run noise std: {levels} ({'coloured' if len(self.disturbance.memory) else 'white'})",
            *["the errors drift, so the band grows along a run"] * bool(self.wander.any()),
        ]
        return "\n  ".join(lines)

    @cached_property
    def _units(self) -> tuple[Array, Array]:
        """The scale and offset from the drive's standard φ to the public one."""
        if not self.is_linear:
            return np.ones(self.nonlinear_channels), np.zeros(self.nonlinear_channels)
        used = self.drive.features.inputs
        return self.channels.scale[used], self.channels.offset[used]

    @cached_property
    def _in_units(self) -> Array:
        """[B, state_offset; D, output_offset less the outputs' mean]."""
        (scale, offset), outputs = self._units, self.channels.scale[self.channels.outputs]
        gains = self.drive.gains / scale
        return (
            np.column_stack([gains, self.drive.constant - gains @ offset])
            * np.append(np.ones(self.order), outputs)[:, None]
        )

    def _at(self, function: Any, u: Any) -> Array:
        inputs = slice(len(self.u_names))
        scaled = (self.channels.inputs(u) - self.channels.offset[inputs]) / self.channels.scale[inputs]
        values = array(function(tensor(np.nan_to_num(scaled), self.device)))
        return np.where(np.isfinite(scaled).all(axis=1, keepdims=True), values, np.nan)

    @cached_property
    def _tracker(self) -> Tracker:
        return Tracker(self.dynamics, self.drive, self.disturbance)

    @cached_property
    def _prior(self) -> Prior:
        return Prior.around(self.states)

    @property
    def _memory(self) -> int:
        return _LONGEST_PAST

    @property
    def _input_margin(self) -> float:
        return RANGE_MARGIN if self.is_linear else _INPUT_MARGIN

    @cached_property
    def _dynamics(self) -> tuple[Form, Expansion]:
        return self._tracker.form(len(self.u_names)), self.drive.mean_function()

    def _updated(self, channels: Channels, signals: list[Array], forgetting: float) -> Self:
        drive, usual = self.drive, np.sqrt(self.disturbance.covariance.diagonal())
        with threads_for_torch():
            for piece, kept in pieces(channels, signals, forgetting):
                # The poles are known only well enough for runs as long as the first record.
                runs = [
                    run
                    for each in filter(len, piece)
                    for run in np.array_split(each, -(-len(each) // len(self.states)))
                ]
                series = Series.of(runs, len(self.u_names), self.device)
                drive, errors = updated(drive, self.dynamics, series, usual, kept)
        # A and C stay, so what they miss on longer or later records must widen the band.
        rows, noise = errors.counts.max(), self.disturbance
        gain = 1 + (float((errors.noise / usual).max()) ** 2 - 1) * rows / (rows + _TELLING_ROWS)
        if gain > _WORSE:
            variances = gain * usual**2
            noise = Disturbance.like(errors.values, variances, max(2, NOISE_STATES // len(usual)))
        return replace(self, channels=channels, drive=drive, disturbance=noise)

    def _live(self, past: Array) -> Live:
        from .live import LiveTracker  # it imports numba

        return LiveTracker(self._tracker, self._prior, past, self.u_names)

    def _check_past(self, signals: Array, given: int) -> None:
        """No gap hides the state from a filter."""

    def _runs(
        self, signals: Array, lead: int, steps: int, count: int, random: np.random.Generator
    ) -> tuple[Array, Array]:
        mean, paths = super()._runs(signals, lead, steps, count, random)
        if self.wander.any():
            paths += walks(self.wander, len(self.states), paths.shape, steps, random)
        return mean, paths

    def _noise(self, count: int, length: int, random: np.random.Generator) -> Array:
        return random.standard_normal((count, length, len(self.y_names)))

    def _states(
        self, signals: Array, starts: Times, count: int, random: np.random.Generator
    ) -> Iterator[Array]:
        size, white = self._tracker.size, random.standard_normal((len(self._tracker.A), count))
        for rows, _, tracked in self._tracker.follow(signals[: starts[-1] + 1], self._prior, roots=count > 0):
            wanted = np.arange(max(starts[0], rows.start), rows.stop) - rows.start
            for part in blocks(len(wanted), count * size, cells=1 << 22):
                mean = tracked.states[wanted[part], :size]
                yield (
                    mean + (tracked.roots[wanted[part], :size] @ white).transpose(2, 0, 1)
                    if count
                    else mean[None]
                )

    def _draw(self, count: int, signals: Array, random: np.random.Generator) -> Expansion:
        u = signals[:, : len(self.u_names)]
        near = tensor(np.nan_to_num(u), self.device)
        return self.drive.draw(count, near, float(self.disturbance.covariance.diagonal().min()), random)

    def _one_step(self, signals: Array) -> tuple[Array, Array]:
        means, covariances = [], []
        for _, mean, tracked in self._tracker.follow(signals, self._prior, roots=True):
            root = self._tracker.C @ tracked.roots
            means.append(mean)
            covariances.append(root @ root.transpose(0, 2, 1))
        mean, covariance = np.vstack(means), np.vstack(covariances)
        undriven = np.isnan(signals[:, : len(self.u_names)]).any(axis=1)
        mean[undriven], covariance[undriven] = np.nan, np.nan
        return mean[self.history :], covariance[self.history :]
