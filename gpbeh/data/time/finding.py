"""Which columns tell the time, and the sample time that a file states."""

import re
from collections.abc import Sequence

import numpy as np

from ..formats.cells import kind_of
from ..formats.table import Table
from ..names import without_unit

Clock = tuple[int, ...]  # one column, or a date and a time of day

_UNIT = r"([\s_/]*(in\s+)?(s|secs?|seconds|[muµn]s|min|minutes|h|hours|utc))?"
_SURE = re.compile(
    r"(t(?=$|[\s_/])|(?i:tout|(elapsed|date)?[\s_/]*time([\s_]*stamp)?s?|elapsed|zeit|temps|tiempo|tijd|tid"
    rf"|date|datum|sec(ond)?s?|x-axis))(?i:{_UNIT})([\s_.]*\d)?"
)
_PERHAPS = re.compile(r"|[tkn]|ts|t[\s_]?\d|index|idx|(sample|step)s?|.*time.*|millis|[mu]s", re.I)


def clocks_of(table: Table, chosen: Sequence[int]) -> list[Clock]:
    """Return the time column of each chosen column: the surest kind, and of those the nearest to its left."""
    ranks = {at: _rank(table, at) for at in range(len(table.names)) if at not in chosen}
    if not (best := max(ranks.values(), default=0)):
        return []
    found = [at for at, rank in ranks.items() if rank == best]
    own = {max((at for at in found if at < position), default=found[0]) for position in chosen}
    return [with_its_date(table, at) for at in sorted(own)]


def with_its_date(table: Table, position: int) -> Clock:
    """Return a time of day together with the date beside it, or else the column alone."""
    if re.fullmatch(r"\d+:[\d:.,]+\s*([ap]m)?", _first_stamp(table, position), re.I):
        for at in (position - 1, position + 1):
            if 0 <= at < len(table.names) and (date := _first_stamp(table, at)) and ":" not in date:
                return at, position
    return (position,)


def stated_step(table: Table) -> float | None:
    """Return the sample time given as a lone Ts, dt or fs: a scalar, or the only cell of its column."""
    lone = dict(table.scalars)
    for at, name in enumerate(table.names):
        if _power(name) and (head := table.head(at)).dtype == float and len(head) > 1:
            is_constant = name == "dt" and (head == head[0]).all()
            if is_constant or np.isnan(head[1:]).all():
                lone[name] = head[0]
    steps = {value ** _power(name) for name, value in lone.items() if _power(name) and 0 < value < np.inf}
    if steps and max(steps) > (1 + 1e-6) * min(steps):
        raise ValueError(f"it states several sample times, {sorted(map(float, steps))}; give dt=")
    return float(min(steps)) if steps else None


def _power(name: str) -> int:
    """Return 1 for the name of a sample time, −1 for that of a sample rate, and 0 for others."""
    name = re.sub(r"[\s_]", "", without_unit(name.rpartition(".")[2])).lower()
    return (name in ("ts", "dt", "sampletime", "samplingtime")) - (
        name in ("fs", "samplerate", "samplingrate")
    )


def _first_stamp(table: Table, position: int) -> str:
    head = table.head(position)
    first = "" if head.dtype == float else str(head[0]).strip()
    return first if kind_of(first) == "stamp" else ""


def _rank(table: Table, position: int) -> int:
    """Return 3 for a time column, 2 for one of dates alone, 1 for a counter, and 0 for any other."""
    name = without_unit(table.names[position]).strip()
    name = "" if name.endswith("[0]") else name  # a matrix is a table without a header
    name = name if name[-1:].isdecimal() else name.rpartition(".")[2]
    is_sure = bool(_SURE.fullmatch(name))
    if not (is_sure or position < 2 or _PERHAPS.fullmatch(name)):
        return 0
    head = table.head(position)
    if head.dtype != float:
        if not (stamp := _first_stamp(table, position)):
            return 2 * is_sure
        return 3 if ":" in stamp else 2 * (2 * len(set(head.tolist())) > len(head))
    steps = np.diff(head[~np.isnan(head)])
    if is_sure:
        return 3 * bool(steps.any())
    if len(steps) < 2 or not _PERHAPS.fullmatch(name) or (position and not table.names[position]):
        return 0
    usual = np.median(steps)
    return int((steps > 0).mean() >= 0.9 and (np.abs(steps - usual) < 0.5 * usual).mean() >= 0.5)
