"""A loop's state, from measured outputs."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from ...data.record import Array
from ...tensors import blocks
from ..disturbance import Disturbance
from .loop import Loop

_TRIAL_ROWS = 25


class Followed(NamedTuple):
    """The state before each row, a root of its covariance, the gains, and the whitened innovations."""

    states: Array
    roots: Array
    gains: Array
    surprises: Array
    log_spread: float


@dataclass(frozen=True, eq=False)
class Observer:
    """An extended Kalman filter on [x; the output noise and its past].

    [x⁺; y] also takes `shocks` times white noise. A run of measurements starts from whichever state of the
    `pool` explains its first rows best, with covariance `spread`·`spread`', since one wide guess can lead
    the filter to the wrong side of a nonlinearity.
    """

    loop: Loop
    disturbance: Disturbance
    shocks: Array
    pool: Array
    spread: Array

    @cached_property
    def noisy(self) -> Loop:
        """The loop with the noise among its states."""
        loop, companion = self.loop, self.disturbance.companion
        order, size = loop.order, len(companion)
        places = [order] * size
        W = np.insert(np.insert(loop.W, places, 0.0, axis=0), places, 0.0, axis=1)
        W[order:, order : order + size] = np.vstack([companion, np.eye(loop.outputs, size)])
        free = loop.free.copy()
        free[:, 1] += size * ((free[:, 0] == 0) & (free[:, 1] >= order))
        free[:, 2] += size * (free[:, 2] >= order)
        return replace(loop, order=order + size, W=W, P=np.insert(loop.P, places, 0.0, axis=1), free=free)

    def follow(
        self, u: Array, y: Array, *, in_full: bool = False, past: int = _TRIAL_ROWS
    ) -> Iterator[tuple[slice, Followed]]:
        """Filter rows with NaN at their gaps, in blocks. At most `past` rows pick the first state."""
        unknown, y = np.isnan(u), np.ascontiguousarray(y)
        u, size = filled(u), self.noisy.order
        x, root = self._first(*(each[: min(past, _TRIAL_ROWS)] for each in (u, unknown, y)))
        for rows in blocks(len(u), size * (200 if in_full else 1), cells=1 << 22):
            yield rows, self._advance(u[rows], unknown[rows], y[rows], x, root, in_full)

    def states(self, u: Array, y: Array) -> Array:
        """Return the noisy loop's state before each row."""
        return np.vstack([followed.states for _, followed in self.follow(u, y)])

    @cached_property
    def all_shocks(self) -> Array:
        """What the noisy loop's [x⁺; y] takes, times white noise."""
        order, outputs = self.loop.order, self.loop.outputs
        own = np.insert(self.shocks, [order] * (self.noisy.order - order), 0.0, axis=0)
        return np.hstack([np.eye(len(own), outputs, -order) @ self.disturbance.shock, own])

    def room(
        self, rows: int, *, in_full: bool
    ) -> tuple[tuple[Array, Array, Array, Array], tuple[Array, ...]]:
        """Return the arrays that the filter fills for so many rows, and those that it works in."""
        loop, size, count = self.noisy, self.noisy.order, rows * in_full
        results = (
            np.empty((rows, size)),
            np.empty((count, size, size)),
            np.zeros((count, size, loop.outputs)),
            np.full((rows, loop.outputs), np.nan),
        )
        kernel, G = np.empty(len(loop.bank.whitening)), np.empty((len(loop.bank.links), len(loop.P)))
        return results, (kernel, G, np.zeros((2, len(loop.W), sum(loop.P.shape) + self.all_shocks.shape[1])))

    def _first(self, u: Array, unknown: np.ndarray, y: Array) -> tuple[Array, Array]:
        root = block_diag(self.spread, self.disturbance.root)
        pool, costs = np.pad(self.pool, ((0, 0), (0, len(root) - self.loop.order))), []
        for x in pool if len(pool) > 1 else []:
            followed = self._advance(u, unknown, y, x.copy(), root.copy(), False)
            costs.append(followed.log_spread + 0.5 * np.nansum(np.square(followed.surprises.clip(-1e9, 1e9))))
        return pool[np.argmin(np.nan_to_num(costs or [0.0], nan=np.inf))].copy(), root

    def _advance(
        self, u: Array, unknown: np.ndarray, y: Array, x: Array, root: Array, in_full: bool
    ) -> Followed:
        from .recursions import extended_filter

        results, spare = self.room(len(u), in_full=in_full)
        run = self.noisy.bound(extended_filter, self.all_shocks, u, unknown, y, x, root, *results, *spare)
        return Followed(*results, run())


def filled(u: Array) -> Array:
    """Return the inputs with each gap holding the next known value, or the mean if there is none."""
    gaps = np.isnan(u)
    if not gaps.any():
        return np.ascontiguousarray(u)
    following = np.minimum.accumulate(np.where(gaps, len(u), np.arange(len(u))[:, None])[::-1])[::-1]
    return np.take_along_axis(np.pad(u, ((0, 1), (0, 0))), following, axis=0)
