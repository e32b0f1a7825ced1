"""The one-step fit that a NARX model's refinement starts from."""

from dataclasses import replace

import numpy as np

from ...data.record import Array
from ...dynamics.loop.loop import Runs
from .laplace import inverse_root, prior_precision, retuned
from .placed import Placed
from .table import Table
from .trial import Trial

_ROUNDS = 5


def regress(trial: Trial, table: Table) -> Trial:
    """Fit a NARX model's weights to its one-step error, with the measured outputs as its states."""
    assert trial.register is not None
    loop, bank, states, used = trial.loop, trial.loop.bank, table.columns(trial.register), table.used.copy()
    for lag in range(1, max((lag for _, lag in trial.register.columns), default=0) + 1):
        used[lag:] &= table.used[:-lag]
    z = loop.seen(states, table.columns(trial.inputs))
    rows = np.flatnonzero(used & ~np.isnan(z.sum(axis=1) + states.sum(axis=1) + table.y.sum(axis=1)))
    gram = np.zeros((bank.whitening.shape[1] + loop.outputs,) * 2)
    for block in np.array_split(rows, len(rows) // 4000 + 1):
        joined = np.hstack([bank.values(z[block]) @ bank.whitening, table.y[block]])
        gram += joined.T @ joined

    # Each output's features and weights. Outputs share weights only under a coupled kernel.
    own = [
        Runs.of(links[:, k], links[:, 2]).rows
        for i in range(loop.outputs)
        for links in [bank.links[i :: loop.outputs]]
        for k in (0, 1)
    ]
    features, places = own[::2], own[1::2]
    groups = [np.arange(bank.size)] if any(block.operator.coupled for block in bank.blocks) else places
    amplitudes, variances = trial.amplitudes, np.full(loop.outputs, 1e-2)
    for _ in range(_ROUNDS):
        hessian, gradient = np.diag(prior_precision(bank, amplitudes)), np.zeros(bank.size)
        for i, (seen, place) in enumerate(zip(features, places, strict=True)):
            hessian[np.ix_(place, place)] += gram[np.ix_(seen, seen)] / variances[i]
            gradient[place] += gram[seen, i - loop.outputs] / variances[i]
        weights, doubts = _posterior(hessian, gradient, groups)
        learned = 1 - doubts * prior_precision(bank, amplitudes)
        for i, (seen, place) in enumerate(zip(features, places, strict=True)):
            columns, mix = np.append(seen, i - loop.outputs), np.append(weights[place], -1.0)
            spare = max(len(rows) - learned[place].sum() * len(groups) / loop.outputs, 1.0)
            variances[i] = max(mix @ gram[np.ix_(columns, columns)] @ mix / spare, 1e-12)
        amplitudes = retuned(bank, weights, amplitudes, doubts)
    loop = replace(loop, weights=weights)
    errors = table.y[rows] - loop.run(table.columns(trial.inputs), Runs.of(rows, 1), states[rows])[1]
    placed = Placed(rows, states[rows]), Placed(rows, errors)
    return Trial(trial.inputs, loop, amplitudes, *placed, 1, hessian, trial.register)


def _posterior(hessian: Array, gradient: Array, groups: list) -> tuple[Array, Array]:
    weights, doubts = np.empty((2, len(gradient)))
    for group in groups:
        root = inverse_root(hessian[np.ix_(group, group)])
        weights[group], doubts[group] = root.T @ (root @ gradient[group]), np.square(root).sum(axis=0)
    return weights, doubts
