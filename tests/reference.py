"""Plants and textbook formulas, written without gpbeh, for tests to compare with."""

import itertools
import math

import mpmath
import numpy as np
from scipy.signal import lfilter

import gpbeh as gb


def windows(u, y, lag):
    """Return regressors (ū, ȳ), oldest first, and targets."""
    u, y = np.reshape(u, (len(y), -1)), np.reshape(y, (len(y), -1))
    z = [np.concatenate([u[t - lag : t + 1].ravel(), y[t - lag : t].ravel()]) for t in range(lag, len(y))]
    return np.array(z), y[lag:]


def standardised(data, like=None):
    like = like or data
    return [(a - b.mean(axis=0)) / b.std(axis=0) for a, b in ((data.u, like.u), (data.y, like.y))]


def rbf(a, b, lengthscale=1.0):
    return np.exp(-0.5 * (((a[:, None] - b[None]) / lengthscale) ** 2).sum(axis=2))


def monomials(z, degree):
    """Return explicit features of (1 + z'z₂)^degree."""
    z = np.column_stack([np.ones(len(z)), z])
    features = []
    for picks in itertools.combinations_with_replacement(range(z.shape[1]), degree):
        orders = math.factorial(degree) / math.prod(math.factorial(picks.count(i)) for i in set(picks))
        features.append(orders**0.5 * z[:, picks].prod(axis=1))
    return np.column_stack(features)


def precise_rbf_posterior(z, y, query, lengthscale, noise=0.0):
    """Return the mean and variance in 150-digit arithmetic."""
    with mpmath.workdps(150):

        def gram(a, b):
            def entry(p, q):
                squared = sum((mpmath.mpf(i) - mpmath.mpf(j)) ** 2 for i, j in zip(p, q, strict=True))
                return mpmath.exp(-squared / (2 * mpmath.mpf(lengthscale) ** 2))

            return mpmath.matrix([[entry(p, q) for q in b.tolist()] for p in a.tolist()])

        cross = gram(query, z)
        solved = cross * (gram(z, z) + mpmath.mpf(noise) * mpmath.eye(len(z))) ** -1
        mean = solved * mpmath.matrix(np.ravel(y).tolist())
        variance = [1 - (solved[i, :] * cross[i, :].T)[0] for i in range(len(query))]
        return np.array([float(each) for each in mean]), np.array([float(each) for each in variance])


def static(z, y=None):
    """Return a record for `lag=0`, whose regressors are `z`."""
    return gb.Record(
        z, np.zeros(len(z)) if y is None else y, u_names=[f"u{i + 1}" for i in range(z.shape[1])]
    )


def first_order(count, seed=0, pole=0.9, process=0.0, sensor=0.0):
    """y(t) = pole·y(t−1) + u(t−1) + process noise, measured with sensor noise."""
    u, w, v = np.random.default_rng(seed).standard_normal((3, count))
    return gb.Record(u, lfilter([0, 1], [1, -pole], u) + lfilter([process], [1, -pole], w) + sensor * v)


def hammerstein(count, seed=0, noise=0.0, amplitude=1.0):
    """y(t) = 1.2·y(t−1) − 0.5·y(t−2) + u(t−1) + 0.5·u(t−1)² − 0.3·u(t−2) + noise."""
    random = np.random.default_rng(seed)
    u, y = amplitude * random.uniform(-1, 1, count), np.zeros(count)
    for t in range(2, count):
        y[t] = 1.2 * y[t - 1] - 0.5 * y[t - 2] + u[t - 1] + 0.5 * u[t - 1] ** 2 - 0.3 * u[t - 2]
        y[t] += noise * random.standard_normal()
    return gb.Record(u, y)


def saturating(count, seed=0, noise=0.02, amplitude=1.0):
    """y(t) = 0.7·sin y(t−1) + tanh 2u(t−1) + noise."""
    random = np.random.default_rng(seed)
    u, y = amplitude * random.uniform(-1, 1, count), np.zeros(count)
    for t in range(1, count):
        y[t] = 0.7 * np.sin(y[t - 1]) + np.tanh(2 * u[t - 1]) + noise * random.standard_normal()
    return gb.Record(u, y)


def cross_coupled(count, seed=0, noise=(0.01, 0.01)):
    """Two inputs and two outputs, each output feeding the other."""
    random = np.random.default_rng(seed)
    u, y = random.uniform(-1, 1, (count, 2)), np.zeros((count, 2))
    for t in range(1, count):
        y[t] = [[0.5, 0.3], [-0.4, 0.6]] @ y[t - 1] + [np.tanh(2 * u[t - 1, 0]), u[t - 1, 1]]
        y[t] += noise * random.standard_normal(2)
    return gb.Record(u, y, u_names=["pump", "valve"], y_names=["level", "flow"])


def nrmse(predicted, truth):
    return float((np.sqrt(np.mean((predicted - truth) ** 2, axis=0)) / truth.std(axis=0)).max())


def definite(size, seed):
    root = np.random.default_rng(seed).standard_normal((size, 2 * size))
    return root @ root.T
