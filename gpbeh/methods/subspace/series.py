"""Experiments end to end as one series, and the part of a long one on which choices are made."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ...core.hankel import Windows, window_starts
from ...data.record import Array
from ...data.stretches import stretches
from ...tensors import array, tensor

_STRETCHES = 4


@dataclass(frozen=True, eq=False)
class Series:
    """Scaled signals, with zeros at the gaps. One row without an input separates two experiments.

    Attributes
    ----------
    u, y : (time, m) and (time, p) tensors
    driven : (time,) array
        Whether the row has all its inputs.
    seen : (time, p) array
        Whether the output was measured, in a row that is driven.
    """

    u: Tensor
    y: Tensor
    driven: NDArray[np.bool_]
    seen: NDArray[np.bool_]

    @classmethod
    def of(cls, experiments: Sequence[Array], inputs: int, device: torch.device) -> Self:
        """Join signals ``(time, m + p)`` that have NaN at their gaps."""
        gap = np.full((1, experiments[0].shape[1]), np.nan)
        signals = np.vstack([part for each in experiments for part in (gap, each)][1:])
        missing = np.isnan(signals)
        signals[missing] = 0.0
        driven = np.asarray(~missing[:, :inputs].any(axis=1))
        u, y = (tensor(each, device) for each in np.hsplit(signals, [inputs]))
        return cls(u, y, driven, ~missing[:, inputs:] & driven[:, None])

    def __len__(self) -> int:
        return len(self.u)

    @cached_property
    def whole(self) -> Tensor:
        """Whether the row has no gap."""
        return torch.as_tensor(self.seen.all(axis=1), device=self.u.device)

    @cached_property
    def inputs(self) -> Tensor:
        """The rows of `u` that are driven."""
        return self.u if self.driven.all() else self.u[torch.as_tensor(self.driven, device=self.u.device)]

    def count(self, horizon: int) -> int:
        """Return how many windows of 2·`horizon` rows have no gap."""
        return int(window_starts(self.whole, 2 * horizon).sum())

    def require_windows(self, horizon: int, least: int) -> None:
        """Say so if fewer than `least` windows have no gap."""
        if (count := self.count(horizon)) < least:
            if (shares := self.seen.mean(axis=0)).min() < 0.7 and len(self) > 10 * least:
                raise ValueError(
                    f"too little data without gaps: output {shares.argmin() + 1} is measured, with all "
                    "inputs, in "
                    f"{shares.min():.0%} of the rows, which leaves {count} of the {least} windows of "
                    f"{2 * horizon} "
                    "samples needed; leave it out, or decimate to its rate"
                )
            raise ValueError(
                f"too little data: a horizon of {horizon} needs {least} windows of {2 * horizon} samples "
                "without "
                f"a gap, and these data have {count}; give more data, or a shorter lag or lower order"
            )

    def windows(self, features: Tensor, depth: int) -> Windows:
        """Return the windows of [features, y]."""
        return Windows(torch.cat([features, self.y], 1), self.whole, depth)

    def part(self, rows: int, horizon: int) -> Series:
        """Return the `telling` rows, or the series itself if it is not much longer."""
        if len(self) <= 1.25 * rows:
            return self
        edges = zip(*stretches(self.telling(rows, horizon)), strict=True)
        return self.of([self.signals(slice(*each)) for each in edges], self.u.shape[1], self.u.device)

    def telling(self, rows: int, horizon: int) -> NDArray[np.bool_]:
        """Mark about `rows` rows, in a few stretches where the windows are and the inputs move."""
        starts = window_starts(self.whole, 2 * horizon)
        moves = self.u.diff(dim=0)[: len(starts)].abs().sum(1)
        activity = array(((moves + 0.01 * moves.mean()) * starts).cumsum(0))
        middles = np.searchsorted(activity, activity[-1] * (np.arange(_STRETCHES) + 0.5) / _STRETCHES)
        length, taken = rows // _STRETCHES, np.zeros(len(self), bool)
        for start in (middles - length // 2).clip(0):
            taken[start : start + length] = True
        # A short test at large amplitude may be all that shows the nonlinearity.
        for signal in (sign * column for column in array(self.u).T for sign in (1, -1)):
            if signal.max() > signal[taken].max() + 0.1 * np.ptp(signal[taken]):
                taken[max(signal.argmax() - length // 8, 0) : signal.argmax() + length // 8] = True
        return taken

    def bridged(self) -> Series:
        """Return the series with straight lines across the outputs' gaps: good enough for a start."""
        signals, rows = self.signals(), np.arange(len(self))
        for column, seen in zip(signals.T[self.u.shape[1] :], self.seen.T, strict=True):
            column[:] = np.interp(rows, rows[seen], column[seen]) if seen.any() else np.nan
        return self.of([signals], self.u.shape[1], self.u.device)

    def signals(self, rows: slice = slice(None)) -> Array:
        """Return some rows as ``(time, m + p)`` with NaN at the gaps."""
        u = np.where(self.driven[rows, None], array(self.u[rows]), np.nan)
        return np.hstack([u, np.where(self.seen[rows], array(self.y[rows]), np.nan)])
