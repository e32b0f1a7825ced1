"""Predictions as CSV files."""

from ..dynamics.prediction import Prediction
from ..files import FilePath, replacing


def write_csv(run: Prediction, path: FilePath, *, level: float, first_row: int) -> None:
    """Write `Prediction.to_pandas`, with rows numbered from `first_row`."""
    table = run.to_pandas(level)
    table.index += first_row - run.start
    table.columns = [_as_text(name) for name in table.columns]
    with replacing(path) as stream:
        table.to_csv(stream, lineterminator="\n")


def _as_text(name: str) -> str:
    """Keep a spreadsheet from taking a channel's name for a formula."""
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name
