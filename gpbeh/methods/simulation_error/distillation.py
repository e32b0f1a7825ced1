"""The few directions along which a GP of the full state bends, as the start of a projected model.

A linear model hides the dynamics that cancel in it, as on either side of a Wiener-Hammerstein curve, so
projections guessed from one seldom find them. A full-state GP does, but spends many weights on it.
"""

from dataclasses import replace

import numpy as np
from scipy.linalg import block_diag

from ...data.record import Array
from ...dynamics.loop.loop import Loop
from .course import Course
from .starts import FIRST_AMPLITUDE, Guess, linear_loop, whitened
from .table import Table
from .trial import Trial

_ROWS, _MEMORY, _NUDGE = 1000, 100, 1e-4
_DOUBT = 4.0  # the start counts as this much worse than its source


def distilled(full: Course, table: Table) -> tuple[Trial, list[Guess]]:
    """Return a model's best linear fit, and the channels of what that leaves, the weightiest first."""
    trial = whitened(full.best.trial)
    loop, v = trial.loop, trial.visited(table)
    v = v[~np.isnan(v.sum(axis=1))][:: max(len(v) // _ROWS, 1)]
    design, ahead = np.column_stack([v, np.ones(len(v))]), loop.stepped(v)
    linear = linear_loop(np.linalg.lstsq(design, ahead)[0].T.astype(float, "C"), loop.order)
    bends, reach = ahead - design @ linear.W.T, _reach(linear)
    slopes = np.stack([loop.stepped(v + _NUDGE * unit) - ahead for unit in np.eye(v.shape[1])], 2) / _NUDGE
    slopes -= linear.W[:, :-1]
    curves, _, mixes = np.linalg.svd(bends @ reach.T, full_matrices=False)
    guesses = [
        (
            np.linalg.svd(mix @ reach @ slopes, full_matrices=False)[2][:1],  # its active subspace
            curve @ bends / len(v) ** 0.5 / FIRST_AMPLITUDE,
        )
        for curve, mix in zip(curves.T, mixes, strict=True)
    ]
    level = max(full.best.floor, trial.level, _DOUBT * full.error)
    start = replace(trial, loop=linear, amplitudes=np.empty(0), horizon=0, level=level, whitens=False)
    return start, guesses


def _reach(linear: Loop) -> Array:
    """Return R for which |R·e| is the size of the outputs' response to an error e in [x⁺; y]."""
    A, C = np.vsplit(linear.W[:, : linear.order], [linear.order])
    responses, A = [C], A / max(linear.radius, 1.0)
    for _ in range(_MEMORY):
        responses.append(responses[-1] @ A)
    return block_diag(np.linalg.qr(np.vstack(responses), mode="r"), np.eye(linear.outputs))
