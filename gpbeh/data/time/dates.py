"""Dates and times of day as seconds."""

import re
import warnings
from collections.abc import Callable, Sequence

import numpy as np

from ..record import Array

_DAY = 86_400
_CLOCK = re.compile(r"(-?)(\d+):(\d\d)(:\d\d)?([.,:]\d+)?\s*([ap]m)?", re.I)
_RESPELT = [(re.compile(r"(:\d\d:\d\d)[,:](\d)"), r"\1.\2"), (re.compile(r"^(\d{8})[_ -](\d{6})"), r"\1T\2")]
_COMPACT = {8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}


def readings(
    columns: Sequence[np.ndarray], dayfirst: bool | None, place: Callable[[int], str]
) -> list[Array]:
    """Return each way to read a time column, or a date and a time of day. Empty cells are NaN."""
    first = columns[0]
    if first.dtype == float and not _is_compact(first):
        return [first]
    if first.dtype.kind == "M":
        return [_elapsed(first)]
    if first.dtype == float:
        cells = ["" if np.isnan(value) else f"{value:.0f}" for value in first]
    else:
        cells = [" ".join(str(part or "") for part in parts).strip() for parts in zip(*columns, strict=True)]
    lead = next(filter(None, cells), "")
    found = _times_of_day(cells) if _CLOCK.fullmatch(lead) else _dates(cells, lead, dayfirst)
    unread = [np.isnan(each) & np.array(list(map(bool, cells))) for each in found]
    if all(each.any() for each in unread):
        row = max(int(each.argmax()) for each in unread)
        raise ValueError(f"{place(row)}: {cells[row][:60]!r} is not a time or a date like the first")
    whole = [each for each, lost in zip(found, unread, strict=True) if not lost.any()]
    return whole[:1] if np.array_equal(whole[0], whole[-1], equal_nan=True) else whole


def _is_compact(values: Array) -> bool:
    """Whether numbers spell dates, as 20240113 and 20240113100000 do."""
    pattern = r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(\d{4}|\d{6})?\.0"
    return all(re.fullmatch(pattern, str(value)) for value in values[:50].tolist())


def _elapsed(stamps: np.ndarray) -> Array:
    return (stamps - stamps[np.isnat(stamps).argmin()]) / np.timedelta64(1, "s")


def _dates(cells: list[str], lead: str, dayfirst: bool | None) -> list[Array]:
    import pandas as pd
    from pandas.tseries.api import guess_datetime_format

    def parsed(form: str | None, dayfirst: bool = False) -> Array:
        stamps = pd.to_datetime(cells, format=form or "mixed", dayfirst=dayfirst, errors="coerce", utc=True)
        return _elapsed(stamps.tz_localize(None).to_numpy())

    if lead.isdecimal():
        return [parsed(_COMPACT.get(len(lead)))]
    if re.match(r"-?\d+ days? ", lead):
        return [pd.to_timedelta(cells, errors="coerce").total_seconds().to_numpy()]
    for spelling, usual in _RESPELT:
        cells = [spelling.sub(usual, cell) for cell in cells] if spelling.search(lead) else cells
        lead = spelling.sub(usual, lead)
    orders = [False] if re.match(r"\d{4}", lead) else [False, True] if dayfirst is None else [dayfirst]
    found = []
    with warnings.catch_warnings(action="ignore"):  # pandas warns of the order that it takes
        for order in orders:
            form = "ISO8601" if re.match(r"\d{4}-\d\d-", lead) else guess_datetime_format(lead, order)
            seconds = parsed(form, order)
            is_whole = np.isnan(seconds).sum() == cells.count("")
            found.append(seconds if is_whole else parsed(None, order))
    return found


def _times_of_day(cells: list[str]) -> list[Array]:
    """Read h:mm:ss, m:ss.f, or else both h:mm and m:ss. A fall of half a day is midnight."""
    parts = [_CLOCK.fullmatch(cell) for cell in cells]
    seconds, has_hours, has_fraction = np.full(len(cells), np.nan), False, False
    for row, part in enumerate(parts):
        if part:
            sign, first, second, third, fraction, half = part.groups("")
            hour = int(first) % 12 + 12 * (half.lower() == "pm") if half else int(first)
            seconds[row] = 3600 * hour + 60 * int(second) + int(third[1:] or 0)
            seconds[row] += float(f"0.{fraction[1:]}") * (1 if third else 60)
            seconds[row] *= -1 if sign else 1
            has_hours, has_fraction = has_hours or bool(third or half), has_fraction or bool(fraction)
    known = ~np.isnan(seconds)

    def unwrapped(values: Array, period: int) -> Array:
        values = values.copy()
        values[known] += period * np.cumsum(np.diff(values[known], prepend=values[known][0]) < -period / 2)
        return values

    hours, minutes = unwrapped(seconds, _DAY), unwrapped(seconds / 60, 3600)
    return [hours] if has_hours else [minutes] if has_fraction else [hours, minutes]
