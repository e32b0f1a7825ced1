"""A linear system with kernel features in its loop, and runs of it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...data.lags import Times
from ...data.record import Array
from ...tensors import blocks
from .bank import Bank

_CHUNK_CELLS = 1 << 17


@dataclass(frozen=True, eq=False)
class Runs:
    """Row numbers of several runs end to end, and the run of each."""

    rows: Times
    run: Times

    @classmethod
    def of(cls, starts: Times, lengths: Times | int) -> Runs:
        """Return runs of these `lengths`."""
        lengths = np.broadcast_to(lengths, len(starts))
        run = np.repeat(np.arange(len(starts)), lengths)
        return cls(np.arange(len(run)) + (starts - lengths.cumsum() + lengths)[run], run)

    def __len__(self) -> int:
        return len(self.rows)


@dataclass(frozen=True, eq=False)
class Loop:
    """[x⁺; y] = W·[v; g(P·v)], with v = [x; u; 1] and g the `bank`'s features times `weights`.

    Its parameters are the `free` entries of W and P, listed as (0, i, j) and (1, i, j), and then the weights.
    """

    order: int
    W: Array
    P: Array
    free: NDArray[np.int64]
    bank: Bank
    weights: Array

    @property
    def outputs(self) -> int:
        """p."""
        return len(self.W) - self.order

    @property
    def entries(self) -> Array:
        """Where each output of g enters [x⁺; y]."""
        return self.W[:, self.P.shape[1] :]

    @property
    def radius(self) -> float:
        """The size of the linear part's largest pole."""
        return self.radius_after(0)

    def radius_after(self, states: int) -> float:
        """Return the `radius` without the first few `states`."""
        own = slice(states, self.order)
        return float(np.abs(np.linalg.eigvals(self.W[own, own])).max(initial=0.0))

    @property
    def has_feedback(self) -> bool:
        """Whether a function of the states acts on the states, so that `radius` does not tell stability."""
        reads, acts = self.P[:, : self.order].any(axis=1), self.entries[: self.order].any(axis=0)
        return bool((reads & acts).any() if reads.shape == acts.shape else reads.any() and acts.any())

    @property
    def parameters(self) -> Array:
        """The free entries and the weights."""
        _, rows, columns = self.free.T
        cut = len(rows) - self.free[:, 0].sum()
        return np.concatenate(
            [self.W[rows[:cut], columns[:cut]], self.P[rows[cut:], columns[cut:]], self.weights]
        )

    def at(self, parameters: Array) -> Loop:
        """Return the loop with other parameters."""
        (_, rows, columns), W, P = self.free.T, self.W.copy(), self.P.copy()
        cut = len(rows) - self.free[:, 0].sum()
        W[rows[:cut], columns[:cut]], P[rows[cut:], columns[cut:]] = (
            parameters[:cut],
            parameters[cut : len(rows)],
        )
        return replace(self, W=W, P=P, weights=parameters[len(rows) :])

    def seen(self, states: Array, u: Array) -> Array:
        """Return z at these states and inputs."""
        return np.hstack([states, u]) @ self.P[:, :-1].T + self.P[:, -1]

    def stepped(self, v: Array) -> Array:
        """Return [x⁺; y] for each row [x; u]."""
        g = self.bank.values(self.seen(v[:, : self.order], v[:, self.order :])) @ self._dual.T
        return np.column_stack([v, np.ones(len(v)), g]) @ self.W.T

    def run(self, u: Array, runs: Runs, starts: Array) -> tuple[Array, Array]:
        """Return the states and outputs at every row of `runs`, each begun in its row of `starts`."""
        states, y = np.empty((len(runs), self.order)), np.empty((len(runs), self.outputs))
        for rows, V, _, _, own in self._traces(u, runs, starts, self.W.shape[1], slopes=False):
            states[rows], y[rows] = V[:, : self.order], own
        return states, y

    def slopes(
        self, u: Array, runs: Runs, starts: Array, extra: Any = None
    ) -> Iterator[tuple[slice, Array, Array]]:
        """Yield blocks of rows, their outputs and ∂y by [first state, parameters], ``(rows, p, columns)``.

        One spare column follows. `extra`, with its own `links`, maps z and ψ to more features of zero weight.
        """
        S = self.no_slopes(extra)
        for rows, V, K, G, y in self._traces(u, runs, starts, (S.shape[2] + 1) * self.outputs, slopes=True):
            yield (
                rows,
                y,
                self._carried(S, V, K, G, runs.run[rows], _before(runs, rows), np.empty((0, 0, 0)), extra)[0],
            )

    def filter_slopes(
        self, u: Array, states: Array, gains: Array, S: Array, extra: Any
    ) -> Iterator[tuple[slice, Array]]:
        """Yield blocks of rows with the slopes of a filter's `states`, carrying on from `S`."""
        each_row = Runs(np.arange(len(states)), np.arange(len(states)))
        for rows, V, K, G, _ in self._traces(u, each_row, states, S[0].size, slopes=True):
            yield (
                rows,
                self._carried(S, V, K, G, np.zeros(rows.stop - rows.start, np.intp), 0, gains[rows], extra)[
                    1
                ],
            )

    def no_slopes(self, extra: Any) -> Array:
        """Return the slopes of a state that nothing has moved yet."""
        links = self.bank.links if extra is None else extra.links
        return np.zeros(
            (2, self.order, self.order + len(self.free) + int(links[:, 1:].sum(axis=1).max(initial=0)))
        )

    def _carried(
        self, S: Array, V: Array, K: Array, G: Array, run: Times, before: int, gains: Array, extra: Any
    ) -> tuple[Array, Array]:
        from .recursions import sensitivities

        links, features = self.bank.links, K @ self.bank.whitening
        if extra is not None:
            links, features = extra.links, extra(V[:, : self.P.shape[1]] @ self.P.T, features)
        J, kept = np.empty((len(V), self.outputs, S.shape[2] + 1)), np.empty((len(gains), *S.shape[1:]))
        work = np.empty((len(self.W), sum(self.P.shape)))
        sensitivities(self.W, self.P, self.free, links, V, features, G, run, before, S, J, gains, kept, work)
        return J, kept

    def bound(self, recursion: Any, *arguments: Any) -> Callable[[], Any]:
        """Return a call of a recursion on this loop, compiled if its kernels allow."""
        scratch = np.zeros((7, max(len(self.bank.whitening), *self.W.shape, len(self.P))))
        function = recursion if self.bank.is_compiled else recursion.py_func
        return partial(function, self.W, self.P, self.bank.source, self._dual, *arguments, scratch)

    @cached_property
    def _dual(self) -> Array:
        return self.bank.dual(self.weights)

    def _traces(
        self, u: Array, runs: Runs, starts: Array, width: int, *, slopes: bool
    ) -> Iterator[tuple[slice, Array, Array, Array, Array]]:
        from .recursions import trace

        x, starts = np.zeros(self.order), np.ascontiguousarray(starts)
        for rows in blocks(len(runs), min(width, _CHUNK_CELLS // 256), _CHUNK_CELLS):
            count = rows.stop - rows.start
            V, y, kept = (
                np.empty((count, self.W.shape[1])),
                np.empty((count, self.outputs)),
                count if slopes else 1,
            )
            K, G = (
                np.empty((kept, len(self.bank.whitening))),
                np.empty((kept, len(self.bank.links) * slopes, len(self.P))),
            )
            self.bound(
                trace, u, runs.rows[rows], runs.run[rows], starts, x, _before(runs, rows), V, K, G, y
            )()
            yield rows, V, K, G, y


def free_entries(W: NDArray[np.bool_], P: NDArray[np.bool_]) -> NDArray[np.int64]:
    """Return a loop's `free` from masks of its matrices."""
    return np.ascontiguousarray(
        np.vstack([np.insert(np.argwhere(mask), 0, k, axis=1) for k, mask in enumerate((W, P))]), np.int64
    )


def _before(runs: Runs, rows: slice) -> int:
    return int(runs.run[rows.start - 1]) if rows.start else -1
