"""Folds, their contests, and the ensemble of their winners."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ...core.tuning import tune
from ...data.lags import Layout
from ...data.record import Array
from ...dynamics.loop.ensemble import Ensemble, robust_mean
from ...dynamics.loop.member import Member
from ...kernels import RBF, Constant, Kernel, Linear, Matern
from ...kernels.hyperparameters import Hyperparameters
from ...tensors import tensor
from ..simulation_error.calibration import calibrated, outcomes
from ..simulation_error.checks import Check, is_fragile
from ..simulation_error.course import Course
from ..simulation_error.members import best_drift, member_of
from ..simulation_error.table import Table
from .contest import Contest, Spread
from .delays import find_delays
from .plan import Plan

SPY: list[Any] = []


@dataclass(frozen=True, eq=False)
class Fold:
    """A contest's courses, best first, and the `kept` ones with their weights."""

    contest: Contest
    courses: list[Course]
    kept: list[Course]
    weights: Array


def fit_automatically(table: Table, effort: str, seed: int, tick: Callable[[], object]) -> Ensemble:
    """Return the robust average of the candidates that run free best on held-out blocks."""
    plan, delays = Plan.of(effort, table.rows), find_delays(table)
    with _threads(tick) as spread:
        tuned = _tuned_kernels(table, plan, delays[1])
        folds = []
        for (training, check), random in zip(
            _splits(table, plan), np.random.default_rng(seed).spawn(plan.folds), strict=False
        ):
            contest = Contest(training, check, plan, delays, tuned, random, spread)
            courses = contest.run()
            folds.append(Fold(contest, courses, *_winners(courses, plan.kept)))
        kept = [(fold, course) for fold in folds for course in fold.kept]
        pairs = spread(lambda pair: _members(*pair, table), kept)
        judged = iter(pair[0] for pair in pairs)
        teams = [(fold, [next(judged) for _ in fold.kept]) for fold in folds]
        found = spread(lambda team: outcomes(team[1], team[0].weights, team[0].contest.check), teams)
    weights = np.concatenate([fold.weights for fold in folds]) / len(folds)
    order = np.argsort(-weights, kind="stable")
    SPY[:] = folds
    return Ensemble(
        table.channels,
        tuple(pairs[i][1] for i in order),
        weights[order],
        calibrated(found),
        dict(zip(table.channels.u_names, delays[0], strict=True)),
        "",
    )


def _splits(table: Table, plan: Plan) -> Iterator[tuple[Table, Check]]:
    """Yield training rows and a held-out block, the last block first."""
    block = (table.used & ~np.isnan(table.y).all(axis=1)).cumsum() * plan.blocks // (table.rows + 1)
    for number in [*range(plan.blocks - 1, -1, -2), *range(plan.blocks - 2, -1, -2)][: plan.folds]:
        training = table.only(block != number)
        if training.rows > 1.25 * plan.rows:
            inputs = Layout(
                table.channels.u_names,
                table.channels.y_names,
                tuple((i, 0) for i in range(len(table.channels.u_names))),
            )
            training = training.only(training.series(inputs).telling(plan.rows, 10))
        yield training, Check(table, table.used & (block == number))


def _tuned_kernels(table: Table, plan: Plan, delays: list[int]) -> list[tuple[str, Layout, Sequence[Kernel]]]:
    """Return NARX kernels with a lengthscale for each regressor, by the one-step likelihood."""
    found: list[tuple[str, Layout, Sequence[Kernel]]] = []
    for number, (lag, layout) in enumerate(plan.layouts(table.channels, delays)):
        name, curved = ("Matérn", Matern()) if number % 2 else ("RBF", RBF())
        hyperparameters = Hyperparameters(curved + Linear(), None, layout, table.device, learn=True)
        z, y = (tensor(each, table.device) for each in layout.rows(table.experiments))
        if len(z) > 2 * len(layout):
            with contextlib.suppress(ValueError):
                curved, straight = hyperparameters.kernel(tune(hyperparameters, z, y, roughly=True)).kernels
                found.append(
                    (f"lag {lag}, tuned {name}", layout, [straight + Constant(variance=1.0), curved])
                )
    return found


def _winners(courses: list[Course], most: int) -> tuple[list[Course], Array]:
    weights = (courses[0].error / np.array([course.error for course in courses[:most]])) ** 4
    kept = weights > 0.05
    return courses[: kept.sum()], weights[kept] / weights[kept].sum()


def _members(fold: Fold, course: Course, table: Table) -> tuple[Member, Member]:
    """Return a course's best stage as it was judged, and fitted to all rows."""
    contest, trial = fold.contest, course.best.trial
    drift = best_drift(trial, contest.check)
    judged = member_of(course.label, trial, contest.table, drift)
    centres = max((len(block.centres) for block in trial.loop.bank.blocks if not block.is_affine), default=0)
    try:
        final = course.on_all_rows(table, centres * 5 // 4, 2 * contest.plan.iterations)
    except np.linalg.LinAlgError:
        return judged, judged
    if is_fragile(final, table) and not is_fragile(trial, table):
        return judged, judged
    return judged, member_of(course.label, final, table, drift)


@contextlib.contextmanager
def _threads(tick: Callable[[], object]) -> Iterator[Spread]:
    pool = ThreadPoolExecutor(torch.get_num_threads())

    def spread(function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        return [(tick(), result)[1] for result in pool.map(function, items)]

    try:
        yield spread
    finally:
        pool.shutdown(cancel_futures=True)
