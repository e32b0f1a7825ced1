"""Ridge regression from Gram matrices, with a prior variance for each basis of features.

A Gram matrix is of the columns [features, others, 1], and a target is a *mix* of those.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import pad

from ...core.linalg import cholesky_inverse
from ...tensors import identity

_ROUNDS = 8
_LEAST_NOISE, _LEAST_SCALE, _MOST_SCALE = 1e-8, 1e-12, 1e3  # of the target's variance
_REDUNDANCIES, _LEAST_ROWS = (1, 4, 16, 64), 8
_OVERFITTED, _BETTER = 1.5, 0.95  # ratios of squared errors
_IMITATION_NOISE = 1e-6


@dataclass(frozen=True, eq=False)
class Solution:
    """The `weights` have the covariance diag(root)·(lower·lower')⁻¹·diag(root). `misfit` is a mix."""

    weights: Tensor
    lower: Tensor
    root: Tensor
    misfit: Tensor

    @property
    def learned(self) -> Tensor:
        """The degrees of freedom that each feature took."""
        return 1 - cholesky_inverse(self.lower).diagonal()


@dataclass(frozen=True, eq=False)
class Ridge:
    """The `mean` and centred `gram` of so many `rows`, and the basis that `owns` each feature."""

    gram: Tensor
    mean: Tensor
    rows: float
    owns: Tensor

    @classmethod
    def of(cls, gram: Tensor, owns: Tensor) -> Ridge:
        """Centre a Gram matrix."""
        mean = gram[-1] / gram[-1, -1]
        return cls(gram - torch.outer(gram[-1], mean), mean, float(gram[-1, -1]), owns)

    def variance(self, mix: Tensor) -> float:
        """Return a mix's variance over the rows."""
        return max(float(mix @ self.gram @ mix), 0.0) / self.rows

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
            spare = max(self.rows - float(learned.sum()) - 1, 1e-3) / self.rows
            noise = max(self.variance(found.misfit) / spare, _LEAST_NOISE * size)
            scales = (squares / learned.clamp_min(1e-9)).clamp(_LEAST_SCALE * size, _MOST_SCALE * size)
        return scales, noise


@dataclass(frozen=True, eq=False)
class Tuned:
    """A regression for which `redundancy` rows count as one, and its weights with each fold `held` out."""

    scales: Tensor
    noise: float
    redundancy: float
    solution: Solution
    held: list[Tensor]
    held_error: float


@dataclass(frozen=True, eq=False)
class Folds:
    """The Gram matrix of each fold of the rows."""

    grams: list[Tensor]
    owns: Tensor

    @cached_property
    def whole(self) -> Ridge:
        """The regression on all rows."""
        return Ridge.of(self._total, self.owns)

    def tuned(self, mix: Tensor, bases: int) -> Tuned:
        """Tune by evidence, with the rows counted as fewer where that predicts held-out folds better.

        An input that is held at each level repeats its rows, and a rough kernel would learn them by heart.
        """
        best = self._tempered(mix, bases, 1)
        if best.held_error > _OVERFITTED * self.whole.variance(best.solution.misfit):
            for redundancy in (each for each in _REDUNDANCIES[1:] if _LEAST_ROWS * each <= self.whole.rows):
                tried = self._tempered(mix, bases, redundancy)
                best = tried if tried.held_error < _BETTER * best.held_error else best
        return best

    def imitation_errors(self, mixes: Tensor, features: Tensor) -> Tensor:
        """Return the held-out squared error of each of the `mixes`, made freely from some `features`."""
        misfits = []
        for ridge in self._without:
            gram = ridge.gram[features]
            lower = torch.linalg.cholesky(
                gram[:, features] + _IMITATION_NOISE * ridge.rows * identity(len(gram), gram)
            )
            misfits.append(
                mixes.index_add(1, features, torch.cholesky_solve(gram @ mixes.T, lower).T, alpha=-1)
            )
        return self._held_errors(misfits)

    @cached_property
    def _total(self) -> Tensor:
        return sum(self.grams[1:], start=self.grams[0])

    @cached_property
    def _without(self) -> list[Ridge]:
        return [Ridge.of(self._total - gram, self.owns) for gram in self.grams]

    def _tempered(self, mix: Tensor, bases: int, redundancy: float) -> Tuned:
        whole = self.whole
        scales, noise = replace(whole, gram=whole.gram / redundancy, rows=whole.rows / redundancy).tuned(
            mix, bases
        )
        noise *= redundancy
        held = [ridge.solved(mix, scales, noise) for ridge in self._without]
        error = float(self._held_errors([each.misfit[None] for each in held]))
        return Tuned(
            scales,
            noise,
            redundancy,
            whole.solved(mix, scales, noise),
            [each.weights for each in held],
            error,
        )

    def _held_errors(self, misfits: list[Tensor]) -> Tensor:
        """Return the mean squared error of each row of each fold's `misfits`, on that fold."""
        total = misfits[0].new_zeros(len(misfits[0]))
        for misfit, ridge, gram in zip(misfits, self._without, self.grams, strict=True):
            misfit = misfit - pad((misfit @ ridge.mean)[:, None], (len(gram) - 1, 0))
            total += (misfit @ gram * misfit).sum(1)
        return total.clamp_min(0.0) / self.whole.rows
