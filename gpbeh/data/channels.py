"""What a model remembers of its training signals: names, sample time, scaling and range."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .record import Array, Record, as_table, default_names, labels_of

Experiments = Record | Sequence[Record]

# How far past the training range a signal may go, as a share of that range, before it counts as outside.
RANGE_MARGIN = 0.2


def experiments(data: Experiments) -> list[Record]:
    """Return one Record or several as a list."""
    records: list[Any] = list(data) if isinstance(data, list | tuple) else [data]
    for record in records:
        if not isinstance(record, Record):
            raise ValueError(
                f"expected a Record or a list of Records, and found a {type(record).__name__}; make one "
                "with gb.Record(u, y)"
            )
    if not records:
        raise ValueError("the list of Records is empty")
    return records


@dataclass(frozen=True, eq=False)
class Channels:
    """Signals in order, inputs first. A model works on ``(signal − offset) / scale``."""

    u_names: tuple[str, ...]
    y_names: tuple[str, ...]
    dt: float
    offset: Array
    scale: Array
    low: Array
    high: Array
    is_timed: bool = False

    @classmethod
    def named(cls, records: Sequence[Record]) -> Channels:
        """Return the names and sample time of experiments, with no scaling and an empty range."""
        first, count = records[0], len(records[0].names)
        if not all(record.y_names for record in records):
            raise ValueError("the data have no output channel; pass y to the Record")
        timed, unseen = next((record for record in records if record.is_timed), first), np.full(count, np.inf)
        scaling = np.zeros(count), np.ones(count)
        return cls(first.u_names, first.y_names, timed.dt, *scaling, unseen, -unseen, timed.is_timed)

    @classmethod
    def of(cls, records: Sequence[Record], *, standardise: bool) -> Channels:
        """Describe training experiments, which must have the same channels."""
        plain = cls.named(records)
        signals = np.empty((sum(map(len, records)), len(plain.names)), order="F")  # quick to reduce
        seen = plain.widened(np.concatenate([plain.align(record) for record in records], out=signals))
        if (is_unseen := seen.low > seen.high).any():
            name = plain.names[is_unseen.argmax()]
            raise ValueError(f"{name!r} has no measured sample; leave it out or give more data")
        if not standardise:
            return seen
        mean, spread = np.nanmean(signals, axis=0), np.nanstd(signals, axis=0)
        constant = seen.high - seen.low <= 8 * np.spacing(np.abs(mean))
        level = np.where(mean == 0, 1.0, np.abs(mean))
        return replace(
            seen, offset=np.where(constant, seen.low, mean), scale=np.where(constant, level, spread)
        )

    @property
    def names(self) -> tuple[str, ...]:
        """Input names, then output names."""
        return self.u_names + self.y_names

    @property
    def outputs(self) -> slice:
        """Where the outputs are among the signals."""
        return slice(len(self.u_names), None)

    def widened(self, signals: Array) -> Channels:
        """Return these channels with a range that takes in `signals`."""
        low, high = np.fmin.reduce(signals, initial=np.inf), np.fmax.reduce(signals, initial=-np.inf)
        return replace(self, low=np.fmin(self.low, low), high=np.fmax(self.high, high))

    def scaled(self, signals: Array) -> Array:
        """Return ``(time, m + p)`` signals in the model's units."""
        return (signals - self.offset) / self.scale

    def ordered(self, records: Sequence[Record]) -> list[Array]:
        """Return each experiment's scaled signals, in an order that depends only on their content."""
        return sorted((self.scaled(self.align(record)) for record in records), key=fingerprint)

    def align(self, record: Record, role: str = "the record") -> Array:
        """Return a record's signals ``(time, m + p)`` in this order, read-only; refuse another plant's."""
        if not isinstance(record, Record):
            raise ValueError(f"{role} must be a Record; got {type(record).__name__}")
        if (record.u_names, record.y_names) == (self.u_names, self.y_names):
            self._check_step(record, role)
            return record.signals
        if record.y_names:
            y = record.y[:, channel_order("y", record.y_names, self.y_names, role)]
        else:  # inputs alone are enough for a model without output feedback
            y = np.full((len(record), len(self.y_names)), np.nan)
        return np.hstack([self.inputs(record, role), y])

    def inputs(self, u: Any, role: str = "u") -> Array:
        """Return inputs ``(time, m)`` in this order, from a table or a Record."""
        if isinstance(u, Record):
            self._check_step(u, role)
            return u.u[:, channel_order("u", u.u_names, self.u_names, role)]
        table = as_table(role, u)
        count = len(self.u_names)
        if table.shape[1] != count and len(table) == count:
            raise ValueError(
                f"{role} has shape {np.shape(u)} but (time, {count}) is expected; is it transposed?"
            )
        names = labels_of(u) or default_names("u", table.shape[1])
        return table[:, channel_order("u", names, self.u_names, role)]

    def limits(self, input_margin: float) -> tuple[Array, Array]:
        """Return the lowest and highest values that count as inside the training range."""
        shares = np.repeat([input_margin, RANGE_MARGIN], [len(self.u_names), len(self.y_names)])
        margin = shares * (self.high - self.low) + 1e-6 * self.scale
        return self.low - margin, self.high + margin

    def first_outside(self, signals: Array, input_margin: float) -> tuple[int, str] | None:
        """Return the first row and channel at which `signals` leave the training range, if they do."""
        low, high = self.limits(input_margin)
        outside = (signals < low) | (signals > high)
        if not outside.any():
            return None
        row, channel = divmod(int(outside.argmax()), outside.shape[1])
        return row, self.names[channel]

    def _check_step(self, record: Record, role: str) -> None:
        if record.is_timed and self.is_timed and abs(record.dt - self.dt) > 1e-3 * self.dt:
            raise ValueError(
                f"{role} has dt={record.dt:g} but dt={self.dt:g} is expected; resample it, or correct dt"
            )


def fingerprint(signals: Array) -> tuple[float, ...]:
    """Order experiments by their content, so that the order in which they were given does not matter."""
    return len(signals), *(np.linspace(1, 2, len(signals)) @ np.where(np.isnan(signals), 0.0, signals)).round(
        6
    )


def channel_order(side: str, given: Sequence[str], wanted: Sequence[str], role: str) -> list[int]:
    """Match channels by name, or by position where one side was never named."""
    if sorted(given) == sorted(wanted):
        return [given.index(name) for name in wanted]
    if len(given) == len(wanted) and default_names(side, len(wanted)) in (tuple(given), tuple(wanted)):
        return list(range(len(wanted)))
    kind = "inputs" if side == "u" else "outputs"
    raise ValueError(f"{role} has the {kind} {list(given)} but {list(wanted)} are expected")
