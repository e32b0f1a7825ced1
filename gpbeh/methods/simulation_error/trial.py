"""A loop on its way to being fitted."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ...data.lags import Layout, Times
from ...data.record import Array
from ...dynamics.disturbance import Disturbance, symmetric_root
from ...dynamics.loop.loop import Loop
from ...dynamics.loop.observer import Observer
from .placed import Placed
from .table import Table

LEAST_NOISE = 1e-10

_POOL, _NOISE_STATES, _SAMPLE, _SEARCHED = 8, 4, 5000, 100_000
_START_RADIUS = 0.999


@dataclass(frozen=True, eq=False)
class Trial:
    """A loop that reads the lagged `inputs` of a table.

    Attributes
    ----------
    amplitudes : (q,) array
        The prior's standard deviation of the weights of each output of g.
    states, errors : Placed
        At the table's rows where the fit has been.
    horizon : int
        The length of the runs that it was fitted to; 1 for a one-step regression.
    precision : array
        The Laplace precision of the loop's parameters.
    register : Layout or None
        The past outputs that the states are, in a NARX model.
    level : float
        The white noise that its errors counted as.
    whitens : bool
        Whether its errors pass a `Prefilter`.
    is_held_stable : bool
        Whether the poles of linear dynamics must stay within the unit circle.
    integrals : int
        So many first states are pure sums, which only the outputs read.
    """

    inputs: Layout
    loop: Loop
    amplitudes: Array
    states: Placed
    errors: Placed
    horizon: int
    precision: Array
    register: Layout | None = None
    level: float = 1.0
    whitens: bool = False
    is_held_stable: bool = False
    integrals: int = 0

    @cached_property
    def rows(self) -> Times:
        """Some of the rows where the state is known, spread over them all."""
        return self._known(_SAMPLE).copy()

    @cached_property
    def spread(self) -> tuple[Array, Array]:
        """The mean of the states and a root of their covariance."""
        states = self.states[self.rows]
        mean = states.mean(axis=0)
        root = symmetric_root((states - mean).T @ (states - mean) / len(states))
        return mean, root + 1e-4 * np.eye(len(root))

    @cached_property
    def steps(self) -> Array:
        """The second moments of the states' change in one sample."""
        steps = self.states[self.rows[:-1] + 1] - self.states[self.rows[:-1]]
        steps = steps[~np.isnan(steps.sum(axis=1))]
        return steps.T @ steps / max(len(steps), 1)

    @cached_property
    def noise(self) -> Array:
        """Each output's root mean square error."""
        return rms(self.errors.values)

    def visited(self, table: Table) -> Array:
        """Return [x; u] at its `rows`."""
        return np.hstack([self.states[self.rows], table.columns(self.inputs)[self.rows]])

    def z(self, table: Table, count: int = _SAMPLE) -> Array:
        """Return what g sees, at about so many rows."""
        rows = self._known(count)
        z = self.loop.seen(self.states[rows], table.columns(self.inputs)[rows])
        return z[~np.isnan(z.sum(axis=1))]

    def grown(self, table: Table, centres: int) -> Trial:
        """Return the same function with up to so many centres for each kernel, where it has been."""
        bank, weights = self.loop.bank.grown(self.z(table, _SEARCHED), centres, self.loop.weights)
        return replace(self, loop=replace(self.loop, bank=bank, weights=weights))

    def held_stable(self) -> Trial:
        """Return a start whose poles are within the unit circle, and must stay there."""
        W, order = self.loop.W.copy(), self.loop.order
        W[:order, :order] /= max(self.loop.radius / _START_RADIUS, 1.0)
        return replace(self, loop=replace(self.loop, W=W), is_held_stable=True)

    def observer(self, drift: float | None = None) -> Observer:
        """Return a filter whose states take `drift` times the noise's one-step shock at every step."""
        loop, (mean, root) = self.loop, self.spread
        pool = self.states[self.rows[np.linspace(0, len(self.rows) - 1, _POOL).astype(int)]]
        if self.horizon == 1:  # the errors are the loop's own noise, and the sensors have none
            shocks = loop.entries[:, : loop.outputs] @ self.disturbance.shock
            return Observer(loop, Disturbance.white(1e-6 * self.noise**2), shocks, mean[None], root)
        size = (0.1 if drift is None else drift) * self.disturbance.shock
        if self.register is not None:
            shocks = loop.entries[:, : loop.outputs] @ size
        else:
            shape = symmetric_root(self.steps)
            shape *= np.linalg.norm(size) / max(
                np.linalg.norm(loop.W[loop.order :, : loop.order] @ shape), 0.1 * np.linalg.norm(shape), 1e-30
            )
            shocks = np.pad(shape, ((0, loop.outputs), (0, 0)))
        return Observer(loop, self.disturbance, shocks, mean[None] if loop.bank.is_affine else pool, root)

    @cached_property
    def disturbance(self) -> Disturbance:
        """Noise like its errors."""
        known = self._scored[: 4 * _SAMPLE]
        errors = self.errors[np.arange(known[0], known[-1] + 1)]
        return Disturbance.like(errors, self.noise**2, max(_NOISE_STATES // self.loop.outputs, 1))

    def everywhere(self, table: Table, starts: Times) -> Array:
        """Return the states at rows `starts`, from the filter where the fit has not been."""
        states = self.states[starts]
        if (unknown := np.isnan(states.sum(axis=1))).any():
            states[unknown] = table.filtered(self.observer(1.0), self.inputs, starts[unknown])
        return states

    @property
    def _scored(self) -> Times:
        return self.errors.rows[~np.isnan(self.errors.values).all(axis=1)]

    def _known(self, count: int) -> Times:
        rows = self._scored
        rows = rows[~np.isnan(self.states[rows].sum(axis=1))]
        if len(rows) < 3:
            raise ValueError("too few rows without a gap for these lags; give more data or a shorter lag")
        return rows[:: max(len(rows) // count, 1)]


def rms(errors: Array) -> Array:
    """Return each column's root mean square, leaving out NaN."""
    seen = ~np.isnan(errors)
    squares = [
        np.square(column[own]).sum() / max(own.sum(), 1) for column, own in zip(errors.T, seen.T, strict=True)
    ]
    return np.sqrt(squares).clip(LEAST_NOISE)


def typical(values: list[float] | Array) -> float:
    """Return the geometric mean, or NaN of nothing."""
    return float(np.exp(np.mean(np.log(values)))) if len(values) else np.nan
