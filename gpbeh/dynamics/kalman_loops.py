"""The Kalman filter's recursions in machine code."""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from ..data.record import Array
from .vector_math import OPTIONS, add_rows, dot, inlined

_SETTLED = 1e-9
TINY = 1e-100  # keeps what decays clear of denormals, which are a hundred times slower


@njit(**OPTIONS)
def find_gains(
    A: Array,
    C: Array,
    shocks: Array,
    scales: Array,
    seen: NDArray[np.bool_],
    root: Array,
    gains: Array,
    weights: Array,
    roots: Array,
    work: Array,
) -> None:
    """Carry the covariance's `root` through the rows; fill `gains`, `weights` and, unless empty, `roots`.

    A root keeps its digits when the prior's variance is 1e24 times the noise's, as on noise-free data.
    """
    order, outputs = len(A), len(C)
    along, variances = work[order], work[order + 1]
    settled = False
    for t in range(len(seen)):
        same = t > 0
        for k in range(scales.shape[1]):
            same = same and scales[t, k] == scales[t - 1, k]
        for o in range(outputs):
            same = same and seen[t, o] == seen[t - 1, o]
        if settled and same:
            for o in range(outputs):
                weights[t, o] = weights[t - 1, o]
                for i in range(order):
                    gains[t, o, i] = gains[t - 1, o, i]
            if len(roots):
                _copy(roots[t - 1], roots[t])
            continue

        _copy(root, work)
        width = order
        for k in range(scales.shape[1]):
            if scales[t, k]:
                for i in range(order):
                    work[i, width] = shocks[i, k] * scales[t, k]
                width += 1
        triangularise(work, order, width)
        if len(roots):
            _copy(work[:order, :order], roots[t])
        least = np.inf
        for o in range(outputs):
            if seen[t, o]:
                variance = _measure(work, C[o], along, gains[t, o])
                weights[t, o], least = variance**-0.5, min(least, variance)

        settled = same and least < np.inf
        for i in range(order):
            variance = 0.0
            for j in range(order):
                root[i, j] = 0.0
                variance += work[i, j] ** 2
            settled = settled and abs(variance - variances[i]) <= _SETTLED * (variance + least)
            variances[i] = variance
            for k in range(order):
                if A[i, k]:
                    for j in range(order):
                        root[i, j] += A[i, k] * work[k, j]


@inlined
def _copy(source: Array, target: Array) -> None:
    for i in range(len(source)):
        for j in range(source.shape[1]):
            target[i, j] = source[i, j] if abs(source[i, j]) > TINY else 0.0


@inlined
def triangularise(work: Array, height: int, width: int) -> None:
    """Reflect the columns until all but the first `height` are zero."""
    for i in range(height):
        squared = 0.0
        for j in range(i, width):
            squared += work[i, j] ** 2
        if squared < TINY**2:
            continue
        norm = np.copysign(np.sqrt(squared), work[i, i])
        work[i, i] += norm
        factor = 1 / (norm * work[i, i])
        for k in range(i + 1, height):
            share = 0.0
            for j in range(i, width):
                share += work[k, j] * work[i, j]
            for j in range(i, width):
                work[k, j] -= share * factor * work[i, j]
        work[i, i] = -norm
        for j in range(i + 1, width):
            work[i, j] = 0.0


@inlined
def _measure(root: Array, c: Array, along: Array, gain: Array) -> float:
    """Condition on the exact value of c·x, and return the variance that it had."""
    order, variance = len(c), TINY**2
    for j in range(order):
        along[j] = 0.0
        for i in range(order):
            along[j] += c[i] * root[i, j]
        variance += along[j] ** 2
    for i in range(order):
        for j in range(order):
            gain[i] += root[i, j] * along[j]
        gain[i] /= variance
        for j in range(order):
            root[i, j] -= gain[i] * along[j]
    return variance


@njit(**OPTIONS)
def whiten(
    A: Array,
    C: Array,
    gains: Array,
    weights: Array,
    directions: Array,
    values: Array,
    state: Array,
    whitened: Array,
    work: Array,
) -> None:
    """Filter each column of `values`, and fill `whitened`."""
    order, outputs, columns = len(A), len(C), values.shape[1]
    error, now, following = work[order], state, work[:order]
    for t in range(len(values)):
        for o in range(outputs):
            _affine(error, directions[order + o], values[t], C[o], now)
            for j in range(columns):
                whitened[t, o, j] = error[j] * weights[t, o]
            for i in range(order):
                gain = gains[t, o, i]
                if gain != 0:
                    for j in range(columns):
                        now[i, j] -= gain * error[j]
        for i in range(order):
            _affine(following[i], directions[i], values[t], A[i], now)
        now, following = following, now
    _copy(now, state)


@njit(**OPTIONS)
def track(
    A: Array, C: Array, gains: Array, drives: Array, x: Array, errors: Array, states: Array, work: Array
) -> None:
    """Filter one signal that `drives` [x⁺; y]; fill the predicted outputs `errors` and the `states`."""
    order = len(x)
    for t in range(len(drives)):
        for i in range(order):
            states[t, i] = work[i] = x[i]
        for o in range(len(C)):
            errors[t, o] = error = drives[t, order + o] + dot(work, C[o])
            for i in range(order):
                work[i] -= gains[t, o, i] * error
        for i in range(order):
            x[i] = drives[t, i] + TINY + dot(work, A[i])


@inlined
def _affine(out: Array, direction: Array, value: Array, row: Array, state: Array) -> None:
    for j in range(len(value)):
        out[j] = direction[j] * value[j] + TINY
    add_rows(out, row, state)


@njit(**OPTIONS)
def pull_back(
    A: Array, C: Array, gains: Array, weights: Array, directions: Array, slope: Array, out: Array, work: Array
) -> None:
    """The transpose of `whiten`: add to `out` the slope by `values`, given the `slope` by `whitened`."""
    order, outputs, columns = len(A), len(C), out.shape[1]
    later, now, error = work[:order], work[order : 2 * order], work[2 * order]
    for t in range(len(out) - 1, -1, -1):
        for i in range(order):
            for j in range(columns):
                out[t, j] += directions[i, j] * later[i, j]
                now[i, j] = TINY
            for k in range(order):
                factor = A[k, i]
                if factor != 0:
                    for j in range(columns):
                        now[i, j] += factor * later[k, j]
        for o in range(outputs - 1, -1, -1):
            for j in range(columns):
                error[j] = slope[t, o, j] * weights[t, o]
            for i in range(order):
                for j in range(columns):
                    error[j] -= gains[t, o, i] * now[i, j]
            for j in range(columns):
                out[t, j] += directions[order + o, j] * error[j]
            for i in range(order):
                for j in range(columns):
                    now[i, j] += C[o, i] * error[j]
        later, now = now, later
