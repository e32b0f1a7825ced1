"""Where candidates race: one part of the data to fit, and the rest to judge by."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import partial
from operator import call
from typing import Any

import numpy as np
import torch
from scipy.ndimage import maximum_filter1d, minimum_filter1d

from ...dynamics.loop.observer import filled
from ...executors import results_on
from ...tensors import thread_pool
from ..simulation_error.checks import Check, without_peaks
from ..simulation_error.course import Course
from ..simulation_error.table import Mask, Table
from ..simulation_error.trial import Trial
from .plan import LONG, Plan

Entry = tuple[str, str, Callable[[], Trial]]
Spread = Callable[[Callable[[Any], Any], Sequence[Any]], list[Any]]

_MOVE, _WORTH_OF_MOVING = 0.2, 20  # in standard deviations, and in rows at rest
_MOST_THREADS = 4  # more only wait for the interpreter


@dataclass(frozen=True, eq=False)
class Arena:
    """A fold. `spread` maps a function over threads."""

    table: Table
    check: Check
    plan: Plan
    random: np.random.Generator
    spread: Spread

    def race(self, entries: Iterable[Entry], *, drop: bool = True) -> list[Course]:
        """Advance (family, detail, start) entries by stages. Return those that gave a model, best first."""
        running = [course for course in self.spread(self._begun, list(entries)) if course]
        done: list[Course] = []
        for stage in range(self.plan.stages):
            advanced = ranked(
                self.spread(
                    lambda course: course.advanced(self.table, self.check, self.plan.iterations), running
                )
            )
            lead, running = min((course.error for course in advanced + done), default=0.0), []
            for course in advanced:
                goes_on = not course.is_over and (not drop or _is_hopeful(course, advanced, lead, stage))
                (running if goes_on else done).append(course)
        # Each stage holds its states, and only linear models are carried on from their last.
        return ranked(replace(course, last=course.best) if drop else course for course in done + running)

    def _begun(self, entry: Entry) -> Course | None:
        try:
            return Course.of(entry[0], entry[1], entry[2](), self.check)
        except (
            ValueError,
            torch.linalg.LinAlgError,
        ):  # too few rows for this size, or a factorisation failed
            return None


def arenas(table: Table, plan: Plan, seed: int, spread: Spread) -> Iterator[Arena]:
    """Yield the folds, the one that holds out the last block first."""
    worth = (~np.isnan(table.y).all(axis=1) * np.where(_is_moving(table), _WORTH_OF_MOVING, 1)).cumsum()
    block = worth * plan.blocks // (worth[-1] + 1)
    numbers = [*range(plan.blocks - 1, -1, -2), *range(plan.blocks - 2, -1, -2)]
    for number, random in zip(
        numbers, np.random.default_rng(seed).spawn(plan.folds + plan.spare), strict=False
    ):
        others = table.only(block != number)
        training, peaks = without_peaks(others) if table.rows > LONG else (others, ())
        check = Check(table, table.used & (block == number), peaks, plan.integrators > 0)
        if check.stretches:
            yield Arena(training.at_most(plan.rows), check, plan, random, spread)


def _is_moving(table: Table) -> Mask:
    """Whether an input has lately moved. Rows at rest can neither teach a model nor judge one."""
    u, reach = filled(table.columns(table.inputs())), max(table.rows // 40, 15)
    window = {"size": 2 * reach + 1, "axis": 0, "origin": reach}
    return np.asarray((maximum_filter1d(u, **window) - minimum_filter1d(u, **window) > _MOVE).any(axis=1))


def ranked(courses: Iterable[Course]) -> list[Course]:
    """Return the courses that have a model, best first."""
    return sorted((course for course in courses if course.error < np.inf), key=lambda course: course.score)


@dataclass(frozen=True, eq=False)
class _Spread:
    """A map over a `pool` of threads or over a user's `executor`, which calls `tick` for each result."""

    pool: Executor
    executor: Executor | None
    tick: Callable[[], object]

    def __call__(self, function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        tasks = [partial(_quietly, function, item) for item in items]
        if self.executor:
            results = results_on(self.executor, tasks, torch.get_num_threads())
        else:
            results = self.pool.map(call, tasks)
        return [(self.tick(), result)[1] for result in results]

    def __reduce__(self) -> tuple[Any, ...]:
        """A task holds its arena, but spreads nothing further."""
        return type(None), ()


@contextlib.contextmanager
def threads(tick: Callable[[], object], executor: Executor | None = None) -> Iterator[Spread]:
    """Yield a map over threads or the `executor`, which calls `tick` for each result."""
    with thread_pool(_MOST_THREADS) as pool:
        yield _Spread(pool, executor, tick)


def _quietly(function: Callable[[Any], Any], item: Any) -> Any:
    with np.errstate(over="ignore", invalid="ignore"):  # candidates may diverge
        return function(item)


def _is_hopeful(course: Course, rivals: list[Course], lead: float, stage: int) -> bool:
    """Whether it is in the better half of its family and not far behind. NARX first needs longer runs."""
    family = [each for each in rivals if each.family == course.family]
    if rivals.index(course) < 2 or (course.last.trial.register is not None and not stage):
        return True
    return family.index(course) < len(family) / 2 and (stage < 2 or course.error < 3 * lead)
