"""Candidates of every family, fitted to one part of the data and judged on the rest."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ...data.lags import Lags, Layout
from ...kernels import RBF, Constant, Kernel, Linear, Matern, Polynomial
from ..simulation_error.checks import Check
from ..simulation_error.course import Course
from ..simulation_error.starts import (
    channel_guesses,
    hammerstein_start,
    linear_start,
    narx_start,
    on_full_state,
    wiener_start,
    with_channel,
    with_state,
)
from ..simulation_error.table import Table
from ..simulation_error.trial import Trial
from .plan import Plan

LINEAR, HAMMERSTEIN, NARX, FULL, PROJECTED = (
    "linear",
    "Hammerstein",
    "NARX",
    "GP state space",
    "projected GP state space",
)

Entry = tuple[str, str, Callable[[], Trial]]
Spread = Callable[[Callable[[Any], Any], Sequence[Any]], list[Any]]


@dataclass(frozen=True, eq=False)
class Contest:
    """`tuned` holds NARX kernels whose hyperparameters are known. `spread` maps a function over threads."""

    table: Table
    check: Check
    plan: Plan
    delays: tuple[list[int], list[int]]
    tuned: Sequence[tuple[str, Layout, Sequence[Kernel]]]
    random: np.random.Generator
    spread: Spread

    def run(self) -> list[Course]:
        """Return every course that gave a model, best first."""
        linear = self._race(self._linear(), drop=False)
        found = linear + self._race(
            [*self._state_space(linear), *self._wiener(linear), *self._narx(self._inputs(linear))]
        )
        for _ in range(self.plan.generations):
            best = min((each.error for each in found), default=0.0)
            found += self._race(self._offspring(found, best))
            if min((each.error for each in found), default=0.0) > 0.98 * best and _ >= self.plan.patience:
                break
        return sorted(found, key=lambda course: course.error)

    def _race(self, entries: Sequence[Entry] | Iterator[Entry], *, drop: bool = True) -> list[Course]:
        """Advance all courses stage by stage, dropping the weaker ones of each family."""
        running = [course for course in self.spread(self._begun, list(entries)) if course]
        done: list[Course] = []
        for stage in range(self.plan.stages):
            running = self.spread(
                lambda course: course.advanced(self.table, self.check, self.plan.iterations), running
            )
            ranked, running = sorted(running, key=lambda course: course.error), []
            lead = min((course.error for course in ranked + done), default=0.0)
            for place, course in enumerate(ranked):
                own = [each for each in ranked if each.family == course.family]
                hopeful = own.index(course) < max(0.5 * len(own), 1) and (
                    stage < 2 or course.error < 3 * lead
                )
                young = course.last.trial.register is not None and stage < 1
                (
                    running if not course.is_over and (not drop or young or hopeful or place < 3) else done
                ).append(course)
        return sorted(
            (course for course in done + running if course.error < np.inf), key=lambda course: course.error
        )

    def _begun(self, entry: Entry) -> Course | None:
        try:
            return Course.of(entry[0], entry[1], entry[2](), self.check)
        except ValueError:  # too few rows for this size, or a factorisation failed
            return None

    def _linear(self) -> Iterator[Entry]:
        outputs = len(self.table.channels.y_names)
        found, cautious = self.delays
        for delays in dict.fromkeys([tuple(cautious), tuple(max(delay - 1, 0) for delay in found)]):
            inputs = self._layout(Lags(0, 0, delay=delays))
            for order in self.plan.orders(outputs):
                yield LINEAR, f"order {order}", partial(linear_start, self.table, inputs, order)

    def _inputs(self, linear: list[Course]) -> Layout:
        """Return the inputs with their cautious delays, unless the full ones are clearly better."""
        cautious = self._layout(Lags(0, 0, delay=self.delays[1]))
        own = [course for course in linear if course.best.trial.inputs == cautious]
        return (
            cautious
            if not linear or (own and own[0].error < 1.1 * linear[0].error)
            else linear[0].best.trial.inputs
        )

    def _state_space(self, linear: list[Course]) -> Iterator[Entry]:
        if not linear:
            return
        inputs, plan = self._inputs(linear), self.plan
        alike = [course for course in linear if course.best.trial.inputs == inputs]
        smallest = min(
            (each for each in alike if each.error < 1.3 * alike[0].error),
            key=lambda each: each.best.trial.loop.order,
        )
        second = [each for each in alike if each.best.trial.loop.order == 2]
        for course in list(dict.fromkeys([smallest, alike[0], *second, *alike[1:]]))[: plan.parents]:
            parent = course.last.trial if course.last.error < 1.1 * course.error else course.best.trial
            order, outputs = parent.loop.order, parent.loop.outputs
            width, centres = order + len(inputs), min(plan.centres, plan.weights // (order + outputs))
            kernels = {
                "RBF": RBF(lengthscale=1.2 * width**0.5),
                "Matérn": Matern(lengthscale=1.5 * width**0.5, nu=1.5),
            }
            if (width + 1) * (width + 2) * (width + 3) // 6 <= 1.5 * centres:
                kernels["cubic"] = Polynomial(degree=3, lengthscale=2 * width**0.5)
            for name, kernel in kernels.items():
                limit = centres * 3 // 2 if name == "cubic" else centres
                yield (
                    FULL,
                    f"order {order}, {name}",
                    partial(on_full_state, parent, self.table, kernel, limit),
                )
            start = partial(
                hammerstein_start,
                self.table,
                inputs,
                order,
                _curve,
                plan.knots * 2 // (1 + min(len(inputs), 3)),
            )
            yield (
                HAMMERSTEIN,
                f"order {order}",
                lambda start=start, parent=parent: replace(start(), horizon=parent.horizon),
            )
            yield from self._channels(parent, plan.guesses)

    def _wiener(self, linear: list[Course]) -> Iterator[Entry]:
        """Where a linear model explains little, try an even function of one."""
        if len(self.table.channels.y_names) == 1 and (not linear or linear[0].error > 0.5):
            for order in (2, 3, 4):
                start = partial(
                    wiener_start, self.table, self._inputs(linear), order, _curve("z1"), self.plan.knots
                )
                yield PROJECTED, f"order {order}, 1 function(s)", start

    def _channels(self, parent: Trial, count: int) -> Iterator[Entry]:
        number = len(parent.loop.P) + 1
        for seen, entry in channel_guesses(parent, count, self.random):
            start = partial(
                with_channel, parent, self.table, _curve(f"z{number}"), seen, entry, self.plan.knots
            )
            yield PROJECTED, f"order {parent.loop.order}, {number} function(s)", start

    def _offspring(self, found: list[Course], best: float) -> Iterator[Entry]:
        """Give the best projected models another state or another function."""
        parents = sorted(
            (each for each in found if each.family in (PROJECTED, HAMMERSTEIN)), key=lambda each: each.error
        )
        for course in parents[:2]:
            if course.error > 2 * best:
                continue
            parent = replace(course.best.trial, level=max(course.best.floor, course.best.trial.level))
            order, functions = parent.loop.order, len(parent.loop.P)
            for random in self.random.spawn(2):
                yield (
                    course.family,
                    f"order {order + 1}, {functions} function(s)",
                    partial(with_state, parent, self.table, random),
                )
            yield from self._channels(parent, self.plan.guesses // 2 + 1)

    def _narx(self, inputs: Layout) -> Iterator[Entry]:
        for name, layout, kernels in self.tuned:
            yield NARX, name, partial(narx_start, self.table, layout, kernels, 2 * self.plan.centres)
        for lag, layout in self.plan.layouts(self.table.channels, [lag for _, lag in sorted(inputs.columns)]):
            straight, width = Linear(variance=1.0) + Constant(variance=1.0), len(layout)
            kernels: dict[str, Kernel] = {"RBF": RBF(lengthscale=1.5 * width**0.5, variance=0.1)}
            if (width + 1) * (width + 2) * (width + 3) // 6 <= 2 * self.plan.centres:
                kernels["cubic"] = Polynomial(degree=3, lengthscale=width**0.5, variance=0.01)
            elif (width + 1) * (width + 2) // 2 <= 2 * self.plan.centres:
                kernels["quadratic"] = Polynomial(degree=2, lengthscale=width**0.5, variance=0.01)
            for name, kernel in kernels.items():
                yield (
                    NARX,
                    f"lag {lag}, {name}",
                    partial(narx_start, self.table, layout, [straight, kernel], 2 * self.plan.centres),
                )

    def _layout(self, lags: Lags) -> Layout:
        return lags.layout(self.table.channels.u_names, self.table.channels.y_names)


def _curve(name: str) -> Kernel:
    return Matern(name, lengthscale=2.0, nu=1.5)
