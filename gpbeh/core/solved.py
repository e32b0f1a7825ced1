"""The exact posterior mean of more rows than a dense factor can hold."""

from dataclasses import dataclass, fields

import torch
from torch import Tensor

from ..tensors import blocks
from .factors import LowRank
from .linalg import backward_solve


@dataclass(frozen=True, eq=False)
class Solved(LowRank):
    """The mean is k(·, sites)·coefficients. The low-rank factor preconditions those, and gives the bands."""

    sites: Tensor
    targets: Tensor
    coefficients: Tensor

    @classmethod
    def from_low_rank(cls, factor: LowRank, sites: Tensor, targets: Tensor, start: Tensor) -> Solved:
        """Solve for the rows that the `factor` has summed, from a `start`."""
        from .matrix_free import NoisyGram, solved  # linear_operator is slow to import

        variances = factor.operator.per_site(factor.noise, sites)
        pieces = blocks(len(sites), len(factor.centres), like=sites)

        def preconditioned(residual: Tensor) -> Tensor:
            """Return (Ψ'Ψ + Λ)⁻¹·residual, by Woodbury's identity."""
            scaled = residual / variances[:, None]
            sums = (factor.features(sites[rows], fast=True) @ scaled[rows] for rows in pieces)
            weights = backward_solve(factor.precision_root, factor.spread(sum(sums, start=next(sums))))
            for rows in pieces:
                scaled[rows] -= factor.features(sites[rows], fast=True).T @ weights / variances[rows, None]
            return scaled

        coefficients = solved(NoisyGram(sites, variances, factor.operator), targets, start, preconditioned)
        return cls(**_parts(factor), sites=sites, targets=targets, coefficients=coefficients)

    @property
    def mean_terms(self) -> tuple[Tensor, Tensor]:
        return self.sites, self.coefficients

    def extended(self, sites: Tensor, targets: Tensor, forgetting: float = 1.0) -> LowRank:
        factor = LowRank(**_parts(self)).extended(sites, targets, forgetting)
        if forgetting < 1:
            return factor
        start = torch.cat([self.coefficients, torch.zeros_like(targets)])
        return self.from_low_rank(
            factor, torch.cat([self.sites, sites]), torch.cat([self.targets, targets]), start
        )


def _parts(factor: LowRank) -> dict:
    return {field.name: getattr(factor, field.name) for field in fields(LowRank)}
