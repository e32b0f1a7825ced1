"""Simulated plants of a known family and lag, with equation noise at 20 dB, and a kernel for each family."""

import numpy as np

import gpbeh as gb
from gpbeh.kernels import RBF, Hammerstein, Linear, Volterra

KERNELS = {
    "linear": Linear(),
    "volterra": Volterra("u", degree=2) + Linear("y"),
    "hammerstein": Hammerstein() + Linear("y"),
    "rbf": RBF(),
}


def plant(family, lag, seed, rows=300):
    """Draw plants until the last lag and any nonlinearity each explain 5% of the output's variance."""
    random = np.random.default_rng([seed, lag, list(KERNELS).index(family)])
    while True:
        function, u = _function(family, lag, random), random.uniform(-1.7, 1.7, rows + 100)
        white = random.standard_normal(len(u))
        y = _run(function, lag, u, 0.1 * _run(function, lag, u, 0 * white).std() * white)
        if not np.abs(y).max() < 50:
            continue
        times = np.arange(100, len(u))[:, None] + np.arange(-lag, 1)
        windows, past = u[times], y[times[:, :-1]]
        value, lines = function(windows, past), np.column_stack([np.ones(rows), windows, past])
        curved = np.var(value - lines @ np.linalg.lstsq(lines, value)[0])
        if _last_lag(function, windows, past) >= 0.05 * y.var() and (
            family == "linear" or curved >= 0.05 * y.var()
        ):
            return gb.Record(u[100:], y[100:])


def _function(family, lag, random):
    """Return y(t) as a function of the windows of u and past y, oldest first."""
    gains, feedback = random.standard_normal(lag + 1), random.standard_normal(lag)
    gains, feedback = gains / np.linalg.norm(gains), 0.7 * feedback / np.abs(feedback).sum()
    products, phase = random.standard_normal((lag + 1, lag + 1)) / (2 * lag + 2), random.uniform(-1, 1)
    return {
        "linear": lambda u, y: u @ gains + y @ feedback,
        "volterra": lambda u, y: u @ gains + (u @ products * u).sum(-1) + y @ feedback,
        "hammerstein": lambda u, y: (np.tanh(2.5 * u + phase) + 0.3 * np.sin(3 * u)) @ gains + y @ feedback,
        "rbf": lambda u, y: u @ gains + np.sin(2 * y @ feedback + phase + 0.7 * u[..., -1]),
    }[family]


def _run(function, lag, u, noise):
    y = np.zeros(len(u))
    for t in range(lag, len(u)):
        y[t] = function(u[t - lag : t + 1], y[t - lag : t]) + noise[t]
    return y


def _last_lag(function, windows, past):
    """Return the variance that the oldest samples explain beyond what the newer ones tell of them."""
    newer = np.column_stack([np.ones(len(past)), windows[:, 1:], past[:, 1:]])
    oldest = np.column_stack([windows[:, 0], past[:, 0]])
    known = newer @ np.linalg.lstsq(newer, oldest)[0]
    other = known + np.roll(oldest - known, len(past) // 2, axis=0)
    swapped = (np.column_stack([other[:, i], each[:, 1:]]) for i, each in enumerate((windows, past)))
    return np.mean(np.square(function(windows, past) - function(*swapped))) / 2
