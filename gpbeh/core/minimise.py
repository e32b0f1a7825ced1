"""BFGS for objectives that are costly, sometimes infinite, and solved again on more data."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..data.record import Array

Objective = Callable[[Array], tuple[float, Array]]

_LONGEST_STEP = 2.0  # the parameters are logarithms
_MOST_STEPS = 300
_MOST_TRIALS = 8


@dataclass(frozen=True, eq=False)
class Minimum:
    """Where a search ended, and the curvature that it learned on the way."""

    point: Array
    value: float
    hessian: Array


def minimise(objective: Objective, start: Array, hessian: Array, tolerance: float) -> Minimum:
    """Descend from `start` until a step is expected to gain, and has gained, less than `tolerance`.

    SciPy's methods neither limit the step, so they jump to where the factorisation fails, nor stop on a gain
    measured in nats.
    """
    point = start
    value, gradient = objective(point)
    gained = np.inf
    for _ in range(_MOST_STEPS if np.isfinite(value) else 0):
        step: np.ndarray = -np.linalg.solve(hessian, gradient)
        if max(float(-0.5 * gradient @ step), gained) < tolerance:
            break
        step *= _LONGEST_STEP / max(np.abs(step).max(), _LONGEST_STEP)
        for _ in range(_MOST_TRIALS):
            slope = gradient @ step
            new_value, new_gradient = objective(point + step)
            if new_value <= value + 1e-4 * slope:
                break
            # Back to the lowest point of the parabola through what is known.
            step *= np.clip(-0.5 * slope / (new_value - value - slope), 0.1, 0.5)
        else:
            break
        hessian = _updated(hessian, step, new_gradient - gradient)
        point, gained, value, gradient = point + step, value - new_value, new_value, new_gradient
    return Minimum(point, value, hessian)


def _updated(hessian: Array, step: Array, change: Array) -> Array:
    """The BFGS update with Powell's damping, which stays positive definite without a curvature search."""
    expected = hessian @ step
    modelled, seen = step @ expected, step @ change
    if modelled <= 0:
        return hessian
    if seen < 0.2 * modelled:
        blend = 0.8 * modelled / (modelled - seen)
        change = blend * change + (1 - blend) * expected
    return hessian - np.outer(expected, expected) / modelled + np.outer(change, change) / (step @ change)
