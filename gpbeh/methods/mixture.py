"""A weighted set of GP-NARX models: posterior draws, or an average over kernels and lags."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ..data.channels import Channels
from ..data.record import Array
from ..dynamics.averaging import path_edges, robust_mean
from ..dynamics.live.stepper import Live
from ..dynamics.live.teams import LiveTeam
from ..dynamics.model import Model
from .narx import Narx


@dataclass(frozen=True, eq=False, repr=False)
class Mixture(Model):
    """GP-NARX models that differ in their hyperparameters, and perhaps in kernel and lag.

    Each sample path belongs to one member. One step has the mixture's exact mean and covariance; further
    ahead the point prediction is the members' robust mean.

    Attributes
    ----------
    members : tuple of Narx
    weights : array
    report : str
        Where the members came from.
    """

    channels: Channels
    members: tuple[Narx, ...]
    weights: Array
    report: str

    @property
    def history(self) -> int:
        return max(member.history for member in self.members)

    @property
    def needs_outputs(self) -> bool:
        return any(member.needs_outputs for member in self.members)

    def __repr__(self) -> str:
        return self.report

    @property
    def _has_noise(self) -> bool:
        return self.members[0]._has_noise

    def _updated(self, channels: Channels, signals: list[Array], forgetting: float) -> Self:
        members = tuple(member._updated(channels, signals, forgetting) for member in self.members)
        return replace(self, channels=channels, members=members)

    def _live(self, past: Array) -> Live:
        return LiveTeam([member._live(past) for member in self.members], self.weights)

    def _check_past(self, signals: Array, given: int) -> None:
        for member in self.members:
            member._check_past(signals, given)

    def _one_step(self, signals: Array) -> tuple[Array, Array]:
        rows = len(signals) - self.history
        means, covariance = [], np.zeros(1)
        for member, weight in zip(self.members, self.weights, strict=True):
            mean, own = member._one_step(signals)
            means.append(mean[-rows:])
            covariance = covariance + weight * own[-rows:]
        apart = np.array(means) - (mean := np.tensordot(self.weights, means, 1))
        return mean, covariance + np.einsum("n,nti,ntj->tij", self.weights, apart, apart)

    def _runs(
        self, signals: Array, lead: int, steps: int, count: int, random: np.random.Generator
    ) -> tuple[Array, Array]:
        counts = np.diff(path_edges(self.weights, count))
        runs = [
            member._runs(signals, lead, steps, own, random)
            for member, own in zip(self.members, counts.tolist(), strict=True)
        ]
        means = np.array([mean for mean, _ in runs])
        mean = robust_mean(means, np.broadcast_to(self.weights[:, None, None], means.shape))[0]
        paths = np.concatenate([paths for _, paths in runs])
        paths[:, np.isnan(mean)] = np.nan  # a gap that hides one member's run hides the mixture's
        return mean, paths
