"""From a finished trial to a member of an ensemble."""

from dataclasses import replace

import numpy as np

from ...dynamics.disturbance import Disturbance
from ...dynamics.loop.loop import Runs
from ...dynamics.loop.member import Member
from ...dynamics.loop.observer import Observer, filled
from .checks import Check
from .laplace import inverse_root
from .table import Table
from .trial import Trial, rms

_DRIFTS = (0.0, 0.1, 0.5, 3.0, 30.0)
_FILTERED_ROWS, _STEPS, _STARTS = 400, 32, 60
_RANK = 160


def member_of(label: str, trial: Trial, table: Table, drift: float) -> Member:
    """Return the member, with a filter of this `drift` whose spread matches its errors on the table."""
    bank, z, observer = trial.loop.bank, trial.z(table)[:1000], trial.observer(drift)
    rows = slice(trial.rows[0], trial.rows[0] + _FILTERED_ROWS)
    surprises = np.vstack(
        [each.surprises for _, each in observer.follow(table.columns(trial.inputs)[rows], table.y[rows])]
    )
    size, noise = float(np.clip(rms(surprises).mean(), 1e-3, 10.0)), observer.disturbance
    noise = Disturbance(noise.memory, size * noise.shock, size**2 * noise.covariance)
    observer = replace(observer, disturbance=noise, shocks=size * observer.shocks)
    usual = np.quantile(bank.missed(z, bank.values(z) @ bank.whitening), 0.9, axis=0)
    return Member(
        label,
        trial.inputs,
        observer,
        _root(trial.precision),
        trial.amplitudes,
        usual,
        z.std(axis=0).clip(1e-3),
    )


def tempered(member: Member, check: Check, error: float) -> Member:
    """Return the member with a posterior spread no wider than its held-out `error`.

    The Laplace posterior counts coloured errors as few rows, and can then be hundreds of times too wide.
    """
    stretch = check.stretches[0]
    _, deviations = member.runs(
        stretch.signals, np.array([stretch.lead]), stretch.rows, stretch.rows, 8, np.random.default_rng(0)
    )
    spread = np.median(np.sqrt(np.square(deviations).mean(axis=(0, 3))))
    return replace(member, trust=float(min(error / max(spread, 1e-300), 1.0)))


def best_drift(trial: Trial, check: Check) -> float:
    """Return how much the filter should let measurements move the state, to predict near and far alike."""
    drifts = _DRIFTS if trial.horizon > 1 and trial.loop.order else _DRIFTS[:1]
    return min(drifts, key=lambda drift: _cost(trial, trial.observer(drift), check))


def _cost(trial: Trial, observer: Observer, check: Check) -> float:
    stretch, outputs = check.stretches[0], check.table.channels.outputs
    stretch = replace(stretch, signals=stretch.signals[: stretch.lead + _FILTERED_ROWS])
    u, y, steps = (
        trial.inputs.everywhere(stretch.signals),
        stretch.signals[:, outputs],
        min(_STEPS, -(-stretch.rows // 2)),
    )
    runs = Runs.of(starts := stretch.starts(_STARTS, steps), steps)
    errors = (y[runs.rows] - observer.noisy.run(filled(u), runs, observer.states(u, y)[starts])[1]).reshape(
        len(starts), steps, -1
    )
    return float(np.log([rms(errors[:, :end].reshape(-1, y.shape[1])) for end in (1, 4, steps)]).sum())


def _root(precision: np.ndarray) -> np.ndarray:
    """Return a root of the covariance; for many parameters, a fixed random sketch of one."""
    root = inverse_root(precision).T
    if len(root) <= _RANK:
        return root
    return root @ np.random.default_rng(0).standard_normal((len(root), _RANK)) / _RANK**0.5
