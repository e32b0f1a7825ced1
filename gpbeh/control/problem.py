"""One plan's optimisation: Gauss-Newton steps on the roll-out, each a quadratic program.

Input limits are hard. Output limits take a steep penalty, so that there is always a best plan to return.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..data.record import Array
from .plant import Plant, Run, carried
from .quadratic import constrained_least_squares
from .values import Limits, held

_STEEP, _DAMPING = 300.0, 1e-5  # roots of weights
_STEP, _CONVERGED, _HALVINGS = 1e-3, 1e-4, 6


class Trial(NamedTuple):
    """Inputs, their run, how far √Σ_N exceeds its usual size along it, and their cost."""

    u: Array
    run: Run
    excess: Array
    cost: float


@dataclass(eq=False, kw_only=True)
class Problem:
    """Inputs ``(horizon, m)`` from the state `x`, in scaled units. Weights are roots, per scaled unit.

    `given` is NaN where an input is free. `floor` and `ceiling` limit the mean outputs. The rate limit counts
    from `anchor` and the cost of moving from `last`. Outputs go on past the horizon, under the last input:
    without that tail, a plan would exploit an inverse response.
    """

    plant: Plant
    limits: Limits
    x: Array
    bias: Array
    last: Array
    anchor: Array
    given: Array
    reference: Array
    weights: Array
    move_weights: Array
    usual_doubt: Array
    floor: Array
    ceiling: Array
    doubt_weights: Array

    def allowed(self, u: Array) -> Array:
        """Return inputs held to their limits, with the given ones in place."""
        return np.where(np.isnan(self.given), self.limits.obeyed(u, self.anchor), self.given)

    def run(self, u: Array, *, slopes: bool = True) -> Run:
        """Return the biased model's run."""
        return self.plant.run(self.x, held(u, len(self.reference)), bias=self.bias, slopes=slopes)

    def sensitivities(self, slopes: Array, entries: Array) -> Array:
        """Return ∂y ``(time·p, horizon, r)`` by what comes in at each step through `entries`."""
        (rows, height, _), steps, width = slopes.shape, len(self.given), entries.shape[-1]
        forcing = np.zeros((rows, height, steps, width))
        forcing[np.arange(rows), :, np.arange(rows).clip(max=steps - 1)] = entries
        moved = carried(slopes, forcing.reshape(rows, height, -1), np.zeros((len(self.x), steps * width)))[0]
        return moved.reshape(-1, steps, width)

    def tried(self, u: Array) -> Trial:
        """Return what these inputs cost."""
        run = self.run(u)
        excess = (
            self._excess(self.plant.seen(run.points[: len(u)]))
            if self.doubt_weights.any()
            else self.doubt_weights
        )
        misses = np.maximum(self.floor - run.y, run.y - self.ceiling).clip(0.0) * self._steepness
        parts = self.weights * (run.y - self.reference), misses, self._moves(u), self.doubt_weights * excess
        cost = sum(np.square(each).sum() for each in parts)
        return Trial(u, run, excess, float(np.nan_to_num(cost, nan=np.inf)))

    def solved(self, best: Trial, most: int) -> Trial:
        """Improve a trial for at `most` so many steps."""
        for _ in range(most):
            if (step := self._step(best)) is None or np.abs(step).max() < 1e-9:
                break
            trials = (self.tried(self.allowed(best.u + step / 2**k)) for k in range(_HALVINGS))
            before, best = best, next((each for each in trials if each.cost < best.cost), best)
            if before.cost - best.cost <= _CONVERGED * best.cost:
                break
        return best

    @property
    def _steepness(self) -> Array:
        spans = self.plant.spans[self.plant.inputs :]
        return _STEEP * max((self.weights * spans).max(), 1.0) / spans

    def _moves(self, u: Array) -> Array:
        return self.move_weights * np.diff(u - self.last, axis=-2, prepend=0.0)

    def _excess(self, z: Array) -> Array:
        return (np.sqrt(self.plant.doubt(z)) - self.usual_doubt).clip(0.0)

    def _step(self, at: Trial) -> Array | None:
        (steps, inputs), limits, y = at.u.shape, self.limits, at.run.y
        free = np.isnan(self.given).ravel()
        if not (free.any() and np.isfinite(at.cost)):
            return None
        J = self.sensitivities(at.run.slopes, at.run.slopes[:, :, len(self.x) :]).reshape(y.size, -1)[:, free]
        unit = np.eye(at.u.size)[:, free]
        moves = unit - np.eye(at.u.size, k=-inputs)[:, free]
        bounded = (np.isfinite(self.floor) | np.isfinite(self.ceiling)).ravel()
        slack = np.diag(1 / np.tile(self._steepness, len(y)))[:, bounded]
        costs = [
            (self.weights.reshape(-1, 1) * J, self.weights * (y - self.reference)),
            (np.tile(self.move_weights, steps)[:, None] * moves, self._moves(at.u)),
            (_DAMPING * unit, 0 * at.u),
            *self._doubt_rows(at, free),
        ]
        changes, none = np.diff(at.u - self.anchor, axis=0, prepend=0.0), np.zeros((at.u.size, bounded.sum()))
        rules = [
            (unit, none, limits.low - at.u),
            (-unit, none, at.u - limits.high),
            (moves, none, -limits.rate - changes),
            (-moves, none, changes - limits.rate),
            (J, slack, self.floor - y),
            (-J, slack, y - self.ceiling),
        ]
        A, b = np.vstack([rows for rows, _ in costs]), -np.concatenate([each.ravel() for _, each in costs])
        G, h = (
            np.vstack([np.hstack(rule[:2]) for rule in rules]),
            np.concatenate([each.ravel() for *_, each in rules]),
        )
        A = np.block(
            [[A, np.zeros((len(A), slack.shape[1]))], [np.eye(slack.shape[1], G.shape[1], len(A.T))]]
        )
        binding = np.isfinite(h) & G.any(axis=1)
        found = constrained_least_squares(A, np.pad(b, (0, len(A) - len(b))), G[binding], h[binding])
        return None if found is None else (unit @ found[: free.sum()]).reshape(steps, inputs)

    def _doubt_rows(self, at: Trial, free: np.ndarray) -> list[tuple[Array, Array]]:
        """Return the slopes and values of the penalty on Σ_N, at the steps where there is one."""
        if not len(rows := np.flatnonzero((self.doubt_weights * at.excess).any(axis=1))):
            return []
        plant, order, z = self.plant, len(self.x), self.plant.seen(at.run.points[rows])
        step, width = _STEP * min(plant.spans.min(), 1.0), z.shape[1]
        moved = self._excess((z[:, None] + step * np.eye(width)).reshape(-1, width))
        by_z = (moved.reshape(len(rows), width, -1) - at.excess[rows, None]).transpose(0, 2, 1) / step
        # The excess is one more output of the run's linearisation.
        slopes = np.zeros((len(at.u), by_z.shape[1], at.run.slopes.shape[2]))
        slopes[rows] = self.doubt_weights[rows, :, None] * by_z @ plant.P[:, :-1]
        slopes = np.hstack([at.run.slopes[: len(slopes), :order], slopes])
        J = self.sensitivities(slopes, slopes[:, :, order:]).reshape(at.excess.size, -1)
        return [(J[:, free], self.doubt_weights * at.excess)]
