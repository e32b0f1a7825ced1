"""Averaging the runs of several models."""

import numpy as np

from ..data.lags import Times
from ..data.record import Array

CLIP = 2.5  # a member counts as at most this many typical distances from the median


def path_edges(weights: Array, count: int) -> Times:
    """Return where each member's share of `count` paths begins, and where the last one ends."""
    return np.rint(count * np.append(0, weights.cumsum() / weights.sum())).astype(int)


def robust_mean(values: Array, shares: Array) -> tuple[Array, Array]:
    """Return the weighted mean over the first axis with outliers pulled in, and each value less it."""
    centre = weighted_median(values, shares)
    # The nearest other member sets the scale where one member holds most of the weight.
    distances = np.abs(values - centre)
    scale = np.maximum(
        weighted_median(distances, shares), np.sort(distances, axis=0)[min(1, (len(values) - 1) // 2)]
    )
    mean = (shares * values.clip(centre - CLIP * scale, centre + CLIP * scale)).sum(axis=0)
    return mean, values.clip(centre - 3 * CLIP * scale, centre + 3 * CLIP * scale) - mean


def weighted_median(values: Array, shares: Array) -> Array:
    """Return the median over the first axis."""
    order = values.argsort(axis=0)
    middle = (np.take_along_axis(shares, order, axis=0).cumsum(axis=0) < 0.5).sum(axis=0, keepdims=True)
    return np.take_along_axis(values, np.take_along_axis(order, middle, axis=0), axis=0)[0]
