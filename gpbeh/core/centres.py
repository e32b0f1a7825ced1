"""Which factor to use, and the centres of a low-rank one."""

import contextlib
import math
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from operator import call

import torch
from torch import Tensor

from ..executors import results_on
from ..kernels.operator import Operator
from .factors import Dense, Factor, LowRank, NoiseFree
from .pivoting import pivoted_cholesky

EXACT_SITES = 3000

_POOL, _SHARD = 8000, 50_000
_LEAST_LIMIT = 400
_GOLDEN = (math.sqrt(5) - 1) / 2


def factorise(
    operator: Operator,
    noise: Tensor,
    sites: Tensor,
    targets: Tensor,
    *,
    exact: bool = False,
    executor: Executor | None = None,
) -> Factor:
    """Return the factor that the noise and the number of sites call for; an `exact` one for any number."""
    if not noise.any():
        return NoiseFree.of(operator, noise, sites, targets)
    if exact or len(sites) <= EXACT_SITES:
        # A noise variance under the rounding of K defeats plain Cholesky, but not the pivoted one.
        with contextlib.suppress(torch.linalg.LinAlgError):
            return Dense.of(operator, noise, sites, targets)
    count = min(len(sites), EXACT_SITES) if exact else len(sites)
    centres, lower = choose_centres(operator, noise, sites, tolerance(count), rank_limit(count))
    # Sums over rows add across shards. A view would carry all rows along to its worker.
    shards = zip(sites.split(_SHARD), targets.split(_SHARD), strict=True)
    copies = (map(torch.clone, shard) if executor else shard for shard in shards)
    tasks = [partial(LowRank.of, operator, noise, centres, lower, *shard) for shard in copies]
    results = (
        results_on(executor, tasks, torch.get_num_threads())
        if executor and len(tasks) > 1
        else map(call, tasks)
    )
    total = next(results)
    for factor in results:
        total = replace(total, moments=total.moments + factor.moments, sums=total.sums + factor.sums)
    return total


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
    if len(sites) > _POOL:
        # A thinned record would lose its rare extremes, which need centres most.
        extremes = torch.linalg.vector_norm(sites, dim=1).topk(_POOL // 16).indices
        sites = sites[
            torch.cat([spread_out(len(sites), _POOL - len(extremes), sites.device), extremes]).unique()
        ]
    unit = operator.per_site(noise, sites)
    pivoted = pivoted_cholesky(operator, sites, unit, enough=enough, limit=limit, fast=True)
    return sites[pivoted.pivots], pivoted.lower


def spread_out(count: int, size: int, device: torch.device) -> Tensor:
    """Return `size` of `count` row numbers, in order and evenly spread.

    The golden ratio keeps them from locking on to a periodic input, and smaller choices lie inside larger.
    """
    phase = (torch.arange(count, dtype=torch.float64, device=device) * _GOLDEN).frac_()
    rows = (phase * count < 2 * size + 2).nonzero()[:, 0]  # no two phases are further apart than 2/count
    return rows[phase[rows].topk(min(size, count), largest=False, sorted=False).indices].sort().values
