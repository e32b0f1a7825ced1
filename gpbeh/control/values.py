"""Levels and limits as users give them: one for all channels, one for each, or some by name."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ..data.channels import Channels
from ..data.record import Array


def per_channel(role: str, given: Any, names: Sequence[str], default: Any) -> Array:
    """Return one number for each of `names`. None, or a name left out, takes the `default`."""
    usual = np.broadcast_to(np.asarray(default, float), len(names))
    if hasattr(given, "keys"):
        require_names(role, given, names)
        given = [given.get(name) for name in names]
    try:
        own = np.broadcast_to(np.asarray(given, object), len(names))
        values = np.array(
            [other if each is None else float(each) for each, other in zip(own, usual, strict=True)]
        )
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{role} must be a number, or one for each of {list(names)}; got {given!r}"
        ) from error
    if np.isnan(values[~np.isnan(usual)]).any():
        raise ValueError(f"{role} must not be NaN; got {given!r}")
    return values


def require_names(role: str, given: Any, names: Sequence[str]) -> None:
    """Refuse a mapping with a key that is no channel."""
    if unknown := [name for name in given.keys() if name not in names]:  # noqa: SIM118
        raise ValueError(f"{role} names {unknown[0]!r}, which is not among {list(names)}")


def held(values: Array, rows: int) -> Array:
    """Return so many rows, with the last one repeated if there are too few."""
    return values[np.arange(rows).clip(max=len(values) - 1)]


def over_time(role: str, given: Any, names: Sequence[str], steps: int) -> Array:
    """Return ``(steps, channels)`` from levels or series. A last value is held; a name left out is NaN."""
    if hasattr(given, "keys") and any(isinstance(key, str) for key in given.keys()):  # noqa: SIM118
        require_names(role, given, names)
        return np.hstack([over_time(role, given.get(name, np.nan), [name], steps) for name in names])
    try:
        values = np.asarray(given, float)
        table = values[:, None] if values.ndim == 1 and len(names) == 1 else np.atleast_2d(values)
        table = held(np.broadcast_to(table, (len(table), len(names))), steps)
    except (IndexError, TypeError, ValueError) as error:
        raise ValueError(
            f"{role} must be a level for each of {list(names)}, or a table (time, {len(names)}) of them"
        ) from error
    if np.isinf(table).any():
        raise ValueError(f"{role} must be finite")
    return table


def bounds(role: str, given: Any, names: Sequence[str], low: Any, high: Any) -> tuple[Array, Array]:
    """Return the lower and upper limits from (low, high), or from a dict of such pairs by name."""
    form = f"{role} must be (low, high), or a dict of such pairs by name; got {given!r}"
    try:
        if isinstance(given, list) and any(isinstance(each, tuple) for each in given):
            raise ValueError("pairs in a list could be read in two ways")
        if isinstance(given, Mapping):
            given = [{name: first for name, (first, _) in given.items()}, {k: v[1] for k, v in given.items()}]
        lower, upper = (None, None) if given is None else given
    except (TypeError, ValueError) as error:
        raise ValueError(form) from error
    low, high = per_channel(role, lower, names, low), per_channel(role, upper, names, high)
    if (crossed := ~(low <= high) | (low == np.inf) | (high == -np.inf)).any():
        at = int(crossed.argmax())
        raise ValueError(
            f"{role} of {names[at]!r} run from {low[at]:g} down to {high[at]:g}; give (low, high)"
        )
    return low, high


@dataclass(frozen=True, eq=False)
class Limits:
    """What inputs may do and where outputs should stay, in the data's units."""

    low: Array
    high: Array
    rate: Array
    y_low: Array
    y_high: Array

    @classmethod
    def of(cls, channels: Channels, u_bounds: Any, rate: Any, y_bounds: Any) -> Self:
        """Check users' limits. An input without its own stays within its training range."""
        names, inputs = channels.u_names, slice(len(channels.u_names))
        fastest = per_channel("rate", rate, names, np.inf)
        if (fastest <= 0).any():
            raise ValueError(f"rate is the largest change in one sample, so it must be above 0; got {rate!r}")
        return cls(
            *bounds("u_bounds", u_bounds, names, channels.low[inputs], channels.high[inputs]),
            fastest,
            *bounds("y_bounds", y_bounds, channels.y_names, -np.inf, np.inf),
        )

    @property
    def is_limited(self) -> np.ndarray:
        """Whether each output has a limit."""
        return np.isfinite(self.y_low) | np.isfinite(self.y_high)

    def scaled(self, channels: Channels) -> Limits:
        """Return them in a model's units."""
        (low, y_low), (high, y_high) = (
            np.split(channels.scaled(np.concatenate(pair)), [len(self.low)])
            for pair in ((self.low, self.y_low), (self.high, self.y_high))
        )
        return Limits(low, high, self.rate / channels.scale[: len(low)], y_low, y_high)

    def obeyed(self, u: Array, last: Array) -> Array:
        """Return inputs ``(..., time, m)`` held to the limits, after `last`. Bounds beat the rate."""
        u = u.clip(self.low, self.high)
        rate = self.rate * (1 - 1e-12)  # rounding must not pass it
        for row in np.moveaxis(u, -2, 0) if np.isfinite(rate).any() else []:
            last = row[:] = row.clip(last - rate, last + rate).clip(self.low, self.high)
        return u
