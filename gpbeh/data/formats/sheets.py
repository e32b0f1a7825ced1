"""A worksheet as delimited text, so that titles, units and gaps follow the same rules."""

import csv
import io
import warnings
from datetime import datetime, time, timedelta
from itertools import islice
from pathlib import Path
from typing import Any

from .delimited import DelimitedText, Mentions
from .table import HEAD


def sheet_table(path: Path, sheet: str | None, decimal: str | None, mentions: Mentions) -> DelimitedText:
    """Return the named sheet, or else the only one that has the wanted names."""
    import openpyxl

    with warnings.catch_warnings(), path.open("rb") as stream:
        warnings.filterwarnings("ignore", module="openpyxl")  # about styles that it would not save
        sheets = openpyxl.load_workbook(stream, read_only=True, data_only=True).worksheets
        for each in sheets:
            each.reset_dimensions()  # some programs write a wrong size
        chosen = _only(sheets, mentions) if sheet is None else _named(sheets, sheet)
        rows = [[_cell(value) for value in row] for row in chosen.iter_rows(values_only=True)]
    width, text = max(map(len, rows), default=0), io.StringIO()
    csv.writer(text, delimiter=";", lineterminator="\n").writerows(
        row + [""] * (width - len(row)) for row in rows
    )
    return DelimitedText(
        text.getvalue(), separator=";", decimal=decimal, mentions=mentions, only_first=False, has_spacers=True
    )


def _named(sheets: list[Any], name: str) -> Any:
    for sheet in sheets:
        if sheet.title.casefold() == str(name).casefold():
            return sheet
    raise ValueError(f"no sheet {name!r}; the sheets are {[sheet.title for sheet in sheets]}")


def _only(sheets: list[Any], mentions: Mentions) -> Any:
    def rank(sheet: Any) -> tuple[bool, int]:
        rows = list(islice(sheet.iter_rows(values_only=True), HEAD))
        numbered = sum(any(isinstance(value, int | float) for value in row) for row in rows)
        named = (mentions([value for value in row if isinstance(value, str)]) for row in rows)
        return numbered > 1, max(named, default=0)

    ranks = [rank(sheet) for sheet in sheets]
    best = [sheet for sheet, own in zip(sheets, ranks, strict=True) if own == max(ranks)]
    if len(best) > 1:
        raise ValueError(f"the sheets {[sheet.title for sheet in best]} could each be meant; give sheet=")
    return best[0]


def _cell(value: Any) -> str:
    if isinstance(value, datetime) and value.time() == time():
        value = value.date()
    elif isinstance(value, timedelta):
        value = value.total_seconds()
    elif isinstance(value, bool):
        value = int(value)
    return "" if value is None else " ".join(str(value).splitlines())
