"""The three factorisations behind a posterior: exact with noise, exact without, and low rank."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from ..kernels.operator import Operator
from ..memory import size_of
from ..tensors import blocks, identity
from .linalg import backward_solve, cholesky_in_place, forward_solve
from .pivoting import MOST_CELLS, Pivoted, pivoted_cholesky, plain_cholesky

DENSE_SITES = math.isqrt(MOST_CELLS)

# An update keeps an old pivot while no new row would have been this many times larger.
_STALE_PIVOT = 1e3


@dataclass(frozen=True, eq=False)
class Factor:
    """Features ψ(z) = lower⁻¹·k(centres, z), in which the mean is ψ'·weights and Σ is k − ψ'ψ + s's.

    `noise` holds the variance of every output. Subclasses supply `weights`, and `spread` supplies s.
    """

    operator: Operator
    noise: Tensor
    centres: Tensor
    lower: Tensor

    @property
    def weights(self) -> Tensor:
        """``(rank, right-hand sides)``."""
        raise NotImplementedError

    @property
    def squared_norm(self) -> Tensor:
        """Y'(K + λI)⁺Y, which without noise is ‖f_N‖²."""
        return self.weights.square().sum()

    @property
    def log_likelihood(self) -> Tensor:
        """The log density of the targets."""
        raise ValueError("noise-free data have no likelihood")

    @cached_property
    def dual(self) -> Tensor:
        """The mean's coefficients on k(centres, ·)."""
        return backward_solve(self.lower, self.weights)

    @property
    def mean_terms(self) -> tuple[Tensor, Tensor]:
        """The sites and coefficients of the mean."""
        return self.centres, self.dual

    def features(self, sites: Tensor, fast: bool = False) -> Tensor:
        """Return ψ, ``(rank, sites)``."""
        return forward_solve(self.lower, self.operator.gram(self.centres, sites, fast))

    def spread(self, features: Tensor) -> Tensor:
        """Return s, the doubt left in the weights. Exact factors have none."""
        return features[:0]

    def extended(self, sites: Tensor, targets: Tensor) -> Factor:
        """Return the factor with more data."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Dense(Factor):
    """lower·lower' = K + λI on all training sites."""

    targets: Tensor

    @classmethod
    def of(cls, operator: Operator, noise: Tensor, sites: Tensor, targets: Tensor) -> Self:
        """Factor the training data; raises `torch.linalg.LinAlgError` if the noise is lost in rounding."""
        require_room(len(sites))
        return cls(operator, noise, sites, cholesky_in_place(_noisy_gram(operator, noise, sites)), targets)

    @cached_property
    def weights(self) -> Tensor:
        return forward_solve(self.lower, self.targets)

    @property
    def log_likelihood(self) -> Tensor:
        return gaussian_log_density(self.squared_norm, log_determinant(self.lower), self.targets.shape)

    def extended(self, sites: Tensor, targets: Tensor) -> Dense:
        old, total = len(self.centres), len(self.centres) + len(sites)
        require_room(total, "update with forgetting=, or fit all the data afresh")
        border = self.features(sites)
        corner = _noisy_gram(self.operator, self.noise, sites).addmm_(border.T, border, alpha=-1)
        lower = self.lower.new_empty(total, total).mT
        lower[:old, :old], lower[:old, old:] = self.lower, 0.0
        lower[old:, :old], lower[old:, old:] = border.T, cholesky_in_place(corner)
        centres, targets = torch.cat([self.centres, sites]), torch.cat([self.targets, targets])
        return replace(self, centres=centres, lower=lower, targets=targets)


@dataclass(frozen=True, eq=False)
class NoiseFree(Factor):
    """K = GG' to rounding, with the centres at the pivots. There is no jitter."""

    sites: Tensor
    targets: Tensor
    pivots: Tensor
    columns: Tensor

    @classmethod
    def of(
        cls, operator: Operator, noise: Tensor, sites: Tensor, targets: Tensor, start: Pivoted | None = None
    ) -> Self:
        """Factor the training data."""
        unit, may_fill = _largest_diagonal(operator, sites), not operator.is_finite
        if may_fill and start is None and (lower := plain_cholesky(operator, sites, unit)) is not None:
            order = torch.arange(len(sites), device=sites.device)
            return cls(operator, noise, sites, lower, sites, targets, order, lower)
        pivoted = pivoted_cholesky(operator, sites, unit, start=start, may_fill=may_fill)
        centres = sites[pivoted.pivots]
        return cls(operator, noise, centres, pivoted.lower, sites, targets, pivoted.pivots, pivoted.columns)

    @cached_property
    def weights(self) -> Tensor:
        rank = len(self.pivots)
        if rank == len(self.sites):
            return forward_solve(self.lower, self.targets[self.pivots])
        root = _largest_diagonal(self.operator, self.sites).sqrt()[:, None]
        triangle = torch.linalg.qr(torch.cat([self.columns, self.targets], 1) / root, mode="r").R
        return backward_solve(triangle[:rank, :rank].T, triangle[:rank, rank:])

    @cached_property
    def misfit(self) -> Tensor:
        """Y − Gw, which is rounding if an interpolant exists."""
        return self.targets - self.columns @ self.weights

    def extended(self, sites: Tensor, targets: Tensor) -> NoiseFree:
        features = self.features(sites)
        # A new row far from the old ones would meet their smallest pivots as huge multipliers, so pivoting
        # resumes from the first one that it would have beaten by far.
        before = self.operator.diagonal(sites) - (features.square().cumsum(0) - features.square())
        stale = (
            torch.maximum(before, features.square()) > _STALE_PIVOT * self.lower.diagonal()[:, None] ** 2
        ).any(1)
        kept = int((stale.cumsum(0) == 0).sum())
        start = Pivoted(self.pivots[:kept], torch.cat([self.columns[:, :kept], features[:kept].T]))
        sites, targets = torch.cat([self.sites, sites]), torch.cat([self.targets, targets])
        return self.of(self.operator, self.noise, sites, targets, start)


@dataclass(frozen=True, eq=False)
class LowRank(Factor):
    """Bayesian linear regression on the features of some centres, from sums over all rows.

    `moments` is [Ψ Y]'Λ⁻¹[Ψ Y], with Λ the noise. `sums` holds the number of sites, Σ log λ and
    Σ (k − ψ'ψ)/λ. What the centres miss of the kernel keeps its prior variance.
    """

    moments: Tensor
    sums: Tensor

    @classmethod
    def of(
        cls, operator: Operator, noise: Tensor, centres: Tensor, lower: Tensor, sites: Tensor, targets: Tensor
    ) -> LowRank:
        """Factor the training data on `centres`, whose own Cholesky factor is `lower`."""
        size = len(centres) + targets.shape[1]
        nothing = lower.new_zeros(()).expand(size, size)
        return cls(operator, noise, centres, lower, nothing, lower.new_zeros(3)).extended(sites, targets)

    @cached_property
    def precision_root(self) -> Tensor:
        """The Cholesky factor of the weights' precision, I + Ψ'Λ⁻¹Ψ."""
        rank = len(self.centres)
        return cholesky_in_place(self.moments[:rank, :rank] + identity(rank, self.lower))

    @cached_property
    def _projected(self) -> Tensor:
        rank = len(self.centres)
        return forward_solve(self.precision_root, self.moments[:rank, rank:])

    @cached_property
    def weights(self) -> Tensor:
        return backward_solve(self.precision_root, self._projected)

    @property
    def squared_norm(self) -> Tensor:
        return (
            self.moments.diagonal()[len(self.centres) :].sum() - self._projected.square().sum()
        ).clamp_min(0.0)

    @property
    def log_likelihood(self) -> Tensor:
        return self.bound(self.squared_norm)

    def bound(self, squared_norm: Tensor) -> Tensor:
        """Return the variational lower bound on the log likelihood, which is tight when k = ψ'ψ."""
        count, log_noise, missed = self.sums
        penalty = log_determinant(self.precision_root) + log_noise + missed
        return gaussian_log_density(squared_norm, penalty, (int(count), self.weights.shape[1]))

    def spread(self, features: Tensor) -> Tensor:
        return forward_solve(self.precision_root, features)

    def extended(self, sites: Tensor, targets: Tensor, forgetting: float = 1.0) -> LowRank:
        """Return the factor with more data. Each new row multiplies every earlier one's weight."""
        ages = torch.arange(len(sites) - 1, -1, -1, device=sites.device) // self.operator.sites_per_row
        weights, kept = (
            forgetting ** ages.to(sites.dtype),
            forgetting ** (len(sites) // self.operator.sites_per_row),
        )
        noise, rank = self.operator.per_site(self.noise, sites), len(self.centres)
        added, precision = self.moments.new_zeros(self.moments.shape), weights / noise
        half = len(added) // 2
        for rows in blocks(len(sites), rank, like=sites):
            joined = torch.cat([self.features(sites[rows], fast=True), targets[rows].T])
            joined.mul_(precision[rows].sqrt())
            added[:half].addmm_(joined[:half], joined.T)
            added[half:, half:].addmm_(joined[half:], joined[half:].T)
        added[half:, :half] = added[:half, half:].T
        missed = self.operator.diagonal(sites) @ precision - added.diagonal()[:rank].sum()
        sums = torch.stack([weights.sum(), weights @ noise.log(), missed.clamp_min(0.0)])
        return replace(self, moments=added.add_(self.moments, alpha=kept), sums=kept * self.sums + sums)


def log_determinant(lower: Tensor) -> Tensor:
    """Return log |LL'|."""
    return 2 * lower.diagonal(0, -2, -1).log().sum(-1)


def gaussian_log_density(squared_norm: Tensor, log_det: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Return the log density of independent columns of `shape`, given Σ y'K⁻¹y and log |K|."""
    count, sides = shape
    return -0.5 * (squared_norm + sides * (log_det + count * math.log(2 * math.pi)))


def _noisy_gram(operator: Operator, noise: Tensor, sites: Tensor) -> Tensor:
    gram = operator.upper(sites)
    gram.diagonal().add_(operator.per_site(noise, sites))
    return gram


def _largest_diagonal(operator: Operator, sites: Tensor) -> Tensor:
    """Return for each site the largest k(z, z) of its output, so that no output's units hide another."""
    largest = operator.diagonal(sites).reshape(-1, operator.sites_per_row).amax(0)
    return torch.where(largest == 0, 1.0, largest).repeat(len(sites) // operator.sites_per_row)


def require_room(count: int, remedy: str = "use fewer rows") -> None:
    """Refuse a dense factor of so many sites if it is too large."""
    if count > DENSE_SITES:
        raise ValueError(
            f"an exact model of {count} rows needs {size_of(count**2)}, over the limit of 1 GiB; {remedy}"
        )
