"""Unbroken runs of marked rows."""

import numpy as np

from .lags import Times


def stretches(mask: np.ndarray) -> tuple[Times, Times]:
    """Return where each stretch of True starts and stops."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False))
    return edges[::2], edges[1::2]
