"""One experiment's measured inputs and outputs."""

from collections.abc import Sequence
from copy import copy
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Names = str | Sequence[str] | None

# An unnamed table wider than this and wider than it is long is taken for a transposed one.
_MOST_UNNAMED_CHANNELS = 12


class Record:
    """Evenly sampled inputs and outputs of one experiment.

    Parameters
    ----------
    u, y : array, Series, DataFrame, tensor or None
        Inputs ``(time, m)`` and outputs ``(time, p)``. A 1-D series is one channel and None is no channel.
        NaN marks a gap. The values are copied.
    dt : float
        Time between samples.
    u_names, y_names : list of str, optional
        Channel names. By default those of the Series or DataFrame, else ``u1, u2, …`` and ``y1, …``.
    is_timed : bool
        Whether a `dt` of 1 is the true one, which a model's must then match. Any other is.

    Examples
    --------
    >>> data = Record([0, 1, 1, 0], [0.0, 0.0, 0.5, 0.7], dt=0.1, u_names="pump")
    >>> data[1:]
    Record(3 samples, dt=0.1, u=[pump], y=[y1])
    """

    u_names: tuple[str, ...]
    y_names: tuple[str, ...]
    dt: float
    is_timed: bool
    signals: Array

    def __init__(
        self,
        u: Any = None,
        y: Any = None,
        *,
        dt: float = 1.0,
        u_names: Names = None,
        y_names: Names = None,
        is_timed: bool = False,
    ) -> None:
        if u is None and y is None:
            raise ValueError("a Record needs inputs u, outputs y or both")
        check_step(dt)
        tables = {side: as_table(side, values) for side, values in (("u", u), ("y", y)) if values is not None}
        _check_orientation(tables, named=u_names is not None or y_names is not None or bool(labels_of(y)))
        if hasattr(u, "iloc") and hasattr(y, "iloc") and not u.index.equals(y.index):
            raise ValueError(
                "u and y have different indexes; align them, or pass u.to_numpy() to pair rows by position"
            )
        nothing = np.empty((len(next(iter(tables.values()))), 0))
        inputs, outputs = tables.get("u", nothing), tables.get("y", nothing)
        self.u_names = _names("u", labels_of(u) if u_names is None else u_names, inputs.shape[1])
        self.y_names = _names("y", labels_of(y) if y_names is None else y_names, outputs.shape[1])
        self.dt, self.is_timed = float(dt), is_timed or dt != 1
        self.signals = np.hstack([inputs, outputs])
        self.signals.flags.writeable = False
        for name in self.names:
            if self.names.count(name) > 1:
                raise ValueError(f"two channels are named {name!r}; give each its own name")
        if np.isinf(self.signals).any():
            row, channel = np.argwhere(np.isinf(self.signals))[0]
            raise ValueError(f"{self.names[channel]!r} is infinite at row {row}; use NaN to mark a gap")

    @property
    def u(self) -> Array:
        """A copy of the inputs, ``(time, m)``."""
        return self.signals[:, : len(self.u_names)].copy()

    @property
    def y(self) -> Array:
        """A copy of the outputs, ``(time, p)``."""
        return self.signals[:, len(self.u_names) :].copy()

    @property
    def names(self) -> tuple[str, ...]:
        """Input names, then output names: the columns of `signals`."""
        return self.u_names + self.y_names

    def __len__(self) -> int:
        return len(self.signals)

    def __getitem__(self, rows: slice) -> Record:
        if not isinstance(rows, slice) or (rows.step or 1) < 1:
            raise ValueError(f"a Record takes a forward slice of rows, as in data[10:50]; got {rows!r}")
        if (rows.step or 1) > 1:
            return like(self, self.signals[rows], self.dt * rows.step)
        return holding(self, self.signals[rows].copy("K"))

    def split(self, share: float) -> tuple[Record, Record]:
        """Return the first `share` of the samples, and the rest."""
        if not 0 < share < 1:
            raise ValueError(
                f"share must lie between 0 and 1; got {share!r}. To cut at a row, use data[:row]"
            )
        cut = round(share * len(self))
        return self[:cut], self[cut:]

    def __repr__(self) -> str:
        u, y = ", ".join(self.u_names), ", ".join(self.y_names)
        return f"Record({len(self)} samples, dt={self.dt:g}, u=[{u}], y=[{y}])"


def like(record: Record, signals: Array, dt: float) -> Record:
    """Return a Record of other `signals` with the same channels."""
    u, y = np.hsplit(signals, [len(record.u_names)])
    return Record(u, y, dt=dt, u_names=record.u_names, y_names=record.y_names, is_timed=record.is_timed)


def holding(record: Record, signals: Array) -> Record:
    """Return the Record with other `signals`, uncopied: they must have no infinity and no other writer."""
    record = copy(record)
    record.signals, signals.flags.writeable = signals, False
    return record


def check_step(dt: Any) -> None:
    """Refuse what cannot be a sample time."""
    if not isinstance(dt, Real) or not 0 < float(dt) < np.inf:
        raise ValueError(f"dt must be a positive number; got {dt!r}")


def as_table(name: str, values: Any) -> Array:
    """Return an array, Series, DataFrame or tensor as float64 ``(time, channel)``."""
    if hasattr(values, "detach"):
        values = values.detach().cpu().numpy()
    try:
        if np.iscomplexobj(values):
            raise TypeError("its values are complex")
        if np.ma.isMaskedArray(values):
            values = np.ma.filled(values.astype(np.float64), np.nan)
        elif hasattr(values, "iloc"):
            values = values.astype(np.float64)  # turns pandas' NA into NaN, and refuses dates
        table = np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a table of real numbers: {error}") from error
    if table.ndim not in (1, 2):
        raise ValueError(f"{name} must have shape (time,) or (time, channel); got {table.shape}")
    return table[:, None] if table.ndim == 1 else table


def labels_of(values: Any) -> tuple[str, ...] | None:
    """Return the channel names that a Series or DataFrame carries, if they are text."""
    labels = tuple(values.columns) if hasattr(values, "columns") else (getattr(values, "name", None),)
    return labels if labels and all(isinstance(label, str) for label in labels) else None


def default_names(side: str, count: int) -> tuple[str, ...]:
    """Return ``u1, u2, …`` or ``y1, y2, …``."""
    return tuple(f"{side}{number + 1}" for number in range(count))


def _names(side: str, given: Names, count: int) -> tuple[str, ...]:
    if given is None:
        return default_names(side, count)
    names = (given,) if isinstance(given, str) else tuple(given)
    if len(names) != count or not all(isinstance(name, str) and name for name in names):
        raise ValueError(f"{side} has {count} channel(s), so {side}_names needs as many texts; got {given!r}")
    return tuple(map(str, names))


def _check_orientation(tables: dict[str, Array], named: bool) -> None:
    hint = "arrays are (time, channel), so it looks transposed: pass {}.T"
    if len({len(table) for table in tables.values()}) > 1:
        u, y = tables["u"], tables["y"]
        for side, table, other in (("u", u, y), ("y", y, u)):
            if table.shape[1] > len(table) and table.shape[1] in other.shape:
                raise ValueError(f"{side} has shape {table.shape}; {hint.format(side)}")
        raise ValueError(f"u has {len(u)} rows and y has {len(y)}; they need the same length")
    widths = {table.shape[1] for table in tables.values()}
    side, table = next(iter(tables.items()))
    if not named and len(widths) == 1 and widths.pop() > max(len(table), _MOST_UNNAMED_CHANNELS):
        raise ValueError(f"{side} has shape {table.shape}; {hint.format(side)}, or name the channels")
