"""Lone output samples that no plant could have made, such as a logger's −9999."""

import numpy as np

from ..errors import warn
from .record import Array, Record

_FAR = 15.0  # times the jump that only 1% of samples pass
_LEAST_ROWS = 50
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
            f"{spikes.sum()} lone sample(s) far from their neighbours were taken as gaps; the first is "
            f"{record.y_names[channel]!r} = {y[row, channel]:g} at {place}"
        )
        y[spikes] = np.nan
        cleaned.append(Record(record.u, y, dt=record.dt, u_names=record.u_names, y_names=record.y_names))
    return cleaned


def _spikes(signals: Array) -> np.ndarray:
    found = np.zeros(signals.shape, bool)
    for signal, own in zip(signals.T, found.T, strict=True):
        rows = np.flatnonzero(~np.isnan(signal))
        if len(rows) < _LEAST_ROWS:
            continue
        values = np.pad(signal[rows], 1, "reflect")
        up, down = values[1:-1] - values[:-2], values[1:-1] - values[2:]
        jumps = np.minimum(np.abs(up), np.abs(down)) * (up * down > 0)
        usual = np.quantile(np.abs(up[:: max(len(up) // 5000, 1)]), 1 - max(0.01, 8 / len(up)))
        own[rows] = (jumps > _FAR * usual) & (usual > 0)
    return found
