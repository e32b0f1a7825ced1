"""Evidence and posterior moments on a grid, written without gpbeh."""

import numpy as np
from reference import standardised, windows
from scipy.special import logsumexp

LOG_NOISES = np.linspace(-12, 2, 141)


def rows(data, lag, longest=None):
    """Return standardised regressors and the one output, on the rows that the `longest` lag allows."""
    z, y = windows(*standardised(data), lag)
    return z[(longest or lag) - lag :], y[(longest or lag) - lag :, 0]


def log_joint(gram_at, log_prior, y, grid):
    """Return log(likelihood × prior × cell) over a kernel's `grid` and the log of an exponential noise."""
    noises, table = np.exp(LOG_NOISES)[:, None], []
    for point in grid:
        values, vectors = np.linalg.eigh(gram_at(point))
        spectrum = values.clip(0) + noises
        terms = np.square(vectors.T @ y) / spectrum + np.log(2 * np.pi * spectrum)
        table.append(log_prior(point) - 0.5 * terms.sum(axis=1))
    return np.array(table) + LOG_NOISES - noises[:, 0] + np.log(np.diff(grid)[0] * np.diff(LOG_NOISES)[0])


def log_evidence(*arguments):
    return logsumexp(log_joint(*arguments))
