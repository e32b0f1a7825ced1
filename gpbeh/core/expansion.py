"""Functions written out as finite sums: the posterior mean, or many draws from the posterior."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ..kernels.operator import Operator
from ..kernels.terms import Series, Term
from .posterior import Posterior


@dataclass(frozen=True, eq=False)
class Bumps:
    """Σ_j weights[draw, i, j] · term(centres[j], z) for output ``first + i``."""

    term: Term
    centres: Tensor
    weights: Tensor
    first: int

    def __call__(self, z: Tensor, fast: bool) -> Tensor:
        draws, runs, _ = z.shape
        outputs, rows = self.weights.shape[1], z.flatten(0, 1)
        if self.term.matrix_valued:
            sites = Operator((), tuple(range(outputs)), coupled=True).sites(rows)
            cross = self.term.gram(self.centres, sites, fast).reshape(-1, draws, runs, outputs)
            return torch.einsum("jdri,dij->dri", cross, self.weights)
        if fast:  # each draw's row is then contiguous
            return self.term.gram(rows, self.centres, fast).unflatten(0, (draws, runs)) @ self.weights.mT
        cross = self.term.gram(self.centres, rows, fast).unflatten(1, (draws, runs))
        return cross.permute(1, 2, 0) @ self.weights.mT


@dataclass(frozen=True, eq=False)
class Waves:
    """Σ_j weights[draw, i, j] · cos(z·frequencies[draw, :, j] + phases[draw, j]) for output ``first + i``."""

    frequencies: Tensor
    phases: Tensor
    weights: Tensor
    first: int

    def __call__(self, z: Tensor, fast: bool) -> Tensor:
        z = z.expand(len(self.phases), -1, -1)
        return torch.baddbmm(self.phases[:, None], z, self.frequencies).cos_() @ self.weights.mT


@dataclass(frozen=True, eq=False)
class Expansion:
    """Draws of g(z) = slope·z + offset + pieces. `slope` is ``(draws, q, D)``, `offset` ``(draws, q)``."""

    slope: Tensor
    offset: Tensor
    pieces: tuple[Bumps | Waves, ...]

    @classmethod
    def of(cls, pieces: Iterable[Bumps | Waves], shape: Sequence[int], like: Tensor) -> Expansion:
        """Collect pieces, turning those of affine kernels into a slope and an offset of the given shape."""
        slope, offset, curved = like.new_zeros(*shape), like.new_zeros(*shape[:2]), []
        for piece in pieces:
            if isinstance(piece, Waves) or not piece.term.is_affine:
                curved.append(piece)
                continue
            outputs = slice(piece.first, piece.first + piece.weights.shape[1])
            weights = piece.term.variance * piece.weights
            constant: Tensor | float = 1.0
            for part in piece.term.parts:
                assert isinstance(part, Series) and part.coefficients is not None
                constant, gain = part.coefficients
                slope[:, outputs, part.columns] += gain * part.scale * (weights @ part.view(piece.centres))
            offset[:, outputs] += constant * weights.sum(2)
        return cls(slope, offset, tuple(curved))

    def __call__(self, z: Tensor, fast: bool = False) -> Tensor:
        """Evaluate each draw at its rows: ``(draws or 1, rows, D)`` to ``(draws, rows, q)``."""
        value = z @ self.slope.mT + self.offset[:, None]
        for piece in self.pieces:
            after = value.shape[2] - piece.first - piece.weights.shape[1]
            value = value + torch.nn.functional.pad(piece(z, fast), (piece.first, after))
        return value


def bumps(operator: Operator, centres: Tensor, dual: Tensor) -> list[Bumps]:
    """Write k(·, centres)·dual as one piece per term. `dual` is ``(draws, right-hand sides, centres)``."""
    if not operator.coupled:
        return [Bumps(term, centres, dual, operator.outputs[0]) for term in operator.terms]
    numbers = centres[:, -1].long()
    rows, places = centres[:, :-1].unique(dim=0, return_inverse=True)
    pieces = []
    for term in operator.terms:
        weights = term.mixing(len(operator.outputs))[:, numbers] * dual
        if term.matrix_valued:
            pieces.append(Bumps(term, centres, weights, 0))
        else:  # the sites of one row share a kernel value
            merged = weights.new_zeros(*weights.shape[:2], len(rows)).index_add_(2, places, weights)
            pieces.append(Bumps(term, rows, merged, 0))
    return pieces


def mean_function(posterior: Posterior, columns: int) -> Expansion:
    """Return the posterior mean as an expansion with one draw, on all its centres."""
    terms = ((factor.operator, *factor.mean_terms) for factor in posterior.factors)
    pieces = (piece for operator, centres, dual in terms for piece in bumps(operator, centres, dual.T[None]))
    return Expansion.of(pieces, (1, len(posterior.noise), columns), posterior.noise)
