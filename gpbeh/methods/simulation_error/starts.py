"""Where fits of each family begin."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch
from scipy.linalg import eigh, rq
from torch.nn.functional import pad

from ...data.lags import Layout
from ...data.record import Array, default_names
from ...dynamics.disturbance import symmetric_root
from ...dynamics.form import register
from ...dynamics.loop.bank import Bank
from ...dynamics.loop.loop import Loop, free_entries
from ...kernels import Kernel
from ...tensors import array
from ..subspace.choice import Choice
from ..subspace.drive_fit import Noise, simulation
from .placed import Placed
from .regression import regress
from .table import Table
from .trial import Trial, typical

Guess = tuple[Array, Array]  # a projection of [x; u], and where its function enters [x⁺; y]

FIRST_AMPLITUDE = 0.2


def linear_start(table: Table, inputs: Layout, order: int, integrals: int = 0) -> Trial:
    """Return the linear subspace model of this order, in a basis where the states are white."""
    return _subspace_start(table, inputs, order, 1, integrals)[0]


def hammerstein_start(
    table: Table, inputs: Layout, order: int, kernel: Callable[[str], Kernel], centres: int, integrals: int
) -> Trial:
    """Return a model with a function of each input, on dynamics that the inputs' powers show."""
    trial, gains = _subspace_start(table, inputs, order, 3, integrals)
    for column in range(len(inputs)):
        entry = np.linalg.svd(gains[:, column :: len(inputs)])[0][:, 0] * np.linalg.norm(
            gains[:, column :: len(inputs)]
        )
        seen = np.eye(1, order + len(inputs), order + column)
        trial = with_channel(trial, table, kernel(f"z{column + 1}"), seen, entry, centres, turns=False)
    return trial


def wiener_start(table: Table, inputs: Layout, order: int, kernel: Kernel, centres: int) -> Trial:
    """Return a function of the linear filter along which the output curves most, as after a rectifier."""
    depth = int(np.clip(table.rows // (15 * len(inputs)), 4, 40))
    window = replace(
        inputs, columns=tuple((channel, lag + k) for k in range(depth) for channel, lag in inputs.columns)
    )
    past = table.columns(window)
    rows = np.flatnonzero(~np.isnan(past.sum(axis=1) + table.y[:, 0]))[:20_000]
    if len(rows) < 3 * len(window):
        raise ValueError("too few rows without a gap for the filter")
    y, u = (each - each.mean(axis=0) for each in (table.y[rows, 0], past[rows]))
    spread = u.T @ u / len(u) + 1e-3 * np.eye(len(window))
    values, vectors = eigh(u.T * y @ u / len(u), spread)  # the principal Hessian directions
    response = vectors[:, np.abs(values).argmax()]
    for _ in range(20):  # fit y to the filter's size, whose sign the last round gives
        inner = u @ response
        trough = y[np.abs(inner) <= np.quantile(np.abs(inner), 0.25)].mean()
        response = np.linalg.solve(spread, u.T @ (np.sign(inner) * np.abs(y - trough))) / len(u)
    response /= max((u @ response).std(), 1e-12)
    hidden = [
        np.column_stack([each[:, :-1], np.nan_to_num(window.everywhere(each)) @ response])
        for each in table.experiments
    ]
    trial = linear_start(Table(table.channels, hidden, table.used), inputs, order)
    W, width = trial.loop.W.copy(), trial.loop.P.shape[1] - 1
    seen, W[order] = W[order:, :width].copy(), 0.0
    trial = replace(trial, loop=replace(trial.loop, W=W), level=1.0)
    return with_channel(trial, table, kernel, seen, 3 * np.eye(order + 1)[order], centres)


def _subspace_start(
    table: Table, inputs: Layout, order: int, degree: int, integrals: int
) -> tuple[Trial, Array]:
    """Return the linear part of a model on the inputs' powers, and [B; D] of all the powers."""
    series = table.series(inputs)
    if degree > 1:
        powers = torch.cat([series.u.clamp(-3, 3) ** k for k in range(2, degree + 1)], 1)
        series = replace(
            series, u=torch.cat([series.u, (powers - powers.mean(0)) / (powers.std(0) + 0.1)], 1)
        )
    choice, part = Choice(series.y.shape[1], None, order, lambda: None, horizons=2), series.part(10_000, 10)
    if part.count(5) < 0.1 * part.driven.sum():
        part = part.bridged()
    part.require_windows(choice.least_horizon, 4 * choice.least_horizon)
    dynamics, errors = choice.best(part, part.u)
    drive, found, errors = simulation(dynamics, series, Noise.of(errors), series.u)
    # The filter's first few states after each start are wild guesses.
    known = np.asarray(~np.isnan(errors.values).all(axis=1))
    settled = known & (np.convolve(~series.driven, np.ones(2 * order + 2))[: len(table)] == 0)
    rows = np.flatnonzero(settled if settled.sum() > 5 * order else known)
    placed = Placed(rows, array(found)[rows]), Placed.of(errors.values)
    W = np.hstack([np.vstack([dynamics.A, dynamics.C]), drive[:, : len(inputs)], drive[:, -1:]])
    loop = replace(linear_loop(W, order), W=np.hstack([W, drive[:, :-1]]))
    level = typical(Noise.of(errors).effective)
    trial = whitened(Trial(inputs, loop, np.empty(0), *placed, 0, np.empty((0, 0)), level=level))
    trial = _integrating(trial, integrals) if integrals else trial
    W, gains = np.hsplit(trial.loop.W, [W.shape[1]])  # the gains rode along to change their basis
    return replace(trial, loop=replace(trial.loop, W=W.copy())), gains


def linear_loop(W: Array, order: int) -> Loop:
    """Return the loop [x⁺; y] = W·[x; u; 1], with every entry free."""
    P, bank = np.empty((0, W.shape[1])), Bank.of([], _layout(1, 1))
    return Loop(order, W, P, free_entries(np.ones(W.shape, bool), P > 0), bank, np.empty(0))


def whitened(trial: Trial) -> Trial:
    """Return the same model in a basis where its states have zero mean and unit covariance."""
    mean, root = trial.spread
    root = root + 1e-4 * np.abs(root).max() * np.eye(len(root))
    return _in_basis(trial, mean, rq(root)[0] if trial.integrals else root)  # a triangle keeps them apart


def _integrating(trial: Trial, count: int) -> Trial:
    """Return a linear model with the `count` directions that decay least made pure sums."""
    order = trial.loop.order
    decay = np.linalg.lstsq(symmetric_root(trial.steps), trial.loop.W[:order, :order] - np.eye(order))[0]
    turned = _in_basis(trial, np.zeros(order), np.linalg.svd(decay)[2][::-1].T)
    return whitened(_pinned(replace(turned, integrals=count)))


def _pinned(trial: Trial) -> Trial:
    """Return the trial with its `integrals` held to poles of exactly 1, and hidden from g."""
    loop, count, W, P = trial.loop, trial.integrals, trial.loop.W.copy(), trial.loop.P.copy()
    W[: loop.order, :count], P[:, :count] = np.eye(loop.order, count), 0.0
    matrix, row, column = loop.free.T
    free = loop.free[(column >= count) | ((matrix == 0) & (row >= loop.order))]
    return replace(trial, loop=replace(loop, W=W, P=P, free=free))


def _in_basis(trial: Trial, mean: Array, root: Array) -> Trial:
    """Return the same model with states x' for which x = `mean` + `root`·x'."""
    loop, order = trial.loop, trial.loop.order
    inverse, width = np.linalg.inv(root), loop.P.shape[1]
    back = np.eye(loop.W.shape[1])
    back[:order, :order], back[:order, width - 1] = root, mean
    W = loop.W @ back
    W[:order, width - 1] -= mean
    W[:order] = inverse @ W[:order]
    loop = replace(loop, W=W, P=loop.P @ back[:width, :width])
    states = replace(trial.states, values=(trial.states.values - mean) @ inverse.T)
    return _pinned(replace(trial, loop=loop, states=states))


def on_full_state(linear: Trial, table: Table, kernel: Kernel, centres: int) -> Trial:
    """Add to each state and output its own function of all states and inputs, at first zero."""
    trial = whitened(linear)
    loop, width = trial.loop, trial.loop.P.shape[1]
    sizes = np.append(np.sqrt(trial.steps.diagonal()).clip(1e-4, 1.0), np.ones(loop.outputs))
    W, P = np.hstack([loop.W, np.diag(sizes)]), np.eye(width - 1, width)[trial.integrals :]
    free = free_entries(np.broadcast_to(np.arange(W.shape[1]) < width, W.shape), P > 0)
    bank = Bank.of([kernel], _layout(len(P), len(W)))
    loop = Loop(loop.order, W, P, free, bank, np.empty(0))
    return _pinned(replace(trial, loop=loop, amplitudes=np.full(len(W), FIRST_AMPLITUDE))).grown(
        table, centres
    )


def with_channel(
    trial: Trial, table: Table, kernel: Kernel, seen: Array, entry: Array, centres: int, *, turns: bool = True
) -> Trial:
    """Add a function, at first zero, of the projection `seen`·[x; u]. It enters [x⁺; y] along `entry`.

    The `kernel` must name the new rows of z. The projection is learned if it `turns`.
    """
    loop, v = trial.loop, trial.visited(table)
    seen = seen * (np.arange(v.shape[1]) >= trial.integrals)
    z = (v @ seen.T)[~np.isnan(v.sum(axis=1))]
    seen = np.column_stack([seen, -z.mean(axis=0)]) / z.std(axis=0).clip(1e-12)[:, None]
    W, P = np.column_stack([loop.W, entry]), np.vstack([loop.P, seen])
    layout = _layout(len(P), 1)
    kept = (replace(block, centres=pad(block.centres, (0, len(seen)))) for block in loop.bank.blocks)
    bank = Bank((*loop.bank.kernels, kernel), layout, (*kept, *Bank.of([kernel], layout).blocks))
    moving = np.zeros(P.shape, bool)
    moving[len(loop.P) :, :-1] = turns
    moving[tuple(loop.free[loop.free[:, 0] == 1, 1:].T)] = True
    loop = Loop(loop.order, W, P, free_entries(np.ones(W.shape, bool), moving), bank, loop.weights)
    amplitudes = np.append(trial.amplitudes, FIRST_AMPLITUDE)
    return _pinned(replace(trial, loop=loop, amplitudes=amplitudes)).grown(table, centres)


def channel_guesses(trial: Trial, count: int, random: np.random.Generator) -> list[Guess]:
    """Return a sensor, a spring and friction at an output, then random ones.

    A model with integrals cannot see its output, and gets an actuator, friction and the rate's own curve.
    """
    loop, order = trial.loop, trial.loop.order
    inputs, outputs = len(trial.inputs), loop.outputs
    linear, steps = loop.W[:, : order + inputs], symmetric_root(trial.steps)
    guesses = []
    for number in range(count):
        output, force = (
            random.integers(outputs),
            linear[:, order:] @ random.standard_normal(inputs) / inputs**0.5,
        )
        sensor = linear[order + output]
        speed = sensor[:order] @ (linear[:order] - np.eye(order, order + inputs))
        anywhere = np.append(random.standard_normal(order), 0.3 * random.standard_normal(inputs))
        anyhow = np.append(steps @ random.standard_normal(order) / order**0.5, np.zeros(outputs))
        typical = [(sensor, np.eye(len(linear))[order + output]), (sensor, force), (speed, force)]
        if trial.integrals:
            column = order + random.integers(inputs)
            typical = [(np.eye(order + inputs)[column], linear[:, column]), (speed, force), (speed, anyhow)]
        seen, entry = typical[number] if number < len(typical) else (anywhere, anyhow)
        guesses.append((seen[None], entry))
    return guesses


def with_state(trial: Trial, table: Table, random: np.random.Generator) -> Trial:
    """Add a state that filters a random mix of all else, and at first has no effect."""
    from scipy.signal import lfilter

    loop, order = trial.loop, trial.loop.order
    pole, mix = (
        float(np.abs(np.linalg.eigvals(loop.W[:order, :order])).mean()) * random.uniform(0.5, 1.0),
        random.standard_normal(loop.P.shape[1] - 1),
    )
    pole, mix[: trial.integrals] = min(pole, 0.98), 0.0
    v = np.hstack([trial.states[np.arange(len(table))], table.columns(trial.inputs)])
    state = np.where(np.isnan(v.sum(axis=1)), np.nan, lfilter([0, 1], [1, -pole], np.nan_to_num(v @ mix)))
    size = np.nanstd(state)
    row = np.insert(np.pad(mix / size, (0, loop.W.shape[1] - len(mix))), order, pole)
    W, P = (
        np.insert(np.insert(loop.W, order, 0.0, axis=1), order, row, axis=0),
        np.insert(loop.P, order, 0.0, axis=1),
    )
    moving = np.zeros(P.shape, bool)
    moving[loop.free[loop.free[:, 0] == 1, 1], :-1] = True
    loop = replace(loop, order=order + 1, W=W, P=P, free=free_entries(np.ones(W.shape, bool), moving))
    states = Placed.of(np.column_stack([v[:, :order], state / size]))
    return whitened(replace(trial, loop=loop, states=states))


def narx_start(table: Table, layout: Layout, kernels: Sequence[Kernel], centres: int) -> Trial:
    """Return the one-step fit of y = Σ g(lagged signals), with a function of each of the `kernels`."""
    count, names = len(layout.u_names), (layout.u_names, layout.y_names)
    inputs = Layout(*names, tuple(column for column in layout.columns if column[0] < count))
    held = Layout(*names, tuple(column for column in register(layout).columns if column[0] >= count))
    places, outputs = [*held.columns, *inputs.columns], len(layout.y_names)
    width = len(places) + 1
    P, W = (
        np.eye(width)[[places.index(column) for column in layout.columns]],
        np.zeros((len(held) + outputs, width + len(kernels) * outputs)),
    )
    for row, (channel, lag) in enumerate([*held.columns, *((count + i, 1) for i in range(outputs))]):
        if lag > 1:
            W[row, places.index((channel, lag - 1))] = 1.0
        else:
            W[row, width + channel - count :: outputs] = 1.0
    loop = Loop(len(held), W, P, free_entries(W > 1, P > 1), Bank.of(kernels, layout), np.empty(0))
    whole = np.flatnonzero(table.used & ~np.isnan(table.columns(layout).sum(axis=1)))
    trial = Trial(
        inputs,
        loop,
        np.ones(len(kernels) * outputs),
        Placed(whole, table.columns(held)[whole]),
        Placed(whole, table.y[whole]),
        1,
        np.empty((0, 0)),
        held,
    )
    return regress(trial.grown(table, centres), table)


def _layout(columns: int, outputs: int) -> Layout:
    return Layout.of(0, default_names("z", columns), default_names("g", outputs))
