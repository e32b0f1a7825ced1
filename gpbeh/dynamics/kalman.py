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
class Filtered:
    """What a filter made of some rows.

    Attributes
    ----------
    whitened : (time, p, columns) array
        Each column's predicted output times `weights`.
    weights : (time, p) array
        One over the innovation's standard deviation, and 0 for an output that was not seen.
    gains : (time, p, order) array
    states, roots : (time, order) and (time, order, order) arrays
        The state's mean, summed over the columns, and a root of its covariance, before each row is seen.
    """

    whitened: Array
    weights: Array
    gains: Array
    states: Array
    roots: Array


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

    def advance(
        self,
        values: Array,
        scales: Array,
        seen: NDArray[np.bool_],
        *,
        states: bool = False,
        roots: bool = False,
    ) -> Filtered:
        """Take in more rows: `values` ``(time, columns)``, `scales` per shock, and `seen` ``(time, p)``."""
        from . import kalman_loops as loops  # importing numba takes half a second

        (count, outputs), (order, columns) = seen.shape, self.state.shape
        values, scales = (np.require(each, None, ["C", "W"]) for each in (values, scales))
        seen = np.require(seen, None, ["C", "W"])
        gains, weights = np.zeros((count, outputs, order)), np.zeros((count, outputs))
        means, spreads = np.zeros((count * states, order)), np.empty((count * roots, order, order))
        whitened, system = np.empty((count, outputs, columns)), (self.A, self.C)
        work = np.zeros((order + 2, order + scales.shape[1]))
        loops.find_gains(*system, self.shocks, scales, seen, self.root, gains, weights, spreads, work)
        work = np.zeros((order + 1, columns))
        loops.whiten(*system, gains, weights, self.directions, values, self.state, whitened, means, work)
        return Filtered(whitened, weights, gains, means, spreads)

    def whiten(self, values: Tensor, scales: Array, seen: NDArray[np.bool_]) -> tuple[Tensor, Array]:
        """Return `advance`'s whitened values, which autograd follows within this call, and its weights."""
        filtered = self.advance(array(values), scales, seen)
        return _Whitened.apply(values, self, filtered), filtered.weights


class _Whitened(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Tensor, source: Filter, filtered: Filtered) -> Tensor:
        context.system = source.A, source.C, filtered.gains, filtered.weights, source.directions
        return tensor(filtered.whitened, values.device)

    @staticmethod
    def backward(context: Any, *slopes: Tensor) -> tuple[Tensor, None, None]:
        from .kalman_loops import pull_back

        slope, order = array(slopes[0].contiguous()), len(context.system[0])
        out, work = np.zeros(slope.shape[::2]), np.zeros((2 * order + 1, slope.shape[2]))
        pull_back(*context.system, slope, out, work)
        return tensor(out, slopes[0].device), None, None
