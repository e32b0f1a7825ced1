"""Regressor rows that are made only when asked for, so that a long record takes no more room than itself."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from ..data.lags import Layout, Times
from ..data.record import Array
from ..tensors import blocks, tensor


@dataclass(frozen=True, eq=False)
class Streamed:
    """Row i is ``values[starts[i] + offsets]``. Indexing gives a tensor."""

    values: Tensor
    starts: Tensor
    offsets: Tensor

    @classmethod
    def of(
        cls, layout: Layout, signals: Sequence[Array], times: Sequence[Times], device: torch.device
    ) -> Self:
        """Return z(t) at each experiment's `times`."""
        width, firsts = len(layout.names), np.cumsum([0, *map(len, signals)])
        starts = np.concatenate([first + own for first, own in zip(firsts, times, strict=False)])
        return cls(
            tensor(np.vstack(signals).ravel(), device),
            torch.as_tensor((starts - layout.history) * width, device=device),
            torch.as_tensor(layout.places, device=device),
        )

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, rows: slice | Tensor) -> Tensor:
        return self.values.take(self.starts[rows, None] + self.offsets)

    @property
    def device(self) -> torch.device:
        """Where its rows are made."""
        return self.values.device

    @property
    def shape(self) -> tuple[int, int]:
        """The rows and columns."""
        return len(self), len(self.offsets)


Regressors = Tensor | Streamed


def only(z: Regressors, rows: Tensor) -> Regressors:
    """Return some rising rows, with a copy of no more than they need."""
    if not isinstance(z, Streamed):
        return z[rows]
    starts = z.starts[rows]
    return Streamed(
        z.values[starts[0] : starts[-1] + z.offsets.max() + 1].clone(), starts - starts[0], z.offsets
    )


def row_blocks(z: Regressors, width: int = 0, cells: int = 1 << 19) -> list[slice]:
    """Cut the rows into blocks, for work that takes `width` more numbers for each."""
    return blocks(len(z), max(width, z.shape[1]), cells, like=z[:0])
