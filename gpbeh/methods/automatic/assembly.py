"""From each fold's best courses to an ensemble."""

from dataclasses import dataclass

import numpy as np

from ...data.record import Array
from ...dynamics.loop.ensemble import Bands
from ...dynamics.loop.member import Member
from ..simulation_error.calibration import calibrated, outcomes
from ..simulation_error.checks import is_fragile
from ..simulation_error.course import Course
from ..simulation_error.members import best_drift, member_of, tempered
from ..simulation_error.table import Table
from .arena import Arena

_TOLERATED = 1.3  # times the held-out error
_SHARPNESS, _LEAST_WEIGHT = 4, 0.05


@dataclass(frozen=True, eq=False)
class Fold:
    """An arena's courses, best first, and the `kept` ones with their weights."""

    arena: Arena
    courses: list[Course]
    kept: list[Course]
    weights: Array
    luck: float

    @classmethod
    def of(cls, arena: Arena, courses: list[Course], allowed: list[Course]) -> "Fold":
        """Keep the best of the `allowed` courses, with weights that fall with their held-out error.

        Models of one kind err alike, so each counts as a little worse for every better one of its kind.
        So does each spare state, which can hide a pole at 1.
        """
        luck, kinds = arena.check.luck(allowed[0].best.predicted), [course.kind for course in allowed]
        burdens = [kinds[:at].count(each.kind) + each.states / 8 for at, each in enumerate(allowed)]
        scores = np.array([course.score for course in allowed]) * luck ** np.array(burdens)
        order = np.argsort(scores, kind="stable")[: arena.plan.kept]
        weights = (scores[order[0]] / scores[order]) ** _SHARPNESS
        kept = weights > _LEAST_WEIGHT
        return cls(
            arena, courses, [allowed[at] for at in order[kept]], weights[kept] / weights[kept].sum(), luck
        )


def assembled(folds: list[Fold], table: Table) -> tuple[list[Member], Array, Bands]:
    """Return the kept courses fitted to all rows, in the folds' order, their weights and the bands."""
    if not folds:
        raise ValueError(
            "no model could be fitted and judged: there are too few rows, or too few in a row without a gap; "
            "give more data, or ask for a lower order or a shorter lag"
        )
    spread = folds[0].arena.spread
    pairs = spread(
        lambda pair: _members(pair[0], pair[1], table),
        [(fold.arena, course) for fold in folds for course in fold.kept],
    )
    judged = (member for member, _ in pairs)
    teams = [([next(judged) for _ in fold.kept], fold.weights, fold.arena.check, fold.luck) for fold in folds]
    bands = calibrated(spread(lambda team: outcomes(*team), teams))
    weights = np.concatenate([fold.weights for fold in folds]) / len(folds)
    # A block can miss a member's weakness. It shows on the other blocks, even after a fit to them.
    errors = spread(lambda pair: _error(pair[1], folds), pairs)
    weights *= (
        np.minimum(_TOLERATED * max(float(bands.rmse.mean()), min(errors)) / np.array(errors), 1.0)
        ** _SHARPNESS
    )
    return [member for _, member in pairs], weights / weights.sum(), bands


def _error(member: Member, folds: list[Fold]) -> float:
    checks = [fold.arena.check for fold in folds]
    errors = [check.error(check.free_runs(member.inputs, member.observer)) for check in checks]
    return float(np.sqrt(np.mean(np.square(errors))))


def _members(arena: Arena, course: Course, table: Table) -> tuple[Member, Member]:
    """Return a course's best stage as it was judged, and fitted to all rows."""
    trial = course.best.trial
    drift = best_drift(trial, arena.check)
    judged = tempered(member_of(course.label, trial, arena.table, drift), arena.check, course.error)
    centres = max((len(block.centres) for block in trial.loop.bank.blocks if not block.is_affine), default=0)
    try:
        final = course.on_all_rows(table, centres * 5 // 4, 2 * arena.plan.iterations)
        if is_fragile(final, table) and not is_fragile(trial, table):
            return judged, judged
        return judged, tempered(member_of(course.label, final, table, drift), arena.check, course.error)
    except ValueError:
        return judged, judged
