"""What the reader asks of a file, and the answer for columns that are already in memory."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from ..record import Array

HEAD = 500  # rows from which a column's kind is judged


class Table(Protocol):
    """Columns with `names`, empty where the file gives none."""

    @property
    def names(self) -> Sequence[str]: ...

    @property
    def scalars(self) -> Mapping[str, float]:
        """Single numbers that the file holds beside its columns."""

    def head(self, position: int) -> np.ndarray:
        """Return a column's first cells: as floats if they are numbers, and otherwise as dates or text."""

    def columns(self, positions: Sequence[int], clocks: Sequence[int]) -> tuple[Array, list[np.ndarray]]:
        """Return the numbers ``(time, len(positions))``, and each time column, typed as by `head`."""

    def place(self, row: int) -> str:
        """Say where a row of `columns` is in the file."""


@dataclass(frozen=True, eq=False)
class Arrays:
    """A table of 1-D arrays. `first_line` is the line of a text file that holds row 0."""

    names: Sequence[str]
    arrays: Sequence[np.ndarray]
    scalars: Mapping[str, float] = field(default_factory=dict)
    first_line: int | None = None

    def head(self, position: int) -> np.ndarray:
        return _typed(self.arrays[position][:HEAD])

    def columns(self, positions: Sequence[int], clocks: Sequence[int]) -> tuple[Array, list[np.ndarray]]:
        values = np.empty((len(positions), len(self.arrays[0])))
        for out, position in zip(values, positions, strict=True):
            column, name = self.arrays[position], self.names[position]
            if column.dtype.kind not in "biuf":
                raise ValueError(f"column {name!r} holds {column.dtype.name} values, not real numbers")
            out[:] = column
            if np.isinf(out).any():
                place = self.place(int(np.isinf(out).argmax()))
                raise ValueError(f"{place}, column {name!r}: the value is infinite; use NaN to mark a gap")
        return values.T, [_typed(self.arrays[position]) for position in clocks]

    def place(self, row: int) -> str:
        return f"row {row}" if self.first_line is None else f"line {self.first_line + row}"


def _typed(column: np.ndarray) -> np.ndarray:
    if column.dtype.kind == "m":
        return column / np.timedelta64(1, "s")
    return column.astype(float, copy=False) if column.dtype.kind in "biuf" else column
