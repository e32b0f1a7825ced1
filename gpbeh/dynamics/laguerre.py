"""Laguerre filters, which hold a long past in a few numbers."""

import numpy as np
from scipy.signal import lfilter

from ..data.record import Array


def laguerre(signals: Array, pole: float, count: int) -> Array:
    """Return the states of a chain of Laguerre filters along a new last axis; white if the signal is."""
    states = [lfilter([0, (1 - pole**2) ** 0.5], [1, -pole], signals, axis=0)]
    while len(states) < count:
        states.append(lfilter([-pole, 1], [1, -pole], states[-1], axis=0))
    return np.stack(states, axis=-1)
