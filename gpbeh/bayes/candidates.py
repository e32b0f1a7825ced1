"""One kernel and lag in a comparison: its evidence, and the predictive scores beside it."""

import contextlib
import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logsumexp

from ..data.lags import Layout
from ..errors import NoInterpolantError
from ..kernels.hyperparameters import Hyperparameters
from ..methods.lag_choice import held_out_cuts, held_out_runs, run_error
from .draws import Draws
from .evidence import evidence
from .rows import Rows
from .target import Target
from .warp import Warp

_DRAWS, _LEFT_OUT_DRAWS = 400, 30


@dataclass(frozen=True, eq=False)
class Outcome:
    """A candidate's draws and scores, or the `note` that says why it has none."""

    draws: Draws | None
    loo: float = math.nan
    future: float = math.nan
    free_run: float = math.nan
    note: str = ""
    has_failed: bool = False

    @classmethod
    def of_error(cls, error: Exception) -> Outcome:
        """Return what an error means. To find no interpolant is a result, not a failure."""
        note = str(error) if isinstance(error, ValueError) else f"{type(error).__name__}: {error}"
        return cls(None, note=note, has_failed=not isinstance(error, NoInterpolantError))


def judge(
    rows: Rows, hyperparameters: Hyperparameters, longest: Layout, random: np.random.Generator
) -> Outcome:
    """Return a candidate's outcome. Free runs start where the `longest` layout has its whole past."""
    try:
        target = Target.of(rows, hyperparameters)
        found = evidence(warp := Warp.of(target.potential, target.mode), random)
        draws = Draws(target, warp.points(found.resampled(_DRAWS, random))[None], found.estimator, {}, found)
        return Outcome(draws, _leave_one_out(draws), *_held_out(target, longest))
    except Exception as error:  # a user's kernel code may raise anything
        return Outcome.of_error(error)


def _leave_one_out(draws: Draws) -> float:
    """Return Σ log p(y_i | the other rows), each the harmonic mean of its densities over the posterior."""
    if not draws.target.has_density:
        return math.nan
    densities = np.array([draws.left_out(point) for point in draws.thinned(_LEFT_OUT_DRAWS)])
    return float((math.log(len(densities)) - logsumexp(-densities, axis=0)).sum())


def _held_out(target: Target, longest: Layout) -> tuple[float, float]:
    """Tune on the start of each experiment. Return the log density of the rest, and its free-run error."""
    rows, future, free_run = target.rows, math.nan, math.nan
    cuts = held_out_cuts(rows.signals)
    early = replace(rows, times=[times[times < cut] for times, cut in zip(rows.times, cuts, strict=True)])
    with contextlib.suppress(ValueError):  # a short record may leave too little on either side
        if 2 < len(early) < len(rows):
            start = Target.of(early, target.hyperparameters)
            if target.has_density:  # by the chain rule, each later row is predicted from all before it
                future = start.potential.value(start.mode) - target.potential.value(start.mode)
            if runs := held_out_runs(rows.signals, longest):
                free_run = run_error(start.model(start.mode), runs, longest.history)
    return future, free_run
