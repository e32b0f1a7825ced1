"""The sample time that an export states above its header, as in ``# Ts = 10 ms``."""

import re
from collections.abc import Iterator, Sequence

# Each unit's size, and whether it is a time (1) or a rate (−1).
_UNITS = {
    r"s(ec(ond)?s?)?": (1.0, 1),
    r"m(illi)?s(ec(ond)?s?)?": (1e-3, 1),
    r"([uµμ]|micro)s(ec(ond)?s?)?": (1e-6, 1),
    r"min(ute)?s?": (60.0, 1),
    r"h(ours?)?": (3600.0, 1),
    r"hz": (1.0, -1),
    r"khz": (1e3, -1),
    r"(?-i:M)hz": (1e6, -1),
}
_NAME = r"Ts|dt|[fF]s|(?i:sampl(?:e|ing)[ _]?(?:time|period|interval|rate|frequency))"
_FILL = r'[ ",;\t]*+'


def stated_steps(lines: Sequence[str], separator: str) -> Iterator[float]:
    """Yield each line's sample time. With a unit, that tells a rate from a time, and it is in seconds."""
    mark = r"\." if separator == "," else r"(?:\.|(?<=\b0),|,(?!\d{3}\b))"  # 1,000 could be either number
    setting = re.compile(
        rf'\W{{0,4}}({_NAME}) ?(?:[\[(](\w+)[\])])?[ "]*[:=,;\t]{_FILL}'
        rf"((?:\d+(?:{mark}\d+)?|\.\d+)(?:[eE][-+]?\d+)?+){_FILL}([^\W\d]*){_FILL}"
    )
    for name, first, text, last in (each.groups("") for each in map(setting.fullmatch, lines) if each):
        units = [meaning for unit, meaning in _UNITS.items() if re.fullmatch(unit, last or first, re.I)]
        if (value := float(text.replace(",", "."))) and (units or not first + last):
            size, power = units[0] if units else (1.0, -1 if re.search("f|rate", name, re.I) else 1)
            yield (size * value) ** power
