"""Starts for plants whose inputs each pass through a filter and a curve of their own.

A linear model shows little of an even or a rippled curve, so these are searched for directly: one input at a
time, on what the others leave, with Laguerre filters and a row of bumps.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import block_diag, solve_discrete_lyapunov, toeplitz
from scipy.ndimage import maximum_filter1d

from ...data.lags import Layout, Times
from ...data.record import Array
from ...dynamics.laguerre import laguerre
from ...dynamics.loop.loop import free_entries
from ...kernels import Matern, Polynomial
from ...tensors import blocks
from .placed import Placed
from .starts import linear_loop, with_channel
from .table import Mask, Table
from .trial import Trial

_POLES, _STATES, _ORDER = (0.5, 0.85), 20, 4  # a branch is found with so many states, and cut to that order
_BUMPS, _ROWS_PER_BUMP = (10, 28, 70), 8
_ROWS, _SETTLING, _FORGOTTEN = 1500, 15, 1000
_STEPS, _SWEEPS = 10, 3
# The dynamics start nearly right, and short runs would let their first states take the curves' part.
_HORIZON = 48


@dataclass(frozen=True, eq=False)
class _Branch:
    """The filter with this `pole` and `mix` of its states, and a curve of so many `bumps`.

    `states` are at every row filtered; the values of the `curve`, and the `output`, at the rows searched.
    """

    pole: float
    mix: Array
    bumps: int
    states: Array
    curve: Array
    output: Array


def branches_start(table: Table, inputs: Layout, *, curve_is_last: bool) -> Trial:
    """Return a sum of one Wiener model, or one Hammerstein model, for each input. There is one output."""
    u, search = table.columns(inputs), _wiener if curve_is_last else _hammerstein
    settled = np.convolve(np.isnan(u).any(axis=1), np.ones(_SETTLING))[: len(u)] == 0
    rows = np.flatnonzero(settled & ~np.isnan(table.y[:, 0]))[:_ROWS]
    sizes = [count for count in _BUMPS[: 3 - curve_is_last] if _ROWS_PER_BUMP * count < len(rows)]
    if not sizes:
        raise ValueError("too few rows without a gap for the curves")
    # Only rows that lead up to a used one matter, and the bumps' filters would fill memory on the others.
    near = np.flatnonzero(maximum_filter1d(table.used, 2 * _FORGOTTEN + 1))
    places = np.searchsorted(near, rows)
    rest, branches = table.y[rows, 0], dict[int, _Branch]()
    for number in [*range(len(inputs))] * min(_SWEEPS, 2 * len(inputs) - 1):
        rest = rest + (branches[number].output if number in branches else 0.0)
        signal = np.nan_to_num(u[near, number])
        options = [search(signal, places, rest, pole, bumps) for pole in _POLES for bumps in sizes]
        branches[number] = options[np.argmin([_cost(rest - each.output, each.bumps) for each in options])]
        rest = rest - branches[number].output

    trial = _joined(list(branches.values()), table, inputs, near, settled[near], curve_is_last)
    loop = trial.loop
    features = loop.bank.values(loop.seen(trial.states[rows], u[rows])) @ loop.bank.whitening
    weights = [
        _ridge(features[:, first : first + count], branch.curve)
        for (first, _, count), branch in zip(loop.bank.links, branches.values(), strict=True)
    ]
    loop, amplitudes = replace(loop, weights=np.concatenate(weights)), [each.std() for each in weights]
    return replace(trial, loop=loop, amplitudes=np.clip(amplitudes, 0.01, 10), level=3 * float(rest.std()))


def _joined(
    branches: list[_Branch], table: Table, inputs: Layout, rows: Times, settled: Mask, is_last: bool
) -> Trial:
    """Return the branches side by side, with curves of zero and only each one's own entries free."""
    count, order = len(branches), _ORDER * len(branches)
    *matrices, states = zip(*map(_reduced, branches), strict=True)
    A, B, C = (block_diag(*each) for each in matrices)
    W = np.pad(A, ((0, 1), (0, count + 1)))
    if is_last:
        W[:order, order:-1] = B
        seen, entries = np.pad(C, ((0, 0), (0, count))), np.eye(order + 1)[[order] * count]
    else:
        W[order, :order] = C.sum(axis=0)
        seen, entries = np.eye(count, order + count, order), np.pad(B.T, ((0, 0), (0, 1)))
    known = Placed(rows[settled], np.hstack(states)[settled]), Placed.of(table.y)
    trial = Trial(inputs, linear_loop(W, order), np.empty(0), *known, _HORIZON, np.empty((0, 0)))
    for number, branch in enumerate(branches):
        name = f"z{number + 1}"
        kernel = Matern(name, lengthscale=20 / branch.bumps) + Polynomial(name, degree=3, lengthscale=1.5)
        trial = with_channel(trial, table, kernel, seen[[number]], entries[number], branch.bumps + _BUMPS[0])
    # Each row and column of W belongs to a branch; the output's row to all, and a fixed column to none.
    numbers, owners = np.arange(count), np.arange(order) // _ORDER
    columns = np.concatenate([owners, numbers, [count], np.full(count, -1) if is_last else numbers])
    in_P = is_last & (numbers[:, None] == columns[:-count])
    free = free_entries(np.vstack([owners[:, None] == columns, columns >= 0]), in_P)
    return replace(trial, loop=replace(trial.loop, free=free))


def _reduced(branch: _Branch) -> tuple[Array, Array, Array, Array]:
    """Return A, B, C and the states of a balanced truncation. A Laguerre chain's other Gramian is I."""
    pole, powers = branch.pole, (-branch.pole) ** np.arange(_STATES)
    A = np.tril(toeplitz(np.append(pole, (1 - pole**2) * powers[:-1])))
    B = (1 - pole**2) ** 0.5 * powers[:, None]
    kept = np.linalg.eigh(solve_discrete_lyapunov(A.T, np.outer(branch.mix, branch.mix)))[1][:, -_ORDER:]
    return kept.T @ A @ kept, kept.T @ B, branch.mix @ kept, branch.states @ kept


def _wiener(u: Array, rows: Times, y: Array, pole: float, bumps: int) -> _Branch:
    """Fit a filter and then a curve by projection pursuit, from the best of several guesses."""
    states = laguerre(u, pole, _STATES)
    x = states[rows] - states[rows].mean(axis=0)
    values, vectors = np.linalg.eigh(x.T @ x / len(x))
    white = x @ (whitening := vectors / np.sqrt(values + 1e-3 * values[-1] + 1e-300))
    curved = np.linalg.eigh(white.T * (y - y.mean()) @ white)[1].T[[0, -1]]  # principal Hessian directions
    guesses = [*(whitening @ each for each in (y @ white, *curved)), *np.eye(_STATES // 2, _STATES)]
    mix = min(guesses, key=lambda mix: _curve(x @ mix, y, bumps)[0])
    (misfit, output, slope), reach = _curve(x @ mix, y, bumps), 1.0
    for _ in range(_STEPS):
        J = slope[:, None] * x
        tried = mix + reach * _ridge(J - J.mean(axis=0), y - output)
        if (new := _curve(x @ tried, y, bumps))[0] < misfit:
            mix, (misfit, output, slope) = tried, new
        else:
            reach /= 3
    return _Branch(pole, mix, bumps, states, output, output)


def _hammerstein(u: Array, rows: Times, y: Array, pole: float, bumps: int) -> _Branch:
    """Fit a curve and then a filter by alternating least squares."""
    basis = _bumps(u, u[rows], bumps)[0]
    groups = blocks(basis.shape[1], (rows[-1] + 1) * _STATES, cells=1 << 22)  # outputs may be sparse
    banks = np.hstack([laguerre(basis[: rows[-1] + 1, each], pole, _STATES)[rows] for each in groups])
    mix = np.ones(_STATES)
    for _ in range(_STEPS // 2):
        heights = _ridge(banks @ mix, y)
        x = heights @ banks
        mix = _ridge(x, y)
    size = max(float(x.std()), 1e-12)
    curve = basis @ heights / size
    return _Branch(pole, mix * size, bumps, laguerre(curve, pole, _STATES), curve[rows], x @ mix)


def _curve(z: Array, y: Array, bumps: int) -> tuple[float, Array, Array]:
    """Regress y on bumps of z. Return the squared error, the fit and its slope."""
    basis, slopes = _bumps(z, z, bumps)
    heights = _ridge(basis, y)
    return float(np.square(y - basis @ heights).sum()), basis @ heights, slopes @ heights


def _bumps(z: Array, seen: Array, count: int) -> tuple[Array, Array]:
    """Return bell curves spread over the range that was `seen` and three powers, and their slopes."""
    width, spread = max(np.ptp(seen), 1e-12) / (count - 1), max(seen.std(), 1e-12)
    apart, x = ((z - seen.min()) / width)[:, None] - np.arange(count), (z - seen.mean()) / spread
    bells, powers = np.exp(-0.5 * np.square(apart).clip(max=100)), np.vander(x, 4, increasing=True) / 4
    slopes = bells * apart / -width, powers[:, :3] * [1, 2, 3] / spread
    return np.hstack([bells, powers[:, 1:]]), np.hstack(slopes)


def _ridge(x: Array, y: Array) -> Array:
    gram = x.T @ x
    return np.linalg.solve(gram + (1e-3 * gram.trace() / len(gram) + 1e-300) * np.eye(len(gram)), x.T @ y)


def _cost(errors: Array, bumps: int) -> float:
    """Return Akaike's criterion per row, as if three rows were worth one, since the errors are coloured."""
    return float(np.log(errors @ errors + 1e-300) + 6 * bumps / len(errors))
