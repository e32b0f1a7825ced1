"""The kernel features of a loop's nonlinearity. They stay on the CPU, where its recursions run."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.linalg import block_diag, solve_triangular
from torch import Tensor

from ...core.centres import spread_out
from ...core.expansion import Bumps, Expansion
from ...core.pivoting import Pivoted, pivoted_cholesky
from ...data.lags import Layout
from ...data.record import Array
from ...kernels import Kernel
from ...kernels.hyperparameters import Hyperparameters
from ...kernels.operator import Operator
from ...kernels.terms import Opaque
from ...tensors import CPU, array, tensor

_POOL, _THINNED = 1500, 10_000
_MISSED = 1e-9  # of k(z, z); beyond this, whitening a feature costs too many digits


@dataclass(frozen=True, eq=False)
class Block:
    """Features ψ = lower⁻¹·k(centres, z) for some outputs of g."""

    operator: Operator
    centres: Tensor
    lower: Tensor

    @property
    def is_affine(self) -> bool:
        """Whether all its functions are a constant plus a linear map."""
        return self.operator.is_affine

    def grown(self, z: Tensor, limit: int) -> Block:
        """Return the block with pivots from the rows `z` added, up to `limit`. Old features stay."""
        rows = spread_out(len(z), _POOL, z.device)
        if len(z) > _THINNED and not self.is_affine:  # a thinned record would lose its rare extremes
            seen = z[:, self.operator.columns]
            rows = torch.cat([rows, (seen - seen.mean(0)).square().sum(1).topk(_POOL // 8).indices])
        sites = torch.cat([self.centres, self.operator.sites(z[rows])])
        start = Pivoted.at(self.operator, self.lower, sites, fast=True)
        unit = self.operator.diagonal(sites).mean().clamp_min(1e-300).expand(len(sites))
        enough, limit = (
            (1e-13, len(sites)) if self.is_affine else (_MISSED, limit * self.operator.sites_per_row)
        )
        pivoted = pivoted_cholesky(
            self.operator, sites, unit, enough=enough, limit=limit, start=start, fast=True
        )
        return Block(self.operator, sites[pivoted.pivots], pivoted.lower)


@dataclass(frozen=True, eq=False)
class Bank:
    """g(z), with one output for each of `kernels` and each output name of `layout`, kernel by kernel.

    Output i is ψ[f : f + n]·weights[w : w + n], with (f, w, n) its row of `links`.
    """

    kernels: tuple[Kernel, ...]
    layout: Layout
    blocks: tuple[Block, ...]

    @classmethod
    def of(cls, kernels: Sequence[Kernel], layout: Layout) -> Self:
        """Return a bank without centres, of kernels that have a number for every parameter."""
        blocks = []
        for kernel in kernels:
            hyperparameters = Hyperparameters(kernel, 0.0, layout, CPU, learn=False)
            for operator in hyperparameters.operators(hyperparameters.start):
                none = operator.sites(tensor(np.empty((0, len(layout))), CPU))
                blocks.append(Block(operator, none, none[:, :0]))
        return cls(tuple(kernels), layout, tuple(blocks))

    @property
    def size(self) -> int:
        """The number of weights."""
        return int(self.links[:, 1:].sum(axis=1).max(initial=0))

    @property
    def is_affine(self) -> bool:
        """Whether g is a constant plus a linear map."""
        return all(block.is_affine for block in self.blocks)

    @cached_property
    def links(self) -> NDArray[np.int64]:
        """``(q, 3)``: each output's first feature, first weight, and their number."""
        links, feature, weight = [], 0, 0
        for block in self.blocks:
            rank, coupled, count = len(block.centres), block.operator.coupled, len(block.operator.outputs)
            links += [
                (feature + i * rank * coupled, weight + i * rank * (not coupled), rank) for i in range(count)
            ]
            feature, weight = links[-1][0] + rank, links[-1][1] + rank
        return np.array(links, dtype=np.int64).reshape(-1, 3)

    @cached_property
    def whitening(self) -> Array:
        """The matrix that takes a row of kernel values to ψ."""
        parts = [np.empty((0, 0))]
        for block in self.blocks:
            inverse = solve_triangular(array(block.lower), np.eye(len(block.lower)), lower=True).T
            parts += [np.pad(inverse, ((0, self.padding(block)), (0, 0)))] * block.operator.sites_per_row
        return block_diag(*parts)

    @cached_property
    def source(self) -> Any:
        """What gives the kernel values: tables if compiled code knows the kernels, or else this bank."""
        from ..compiled import pack
        from .expand import Tables

        if not self.is_compiled:
            return self
        pieces, offsets, at = [], [], 0
        for block in self.blocks:
            ones = block.centres.new_ones(1, 1, len(block.centres))
            pieces += [Bumps(term, block.centres, ones, 0) for term in block.operator.terms]
            offsets += [at] * len(block.operator.terms)
            at += len(block.centres) + self.padding(block)
        none = tensor(np.empty((1, 0, 0)), self.blocks[0].centres.device if self.blocks else CPU)
        return Tables(
            pack(Expansion(none, none[..., :0].sum(2), tuple(pieces))), np.array(offsets, dtype=np.int64)
        )

    @cached_property
    def is_compiled(self) -> bool:
        """Whether every kernel is built in, with no coupling of outputs."""
        operators = [block.operator for block in self.blocks]
        parts = (part for operator in operators for term in operator.terms for part in term.parts)
        return not any(each.coupled for each in operators) and not any(
            isinstance(each, Opaque) for each in parts
        )

    def dual(self, weights: Array) -> Array:
        """Return the matrix that takes a row of kernel values to g, ``(q, values)``."""
        rows = [self.whitening[:, f : f + n] @ weights[w : w + n] for f, w, n in self.links]
        return np.array(rows).reshape(len(rows), len(self.whitening))

    def values(self, z: Array) -> Array:
        """Return the kernel values of rows `z`."""
        parts = [np.empty((len(z), 0))]
        for block, sites in self._sites(z):
            gram = array(block.operator.gram(block.centres, sites, fast=True)).T
            parts.append(np.pad(gram, ((0, 0), (0, self.padding(block)))).reshape(len(z), -1))
        return np.hstack(parts)

    def missed(self, z: Array, features: Array) -> Array:
        """Return the prior variance of each output that the `features` of `z` leave out, ``(rows, q)``."""
        prior = [np.empty((len(z), 0))]
        for block, sites in self._sites(z):
            own = array(block.operator.diagonal(sites)).reshape(len(z), -1)
            prior.append(np.broadcast_to(own, (len(z), len(block.operator.outputs))))
        held = np.array([np.square(features[:, f : f + n]).sum(axis=1) for f, _, n in self.links])
        return (np.hstack(prior) - held.reshape(-1, len(z)).T).clip(0.0)

    def grown(self, z: Array, limit: int, weights: Array) -> tuple[Bank, Array]:
        """Return the bank with up to `limit` centres in each block, and the weights of the same function."""
        blocks = (block.grown(tensor(z, CPU), limit) for block in self.blocks)
        bank = replace(self, blocks=tuple(blocks))
        padded = np.zeros(bank.size)
        for (_, old, count), (_, new, _) in zip(self.links, bank.links, strict=True):
            padded[new : new + count] = weights[old : old + count]
        return bank, padded

    def _sites(self, z: Array) -> Iterator[tuple[Block, Tensor]]:
        return ((block, block.operator.sites(tensor(z, CPU))) for block in self.blocks)

    def padding(self, block: Block) -> int:
        """Return how many zeros follow a block's kernel values."""
        from ..compiled import LANES

        return -len(block.centres) % LANES
