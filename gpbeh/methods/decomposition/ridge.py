"""Ridge regression from a Gram matrix, with a prior variance for each basis of features."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from ...core.linalg import cholesky_inverse
from ...tensors import identity

_ROUNDS = 8
_LEAST_NOISE, _LEAST_SCALE, _MOST_SCALE = 1e-8, 1e-12, 1e3  # of the target's variance


@dataclass(frozen=True, eq=False)
class Solution:
    """The `weights` have the covariance diag(root)·(lower·lower')⁻¹·diag(root).

    `misfit` is the residual, as a mix of the Gram matrix's columns.
    """

    weights: Tensor
    lower: Tensor
    root: Tensor
    misfit: Tensor

    @property
    def learned(self) -> Tensor:
        """Each weight's part in the degrees of freedom."""
        return 1 - cholesky_inverse(self.lower).diagonal()


@dataclass(frozen=True, eq=False)
class Ridge:
    """The centred Gram matrix of [features, other columns], and the basis that `owns` each feature.

    A target is a *mix* of those columns.
    """

    gram: Tensor
    rows: int
    owns: Tensor

    @classmethod
    def of(cls, gram: Tensor, owns: Tensor) -> "Ridge":
        """Centre a Gram matrix whose last column is of ones."""
        rows = round(float(gram[-1, -1]))
        return cls(gram - torch.outer(gram[-1], gram[-1]) / rows, rows, owns)

    def variance(self, mix: Tensor) -> float:
        """Return a mix's variance over the rows."""
        return max(float(mix @ self.gram @ mix), 0.0) / self.rows

    def spare(self, learned: Tensor) -> float:
        """Return the share of the rows that a fit with these degrees of freedom, and the mean, leave."""
        return max(1 - (float(learned.sum()) + 1) / self.rows, 1e-9)

    def solved(self, mix: Tensor, scales: Tensor, noise: float) -> Solution:
        """Regress a mix, with the bases' prior variances `scales`."""
        root, rank = scales.sqrt()[self.owns], len(self.owns)
        precision = self.gram[:rank, :rank] * torch.outer(root, root / noise) + identity(rank, root)
        lower = torch.linalg.cholesky(precision)
        weights = root * torch.cholesky_solve((root / noise * (self.gram[:rank] @ mix))[:, None], lower)[:, 0]
        return Solution(weights, lower, root, mix - pad(weights, (0, len(mix) - rank)))

    def tuned(self, mix: Tensor, bases: int) -> tuple[Tensor, float]:
        """Return the scales and the noise of most evidence, by MacKay's updates."""
        size = self.variance(mix) + 1e-20
        scales, noise = mix.new_full((bases,), 0.1 * size), 0.3 * size
        for _ in range(_ROUNDS):
            found = self.solved(mix, scales, noise)
            learned, squares = (
                torch.zeros_like(scales).index_add_(0, self.owns, each)
                for each in (found.learned, found.weights.square())
            )
            noise = max(self.variance(found.misfit) / self.spare(learned), _LEAST_NOISE * size)
            scales = (squares / learned.clamp_min(1e-9)).clamp(_LEAST_SCALE * size, _MOST_SCALE * size)
        return scales, noise
