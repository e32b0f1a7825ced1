"""Finding columns by the names that people type."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from functools import lru_cache

from ..errors import MissingColumnError

Column = str | int


def is_name(column: Column) -> bool:
    """Tell a name from a position."""
    return isinstance(column, str) and not column.strip().isdecimal()


def without_unit(name: str) -> str:
    """Return ``level`` for ``level [m]`` or ``level (m)``."""
    return re.sub(r"\s*(\[[^\d\]][^\]]*\]|\([^\d)][^)]*\))\s*$", "", name)


def matches(column: Column, names: Sequence[str]) -> list[int]:
    """Return the positions of the names that `column` spells most closely."""
    if not isinstance(column, str) or not column.strip():
        return []
    spellings: list[tuple[str, Callable[[str], str]]] = [
        (column, str),
        (column, without_unit),
        (_folded(column), _folded),
        (_joined(column), _joined),
        (_joined(column), _joined_without_unit),
    ]
    for wanted, spelling in spellings:
        if wanted and (found := [i for i, name in enumerate(names) if spelling(name) == wanted]):
            return found
    return []


def positions_of(column: Column, names: Sequence[str]) -> list[int]:
    """Return a column's position, or those of all the columns of a matrix."""
    found = matches(column, names)
    if len(found) > 1:
        raise ValueError(f"{column!r} names the columns at positions {found}; choose one by position")
    if found or (found := matches(column, [re.sub(r"\[\d+\]$", "", name) for name in names])):
        return found
    if not is_name(column) and int(column) < len(names):
        return [int(column)]
    if not any(names):
        raise MissingColumnError(
            f"no column {column!r}: the file has no header; choose by position, from 0 to {len(names) - 1}"
        )
    listing = ", ".join(f"{i}: {name!r}" for i, name in enumerate(names))
    raise MissingColumnError(f"no column {column!r}; the columns are {listing}")


def _folded(name: str) -> str:
    # macOS and Windows spell accented letters with different code points.
    return unicodedata.normalize("NFC", name).strip().casefold()


@lru_cache(1 << 12)
def _joined(name: str) -> str:
    return re.sub(r"[\s_\u200b]+", "", _folded(name))


def _joined_without_unit(name: str) -> str:
    return _joined(without_unit(name))
