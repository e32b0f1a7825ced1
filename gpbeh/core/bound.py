"""The error bound |e_i| ≤ √(Σ_ii·(B² − ‖f_N‖²)), made to hold in floating point."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..kernels.terms import Radial
from ..tensors import EPSILON, blocks
from .factors import NoiseFree
from .linalg import backward_solve, forward_solve


def error_bound(factors: Sequence[NoiseFree], z: Tensor, norm: float) -> Tensor:
    """Return the bound ``(rows, p)`` for a true function of at most this `norm`.

    It is taken for the interpolant of the pivots, to which Σ belongs. The mean also heeds the other rows, so
    its distance from that interpolant is added. Σ and the squared norm are quadratic in the Gram matrix,
    and each gets the margin that a relative error of N·ε in that matrix would cause.
    """
    parts = [part for factor in factors for term in factor.operator.terms for part in term.parts]
    if any(isinstance(part, Radial) and part.smoothness < 1 for part in parts):
        raise ValueError("bounds are not certified for Matern(nu=0.5); use nu=1.5 or more")
    margin = EPSILON * max(64, *(len(factor.sites) for factor in factors))
    weights = [forward_solve(factor.lower, factor.targets[factor.pivots]) for factor in factors]
    pairs = list(zip(factors, weights, strict=True))
    surely = sum(
        float((own.square().sum(0) - margin * _sensitivity(factor, own)).sum()) for factor, own in pairs
    )
    found = sum(float(factor.squared_norm) for factor in factors) ** 0.5
    # A norm between the two may be right, for all that rounding shows; one far below the figure is a slip.
    if not max(min(found, max(surely, 0.0) ** 0.5) * (1 - 1e-9), 0.999 * found) <= norm < float("inf"):
        raise ValueError(
            f"norm is {norm}, but it must be finite and at least the interpolant's, {found:.10g}"
        )
    gap = max(norm**2 - surely, 0.0) + margin * norm**2

    def bound(factor: NoiseFree, own: Tensor, rows: Tensor) -> Tensor:
        sites = factor.operator.sites(rows)
        features, prior = factor.features(sites), factor.operator.diagonal(sites)
        variance = (prior - features.square().sum(0)).clamp_min(0.0) + margin * (
            prior + _sensitivity(factor, features)
        )
        return ((variance * gap).sqrt()[:, None] + (features.T @ (factor.weights - own)).abs()).reshape(
            len(rows), -1
        )

    width = max(len(factor.centres) * factor.operator.sites_per_row for factor in factors)
    strips = blocks(len(z), width, like=z)
    return torch.cat([torch.cat([bound(*pair, z[rows]) for pair in pairs], 1) for rows in strips])


def _sensitivity(factor: NoiseFree, whitened: Tensor) -> Tensor:
    """Return Σ_j c_j²·K_jj for the coefficients c on the centres that each column stands for."""
    return factor.operator.diagonal(factor.centres) @ backward_solve(factor.lower, whitened).square()
