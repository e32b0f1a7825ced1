"""A Parquet file's columns."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow
from pyarrow import parquet

from ...memory import require_memory
from .table import Arrays


def parquet_table(path: Path) -> Arrays:
    """Return the columns, with an index that pandas stored among them."""
    with parquet.ParquetFile(path) as file:
        cells = file.metadata.num_rows * file.metadata.num_columns
        require_memory(2 * cells, "its table", "save fewer columns or rows")
        table = file.read()
    if not table.num_rows:
        raise ValueError("it has no rows")
    names = ["" if name.startswith("__index_level_") else name for name in table.column_names]
    return Arrays(names, [_values(column) for column in table.columns])


def _values(column: Any) -> np.ndarray:
    is_number = pyarrow.types.is_decimal(column.type) or pyarrow.types.is_boolean(column.type)
    return (column.cast(pyarrow.float64()) if is_number else column).to_numpy()
