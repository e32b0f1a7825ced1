"""Levenberg-Marquardt on the simulation error, with the GP prior and a free first state for every run."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ...data.record import Array
from ...dynamics.loop.loop import Loop, Runs
from ..subspace.regression import Errors
from .laplace import inverse_root, prior_precision, retuned, solved
from .placed import Placed
from .prefilter import Prefilter
from .table import Table
from .trial import Trial, rms, typical

_MATRIX_PRECISION = 1.0  # about where a descent began, for whitened states
_LEAST_DAMPING, _FIRST_DAMPING, _MOST_TRIALS = 1e-13, 1e-5, 9
_RETUNE_EVERY = 5
_INTEGRATING = 0.998


def descend(
    trial: Trial, table: Table, horizon: int, iterations: int, floor: float = 0.0, tolerance: float = 2e-3
) -> Trial:
    """Fit runs of `horizon` rows, until two steps in a row gain under `tolerance` of the squared error.

    The noise, its redundancy and the prior's amplitudes are learned on the way. A flexible model can
    follow one trajectory far closer than it predicts another, so noise·√redundancy is at least `floor`.
    """
    runs, first = table.runs(trial.inputs, horizon)
    if not len(runs):
        raise ValueError("too few rows without a gap for these lags")
    loop, starts, amplitudes = trial.loop, trial.everywhere(table, first), trial.amplitudes
    u, y = table.columns(trial.inputs), table.y[runs.rows]
    states, simulated = loop.run(u, runs, starts)
    errors = y - simulated
    prefilter = Prefilter.of(errors, runs, whitens=trial.whitens)
    problem = Problem(
        u, y, runs, prefilter, trial.spread[0], np.linalg.inv(2 * trial.spread[1]).astype(float)
    )
    anchor = np.append(loop.parameters[: len(loop.free)], np.zeros(loop.bank.size))
    damping, idle = _FIRST_DAMPING, 0
    # A spare state of linear dynamics can fit the last few rows by growing. An integrator's fit must be
    # free to cross the unit circle, or it stalls there.
    widest = 1.0 if trial.is_held_stable else 1 + 2 / len(runs)
    radius = partial(Loop.radius_after, states=trial.integrals)
    stays_stable = not loop.has_feedback and (trial.is_held_stable or radius(loop) < _INTEGRATING)
    for done in range(iterations):
        if not done % _RETUNE_EVERY:
            redundancy = Errors(errors[:20_000], problem.y[:20_000], 0.0).redundancy
        weights = 1 / (rms(errors) * redundancy**0.5)
        restraint = max(floor * typical(weights), 1.0)
        level = restraint / typical(weights)
        if trial.whitens:
            white = np.where(prefilter.usable, problem.filtered(errors), np.nan)
            weights = 1 / (rms(white) * Errors(white[:20_000], white[:20_000], 0.0).redundancy ** 0.5)
        weights /= restraint
        system = problem.linearised(loop, starts, weights)
        if loop.bank.size and (done % _RETUNE_EVERY == 2 or idle):
            doubts = np.square(inverse_root(system.hessian + np.diag(prior_of(loop, amplitudes)))).sum(axis=0)
            amplitudes = retuned(loop.bank, loop.weights, amplitudes, doubts[len(loop.free) :])
        prior, parameters = prior_of(loop, amplitudes), loop.parameters
        hessian, gradient = system.hessian + np.diag(prior), system.gradient - prior * (parameters - anchor)
        cost = problem.cost(errors, weights, starts) + prior @ np.square(parameters - anchor)
        for _ in range(_MOST_TRIALS):
            if (step := solved(hessian, gradient, damping)) is not None:
                tried, moved = loop.at(parameters + step), system.moved(starts, step, damping)
                result = problem.run(tried, moved)
                gain = (
                    cost
                    - problem.cost(result[1], weights, moved)
                    - prior @ np.square(parameters + step - anchor)
                )
                if gain > 0 and not (stays_stable and not tried.has_feedback and radius(tried) > widest):
                    break
            damping *= 8
        else:
            break
        loop, starts, (states, errors) = tried, moved, result
        damping = max(damping / (8 if gain > 0.6 * step @ gradient else 1.5), _LEAST_DAMPING)
        idle = idle + 1 if gain < tolerance * cost else 0
        if idle > 1:
            break
    hessian = restraint**2 * system.hessian + np.diag(prior)  # the floor shapes the fit, but is not noise
    return replace(
        trial,
        loop=loop,
        amplitudes=amplitudes,
        states=Placed(runs.rows, states),
        errors=Placed(runs.rows, errors),
        horizon=horizon,
        precision=hessian,
        level=level,
    )


@dataclass(frozen=True, eq=False)
class _System:
    """The normal equations with the first states eliminated."""

    hessian: Array
    gradient: Array
    own: Array
    coupling: Array

    def moved(self, starts: Array, step: Array, damping: float) -> Array:
        """Return the first states that go with a step of the parameters."""
        return starts + self.own / (1 + damping) - self.coupling @ step


@dataclass(frozen=True, eq=False)
class Problem:
    """Runs and their outputs `y`. First states have a prior in which (x − centre)·whitening is white."""

    u: Array
    y: Array
    runs: Runs
    prefilter: Prefilter
    centre: Array
    whitening: Array

    def run(self, loop: Loop, starts: Array) -> tuple[Array, Array]:
        states, y = loop.run(self.u, self.runs, starts)
        return states, self.y - y

    def filtered(self, errors: Array) -> Array:
        self.prefilter.apply(values := errors[:, :, None].copy())
        return values[:, :, 0]

    def cost(self, errors: Array, weights: Array, starts: Array) -> float:
        misfit = np.square(self.filtered(errors) * weights).sum()
        return float(misfit + np.square((starts - self.centre) @ self.whitening).sum())

    def linearised(self, loop: Loop, starts: Array, weights: Array) -> _System:
        from ...dynamics.loop.recursions import add_state_products

        order, columns = loop.order, loop.order + len(loop.free) + loop.bank.size + 1
        gram, products = np.zeros((columns, columns)), np.zeros((len(starts), order, columns))
        before: Array | float = 0.0
        for rows, y, J in loop.slopes(self.u, self.runs, starts):
            J[:, :, -1] = self.y[rows] - y
            before = self.prefilter.apply(J, rows, before)
            if loop.outputs > 1:
                J *= (weights / weights[0])[:, None]
            add_state_products(J, self.runs.run[rows], products)
            flat = J.reshape(-1, columns)
            gram += flat.T @ flat
        gram, products, precision = (
            gram * weights[0] ** 2,
            products * weights[0] ** 2,
            self.whitening @ self.whitening.T,
        )
        products[:, :, -1] -= (starts - self.centre) @ precision
        corner, rest = (
            products[:, :, :order] * (1 + 1e-12 * np.eye(order)) + precision,
            products[:, :, order:],
        )
        eliminated = np.linalg.solve(corner, rest)
        gram = gram[order:, order:] - rest.reshape(-1, columns - order).T @ eliminated.reshape(
            -1, columns - order
        )
        if not np.isfinite(gram).all():
            raise np.linalg.LinAlgError("the simulation's sensitivities overflow")
        return _System(gram[:-1, :-1], gram[:-1, -1], eliminated[:, :, -1], eliminated[:, :, :-1])


def prior_of(loop: Loop, amplitudes: Array) -> Array:
    """Return the prior precision of each of a loop's parameters."""
    return np.append(np.full(len(loop.free), _MATRIX_PRECISION), prior_precision(loop.bank, amplitudes))
