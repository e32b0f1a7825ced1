"""What constant inputs reach: the length of a plan's tail, and the input that would hold a reference."""

import numpy as np

from ..data.record import Array
from .plant import Plant
from .problem import Problem, Trial
from .values import Limits, held

_LEVELS, _BISECTIONS = 7, 6
_LONGEST_TAIL, _MOST_GROWTH, _FAINT = 150, 10.0, 0.05


def levels_within(plant: Plant, limits: Limits) -> Array:
    """Return constant inputs spread over the bounds, or over the training range where there are none."""
    bounds, random = [limits.low, limits.high], np.random.default_rng(0)
    low, high = np.where(np.isfinite(bounds), bounds, plant.input_range)
    shares = np.column_stack([random.permutation(np.linspace(0, 1, _LEVELS)) for _ in low])
    return (low + (high - low) * shares).clip(limits.low, limits.high)


def tail_after(plant: Plant, levels: Array) -> int:
    """Return for how many samples past the horizon the outputs count."""
    slopes = plant.slopes(np.append(plant.rest, levels.mean(axis=0))[None])[0]
    growth = np.log(max(plant.radius(slopes), 1 + 1e-9))
    return int(min(plant.settling(slopes), _LONGEST_TAIL + plant.history, np.log(_MOST_GROWTH) / growth))


def require_reach(problem: Problem, authority: Array) -> None:
    """Refuse a horizon that ends within the dead time of a limited output."""
    steps = len(problem.given)
    soon, later = (authority[:rows].max(axis=0) for rows in (steps, steps + problem.plant.history))
    if (problem.limits.is_limited & (soon < _FAINT * later)).any():
        raise ValueError(
            f"the inputs do not reach a limited output within {steps} samples; raise the horizon"
        )


def steady_input(problem: Problem, levels: Array) -> tuple[Array, Array]:
    """Return the constant input that ends nearest the reference, and how far inputs move each output."""
    given = problem.given

    def outputs(level: Array) -> Array:
        return problem.run(np.where(np.isnan(given), level, given), slopes=False).y

    def misses(y: Array) -> Array:
        return problem.weights[-1] * (y[..., -1, :] - problem.reference[-1])

    errors = misses(runs := np.array([outputs(level) for level in levels]))
    best = int(np.nan_to_num(np.square(errors).sum(axis=1), nan=np.inf).argmin())
    near, across = levels[best], np.flatnonzero(errors @ errors[best] < 0)
    if len(across):
        far = levels[across[np.linalg.norm(levels[across] - near, axis=1).argmin()]]
        for _ in range(_BISECTIONS):
            middle = (near + far) / 2
            near, far = (middle, far) if misses(outputs(middle)) @ errors[best] > 0 else (near, middle)
    return near, np.ptp(runs, axis=0)


def is_worth_a_ramp(problem: Problem, level: Array, best: Trial) -> bool:
    """Whether a `level` that the rate keeps beyond the horizon would do far better than the best plan."""
    steps, rows = len(problem.given), len(problem.reference)
    needed = int(np.max(np.abs(level - problem.anchor) / problem.limits.rate))
    if needed <= steps // 2:
        return False
    length = rows + min(needed, _LONGEST_TAIL)
    given, ramp = (
        held(problem.given, length),
        problem.limits.obeyed(np.tile(level, (length, 1)), problem.anchor),
    )
    inputs = np.where(np.isnan(given), ramp, given), held(best.u, length)
    ours, theirs = (problem.plant.run(problem.x, u, bias=problem.bias, slopes=False).y for u in inputs)
    weights, reference = held(problem.weights, length), held(problem.reference, length)
    is_inside = ((ours >= problem.floor[-1]) & (ours <= problem.ceiling[-1])).all()
    costs = [np.square(weights * (y - reference)).sum() for y in (ours, theirs)]
    return bool(is_inside and costs[0] < 0.7 * costs[1] and not best.excess.any())
