"""Users' distributions as priors on unconstrained values."""

import copy
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.distributions import ComposeTransform, Distribution, Transform, biject_to, constraints

from ..data.record import Array
from ..errors import PriorError
from ..tensors import CPU, array


class Covariance(Transform):
    """The entries of a Cholesky factor with a log diagonal, row by row, to the matrix."""

    domain, codomain, bijective = constraints.real_vector, constraints.positive_definite, True

    def _call(self, raw: Tensor) -> Tensor:
        side = math.isqrt(2 * raw.shape[-1])
        lower = raw.new_zeros(*raw.shape[:-1], side, side)
        lower[(..., *torch.tril_indices(side, side, device=raw.device))] = raw
        lower = lower.tril(-1) + torch.diag_embed(lower.diagonal(0, -2, -1).exp())
        return lower @ lower.mT

    def _inverse(self, matrix: Tensor) -> Tensor:
        lower, side = torch.linalg.cholesky(matrix), matrix.shape[-1]
        lower = lower.diagonal_scatter(lower.diagonal(0, -2, -1).log(), 0, -2, -1)
        return lower[(..., *torch.tril_indices(side, side, device=matrix.device))]

    def log_abs_det_jacobian(self, raw: Tensor, matrix: Tensor) -> Tensor:
        side = matrix.shape[-1]
        rows = torch.arange(side, device=raw.device)
        return side * math.log(2) + (raw[..., rows * (rows + 3) // 2] * (side + 1 - rows)).sum(-1)

    def inverse_shape(self, shape: Any) -> torch.Size:
        return torch.Size([*shape[:-2], shape[-1] * (shape[-1] + 1) // 2])


class Prior:
    """A `distribution` for the parameter `name` of this `shape`. One for a number serves each entry alike."""

    def __init__(
        self, name: str, distribution: Distribution, shape: tuple[int, ...], device: torch.device
    ) -> None:
        own, support = tuple(distribution.batch_shape + distribution.event_shape), distribution.support
        if own != shape and (own or len(shape) > 1):
            raise PriorError(f"the prior of {name} has shape {own}, but the parameter has {shape}")
        self._distribution = _in_float64(distribution, device, {})
        try:
            self._transform = _onto(self._distribution)
        except NotImplementedError as error:
            raise PriorError(
                f"the prior of {name} must be continuous, with a support of fixed bounds"
            ) from error
        self._is_root = support in (constraints.corr_cholesky, constraints.lower_cholesky)
        self._copies, self._shape = shape[: len(shape) - len(own)], self._transform.inverse_shape(shape)

    def value(self, raw: Tensor) -> Tensor:
        """Return the parameter. A distribution of Cholesky factors stands for their matrices."""
        value = self._transform(raw.reshape(self._shape))
        return value @ value.mT if self._is_root else value

    def raw(self, value: Tensor) -> Tensor:
        """Undo `value`."""
        return self._transform.inv(torch.linalg.cholesky(value) if self._is_root else value).flatten()

    def log_density(self, raw: Tensor) -> Tensor:
        """Return the log density of the unconstrained value."""
        value = self._transform(raw := raw.reshape(self._shape))
        jacobian = self._transform.log_abs_det_jacobian(raw, value)
        return self._distribution.log_prob(value).sum() + jacobian.sum()

    def draw(self, count: int, random: np.random.Generator) -> Array:
        """Return unconstrained values, ``(count, size)``."""
        distribution = _in_float64(self._distribution, CPU, {})
        with seeded(random), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Singular sample")  # torch's Wishart says so of sound ones
            values = distribution.sample((count, *self._copies))
        return array(_onto(distribution).inv(values).double().reshape(count, -1))


@contextmanager
def seeded(random: np.random.Generator) -> Iterator[None]:
    """Seed torch's generator on the CPU from `random`, and put its state back afterwards."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(random.integers(1 << 62)))
        yield


def _onto(distribution: Any) -> Transform:
    """Return a bijection onto the values that it gives, which a transformed one's `support` overstates."""
    if type(distribution).__name__ == "TransformedDistribution":
        return ComposeTransform([_onto(distribution.base_dist), *distribution.transforms])
    support = getattr(distribution, "component_distribution", distribution).support
    return Covariance() if support is constraints.positive_definite else biject_to(support)


def _in_float64(part: Any, device: torch.device, copies: dict[int, Any]) -> Any:
    """Return a copy of a prior on `device`. One made from Python floats would round values to float32."""
    if isinstance(part, Tensor):
        return part.to(device, torch.float64 if part.is_floating_point() else None, copy=True)
    if type(part) in (list, tuple):
        return type(part)(_in_float64(item, device, copies) for item in part)
    if not isinstance(part, Distribution | Transform):
        return part
    if id(part) not in copies:  # a transform and its inverse hold each other
        copies[id(part)] = twin = copy.copy(part)
        vars(twin).update(
            {
                name: _in_float64(item, device, copies)
                for name, item in vars(part).items()
                if name != "_inv" or isinstance(item, Transform)
            }
        )
    return copies[id(part)]
