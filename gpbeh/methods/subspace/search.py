"""Alternating between the dynamics and the nonlinearity, and choosing what the user left open."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from ...core.linalg import forward_solve
from ...data.record import Array
from ...kernels.hyperparameters import Hyperparameters
from ...tensors import tensor
from .drive import Drive, whitening
from .drive_fit import Noise, fit_gains, fit_linear, fit_nonlinear, principal_channels, principal_features
from .evidence import Evidence
from .features import Features
from .projection import LEAST_NOISE, Dynamics, Projection
from .regression import Errors
from .series import Series

HORIZONS = (2, 3, 5, 10, 20, 40)
HIGHEST_ORDER = 16

_CHOOSING_ROWS, _TUNING_CELLS = 10_000, 4000
_WIDEST_WINDOW = 500
_CENTRES_PER_INPUT, _MOST_CENTRES = 60, 200
_MOST_ROUNDS, _TUNED_ROUNDS, _MOST_STEPS = 8, 2, 4

Candidate = TypeVar("Candidate")


@dataclass(frozen=True, eq=False)
class Estimate:
    """A fitted model, its hyperparameter vector, and its errors on the rows that it was fitted to."""

    dynamics: Dynamics
    drive: Drive
    point: Array
    errors: Errors


@dataclass(frozen=True, eq=False)
class Search:
    """What is known before a fit. None leaves the horizon, the order or the channels to be chosen."""

    series: Series
    hyperparameters: Hyperparameters
    horizon: int | None
    order: int | None
    channels: int | None
    tick: Callable[[], object]
    given: Dynamics | None = None

    @property
    def least_horizon(self) -> int:
        """The shortest horizon that will do."""
        return self.horizon or -(-(self.order or 1) // self.series.y.shape[1]) + 1

    def run(self) -> Estimate:
        """Choose on a part of a long series, and then fit all of it."""
        self.series.require_windows(
            self.least_horizon, 2 * self.least_horizon * (self.series.u.shape[1] + self.series.y.shape[1]) + 2
        )
        part = self.series.part(max(_CHOOSING_ROWS, 200 * self.least_horizon), self.least_horizon)
        point = self.hyperparameters.vector.start
        features = self._features(point, 0.0)
        if features.is_linear:
            return self._linear(part, features, point)
        best = self._alternate(part, features, point)
        return best if part is self.series else self._on_all_rows(part, best)

    def _linear(self, part: Series, features: Features, point: Array) -> Estimate:
        weights = forward_solve(features.lower, features.centres[:, features.inputs]).T
        values = features.combined(weights, part.u)
        dynamics, errors = self._choose(part, values)
        if part is not self.series:
            dynamics = self._again(dynamics, features.combined(weights, self.series.u), part, values)
        drive, errors = fit_linear(dynamics, self.series, Noise.of(errors), features, weights)
        return Estimate(dynamics, drive, point, errors)

    def _alternate(self, part: Series, features: Features, point: Array) -> Estimate:
        outputs, horizon = part.y.shape[1], self.horizon or max(self.least_horizon, 10)
        room = min(_WIDEST_WINDOW, part.count(horizon) // 2) // (2 * horizon) - outputs
        values = principal_features(features, part, max(min(room, 8 * part.u.shape[1]), part.u.shape[1]))[0]
        dynamics, errors = self._choose(part, values)
        found: list[Estimate] = []
        for done in range(_MOST_ROUNDS):
            drive, errors = self._drive(dynamics, part, Noise.of(errors), features)
            if done < _TUNED_ROUNDS and errors.noise.max() > 10 * LEAST_NOISE:
                point = self._tuned(dynamics, part, Noise.of(errors), drive, point, afresh=not done)
                features = self._features(point, 1e-5 * float(errors.noise.min()) ** 2)
                drive, errors = self._drive(dynamics, part, Noise.of(errors), features)
            found.append(Estimate(dynamics, drive, point, errors))
            best = _cheapest([(each, each.errors) for each in found])[0]
            if errors.noise.max() <= LEAST_NOISE or (done and not _gains(found[-2].errors, errors)):
                break
            dynamics, errors = self._choose(part, _white(drive, part)[1], Noise.of(errors))
        return best

    def _on_all_rows(self, part: Series, chosen: Estimate) -> Estimate:
        series, noise = self.series, Noise.of(chosen.errors)
        matrix = whitening(chosen.drive(part.inputs))
        values, few = (chosen.drive(each.u) @ matrix for each in (series, part))
        dynamics = self._again(chosen.dynamics, values, part, few)
        mixing = fit_gains(dynamics, part, noise, few)[1]
        drive, errors = fit_nonlinear(dynamics, series, noise, chosen.drive.features, mixing, values)
        return Estimate(dynamics, drive, chosen.point, errors)

    def _again(self, chosen: Dynamics, values: Tensor, part: Series, few: Tensor) -> Dynamics:
        """Return dynamics of the chosen horizon and order from all rows."""
        if self.given:
            return self.given
        projection = Projection(self.series, values, chosen.horizon)
        dynamics = projection.dynamics(chosen.order)
        return (
            self._stable(dynamics, part, few, Noise(projection.noise))[0]
            if dynamics.is_unstable
            else dynamics
        )

    def _features(self, point: Array, missed: float) -> Features:
        (operator,) = self.hyperparameters.operators(tensor(point, self.series.u.device))
        return Features.of(operator, self.series.inputs, missed, self._most_centres)

    @property
    def _most_centres(self) -> int:
        return min(_CENTRES_PER_INPUT * self.series.u.shape[1], _MOST_CENTRES)

    def _tuned(
        self, dynamics: Dynamics, part: Series, noise: Noise, drive: Drive, point: Array, *, afresh: bool
    ) -> Array:
        if len(point) <= 1:  # the noise alone
            return point
        few = part.part(_TUNING_CELLS // part.y.shape[1], 1)
        evidence = Evidence(self.hyperparameters, dynamics, few, noise, _white(drive, part)[0], self.tick)
        return evidence.mode(point, self._most_centres, afresh=afresh)

    def _choose(self, part: Series, values: Tensor, noise: Noise | None = None) -> tuple[Dynamics, Errors]:
        """Return the dynamics whose simulation from these `values` of φ has the best information criterion."""
        if self.given:
            return self.given, fit_gains(
                self.given, part, noise or Noise(np.full(len(self.given.C), 1e-9)), values
            )[3]
        candidates = []
        for horizon in self._horizons(part, values.shape[1]):
            projection = Projection(part, values, horizon)
            highest = min(max(projection.visible, 1), part.y.shape[1] * (horizon - 1), HIGHEST_ORDER)
            for order in [self.order] if self.order else range(1, highest + 1):
                self.tick()
                dynamics = projection.dynamics(order)
                candidates.append(self._stable(dynamics, part, values, noise or Noise(projection.noise)))
        return _cheapest(candidates)

    def _horizons(self, part: Series, channels: int) -> list[int]:
        if self.horizon:
            return [self.horizon]
        least, width = self.least_horizon, 2 * (channels + part.y.shape[1])
        ladder = sorted({*HORIZONS, 2 * least}) if least > HORIZONS[-2] else HORIZONS
        fitting = [L for L in ladder if least <= L and width * L <= min(_WIDEST_WINDOW, part.count(L) / 2)]
        return fitting[-4:] or [least]

    def _stable(
        self, dynamics: Dynamics, part: Series, values: Tensor, noise: Noise
    ) -> tuple[Dynamics, Errors]:
        """Reflect unstable poles, unless the data clearly want them."""
        errors = fit_gains(dynamics, part, noise, values)[3]
        if not dynamics.is_unstable:
            return dynamics, errors
        stable = dynamics.stabilised()
        calm = fit_gains(stable, part, noise, values)[3]
        # An unstable model is scored under feedback, which must halve the error to prove anything.
        return (dynamics, errors) if calm.cost(1.0) - errors.cost(1.0) > np.log(4) else (stable, calm)

    def _drive(
        self, dynamics: Dynamics, part: Series, noise: Noise, features: Features
    ) -> tuple[Drive, Errors]:
        """Fit the nonlinearity with more and more channels, until one more does not pay."""
        mixing, values, errors = principal_channels(dynamics, part, noise, features)
        noise = Noise.of(errors)
        candidates: list[tuple[Drive, Errors]] = []
        for count in [self.channels] if self.channels else range(1, values.shape[1] + 1):
            candidates.append(
                self._steps(dynamics, part, noise, features, mixing[:, :count], values[:, :count])
            )
            if _cheapest(candidates) is not candidates[-1]:
                break
        return _cheapest(candidates)

    def _steps(
        self,
        dynamics: Dynamics,
        part: Series,
        noise: Noise,
        features: Features,
        mixing: Tensor,
        values: Tensor,
    ) -> tuple[Drive, Errors]:
        drive, errors = fit_nonlinear(dynamics, part, noise, features, mixing, values)
        for _ in range(_MOST_STEPS):
            self.tick()
            last = errors
            drive, errors = fit_nonlinear(dynamics, part, Noise.of(last), features, *_white(drive, part))
            if not _gains(last, errors):
                break
        return drive, errors


def _cheapest(candidates: Sequence[tuple[Candidate, Errors]]) -> tuple[Candidate, Errors]:
    redundancy = min((errors for _, errors in candidates), key=lambda errors: errors.cost(1.0)).redundancy
    return min(candidates, key=lambda candidate: candidate[1].cost(redundancy))


def _gains(before: Errors, after: Errors) -> bool:
    """Whether the criterion improved by more than a nat."""
    gain = before.cost(after.redundancy) - after.cost(after.redundancy)
    return gain > max(2 * after.redundancy / after.counts.sum(), 2e-3)


def _white(drive: Drive, series: Series) -> tuple[Tensor, Tensor]:
    """Return the mixing and the values of the same drive, with a φ of unit variance."""
    matrix = whitening(drive(series.inputs))
    return drive.mixing @ torch.linalg.inv(matrix).T, drive(series.u) @ matrix
