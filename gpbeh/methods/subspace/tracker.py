"""The state of an identified system, from measured outputs."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag

from ...data.record import Array
from ...dynamics.disturbance import Disturbance, symmetric_root
from ...dynamics.form import Form, Sparse
from ...dynamics.kalman import Filter, Tracked
from ...tensors import array, blocks, tensor
from .drive import Drive
from .projection import Dynamics
from .regression import DIFFUSE

_SMOOTHED_ROWS = 500


@dataclass(frozen=True, eq=False)
class Prior:
    """A normal distribution of x, with covariance root·root'."""

    mean: Array
    root: Array

    @classmethod
    def around(cls, states: Array) -> Prior:
        """Return a prior twice as wide as these states lie."""
        mean = states.mean(axis=0)
        root = symmetric_root((states - mean).T @ (states - mean) / len(states))
        return cls(mean, 2 * root + 1e-3 * np.eye(len(mean)))


@dataclass(frozen=True, eq=False)
class Tracker:
    """A Kalman filter on [x; the output noise and its past; the error of φ].

    The error of φ counts as white noise with φ's posterior variance, or φ's own where the input has a gap.
    So after an input that the model has not seen, the state follows the measured outputs.
    """

    dynamics: Dynamics
    drive: Drive
    disturbance: Disturbance

    @cached_property
    def size(self) -> int:
        """How many of the filter's states a run carries: x and the noise."""
        return self.dynamics.order + len(self.disturbance.companion)

    @cached_property
    def A(self) -> Array:
        """The transition of the filter's state."""
        order, channels = self.dynamics.order, self.drive.channels
        A = block_diag(self.dynamics.A, self.disturbance.companion, np.zeros((channels, channels)))
        A[:order, self.size :] = self.drive.gains[:order]
        return A

    @cached_property
    def C(self) -> Array:
        """What the outputs show of the filter's state."""
        noise = np.eye(len(self.dynamics.C), len(self.disturbance.companion))
        return np.hstack([self.dynamics.C, noise, self.drive.gains[self.dynamics.order :]])

    def form(self, inputs: int) -> Form:
        """Return the form whose g is [B; D]·φ(u) + offset, and whose e shocks the next row's noise."""
        size, outputs = self.size, len(self.C)
        state = np.vstack([self.A, self.C])[:, :size]
        shocks = np.vstack([self.shocks[:, :outputs], np.zeros((outputs, outputs))])
        none = np.zeros((len(state), inputs + 1))
        transition = np.hstack([state, none[:, 1:], shocks, none[:, :1], self._entries])
        kept = np.r_[:size, -outputs:0]
        return Form(Sparse.of(np.eye(inputs, size + inputs, size)), Sparse.of(transition[kept]))

    def follow(
        self, signals: Array, prior: Prior, *, roots: bool = False
    ) -> Iterator[tuple[slice, Array, Tracked]]:
        """Filter scaled signals in blocks. Yield their rows, the predicted outputs and the results."""
        source = self.started(prior)
        for rows in blocks(len(signals), len(self.A) * (len(self.A) if roots else 4)):
            yield rows, *self.advanced(source, signals[rows], roots=roots)

    def started(self, prior: Prior) -> Filter:
        """Return the filter before the first row."""
        return self._filter(self.directions, prior)

    def advanced(self, source: Filter, signals: Array, *, roots: bool = False) -> tuple[Array, Tracked]:
        """Move a filter through more rows. Return the predicted outputs and the results."""
        (values, scales, seen), outputs = self._columns(signals), len(self.C)
        tracked, direct = (
            source.track(values, scales, seen, roots=roots),
            self.directions[-outputs:, :-outputs],
        )
        return tracked.states @ self.C.T + values[:, :-outputs] @ direct.T, tracked

    def first_state(self, signals: Array) -> Prior:
        """Return x at the first row, as the outputs after it show it."""
        order, width = self.dynamics.order, self.directions.shape[1]
        values, scales, seen = self._columns(signals[:_SMOOTHED_ROWS])
        certain = np.zeros((order, order))
        source = self._filter(np.pad(self.directions, ((0, 0), (0, order))), Prior(certain[0], certain))
        source.state[:order, width:] = np.eye(order)
        rows = _whitened(source, np.pad(values, ((0, 0), (0, order))), scales, seen)
        rows = np.vstack([rows, 1e-2 * np.eye(order, width + order, width)])
        root = np.linalg.pinv(np.linalg.qr(rows[:, width:], mode="r"))
        return Prior(-np.linalg.lstsq(rows[:, width:], rows[:, :width].sum(axis=1), rcond=None)[0], root)

    def parity(self, depth: int) -> Array:
        """Return the matrix that takes [1, a window of φ and y] to white residuals, from any first state."""
        order, outputs = self.dynamics.order, len(self.C)
        width = self.directions.shape[1] - 1
        directions = np.hstack([self.directions[:, :1], np.tile(self.directions[:, 1:], depth)])
        unknown = DIFFUSE * self.disturbance.covariance.max() ** 0.5 * np.eye(order)
        values = np.hstack([np.ones((depth, 1)), np.eye(depth).repeat(width, axis=1)])
        scales = np.tile(np.arange(width) < outputs, (depth, 1)).astype(float)
        source = self._filter(directions, Prior(np.zeros(order), unknown))
        return _whitened(source, values, scales, np.ones((depth, outputs), bool))

    @cached_property
    def shocks(self) -> Array:
        """Where white noise and the error of φ enter the filter's state."""
        outputs = len(self.C)
        noise = np.eye(self.size, outputs, -self.dynamics.order) @ self.disturbance.shock
        return block_diag(noise, np.eye(self.drive.channels))

    @cached_property
    def _entries(self) -> Array:
        """Where [x⁺; y] lies in the filter's next state and output."""
        every = np.eye(len(self.A) + len(self.C))
        return every[:, np.r_[: self.dynamics.order, -len(self.C) : 0]]

    @cached_property
    def directions(self) -> Array:
        """Along which the columns [1, φ, y] enter."""
        measured = -np.eye(self._entries.shape[1])[:, self.dynamics.order :]
        return self._entries @ np.column_stack([self.drive.constant, self.drive.gains, measured])

    def _filter(self, directions: Array, prior: Prior) -> Filter:
        x, noise = slice(self.dynamics.order), slice(self.dynamics.order, self.size)
        mean, root = np.zeros(len(self.A)), np.zeros_like(self.A)
        mean[x], root[x, x] = prior.mean, prior.root
        root[noise, noise] = self.A[noise, noise] @ self.disturbance.root
        return Filter(self.A, self.C, self.shocks, directions, root, mean)

    def _columns(self, signals: Array) -> tuple[Array, Array, np.ndarray]:
        """Return [1, φ, y], the size of each shock, and which outputs were measured."""
        gaps, m = np.isnan(signals), signals.shape[1] - len(self.C)
        known, driven = np.where(gaps, 0.0, signals), ~gaps[:, :m].any(axis=1, keepdims=True)
        inputs, y = tensor(known[:, :m], self.drive.offset.device), known[:, m:]
        values = np.hstack([np.ones((len(y), 1)), array(self.drive.standard(inputs)) * driven, y])
        doubt = np.where(driven, np.sqrt(array(self.drive.doubt(inputs))), 1.0)
        return values, np.hstack([np.ones_like(y), doubt]), ~gaps[:, m:]


def _whitened(source: Filter, values: Array, scales: Array, seen: np.ndarray) -> Array:
    return array(source.whiten(tensor(values, "cpu"), scales, seen)[0].flatten(0, 1))
