"""The Gaussian algebra of a fit: damped solves, posterior variances and the prior's amplitudes."""

import numpy as np
from scipy.linalg import cho_solve
from scipy.linalg.lapack import dtrtri

from ...data.record import Array
from ...dynamics.loop.bank import Bank


def prior_precision(bank: Bank, amplitudes: Array) -> Array:
    """Return the precision of each weight."""
    precision = np.empty(bank.size)
    for (_, first, count), amplitude in zip(bank.links, amplitudes, strict=True):
        precision[first : first + count] = amplitude**-2
    return precision


def retuned(bank: Bank, weights: Array, amplitudes: Array, doubts: Array) -> Array:
    """Return amplitudes of higher evidence, from the weights' variances: MacKay's update, held back."""
    found = []
    for (_, first, count), amplitude in zip(bank.links, amplitudes, strict=True):
        own = slice(first, first + count)
        learned = max(count - doubts[own].sum() / amplitude**2, 0.0)
        found.append(np.sqrt((np.square(weights[own]).sum() + 0.1 * amplitude**2) / (learned + 0.1)))
    return np.clip(found, amplitudes / 10, amplitudes * 10).clip(1e-8, 1e4)


def solved(hessian: Array, gradient: Array, damping: float) -> Array | None:
    """Return (H + damping·diag H)⁻¹·gradient, or None if rounding leaves that indefinite."""
    lower, size = _factor(hessian, damping)
    return None if lower is None else cho_solve((lower.T, False), gradient / size, check_finite=False) / size


def inverse_root(precision: Array) -> Array:
    """Return R with R'R the covariance, under the least damping that rounding needs."""
    for damping in 10.0 ** np.arange(-13, 3, 2):
        lower, size = _factor(precision, damping)
        if lower is not None:
            return dtrtri(lower.T, overwrite_c=True)[0].T / size
    raise np.linalg.LinAlgError("the fit's curvature is not finite")


def _factor(matrix: Array, damping: float) -> tuple[Array | None, Array]:
    size = np.sqrt(np.abs(matrix.diagonal()))
    scaled = matrix / np.outer(size, size)
    scaled.flat[:: len(size) + 1] += damping
    try:
        return np.linalg.cholesky(scaled), size
    except np.linalg.LinAlgError:
        return None, size
