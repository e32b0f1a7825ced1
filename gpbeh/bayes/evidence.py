"""The evidence by importance sampling, and by sequential Monte Carlo where that fails its check."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq
from scipy.special import betaln, logsumexp, softmax

from ..data.record import Array
from ..tensors import CPU, tensor
from .warp import Warp

WORST_PARETO_K = 0.7

_BATCH, _MOST_BATCHES = 300, 4
_ENOUGH_ERROR, _ENOUGH_K, _WORST_ERROR = 0.07, 0.5, 0.2
_PARTICLES, _KEPT_SHARE, _MOST_MOVES, _FORGOTTEN = 400, 0.5, 12, 0.6


@dataclass(frozen=True, eq=False)
class Evidence:
    """Weighted draws `w` in a warp's coordinates, the log evidence and its Monte Carlo standard error.

    `pareto_k` is always that of the importance weights, also when they were not used.
    """

    w: Array
    weights: Array
    log_evidence: float
    error: float
    pareto_k: float
    estimator: str

    @classmethod
    def of(cls, w: Array, log_weights: Array) -> Evidence:
        """Return the importance-sampling estimate."""
        if not np.isfinite(log_weights).any():
            raise ValueError("the likelihood cannot be computed anywhere near its mode")
        weights = softmax(log_weights)
        estimate = logsumexp(log_weights) - math.log(len(w))
        return cls(w, weights, estimate, _error(weights), _pareto_k(weights), "importance")

    @property
    def is_sound(self) -> bool:
        """Whether the importance weights pass their check."""
        return self.pareto_k <= WORST_PARETO_K and self.error <= _WORST_ERROR

    def resampled(self, count: int, random: np.random.Generator) -> Array:
        """Return equally weighted draws, in random order."""
        return self.w[random.permutation(_picks(self.weights, count, random))]


def importance(warp: Warp, random: np.random.Generator, least: int = _BATCH) -> Evidence:
    """Weigh at least so many draws with Student tails, and more until the estimate is good."""
    if not len(warp):
        nothing = np.empty((1, 0))
        return Evidence(nothing, np.ones(1), warp.log_density(nothing)[0], 0.0, math.nan, "exact")
    w, log_weights = np.empty((0, len(warp))), np.empty(0)
    for _ in range(_MOST_BATCHES):
        more = random.standard_t(_freedom(len(warp)), (_BATCH if len(w) else max(least, _BATCH), len(warp)))
        w, log_weights = np.vstack([w, more]), np.append(log_weights, _log_weights(warp, more))
        found = Evidence.of(w, log_weights)
        is_good = found.error < _ENOUGH_ERROR and found.pareto_k < _ENOUGH_K
        if is_good or found.error > 2 * _WORST_ERROR:  # more draws would not mend the latter
            break
    return found


def evidence(warp: Warp, random: np.random.Generator) -> Evidence:
    """Return the importance-sampling estimate if it is sound, and else the sequential one."""
    found = importance(warp, random)
    return found if found.is_sound or not len(warp) else sequential(warp, random, found.pareto_k)


def sequential(warp: Warp, random: np.random.Generator, pareto_k: float = math.nan) -> Evidence:
    """Temper from the proposal to the posterior. The error comes from how few first ancestors remain."""
    w = random.standard_t(_freedom(len(warp)), (_PARTICLES, len(warp)))
    ratios, ancestors, heat, total, step = _log_weights(warp, w), np.arange(len(w)), 0.0, 0.0, 0.7
    while heat < 1:
        rise = _rise(ratios, 1 - heat)
        weights = softmax(rise * ratios)
        total += logsumexp(rise * ratios) - math.log(len(w))
        error, heat = _error(np.bincount(ancestors, weights, len(w))), min(heat + rise, 1.0)
        picks = _picks(weights, len(w), random)
        ancestors = ancestors[picks]
        w, ratios, step = _moved(warp, w[picks], ratios[picks], heat, step, random)
    return Evidence(w, np.full(len(w), 1 / len(w)), total, error, pareto_k, "smc")


def _rise(ratios: Array, most: float) -> float:
    """Return the rise in heat that leaves the kept share of the particles effective."""
    finite = ratios[np.isfinite(ratios)]

    def spare(rise: float) -> float:
        return float(1 / np.square(softmax(rise * finite)).sum() - _KEPT_SHARE * len(finite))

    return most if spare(most) >= 0 else max(brentq(spare, 0.0, most), min(1e-3, most))


def _moved(
    warp: Warp, w: Array, ratios: Array, heat: float, step: float, random: np.random.Generator
) -> tuple[Array, Array, float]:
    """Take Crank-Nicolson steps about the particles' own normal, until they forget where they began."""
    centre, start = w.mean(axis=0), w
    root = np.linalg.cholesky(np.atleast_2d(np.cov(w.T)) + 1e-3 * np.eye(len(warp)))
    whitening = np.linalg.inv(root).T

    def height(w: Array, ratios: Array) -> Array:
        return _log_proposal(w) + heat * ratios + 0.5 * np.square((w - centre) @ whitening).sum(axis=1)

    for _ in range(_MOST_MOVES):
        tried = centre + (1 - step**2) ** 0.5 * (w - centre) + step * random.standard_normal(w.shape) @ root.T
        new = _log_weights(warp, tried)
        taken = np.log(random.uniform(size=len(w))) < height(tried, new) - height(w, ratios)
        w, ratios = np.where(taken[:, None], tried, w), np.where(taken, new, ratios)
        step = min(step * math.exp(taken.mean() - 0.3), 1.0)
        if np.square((w - start) @ whitening).mean() > 2 * _FORGOTTEN:
            break
    return w, ratios, step


def _log_weights(warp: Warp, w: Array) -> Array:
    return warp.log_density(w) - _log_proposal(w)


def _log_proposal(w: Array) -> Array:
    freedom = _freedom(w.shape[1])
    constant = betaln(0.5, freedom / 2) + 0.5 * math.log(freedom)
    return -((freedom + 1) / 2 * np.log1p(w**2 / freedom) + constant).sum(axis=1)


def _freedom(size: int) -> int:
    """Return the degrees of freedom of each axis's tails. Heavy ones waste draws in many dimensions."""
    return min(size + 2, 10)


def _error(shares: np.ndarray) -> float:
    return float(np.linalg.norm(shares - 1 / len(shares)))


def _picks(weights: Array, count: int, random: np.random.Generator) -> np.ndarray:
    places = (np.arange(count) + random.uniform()) / count
    return np.searchsorted(weights.cumsum(), places, "right").clip(max=len(weights) - 1)


def _pareto_k(weights: Array) -> float:
    """Return the shape of the weights' tail, as in "Pareto Smoothed Importance Sampling"."""
    from pyro.ops.stats import fit_generalized_pareto

    tail = np.sort(weights)[-math.ceil(min(len(weights) / 5, 3 * len(weights) ** 0.5)) - 1 :]
    if tail[len(tail) // 4 + 1] - tail[0] <= 1e-12 * tail[-1]:  # a few draws hold all the weight
        return math.inf
    with CPU:  # Pyro makes tensors on the default device
        return float(fit_generalized_pareto(tensor((tail[1:] - tail[0]) / tail[-1], CPU))[0])
