"""From a path to its table, by the file's ending."""

from collections.abc import Sequence
from pathlib import Path

from ...errors import MissingColumnError
from ..names import Column, is_name, matches
from .delimited import DelimitedText
from .plain import plain_table
from .sheets import sheet_table
from .table import Table
from .variables import matlab_variables, numpy_variables, variable_table

UTF_8 = "utf-8-sig"

_BINARY = (".mat", ".npy", ".npz", ".parquet", ".pq", ".xlsm", ".xlsx")


def open_table(
    path: Path,
    wanted: Sequence[Column],
    *,
    encoding: str,
    separator: str | None,
    decimal: str | None,
    sheet: str | None,
) -> Table:
    """Return a file's table. The `wanted` columns settle what its layout leaves open."""
    kind = path.suffix.lower()

    def mentions(cells: Sequence[str]) -> int:
        return sum(bool(matches(name, cells)) for name in wanted if is_name(name))

    if kind in (".xls", ".ods"):
        raise ValueError(f"{kind} workbooks are not read; save it as .xlsx or CSV")
    if sheet is not None and not kind.startswith(".xls"):
        raise ValueError("sheet= belongs to an .xlsx workbook")
    try:
        if kind not in _BINARY:
            if (encoding, separator, decimal) == (UTF_8, None, None) and (table := plain_table(path)):
                return table
            only_first = all(column in (0, "0") for column in wanted)
            return DelimitedText(
                _text(path, encoding),
                separator=separator,
                decimal=decimal,
                mentions=mentions,
                only_first=only_first,
            )
        path.open("rb").close()
    except OSError as error:
        raise ValueError(f"cannot be read: {error.strerror}") from error
    try:
        if kind.startswith(".xls"):
            return sheet_table(path, sheet, decimal, mentions)
        if kind.startswith(".p"):
            from .parquet import parquet_table  # importing Arrow takes a tenth of a second

            return parquet_table(path)
        return variable_table((matlab_variables if kind == ".mat" else numpy_variables)(path), wanted)
    except MissingColumnError:
        raise
    except Exception as error:  # each library has its own kinds of error for a damaged file
        raise ValueError(f"cannot be read as {kind}: {' '.join(str(error).split())[:300]}") from error


def _text(path: Path, encoding: str) -> str:
    remedy = "save it as UTF-8 CSV, or give its encoding, such as encoding='cp1252' or 'utf-16'"
    try:
        text = path.read_text(encoding=encoding)
    except LookupError as error:
        raise ValueError(f"unknown text encoding {encoding!r}; {remedy}") from error
    except UnicodeError as error:
        raise ValueError(f"not {encoding} text ({error}); {remedy}") from error
    if not text or text.isspace():
        raise ValueError("the file is empty")
    if "\0" in text[:1000].partition("\n")[0] or text.count("\0", 0, 1000) > 100:
        raise ValueError(f"binary data, not {encoding} text; {remedy}")
    return text.removeprefix("\ufeff")
