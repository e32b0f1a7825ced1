"""The functions that each group's contribution, and each pair's, is made of."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from ...core.centres import spread_out
from ...core.linalg import forward_solve
from ...core.pivoting import pivoted_cholesky
from ...data.lags import Times
from ...data.record import Array
from ...kernels.operator import Operator
from ...kernels.terms import Radial, Series, Term
from ...tensors import CPU, tensor
from .steps import Step
from .subject import Subject, View

_POOL, _MISSED = 1200, 1e-9
_RANK, _LEAST_RANK, _ALL_RANKS = 100, 20, 1200  # of one kernel, and of all kernels together
_SMOOTH, _ROUGH = 2.0, 0.2  # lengthscales, for columns whose weighted variances add up to 1
_FADING = 3.0  # a window's oldest lag weighs e to the minus this
_SOLO_REACH = 6.0  # standard deviations of the output
_PRODUCTS, _LEAST_FACTORS, _MOST_FACTORS = 500, 3, 10  # features of all pairs, and of each side of one


@dataclass(frozen=True, eq=False)
class Basis:
    """Pivoted-Cholesky features of a kernel, with zero mean and a total variance of 1 on a pool of rows.

    One that `is_broad` stands for what the plant may do unseen by the model, so bands never narrow its prior.
    """

    operator: Operator
    centres: Tensor
    lower: Tensor
    mean: Tensor
    is_broad: bool

    @classmethod
    def of(cls, operator: Operator, pool: Tensor, rank: int, *, is_broad: bool = False) -> list[Basis]:
        """Return the basis, unless its functions are constant."""
        pool = pool.to(operator.terms[0].variance.device) if operator.terms else pool
        if not (unit := operator.diagonal(pool).mean()) > 0:
            return []
        found = pivoted_cholesky(
            operator, pool, unit.expand(len(pool)), enough=_MISSED, limit=rank, fast=True
        )
        if (size := found.columns.var(0, correction=0).sum().sqrt()) < 1e-4 * unit.sqrt():
            return []
        return [cls(operator, pool[found.pivots], found.lower * size, found.columns.mean(0) / size, is_broad)]

    def __call__(self, x: Tensor) -> Tensor:
        """Return the features, ``(rows, rank)``. A model's own kernel stays on the model's device."""
        gram = self.operator.gram(self.centres, x.to(self.centres.device), fast=True)
        return (forward_solve(self.lower, gram).T - self.mean).to(x.device)


@dataclass(frozen=True, eq=False)
class Block:
    """The `bases` of one group, on x = [z with the others at rest, its columns times `gain`, its solos]."""

    subject: Subject
    number: int
    gain: Array
    unit: Array
    device: torch.device
    bases: tuple[Basis, ...] = ()

    @classmethod
    def of(cls, subject: Subject, number: int, view: View, groups: int, device: torch.device) -> Block:
        """Return the block of one of so many `groups`. Its first basis is the linear one."""
        rows, columns = pool_of(view), subject.columns[number]
        spread, weights = view.z[rows][:, columns].std(axis=0), np.exp(-_FADING * subject.ages[columns])
        moves = spread > 1e-9 * np.abs(subject.centre[columns])
        gain = moves * np.sqrt(weights / max(weights @ moves, 1e-300)) / np.where(moves, spread, 1.0)
        block = cls(subject, number, gain, unit_of(view), device)
        if not moves.any():
            return block
        x, rank = block.inputs(view, rows), min(_RANK, max(_ALL_RANKS // (3 * groups), _LEAST_RANK))
        edges = np.cumsum([len(subject.centre), len(columns)])
        own, solos = (each.tolist() for each in np.split(np.arange(x.shape[1]), edges)[1:])
        bases = Basis.of(_linear(x, own), x, len(own), is_broad=True)
        if isinstance(subject, Step):
            bases += Basis.of(subject.regression.kernel, x, 3 * rank // 2, is_broad=True)
        else:  # the solos know the input's past better than any fixed filter
            bases += Basis.of(_linear(x, solos), x, len(solos))
            own += solos[: len(block.unit)]
        bases += Basis.of(_radial(x, own, _SMOOTH), x, rank // 2, is_broad=True)
        return replace(block, bases=(*bases, *Basis.of(_radial(x, own, _ROUGH), x, rank)))

    def inputs(self, view: View, rows: Times) -> Tensor:
        """Return x."""
        z, columns = view.z[rows], self.subject.columns[self.number]
        own = (z[:, columns] - self.subject.centre[columns]) * self.gain
        solos = _held(view.solos[rows, self.number], self.unit).reshape(len(z), -1)
        return tensor(np.hstack([self.subject.alone(z, columns), own, solos]), self.device)

    def solo(self, view: View) -> Array:
        """Return the model's own account of this block, ``(rows, p)``."""
        return view.solos[:, self.number, 0]


@dataclass(frozen=True, eq=False)
class Pair:
    """The `bases` of what two blocks do only together, on x = [each one's main features, the pair's solo]."""

    blocks: tuple[Block, Block]
    number: int
    axes: tuple[Tensor, ...] = ()
    bases: tuple[Basis, ...] = ()

    @classmethod
    def of(cls, blocks: tuple[Block, Block], number: int, view: View, pairs: int) -> Pair:
        """Return one of so many `pairs`, whose solo is the subject's `number`."""
        if not all(block.bases for block in blocks):
            return cls(blocks, number)
        rows, count = pool_of(view), min(max(math.isqrt(_PRODUCTS // pairs), _LEAST_FACTORS), _MOST_FACTORS)
        axes = (
            torch.linalg.svd(_broad(block, view, rows), full_matrices=False).Vh[:count].T for block in blocks
        )
        x = (pair := cls(blocks, number, tuple(axes))).inputs(view, rows)
        edges = np.cumsum([each.shape[1] for each in pair.axes])
        first, second, solo = (each.tolist() for each in np.split(np.arange(x.shape[1]), edges))
        bases = *Basis.of(_linear(x, first, second), x, count**2), *Basis.of(_linear(x, solo), x, len(solo))
        return replace(pair, bases=bases)

    def inputs(self, view: View, rows: Times) -> Tensor:
        """Return x."""
        sides = [_broad(block, view, rows) @ axes for block, axes in zip(self.blocks, self.axes, strict=True)]
        return torch.cat(
            [*sides, tensor(_held(self.solo(view)[rows], self.blocks[0].unit), sides[0].device)], 1
        )

    def solo(self, view: View) -> Array:
        """As for a `Block`."""
        return view.solos[:, self.number, 0] - sum(block.solo(view) for block in self.blocks)


def features(part: Block | Pair, view: View, rows: Times) -> list[Tensor]:
    """Return the features of each of a part's bases."""
    if not part.bases:
        return []
    x = part.inputs(view, rows)
    return [basis(x) for basis in part.bases]


def pool_of(view: View) -> Times:
    """Return some of the known rows, evenly spread."""
    return view.known[spread_out(len(view.known), _POOL, CPU).numpy()]


def unit_of(view: View) -> Array:
    """Return the size of each output's target, which is never 0."""
    target = view.target[view.known]
    return np.maximum(target.std(axis=0), 1e-9 * np.abs(target).max(axis=0) + 1e-100)


def _held(solos: Array, unit: Array) -> Array:
    return (solos / unit).clip(-_SOLO_REACH, _SOLO_REACH)


def _broad(block: Block, view: View, rows: Times) -> Tensor:
    x = block.inputs(view, rows)
    return torch.cat([basis(x) for basis in block.bases if basis.is_broad], 1)


def _linear(like: Tensor, *sides: list[int]) -> Operator:
    """Return the product of a linear kernel on each side's columns."""
    parts = tuple(Series(own, like.new_ones(len(own)), like.new_tensor([0.0, 1.0])) for own in sides)
    return Operator((Term(like.new_ones(()), parts),), (0,))


def _radial(like: Tensor, columns: list[int], lengthscale: float) -> Operator:
    part = Radial(columns, like.new_full((len(columns),), 1 / lengthscale), math.inf)
    return Operator((Term(like.new_ones(()), (part,)),), (0,))
