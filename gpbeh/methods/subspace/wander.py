"""The random walk that a drifting plant adds to a system's band.

A stationary noise fitted to the training errors stops growing at their spread, and the fit has taken up part
of that. A drift does not stop.
"""

import numpy as np
from scipy.fft import prev_fast_len, rfft

from ...data.record import Array

_ABSORBED, _MOST_LINES, _LEAST_LINES = 2, 200, 10  # the fit takes up the lowest frequencies
_CLEAR, _WIDEST = 5.0, 3.0  # nats, and standard deviations of the output


def wander_of(errors: Array, *, is_expected: bool = False) -> Array:
    """Return each output's variance per step, if the spectrum of its free-run `errors` shows a walk.

    Whittle's likelihood compares a + b/ω² with white noise, and with a + b/(ω² + κ²), which levels off. The
    variance is weighed by the walk's probability, if that is the likelier. A walk that `is_expected` need
    only beat white noise.
    """
    rows = prev_fast_len(len(errors), real=True)
    lines = np.arange(_ABSORBED, min(rows // 8, _MOST_LINES))
    if len(lines) < _LEAST_LINES:
        return np.zeros(errors.shape[1])
    corners = np.append(0, np.geomspace(1, lines[-1], 12))[:, None, None]
    ratios = np.append(0, np.geomspace(1, 100 * lines[-1] ** 2, 30))[:, None]
    shapes = 1 + ratios / (lines**2 + corners**2)
    powers = np.abs(rfft(np.nan_to_num(errors[:rows]), axis=0)[lines]) ** 2 / rows + 1e-300
    floors = (1 / shapes) @ powers / len(lines)
    costs = len(lines) * np.log(floors) + np.log(shapes).sum(axis=2, keepdims=True)
    best, walk = costs[0].argmin(axis=0), costs[0].min(axis=0)
    gains = (walk - costs[1:].min(axis=1)).clip(max=50)
    chance = (walk < costs[0, 0] - _CLEAR) / (1 if is_expected else 1 + np.exp(gains).mean(axis=0))
    return (
        chance
        * (chance > 0.5)
        * floors[0, best, np.arange(len(best))]
        * ratios[best, 0]
        * (2 * np.pi / rows) ** 2
    )


def walks(wander: Array, rows: int, shape: tuple[int, ...], steps: int, random: np.random.Generator) -> Array:
    """Return paths of this `shape`, each row `steps` from its start, after a fit to so many `rows`."""
    total = random.standard_normal(shape).cumsum(axis=1)
    total += np.arange(1, shape[1] + 1)[:, None] * random.standard_normal((shape[0], 1, shape[2])) / rows**0.5
    total[:, steps:] -= total[:, :-steps].copy()
    ahead = np.arange(1, shape[1] + 1).clip(max=steps)[:, None]
    return total * np.sqrt(np.minimum(wander, _WIDEST**2 / (ahead * (1 + ahead / rows))))
