"""Which columns count as one input."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from ...data.lags import Layout

Groups = Mapping[str, str | Sequence[str]] | Sequence[str | Sequence[str]] | None
Pairs = bool | Sequence[Sequence[str]]

_RESERVED = ("interaction", "offset", "transient")


def grouped(groups: Groups, layout: Layout, channels: Sequence[str], *, whole: bool) -> dict[str, list[int]]:
    """Return each group's columns of `layout`. What is left of each of the `channels` is a group too.

    With `whole`, groups cannot name single lags.
    """
    if not isinstance(groups, Mapping):
        groups = {" + ".join(_names(each)): each for each in _listed(groups, "groups")}
    owners = [layout.names[channel] for channel, _ in layout.columns]
    labels = [layout.labels[at] for at, owner in enumerate(owners) if owner in channels and not whole]
    found: dict[str, list[int]] = {}
    named: set[str] = set()
    for name, members in groups.items():
        if name in _RESERVED:
            raise ValueError(f"{name!r} names another part of the result, so it cannot name a group")
        signals = _names(members)
        if not signals or not set(signals) <= {*channels, *labels}:
            lags = f", or a single lag such as {labels[-1]!r}" if layout.history and labels else ""
            raise ValueError(
                f"the group {name!r} holds {signals}, but must hold some of {list(channels)}{lags}"
            )
        own = [at for at in range(len(layout)) if {owners[at], layout.labels[at]} & set(signals)]
        for other, columns in found.items():
            if shared := sorted(set(own) & set(columns)):
                raise ValueError(f"the groups {other!r} and {name!r} overlap in {layout.labels[shared[0]]!r}")
        found[str(name)], named = own, named | set(signals)
    taken = {column for columns in found.values() for column in columns}
    for channel in channels:
        rest = [at for at, owner in enumerate(owners) if owner == channel and at not in taken]
        if rest or (channel not in owners and channel not in named):
            if channel in found:
                raise ValueError(
                    f"the group {channel!r} has the name of a channel that it leaves out; rename it"
                )
            found[channel] = rest
    return found


def paired(pairs: Pairs, names: Sequence[str]) -> list[tuple[int, int]]:
    """Return the numbers of the two groups of each pair."""
    if isinstance(pairs, bool | np.bool_):
        return list(combinations(range(len(names)), 2)) if pairs else []
    unique = {}
    for pair in map(_names, _listed(pairs, "pairs")):
        if len(pair) != 2 or len(set(pair) & set(names)) != 2:
            raise ValueError(f"pairs must be True, or a list of pairs of {list(names)}; found {pair!r}")
        unique[frozenset(pair)] = names.index(pair[0]), names.index(pair[1])
    return list(unique.values())


def _listed(value: Any, role: str) -> list[Any]:
    if value is not None and not isinstance(value, Iterable):
        raise ValueError(f"{role} takes lists of names; got {value!r}")
    return [] if value is None else [value] if isinstance(value, str) else list(value)


def _names(value: Any) -> list[str]:
    return [str(each) for each in _listed(value, "a group or pair")]
