"""Whether windows of a record are trajectories of a system."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import chdtri
from torch import Tensor

from ...core.hankel import Windows
from ...data.record import Array
from ...tensors import array, tensor

SPAN_TOLERANCE = 1e-6


@dataclass(frozen=True, eq=False, repr=False)
class Membership:
    """One verdict for each window; window i is ``data[i : i + window]``.

    Attributes
    ----------
    distance, tolerance : (windows,) arrays
        How far the window lies from the system's trajectories, and how far it may. NaN where it has a gap.
    window : int
        Its length in samples.
    false_alarm : float
        The share of valid windows that the test rejects; 0 for the span distance, which is for exact data.
    """

    distance: Array
    tolerance: Array
    window: int
    false_alarm: float

    @classmethod
    def by_span(
        cls, parity: Tensor, windows: Windows, outputs: int, tolerance: float, missed: Array | float = 0.0
    ) -> Self:
        """Test exact windows of [φ, y], given orthonormal constraints and the d² that φ hides."""
        sizes = array(windows.signal.square())
        parts = [sliding_sums(part.sum(axis=1), windows.depth) for part in np.hsplit(sizes, [-outputs])]
        # The smaller signal sets the scale, or its faults would pass for rounding in the larger.
        size = np.minimum(*(np.maximum(part, part.mean()) for part in parts))
        distance = np.sqrt(_squares(parity, windows) + missed)
        return cls(distance, np.where(np.isnan(distance), np.nan, tolerance * size**0.5), windows.depth, 0.0)

    @classmethod
    def by_residual(
        cls, parity: Array, windows: Windows, order: int, doubt: Array, surprises: Array, false_alarm: float
    ) -> Self:
        """Test noisy windows of [φ, y] by the root mean square of their white residuals.

        `doubt` is the variance of each value of φ. `surprises` are squared white training residuals.
        """
        depth, freedom = windows.depth, len(parity) - order
        limit = chdtri(freedom, false_alarm) * _excess(surprises, depth, len(parity), false_alarm)
        reach = np.square(parity[:, 1:]).sum(axis=0).reshape(depth, -1)
        unsure = sum(np.correlate(each, weights) for each, weights in zip(doubt.T, reach.T, strict=False))
        squares = _squares(tensor(parity, windows.signal.device), windows)
        limit = np.where(np.isnan(squares), np.nan, limit + chdtri(1, false_alarm) * unsure)
        return cls(np.sqrt(squares / freedom), np.sqrt(limit / freedom), depth, false_alarm)

    def __len__(self) -> int:
        return len(self.distance)

    @property
    def is_member(self) -> NDArray[np.bool_]:
        """Whether the window is a trajectory of the system. False where it has a gap."""
        return self.distance <= self.tolerance

    @property
    def is_fault(self) -> NDArray[np.bool_]:
        """Whether the window is not a trajectory of the system. False where it has a gap."""
        return self.distance > self.tolerance

    def __repr__(self) -> str:
        test = (
            f"residual test at {100 * self.false_alarm:g}% false alarms"
            if self.false_alarm
            else "span distance"
        )
        faults = self.is_fault
        first = f", the first ending at row {faults.argmax() + self.window - 1}" if faults.any() else ""
        return f"Membership({test}: {faults.sum()} of {len(self)} windows of {self.window} rejected{first})"


def sliding_sums(values: Array, depth: int) -> Array:
    """Return the sum over each window."""
    return np.convolve(values, np.ones(depth), "valid")


def _squares(parity: Tensor, windows: Windows) -> Array:
    """Return ‖parity·[1, window]‖², and NaN for a window with a gap."""
    squares = np.full(len(windows.begins), np.nan)
    parts = [torch.addmm(parity[:, 0], rows, parity[:, 1:].T).square_().sum(1) for rows in windows.rows()]
    squares[array(windows.begins).nonzero()] = array(torch.cat([parity[:0, 0], *parts]))
    return squares


def _excess(surprises: Array, depth: int, freedom: int, false_alarm: float) -> float:
    """Return how far the training windows' own quantile passes the normal one, as with heavy-tailed noise."""
    sums = sliding_sums(surprises, depth)
    if len(surprises) <= depth or not len(sums := sums[~np.isnan(sums)]):
        return 1.0
    tail = max(false_alarm, 1 / len(sums))
    return max(float(np.quantile(sums, 1 - tail) / chdtri(freedom, min(tail, 0.5))), 1.0)
