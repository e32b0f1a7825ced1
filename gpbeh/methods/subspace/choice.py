"""Choosing the horizon and the order, for known values of φ."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from ...data.stretches import stretches
from .drive_fit import Noise, fit_gains
from .projection import Dynamics, Projection
from .regression import Errors
from .series import Series

HORIZONS = (2, 3, 4, 5, 10, 20, 40)
_EVERY_ORDER, _HIGHEST_ORDER = 16, 40

_WIDEST_WINDOW = 500
_MANY_EXPERIMENTS, _FADED = 10, 0.3


@dataclass(frozen=True, eq=False)
class Choice:
    """What the user settled of the dynamics. None leaves the horizon or the order to be chosen.

    So many of the longest `horizons` that fit are tried.
    """

    outputs: int
    horizon: int | None
    order: int | None
    tick: Callable[[], object]
    given: Dynamics | None = None
    horizons: int = 4

    @property
    def least_horizon(self) -> int:
        """The shortest horizon that will do."""
        return self.horizon or -(-(self.order or 1) // self.outputs) + 1

    def room(self, series: Series) -> int:
        """Return how many features a projection of usual horizon can take."""
        horizon = self.horizon or max(self.least_horizon, 10)
        return min(_WIDEST_WINDOW, series.count(horizon) // 2) // (2 * horizon) - self.outputs

    def best(self, series: Series, values: Tensor, noise: Noise | None = None) -> tuple[Dynamics, Errors]:
        """Return the dynamics whose simulation from these `values` of φ has the best criterion."""
        if self.given:
            return self.given, fit_gains(
                self.given, series, noise or Noise(np.full(self.outputs, 1e-9)), values
            )[3]
        candidates = []
        for horizon in self._horizons(series, values.shape[1]):
            projection = Projection(series, values, horizon)
            highest = min(max(projection.visible, 1), self.outputs * (horizon - 1), _HIGHEST_ORDER)
            orders = sorted(
                {*range(1, min(highest, _EVERY_ORDER)), highest}
            )  # a dead time makes the order high
            for order in [self.order] if self.order else orders:
                self.tick()
                dynamics = projection.dynamics(order)
                candidates.append(_stable(dynamics, series, values, noise or Noise(projection.noise)))
        if self.order:
            return cheapest(candidates)
        return _without_idle_modes(_stable_unless_beaten(candidates), series)

    def again(self, chosen: Dynamics, series: Series, part: Series, inputs: list[int]) -> Dynamics:
        """Return linear dynamics like the `chosen` ones from a long series. A `part` tests stability."""
        if self.given:
            return self.given
        projection = Projection(series, series.u[:, inputs], chosen.horizon)
        dynamics = projection.dynamics(chosen.order)
        return (
            _stable(dynamics, part, part.u[:, inputs], Noise(projection.noise))[0]
            if dynamics.is_unstable
            else dynamics
        )

    def _horizons(self, series: Series, channels: int) -> list[int]:
        if self.horizon:
            return [self.horizon]
        least, width = self.least_horizon, 2 * (channels + self.outputs)
        ladder = sorted({*HORIZONS, 2 * least}) if least > HORIZONS[-2] else HORIZONS
        fitting = [L for L in ladder if least <= L and width * L <= min(_WIDEST_WINDOW, series.count(L) / 2)]
        return fitting[-self.horizons :] or [least]


def cheapest[Candidate](candidates: Sequence[tuple[Candidate, Errors]]) -> tuple[Candidate, Errors]:
    """Return the candidate with the best criterion, counting rows as the closest fit's errors suggest."""
    redundancy = min((errors for _, errors in candidates), key=lambda errors: errors.cost(1.0)).redundancy
    return min(candidates, key=lambda candidate: candidate[1].cost(redundancy))


def _stable_unless_beaten(candidates: list[tuple[Dynamics, Errors]]) -> list[tuple[Dynamics, Errors]]:
    """Keep an unstable candidate only if it halves the stable ones' error. A spare mode can fit a drift."""
    if not (stable := [each for each in candidates if not each[0].is_unstable]):
        return candidates
    rival = cheapest(stable)[1]
    return [each for each in candidates if not each[0].is_unstable or _halves(each[1], rival)]


def _without_idle_modes(candidates: list[tuple[Dynamics, Errors]], series: Series) -> tuple[Dynamics, Errors]:
    """Return the cheapest candidate, but of many short experiments prefer one whose modes fade within them.

    A slower mode can stand in for each experiment's share of coloured noise, and then drifts in long runs.
    """
    best, (starts, stops) = cheapest(candidates), stretches(series.driven)
    if len(starts) < _MANY_EXPERIMENTS:
        return best
    slowest = _FADED ** (1 / (stops - starts).max())
    calm = cheapest([each for each in candidates if each[0].radius < slowest] or [best])
    return best if _halves(best[1], calm[1]) else calm


def _stable(dynamics: Dynamics, series: Series, values: Tensor, noise: Noise) -> tuple[Dynamics, Errors]:
    """Reflect unstable poles, unless the data clearly want them."""
    errors = fit_gains(dynamics, series, noise, values)[3]
    if not dynamics.is_unstable:
        return dynamics, errors
    stable = dynamics.stabilised()
    calm = fit_gains(stable, series, noise, values)[3]
    # An unstable model is scored under feedback, which must halve the error to prove anything.
    return (dynamics, errors) if _halves(errors, calm) else (stable, calm)


def _halves(errors: Errors, others: Errors) -> bool:
    return others.cost(1.0) - errors.cost(1.0) > math.log(4)
