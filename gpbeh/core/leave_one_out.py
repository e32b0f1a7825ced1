"""Each training row's density given all the others, without refitting."""

import math

import torch
from torch import Tensor

from ..tensors import blocks
from .factors import Dense, Factor
from .linalg import cholesky_inverse
from .posterior import Posterior, within_rows


def leave_one_out(posterior: Posterior, z: Tensor, y: Tensor) -> Tensor:
    """Return log p(y_i | the other rows) for the training rows `z` and `y` of a posterior with noise.

    With C a row's own block of (K + λI)⁻¹ and g its part of (K + λI)⁻¹Y, its error is C⁻¹g and has the
    precision C.
    """
    total = z.new_zeros(len(z))
    for factor in posterior.factors:
        width = factor.operator.sites_per_row
        precision, dual = _dense(factor) if isinstance(factor, Dense) else _low_rank(factor, z, y)
        dual = dual.unflatten(0, (len(z), width))
        squares = (dual * torch.linalg.solve(precision, dual)).sum((1, 2))
        total += 0.5 * (dual.shape[2] * (precision.logdet() - width * math.log(2 * math.pi)) - squares)
    return total


def _dense(factor: Dense) -> tuple[Tensor, Tensor]:
    width = factor.operator.sites_per_row
    inverse = cholesky_inverse(factor.lower).unflatten(1, (-1, width)).unflatten(0, (-1, width))
    return inverse.diagonal(0, 0, 2).permute(2, 0, 1), factor.dual


def _low_rank(factor: Factor, z: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    operator, width, precisions, duals = factor.operator, factor.operator.sites_per_row, [], []
    for rows in blocks(len(z), len(factor.centres) * width, like=z):
        sites = operator.sites(z[rows])
        features, noise = factor.features(sites, fast=True), operator.per_site(factor.noise, sites)
        explained = within_rows(factor.spread(features) / noise, width)
        precisions.append(torch.diag_embed(1 / noise.reshape(-1, width)) - explained)
        duals.append((operator.targets(y[rows]) - features.T @ factor.weights) / noise[:, None])
    return torch.cat(precisions), torch.cat(duals)
