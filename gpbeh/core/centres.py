"""The centres of a low-rank factor."""

import math

import torch
from torch import Tensor

from ..kernels.operator import Operator
from .factors import Dense, Factor, LowRank
from .pivoting import pivoted_cholesky
from .streamed import Regressors, row_blocks

EXACT_SITES = 3000

_POOL = 8000
_LEAST_LIMIT = 400
_GOLDEN = (math.sqrt(5) - 1) / 2


def forgetful(factor: Factor, sites: Tensor) -> LowRank:
    """Return a noisy factor in low rank, where rows can fade cheaply. New centres also suit more `sites`."""
    if isinstance(factor, LowRank):
        return factor
    if not isinstance(factor, Dense):
        raise ValueError("an interpolant holds every row exactly, so it cannot forget; use gb.fit")
    both = torch.cat([factor.centres, sites])
    basis = choose_centres(factor.operator, factor.noise, both, tolerance(len(both)), rank_limit(len(both)))
    return LowRank.of(factor.operator, factor.noise, *basis, factor.centres, factor.targets)


def tolerance(count: int) -> float:
    """Return the mean variance that centres may miss, as a share of the noise.

    Near the exact size it is so small that the switch does not show, even in the likelihood.
    """
    return min(1e-2, 1e-5 * max(count / EXACT_SITES, 1.0) ** 3)


def rank_limit(count: int) -> int:
    """Return the rank at which a pass over `count` sites costs about what the largest exact factor does."""
    return max(_LEAST_LIMIT, math.ceil(EXACT_SITES * math.sqrt(EXACT_SITES / count)))


def choose_centres(
    operator: Operator, noise: Tensor, sites: Tensor, enough: float, limit: int
) -> tuple[Tensor, Tensor]:
    """Return pivots from a pool of the sites, and their Cholesky factor."""
    sites = pool_of(sites)
    unit = operator.per_site(noise, sites)
    pivoted = pivoted_cholesky(operator, sites, unit, enough=enough, limit=limit, fast=True)
    return sites[pivoted.pivots], pivoted.lower


def pool_of(z: Regressors, sites_per_row: int = 1) -> Tensor:
    """Return the rows that centres are chosen among."""
    if len(z) <= (size := _POOL // sites_per_row):
        return z[:]
    # A thinned record would lose its rare extremes, which need centres most.
    norms = z[:0].new_empty(len(z))  # small results kept between large blocks would fragment the heap
    for rows in row_blocks(z):
        norms[rows] = torch.linalg.vector_norm(z[rows], dim=1)
    extremes = norms.topk(size // 16).indices
    return z[torch.cat([spread_out(len(z), size - len(extremes), z.device), extremes]).unique()]


def spread_out(count: int, size: int, device: torch.device) -> Tensor:
    """Return `size` of `count` row numbers, in order and evenly spread.

    The golden ratio keeps them from locking on to a periodic input, and smaller choices lie inside larger.
    """
    phase = (torch.arange(count, dtype=torch.float64, device=device) * _GOLDEN).frac_()
    rows = (phase * count < 2 * size + 2).nonzero()[:, 0]  # no two phases are further apart than 2/count
    return rows[phase[rows].topk(min(size, count), largest=False, sorted=False).indices].sort().values
