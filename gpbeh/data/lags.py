"""Which past samples a model looks at, and the regressor rows that follow."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import whole_number
from ..memory import require_memory
from .record import Array

Times = NDArray[np.intp]
Window = int | Sequence[int]


@dataclass(frozen=True)
class Lags:
    """Lags and delays per channel.

    Each argument is one value for all channels, a list with one value per channel, or a dict by name. Give
    `u`, `y` or both; the one left out is 0.

    Parameters
    ----------
    u : int, list or dict
        ``L`` takes u(t−delay−L) … u(t−delay). For one channel, a list takes exactly those lags after the
        delay, and an empty list leaves the channel out.
    y : int, list or dict
        ``L`` takes y(t−L) … y(t−1), so 0 means no output feedback. Lists work as for `u`.
    delay : int, list or dict
        Dead time of each input, in samples. Inputs that a dict does not name have none.

    Examples
    --------
    >>> lags = Lags(u={"pump": 1, "valve": [0, 4]}, y=1, delay={"pump": 3})
    >>> lags.layout(["pump", "valve"], ["level"]).labels
    ('pump(t-4)', 'valve(t-4)', 'pump(t-3)', 'valve(t)', 'level(t-1)')
    """

    u: int | Sequence[Window] | Mapping[str, Window] | None = None
    y: int | Sequence[Window] | Mapping[str, Window] | None = None
    _: KW_ONLY
    delay: int | Sequence[int] | Mapping[str, int] = 0

    def __post_init__(self) -> None:
        if self.u is None and self.y is None:
            raise ValueError("Lags needs u, y or both, as in Lags(u=2, y=2, delay=3)")
        for name in ("u", "y", "delay"):
            if getattr(self, name) is None:
                object.__setattr__(self, name, 0)
            _check_counts(f"Lags {name}", getattr(self, name))

    def layout(self, u_names: Sequence[str], y_names: Sequence[str]) -> Layout:
        """Return the regressor columns for these channels."""
        delays = _per_channel("delay", self.delay, u_names, default=0)
        inputs = [
            (channel, whole_number("a delay", delays[channel]) + lag)
            for channel, window in enumerate(_per_channel("u", self.u, u_names))
            for lag in _lags(window, first=0)
        ]
        outputs = [
            (len(u_names) + channel, lag)
            for channel, window in enumerate(_per_channel("y", self.y, y_names))
            for lag in _lags(window, first=1)
        ]
        if not inputs + outputs:
            raise ValueError(
                "these lags leave nothing to predict from; a record without inputs needs lag >= 1"
            )
        return _ordered(u_names, y_names, inputs + outputs)


@dataclass(frozen=True)
class Layout:
    """The columns of a regressor z = (ū, ȳ) as (channel, lag) pairs: inputs first, each part oldest first."""

    u_names: tuple[str, ...]
    y_names: tuple[str, ...]
    columns: tuple[tuple[int, int], ...]

    @classmethod
    def of(cls, lag: int | Lags, u_names: Sequence[str], y_names: Sequence[str]) -> Layout:
        """Return the layout that a `lag=` argument means."""
        if isinstance(lag, Lags):
            return lag.layout(u_names, y_names)
        return _uniform(whole_number("lag (unless it is a gb.Lags)", lag), tuple(u_names), tuple(y_names))

    def __len__(self) -> int:
        return len(self.columns)

    def __str__(self) -> str:
        """Return the columns in short: ``pump(t-3 to t-1), level(t-1)``."""
        windows = []
        for channel, name in enumerate(self.names):
            lags = [lag for own, lag in self.columns if own == channel]
            times = [_time(lag) for lag in lags]
            unbroken = len(lags) > 1 and lags[0] - lags[-1] + 1 == len(lags)
            windows += [
                f"{name}({times[0]} to {times[-1]})" if unbroken else f"{name}({', '.join(times)})"
            ] * bool(lags)
        return ", ".join(windows)

    @property
    def names(self) -> tuple[str, ...]:
        """Input names, then output names."""
        return self.u_names + self.y_names

    @cached_property
    def history(self) -> int:
        """How many past samples a row needs."""
        return max(lag for _, lag in self.columns)

    @cached_property
    def labels(self) -> tuple[str, ...]:
        """A name such as ``pump(t-2)`` for each column."""
        return tuple(f"{self.names[channel]}({_time(lag)})" for channel, lag in self.columns)

    @cached_property
    def ages(self) -> tuple[int, ...]:
        """Each column's lag, counted from its channel's newest column."""
        newest = dict(sorted(self.columns, reverse=True))
        return tuple(lag - newest[channel] for channel, lag in self.columns)

    @cached_property
    def places(self) -> Times:
        """Where each column lies in a flattened window of `history` + 1 samples that ends at t."""
        return np.array([(self.history - lag) * len(self.names) + channel for channel, lag in self.columns])

    @property
    def has_outputs(self) -> bool:
        """Whether a column holds a past output."""
        return not all(map(self.is_input, range(len(self))))

    def is_input(self, column: int) -> bool:
        """Whether a column holds an input."""
        return self.columns[column][0] < len(self.u_names)

    def select(self, signals: Sequence[str]) -> list[int]:
        """Return the columns of some channels or labels, of all inputs ("u") or all outputs ("y")."""
        everything = range(len(self))
        chosen: set[int] = set()
        for signal in signals:
            if signal in self.names:
                chosen.update(j for j in everything if self.names[self.columns[j][0]] == signal)
            elif signal in ("u", "y"):
                chosen.update(j for j in everything if self.is_input(j) == (signal == "u"))
            elif signal in self.labels:
                chosen.add(self.labels.index(signal))
            else:
                raise ValueError(
                    f"the kernel names {signal!r}, which is not a signal; use 'u', 'y', one of "
                    f"{list(self.names)} or a single lag such as {self.labels[-1]!r}"
                )
        if signals and not chosen:
            raise ValueError(f"the kernel acts on {list(signals)}, but the lags include no such signal")
        return sorted(chosen or everything)

    def times(self, signals: Array, *, with_target: bool = True) -> Times:
        """Return the rows of `signals` whose regressor, and by default whose output, has no gap."""
        count = max(len(signals) - self.history, 0)
        if not (gaps := np.isnan(signals)).any():
            return np.arange(self.history, self.history + count)
        usable = np.ones(count, dtype=bool)
        targets = [(channel, 0) for channel in range(len(self.u_names), len(self.names)) if with_target]
        for channel, lag in (*self.columns, *targets):
            usable &= ~gaps[self.history - lag :, channel][:count]
        return np.flatnonzero(usable) + self.history

    def regressors(self, signals: Array, times: Times) -> Array:
        """Return z(t) for each of the rising `times`, ``(rows, columns)``, stored column by column."""
        self._require_room(len(times))
        z = np.empty((len(self), len(times)))
        if not len(times):
            return z.T
        first, end = times[0], times[-1] + 1
        for out, (channel, lag) in zip(z, self.columns, strict=True):
            span = signals[first - lag : end - lag, channel]
            out[:] = span if len(span) == len(times) else span[times - first]
        return z.T

    def everywhere(self, signals: Array) -> Array:
        """Return z(t) at every row, with NaN where it reaches before the first."""
        self._require_room(len(signals))
        z = np.full((len(signals), len(self)), np.nan)
        for column, (channel, lag) in enumerate(self.columns):
            z[lag:, column] = signals[: max(len(signals) - lag, 0), channel]
        return z

    def rows(self, experiments: Sequence[Array]) -> tuple[Array, Array]:
        """Return regressors and targets of all experiments; no row spans a gap or a boundary."""
        times = [self.times(signals) for signals in experiments]
        pairs = list(zip(experiments, times, strict=True))
        z = np.vstack([self.regressors(signals, rows) for signals, rows in pairs])
        return z, np.vstack([signals[rows, len(self.u_names) :] for signals, rows in pairs])

    def blocks(self, experiments: Sequence[Array]) -> Iterator[Array]:
        """Yield the regressors of `rows`, a few at a time."""
        size = max(_BLOCK_CELLS // len(self), _BLOCK_ROWS)
        for signals in experiments:
            for at in range(0, len(signals), size):
                if len(times := self.times(part := signals[at : at + size + self.history])):
                    yield self.regressors(part, times)

    def require_rows(self, experiments: Sequence[Array], least: int, *, with_target: bool = True) -> None:
        """Say so if the experiments give fewer than `least` rows."""
        count = sum(len(self.times(signals, with_target=with_target)) for signals in experiments)
        if count < least:
            raise ValueError(
                f"too few rows: lag {self.history} needs {self.history + 1} samples in a row without a gap "
                f"for each one, and {sum(map(len, experiments))} samples give {count}, under the {least} "
                "needed; give more data or a shorter lag"
            )

    def _require_room(self, rows: int) -> None:
        require_memory(
            _COPIES * rows * len(self),
            f"{rows} rows of {len(self)} regressors",
            "use fewer rows or a shorter lag; only gb.fit(lag=...) and its model's runs take any number",
        )


def union_of(layouts: Sequence[Layout]) -> Layout:
    """Return the layout with every column that any of these has."""
    columns = {column for each in layouts for column in each.columns}
    return _ordered(layouts[0].u_names, layouts[0].y_names, columns)


@lru_cache(64)
def _uniform(lag: int, u_names: tuple[str, ...], y_names: tuple[str, ...]) -> Layout:
    return Lags(lag, lag).layout(u_names, y_names)


def _ordered(u_names: Sequence[str], y_names: Sequence[str], columns: Iterable[tuple[int, int]]) -> Layout:
    ordered = sorted(columns, key=lambda column: (column[0] >= len(u_names), -column[1], column[0]))
    return Layout(tuple(u_names), tuple(y_names), tuple(ordered))


LONGEST_LAG = 10_000
_BLOCK_CELLS, _BLOCK_ROWS, _COPIES = 1 << 17, 2048, 3


def _time(lag: int) -> str:
    return f"t-{lag}" if lag else "t"


def _check_counts(name: str, value: Any) -> None:
    if isinstance(value, Mapping | list | tuple | range | np.ndarray):
        for item in value.values() if isinstance(value, Mapping) else value:
            _check_counts(name, item)
    elif whole_number(name, value) > LONGEST_LAG:
        raise ValueError(f"{name} is {value}, over the limit of {LONGEST_LAG} samples; decimate the record")


def _per_channel(name: str, value: Any, channels: Sequence[str], default: int | None = None) -> list[Any]:
    if isinstance(value, Mapping):
        if set(value) - set(channels) or (default is None and set(channels) - set(value)):
            raise ValueError(f"Lags {name} names {list(value)}, but the channels are {list(channels)}")
        return [value.get(channel, default) for channel in channels]
    if not hasattr(value, "__len__"):
        return [value] * len(channels)
    if len(value) != len(channels):
        raise ValueError(
            f"Lags {name} has {len(value)} entries for the channels {list(channels)}; give one entry per "
            "channel, and write exact lags as a list inside the list"
        )
    return list(value)


def _lags(window: Any, first: int) -> Sequence[int]:
    if not hasattr(window, "__len__"):
        return range(first, window + 1)
    return sorted({whole_number("an output lag" if first else "an input lag", lag, first) for lag in window})
