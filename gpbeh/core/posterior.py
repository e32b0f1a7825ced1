"""The posterior of a multi-output Gaussian process, with or without noise."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from ..kernels.operator import Operator
from ..memory import size_of
from .centres import forgetful
from .factorise import Method, factorise
from .factors import Factor
from .pivoting import MOST_CELLS
from .solved import Solved
from .streamed import Regressors, row_blocks

_HIDES_ROUNDING = 1e-6  # a noise variance under which expanded distances would show in Σ


@dataclass(frozen=True, eq=False)
class Posterior:
    """f(z) given data. Without noise its mean is the minimum-norm interpolant and its covariance is Σ_N.

    Rows `z` are ``(rows, columns)`` tensors in the model's units. There is one factor for each independent
    group of outputs, in the outputs' order.
    """

    factors: tuple[Factor, ...]

    @classmethod
    def of(
        cls,
        operators: Sequence[Operator],
        noise: Tensor,
        z: Regressors,
        y: Tensor,
        method: Method | None = None,
    ) -> Self:
        """Condition on rows `z` and outputs `y`, whose noise variances are `noise` ``(p,)``."""
        return cls(tuple(factorise(each, noise, z, y, method or Method()) for each in operators))

    def extended(self, z: Tensor, y: Tensor, forgetting: float = 1.0) -> Posterior:
        """Return the posterior with more rows, each of which multiplies the weight of those before it."""
        factors: list[Factor] = []
        for factor in self.factors:
            sites, targets = factor.operator.sites(z), factor.operator.targets(y)
            if forgetting < 1:
                factors.append(forgetful(factor, sites).extended(sites, targets, forgetting))
            else:
                factors.append(factor.extended(sites, targets))
        return Posterior(tuple(factors))

    @property
    def noise(self) -> Tensor:
        """The noise variance of each output."""
        return self.factors[0].noise

    @property
    def squared_norm(self) -> float:
        """Y'(K + λI)⁺Y."""
        return sum(float(factor.squared_norm) for factor in self.factors)

    @property
    def log_likelihood(self) -> float:
        """The log marginal likelihood; in low rank, a lower bound on it."""
        return sum(float(factor.log_likelihood) for factor in self.factors)

    @property
    def rank(self) -> int:
        """The number of centres. Outputs that share a scalar kernel count its rank once."""
        return sum(len(factor.centres) for factor in self.factors)

    def mean(self, z: Regressors, *, fast: bool = False) -> Tensor:
        """Return the mean alone, ``(rows, p)``, at the cost of one kernel row each."""
        mean = self.noise.new_empty(len(z), len(self.noise))
        for factor in self.factors:
            operator, outputs, (centres, dual) = factor.operator, _span(factor.operator), factor.mean_terms
            for rows in row_blocks(z, len(centres) * operator.sites_per_row):
                cross = operator.gram(centres, operator.sites(z[rows]), fast)
                mean[rows, outputs] = (cross.T @ dual).reshape(-1, len(operator.outputs))
        return mean

    def marginals(self, z: Regressors) -> tuple[Tensor, Tensor]:
        """Return the mean ``(rows, p)`` and each row's covariance ``(rows, p, p)``."""
        mean, covariance = self.noise.new_empty(len(z), len(self.noise)), self.prior(z)
        fast = bool(self.noise.min() > _HIDES_ROUNDING)
        for factor in self.factors:
            operator, outputs, width = factor.operator, _span(factor.operator), factor.operator.sites_per_row
            for rows in row_blocks(z, len(factor.centres) * width, cells=1 << 21):
                features = factor.features(operator.sites(z[rows]), fast)
                mean[rows, outputs] = (features.T @ factor.weights).reshape(-1, len(operator.outputs))
                explained = within_rows(features, width) - within_rows(factor.spread(features), width)
                covariance[rows, outputs, outputs] -= _per_output(explained, operator)
        is_solved = any(isinstance(factor, Solved) for factor in self.factors)
        return self.mean(z, fast=True) if is_solved else mean, without_negative_rounding(covariance)

    def prior(self, z: Regressors) -> Tensor:
        """Return κ(z, z) for each row, ``(rows, p, p)``."""
        prior = self.noise.new_zeros(len(z), len(self.noise), len(self.noise))
        for rows in row_blocks(z):
            for operator in (factor.operator for factor in self.factors):
                outputs = _span(operator)
                prior[rows, outputs, outputs] = _per_output(operator.within_rows(z[rows]), operator)
        return prior

    def joint_covariance(self, z: Tensor) -> Tensor:
        """Return the covariance over all rows and outputs, ``(rows·p, rows·p)``, with outputs interleaved."""
        count, outputs = len(z), len(self.noise)
        if (count * outputs) ** 2 > MOST_CELLS:
            raise ValueError(
                f"the joint covariance of {count} rows needs {size_of((count * outputs) ** 2)}, over the "
                "limit of 1 GiB; ask for fewer"
            )
        joint = z.new_zeros(count, outputs, count, outputs)
        for factor in self.factors:
            sites = factor.operator.sites(z)
            features = factor.features(sites)
            spread = factor.spread(features)
            block = factor.operator.dense(sites, sites) - features.T @ features + spread.T @ spread
            block.diagonal().clamp_min_(0.0)
            if factor.operator.coupled:
                return block
            for output in factor.operator.outputs:
                joint[:, output, :, output] = block
        return joint.reshape(count * outputs, -1)


def without_negative_rounding(covariance: Tensor) -> Tensor:
    """Return covariances ``(rows, p, p)`` with eigenvalues that rounding made negative set to zero."""
    variances = covariance.diagonal(0, 1, 2)
    if covariance.count_nonzero() == variances.count_nonzero() or not covariance.isfinite().all():
        return covariance.diagonal_scatter(variances.clamp_min(0.0), 0, 1, 2)
    values, vectors = torch.linalg.eigh(covariance)
    return covariance - (vectors * values.clamp_max(0.0)[:, None]) @ vectors.mT


def _span(operator: Operator) -> slice:
    return slice(operator.outputs[0], operator.outputs[-1] + 1)


def within_rows(features: Tensor, width: int) -> Tensor:
    """Return the features' inner products among each row's `width` sites."""
    if width == 1:
        return torch.linalg.vector_norm(features, dim=0).square_()[:, None, None]
    grouped = features.T.unflatten(0, (-1, width))
    return grouped @ grouped.mT


def _per_output(within_rows: Tensor, operator: Operator) -> Tensor:
    return (
        within_rows
        if operator.coupled
        else torch.diag_embed(within_rows[:, 0].expand(-1, len(operator.outputs)))
    )
