"""Rank-revealing Cholesky factorisation that never forms the Gram matrix."""

from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np
import torch
from scipy.linalg.lapack import dpstrf
from torch import Tensor

from ..kernels.operator import Operator
from ..tensors import EPSILON, array, blocks, tensor, threads_for_torch
from .linalg import cholesky_in_place, forward_solve

MOST_CELLS = 1 << 27  # 1 GiB of float64

_BLOCK, _HIGH_RANK, _WORTH_THREADS = 64, 16, 1500
# A pivot must be at least this share of the largest remaining diagonal, which bounds the multipliers.
_PIVOT_SHARE = 0.1
_CLEAR_PIVOT, _FEW_SITES = 1e-6, 400


@dataclass(frozen=True, eq=False)
class Pivoted:
    """K ≈ GG'. `columns` is G ``(sites, rank)``, and its rows at `pivots` are lower triangular."""

    pivots: Tensor
    columns: Tensor

    @classmethod
    def at(cls, operator: Operator, lower: Tensor, sites: Tensor, *, fast: bool = False) -> Pivoted:
        """Return the factor on `sites` whose pivots are the first of them, with Cholesky factor `lower`."""
        rank = len(lower)
        features = forward_solve(lower, operator.gram(sites[:rank], sites[rank:], fast=fast))
        return cls(torch.arange(rank, device=sites.device), torch.cat([lower, features.T]))

    @property
    def lower(self) -> Tensor:
        """The Cholesky factor of the kernel among the pivots."""
        return self.columns[self.pivots]


def pivoted_cholesky(
    operator: Operator,
    sites: Tensor,
    unit: Tensor,
    *,
    enough: float = 0.0,
    limit: int | None = None,
    start: Pivoted | None = None,
    fast: bool = False,
    may_fill: bool = False,
) -> Pivoted:
    """Factor the kernel on `sites`, a block of pivots at a time, carrying on from `start` if given.

    Each site's remaining diagonal is measured in its own `unit`. It stops when the largest is at the level of
    rounding, N·ε·max diag K; when their mean is at most `enough`; or at rank `limit`. With neither, a rank
    that `may_fill` the matrix is finished by LAPACK once it proves high, in a third of the arithmetic.
    """
    count = len(sites)
    limit = count if limit is None else min(limit, count)
    remaining = operator.diagonal(sites) / unit
    if not remaining.isfinite().all():
        raise ValueError(
            "the kernel overflows or is NaN on these data; rescale them or set a longer lengthscale"
        )
    cut = count * EPSILON * float(remaining.max())
    pivots = sites.new_empty(0, dtype=torch.long) if start is None else start.pivots
    rows = (
        sites.new_empty(0, count) if start is None else start.columns.T
    )  # G', so that it grows contiguously
    remaining -= torch.linalg.vector_norm(rows, dim=0).square() / unit
    random = np.random.default_rng(0)

    while (rank := len(pivots)) < limit:
        remaining.index_fill_(0, pivots, 0.0).clamp_min_(0.0)
        largest, excess = float(remaining.max()), float(remaining.sum()) - enough * count
        if largest <= cut or excess <= 0:
            break
        if (
            may_fill
            and sites.is_cpu
            and 2 * count**2 <= MOST_CELLS
            and count <= _HIGH_RANK * (rank + _BLOCK // 2)
        ):
            return _finished(operator, sites, unit, Pivoted(pivots, rows[:rank].T), cut)
        # Neighbours in time explain each other, so draw the candidates from all near-largest sites.
        luck = tensor(random.uniform(1.0, 0.9 / _PIVOT_SHARE, count), sites.device)
        candidates = (remaining * luck * (remaining > cut)).topk(min(_BLOCK, count)).indices
        known = rows[:rank, candidates]
        block = operator.gram(sites[candidates], sites[candidates], fast).addmm(known.T, known, alpha=-1)
        root = unit[candidates].sqrt()
        block = (block / root / root[:, None]).diagonal_scatter(remaining[candidates])
        order, corner = _greedy(block, max(cut, _PIVOT_SHARE * largest), limit - rank)
        chosen, corner = candidates[order], corner * root[order, None]

        new = operator.dense(sites, sites[chosen], fast).addmm_(rows[:rank].T, known[:, order], alpha=-1)
        new = torch.linalg.solve_triangular(corner, new.T, upper=False).index_fill_(1, pivots, 0.0)
        new[:, chosen] = corner.T
        gains = new.square() / unit
        needed = int((gains.sum(1).cumsum(0) < excess).sum()) + 1 if enough else len(new)
        rows = _appended(rows, rank, new[:needed], limit)
        remaining -= gains[:needed].sum(0)
        pivots = torch.cat([pivots, chosen[:needed]])
    return Pivoted(pivots, rows[: len(pivots)].T)


def plain_cholesky(operator: Operator, sites: Tensor, unit: Tensor) -> Tensor | None:
    """Return the factor with the sites in their own order, or None unless the rank is clearly full.

    A few neighbours show most kernels that need pivoting, so of many sites they are factored first.
    """
    if len(sites) ** 2 > MOST_CELLS:
        return None
    for count in (_BLOCK, len(sites)) if len(sites) > _FEW_SITES else (len(sites),):
        try:
            lower = cholesky_in_place(operator.upper(sites[:count]))
        except torch.linalg.LinAlgError:
            return None
        pivots = array(lower.diagonal().square() / unit[:count])
        if not (pivots[:_BLOCK].min() > _CLEAR_PIVOT**0.5 and pivots.min() > _CLEAR_PIVOT):
            return None
    return lower


def _finished(operator: Operator, sites: Tensor, unit: Tensor, begun: Pivoted, cut: float) -> Pivoted:
    """Factor all that the `begun` factor leaves, as one dense block."""
    rank = len(begun.pivots)
    rest = torch.ones_like(unit, dtype=torch.bool).index_fill_(0, begun.pivots, False).nonzero()[:, 0]
    known, own, scale = (
        begun.columns[rest],
        sites[rest],
        unit[rest].rsqrt() * tensor(_slope(len(rest)), sites.device),
    )
    block = sites.new_zeros(len(rest), len(rest))
    for rows in blocks(len(rest), len(rest), cells=1 << 17):
        later = slice(rows.start, None)
        strip = operator.gram(own[rows], own[later]).addmm(known[rows], known[later].T, alpha=-1)
        torch.mul(strip.mul_(scale[later]), scale[rows, None], out=block[rows, later])
    with threads_for_torch() if len(rest) < _WORTH_THREADS else nullcontext():
        factor, order, found, _ = dpstrf(array(block).T, tol=cut, lower=1, overwrite_a=True)
    order = torch.as_tensor(order.astype(np.int64) - 1, device=sites.device)
    columns = torch.nn.functional.pad(begun.columns, (0, found))
    columns[rest[order], rank:] = tensor(factor.T[:found], sites.device).triu_().div_(scale[order]).T
    return Pivoted(torch.cat([begun.pivots, rest[order[:found]]]), columns)


def _slope(count: int) -> np.ndarray:
    """A slight slope breaks ties by position, where rounding would break them by the data's units."""
    return 1 - 1e-7 * np.arange(count)


def _greedy(block: Tensor, smallest: float, most: int) -> tuple[Tensor, Tensor]:
    """Return the pivot order and Cholesky factor of a small block, down to pivots of size `smallest`."""
    slope = _slope(len(block))
    factor, order, rank, _ = dpstrf(array(block) * slope * slope[:, None], tol=smallest, lower=1)
    order = order[: min(rank, most)].astype(np.int64) - 1
    corner = np.tril(factor[: len(order), : len(order)]) / slope[order, None]
    return torch.as_tensor(order, device=block.device), tensor(corner, block.device)


def _appended(rows: Tensor, used: int, new: Tensor, limit: int) -> Tensor:
    count, total = rows.shape[1], used + len(new)
    if total * count > MOST_CELLS:
        raise ValueError(
            f"the kernel's rank on these {count} rows is over {used}, so its exact factor passes the limit "
            "of 1 GiB; use fewer rows, a kernel of lower rank, or gb.fit"
        )
    if total > len(rows):
        grown = rows.new_empty(min(2 * total, limit, MOST_CELLS // count), count)
        grown[:used] = rows[:used]
        rows = grown
    rows[used:total] = new
    return rows
