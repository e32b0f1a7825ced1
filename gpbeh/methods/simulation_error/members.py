"""From a finished trial to a member of an ensemble."""

from dataclasses import replace

import numpy as np

from ...data.record import Array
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
_BASIS_ROWS = 1500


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
        _root(trial, observer, table),
        trial.amplitudes,
        usual,
        z.std(axis=0).clip(1e-3),
    )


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


def _root(trial: Trial, observer: Observer, table: Table) -> Array:
    """Return a root of the covariance.

    The data leave the basis of the states open. A short past cannot undo a change of it, so it is held.
    """
    root = inverse_root(trial.precision).T
    if trial.register is None:
        held = np.linalg.qr((_basis_changes(trial, observer, table) @ root).T)[0]
        root = root - root @ held @ held.T
    return root


def _basis_changes(trial: Trial, observer: Observer, table: Table) -> Array:
    """Return the slopes by the parameters of the filtered states' products with [x; 1], over some rows."""
    loop, order, rows = observer.noisy, trial.loop.order, slice(trial.rows[0], trial.rows[0] + _BASIS_ROWS)
    u, S, products = table.columns(trial.inputs)[rows], loop.no_slopes(None), np.zeros(1)
    for part, followed in observer.follow(u, table.y[rows], in_full=True):
        x = np.insert(followed.states[:, :order], order, 1.0, axis=1)
        for block, slopes in loop.filter_slopes(filled(u)[part], followed.states, followed.gains, S, None):
            products = products + np.tensordot(x[block].T, slopes[:, :order, loop.order :], 1)
    return np.nan_to_num(products.reshape(-1, len(trial.precision))).clip(-1e100, 1e100)
