"""Alternating between the dynamics and the nonlinearity."""

from dataclasses import dataclass, replace
from functools import cached_property

from torch import Tensor

from ...core.linalg import forward_solve
from ...data.record import Array
from ...kernels import Kernel
from ...kernels.hyperparameters import Hyperparameters
from ...tensors import tensor
from .choice import Choice, cheapest
from .drive import Drive, whitening
from .drive_fit import (
    Noise,
    fit_gains,
    fit_linear,
    fit_nonlinear,
    held_out_costs,
    principal_channels,
    principal_features,
    refine,
)
from .evidence import Evidence
from .features import Features
from .projection import LEAST_NOISE, Dynamics, Projection
from .regression import Errors
from .series import Series

_CHOOSING_ROWS, _TUNING_CELLS = 10_000, 4000
_CENTRES_PER_INPUT, _MOST_CENTRES = 60, 200
_MOST_ROUNDS, _TUNED_ROUNDS, _MOST_STEPS = 8, 2, 4
# The criterion is trusted alone under this redundancy, or if φ leaves under this share of an output's error.
_COLOURED, _PLAIN_GAIN = 2.0, 0.5


@dataclass(frozen=True, eq=False)
class Estimate:
    """A fitted model, and its errors on the rows that it was fitted to."""

    dynamics: Dynamics
    drive: Drive
    errors: Errors
    kernel: Kernel


@dataclass(frozen=True, eq=False)
class Search:
    """What is known before a fit. The `linear` kernel, if given, stands in where no nonlinearity pays."""

    series: Series
    hyperparameters: Hyperparameters
    choice: Choice
    channels: int | None
    linear: Hyperparameters | None = None

    def run(self) -> Estimate:
        """Choose on a part of a long series, and then fit all of it."""
        horizon, width = self.choice.least_horizon, self.series.u.shape[1] + self.series.y.shape[1]
        self.series.require_windows(horizon, 2 * horizon * width + 2)
        features = self._features(self.hyperparameters.vector.start, 0.0)
        if features.is_linear:
            return self._linear(features)
        straight = self.choice.best(self._part, self._part.u[:, features.inputs])
        best = self._alternate(features, straight)
        if self.linear and not self._pays(best, straight):
            return replace(self, hyperparameters=self.linear).run()
        best = self._polished(best)
        return best if self._part is self.series else self._on_all_rows(best)

    @cached_property
    def _part(self) -> Series:
        horizon = self.choice.least_horizon
        return self.series.part(max(_CHOOSING_ROWS, 200 * horizon), horizon)

    def _linear(self, features: Features) -> Estimate:
        series, part, used = self.series, self._part, features.inputs
        if self.channels not in (None, len(used)):
            raise ValueError(
                f"with a linear kernel φ(u) = u has {len(used)} channel(s); leave nonlinear_channels out"
            )
        weights = forward_solve(features.lower, features.centres[:, used]).T
        dynamics, errors = self.choice.best(part, part.u[:, used])
        if part is not series:
            dynamics = self.choice.again(dynamics, series, part, used)
        drive, errors = fit_linear(dynamics, series, Noise.of(errors), features, weights)
        return Estimate(dynamics, drive, errors, self.hyperparameters.kernel(self.hyperparameters.start))

    def _alternate(self, features: Features, straight: tuple[Dynamics, Errors]) -> Estimate:
        """Start from the `straight` linear model or from one on many features, whichever is better."""
        part, point, inputs = self._part, self.hyperparameters.vector.start, len(features.inputs)
        many = principal_features(features, part, max(min(self.choice.room(part), 8 * inputs), inputs))[0]
        dynamics, errors = start = cheapest([straight, self.choice.best(part, many)])
        values = part.u[:, features.inputs] if start is straight else None
        found: list[Estimate] = []
        for done in range(_MOST_ROUNDS):
            if done < _TUNED_ROUNDS and len(point) > 1:  # the noise is always there
                if values is None:
                    drive, errors = self._drive(dynamics, Noise.of(errors), features)
                    values = white(drive, part)
                if errors.noise.max() > 10 * LEAST_NOISE:
                    point = self._tuned(dynamics, Noise.of(errors), values, point, afresh=not done)
                    features = self._features(point, 1e-7 * float(errors.noise.min()) ** 2)
            drive, errors = self._drive(dynamics, Noise.of(errors), features, values)
            found.append(
                Estimate(dynamics, drive, errors, self.hyperparameters.kernel(tensor(point, part.u.device)))
            )
            if errors.noise.max() <= LEAST_NOISE or (done and not _gains(found[-2].errors, errors)):
                break
            values = white(drive, part)
            dynamics, errors = self.choice.best(part, values, Noise.of(errors))
        return cheapest([(each, each.errors) for each in found])[0]

    def _pays(self, curved: Estimate, straight: tuple[Dynamics, Errors]) -> bool:
        """Whether the nonlinearity beats the linear model. A fit to slow drift fails on held-out rows."""
        if cheapest([straight, (curved.dynamics, curved.errors)]) is straight:
            return False
        part, noise = self._part, Noise.of(curved.errors)
        if noise.redundancy < _COLOURED or (noise.level < _PLAIN_GAIN * straight[1].noise).any():
            return True
        values, features = white(curved.drive, part), curved.drive.features
        gains = held_out_costs(straight[0], part, Noise.of(straight[1]), part.u) - held_out_costs(
            curved.dynamics, part, noise, values, features
        )
        return bool((gains <= 0).sum() <= 1)  # one block may hold all the large inputs

    def _polished(self, start: Estimate) -> Estimate:
        """Lower the simulation error by A and C too, which also uses the rows near gaps that no window holds.

        It must pay for A and C afresh, since a small gain is often a fit to the plant's drift.
        """
        part, best = self._part, start
        for _ in range(0 if self.choice.given else _MOST_ROUNDS):
            self.choice.tick()
            values, noise, last = white(best.drive, part), Noise.of(best.errors), best.errors
            if (
                noise.level.max() <= LEAST_NOISE
                or (dynamics := refine(best.dynamics, part, noise, values)) is best.dynamics
            ):
                break
            best = Estimate(
                dynamics, *fit_nonlinear(dynamics, part, noise, best.drive.features, values), best.kernel
            )
            if not _gains(last, best.errors):
                break
        charged = replace(best.errors, parameters=best.errors.parameters + best.dynamics.C.size)
        return cheapest([(start, start.errors), (best, charged)])[0]

    def _on_all_rows(self, chosen: Estimate) -> Estimate:
        series, part, noise = self.series, self._part, Noise.of(chosen.errors)
        values, dynamics = chosen.drive(series.u) @ whitening(chosen.drive(part.inputs)), chosen.dynamics
        if not self.choice.given:
            singular_values = Projection(series, values, dynamics.horizon).singular_values
            dynamics = replace(refine(dynamics, series, noise, values), singular_values=singular_values)
        return Estimate(
            dynamics, *fit_nonlinear(dynamics, series, noise, chosen.drive.features, values), chosen.kernel
        )

    def _features(self, point: Array, missed: float) -> Features:
        (operator,) = self.hyperparameters.operators(tensor(point, self.series.u.device))
        return Features.of(operator, self.series.inputs, missed, self._most_centres)

    @property
    def _most_centres(self) -> int:
        return min(_CENTRES_PER_INPUT * self.series.u.shape[1], _MOST_CENTRES)

    def _tuned(
        self, dynamics: Dynamics, noise: Noise, values: Tensor, point: Array, *, afresh: bool
    ) -> Array:
        mixing = fit_gains(dynamics, self._part, noise, values)[1]
        few = self._part.part(_TUNING_CELLS // self.choice.outputs, 1)
        evidence = Evidence(self.hyperparameters, dynamics, few, noise, mixing, self.choice.tick)
        return evidence.mode(point, self._most_centres, afresh=afresh)

    def _drive(
        self, dynamics: Dynamics, noise: Noise, features: Features, known: Tensor | None = None
    ) -> tuple[Drive, Errors]:
        """Fit φ with more and more channels until one more does not pay, and also from its `known` values."""
        values, errors = principal_channels(dynamics, self._part, noise, features)
        noise, most = Noise.of(errors), values.shape[1]
        candidates: list[tuple[Drive, Errors]] = []
        for count in [min(self.channels, most)] if self.channels else range(1, most + 1):
            candidates.append(self._steps(dynamics, noise, features, values[:, :count]))
            if cheapest(candidates) is not candidates[-1]:
                break
        if known is not None and not self.channels and len(candidates) <= known.shape[1] <= most:
            candidates.append(self._steps(dynamics, noise, features, known))
        return cheapest(candidates)

    def _steps(
        self, dynamics: Dynamics, noise: Noise, features: Features, values: Tensor
    ) -> tuple[Drive, Errors]:
        drive, errors = fit_nonlinear(dynamics, self._part, noise, features, values)
        for _ in range(_MOST_STEPS):
            self.choice.tick()
            last = errors
            drive, errors = fit_nonlinear(
                dynamics, self._part, Noise.of(last), features, white(drive, self._part)
            )
            if not _gains(last, errors):
                break
        return drive, errors


def _gains(before: Errors, after: Errors) -> bool:
    """Whether the criterion improved by more than a nat."""
    gain = before.cost(after.redundancy) - after.cost(after.redundancy)
    return gain > max(2 * after.redundancy / after.counts.sum(), 2e-3)


def white(drive: Drive, series: Series) -> Tensor:
    """Return the values of the drive's φ, uncorrelated and with unit variance."""
    return drive(series.u) @ whitening(drive(series.inputs))
