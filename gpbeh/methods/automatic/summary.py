"""What a fit tried, kept and concluded, in words."""

import numpy as np

from ..simulation_error.course import Course
from ..simulation_error.table import Table
from .assembly import Fold
from .contest import LINEAR


def linear_error_ratio(folds: list[list[Course]]) -> float:
    """Return the best nonlinear model's held-out error over the best linear one's, or NaN if either is missing."""
    best = [
        [
            min((each.error for each in courses if (each.family == LINEAR) == wanted), default=np.nan)
            for wanted in (False, True)
        ]
        for courses in folds
    ]
    return _typical([max(nonlinear, 1e-8) / max(linear, 1e-8) for nonlinear, linear in best])


def summary(table: Table, folds: list[Fold], delays: dict[str, int], *, is_linear: bool) -> str:
    """Return the report of an automatic fit."""
    lines = [heading(f"Ensemble of {sum(len(fold.kept) for fold in folds)} models", table)]
    lines.append("dead time in samples: " + ", ".join(f"{name} {delay}" for name, delay in delays.items()))
    lines.append(f"{'tried':27}{'fits':>5}{'best':>10}{'weight':>8}")
    for family in sorted(
        {course.kind for fold in folds for course in fold.courses}, key=lambda kind: _best(folds, kind)
    ):
        count = sum(course.kind == family for fold in folds for course in fold.courses)
        weight = sum(
            w
            for fold in folds
            for course, w in zip(fold.kept, fold.weights, strict=True)
            if course.kind == family
        )
        lines.append(f"  {family:25}{count:5}{_best(folds, family):10.3g}{weight / len(folds):8.0%}")
    lines.append(
        f"kept for the least free-run error on {len(folds)} held-out block(s), in standard deviations of the output:"
    )
    for number, fold in enumerate(folds):
        for course, weight in zip(fold.kept, fold.weights, strict=True):
            lines.append(
                f"  {weight / len(folds):4.0%}  {course.label} ({course.error:.3g} on block {number + 1})"
            )
    ratio = linear_error_ratio([fold.courses for fold in folds])
    if not np.isnan(ratio):
        verdict = (
            "does not earn its place, so only linear models are kept" if is_linear else "earns its place"
        )
        lines.append(f"The nonlinearity {verdict}: it leaves {ratio:.0%} of the best linear model's error.")
    return "\n  ".join(lines)


def heading(title: str, table: Table) -> str:
    """Return a report's first line."""
    return f"{title} on {table.rows} rows: {', '.join(table.channels.y_names)} from {', '.join(table.channels.u_names)}"


def _best(folds: list[Fold], kind: str) -> float:
    errors = [[course.error for course in fold.courses if course.kind == kind] for fold in folds]
    return _typical([min(each) for each in errors if each])


def _typical(values: list[float]) -> float:
    return float(np.exp(np.mean(np.log(values)))) if values else np.nan
