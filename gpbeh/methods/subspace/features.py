"""The features ψ(u) of a static kernel, in which the nonlinearity is linear."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from ...core.centres import choose_centres
from ...core.linalg import backward_solve, forward_solve
from ...data.lags import Layout
from ...kernels import Coregional, Kernel, PerOutput, RankOne
from ...kernels.hyperparameters import Hyperparameters
from ...kernels.operator import Operator
from ...tensors import blocks, identity


@dataclass(frozen=True, eq=False)
class Features:
    """ψ(u) = lower⁻¹·k(centres, u) − mean."""

    operator: Operator
    centres: Tensor
    lower: Tensor
    mean: Tensor

    @classmethod
    def of(cls, operator: Operator, inputs: Tensor, missed: float, limit: int) -> Self:
        """Choose at most `limit` centres among `inputs`, until the mean of k − ψ'ψ is under `missed`."""
        centres, lower = choose_centres(operator, inputs.new_ones(1), inputs, missed, limit)
        if not len(centres) or not any(term.parts for term in operator.terms):
            raise ValueError("the kernel does not vary with these inputs")
        sample = inputs[:: max(len(inputs) // 4000, 1) | 1]
        return cls(operator, centres, lower, forward_solve(lower, operator.dense(centres, sample)).mean(1))

    def __len__(self) -> int:
        return len(self.centres)

    def __call__(self, u: Tensor) -> Tensor:
        """Return ψ, ``(rows, rank)``."""
        return forward_solve(self.lower, self.operator.gram(self.centres, u, fast=True)).T - self.mean

    @property
    def is_linear(self) -> bool:
        """Whether every function of the kernel is affine."""
        return self.operator.is_affine

    @property
    def inputs(self) -> list[int]:
        """The inputs that the kernel sees."""
        return self.operator.columns

    def combined(self, weights: Tensor, u: Tensor) -> Tensor:
        """Return ψ·weights', ``(rows, q)``, without holding ψ."""
        if self.is_linear:
            known = self._at_corners @ weights.T
            return torch.addmm(known[0], u, known[1:] - known[0])
        dual, values = backward_solve(self.lower, weights.T), u.new_empty(len(u), len(weights))
        for rows in blocks(len(u), len(self), like=u):
            values[rows] = self.operator.gram(self.centres, u[rows], fast=True).T @ dual
        return values.sub_(weights @ self.mean)

    @cached_property
    def _at_corners(self) -> Tensor:
        """ψ at zero and at each unit vector, which is all of a linear one."""
        count = self.centres.shape[1]
        return self(identity(count + 1, self.centres)[:, 1:])

    def missed(self, u: Tensor, features: Tensor) -> Tensor:
        """Return the prior variance that the `features` of `u` leave out."""
        return (self.operator.diagonal(u) - (features + self.mean).square().sum(1)).clamp_min(0.0)


def static_hyperparameters(
    kernel: Kernel, u_names: tuple[str, ...], device: torch.device, *, learn: bool
) -> Hyperparameters:
    """Return a kernel on one sample of the inputs as a function of its parameters."""
    if not u_names:
        raise ValueError("subspace identification needs an input; for a record without one use gb.fit")
    for part in kernel.walk():
        if isinstance(part, Coregional | PerOutput | RankOne):
            raise ValueError(
                f"the kernel of the nonlinearity must be scalar, and {type(part).__name__} is not; "
                "for an explicit φ use Features(φ)"
            )
        if foreign := set(part.signals) - {"u", *u_names, *(f"{name}(t)" for name in u_names)}:
            raise ValueError(
                f"the kernel names {min(foreign)!r}, but the nonlinearity is static and sees only the inputs "
                f"{list(u_names)}; for past outputs use gb.fit"
            )
    layout = Layout.of(0, u_names, ("φ",))
    return Hyperparameters(kernel, None if learn else 0.0, layout, device, learn=learn)
