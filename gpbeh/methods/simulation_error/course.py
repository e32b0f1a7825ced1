"""A fit in stages, each with longer runs and less restraint than the last, watched on held-out rows."""

from dataclasses import dataclass, replace

import numpy as np

from ...data.record import Array
from .checks import Check, is_fragile
from .regression import regress
from .shooting import descend
from .table import Table
from .trial import Trial

_FIRST_HORIZON, _HORIZON_GROWTH = 48, 6
EASING = 2.5
_WORTHWHILE = 0.99
_TOLERANCE, _MANY_ROWS = 5e-4, 10_000
_TIE = 1.01  # within this, longer runs are the safer fit


@dataclass(frozen=True, eq=False)
class Stage:
    """A trial, the floor under its noise, and its held-out free runs and their error."""

    trial: Trial
    floor: float
    predicted: Array
    error: float


@dataclass(frozen=True, eq=False)
class Course:
    """The `last` and the `best` stage so far. `idle` counts the stages since the error last fell."""

    family: str
    detail: str
    last: Stage
    best: Stage
    idle: int = 0
    handicap: float = 1.0

    @classmethod
    def of(cls, family: str, detail: str, trial: Trial, check: Check) -> Course:
        """Begin at a trial. Only a one-step fit is a model in its own right."""
        stage = (
            _judged(trial, 0.0, check)
            if trial.horizon == 1
            else Stage(trial, trial.level, np.empty(0), np.inf)
        )
        return cls(family, detail, stage, stage)

    @property
    def error(self) -> float:
        """The best held-out error."""
        return self.best.error

    @property
    def score(self) -> float:
        """The best held-out error, raised by what luck could have gained it."""
        return self.best.error * self.handicap

    @property
    def kind(self) -> str:
        """The family of its best stage."""
        is_refined = self.best.trial.register is not None and self.best.trial.horizon > 1
        return f"refined {self.family}" if is_refined else self.family

    @property
    def label(self) -> str:
        """What its best stage is, in words."""
        return f"{self.kind}, {self.detail}" + ", integrating" * bool(self.best.trial.integrals)

    @property
    def is_over(self) -> bool:
        """Whether another stage is unlikely to help."""
        return self.idle >= 2

    def advanced(self, table: Table, check: Check, iterations: int) -> Course:
        """Return the course after one more stage."""
        trial, floor = self.last.trial, self.last.floor / EASING
        longest = int(table.spans(trial.inputs)[1].max(initial=0))
        horizon = min(next_horizon(trial.horizon), max(longest, trial.horizon, _FIRST_HORIZON))
        if trial.horizon == 1:
            floor = 0.5 * min(self.last.error, 1.0)
        try:
            stage = _judged(descend(trial, table, horizon, iterations, floor), floor, check)
        except ValueError:  # too few rows, or a run that overflows
            return replace(self, idle=2)
        growing = trial.horizon < horizon and stage.error < 3 * self.error
        idle = 0 if stage.error < _WORTHWHILE * self.error else self.idle + (not growing)
        is_best = stage.error < self.error * (_TIE if horizon > self.best.trial.horizon > 1 else 1.0)
        return replace(self, last=stage, best=stage if is_best else self.best, idle=idle)

    def whitened(self, table: Table, check: Check, iterations: int) -> Course:
        """Return a course from the best stage on, fitted to errors whose slow part is filtered out."""
        stage = Stage(replace(self.best.trial, whitens=True), self.best.floor * EASING, np.empty(0), np.inf)
        course = Course(self.family, f"{self.detail}, errors filtered", stage, stage, handicap=self.handicap)
        return course.advanced(table, check, iterations).advanced(table, check, iterations)

    def on_all_rows(self, table: Table, centres: int, iterations: int) -> Trial:
        """Return the best stage, carried over to a table with more rows."""
        trial, floor = self.best.trial, self.best.floor
        if trial.horizon == 1:
            return regress(regress(trial, table).grown(table, centres), table)
        horizon = max(trial.horizon, _FIRST_HORIZON)
        trial = descend(trial, table, max(horizon // _HORIZON_GROWTH, _FIRST_HORIZON), iterations // 3, floor)
        tolerance = _TOLERANCE * min(_MANY_ROWS / table.rows, 1.0)  # more rows can tell a smaller gain
        return descend(trial.grown(table, centres), table, horizon, iterations, floor, tolerance)


def next_horizon(horizon: int) -> int:
    """Return the length of the runs of the stage after one with this `horizon`."""
    return max(_FIRST_HORIZON, _HORIZON_GROWTH * horizon)


def _judged(trial: Trial, floor: float, check: Check) -> Stage:
    predicted = check.free_runs(trial.inputs, trial.observer())
    return Stage(trial, floor, predicted, check.error(predicted) * (1 + is_fragile(trial, check.table)))
