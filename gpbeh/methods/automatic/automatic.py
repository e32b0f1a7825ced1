"""The fit with no settings."""

import contextlib
from dataclasses import replace

from ...core.tuning import tune
from ...errors import warn
from ...kernels import RBF, Constant, Linear, Matern
from ...kernels.hyperparameters import Hyperparameters
from ...tensors import CPU, tensor
from ..simulation_error.course import Course
from ..simulation_error.ensemble import Ensemble
from ..simulation_error.table import Table
from .arena import Arena, Spread, arenas
from .assembly import Fold, assembled
from .contest import LINEAR, Contest, Tuned
from .delays import find_delays
from .integrators import UNSTABLE, count_integrators, only_integrates
from .parsimony import restrictions
from .plan import Plan
from .summary import summary

_TELLING = 1.03  # the luck of a block that is worth about 200 independent rows


def fit_automatically(table: Table, plan: Plan, seed: int, spread: Spread) -> Ensemble | None:
    """Return the robust average of the candidates that run free best on held-out blocks, if any can."""
    delays = find_delays(table)
    tuned = _tuned_kernels(table, plan, delays[1])

    def searched(integrators: int) -> list[tuple[Arena, list[Course]]]:
        results = []
        for arena in arenas(table, replace(plan, integrators=integrators), seed, spread):
            if courses := Contest(arena, delays, tuned).run():
                results.append((arena, courses))
                if len(results) >= plan.folds and arena.check.luck(courses[0].best.predicted) < _TELLING:
                    break
        return results

    results = searched(count_integrators(table, table.inputs(delays[1])))
    leaders = [courses[0].best.trial for _, courses in results]
    if leaders and all(each.integrals and not only_integrates(each, table) for each in leaders):
        results = searched(0)  # they mimic a leak, and keep an integrator that would drift
    if results and all(_runs_away(courses) for _, courses in results):
        warn(
            "the plant seems unstable and logged under feedback, so no free run can follow it; this is a "
            "one-step GP-NARX model, for model.predict"
        )
        return None
    integrating, linear = restrictions([courses for _, courses in results], table)
    folds = [Fold.of(arena, each, linear.applied(integrating.applied(each))) for arena, each in results]
    parts, named = assembled(folds, table), dict(zip(table.channels.u_names, delays[0], strict=True))
    return Ensemble.of(
        table.channels, *parts, named, summary(table, folds, parts[1], named, integrating, linear)
    )


def _runs_away(courses: list[Course]) -> bool:
    """Whether the best linear model is unstable, and runs free far worse than a constant would."""
    best = next((course for course in courses if course.family == LINEAR), None)
    return best is not None and best.error > 2 and best.best.trial.loop.radius > UNSTABLE


def _tuned_kernels(table: Table, plan: Plan, delays: list[int]) -> list[Tuned]:
    """Return NARX kernels with a lengthscale for each regressor, by the one-step likelihood."""
    found: list[Tuned] = []
    static = [] if any(delays) else [(0, table.inputs())]
    for number, (lag, layout) in enumerate([*plan.layouts(table.channels, delays), *static]):
        name, curved = ("Matérn", Matern()) if number % 2 else ("RBF", RBF())
        hyperparameters = Hyperparameters(curved + Linear(), None, layout, CPU, learn=True)
        z, y = (tensor(each, CPU) for each in layout.rows(table.experiments))
        if len(z) > 2 * len(layout):
            with contextlib.suppress(ValueError):
                fitted, straight = hyperparameters.kernel(tune(hyperparameters, z, y, roughly=True)).kernels
                found.append(
                    (f"lag {lag}, tuned {name}", layout, [straight + Constant(variance=1.0), fitted])
                )
    return found
