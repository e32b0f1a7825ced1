"""A function of lagged signals, one sample at a time."""

import math
from collections.abc import Callable

import numpy as np

from ...data.lags import Layout
from ...data.record import Array

Moments = Callable[[Array], tuple[Array, Array]]

_STEP = 1e-5


class LiveRegression:
    """y = f(z) + noise after some scaled `past`. `moments` gives the mean and variance of f.

    A missing output is replaced by its prediction, whose error is carried through the slopes of f.
    """

    def __init__(self, layout: Layout, moments: Moments, noise: Array, past: Array) -> None:
        self._moments, self._noise, self._places, self._inputs = (
            moments,
            noise,
            layout.places,
            len(layout.u_names),
        )
        self._window = np.vstack([past[len(past) - layout.history :], np.zeros((1, past.shape[1]))])
        self._fed_back = [column for column in range(len(layout)) if not layout.is_input(column)]
        rows, channels = np.divmod(self._places[self._fed_back], past.shape[1])
        self._sources = rows * len(noise) + channels - self._inputs
        self._errors: Array | None = None  # the covariance of the outputs in the window

    def predict(self, u: Array) -> tuple[Array, Array]:
        self._window[-1, : self._inputs] = u
        z = self._window.take(self._places)
        self._mean, variance = self._moments(z)
        self._variance = variance + self._noise
        if self._errors is None:
            return self._mean, self._variance
        errors, now = self._errors, slice(-len(self._noise), None)
        steps = _STEP * np.eye(len(z))[self._fed_back]
        slopes = np.array([self._moments(z + step)[0] - self._mean for step in steps]).T / _STEP
        errors[now] = slopes @ errors[self._sources]
        errors[:, now] = errors[now].T
        errors[now, now] = slopes @ errors[self._sources, now] + np.diag(self._variance)
        return self._mean, errors.diagonal()[now].copy()

    def observe(self, y: Array) -> None:
        if self._errors is not None or math.isnan(sum(y.tolist())):
            self._carry(np.isnan(y))
            y = np.where(np.isnan(y), self._mean, y)
        self._window[-1, self._inputs :] = y
        self._window[:-1] = self._window[1:]

    def _carry(self, missing: np.ndarray) -> None:
        outputs, size = len(missing), len(missing) * len(self._window)
        errors = (
            np.diag(np.pad(self._variance, (size - outputs, 0))) if self._errors is None else self._errors
        )
        unknown = np.append(np.ones(size - outputs), missing)
        errors = np.pad((errors * unknown * unknown[:, None])[outputs:, outputs:], (0, outputs))
        self._errors = errors if self._fed_back and errors.any() else None
