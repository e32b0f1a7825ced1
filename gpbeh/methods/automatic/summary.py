"""What a fit tried, kept and concluded, in words."""

from collections import Counter

import numpy as np

from ...data.record import Array
from ..simulation_error.table import Table
from ..simulation_error.trial import typical
from .assembly import Fold
from .parsimony import Restriction


def summary(
    table: Table,
    folds: list[Fold],
    weights: Array,
    delays: dict[str, int],
    integrating: Restriction,
    linear: Restriction,
) -> str:
    """Return the report of an automatic fit, whose kept courses have these `weights`."""
    tried = Counter(course.kind for fold in folds for course in fold.courses)
    kept = [(number + 1, course) for number, fold in enumerate(folds) for course in fold.kept]
    count, weights = len(weights), weights.reshape(len(kept), -1).sum(axis=1)
    lines = [
        heading(f"Ensemble of {count} models", table),
        "dead time in samples: " + ", ".join(f"{name} {delay}" for name, delay in delays.items()),
        f"errors are of free runs on {len(folds)} held-out block(s), in standard deviations of the output",
        "(raised for a model that blows up on louder inputs, or strays over the whole record)",
        f"{'tried':27}{'fits':>5}{'error':>10}{'weight':>8}",
    ]
    for kind in sorted(tried, key=lambda kind: _best(folds, kind)):
        weight = weights @ [course.kind == kind for _, course in kept]
        lines.append(f"  {kind:25}{tried[kind]:5}{_best(folds, kind):10.3g}{weight:8.0%}")
    twice = "; each also stays as it was judged" * (count > len(kept))
    lines.append(f"kept, as the best team on their block, and fitted again to all rows{twice}")
    for weight, (block, course) in zip(weights, kept, strict=True):
        lines.append(f"  {weight:4.0%}  {course.label} ({course.error:.3g} on block {block})")
    if integrating.holds:
        lines.append("The plant integrates, so only models with an exact integrator are kept.")
    if not np.isnan(ratio := linear.ratio):
        luck = typical([fold.luck for fold in folds])
        verdict = "earns its place" if ratio * luck**2 < 0.97 else "gains no more than luck could"
        verdict = "does not earn its place, so only linear models are kept" if linear.holds else verdict
        lines.append(f"The nonlinearity {verdict}: it leaves {ratio:.0%} of the best linear model's error.")
    return "\n  ".join(lines)


def heading(title: str, table: Table) -> str:
    """Return a report's first line."""
    y, u = ", ".join(table.channels.y_names), ", ".join(table.channels.u_names)
    return f"{title} on {table.rows} measured rows: {y} from {u}"


def _best(folds: list[Fold], kind: str) -> float:
    errors = [[course.error for course in fold.courses if course.kind == kind] for fold in folds]
    return typical([min(each) for each in errors if each])
