"""From each fold's best courses to an ensemble."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from ...data.record import Array
from ...dynamics.loop.member import Member
from ...errors import warn
from ..simulation_error.calibration import calibrated, outcomes
from ..simulation_error.checks import is_fragile
from ..simulation_error.course import Course
from ..simulation_error.ensemble import Bands
from ..simulation_error.members import best_drift, member_of
from ..simulation_error.table import Table
from .arena import Arena
from .plan import LONG

_TOLERATED, _SHARPNESS = 3.0, 4  # times the held-out error, and how fast the weight falls beyond
_LONG_SHARPNESS = 20  # an error 3.5% higher halves the weight
_ELIGIBLE = 2.0  # times the best score


@dataclass(frozen=True, eq=False)
class Fold:
    """An arena's courses, best first, and the `kept` ones with their weights."""

    arena: Arena
    courses: list[Course]
    kept: list[Course]
    weights: Array

    @classmethod
    def of(cls, arena: Arena, courses: list[Course], allowed: list[Course]) -> Fold:
        """Keep the best of the `allowed` courses, then each time the one that helps their mean most."""
        eligible = [course for course in allowed if course.score <= _ELIGIBLE * allowed[0].score]
        picks, total = Counter(eligible[:1]), eligible[0].best.predicted
        for count in range(2, arena.plan.kept + 1):
            errors = [arena.check.error((total + course.best.predicted) / count) for course in eligible]
            picks[course := eligible[int(np.argmin(errors))]] += 1
            total = total + course.best.predicted
        return cls(arena, courses, list(picks), np.array(list(picks.values())) / arena.plan.kept)

    @property
    def luck(self) -> float:
        """The factor by which choosing on this block may flatter its errors."""
        return self.arena.check.luck(self.kept[0].best.predicted)


def assembled(folds: list[Fold], table: Table) -> tuple[list[Member], Array, Bands]:
    """Return the members of each kept course, in the folds' order, their weights and the bands.

    Fits to all rows err alike. So with several folds, the fits that were judged stay too, unless the
    record is long and they saw only a part of it.
    """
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
    bands = calibrated(spread(lambda team: outcomes(*team), teams), table.rows)
    unchecked = np.isnan(table.measured[np.any([fold.arena.check.held for fold in folds], axis=0)]).all(
        axis=0
    )
    for name in np.array(table.channels.y_names)[unchecked].tolist():
        warn(f"{name!r} is not measured in the held-out rows, so its error is taken as its whole spread")
    members = [member for pair in pairs for member in pair[len(folds) == 1 or table.rows > LONG :]]
    weights = np.concatenate([fold.weights for fold in folds]).repeat(len(members) // len(pairs))
    # A block can miss a member's weakness. It shows on the other blocks, even after a fit to them.
    errors = np.array(spread(lambda member: _error(member, folds), members))
    weights *= np.minimum(_TOLERATED * max(bands.rmse.mean(), errors.min()) / errors, 1.0) ** _SHARPNESS
    if len(folds) == 1 and table.rows > LONG:  # all rows show faults that the candidates' few could not
        weights *= (errors.min() / errors) ** _LONG_SHARPNESS
    return members, weights / weights.sum(), bands


def _error(member: Member, folds: list[Fold]) -> float:
    checks = [fold.arena.check for fold in folds]
    errors = [check.error(check.free_runs(member.inputs, member.observer)) for check in checks]
    return float(np.sqrt(np.mean(np.square(errors))))


def _members(arena: Arena, course: Course, table: Table) -> tuple[Member, Member]:
    """Return a course's best stage as it was judged, and fitted to all rows."""
    trial = course.best.trial
    drift = best_drift(trial, arena.check)
    judged = member_of(course.label, trial, arena.table, drift)
    centres = max((len(block.centres) for block in trial.loop.bank.blocks if not block.is_affine), default=0)
    try:
        final = course.on_all_rows(table, centres * 5 // 4, 2 * arena.plan.iterations)
        before, after = map(
            arena.check.trend, (course.best.predicted, arena.check.free_runs(final.inputs, final.observer()))
        )
        has_new_trend = (after > np.maximum(2 * before, course.error)).any()
        if has_new_trend or (is_fragile(final, table) and not is_fragile(trial, table)):
            return judged, judged
        return judged, member_of(course.label, final, table, drift)
    except ValueError:
        return judged, judged
