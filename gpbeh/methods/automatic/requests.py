"""Simulation-error fits of a structure that the user names."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from ...data.lags import Layout
from ...data.record import default_names
from ...errors import warn
from ...kernels import RBF, Kernel, Matern
from ...kernels.hyperparameters import Hyperparameters
from ...tensors import CPU
from ..simulation_error.course import Course
from ..simulation_error.distillation import distilled
from ..simulation_error.ensemble import Ensemble
from ..simulation_error.starts import (
    channel_guesses,
    linear_start,
    narx_start,
    on_full_state,
    wiener_start,
    with_channel,
)
from ..simulation_error.table import Table
from ..simulation_error.trial import Trial
from .arena import Arena, Entry, Spread, arenas
from .assembly import Fold, assembled
from .contest import FULL, LINEAR, NARX, PROJECTED, curve
from .plan import Plan
from .summary import heading

_UNSTABLE = 1.0001


def refined_narx(table: Table, layout: Layout, kernel: Kernel, plan: Plan, spread: Spread) -> Ensemble:
    """Return the NARX model of a tuned `kernel`, with its weights fitted to the simulation error."""

    def courses(arena: Arena) -> list[Course]:
        course = Course.of(
            NARX,
            f"{layout}, {kernel}",
            narx_start(arena.table, layout, [kernel], 3 * plan.centres),
            arena.check,
        )
        course = replace(
            course, best=replace(course.best, error=np.inf)
        )  # the one-step fit was not asked for
        for _ in range(plan.stages):
            course = course if course.is_over else course.advanced(arena.table, arena.check, plan.iterations)
        return [course] if course.error < np.inf else []

    return _single(table, plan, 0, spread, courses)


def state_space(
    table: Table,
    order: int,
    projection: int | None,
    kernel: Kernel | None,
    plan: Plan,
    seed: int,
    spread: Spread,
) -> Ensemble:
    """Return a GP on all states and inputs, or on `projection` learned directions; linear for 0."""
    inputs = table.inputs()
    if projection and projection > order + len(inputs):
        raise ValueError(
            f"projection is {projection}, but the states and inputs are only {order + len(inputs)}"
        )
    width = order + len(inputs) if projection is None else projection
    layout = Layout.of(0, default_names("z", max(width, 1)), ["g"])
    smooth = RBF(lengthscale=1.2 * (order + len(inputs)) ** 0.5, variance=1.0)
    default = (
        RBF(lengthscale=1.2 * width**0.5)
        if projection is None
        else curve("z1")
        if projection == 1
        else Matern(nu=1.5, lengthscale=2.0)
    )
    named = {name for part in (kernel.walk() if kernel else []) for name in part.signals}
    if foreign := named - set(layout.u_names):
        raise ValueError(
            f"the kernel names {min(foreign)!r}, but with an order it sees only {list(layout.u_names)}"
        )
    hyperparameters = Hyperparameters(default if kernel is None else kernel, 0.0, layout, CPU, learn=True)
    fixed = hyperparameters.kernel(hyperparameters.start)

    def full(arena: Arena, parent: Trial, kernel: Kernel) -> Entry:
        centres = 2 * plan.weights // (order + parent.loop.outputs + 2)
        return FULL, f"order {order}", partial(on_full_state, parent, arena.table, kernel, centres)

    def entries(arena: Arena, parent: Trial) -> Iterator[Entry]:
        if projection is None:
            yield full(arena, parent, fixed)
            return
        detail, knots = f"order {order}, {projection} function(s)", plan.knots * projection
        guesses = channel_guesses(parent, 3 * plan.guesses, arena.random)
        for first in range(len(guesses)):
            own = [guesses[(first + k) % len(guesses)] for k in range(projection)]
            yield PROJECTED, detail, partial(_projected, parent, arena.table, fixed, own, knots)
        if projection == parent.loop.outputs == 1:
            yield PROJECTED, detail, partial(wiener_start, arena.table, inputs, order, fixed, knots)
        for course in arena.race([full(arena, parent, smooth)] * (order > 2)):
            start, own = distilled(course, arena.table)
            if len(own) >= projection:
                yield (
                    PROJECTED,
                    detail,
                    partial(_projected, start, arena.table, fixed, own[:projection], knots),
                )

    def courses(arena: Arena, *, is_stable: bool) -> list[Course]:
        def start() -> Trial:
            trial = linear_start(arena.table, inputs, order)
            return trial.held_stable() if is_stable else trial

        linear = arena.race([(LINEAR, f"order {order}", start)])
        return linear if projection == 0 or not linear else arena.race(entries(arena, linear[0].best.trial))

    fitted = partial(_single, table, replace(plan, stages=2 * plan.stages), seed, spread)
    model = fitted(partial(courses, is_stable=False))
    if _growth(model) > _UNSTABLE:  # a short record of a slow plant fits as well on either side of the circle
        stable = fitted(partial(courses, is_stable=True))
        model = stable if stable.bands.rmse.mean() < 2 * model.bands.rmse.mean() else model
    if (radius := _growth(model)) > _UNSTABLE:
        warn(f"the model is unstable, with a pole of size {radius:.4g}, so free runs grow without bound")
    return model


def _growth(model: Ensemble) -> float:
    """Return the size of the largest pole among the members whose dynamics are linear."""
    loops = [member.observer.loop for member in model.members]
    return max((loop.radius for loop in loops if not loop.has_feedback), default=0.0)


def _projected(trial: Trial, table: Table, kernel: Kernel, guesses: list, knots: int) -> Trial:
    """Add a function for each guess, all of them on all the guessed directions."""
    directions = np.vstack([seen for seen, _ in guesses])
    for number, (_, entry) in enumerate(guesses):
        trial = with_channel(trial, table, kernel, directions[: 0 if number else None], entry, knots)
    return trial


def _single(
    table: Table, plan: Plan, seed: int, spread: Spread, courses: Callable[[Arena], list[Course]]
) -> Ensemble:
    results = [
        (arena, courses(arena))
        for arena in arenas(table, replace(plan, folds=1, spare=0, kept=1), seed, spread)
    ]
    folds = [Fold.of(arena, found, found) for arena, found in results if found]
    parts, best = assembled(folds, table), folds[0].kept[0]
    report = [
        heading("Simulation-error fit", table),
        best.label,
        f"free-run error on the held-out last block: {best.error:.3g} standard deviations of the output",
    ]
    return Ensemble.of(table.channels, *parts, {}, "\n  ".join(report))
