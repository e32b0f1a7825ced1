"""Results as CSV files."""

import pandas as pd

from ..dynamics.prediction import Prediction
from ..files import FilePath, replacing


def write_csv(run: Prediction, path: FilePath, *, level: float, first_row: int) -> None:
    """Write `Prediction.to_pandas`, with rows numbered from `first_row`."""
    table = run.to_pandas(level)
    table.index += first_row - run.start
    write_table(table.reset_index(allow_duplicates=True), path)


def write_table(table: pd.DataFrame, path: FilePath) -> None:
    """Write a table without its index."""
    table = table.rename(columns=_as_text).apply(
        lambda column: column if pd.api.types.is_numeric_dtype(column) else column.astype(str).map(_as_text)
    )
    with replacing(path) as stream:
        table.to_csv(stream, index=False, lineterminator="\n")


def _as_text(name: str) -> str:
    """Keep a spreadsheet from taking a name for a formula."""
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name
