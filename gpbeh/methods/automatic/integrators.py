"""Whether a plant integrates, as a tank's level or a motor's angle does."""

import numpy as np

from ...data.lags import Layout
from ..simulation_error.checks import apart
from ..simulation_error.course import EASING, next_horizon
from ..simulation_error.shooting import descend
from ..simulation_error.starts import linear_start
from ..simulation_error.table import Table
from ..simulation_error.trial import Trial

UNSTABLE = 1.005  # fits to an integrator leave its pole nearer to 1 than this

_SHARE_OF_RECORD, _LEAST_STEPS = 8, 100  # over fewer, any slow plant looks like an integrator
_MOST_STEPS = 800  # over more, a linear model follows friction best with a leak
_RETAINED = 0.35  # of a pulse response's peak
_ITERATIONS, _USELESS = 10, 0.8
_SETTLED, _MOST_SETTLING = 0.2, 400


def count_integrators(table: Table, inputs: Layout) -> int:
    """Return how many modes of a small linear model outlast a pulse for long."""
    order = len(inputs.y_names) + 1
    steps = _long(table, inputs)
    try:
        trial = linear_start(table, inputs, order)
        while trial.horizon < 2 * steps:
            trial = descend(trial, table, next_horizon(trial.horizon), _ITERATIONS, trial.level / EASING)
    except ValueError, RuntimeError:  # too few rows, or a factorisation failed
        return 0
    if trial.loop.radius > UNSTABLE:
        return 0
    (A, B), (C, _) = (np.hsplit(part[:, :-1], [order]) for part in np.vsplit(trial.loop.W, [order]))
    sizes = np.array([np.linalg.norm(C @ (B := A @ B if step else B), axis=1) for step in range(steps + 1)])
    remembers = (sizes[steps // 2 :].min(axis=0) > _RETAINED * sizes.max(axis=0)) & (trial.noise < _USELESS)
    poles = np.linalg.eigvals(A)
    return int(min(remembers.sum(), (np.abs(poles - 1) * steps < 3).sum()))


def only_integrates(trial: Trial, table: Table) -> bool:
    """Whether it has exact integrators, and no other slow state with which to mimic a leak."""
    if not trial.integrals:
        return False
    steps = min(2 * _long(table, trial.inputs), _MOST_SETTLING)
    gaps = np.linalg.norm(apart(trial, table, steps + 1, 1.0)[0][:, trial.integrals :], axis=1)
    return bool(gaps[-1] <= _SETTLED * gaps.max())


def _long(table: Table, inputs: Layout) -> int:
    return int(np.clip(table.spans(inputs)[1].max(initial=0) // _SHARE_OF_RECORD, _LEAST_STEPS, _MOST_STEPS))
