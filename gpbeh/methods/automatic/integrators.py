"""Whether a plant integrates, as a tank's level or a motor's angle does."""

from dataclasses import replace

import numpy as np

from ...data.lags import Layout
from ...dynamics.loop.loop import Runs
from ...dynamics.loop.observer import filled
from ..simulation_error.checks import apart
from ..simulation_error.course import EASING, next_horizon
from ..simulation_error.shooting import descend
from ..simulation_error.starts import channel_guesses, linear_start, with_channel
from ..simulation_error.table import Table
from ..simulation_error.trial import Trial
from .contest import curve
from .plan import LONG

UNSTABLE = 1.005  # fits to an integrator leave its pole nearer to 1 than this

_SHARE_OF_RECORD, _LEAST_STEPS = 8, 100  # over fewer, any slow plant looks like an integrator
_MOST_STEPS = 800  # over more, a linear model follows friction best with a leak
_RETAINED = 0.35  # of a pulse response's peak
_SHIFT, _PLACES, _KEPT = 0.2, 15, (0.5, 8.0)
_SLOW, _FRICTION_ROWS, _KNOTS = 20, 8000, 32
_ITERATIONS, _USELESS = 10, 0.8
_SETTLED, _MOST_SETTLING = 0.2, 400


def count_integrators(table: Table, inputs: Layout) -> int:
    """Return how many modes of a small model outlast a pulse for long."""
    steps = _long(table, inputs)
    try:
        trial = first = _longer(linear_start(table, inputs, len(inputs.y_names) + 1), table)
        while trial.horizon < 2 * steps:
            trial = _longer(trial, table)
        if trial.loop.radius > UNSTABLE:
            return 0
        count = min(_remembering(trial, steps), _poles_near_one(trial, 3 / steps))
        if count or table.rows <= LONG or trial.loop.outputs > 1 or not _poles_near_one(first, _SLOW / steps):
            return count
        return int(_keeps_a_shift(_with_friction(first, table.at_most(_FRICTION_ROWS)), table, steps))
    except ValueError, RuntimeError:  # too few rows, or a factorisation failed
        return 0


def only_integrates(trial: Trial, table: Table) -> bool:
    """Whether it has exact integrators, and no other slow state with which to mimic a leak."""
    if not trial.integrals:
        return False
    steps = min(2 * _long(table, trial.inputs), _MOST_SETTLING)
    gaps = np.linalg.norm(apart(trial, table, steps + 1, 1.0)[0][:, trial.integrals :], axis=1)
    return bool(gaps[-1] <= _SETTLED * gaps.max())


def _long(table: Table, inputs: Layout) -> int:
    return int(np.clip(table.spans(inputs)[1].max(initial=0) // _SHARE_OF_RECORD, _LEAST_STEPS, _MOST_STEPS))


def _longer(trial: Trial, table: Table) -> Trial:
    return descend(trial, table, next_horizon(trial.horizon), _ITERATIONS, trial.level / EASING)


def _with_friction(linear: Trial, table: Table) -> Trial:
    """Add a function of the output's rate. Without one, a model follows dry friction with a leak."""
    friction = channel_guesses(linear, 3, np.random.default_rng(0))[2]
    trial = with_channel(replace(linear, horizon=0), table, curve("z1"), *friction, _KNOTS)
    return _longer(_longer(trial, table), table)


def _remembering(linear: Trial, steps: int) -> int:
    """Return how many outputs keep much of their response to a pulse."""
    order = linear.loop.order
    (A, B), (C, _) = (np.hsplit(part[:, :-1], [order]) for part in np.vsplit(linear.loop.W, [order]))
    sizes = np.array([np.linalg.norm(C @ (B := A @ B if step else B), axis=1) for step in range(steps + 1)])
    retains = sizes[steps // 2 :].min(axis=0) > _RETAINED * sizes.max(axis=0)
    return int((retains & (linear.noise < _USELESS)).sum())


def _keeps_a_shift(trial: Trial, table: Table, steps: int) -> bool:
    """Whether a shift of the state that moves least neither fades nor explodes, in most places."""
    rows = trial.rows[trial.rows <= max(len(table) - steps, trial.rows[0])]
    rows = rows[np.linspace(0, len(rows) - 1, _PLACES).astype(int)]
    u, runs = filled(table.columns(trial.inputs)), Runs.of(rows.clip(max=len(table) - steps), steps)
    shift, states = _SHIFT * np.linalg.eigh(trial.steps)[1][:, 0], trial.states[rows]
    gaps = trial.loop.run(u, runs, states + shift)[1] - trial.loop.run(u, runs, states)[1]
    gaps = np.abs(gaps).reshape(_PLACES, steps)
    kept = np.median(gaps[:, -1] / gaps[:, : steps // 10].mean(axis=1).clip(1e-300))
    return bool(_KEPT[0] < kept < _KEPT[1] and trial.noise.max() < _USELESS)


def _poles_near_one(trial: Trial, distance: float) -> int:
    order = trial.loop.order
    return int((np.abs(np.linalg.eigvals(trial.loop.W[:order, :order]) - 1) < distance).sum())
