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
    names, columns = table.column_names, [_values(column) for column in table.columns]
    for index in (table.schema.pandas_metadata or {}).get("index_columns", []):
        if isinstance(index, dict) and index["step"] != 1:  # a range is stored by its ends alone
            names.append(index["name"] or "__index_level_0__")
            columns.append(index["start"] + index["step"] * np.arange(table.num_rows))
    return Arrays(names, columns)


def _values(column: Any) -> np.ndarray:
    is_number = pyarrow.types.is_decimal(column.type) or pyarrow.types.is_boolean(column.type)
    return (column.cast(pyarrow.float64()) if is_number else column).to_numpy()
