"""From each fold's best courses to an ensemble."""

from dataclasses import dataclass, replace

import numpy as np

from ...data.record import Array
from ...dynamics.loop.ensemble import Bands
from ...dynamics.loop.member import Member
from ..simulation_error.calibration import calibrated, outcomes
from ..simulation_error.checks import is_fragile
from ..simulation_error.course import Course
from ..simulation_error.members import best_drift, member_of, tempering
from ..simulation_error.table import Table
from .arena import Arena

_SHARPNESS, _LEAST_WEIGHT = 4, 0.05


@dataclass(frozen=True, eq=False)
class Fold:
    """An arena's courses, best first, and the `kept` ones with their weights."""

    arena: Arena
    courses: list[Course]
    kept: list[Course]
    weights: Array

    @classmethod
    def of(cls, arena: Arena, courses: list[Course], allowed: list[Course]) -> "Fold":
        """Keep the best of the `allowed` courses, with weights that fall with their held-out error."""
        weights = (
            allowed[0].error / np.array([course.error for course in allowed[: arena.plan.kept]])
        ) ** _SHARPNESS
        weights = weights[weights > _LEAST_WEIGHT]
        return cls(arena, courses, allowed[: len(weights)], weights / weights.sum())


def assembled(folds: list[Fold], table: Table) -> tuple[tuple[Member, ...], Array, Bands]:
    """Return the kept courses fitted to all rows, weightiest first, with their weights and the held-out bands."""
    if not folds:
        raise ValueError(
            "no model could be fitted and judged: there are too few rows without a gap; give more data, or "
            "pass kernel= and lag= for a one-step fit"
        )
    spread = folds[0].arena.spread
    pairs = spread(
        lambda pair: _members(*pair, table), [(fold.arena, course) for fold in folds for course in fold.kept]
    )
    judged = (member for member, _ in pairs)
    teams = [([next(judged) for _ in fold.kept], fold.weights, fold.arena.check) for fold in folds]
    bands = calibrated(spread(lambda team: outcomes(*team), teams))
    weights = np.concatenate([fold.weights for fold in folds]) / len(folds)
    order = np.argsort(-weights, kind="stable")
    return tuple(pairs[i][1] for i in order), weights[order], bands


def _members(arena: Arena, course: Course, table: Table) -> tuple[Member, Member]:
    """Return a course's best stage as it was judged, and fitted to all rows."""
    trial = course.best.trial
    drift = best_drift(trial, arena.check)
    judged = member_of(course.label, trial, arena.table, drift)
    judged = replace(judged, trust=tempering(judged, arena.check))
    centres = max((len(block.centres) for block in trial.loop.bank.blocks if not block.is_affine), default=0)
    try:
        final = course.on_all_rows(table, centres * 5 // 4, 2 * arena.plan.iterations)
        if is_fragile(final, table) and not is_fragile(trial, table):
            return judged, judged
        return judged, replace(member_of(course.label, final, table, drift), trust=judged.trust)
    except np.linalg.LinAlgError:
        return judged, judged
