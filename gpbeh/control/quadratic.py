"""Least squares under linear inequalities, by Lawson and Hanson's reduction to SciPy's `nnls`."""

import numpy as np
from scipy.linalg import solve_triangular
from scipy.optimize import nnls

from ..data.record import Array


def constrained_least_squares(A: Array, b: Array, G: Array, h: Array) -> Array | None:
    """Return the x of least ‖Ax − b‖ with Gx ≥ h, or None if none is found. A must have full column rank."""
    size = A.shape[1]
    triangle = np.asarray(np.linalg.qr(np.column_stack([A, b]), mode="r"))
    inverse = solve_triangular(triangle[:size, :size], np.eye(size), check_finite=False)
    free = inverse @ triangle[:size, size]
    if not np.isfinite(free).all():
        return None
    if ((short := h - G @ free) <= 0).all():
        return free
    rows = G @ inverse
    lengths = np.linalg.norm(rows, axis=1).clip(1e-300)
    unit = (short / lengths).max()
    system, target = np.vstack([rows.T, short / unit]) / lengths, np.eye(size + 1)[-1]
    try:
        residual = system @ nnls(system, target, maxiter=10 * len(h))[0] - target
    except RuntimeError, ValueError:
        return None
    return free - unit * inverse @ residual[:-1] / residual[-1] if residual[-1] < -1e-13 else None
