"""A loop's run, its forward sensitivities and its extended Kalman filter, in machine code.

With v = [x; u; 1]: z = P·v and [x⁺; y] = W·[v; g(z)]. Each function also runs as plain Python, for
kernels that only torch knows.
"""

from typing import Any

import numpy as np
from numba import njit
from numpy.typing import NDArray

from ...data.lags import Times
from ...data.record import Array
from ..kalman_loops import TINY, triangularise
from ..vector_math import OPTIONS, add_rows, dot, inlined
from .expand import expand

# A run that diverges is held here, where a polynomial kernel still has finite values.
LIMIT = 1e8


@njit(**OPTIONS)
def trace(
    W: Array,
    P: Array,
    source: Any,
    dual: Array,
    u: Array,
    rows: Times,
    runs: Times,
    starts: Array,
    x: Array,
    before: int,
    V: Array,
    K: Array,
    G: Array,
    y: Array,
    scratch: Array,
) -> None:
    """Step through `rows` of `u` from `x`, which becomes ``starts[run]`` when the run changes from `before`.

    Fill each row's [v; g] in `V` and output in `y`, and, if they have room, kernel values `K` and slopes `G`.
    """
    order, width, z = len(x), P.shape[1], scratch[4, : len(P)]
    for t in range(len(rows)):
        v, run, kept = V[t], runs[t], t % len(K)
        for i in range(order):
            v[i] = x[i] if run == before else starts[run, i]
        before = run
        _load(v, order, u[rows[t]], P, z)
        expand(source, dual, z, K[kept], v[width:], G[kept], scratch)
        for i in range(order):
            x[i] = _held(dot(v, W[i]))
        for i in range(y.shape[1]):
            y[t, i] = _held(dot(v, W[order + i]))


@njit(**OPTIONS)
def sensitivities(
    W: Array,
    P: Array,
    free: NDArray[np.int64],
    links: NDArray[np.int64],
    V: Array,
    features: Array,
    G: Array,
    runs: Times,
    before: int,
    S: Array,
    J: Array,
    gains: Array,
    kept: Array,
    work: Array,
) -> None:
    """Fill each row of J with ∂y by [first state, `free` entries, weights], carrying ∂x in ``S[0]``.

    A row of `free` is (0, i, j) for W[i, j] or (1, i, j) for P[i, j]. If a filter's `gains` have rows, the
    slopes are those of its predictions, and `kept` takes ∂x before each row.
    """
    height, order, columns = len(W), len(W) - J.shape[1], S.shape[2]
    width, first_weight = P.shape[1], order + len(free)
    now, following = S[0], S[1]
    for t in range(len(V)):
        if runs[t] != before:
            for i in range(order):
                for j in range(columns):
                    now[i, j] = 1.0 if i == j else 0.0
        before = runs[t]
        _linearise(W, P, G[t], order, work)
        for i in range(height):
            out = following[i] if i < order else J[t, i - order]
            _combine(out, work[i, :order], now)
            for k in range(len(links)):
                gain = W[i, width + k % G.shape[1]]
                if gain != 0:
                    own, target = features[t, links[k, 0] :], out[first_weight + links[k, 1] :]
                    for j in range(links[k, 2]):
                        target[j] += gain * own[j]
        for k in range(len(free)):
            row, value = free[k, 1], V[t, free[k, 2]]
            for i in range(0 if free[k, 0] else row, height if free[k, 0] else row + 1):
                change = value * work[i, width + row] if free[k, 0] else value
                if i < order:
                    following[i, order + k] += change
                else:
                    J[t, i - order, order + k] += change
        for i in range(order if len(gains) else 0):
            for j in range(columns):
                kept[t, i, j] = now[i, j]
            for output in range(height - order):
                for j in range(columns):
                    following[i, j] -= gains[t, i, output] * J[t, output, j]
        now, following = following, now
    if len(V) % 2:
        for i in range(order):
            for j in range(columns):
                following[i, j] = now[i, j]


@njit(**OPTIONS)
def add_state_products(J: Array, runs: Times, products: Array) -> None:
    """Add to each run's ``(order, columns)`` block the rows of J'J that belong to its first state."""
    for t in range(len(J)):
        for output in range(J.shape[1]):
            row = J[t, output]
            for i in range(products.shape[1]):
                gain, own = row[i], products[runs[t], i]
                if abs(gain) > 1e-12:
                    for j in range(len(row)):
                        own[j] += gain * row[j]


@njit(**OPTIONS)
def extended_filter(
    W: Array,
    P: Array,
    source: Any,
    dual: Array,
    shocks: Array,
    u: Array,
    unknown: NDArray[np.bool_],
    y: Array,
    x: Array,
    root: Array,
    states: Array,
    roots: Array,
    gains: Array,
    surprises: Array,
    kernel: Array,
    G: Array,
    work: Array,
    scratch: Array,
) -> float:
    """Carry `x` and its covariance's `root` through the rows; return the innovations' total log spread.

    [x⁺; y] takes `shocks` times white noise, and so does each `unknown` input. Fill `states` with x
    before each row, `surprises` with the whitened innovations and, unless empty, `roots` and `gains`.
    """
    order, width, height = len(x), P.shape[1], len(W)
    z, v = scratch[4, : len(P)], scratch[5, : W.shape[1]]
    F, joint, total = work[0], work[1], 0.0
    for t in range(len(u)):
        for i in range(order):
            v[i] = states[t, i] = x[i]
            for j in range(order * (len(roots) > 0)):
                roots[t, i, j] = root[i, j]
        _load(v, order, u[t], P, z)
        expand(source, dual, z, kernel, v[width:], G, scratch)
        seen = _stack(W, P, G, shocks, unknown[t], y[t], root, F, joint)
        for i in range(order):
            x[i] = dot(v, W[i])
        done = 0
        for output in range(height - order):
            if not np.isnan(y[t, output]):
                error = y[t, output] - dot(v, W[order + output]) - dot(joint[done, :done], scratch[6])
                scratch[6, done] = surprises[t, output] = error / joint[done, done]
                total += np.log(abs(joint[done, done]))
                done += 1
        for i in range(order):
            x[i] = _held(x[i] + dot(joint[seen + i, :seen], scratch[6]))
            for j in range(order):
                root[i, j] = _held(joint[seen + i, seen + j])
            done = seen
            for output in range(height - order - 1 if len(gains) else -1, -1, -1):
                if not np.isnan(
                    y[t, output]
                ):  # back-substitution turns gains of whitened errors into those of errors
                    done -= 1
                    gains[t, i, output] = gain = joint[seen + i, done] / joint[done, done]
                    for j in range(done):
                        joint[seen + i, j] -= gain * joint[done, j]
    return total


@inlined
def _stack(
    W: Array,
    P: Array,
    G: Array,
    shocks: Array,
    unknown: NDArray[np.bool_],
    y: Array,
    root: Array,
    F: Array,
    joint: Array,
) -> int:
    """Put the Cholesky factor of the covariance of [measured y; x⁺] in `joint`; return the count of y."""
    order, outputs, filled, used = len(root), len(y), 0, 0
    _linearise(W, P, G, P.shape[1] - 1, F)
    for place in range(order + outputs):
        if place < outputs and np.isnan(y[place]):
            continue
        i = order + place if place < outputs else place - outputs
        out, used = joint[filled], order + shocks.shape[1]
        _combine(out[:order], F[i, :order], root)
        for j in range(shocks.shape[1]):
            out[order + j] = shocks[i, j]
        for j in range(len(unknown)):
            if unknown[j]:
                out[used] = F[i, order + j]
                used += 1
        filled += 1
    triangularise(joint, filled, used)
    return filled - order


@inlined
def _load(v: Array, order: int, u: Array, P: Array, z: Array) -> None:
    for i in range(len(u)):
        v[order + i] = u[i]
    v[order + len(u)] = 1.0
    for i in range(len(z)):
        z[i] = dot(P[i], v)


@inlined
def _linearise(W: Array, P: Array, G: Array, count: int, F: Array) -> None:
    """Put ∂[x⁺; y] by the first `count` entries of v in `F`, and by z after v's places."""
    width = P.shape[1]
    for i in range(len(W)):
        row = F[i]
        for j in range(count):
            row[j] = W[i, j]
        for d in range(len(P)):
            gain = 0.0
            for k in range(len(G)):
                gain += W[i, width + k] * G[k, d]
            row[width + d] = gain
            if gain != 0:
                for j in range(count):
                    row[j] += gain * P[d, j]


@inlined
def _combine(out: Array, gains: Array, rows: Array) -> None:
    """Set `out` to gains·rows."""
    for j in range(rows.shape[1]):
        out[j] = TINY
    add_rows(out, gains, rows)


@inlined
def _held(value: float) -> float:
    return max(value, -LIMIT) if value < LIMIT else LIMIT
