"""A member's update: Levenberg-Marquardt on the new rows' simulation error, with its posterior as prior."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ...data.record import Array
from ...dynamics.loop.loop import Runs
from ...dynamics.loop.member import Member
from ..fading import faded
from ..subspace.regression import Errors
from .laplace import inverse_root, solved
from .prefilter import Prefilter
from .shooting import Problem, prior_of
from .table import Table
from .trial import rms

_HORIZONS, _ITERATIONS = (48, 400, 20_000), 8
_DAMPINGS = (0.0, 1e-4, 1e-2, 1.0, 100.0)
_TOLERANCE = 2e-3
_PROBED_ROWS, _NUDGE = 1000, 1e-3


def updated(member: Member, table: Table, kept: float) -> Member:
    """Return the member after the table's rows, with a `kept` share of its precision before them."""
    moved, precision = np.zeros(size := member.root.shape[1]), np.eye(size)
    longest = int(table.spans(member.inputs)[1].max(initial=0))
    for horizon in sorted({min(each, longest) for each in _HORIZONS if longest}):
        moved, precision = _descended(member, table, horizon, kept, moved, precision)
    return replace(_at(member, moved), root=member.root @ inverse_root(precision).T)


def _at(member: Member, moved: Array) -> Member:
    loop = member.observer.loop
    return replace(
        member, observer=replace(member.observer, loop=loop.at(loop.parameters + member.root @ moved))
    )


def _trust(member: Member, u: Array, usual: Array) -> Callable[[Array], bool]:
    """Return a test of whether a change of the parameters acts about linearly, on other inputs like `u`.

    The posterior stands for the old rows only that far. Beyond, a change that it allows can undo their fit.
    """
    loop, u = member.observer.loop, np.ascontiguousarray(u[::-1][:_PROBED_ROWS])

    def run(change: Array | float) -> Array:
        runs, start = Runs.of(np.array([0]), len(u)), member.observer.pool[:1]
        return loop.at(loop.parameters + change).run(u, runs, start)[1][len(u) // 4 :]

    def is_trusted(change: Array) -> bool:
        linear = (run(_NUDGE * change) - before) / _NUDGE
        return bool((rms(run(change) - before - linear) < np.maximum(usual, rms(linear))).all())

    before = run(0.0)
    return is_trusted


def _descended(
    member: Member, table: Table, horizon: int, kept: float, moved: Array, precision: Array
) -> tuple[Array, Array]:
    """Return the best step in units of the member's root, and its precision."""
    root, observer = member.root, _at(member, moved).observer
    runs, first = table.runs(member.inputs, horizon)
    y, loop, starts = table.y[runs.rows], observer.loop, table.filtered(observer, member.inputs, first)
    problem = Problem(
        table.columns(member.inputs),
        y,
        runs,
        Prefilter.of(y, runs, whitens=False),
        observer.pool.mean(axis=0),
        np.linalg.inv(2 * observer.spread).astype(float),
    )
    errors, usual = problem.run(loop, starts)[1], np.sqrt(observer.disturbance.covariance.diagonal())
    is_trusted = _trust(member, problem.u[runs.rows], usual)
    for _ in range(_ITERATIONS):
        redundancy = Errors(errors[:20_000], y[:20_000], 0.0).redundancy
        weights = 1 / (np.maximum(rms(errors), usual) * redundancy**0.5)
        try:
            system = problem.linearised(loop, starts, weights)
            information = root.T @ system.hessian @ root
            prior = faded(root, prior_of(loop, member.amplitudes), information, kept)
            np.linalg.cholesky(prior + information)
        except np.linalg.LinAlgError:  # a member that diverges over this horizon learns nothing from it
            break
        precision, gradient = prior + information, root.T @ system.gradient - prior @ moved
        cost = problem.cost(errors, weights, starts) + moved @ prior @ moved
        for damping in _DAMPINGS:
            if (step := solved(precision, gradient, damping)) is not None:
                tried, shifted = (
                    _at(member, moved + step).observer.loop,
                    system.moved(starts, root @ step, damping),
                )
                left = problem.run(tried, shifted)[1]
                gain = cost - problem.cost(left, weights, shifted) - (moved + step) @ prior @ (moved + step)
                if gain > 0 and is_trusted(root @ (moved + step)):
                    break
        else:
            break
        moved, loop, starts, errors = moved + step, tried, shifted, left
        if gain < _TOLERANCE * cost:
            break
    return moved, precision
