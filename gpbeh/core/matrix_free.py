"""(K + Λ)⁻¹Y by conjugate gradients, with K never held."""

import warnings
from collections.abc import Callable
from itertools import combinations_with_replacement

import torch
from linear_operator import LinearOperator
from linear_operator.utils import linear_cg
from linear_operator.utils.warnings import NumericalWarning
from torch import Tensor

from ..kernels.operator import Operator
from ..progress import progress

TOLERANCE = 1e-6  # of ‖(K + Λ)·a − y‖ / ‖y‖, for each column y

_TILE, _CARD_TILE = 768, 4096
_STEPS, _RESTARTS = 200, 5


class NoisyGram(LinearOperator):
    """K + Λ among some sites, computed a tile at a time in every product."""

    def __init__(self, sites: Tensor, variances: Tensor, operator: Operator) -> None:
        super().__init__(sites, variances, operator=operator)
        self.sites, self.variances, self.operator = sites, variances, operator

    def _size(self) -> torch.Size:
        return torch.Size((len(self.sites), len(self.sites)))

    def _transpose_nonbatch(self) -> NoisyGram:
        return self

    def _matmul(self, rhs: Tensor) -> Tensor:
        product, side = self.variances[:, None] * rhs, _TILE if rhs.is_cpu else _CARD_TILE
        tiles = [slice(first, first + side) for first in range(0, len(rhs), side)] if rhs.any() else []
        for rows, columns in combinations_with_replacement(tiles, 2):
            tile = self.operator.gram(self.sites[rows], self.sites[columns], fast=True)
            product[rows] += tile @ rhs[columns]
            if rows != columns:
                product[columns] += tile.T @ rhs[rows]
        return product


def solved(
    gram: NoisyGram, targets: Tensor, start: Tensor, preconditioner: Callable[[Tensor], Tensor]
) -> Tensor:
    """Return the solution from a `start`. Its residual is computed afresh, since CG's own can drift."""
    solution, sizes = start, targets.norm(dim=0).clamp_min(1e-300)
    with warnings.catch_warnings(), progress("solving", "steps") as bar:
        warnings.simplefilter("ignore", NumericalWarning)

        def product(vectors: Tensor) -> Tensor:
            bar.update()
            return gram @ vectors

        for restarts in range(_RESTARTS + 1):
            residual = targets - product(solution)
            if (worst := float((residual.norm(dim=0) / sizes).max())) <= TOLERANCE:
                return solution
            if restarts < _RESTARTS:
                wanted = 0.5 * TOLERANCE / worst / targets.shape[1]
                solution = solution + linear_cg(
                    product,
                    residual,
                    tolerance=wanted,
                    eps=1e-100,
                    max_iter=_STEPS,
                    preconditioner=preconditioner,
                )
    raise ValueError(
        f"conjugate gradients left a relative residual of {worst:.1g}, over {TOLERANCE:g}: the noise is too "
        "small for this kernel on so many rows; leave out exact=True, or fix a larger noise"
    )
