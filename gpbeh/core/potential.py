"""The posterior density of the hyperparameter vector, which every search and sampler works on."""

import contextlib
import math
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import cast

import numpy as np
import torch
from torch import Tensor

from ..data.record import Array
from ..kernels.hyperparameters import Hyperparameters
from ..kernels.operator import Operator
from ..tensors import array, blocks, tensor
from .likelihood import (
    Span,
    covariance_and_rest,
    densities,
    exact_likelihood,
    finite_likelihood,
    low_rank_likelihood,
)
from .lockstep import CARD_BATCHED_ROWS, stop_if_interrupted
from .streamed import Regressors

# A learned noise variance stays above this share of 1 + the mean k(z, z). K + λI is then safely definite, and
# an output that never moves cannot drive both to zero.
NOISE_FLOOR = 1e-12

_SIZE_ROWS, _NEAR_THE_FLOOR = 2000, 1e-5
_BATCHED_ROWS = 120


@dataclass(frozen=True, eq=False)
class Potential:
    """Minus the log posterior density of the hyperparameter vector, given rows `z` and outputs `y`.

    `groups` maps the independent groups of outputs that count to their centres, to their `Span`, or to None
    for the dense likelihood. `floors` is as for `operators_and_noise`.
    """

    hyperparameters: Hyperparameters
    z: Tensor
    y: Tensor
    groups: Mapping[int, Tensor | Span | None]
    floors: list[float] | None = None

    def __call__(self, point: Array, *, with_gradient: bool = True) -> tuple[float, Array]:
        """Return the value, which is infinite where the factorisation fails, and the gradient or zeros."""
        stop_if_interrupted()
        with torch.set_grad_enabled(with_gradient := with_gradient and len(point) > 0):
            vector = tensor(point, self.z.device).requires_grad_(with_gradient)
            prior = self.hyperparameters.vector.log_prior(vector)
            # This comes first because torch warns if its first backward step on a GPU is a matrix product.
            pull = torch.autograd.grad(prior, vector)[0] if with_gradient else 0.0
            try:
                value, gradient = self.log_likelihood(vector, self.y)
            except torch.linalg.LinAlgError:
                return math.inf, np.zeros_like(point)
        total, slope = -float(value + prior.detach()), -array(gradient + pull)
        return (total, slope) if np.isfinite(total + slope.sum()) else (math.inf, np.zeros_like(point))

    def value(self, point: Array) -> float:
        """Return the value alone, in about a third of the time."""
        return self(point, with_gradient=False)[0]

    def values(self, points: Array) -> Array:
        """Return the value at each row of `points`, in batches where overheads are most of the cost."""
        operators = self.hyperparameters.operators(self.hyperparameters.start)
        targets = [
            basis.targets if isinstance(basis, Span) else operators[group].targets(self.y)
            for group, basis in self.groups.items()
        ]
        rows, is_low_rank = max(map(len, targets)), any(map(torch.is_tensor, self.groups.values()))
        if not is_low_rank and rows <= (_BATCHED_ROWS if self.z.is_cpu else CARD_BATCHED_ROWS):
            vectors = tensor(points, self.z.device)
            # A user's kernel or prior may do what vmap cannot follow.
            with contextlib.suppress(RuntimeError, ValueError), torch.no_grad(), warnings.catch_warnings():
                warnings.filterwarnings("ignore", "There is a performance drop")
                batches = blocks(len(points), rows**2, like=vectors)
                found = array(torch.cat([self._batch(vectors[each], targets) for each in batches]))
                return np.where(np.isfinite(found), -found, math.inf)
        return np.array([self.value(point) for point in points])

    def _batch(self, vectors: Tensor, targets: list[Tensor]) -> Tensor:
        def parts(vector: Tensor) -> tuple[Tensor, list[tuple[Tensor, Tensor]]]:
            operators, noise = operators_and_noise(self.hyperparameters, vector, self.z, self.floors)
            spans = ((operators[group], cast(Span | None, basis)) for group, basis in self.groups.items())
            own = [covariance_and_rest(operator, noise, self.z, span) for operator, span in spans]
            return self.hyperparameters.vector.log_prior(vector), own

        stop_if_interrupted()
        prior, groups = torch.vmap(parts)(vectors)
        return sum((densities(own, y) + rest for (own, rest), y in zip(groups, targets, strict=True)), prior)

    def log_likelihood(self, vector: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """Return log p(y) and its gradient by `vector`, on which `y` may depend if no group has a Span."""
        operators, noise = operators_and_noise(self.hyperparameters, vector, self.z, self.floors)
        parts = []
        for group, basis in self.groups.items():
            operator = operators[group]
            if isinstance(basis, Span):
                parts.append(finite_likelihood(operator, noise, basis, vector))
                continue
            data = operator, noise, operator.sites(self.z), operator.targets(y), vector
            parts.append(exact_likelihood(*data) if basis is None else low_rank_likelihood(*data, basis))
        value, gradient = (sum(each[1:], start=each[0]) for each in zip(*parts, strict=True))
        return value, gradient


def operators_and_noise(
    hyperparameters: Hyperparameters, vector: Tensor, z: Regressors, floors: list[float] | None = None
) -> tuple[list[Operator], Tensor]:
    """Return the operators and each output's noise variance, raised by its floor times 1 + the mean k(z, z).

    By default learned noise has the rounding floor, and fixed noise none.
    """
    operators, noise = hyperparameters.operators(vector), hyperparameters.noise(vector)
    if any(floors := floors or [NOISE_FLOOR * each for each in hyperparameters.learns_noise]):
        some = z[:: max(len(z) // _SIZE_ROWS, 1)]
        # The floor's slope matters only where the floor does, and costs a tenth of a small problem's time.
        with torch.set_grad_enabled(torch.is_grad_enabled() and bool(noise.min() < _NEAR_THE_FLOOR)):
            sizes = [each.diagonal(each.sites(some)).mean().expand(len(each.outputs)) for each in operators]
        noise = noise + (1 + torch.cat(sizes)) * noise.new_tensor(floors)
    return operators, noise
