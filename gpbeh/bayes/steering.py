"""A cheap stand-in for the energy's gradient.

Leapfrog steps are reversible and keep volume under any force that depends on position alone. So NUTS stays
exact as long as it weighs its steps by the true energy, which costs a quarter of the gradient. The idea is
from "Gaussian Processes to Speed up Hybrid Monte Carlo for Expensive Bayesian Integrals".
"""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from ..data.record import Array
from .warp import Warp

_PROBES_PER_AXIS, _MOST_AXES, _SPREAD = 20, 20, 1.15
_WORST_ERROR = 0.6


@dataclass(frozen=True, eq=False)
class Steering:
    """w plus a kernel regression of the rest, which fades away from the `probes`; and a step size for it."""

    probes: Array
    width: float
    dual: Array
    step_size: float

    @classmethod
    def of(cls, warp: Warp, draws: int, random: np.random.Generator) -> "Steering | None":
        """Fit it to true gradients. Return None if it errs too much, or so many `draws` cannot repay it."""
        size = len(warp)
        if size > _MOST_AXES or draws < (count := _PROBES_PER_AXIS * (size + 1)):
            return None
        probes = _SPREAD * random.standard_normal((count, size))
        energies, gradients, _ = map(np.array, zip(*map(warp.energy, probes), strict=True))
        if not np.isfinite(energies).all():
            return None
        fits = []
        for width in size * np.array([2.0, 8.0, 32.0]):
            values, vectors = np.linalg.eigh(np.exp(-cdist(probes, probes, "sqeuclidean") / width))
            for ridge in (1e-2, 1e-4, 1e-6):
                inverse = vectors / (values + ridge) @ vectors.T
                dual = inverse @ (gradients - probes)
                left_out = np.linalg.norm(dual / inverse.diagonal()[:, None], axis=1)
                fits.append((np.quantile(left_out, 0.75), width, dual))
        error, width, dual = min(fits, key=lambda fit: fit[0])
        if error > _WORST_ERROR:
            return None
        stiffness = np.linalg.norm(np.linalg.lstsq(probes, gradients - gradients.mean(axis=0))[0], 2)
        return cls(probes, width, dual, min(1.8 * size**-0.25, 1.1) / stiffness**0.5)

    def __call__(self, w: Array) -> Array:
        """Return the stand-in at `w`."""
        return w + np.exp(-np.square(self.probes - w).sum(axis=1) / self.width) @ self.dual
