"""Levenberg-Marquardt on the simulation error, with the GP prior and a free first state for every run."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import cho_solve

from ...data.record import Array
from ...dynamics.loop.bank import Bank
from ...dynamics.loop.loop import Loop, Runs
from ..subspace.regression import Errors
from .table import Table
from .trial import Trial, rms

_MATRIX_PRECISION = 1.0  # about where a descent began, for whitened states
_LEAST_DAMPING, _FIRST_DAMPING, _MOST_TRIALS = 1e-13, 1e-5, 9
_RETUNE_EVERY = 5


def descend(
    trial: Trial, table: Table, horizon: int, iterations: int, floor: float = 0.0, tolerance: float = 2e-3
) -> Trial:
    """Fit runs of `horizon` rows, until two steps in a row gain under `tolerance` of the squared error.

    The noise, its redundancy and the prior's amplitudes are learned on the way. A flexible model can
    follow one trajectory far closer than it predicts another, so noise·√redundancy counts as `floor` at least.
    """
    runs, first = table.runs(trial.inputs, horizon)
    loop, starts, amplitudes = trial.loop, trial.everywhere(table, first), trial.amplitudes
    problem = _Problem(
        table.columns(trial.inputs),
        table.y[runs.rows],
        runs,
        trial.spread[0],
        np.linalg.inv(2 * trial.spread[1]),
    )
    anchor = np.append(loop.parameters[: len(loop.free)], np.zeros(loop.bank.size))
    states, errors = problem.run(loop, starts)
    damping, idle = _FIRST_DAMPING, 0
    for done in range(iterations):
        if not done % _RETUNE_EVERY:
            redundancy = Errors(errors[:20_000], problem.y[:20_000], 0.0).redundancy
        weights = 1 / (rms(errors) * redundancy**0.5)
        restraint = max(floor * _geometric_mean(weights), 1.0)
        weights /= restraint
        system = problem.linearised(loop, starts, weights)
        if done % _RETUNE_EVERY == 2 or idle:
            amplitudes = retuned(
                loop.bank, loop.weights, amplitudes, system.hessian + np.diag(_prior(loop, amplitudes))
            )
        prior, parameters = _prior(loop, amplitudes), loop.parameters
        hessian, gradient = system.hessian + np.diag(prior), system.gradient - prior * (parameters - anchor)
        cost = problem.cost(errors, weights, starts) + prior @ np.square(parameters - anchor)
        for _ in range(_MOST_TRIALS):
            if (step := solved(hessian, gradient, damping)) is not None:
                tried, moved = (
                    loop.at(parameters + step),
                    starts + system.own / (1 + damping) - system.coupling @ step,
                )
                result = problem.run(tried, moved)
                gain = (
                    cost
                    - problem.cost(result[1], weights, moved)
                    - prior @ np.square(parameters + step - anchor)
                )
                if gain > 0:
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
    placed = (_placed(each, runs, len(table)) for each in (states, errors))
    return Trial(
        trial.inputs,
        loop,
        amplitudes,
        next(placed),
        next(placed),
        horizon,
        hessian,
        trial.register,
        1 / _geometric_mean(weights),
    )


def regress(trial: Trial, table: Table) -> Trial:
    """Fit a NARX model's weights to its one-step error, with the measured outputs as its states."""
    assert trial.register is not None
    loop, states = trial.loop, table.columns(trial.register)
    used = table.used.copy()
    for lag in range(1, max((lag for _, lag in trial.register.columns), default=0) + 1):
        used[lag:] &= table.used[:-lag]
    z = loop.seen(states, table.columns(trial.inputs))
    rows = np.flatnonzero(used & ~np.isnan(z.sum(axis=1) + table.y.sum(axis=1)))
    gram = np.zeros((loop.bank.whitening.shape[1] + loop.outputs,) * 2)
    for block in np.array_split(rows, len(rows) // 4000 + 1):
        joined = np.hstack([loop.bank.values(z[block]) @ loop.bank.whitening, table.y[block]])
        gram += joined.T @ joined
    # Each output is a linear map of the features, and the weights place themselves in that map.
    places = [np.zeros((len(gram), loop.bank.size)) for _ in range(loop.outputs)]
    for k, (feature, weight, count) in enumerate(loop.bank.links):
        places[k % loop.outputs][feature : feature + count, weight : weight + count] = np.eye(count)
    parts = [
        (each.T @ gram @ each, each.T @ gram[i - loop.outputs], gram[i - loop.outputs, i - loop.outputs])
        for i, each in enumerate(places)
    ]
    amplitudes, variances = trial.amplitudes, np.full(loop.outputs, 1e-2)
    for _ in range(6):
        prior = _prior(loop, amplitudes)
        hessian = np.diag(prior) + sum(
            own / variance for (own, _, _), variance in zip(parts, variances, strict=True)
        )
        gradient = sum(cross / variance for (_, cross, _), variance in zip(parts, variances, strict=True))
        inverse = covariance(hessian)
        weights = inverse @ gradient
        for i, (own, cross, total) in enumerate(parts):
            spare = max(len(rows) - (inverse * own).sum() / variances[i], 1.0)
            variances[i] = max((total - weights @ (2 * cross - own @ weights)) / spare, 1e-10)
        amplitudes = retuned(loop.bank, weights, amplitudes, hessian)
    loop, runs = replace(loop, weights=weights), Runs.of(rows, 1)
    errors = table.y[rows] - loop.run(table.columns(trial.inputs), runs, states[rows])[1]
    placed = (_placed(each, runs, len(table)) for each in (states[rows], errors))
    return Trial(trial.inputs, loop, amplitudes, next(placed), next(placed), 1, hessian, trial.register)


def retuned(bank: Bank, weights: Array, amplitudes: Array, hessian: Array) -> Array:
    """Return amplitudes of higher evidence, by MacKay's update with a pull to the present ones."""
    if not bank.size:
        return amplitudes
    variances, found = covariance(hessian).diagonal()[-bank.size :], []
    for (_, first, count), amplitude in zip(bank.links, amplitudes, strict=True):
        own = slice(first, first + count)
        learned = max(count - variances[own].sum() / amplitude**2, 0.0)
        found.append(np.sqrt((np.square(weights[own]).sum() + 0.1 * amplitude**2) / (learned + 0.1)))
    return np.clip(found, amplitudes / 10, amplitudes * 10).clip(1e-8, 1e4)


def solved(hessian: Array, right: Array, damping: float) -> Array | None:
    """Return (H + damping·diag H)⁻¹·right, or None if rounding leaves that indefinite."""
    size = np.sqrt(np.abs(hessian.diagonal()))[:, None]
    try:
        lower = np.linalg.cholesky(hessian / size / size.T + damping * np.eye(len(size)))
    except np.linalg.LinAlgError:
        return None
    return (cho_solve((lower, True), right.reshape(len(size), -1) / size, check_finite=False) / size).reshape(
        right.shape
    )


def covariance(precision: Array) -> Array:
    """Return the inverse, with the least damping that rounding needs."""
    for damping in 10.0 ** np.arange(-13, 3, 2):
        if (inverse := solved(precision, np.eye(len(precision)), damping)) is not None:
            return inverse
    raise np.linalg.LinAlgError("the fit's curvature is not finite")


@dataclass(frozen=True, eq=False)
class _System:
    """The normal equations with the first states eliminated. Those move by own − coupling·step."""

    hessian: Array
    gradient: Array
    own: Array
    coupling: Array


@dataclass(frozen=True, eq=False)
class _Problem:
    """Runs and their outputs `y`. First states have a normal prior, in which (x − centre)·whitening is white."""

    u: Array
    y: Array
    runs: Runs
    centre: Array
    whitening: Array

    def run(self, loop: Loop, starts: Array) -> tuple[Array, Array]:
        states, y = loop.run(self.u, self.runs, starts)
        return states, self.y - y

    def cost(self, errors: Array, weights: Array, starts: Array) -> float:
        return float(
            np.nansum(np.square(errors * weights)) + np.square((starts - self.centre) @ self.whitening).sum()
        )

    def linearised(self, loop: Loop, starts: Array, weights: Array) -> _System:
        from ...dynamics.loop.recursions import add_state_products

        order, columns = loop.order, loop.order + len(loop.free) + loop.bank.size + 1
        gram, products = np.zeros((columns, columns)), np.zeros((len(starts), order, columns))
        with np.errstate(over="ignore", invalid="ignore"):  # a run that diverges fails in the solve
            for rows, y, J in loop.slopes(self.u, self.runs, starts):
                J[:, :, -1] = self.y[rows] - y
                J[np.isnan(self.y[rows])] = 0.0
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


def _prior(loop: Loop, amplitudes: Array) -> Array:
    weights = np.empty(loop.bank.size)
    for (_, first, count), amplitude in zip(loop.bank.links, amplitudes, strict=True):
        weights[first : first + count] = amplitude**-2
    return np.append(np.full(len(loop.free), _MATRIX_PRECISION), weights)


def _placed(values: Array, runs: Runs, rows: int) -> Array:
    placed = np.full((rows, values.shape[1]), np.nan)
    placed[runs.rows] = values
    return placed


def _geometric_mean(values: Array) -> float:
    return float(np.exp(np.log(values).mean()))
