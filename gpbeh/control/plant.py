"""One member of a model as a state-space plant with exact derivatives, in the model's scaled units."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..data.channels import Channels
from ..data.record import Array
from ..dynamics.loop.recursions import trace

# From rows of [x; u] to posterior draws of the error of [x⁺; y], ``(rows, n + p, draws)``.
Deviations = Callable[[Array], Array]

_SETTLED, _SHORTEST, _LONGEST = 0.01, 10, 5000


class Run(NamedTuple):
    """For each row [x; u], the output and ∂[x⁺; y]/∂[x; u]; and the state after the last row."""

    points: Array
    y: Array
    slopes: Array
    end: Array

    @property
    def signals(self) -> Array:
        """Its inputs and outputs, ``(time, m + p)``."""
        return np.hstack([self.points[:, len(self.end) :], self.y])


class Plant(ABC):
    """[x⁺; y] = W·[v; g(P·v)] + shocks·w, with v = [x; u; 1], w white, and g from its `source` and `dual`.

    x takes in past inputs. `is_noise` marks the states that only forecast coloured noise, and `rest` is a
    usual state. `noise` is each output's standard deviation. `entries` say where each function of `doubt`
    enters [x⁺; y], and `centres` are places z that the training data visited.
    """

    channels: Channels
    W: Array
    P: Array
    source: Any
    dual: Array
    shocks: Array
    state_names: list[str]
    is_noise: np.ndarray
    rest: Array
    noise: Array
    entries: Array
    centres: Array
    history: int
    label = ""
    measures_state = False

    @abstractmethod
    def state(self, past: Array) -> Array:
        """Return x after some scaled rows, as the model's own runs find it."""

    @abstractmethod
    def doubt(self, z: Array) -> Array:
        """Return Σ_N, the posterior variance of each of its functions, at rows z."""

    @abstractmethod
    def deviations(self, count: int, near: Array, random: np.random.Generator) -> Deviations:
        """Return `count` draws, most faithful around the scaled signals `near`."""

    @property
    def order(self) -> int:
        """n."""
        return len(self.rest)

    @property
    def inputs(self) -> int:
        """m."""
        return len(self.channels.u_names)

    @cached_property
    def spans(self) -> Array:
        """The width of each signal's training range; 1 for a constant one."""
        spans = (self.channels.high - self.channels.low) / self.channels.scale
        return np.where(spans > 0, spans, 1.0)

    @property
    def input_range(self) -> Array:
        """The lowest and the highest training inputs, ``(2, m)``."""
        return self.channels.scaled(np.array([self.channels.low, self.channels.high]))[:, : self.inputs]

    def compiled(self, recursion: Any) -> Any:
        """Return a recursion in machine code, if that knows the kernels."""
        return recursion if isinstance(self.source, tuple) else recursion.py_func

    def scratch(self) -> Array:
        """Return room for a recursion to work in."""
        return np.zeros((7, max(self.dual.shape[1], *self.W.shape, len(self.P))))

    def run(self, x: Array, u: Array, *, bias: Array | None = None, slopes: bool = True) -> Run:
        """Run from x under the inputs `u`, adding a `bias` to every [x⁺; y]."""
        return self._traced(x[None], u, np.zeros(len(u), np.intp), bias, slopes)

    def slopes(self, points: Array) -> Array:
        """Return ∂[x⁺; y]/∂[x; u] at unrelated rows of [x; u]."""
        x, u = np.hsplit(points, [self.order])
        return self._traced(x, u, np.arange(len(u)), None, True).slopes

    def seen(self, points: Array) -> Array:
        """Return z at rows of [x; u]."""
        return points @ self.P[:, :-1].T + self.P[:, -1]

    def settling(self, slopes: Array) -> int:
        """Return about how many samples a linearisation takes to settle."""
        radius = self.radius(slopes)
        decay = np.log(_SETTLED) / np.log(np.clip(radius, 0.01, 1 - 1e-9)) if radius < 1 else 10 * _SHORTEST
        return int(np.clip(self.history + 1.3 * decay, _SHORTEST, _LONGEST))

    def radius(self, slopes: Array) -> float:
        """Return the size of a linearisation's largest pole, leaving out those of the noise."""
        own = np.flatnonzero(~self.is_noise)
        return float(np.abs(np.linalg.eigvals(slopes[np.ix_(own, own)])).max(initial=0.0))

    def _traced(self, starts: Array, u: Array, runs: np.ndarray, bias: Array | None, slopes: bool) -> Run:
        W, width, count, end = self.W, self.P.shape[1], len(u), np.empty(self.order)
        if bias is not None:
            W = W.copy()
            W[:, width - 1] += bias
        V, y = np.empty((count, W.shape[1])), np.empty((count, len(W) - self.order))
        kept = count if slopes else 1
        K, G = np.empty((kept, self.dual.shape[1])), np.empty((kept, len(self.dual) * slopes, len(self.P)))
        u, starts = np.array(u, order="C"), np.array(starts, order="C")
        system = W, self.P, self.source, self.dual
        self.compiled(trace)(*system, u, np.arange(count), runs, starts, end, -1, V, K, G, y, self.scratch())
        F = W[:, : width - 1] + W[:, width:] @ G @ self.P[:, :-1] if slopes else G
        return Run(V[:, : width - 1], y, F, end)


def carried(slopes: Array, forcing: Array, start: Array) -> tuple[Array, Array]:
    """Push columns of `forcing` ``(time, n + p, r)`` through a run's linearisation, from δx = `start`.

    Return δy ``(time, p, r)`` and the last δx.
    """
    order, change = len(start), start
    y = np.empty_like(forcing[:, order:])
    for row, matrix, force in zip(y, slopes[:, :, :order], forcing, strict=True):
        both = matrix.dot(change) + force
        change, row[:] = both[:order], both[order:]
    return y, change
