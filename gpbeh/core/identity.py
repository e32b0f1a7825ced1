"""The error identity: a weighted prediction error equals the growth of the squared norm."""

import torch
from torch import Tensor

# Without noise, a variance up to this share of κ(z, z) is rounding and counts as zero.
ZERO_VARIANCE = 1e-10


def relative_to_prior(covariance: Tensor, prior: Tensor) -> tuple[Tensor, Tensor]:
    """Return Σ with each output measured in its own √κ_ii(z, z), and those units ``(rows, p)``."""
    unit = prior.diagonal(0, 1, 2).sqrt()
    unit = torch.where(unit > 0, unit, 1.0)
    return covariance / unit[:, None] / unit[:, :, None], unit


def weighted_error(error: Tensor, covariance: Tensor, cut: float) -> tuple[Tensor, Tensor, Tensor]:
    """Return, per row, e'Σ⁺e, the rank of Σ, and the part of e outside its range."""
    values, vectors = torch.linalg.eigh(covariance)
    along, live = (error[:, None] @ vectors)[:, 0], values > cut
    outside = (vectors @ (along * ~live)[..., None])[..., 0]
    return torch.where(live, along.square() / values, 0.0).sum(1), live.sum(1), outside


def norm_increase(error: Tensor, covariance: Tensor, cut: float) -> Tensor:
    """Return, per row, how much adding it would raise the squared norm.

    Adding a row borders the factor with the pivoted Cholesky factor of its Σ. The old weights stay, and each
    new pivot brings one more, so the increase is the sum of their squares.
    """
    rows = torch.arange(len(error), device=error.device)
    increase = error.new_zeros(len(error))
    for _ in range(error.shape[1]):
        size, pivot = covariance.diagonal(0, 1, 2).max(1)
        gain = torch.where(size > cut, size.rsqrt(), 0.0)
        column, weight = covariance[rows, pivot] * gain[:, None], error[rows, pivot] * gain
        increase += weight.square()
        error, covariance = (
            error - column * weight[:, None],
            covariance - column[:, None] * column[:, :, None],
        )
    return increase
