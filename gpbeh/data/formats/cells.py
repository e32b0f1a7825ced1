"""What a cell of text holds, and a column of cells as numbers."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Literal

import numpy as np

from ..record import Array

Kind = Literal["gap", "number", "stamp", "word"]

GAPS = {
    "",
    "-",
    "--",
    "---",
    ".",
    "?",
    "nan",
    "-nan",
    "nan(ind)",
    "-nan(ind)",
    "na",
    "n/a",
    "#n/a",
    "<na>",
    "null",
    "none",
    "missing",
}
_NUMBER = re.compile(r"[-+−]?((\d+([.,'\xa0\u202f]\d{3})*([.,]\d+|\.)?|[.,]\d+)(e[-+−]?\d+)?|inf)", re.I)
_STAMP = re.compile(r"\d+[-/.]\w+[-/.]\d+|\d:\d\d|\d \w{3,9} \d{4}|\w{3,9} \d\d?,? \d{4}")
_EITHER_WAY = re.compile(
    r"[-+−]?[1-9]\d{0,2}[.,]\d{3}"
)  # a fraction, or a whole number with a thousands mark
_GROUPED = {
    mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}([{other}' \xa0\u202f]\d{{3}})+([{mark}]\d*)?")
    for mark, other in (".,", ",.")
}


@lru_cache(1 << 14)
def kind_of(cell: str) -> Kind:
    """Say what a stripped cell holds."""
    if cell.lower() in GAPS:
        return "gap"
    if _NUMBER.fullmatch(cell):
        return "number"
    return "stamp" if _STAMP.search(cell) else "word"


def decimal_marks(cells: set[str]) -> set[str]:
    """Return the marks that some cell shows to be decimal, as ``1,5`` does and ``1,500`` does not."""
    telling = (c for c in cells if _NUMBER.fullmatch(c) and not _EITHER_WAY.fullmatch(c))
    return {
        mark
        for cell in telling
        for mark in ".,"
        if cell.count(",") + cell.count(".") == 1 == cell.count(mark)
    }


def to_numbers(
    cells: Sequence[str], decimal: str | None, marks: set[str], place: Callable[[int], str]
) -> Array:
    """Return a column as floats, with NaN for gaps.

    `marks` are the decimal marks seen elsewhere in the file, and `place` says where a row is, for errors.
    """
    text = "".join(cells)
    mark = decimal or ("," if "," in text else ".")
    if not decimal and mark in text and (marks != {","} if mark == "," else "," in marks):
        marked = [cell.strip() for cell in cells if mark in cell]
        if all(map(_EITHER_WAY.fullmatch, marked)):
            row = next(i for i, cell in enumerate(cells) if mark in cell)
            raise ValueError(
                f"{place(row)}: the {mark!r} in {marked[0]!r} may mark decimals or thousands; "
                "give the decimal mark as decimal=',' or decimal='.'"
            )
    other = "." if mark == "," else ","

    def number(row: int, cell: str) -> float:
        plain = cell.strip().replace("−", "-")
        if plain.lower() in GAPS:
            return np.nan
        if decimal and _GROUPED[mark].fullmatch(plain):
            plain = re.sub(rf"[{other}'\s]", "", plain)
        if other not in plain and "_" not in plain:
            try:
                return float(plain.replace(",", "."))
            except ValueError:
                pass
        remedy = "correct it, empty the cell to mark a gap, or start the line with # if it is no sample"
        if _NUMBER.fullmatch(plain) or any(form.fullmatch(plain) for form in _GROUPED.values()):
            remedy = "keep to one decimal mark, and give it as decimal='.' or ',' to allow thousands marks"
        raise ValueError(f"{place(row)}: {cell.strip()[:60]!r} is not a number; {remedy}")

    values = None
    # Python's float rounds correctly, so written values come back exactly; but it also takes "1_000".
    if other not in text and "_" not in text:
        with suppress(ValueError):
            pointed = cells if mark == "." else [cell.replace(",", ".") for cell in cells]
            values = np.array([float(cell or "nan") for cell in pointed])
    if values is None:
        values = np.array([number(row, cell) for row, cell in enumerate(cells)])
    if np.isinf(values).any():
        row = int(np.isinf(values).argmax())
        raise ValueError(f"{place(row)}: {cells[row].strip()!r} is infinite; empty the cell to mark a gap")
    return values
