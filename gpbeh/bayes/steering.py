"""A cheap stand-in for the energy and its gradient.

Leapfrog steps are reversible and keep volume under any force that depends on position alone, so NUTS on the
stand-in is a reversible proposal. One Metropolis test of its chosen point by the true energy makes the chain
exact. The ideas are from "Gaussian Processes to Speed up Hybrid Monte Carlo for Expensive Bayesian Integrals"
and "Markov chain Monte Carlo Using an Approximation".
"""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import roots_sh_legendre

from ..data.record import Array
from .warp import Warp

_PROBES_PER_AXIS, _MOST_AXES, _SPREAD = 20, 20, 1.15
_WORST_ERROR = 0.6
_NODES, _WEIGHTS = roots_sh_legendre(3)


@dataclass(frozen=True, eq=False)
class Steering:
    """w plus a kernel regression of the rest, which fades away from the `probes`; and a step size for it."""

    probes: Array
    width: float
    dual: Array
    step_size: float

    @classmethod
    def of(cls, warp: Warp, draws: int, random: np.random.Generator) -> Steering | None:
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

    def __call__(self, w: Array) -> tuple[float, Array]:
        """Return the energy at `w`, as the work done on the way from the origin, and its gradient."""
        points = np.vstack([np.outer(_NODES, w), w])
        forces = points + np.exp(-cdist(points, self.probes, "sqeuclidean") / self.width) @ self.dual
        return float(_WEIGHTS @ forces[:-1] @ w), forces[-1]
