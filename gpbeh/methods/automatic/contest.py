"""The candidates of the automatic fit."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import comb

from ...data.lags import Layout
from ...kernels import RBF, Constant, Kernel, Linear, Matern, Polynomial
from ..simulation_error.branches import branches_start
from ..simulation_error.checks import forgets
from ..simulation_error.course import Course
from ..simulation_error.distillation import distilled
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
from ..simulation_error.trial import Trial
from .arena import Arena, Entry, ranked

LINEAR, HAMMERSTEIN, BRANCHES, NARX, FULL, PROJECTED = (
    "linear",
    "Hammerstein",
    "branches",
    "NARX",
    "GP state space",
    "projected GP state space",
)

Tuned = tuple[str, Layout, Sequence[Kernel]]

_MOST_BRANCHES = 4


@dataclass(frozen=True, eq=False)
class Contest:
    """The found and the cautious `delays`, and NARX kernels whose hyperparameters are `tuned`."""

    arena: Arena
    delays: tuple[list[int], list[int]]
    tuned: Sequence[Tuned]

    def run(self) -> list[Course]:
        """Return every course that gave a model, best first."""
        linear = self.arena.race(self._linear(), drop=False)
        inputs = self._inputs(linear)
        entries = [*self._state_space(linear, inputs), *self._wiener(linear, inputs), *self._narx(inputs)]
        curved = self.arena.race([*entries, *self._branches(inputs)])
        if not (found := ranked(linear + curved)):
            return []
        # Each round picks the best of many again, and so must win by more.
        luck = self.arena.check.luck(found[0].best.predicted)
        simpler = filter(self._forgets, self.arena.race(self._distilled(curved, found[0].error)))
        curved += [each for each in simpler if each.error * luck**3 < found[0].error]
        found = ranked(linear + _handicapped(curved, luck**0.5))
        for generation in range(self.arena.plan.generations):
            best = found[0].score
            offspring = self.arena.race(self._offspring(found, best))
            if self.arena.plan.has_largest_parent and self._forgets(found[0]):
                offspring = [each for each in offspring if each.best.trial.integrals or self._forgets(each)]
            found = ranked(found + _handicapped(offspring, luck ** (generation + 1.5)))
            if found[0].score > 0.98 * best and generation >= self.arena.plan.patience:
                break
        return ranked(found + self._whitened(found))

    def _forgets(self, course: Course) -> bool:
        return forgets(course.best.trial, self.arena.table)

    def _whitened(self, found: list[Course]) -> list[Course]:
        """Fit the best few again with their errors filtered, where those are coloured."""
        arena = self.arena
        close = [
            each
            for each in found
            if each.error < 1.5 * found[0].error
            and each.best.trial.horizon > 1
            and len(each.best.trial.disturbance.memory)
        ]
        linear, curved = (
            [each for each in close if (each.family == LINEAR) == wanted] for wanted in (True, False)
        )
        return arena.spread(
            lambda course: course.whitened(arena.table, arena.check, arena.plan.iterations),
            curved[: arena.plan.parents] + linear[: arena.plan.parents - 1],
        )

    def _linear(self) -> Iterator[Entry]:
        outputs = len(self.arena.table.channels.y_names)
        found, cautious = self.delays
        for delays in dict.fromkeys([tuple(cautious), tuple(max(delay - 1, 0) for delay in found)]):
            inputs = self.arena.table.inputs(delays)
            for order in self.arena.plan.orders(outputs):
                for count in sorted({0, min(self.arena.plan.integrators, order)}):
                    yield (
                        LINEAR,
                        f"order {order}",
                        partial(linear_start, self.arena.table, inputs, order, count),
                    )

    def _inputs(self, linear: list[Course]) -> Layout:
        """Return the inputs with their cautious delays, unless the full ones are clearly better."""
        cautious = self.arena.table.inputs(self.delays[1])
        own = [course for course in linear if course.best.trial.inputs == cautious]
        return (
            cautious
            if not linear or (own and own[0].error < 1.1 * linear[0].error)
            else linear[0].best.trial.inputs
        )

    def _parents(self, linear: list[Course]) -> list[Course]:
        plan = self.arena.plan
        pinned = [course for course in linear if course.best.trial.integrals]
        if pinned:  # a plant may only seem to integrate, or act otherwise at another level
            others = [course for course in linear if course not in pinned]
            return _varied(pinned)[: plan.parents] + _varied(others)[: min(plan.parents - 1, 2)]
        largest = sorted(linear, key=lambda each: -_order(each))[: plan.has_largest_parent]
        return _varied(linear)[: plan.parents] + largest

    def _state_space(self, linear: list[Course], inputs: Layout) -> Iterator[Entry]:
        plan = self.arena.plan
        for course in dict.fromkeys(
            self._parents([each for each in linear if each.best.trial.inputs == inputs])
        ):
            parent = course.last.trial if course.last.error < 1.1 * course.error else course.best.trial
            order, outputs = parent.loop.order, parent.loop.outputs
            width, centres = (
                order + len(inputs) - parent.integrals,
                min(plan.centres, plan.weights // (order + outputs)),
            )
            kernels = {
                "RBF": RBF(lengthscale=1.2 * width**0.5),
                "Matérn": Matern(lengthscale=1.5 * width**0.5, nu=1.5),
            }
            if comb(width + 3, 3) <= 1.5 * centres:
                kernels["cubic"] = Polynomial(degree=3, lengthscale=2 * width**0.5)
            for name, kernel in kernels.items():
                limit = centres * 3 // 2 if name == "cubic" else centres
                yield (
                    FULL,
                    f"order {order}, {name}",
                    partial(on_full_state, parent, self.arena.table, kernel, limit),
                )
            knots = plan.knots * 2 // (1 + min(len(inputs), 3))
            yield (
                HAMMERSTEIN,
                f"order {order}",
                partial(hammerstein_start, self.arena.table, inputs, order, curve, knots, parent.integrals),
            )
            yield from self._channels(parent, plan.guesses)

    def _wiener(self, linear: list[Course], inputs: Layout) -> Iterator[Entry]:
        """Where a linear model explains little, try an even function of one."""
        if len(self.arena.table.channels.y_names) == 1 and (not linear or linear[0].error > 0.5):
            for order in (2, 3, 4):
                start = partial(
                    wiener_start, self.arena.table, inputs, order, curve("z1"), self.arena.plan.knots
                )
                yield PROJECTED, f"order {order}, 1 function(s)", start

    def _branches(self, inputs: Layout) -> Iterator[Entry]:
        if len(inputs.y_names) == 1 and len(inputs) <= _MOST_BRANCHES:
            for name, is_last in (("Wiener", True), ("Hammerstein", False)):
                start = partial(branches_start, self.arena.table, inputs, curve_is_last=is_last)
                yield BRANCHES, f"a {name} model for each input", start

    def _channels(self, parent: Trial, count: int) -> Iterator[Entry]:
        """Add a function of each guessed projection; of the second, which is a spring, also a cubic."""
        table, number, guesses = (
            self.arena.table,
            len(parent.loop.P) + 1,
            channel_guesses(parent, count, self.arena.random),
        )
        kernels = [curve(f"z{number}")] * len(guesses) + [
            Polynomial(f"z{number}", degree=3, lengthscale=3.0)
        ] * 2
        for (seen, entry), kernel in zip([*guesses, guesses[1], guesses[-1]], kernels, strict=True):
            start = partial(with_channel, parent, table, kernel, seen, entry, self.arena.plan.knots)
            yield PROJECTED, f"order {parent.loop.order}, {number} function(s)", start

    def _distilled(self, curved: list[Course], best: float) -> Iterator[Entry]:
        """Give the best full-state models a few functions of one direction each, in place of their GPs."""
        if self.arena.plan.integrators:  # none could forget its first state
            return
        for course in [each for each in curved if each.family == FULL and each.error < 5 * best][:2]:
            for count in (1, 2):
                detail = f"order {course.best.trial.loop.order}, {count} function(s), distilled"
                yield PROJECTED, detail, partial(_with_curves, course, self.arena, count)

    def _offspring(self, found: list[Course], best: float) -> Iterator[Entry]:
        """Give the best projected models another state or another function."""
        parents = [each for each in found if each.family in (PROJECTED, HAMMERSTEIN, BRANCHES)]
        chosen = [each for each in parents[:2] if each.error <= 2 * best]
        pinned = [each for each in parents if each.best.trial.integrals][:2]
        if pinned:  # they get their chance, so that the two kinds are compared fully grown
            chosen = list(dict.fromkeys(chosen[:1] + pinned))[:2]
        for course in chosen:
            parent = replace(course.best.trial, level=max(course.best.floor, course.best.trial.level))
            order, functions = parent.loop.order, len(parent.loop.P)
            for random in self.arena.random.spawn(2):
                yield (
                    course.family,
                    f"order {order + 1}, {functions} function(s)",
                    partial(with_state, parent, self.arena.table, random),
                )
            yield from self._channels(parent, self.arena.plan.guesses // 2 + 1)

    def _narx(self, inputs: Layout) -> Iterator[Entry]:
        plan = self.arena.plan
        centres = min(2 * plan.centres, plan.weights // len(inputs.y_names))
        for name, layout, tuned in self.tuned:
            yield (
                NARX,
                name,
                partial(narx_start, self.arena.table, layout, tuned, centres),
            )
        for lag, layout in plan.layouts(
            self.arena.table.channels, [lag for _, lag in sorted(inputs.columns)]
        ):
            straight, width = Linear(variance=1.0) + Constant(variance=1.0), len(layout)
            kernels: dict[str, Kernel] = {"RBF": RBF(lengthscale=1.5 * width**0.5, variance=0.1)}
            if comb(width + 3, 3) <= centres:
                kernels["cubic"] = Polynomial(degree=3, lengthscale=width**0.5, variance=0.01)
            elif comb(width + 2, 2) <= centres:
                kernels["quadratic"] = Polynomial(degree=2, lengthscale=width**0.5, variance=0.01)
            for name, kernel in kernels.items():
                yield (
                    NARX,
                    f"lag {lag}, {name}",
                    partial(narx_start, self.arena.table, layout, [straight, kernel], centres),
                )


def _varied(linear: list[Course]) -> list[Course]:
    """Return the smallest good one of some ranked linear models, the best, the second order, and the rest."""
    good = sorted((each for each in linear if each.error < 1.3 * linear[0].error), key=_order)
    return list(
        dict.fromkeys([*good[:1], *linear[:1], *(each for each in linear if _order(each) == 2), *linear])
    )


def _order(course: Course) -> int:
    return course.best.trial.loop.order


def _with_curves(full: Course, arena: Arena, count: int) -> Trial:
    trial, guesses = distilled(full, arena.table)
    for number, guess in enumerate(guesses[:count], 1):
        trial = with_channel(trial, arena.table, curve(f"z{number}"), *guess, arena.plan.knots)
    return trial


def _handicapped(courses: list[Course], handicap: float) -> list[Course]:
    return [replace(course, handicap=handicap) for course in courses]


def curve(name: str) -> Kernel:
    """Return the prior of a function of one standardised signal. It is rough enough for a kink."""
    return Matern(name, lengthscale=2.0, nu=1.5)
