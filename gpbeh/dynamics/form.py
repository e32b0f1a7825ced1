"""One form for all dynamics: a linear system with a kernel expansion in its loop."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..data.lags import Layout
from ..data.record import Array

# A run that diverges is held here, so that it stays finite even when squared.
CEILING = 1e100


class Sparse(NamedTuple):
    """A matrix by its nonzero entries."""

    rows: NDArray[np.uint64]
    columns: NDArray[np.uint64]
    values: Array
    height: int

    @classmethod
    def of(cls, matrix: Array) -> Sparse:
        """Return a dense matrix's nonzero entries."""
        rows, columns = np.array(matrix.nonzero(), dtype=np.uint64)
        return cls(rows, columns, matrix[rows, columns], len(matrix))

    @classmethod
    def of_ones(cls, places: Sequence[tuple[int, int]], height: int) -> Sparse:
        """Return the matrix with a one at each (row, column)."""
        rows, columns = np.array(places, dtype=np.uint64).T.copy()
        return cls(rows, columns, np.ones(len(places)), height)


@dataclass(frozen=True, eq=False)
class Form:
    """z = projection·v and [x⁺; y] = transition·[v; g(z)], with v = [x; u; e; 1] and e a noise per output."""

    projection: Sparse
    transition: Sparse


def register(layout: Layout) -> Layout:
    """Return the samples that a NARX model's state holds: each channel back to its longest lag."""
    longest = dict(sorted(layout.columns))
    held = tuple((channel, lag) for channel, depth in longest.items() for lag in range(1, depth + 1))
    return Layout(layout.u_names, layout.y_names, held)


def narx_form(layout: Layout) -> Form:
    """Return y = g(z) + e, with the state a shift register."""
    inputs, outputs = len(layout.u_names), len(layout.y_names)
    state = {column: place for place, column in enumerate(register(layout).columns)}
    noise = len(state) + inputs
    value = noise + outputs + 1

    def sources(channel: int, lag: int) -> list[int]:
        if lag:
            return [state[channel, lag]]
        return (
            [len(state) + channel]
            if channel < inputs
            else [noise + channel - inputs, value + channel - inputs]
        )

    def matrix(samples: Sequence[tuple[int, int]]) -> Sparse:
        return Sparse.of_ones(
            [(row, at) for row, sample in enumerate(samples) for at in sources(*sample)], len(samples)
        )

    shifted = [(channel, lag - 1) for channel, lag in state]
    return Form(matrix(layout.columns), matrix([*shifted, *((inputs + i, 0) for i in range(outputs))]))
