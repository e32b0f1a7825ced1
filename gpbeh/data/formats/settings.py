"""The numbers that an export states above its header, such as ``# Ts = 10 ms``."""

import re
from collections.abc import Iterable

_UNITS = {"": 1.0, "s": 1.0, "sec": 1.0, "seconds": 1.0, "ms": 1e-3, "us": 1e-6, "µs": 1e-6, "min": 60.0}
_UNITS |= {"h": 3600.0, "Hz": 1.0, "kHz": 1e3, "MHz": 1e6}
_UNIT, _FILL = "|".join(_UNITS), r'[ ",;\t]*'
_SETTING = re.compile(
    rf'\W{{0,4}}([A-Za-z][\w ]{{0,30}}?) ?(?:[\[(]({_UNIT})[\])])?[ "]*[:=,;\t]{_FILL}'
    rf"(?![1-9]\d{{0,2}},\d{{3}})(\d+(?:[.,]\d+)?(?:[eE][-+]?\d+)?)"  # 1,000 could be either number
    rf"{_FILL}+({_UNIT}){_FILL}"
)


def settings_in(lines: Iterable[str]) -> dict[str, float]:
    """Return each line's number by its name, in seconds or hertz if it has such a unit."""
    found = (each.groups("") for each in map(_SETTING.fullmatch, lines) if each)
    return {name: float(value.replace(",", ".")) * _UNITS[unit or own] for name, own, value, unit in found}
