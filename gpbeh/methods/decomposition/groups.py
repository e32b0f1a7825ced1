"""Which columns count as one input."""

from collections.abc import Mapping, Sequence
from itertools import combinations

from ...data.lags import Layout

Groups = Mapping[str, str | Sequence[str]] | Sequence[str | Sequence[str]] | None
Pairs = bool | Sequence[Sequence[str]]


def grouped(groups: Groups, layout: Layout, channels: Sequence[str], *, whole: bool) -> dict[str, list[int]]:
    """Return each group's columns of `layout`. What is left of each of the `channels` is a group too.

    With `whole`, groups cannot name single lags.
    """
    if not isinstance(groups, Mapping):
        listed = [groups] if isinstance(groups, str) else groups or ()
        groups = {each if isinstance(each, str) else " + ".join(map(str, each)): each for each in listed}
    owners = [layout.names[channel] for channel, _ in layout.columns]
    labels = [layout.labels[at] for at, owner in enumerate(owners) if owner in channels and not whole]
    found: dict[str, list[int]] = {}
    named: set[str] = set()
    for name, members in groups.items():
        signals = [members] if isinstance(members, str) else list(members)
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
    if isinstance(pairs, bool):
        return list(combinations(range(len(names)), 2)) * pairs
    for pair in pairs:
        if isinstance(pair, str) or len(pair) != 2 or len(set(pair) & set(names)) != 2:
            raise ValueError(f"pairs must be True, or a list of pairs of {list(names)}; found {pair!r}")
    unique = {frozenset(pair): (names.index(pair[0]), names.index(pair[1])) for pair in pairs}
    return list(unique.values())
