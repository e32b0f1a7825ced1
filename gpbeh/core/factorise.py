"""Which factor to use, and how a low-rank one is summed and grown."""

import contextlib
from collections.abc import Iterator
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import call

import torch
from torch import Tensor

from ..executors import results_on
from ..kernels.operator import Operator
from ..memory import require_memory
from ..tensors import identity
from .centres import EXACT_SITES, choose_centres, pool_of, rank_limit, tolerance
from .factors import DENSE_SITES, Dense, Factor, LowRank, NoiseFree
from .linalg import backward_solve, forward_solve
from .solved import Solved
from .streamed import Regressors, only

_SHARD, _SHARD_CELLS = 50_000, 1 << 23
_STRETCH, _HELD_EVERY = 250, 5
_WORTHWHILE = 0.97  # the last doubling of the rank must have cut the squared held-out error to this share
_UNEXPLAINED = 2.0  # times the noise; with far too few centres, twice as many gain nothing yet


@dataclass(frozen=True, eq=False)
class Method:
    """An `exact` mean for any number of rows, or at most so many centres; and where shards are summed."""

    exact: bool = False
    rank: int | None = None
    executor: Executor | None = None


def factorise(operator: Operator, noise: Tensor, z: Regressors, y: Tensor, method: Method) -> Factor:
    """Return the factor that the noise and the number of sites call for."""
    count = len(z) * operator.sites_per_row
    if not noise.any():
        return NoiseFree.of(operator, noise, operator.sites(z[:]), operator.targets(y))
    if not method.rank and count <= (DENSE_SITES if method.exact else EXACT_SITES):
        # A noise variance under the rounding of K defeats plain Cholesky, but not the pivoted one.
        with contextlib.suppress(torch.linalg.LinAlgError):
            return Dense.of(operator, noise, operator.sites(z[:]), operator.targets(y))
        return _low_rank(operator, noise, z, y, min(count, EXACT_SITES), method)
    if not method.exact:
        return _low_rank(operator, noise, z, y, count, method)
    factor, targets = _low_rank(operator, noise, z, y, count, method), operator.targets(y)
    return Solved.from_low_rank(factor, operator.sites(z[:]), targets, torch.zeros_like(targets))


def require_room_for(method: Method, sites: int, columns: int) -> None:
    """Refuse a method that cannot fit in memory, before any tuning."""
    if method.rank:
        cells = 6 * min(method.rank, sites) * max(min(method.rank, sites), EXACT_SITES)
        require_memory(cells, f"a model of rank {method.rank}", "lower the rank, or leave it out")
    if method.exact:
        cells = 4 * sites * (sites if sites <= DENSE_SITES else columns + 4)
        require_memory(cells, f"an exact model of {sites} rows", "leave out exact=True")


def _low_rank(
    operator: Operator, noise: Tensor, z: Regressors, y: Tensor, count: int, method: Method
) -> LowRank:
    """Sum all rows, on twice the centres each time while they miss much and held-out rows gain by them."""
    pool, limit = operator.sites(pool_of(z, operator.sites_per_row)), method.rank or rank_limit(count)
    enough = 0.0 if method.rank else tolerance(count)
    is_held = torch.arange(len(z), device=y.device) // _STRETCH % _HELD_EVERY == _HELD_EVERY - 1
    while True:
        centres, lower = choose_centres(operator, noise, pool, enough, limit)
        summed = partial(_summed, operator, noise, centres, lower, z, y, method.executor)
        if method.rank or len(centres) < limit or limit >= EXACT_SITES or not is_held.any():
            return summed(torch.ones_like(is_held))
        fitted, held = summed(~is_held), summed(is_held)
        half, error = (_held_error(fitted, held, rank) for rank in (limit // 2, limit))
        if _WORTHWHILE * half < error < _UNEXPLAINED:
            return _joined(fitted, held)
        limit = min(2 * limit, EXACT_SITES)
        del centres, lower, summed, fitted, held  # the next round needs their room


def _summed(
    operator: Operator,
    noise: Tensor,
    centres: Tensor,
    lower: Tensor,
    z: Regressors,
    y: Tensor,
    executor: Executor | None,
    wanted: Tensor,
) -> LowRank:
    """Return the factor of the `wanted` rows. Sums add across shards."""
    shards = wanted.nonzero()[:, 0].split(min(_SHARD, _SHARD_CELLS // z.shape[1]))
    tasks = [partial(_shard, operator, noise, centres, lower, only(z, rows), y[rows]) for rows in shards]
    results: Iterator[LowRank] = (
        results_on(executor, tasks, torch.get_num_threads())
        if executor and len(tasks) > 1
        else map(call, tasks)
    )
    return reduce(_joined, results)


def _shard(
    operator: Operator, noise: Tensor, centres: Tensor, lower: Tensor, z: Regressors, y: Tensor
) -> LowRank:
    return LowRank.of(operator, noise, centres, lower, operator.sites(z[:]), operator.targets(y))


def _joined(one: LowRank, other: LowRank) -> LowRank:
    return replace(one, moments=one.moments + other.moments, sums=one.sums + other.sums)


def _held_error(fitted: LowRank, held: LowRank, rank: int) -> float:
    """Return the squared error on the `held` rows, over the noise, of a fit on the first centres."""
    root, full = fitted.precision_root[:rank, :rank], len(fitted.centres)
    weights = backward_solve(root, forward_solve(root, fitted.moments[:rank, full:]))
    mix = -identity(len(held.moments), root)[:, full:]
    mix[:rank] = weights
    return float((held.moments @ mix * mix).sum() / (held.sums[0] * mix.shape[1]))
