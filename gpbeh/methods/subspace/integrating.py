"""The last fit of a plant that integrates.

A pole that is off by a ten-thousandth ruins its long runs. And it sums its disturbances too, so a fit to the
free run bends the pole and the gain to follow their walk.
"""

from dataclasses import replace

import numpy as np
from scipy.linalg import schur

from ...data.stretches import stretches
from .drive_fit import Noise, fit_linear, fit_nonlinear, free_run_errors, refine
from .projection import LEAST_NOISE, Dynamics
from .regression import Errors
from .search import Estimate, white
from .series import Series
from .wander import wander_of

_FADES, _LEAST_ROWS = 2.0, 250  # a mode may integrate if it takes over half of the longest stretch to fade
_RETAINED = 0.35  # of a pulse response's peak; a spare mode that follows a drift keeps far less
_STEPS = 3
_CLEAR_LEAK = 12.0  # twice the log likelihood ratio; near a unit root, chance gives more than χ² would


def integrates(estimate: Estimate, series: Series) -> bool:
    """Whether a pole is too near 1 for the record to show it fade, and the inputs clearly drive it."""
    dynamics, nearness = estimate.dynamics, _nearness(series)
    if np.abs(dynamics.poles - 1).min() >= nearness:
        return False
    B, steps = estimate.drive.gains[: dynamics.order], np.geomspace(1, 0.25 / nearness, 20).astype(int) - 1
    sizes = np.linalg.norm([dynamics.C @ np.linalg.matrix_power(dynamics.A, k) @ B for k in steps], axis=2)
    return bool((sizes[-1] > _RETAINED * sizes.max(axis=0)).any())


def as_integrator(estimate: Estimate, series: Series) -> Estimate:
    """Return the model with any walk of its errors taken as noise, and poles of 1 unless it clearly leaks."""
    noise, best = _noise_of(estimate.errors), estimate
    for _ in range(0 if noise.walk is None else _STEPS):
        best = _fitted(best, refine(best.dynamics, series, noise, white(best.drive, series)), series, noise)
    if dynamics := _pinned(best.dynamics, _nearness(series)):
        free, pinned = (_fitted(best, each, series, noise) for each in (best.dynamics, dynamics))
        loss = (pinned.errors.cost(1.0) - free.errors.cost(1.0)) * free.errors.counts.sum()
        best = pinned if loss < _CLEAR_LEAK * noise.redundancy else best
    if noise.walk is None:
        return best
    drive, plain = best.drive, Noise.of(estimate.errors)
    errors = free_run_errors(best.dynamics, series, plain, drive.offset, drive.mixing, drive(series.u))
    return replace(best, errors=replace(errors, parameters=best.errors.parameters))


def _nearness(series: Series) -> float:
    starts, stops = stretches(series.driven)
    return _FADES / max(int((stops - starts).max()), _LEAST_ROWS)


def _noise_of(errors: Errors) -> Noise:
    if not (wander := wander_of(errors.values)).any():
        return Noise.of(errors)
    steps = Errors(np.diff(errors.values, axis=0), errors.outputs[1:], 0.0)
    level = np.where(steps.counts > errors.counts / 4, steps.noise / 2**0.5, errors.noise)
    return Noise(level.clip(LEAST_NOISE), walk=np.sqrt(wander))


def _fitted(start: Estimate, dynamics: Dynamics, series: Series, noise: Noise) -> Estimate:
    if (features := start.drive.features).is_linear:
        found = fit_linear(dynamics, series, noise, features, start.drive.weights)
    else:
        found = fit_nonlinear(dynamics, series, noise, features, white(start.drive, series))
    return Estimate(dynamics, *found, start.kernel)


def _pinned(dynamics: Dynamics, nearness: float) -> Dynamics | None:
    """Return the dynamics with their poles near 1 made pure sums, if there is an output to show each."""
    form, basis, count = schur(dynamics.A, sort=lambda real, imag: np.hypot(real - 1, imag) < nearness)
    if not 0 < count <= len(dynamics.C):
        return None
    form[:count, :count] = np.eye(count)
    return replace(dynamics, A=basis @ form @ basis.T, reflected=max(dynamics.reflected - count, 0))
