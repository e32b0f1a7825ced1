"""Columns of regular delimited text, by Arrow's parser."""

from collections.abc import Collection, Iterable
from pathlib import Path

import numpy as np


def parsed(
    source: Path | bytes,
    width: int,
    numeric: Iterable[int],
    textual: Iterable[int] = (),
    *,
    separator: str = ",",
    gaps: Collection[str] = (),
    skip: int = 0,
) -> dict[int, np.ndarray]:
    """Return columns by position. A row of another `width`, or a word among numbers, is a ValueError."""
    import pyarrow  # importing it takes a tenth of a second
    from pyarrow import csv

    types = {str(at): pyarrow.float64() for at in numeric} | {str(at): pyarrow.string() for at in textual}
    table = csv.read_csv(
        pyarrow.py_buffer(source) if isinstance(source, bytes) else source,
        csv.ReadOptions(column_names=list(map(str, range(width))), skip_rows=skip),
        csv.ParseOptions(delimiter=separator, quote_char=False, ignore_empty_lines=False),
        csv.ConvertOptions(column_types=types, include_columns=list(types), null_values=list(gaps)),
    )
    return {int(name): table[name].to_numpy() for name in types}
