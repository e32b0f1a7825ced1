"""Statistics of all windows of a signal, without forming its Hankel matrix."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..tensors import blocks
from .least_squares import triangle


class Windows:
    """Each run of `depth` rows of `signal` ``(time, d)`` that are all `whole`, as one row, oldest first."""

    def __init__(self, signal: Tensor, whole: Tensor, depth: int) -> None:
        self.signal, self.depth = signal, depth
        self.begins = window_starts(whole, depth)

    def __len__(self) -> int:
        return int(self.begins.sum())

    def rows(self) -> Iterator[Tensor]:
        """Yield the windows in blocks."""
        return self._at(self.begins.nonzero()[:, 0], self.depth)

    def triangle(self, order: Tensor) -> Tensor:
        """Return the `triangle` of a column of ones followed by the windows' columns in this `order`."""
        places = pad(order + 1, (1, 0))

        def rows() -> Iterator[Tensor]:
            return (pad(block, (1, 0), value=1.0)[:, places] for block in self.rows())

        return triangle(rows, self.gram()[places][:, places])

    def gram(self) -> Tensor:
        """Return the Gram matrix of a column of ones followed by the windows, in O(time·depth·d²).

        Moving one sample down a diagonal drops the first window of each unbroken stretch and gains the one
        after its last. So only the first block row needs a pass over the data.
        """
        depth, width = self.depth, self.signal.shape[1]
        size, weight = depth * width, self.begins.to(self.signal.dtype)
        change = self.signal.new_zeros(size - width + 1, size - width + 1)
        edges = pad(weight, (1, 1)).diff()
        for sign in (-1, 1):
            for block in self._at((edges == -sign).nonzero()[:, 0], depth - 1):
                block = pad(block, (1, 0), value=1.0)
                change.addmm_(block.T, block, alpha=sign)

        gram = self.signal.new_empty(size + 1, size + 1)
        first, own = self._first_block_row(weight), gram[1:, 1:]
        own[:width], own[:, :width] = first, first.T
        for at in range(width, size, width):
            before = slice(at - width, at)
            own[at : at + width, width:] = own[before, :-width] + change[1:, 1:][before]
        sums = torch.cat([weight @ self.signal[: len(weight)], change[0, 1:]]).view(depth, width).cumsum(0)
        gram[0, 0], gram[0, 1:], gram[1:, 0] = len(self), sums.flatten(), sums.flatten()
        return gram

    def _first_block_row(self, weight: Tensor) -> Tensor:
        """Return Σ_j s(j)·window(j)'. Folding `depth` samples into each row gives plain matrix products."""
        depth, width = self.depth, self.signal.shape[1]
        size = depth * width
        products = self.signal.new_zeros(size, 2 * size)
        for folds in blocks(-(-len(weight) // depth), size, like=weight):
            start, stop = folds.start * depth, folds.stop * depth
            piece = self.signal[start : stop + depth]
            piece = pad(piece, (0, 0, 0, stop + depth - start - len(piece)))
            used = pad(weight[start:stop], (0, max(stop - len(weight), 0)))
            left, right = (piece[:-depth] * used[:, None]).view(-1, size), piece.reshape(-1, size)
            products += torch.cat([left.T @ right[:-1], left.T @ right[1:]], 1)
        return torch.stack([products[at : at + width, at : at + size] for at in range(0, size, width)]).sum(0)

    def _at(self, starts: Tensor, depth: int) -> Iterator[Tensor]:
        ages = torch.arange(depth, device=starts.device)
        for rows in blocks(len(starts), depth * self.signal.shape[1], like=starts):
            yield self.signal[starts[rows, None] + ages].flatten(1)


def window_starts(whole: Tensor, depth: int) -> Tensor:
    """Return, for each row at which a window fits, whether its `depth` rows are all `whole`."""
    if whole.all():
        return whole[depth - 1 :]
    gaps = pad((~whole).cumsum(0), (1, 0))
    return gaps[depth:] == gaps[:-depth]
