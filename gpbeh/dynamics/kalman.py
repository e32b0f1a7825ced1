"""A square-root Kalman filter that takes many signals at once.

Whitening a regressor with the same filter as the output turns a dynamic fit into least squares. Unknown
initial states, gaps and unstable poles then need no treatment of their own.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..data.record import Array
from ..tensors import array, tensor


@dataclass(frozen=True, eq=False)
class Gains:
    """How a filter takes in some rows.

    Attributes
    ----------
    gains : (time, p, order) array
    weights : (time, p) array
        One over the innovation's standard deviation, and 0 for an output that was not seen.
    roots : (time, order, order) array
        A root of the state's covariance before each row is seen, if asked for.
    """

    gains: Array
    weights: Array
    roots: Array


@dataclass(frozen=True, eq=False)
class Tracked:
    """The state's mean and a root of its covariance before each row, and the whitened innovations."""

    states: Array
    roots: Array
    whitened: Array


class Filter:
    """[x⁺; y] = [A; C]·x + direction·value, for each column of `directions` and of the values apart.

    Before each row x takes `shocks`·(scales ∘ w), with w white. Sensor noise is part of x. The filter is told
    that y is zero, so pass minus the measurement as a value along its output. The first column starts in
    `mean`, with covariance `root`·`root`'.
    """

    def __init__(
        self, A: Array, C: Array, shocks: Array, directions: Array, root: Array, mean: Array | float = 0.0
    ) -> None:
        self.A, self.C, self.shocks, self.directions, self.root = (
            np.array(each, order="C") for each in (A, C, shocks, directions, root)
        )
        self.state = np.zeros((len(A), directions.shape[1]))
        self.state[:, 0] = mean

    def whiten(self, values: Tensor, scales: Array, seen: NDArray[np.bool_]) -> tuple[Tensor, Array]:
        """Take in more rows: `values` ``(time, columns)``, `scales` per shock, and `seen` ``(time, p)``.

        Return each column's predicted output times the weights, ``(time, p, columns)``, and the weights.
        Autograd follows the values within this call.
        """
        found = self._gains(scales, seen, roots=False)
        return _Whitened.apply(values, self, found), found.weights

    def track(self, values: Array, scales: Array, seen: NDArray[np.bool_], *, roots: bool = False) -> Tracked:
        """Take in more rows as `whiten` does, but for the sum of the columns, which is much quicker."""
        from .kalman_loops import track

        found, x = self._gains(scales, seen, roots=roots), self.state[:, 0].copy()
        errors, states = np.empty(seen.shape), np.empty((len(seen), len(x)))
        track(self.A, self.C, found.gains, values @ self.directions.T, x, errors, states, np.empty(len(x)))
        self.state[:, 0] = x
        return Tracked(states, found.roots, errors * found.weights)

    def _gains(self, scales: Array, seen: NDArray[np.bool_], *, roots: bool) -> Gains:
        from .kalman_loops import find_gains  # importing numba takes half a second

        order = len(self.A)
        scales, seen = np.require(scales, None, ["C", "W"]), np.require(seen, None, ["C", "W"])
        found = (
            np.zeros((*seen.shape, order)),
            np.zeros(seen.shape),
            np.empty((len(seen) * roots, order, order)),
        )
        work = np.zeros((order + 2, order + scales.shape[1]))
        find_gains(self.A, self.C, self.shocks, scales, seen, self.root, *found, work)
        return Gains(*found)


class _Whitened(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Tensor, source: Filter, found: Gains) -> Tensor:
        from .kalman_loops import whiten

        context.system = source.A, source.C, found.gains, found.weights, source.directions
        order, columns = source.state.shape
        whitened, work = np.empty((*found.weights.shape, columns)), np.zeros((order + 1, columns))
        whiten(*context.system, array(values.contiguous()), source.state, whitened, work)
        return tensor(whitened, values.device)

    @staticmethod
    def backward(context: Any, *slopes: Tensor) -> tuple[Tensor, None, None]:
        from .kalman_loops import pull_back

        slope, order = array(slopes[0].contiguous()), len(context.system[0])
        out, work = np.zeros(slope.shape[::2]), np.zeros((2 * order + 1, slope.shape[2]))
        pull_back(*context.system, slope, out, work)
        return tensor(out, slopes[0].device), None, None
