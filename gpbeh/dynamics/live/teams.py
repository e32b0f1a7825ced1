"""Several models, one sample at a time."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...data.record import Array
from ..averaging import CLIP, robust_mean, weighted_median
from .stepper import Live


@dataclass(frozen=True, eq=False)
class LiveTeam:
    """The members' mean, plain or `robust`. Their variance and disagreement take a `gain`, plus `noise`."""

    members: Sequence[Live]
    weights: Array
    robust: bool = False
    gain: Array | float = 1.0
    noise: Array | float = 0.0

    def predict(self, u: Array) -> tuple[Array, Array]:
        if len(self.members) == 1:
            mean, variance = self.members[0].predict(u)
            return mean, self.gain * variance + self.noise
        means, variances = np.array([member.predict(u) for member in self.members]).transpose(1, 0, 2)
        if self.robust:
            shares = np.broadcast_to(self.weights[:, None], means.shape)
            mean, apart = robust_mean(means, shares)
            variances = np.minimum(variances, CLIP**2 * weighted_median(variances, shares))
        else:
            apart = means - (mean := self.weights @ means)
        return mean, self.gain * (self.weights @ (variances + np.square(apart))) + self.noise

    def observe(self, y: Array) -> None:
        for member in self.members:
            member.observe(y)
