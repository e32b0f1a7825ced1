"""Lone output samples that no plant could have made, such as a logger's −9999."""

import numpy as np

from ..errors import warn
from .record import Array, Record, like

_FAR = 15.0  # times the jump that only 1% of samples pass
_LEAST_ROWS, _LONGEST = 50, 20
_CAUSE_WITHIN = 60  # rows after a spike of an input in which one of the output is believed


def without_spikes(records: list[Record]) -> list[Record]:
    """Return the records with a gap for each spike of an output, and a warning that names it."""
    cleaned = []
    for number, record in enumerate(records):
        y, spikes = record.y, _spikes(record.y)
        for row in np.flatnonzero(_spikes(record.u).any(axis=1)) if spikes.any() else []:
            spikes[row : row + _CAUSE_WITHIN] = False
        if not spikes.any():
            cleaned.append(record)
            continue
        row, channel = np.argwhere(spikes)[0]
        place = f"row {row}" + f" of experiment {number}" * (len(records) > 1)
        warn(
            f"{spikes.sum()} sample(s) far from their neighbours were taken as gaps; the first is "
            f"{record.y_names[channel]!r} = {y[row, channel]:g} at {place}"
        )
        y[spikes] = np.nan
        cleaned.append(like(record, np.hstack([record.u, y]), record.dt))
    return cleaned


def _spikes(signals: Array) -> np.ndarray:
    found = np.zeros(signals.shape, bool)
    for signal, own in zip(signals.T, found.T, strict=True):
        rows = np.flatnonzero(~np.isnan(signal))
        if len(rows) < _LEAST_ROWS:
            continue
        values = signal[rows]
        sample = np.abs(np.diff(values))[:: max(len(values) // 5000, 1)]
        usual = np.quantile(sample, 1 - max(0.01, 8 / len(values)))
        if not usual or np.ptp(values) <= _FAR * usual:
            continue
        # A logger repeats one value while it is out.
        changes = np.diff(values, prepend=np.nan) != 0
        levels, group = np.pad(values[changes], 1, "reflect"), changes.cumsum() - 1
        up, down = levels[1:-1] - levels[:-2], levels[1:-1] - levels[2:]
        jumps = np.minimum(np.abs(up), np.abs(down)) * (up * down > 0)
        own[rows] = ((jumps > _FAR * usual) & (np.bincount(group) <= _LONGEST))[group]
    return found
