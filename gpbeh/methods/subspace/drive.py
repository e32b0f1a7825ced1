"""The static nonlinearity and where it enters: [B; D]·φ(u) + offset, with its posterior."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ...core.draws import completed
from ...core.expansion import Bumps, Expansion, Waves, bumps
from ...core.linalg import backward_solve
from ...data.record import Array
from ...tensors import array, blocks, identity, tensor
from .features import Features


@dataclass(frozen=True, eq=False)
class Drive:
    """mixing·φ(u) + offset, with φ = weights·ψ. Each channel of φ is a Gaussian process of the same kernel.

    `root` times white noise is a posterior deviation of [offset, weights, mixing], each flattened. The same
    drive is gains·standard(u) + constant, where standard = [φ, 1]·`gauge` is the φ that users see.
    """

    features: Features
    weights: Tensor
    mixing: Tensor
    offset: Tensor
    root: Tensor
    gauge: Tensor

    @classmethod
    def of(cls, features: Features, weights: Tensor, mixing: Tensor, offset: Tensor, root: Tensor) -> Drive:
        """Return the drive whose standard φ is φ."""
        return cls(features, weights, mixing, offset, root, identity(len(weights) + 1, root)[:, :-1])

    def __call__(self, u: Tensor) -> Tensor:
        """Return φ, ``(rows, q)``."""
        return self.features.combined(self.weights, u)

    @property
    def channels(self) -> int:
        """q."""
        return len(self.weights)

    @cached_property
    def gains(self) -> Array:
        """[B; D] for the standard φ."""
        return array(self.mixing @ torch.linalg.pinv(self.gauge[:-1]).T)

    @cached_property
    def constant(self) -> Array:
        """The offset for the standard φ."""
        return array(self.offset) - self.gains @ array(self.gauge[-1])

    def standardised(self, inputs: Tensor) -> Drive:
        """Return the drive with a standard φ that is white on `inputs`, or is u for a linear kernel."""
        if self.features.is_linear:
            return replace(
                self, gauge=torch.cat([self.gauge[:-1], (self.weights @ self.features.mean)[None]])
            )
        values = self(inputs)
        matrix = whitening(values)
        matrix = matrix @ torch.linalg.svd(self.mixing @ torch.linalg.inv(matrix).T, full_matrices=False).Vh.T
        # Each channel rises with the input that it follows most, or with that input's square if none.
        white = (values - values.mean(0)) @ matrix
        trends = torch.cat([inputs, 0.05 * inputs.square()], 1).T @ white
        matrix = matrix * torch.where(trends.gather(0, trends.abs().argmax(0, keepdim=True)) < 0, -1, 1)
        return replace(self, gauge=torch.cat([matrix, -values.mean(0, keepdim=True) @ matrix]))

    def standard(self, u: Tensor) -> Tensor:
        """Return the standard φ, ``(rows, q)``."""
        return torch.addmm(self.gauge[-1], self(u), self.gauge[:-1])

    def doubt(self, u: Tensor) -> Tensor:
        """Return the posterior variance of the standard φ, ``(rows, q)``."""
        variance, prior = u.new_zeros(len(u), self.channels), self.gauge[:-1].square().sum(0)
        for rows in [] if self.features.is_linear else blocks(len(u), self.weights.numel(), like=u):
            psi = self.features(u[rows])
            missed = self.features.missed(u[rows], psi)[:, None] * prior
            variance[rows] = (psi @ self.doubt_roots).square_().sum(2).T + missed
        return variance

    def mean_function(self) -> Expansion:
        """Return the posterior mean of the drive."""
        operator, centres = self.features.operator, self.features.centres
        pieces = bumps(operator, centres, backward_solve(self.features.lower, self.weights.T).T[None])
        return self._mixed(pieces, self.offset[None], self.weights[None], self.mixing[None])

    def draw(self, count: int, near: Tensor, noise: float, random: np.random.Generator) -> Expansion:
        """Return `count` posterior draws, faithful around the inputs `near` down to the `noise` variance."""
        white = tensor(random.standard_normal((count, self.root.shape[1])), self.root.device)
        means = self.offset, self.weights, self.mixing
        steps = (white @ self.root.T).split([mean.numel() for mean in means], 1)
        offset, weights, mixing = (
            mean + step.reshape(count, *mean.shape) for mean, step in zip(means, steps, strict=True)
        )
        basis = replace(
            self.features, operator=replace(self.features.operator, outputs=tuple(range(self.channels)))
        )
        noises = (noise / self.mixing.square().sum().clamp_min(1e-30)).expand(self.channels)
        return self._mixed(
            completed(basis, noises, weights.flatten(0, 1).T, count, near, random), offset, weights, mixing
        )

    def _mixed(
        self, pieces: Sequence[Bumps | Waves], offset: Tensor, weights: Tensor, mixing: Tensor
    ) -> Expansion:
        """Return mixing·φ + offset for each draw, where the `pieces` add up to φ before ψ is centred."""
        mixed = [replace(piece, weights=mixing @ piece.weights) for piece in pieces]
        drive = Expansion.of(mixed, (*offset.shape, self.features.centres.shape[1]), offset)
        return replace(drive, offset=drive.offset + offset - mixing @ weights @ self.features.mean)

    @cached_property
    def doubt_roots(self) -> Tensor:
        """For each standard channel, a root of its weights' covariance."""
        own = self.root[len(self.offset) : len(self.offset) + self.weights.numel()].unflatten(
            0, self.weights.shape
        )
        return torch.linalg.qr(torch.einsum("ia,irs->asr", self.gauge[:-1], own), mode="r").R.mT


def whitening(values: Tensor) -> Tensor:
    """Return the matrix that makes the columns uncorrelated, with unit variance."""
    _, sizes, right = torch.linalg.svd(values - values.mean(0), full_matrices=False)
    return right.T * (len(values) ** 0.5 / sizes.clamp_min(1e-12 * float(sizes[0]) + 1e-100))
