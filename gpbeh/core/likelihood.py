"""The log marginal likelihood with its closed-form gradient.

Nothing is differentiated through a factorisation. Each function works out the likelihood's slope with respect
to blocks of the Gram matrix, and autograd carries that slope through the kernel alone. The gradient is by a
`vector` of which the operator, the noise and perhaps the targets are functions; it is zero, and costs
nothing, unless that vector requires gradients.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..kernels.operator import Operator
from ..tensors import blocks, identity
from .factors import LowRank, gaussian_log_density, log_determinant
from .least_squares import triangle
from .linalg import backward_solve, cholesky_in_place, cholesky_inverse, forward_solve
from .lockstep import factored_in_step
from .pivoting import pivoted_cholesky

# Up to this many numbers per term, Gram blocks are kept for the gradient instead of being computed again.
_KEPT_CELLS = 1 << 25


def exact_likelihood(
    operator: Operator, noise: Tensor, sites: Tensor, targets: Tensor, vector: Tensor
) -> tuple[Tensor, Tensor]:
    """Return log p(targets) and its gradient by `vector`.

    With a = K⁻¹Y and W = aa' − K⁻¹ for each column of Y, the gradient is ½ Σ_ij W_ij ∂K_ij. Both matrices are
    symmetric, so only their upper triangles are visited.
    """
    count = len(targets)
    strips = blocks(count, count, cells=max(1 << 18, 256 * count), like=sites)
    keep = count**2 * sum(len(term.parts) for term in operator.terms) <= _KEPT_CELLS
    diagonal = operator.per_site(noise, sites)

    def strip(rows: slice) -> Tensor:
        return operator.gram(sites[rows], sites[rows.start :], fast=True)

    kept: list[Tensor] = []
    gram = sites.new_empty(count, count)
    for rows in strips:
        with torch.set_grad_enabled(keep and vector.requires_grad):
            block = strip(rows)
        gram[rows, rows.start :] = block.detach()
        kept += [block] * keep
    gram.diagonal().add_(diagonal.detach())
    value, slope, dual = _density(gram, targets.detach(), with_slope=vector.requires_grad)
    if slope is None:
        return value, torch.zeros_like(vector)
    for rows in strips:
        slope[rows, rows] *= 0.5  # blocks off the diagonal also stand for their mirror images
    slopes = [slope[rows, rows.start :] for rows in strips]
    if keep:
        return value, _pull_back(vector, [targets, diagonal, *kept], [-dual, slope.diagonal(), *slopes])
    parts = (_pull_back(vector, [strip(rows)], [each]) for rows, each in zip(strips, slopes, strict=True))
    return value, sum(parts, start=_pull_back(vector, [targets, diagonal], [-dual, slope.diagonal()]))


@dataclass(frozen=True, eq=False)
class Span:
    """The rows of a kernel of finite rank, reduced once for all its parameters.

    K = Q·mixing·k(centres, centres)·mixing'·Q' with Q orthonormal. `targets` is Q'Y, and `rest` is the
    squared size of what that leaves in the other `spare` directions.
    """

    centres: Tensor
    mixing: Tensor
    targets: Tensor
    rest: Tensor
    spare: int

    @classmethod
    def of(cls, operator: Operator, centres: Tensor, lower: Tensor, sites: Tensor, targets: Tensor) -> Span:
        """Reduce the rows, given `centres` that span the kernel and their Cholesky factor."""
        rank = len(centres)
        upper = triangle(
            lambda: (
                torch.cat([forward_solve(lower, operator.gram(centres, sites[rows])).T, targets[rows]], 1)
                for rows in blocks(len(sites), rank, cells=1 << 21, like=sites)
            )
        )
        mixing, rest = backward_solve(lower, upper[:rank, :rank].T).T, upper[rank:, rank:].square().sum()
        return cls(centres, mixing, upper[:rank, rank:], rest, len(sites) - rank)

    def outside(self, variance: Tensor) -> Tensor:
        """Return the log density of the rest, which is noise of this `variance`."""
        shape = self.spare, self.targets.shape[1]
        return gaussian_log_density(self.rest / variance, self.spare * variance.log(), shape)


def finite_likelihood(operator: Operator, noise: Tensor, span: Span, vector: Tensor) -> tuple[Tensor, Tensor]:
    """Return the exact log likelihood and its gradient at a cost that does not grow with the rows."""
    among, variance = operator.gram(span.centres, span.centres, fast=True), noise[operator.outputs[0]]
    gram = span.mixing @ among.detach() @ span.mixing.T
    gram.diagonal().add_(variance.detach())
    value, slope, _ = _density(gram, span.targets, with_slope=vector.requires_grad)
    outside = span.outside(variance)
    if slope is None:
        return value + outside, torch.zeros_like(vector)
    slopes = [0.5 * span.mixing.T @ slope @ span.mixing, 0.5 * slope.trace(), torch.ones_like(value)]
    return value + outside.detach(), _pull_back(vector, [among, variance, outside], slopes)


def covariance_and_rest(
    operator: Operator, noise: Tensor, z: Tensor, span: Span | None
) -> tuple[Tensor, Tensor]:
    """Return the covariance of the targets, or of a span's, and the log density of what the span leaves."""
    if span is None:
        sites = operator.sites(z)
        gram = operator.gram(sites, sites, fast=True) + torch.diag_embed(operator.per_site(noise, sites))
        return gram, torch.zeros_like(noise[0])
    among, variance = operator.gram(span.centres, span.centres, fast=True), noise[operator.outputs[0]]
    gram = span.mixing @ among @ span.mixing.T + variance * identity(len(span.mixing), z)
    return gram, span.outside(variance)


def densities(covariances: Tensor, targets: Tensor) -> Tensor:
    """Return the normal log density under each covariance, or −∞ where that is not definite."""
    lower, failed = torch.linalg.cholesky_ex(covariances)
    squares = forward_solve(lower, targets).square().sum((1, 2))
    return gaussian_log_density(squares, log_determinant(lower), targets.shape).masked_fill(
        failed > 0, -torch.inf
    )


def _density(gram: Tensor, targets: Tensor, *, with_slope: bool) -> tuple[Tensor, Tensor | None, Tensor]:
    """Return the normal log density, W if asked, and K⁻¹Y. Only the upper triangle of `gram` is read."""
    batched = factored_in_step(gram) if with_slope else None
    lower = batched[0] if batched else cholesky_in_place(gram)
    whitened = forward_solve(lower, targets)
    value = gaussian_log_density(whitened.square().sum(), log_determinant(lower), targets.shape)
    if not with_slope:
        return value, None, whitened
    dual = backward_solve(lower, whitened)
    inverse = batched[1] if batched else cholesky_inverse(lower)
    return value, inverse.mT.addmm_(dual, dual.T, beta=-targets.shape[1]), dual


def low_rank_likelihood(
    operator: Operator, noise: Tensor, sites: Tensor, targets: Tensor, vector: Tensor, centres: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the variational bound on `centres` and its gradient, in two passes over the rows.

    With A = I + Ψ'Λ⁻¹Ψ, weights w, residuals r and c columns of Y, the slope by Ψ is Λ⁻¹(rw' + cΨ(I − A⁻¹)).
    """
    sides = targets.shape[1]
    with torch.no_grad():
        # The centres were chosen at other hyperparameters, and some may since have become redundant.
        pivoted = pivoted_cholesky(operator, centres, operator.per_site(noise, centres), fast=True)
        centres, lower = centres[pivoted.pivots], pivoted.lower
        factor = LowRank.of(operator, noise, centres, lower, sites, targets)
        if not vector.requires_grad:
            return factor.log_likelihood, torch.zeros_like(vector)
        rank, weights = len(centres), factor.weights
        covariance = cholesky_inverse(factor.precision_root)
        shrink = sides * (identity(rank, lower) - covariance)
        inner = factor.moments[:rank, :rank] @ shrink + weights @ weights.T
        centre_slope = -0.5 * backward_solve(lower, backward_solve(lower, inner).T)
        by_features = backward_solve(lower, shrink)
    gradient = _pull_back(vector, [operator.gram(centres, centres, fast=True)], [centre_slope])

    squared_norm = weights.square().sum()
    for rows in blocks(len(sites), rank, like=sites):
        cross = operator.gram(centres, sites[rows], fast=True)
        prior, variance = operator.diagonal(sites[rows]), operator.per_site(noise, sites[rows])
        with torch.no_grad():
            features = forward_solve(lower, cross)
            residuals = targets[rows] - features.T @ weights
            shrunk = by_features @ features
            doubt = sides * prior - (shrunk * cross).sum(0)  # c times the posterior variance
            cross_slope = shrunk.addmm_(factor.dual, residuals.T).div_(variance)
            misfit = residuals.square().sum(1)
            noise_slope = 0.5 * ((misfit + doubt) / variance - sides) / variance
            squared_norm += (misfit / variance).sum()
        slopes = [
            cross_slope,
            -0.5 * sides / variance.detach(),
            noise_slope,
            -residuals / variance.detach()[:, None],
        ]
        gradient += _pull_back(vector, [cross, prior, variance, targets[rows]], slopes)
    return factor.bound(squared_norm), gradient


def _pull_back(vector: Tensor, values: Sequence[Tensor], slopes: Sequence[Tensor]) -> Tensor:
    """Return Σ ⟨slope, ∂value/∂vector⟩."""
    pairs = [(value, slope) for value, slope in zip(values, slopes, strict=True) if value.requires_grad]
    if not pairs:
        return torch.zeros_like(vector)
    total = _Seed.apply([slope for _, slope in pairs], *(value for value, _ in pairs))
    return torch.autograd.grad(total, vector, retain_graph=True)[0]


class _Seed(torch.autograd.Function):
    """A number with given slopes by some values. Passed to `grad` directly, they cost a second of imports."""

    @staticmethod
    def forward(context: Any, slopes: list[Tensor], *values: Tensor) -> Tensor:
        context.slopes = slopes
        return values[0].new_zeros(())

    @staticmethod
    def backward(context: Any, *_: Tensor) -> tuple[Tensor | None, ...]:
        return None, *context.slopes
