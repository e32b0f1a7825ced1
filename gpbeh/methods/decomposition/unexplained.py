"""What the parts leave of the measurements, which could be any input's doing."""

import numpy as np
from scipy.fft import rfft

from ...data.record import Array
from ...dynamics.disturbance import Disturbance

_ROWS, _FREQUENCIES = 20_000, 512
_FLOOR = 0.25  # the quantile of the errors' spectrum that is taken for white noise


def unexplained_variance(errors: Array) -> float:
    """Return the variance of one output's `errors`, NaN at gaps, less that of their white noise."""
    errors = errors[np.argmax(~np.isnan(errors)) :][:_ROWS]
    seen = errors[~np.isnan(errors)]
    if not len(seen) or not seen.var():
        return 0.0
    noise = Disturbance.like((errors - seen.mean())[:, None], seen.var(keepdims=True))
    spectrum = np.abs(noise.shock[0] / rfft(np.append(1.0, -noise.memory.ravel()), _FREQUENCIES)) ** 2
    return max(float(seen.var() - np.quantile(spectrum, _FLOOR)), 0.0)
