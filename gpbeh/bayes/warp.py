"""Coordinates in which a posterior is close to a standard normal."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from ..core.minimise import minimise
from ..core.potential import Potential
from ..data.record import Array

_DIFFERENCE = 1e-3
_WIDEST = 4.0  # no default prior has a larger standard deviation
_BEND = 1.5
_REACH, _MOST_PROBES, _MOST_SKEW = 2.0, 5, 4.0


@dataclass(frozen=True, eq=False)
class Warp:
    """vector = mode + root·s(w), where s stretches each axis by `above` on one side and `below` on the other.

    Whitening alone is not enough: the data bound a lengthscale from below, and only its prior from above.
    """

    potential: Potential
    mode: Array
    root: Array
    above: Array
    below: Array

    @classmethod
    def of(cls, potential: Potential, start: Array) -> Warp:
        """Fit the warp at the mode near `start`."""
        if not len(start):
            return cls(potential, start, np.empty((0, 0)), start, start)
        hessian = _hessian(potential, start)
        found = minimise(potential, start, hessian, 1e-3)
        if not math.isfinite(found.value):
            raise ValueError("the likelihood cannot be computed: the kernel overflows or is not definite")
        moved = found.point - start
        covariance = np.linalg.inv(
            _hessian(potential, found.point) if moved @ hessian @ moved > 0.1 else hessian
        )
        # With the loosest parameters last, their axes are nearly their own coordinates, where the skew is.
        order, root = np.argsort(covariance.diagonal()), np.empty_like(covariance)
        root[order] = np.linalg.cholesky(covariance[np.ix_(order, order)])
        above, below = (
            np.array([_stretch(potential, found.point, found.value, sign * axis) for axis in root.T])
            for sign in (1, -1)
        )
        least = np.maximum(above, below) / _MOST_SKEW
        return cls(potential, found.point, root, np.maximum(above, least), np.maximum(below, least))

    def __len__(self) -> int:
        return len(self.mode)

    def points(self, w: Array) -> Array:
        """Return the vectors at `w` ``(..., size)``."""
        return self.mode + self._stretched(w)[0] @ self.root.T

    def log_density(self, w: Array) -> Array:
        """Return the log of prior × likelihood × Jacobian at each row of `w`."""
        values = self.potential.values(self.points(w))
        return np.log(self._stretched(w)[1]).sum(axis=1) + np.linalg.slogdet(self.root)[1] - values

    def energy(self, w: Array, *, with_gradient: bool = True) -> tuple[float, Array, float]:
        """Return minus the log density less a constant, its gradient if asked, and the potential."""
        stretched, slope, curvature = self._stretched(w)
        value, gradient = self.potential(self.mode + self.root @ stretched, with_gradient=with_gradient)
        return value - np.log(slope).sum(), gradient @ self.root * slope - curvature / slope, value

    def _stretched(self, w: Array) -> tuple[Array, Array, Array]:
        """Return s and its two derivatives: a smooth likeness of a two-piece normal's quantiles."""
        mean, skew = (self.above + self.below) / 2, (self.above - self.below) / 2
        w = w + ndtri(self.above / (2 * mean))
        size = np.hypot(w, _BEND)
        return mean * w + skew * (size - _BEND), mean + skew * w / size, skew * _BEND**2 / size**3


def _hessian(potential: Potential, point: Array) -> Array:
    """Return the curvature from differences of gradients, made definite."""
    gradient = potential(point)[1]
    hessian = np.array([potential(point + _DIFFERENCE * unit)[1] - gradient for unit in np.eye(len(point))])
    values, vectors = np.linalg.eigh((hessian + hessian.T) / (2 * _DIFFERENCE))
    return vectors * np.abs(values).clip(_WIDEST**-2) @ vectors.T


def _stretch(potential: Potential, mode: Array, least: float, axis: Array) -> float:
    """Return how far along `axis` the density falls as much as a normal one does in one deviation of two."""
    distance, wanted = _REACH, _REACH**2 / 2
    for _ in range(_MOST_PROBES):
        rise = potential.value(mode + distance * axis) - least
        distance *= float(np.clip((wanted / max(rise, 0.01)) ** 0.45, 0.4, 2.5))
        if 0.75 * wanted < rise < 1.35 * wanted:
            break
    return distance / _REACH
