"""Whether one-step errors are white, and whether they still follow the inputs."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import toeplitz
from scipy.special import chdtrc

from ..data.record import Array

LAGS = 25

_FAINT = 1e-3  # directions that a slow input barely spans tell nothing


@dataclass(frozen=True, eq=False)
class Correlation:
    """The correlation of an `output`'s error at t with the `source` at t − lag; itself, or an input.

    Attributes
    ----------
    lags, values : arrays
    std : float
        Of each value, if only chance is at work.
    p_value : float
        Of all lags together. A small one means that the errors hold something that could be predicted.
    """

    output: str
    source: str
    lags: np.ndarray
    values: Array
    std: float
    p_value: float


def whiteness(output: str, errors: Array) -> Correlation:
    """Return the Ljung-Box test of errors with NaN at their gaps."""
    lags = np.arange(1, _lag_count(errors) + 1)
    (values, pairs), count = _correlations(errors, errors, lags), _count(errors)
    statistic = (count + 2) / max(count, 1) * float(np.square(values) @ pairs)
    return Correlation(
        output, output, lags, values, max(count, 1) ** -0.5, float(chdtrc(len(lags), statistic))
    )


def input_correlation(output: str, errors: Array, name: str, u: Array) -> Correlation:
    """Return the χ² test against an input's present and past, allowing for the colour of both signals."""
    lags = np.arange(_lag_count(errors) + 1)
    (values, pairs), wide = _correlations(errors, u, lags), np.arange(min(3 * len(lags), len(u)))
    own, other = (_correlations(each, each, wide, shrunk=True)[0] for each in (errors, u))
    own *= 1 - (wide / len(wide)) ** 2
    # Bartlett's formula: the values' covariance is the convolution of the two autocorrelations.
    both = np.convolve(np.append(own[:0:-1], own), np.append(other[:0:-1], other))[2 * len(wide) - 2 :]
    variances, directions = np.linalg.eigh(toeplitz(both[: len(lags)]) / max(pairs[0], 1))
    kept = variances > _FAINT * variances.max()
    statistic = float(np.sum((values @ directions[:, kept]) ** 2 / variances[kept]))
    p_value = float(chdtrc(kept.sum(), statistic)) if kept.any() else 1.0
    return Correlation(output, name, lags, values, float(abs(variances.mean()) ** 0.5), p_value)


def _count(signal: Array) -> int:
    return int((~np.isnan(signal)).sum())


def _lag_count(errors: Array) -> int:
    return int(np.clip(_count(errors) // 5, 1, LAGS))


def _correlations(a: Array, b: Array, lags: np.ndarray, *, shrunk: bool = False) -> tuple[Array, Array]:
    """Return the correlation of a(t) with b(t − lag), and the number of pairs behind each."""

    def products(first: Array, second: Array) -> Array:
        return np.array([first[lag:] @ second[: max(len(second) - lag, 0)] for lag in lags])

    pairs = products(1.0 - np.isnan(a), 1.0 - np.isnan(b))
    return products(_standard(a), _standard(b)) / (pairs[:1] if shrunk else pairs).clip(1), pairs


def _standard(signal: Array) -> Array:
    known = signal[~np.isnan(signal)]
    if not len(known) or np.ptp(known) <= 1e-12 * np.abs(known).max():
        return np.zeros_like(signal)
    return np.nan_to_num((signal - known.mean()) / known.std())
