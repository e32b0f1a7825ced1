"""The commonest file, a header above nothing but numbers and commas, at the speed of a library's parser."""

import re
from pathlib import Path

import numpy as np

from .arrow import parsed
from .cells import kind_of
from .table import Arrays

_SHORT = 1 << 17  # bytes; below this, importing Arrow costs more than its threads save
_NUMBERS = re.compile(rb"[-+.,\deE\r\n]*")


def plain_table(path: Path) -> Arrays | None:
    """Return a UTF-8 file's columns, or None if anything in it needs a closer look."""
    with path.open("rb") as stream:
        header, body = stream.readline(_SHORT), stream.read(_SHORT)
    try:
        names = [name.strip() for name in header.decode("utf-8-sig").split(",")]
        is_plain = len(names) > 1 and all(re.fullmatch(r'[^\W\d][^";|\t\r\0]*', name) for name in names)
        if not (
            is_plain and set(map(kind_of, names)) == {"word"} and body.strip() and _NUMBERS.fullmatch(body)
        ):
            return None
        columns = _by_numpy(body) if len(body) < _SHORT else _by_arrow(path, len(names))
    except ValueError:
        return None
    if len(columns) != len(names) or not all(np.isfinite(column).all() for column in columns):
        return None
    return Arrays(names, columns, first_line=2)


def _by_numpy(body: bytes) -> list[np.ndarray]:
    lines = body.decode().rstrip().splitlines()
    return list(np.loadtxt(lines, delimiter=",", ndmin=2).T) if all(lines) else []


def _by_arrow(path: Path, width: int) -> list[np.ndarray]:
    return list(parsed(path, width, range(width), skip=1).values())
