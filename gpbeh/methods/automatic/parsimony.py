"""Simpler classes of model, which alone go on unless the others clearly beat them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from ..simulation_error.course import Course
from ..simulation_error.table import Table
from ..simulation_error.trial import typical
from .contest import LINEAR
from .integrators import only_integrates

# The best of many nonlinear candidates beats the few linear ones by about this much through luck alone.
_LINEAR_LUCK = 0.96
_INTEGRATING_LUCK = 1.05  # here the simpler models are the many, and a block shows little of a leak


@dataclass(frozen=True, eq=False)
class Restriction:
    """The courses that it `admits`, and the `ratio` of the best other one's held-out error to their best."""

    admits: Callable[[Course], bool]
    ratio: float
    holds: bool

    @classmethod
    def of(cls, folds: list[list[Course]], admits: Callable[[Course], bool], luck: float) -> Restriction:
        """Return the restriction, which holds for a ratio over `luck`, but not if a fold lacks a side."""
        best = [
            [
                max(min((each.error for each in courses if admits(each) == side), default=np.nan), 1e-8)
                for side in (False, True)
            ]
            for courses in folds
        ]
        ratio = typical([other / own for other, own in best])
        return cls(admits, ratio, ratio > luck)

    def applied(self, courses: list[Course]) -> list[Course]:
        """Return the courses that go on."""
        return [course for course in courses if not self.holds or self.admits(course)]


def restrictions(folds: list[list[Course]], table: Table) -> tuple[Restriction, Restriction]:
    """Return that to exact integrators, and then that to linear models."""
    integrating = Restriction.of(
        folds, cache(lambda course: only_integrates(course.best.trial, table)), _INTEGRATING_LUCK
    )
    left = [integrating.applied(courses) for courses in folds]
    return integrating, Restriction.of(left, lambda course: course.family == LINEAR, _LINEAR_LUCK)
