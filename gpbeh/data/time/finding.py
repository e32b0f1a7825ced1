"""Which columns tell the time, and the sample time that a file states."""

import re
from collections.abc import Sequence

import numpy as np

from ..formats.cells import kind_of
from ..formats.table import Table
from ..names import without_unit

Clock = tuple[int, ...]  # one column, or a date and a time of day

TIME, DATES, GUESS = 3, 2, 1

_UNITS = "s|secs?|seconds|[muµn]s|min|minutes|h|hours|utc"
_UNIT = rf"([\s_/]*(in\s+)?({_UNITS}))?"
_SURE = re.compile(
    r"(t(?=$|[\s_/])|(?i:tout|(elapsed|date)?[\s_/]*time([\s_]*stamp)?s?|elapsed|zeit|temps|tiempo|tijd|tid"
    rf"|date|datum|sec(ond)?s?|x-axis))(?i:{_UNIT})([\s_.]*\d)?"
)
_LIKELY = re.compile(
    r"t(\d|s|[\s_]\w+|[A-Z][a-z]+)|(?i:.*(time|zeit).*|epoch|clock|millis|[mu]s|__index_level_0__)"
)
_COUNTER = re.compile(r"[kn]|index|idx|(sample|step)s?", re.I)
_POWERS = dict.fromkeys(("ts", "dt", "sampletime", "samplingtime"), 1) | dict.fromkeys(
    ("fs", "samplerate", "samplingrate"), -1
)


def clocks_of(table: Table, chosen: Sequence[int]) -> tuple[list[Clock], int]:
    """Return the time columns of the chosen columns, and how sure those are: TIME, DATES, GUESS or 0."""
    ranks = {at: _rank(table, at, chosen) for at in range(len(table.names)) if at not in chosen}
    if not (best := max(ranks.values(), default=0)):
        return [], 0
    found = [at for at, rank in ranks.items() if rank == best]
    own = {_belonging(table, position, found) for position in chosen}
    return [with_its_date(table, at) for at in sorted(own)], best


def with_its_date(table: Table, position: int) -> Clock:
    """Return a time of day together with the date beside it, or else the column alone."""
    if re.fullmatch(r"\d+:[\d:.,]+\s*([ap]m)?", _first_stamp(table, position), re.I):
        for at in (position - 1, position + 1):
            if 0 <= at < len(table.names) and (date := _first_stamp(table, at)) and ":" not in date:
                return at, position
    return (position,)


def names_its_unit(name: str) -> bool:
    """Whether a time column's name says what it counts, as ``time [min]`` and ``time_ms`` do."""
    return bool(re.search(rf"[\s_/\[(]({_UNITS})[\])]?$", name, re.I))


def stated_step(table: Table) -> float | None:
    """Return the sample time given as a lone Ts, dt or fs: a scalar, or the only cell of its column."""
    lone = dict(table.scalars)
    for at, name in enumerate(table.names):
        if _power(name) and (head := table.head(at)).dtype == float and len(head) > 1:
            is_constant = name == "dt" and (head == head[0]).all()
            if is_constant or np.isnan(head[1:]).all():
                lone[name] = head[0]
    steps = {
        (value * (1e3 if "kHz" in name else 1e6 if "MHz" in name else 1)) ** _power(name)
        for name, value in lone.items()
        if _power(name) and 0 < value < np.inf
    }
    if steps and max(steps) > (1 + 1e-6) * min(steps):
        raise ValueError(f"it states several sample times, {sorted(map(float, steps))}; give dt=")
    return float(min(steps)) if steps else None


def _belonging(table: Table, position: int, clocks: list[int]) -> int:
    """Return a column's own among several clocks: that of its struct, or the one that opens its group."""
    struct = table.names[position].rpartition(".")[0]
    clocks = [at for at in clocks if struct and table.names[at].startswith(f"{struct}.")] or clocks
    groups = [at for at in clocks if at - 1 not in clocks]  # neighbours tell the same time
    if len(groups) == 1:
        return groups[0]
    if groups[0] == 0 or (groups[0] == 1 and _first_stamp(table, 0)):
        return max((at for at in groups if at < position), default=groups[0])
    if clocks[-1] == len(table.names) - 1:
        return min(at for at in groups if at > position)
    raise ValueError(f"the columns {[table.names[at] for at in groups]} could each be the time; give time=")


def _power(name: str) -> int:
    """Return 1 for the name of a sample time, −1 for that of a sample rate, and 0 for others."""
    return _POWERS.get(re.sub(r"[\s_]", "", without_unit(name).rpartition(".")[2]).lower(), 0)


def _first_stamp(table: Table, position: int) -> str:
    head = table.head(position)
    first = "" if head.dtype == float else str(head[0]).strip()
    return first if kind_of(first) == "stamp" else ""


def _rank(table: Table, position: int, chosen: Sequence[int]) -> int:
    whole, head = without_unit(table.names[position]).strip(), table.head(position)
    names = whole, whole.rpartition(".")[2]
    is_sure = any(map(_SURE.fullmatch, names))
    if head.dtype != float:
        stamp = _first_stamp(table, position)
        if ":" in stamp and (is_sure or position < 2):
            return TIME
        return DATES * bool(2 * len(set(head.tolist())) > len(head) if stamp else is_sure)
    steps = np.diff(head[~np.isnan(head)])
    if is_sure:
        return TIME * bool(steps.any())
    if len(steps) < 2 or (steps > 0).mean() < 0.9:
        return 0
    off = np.abs(steps / (usual := np.median(steps)) - 1)
    if any(map(_LIKELY.fullmatch, names)):
        return TIME * bool(np.median(off) <= 0.5)
    if any(map(_COUNTER.fullmatch, names)):
        return GUESS * bool(usual == 1)
    matrix = whole.removesuffix("0]")
    if whole.endswith("[0]") or not whole:  # a table without a header
        is_first = any(table.names[at].startswith(matrix) for at in chosen) if whole else not position
        return GUESS * bool(is_first and np.median(off) <= 0.5)
    return GUESS * bool(not position and (off < 0.05).mean() >= 0.9)
