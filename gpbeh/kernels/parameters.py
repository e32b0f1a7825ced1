"""Kernel parameters, their priors, and their places in one flat vector."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Distribution, Transform, biject_to

from ..data.record import Array
from ..tensors import tensor

Setting = Any  # None to learn, a number or array to fix, a distribution as the prior
Domain = Literal["positive", "non-negative", "weight", "fraction", "covariance", "real"]


@dataclass(frozen=True, eq=False)
class Declaration:
    """What a kernel says of one parameter.

    The default prior is normal in the unconstrained value: log for a positive number, logit for a fraction,
    and the Cholesky factor with a log diagonal for a covariance. It is centred on `centre`, where the search
    starts, with standard deviation `spread`.
    """

    shape: tuple[int, ...] = ()
    centre: float | Array = 0.0
    spread: float = 4.0
    domain: Domain = "positive"
    log_prior: Callable[[Tensor], Tensor] | None = None

    def neutral(self) -> Array:
        """Return what a parameter left out is when nothing is learned."""
        if self.domain == "real":
            return np.asarray(self.centre, dtype=np.float64)
        return np.eye(self.shape[0]) if self.domain == "covariance" else np.ones(())


@dataclass(frozen=True, eq=False)
class Fixed:
    """A parameter that has its value."""

    constant: Tensor

    def value(self, vector: Tensor) -> Tensor:
        """Return the value."""
        return self.constant


@dataclass(frozen=True, eq=False)
class Free:
    """A parameter that is read from `place` in the vector. `output` is set if only that output feels it."""

    name: str
    declaration: Declaration
    prior: Distribution | None
    place: slice
    output: int | None

    def value(self, vector: Tensor) -> Tensor:
        """Return the value in the parameter's own domain."""
        shape, domain = self.declaration.shape, self.declaration.domain
        if self.prior is not None:
            return biject_to(self.prior.support)(self._raw(vector))
        raw = vector[self.place]
        if domain == "covariance":
            lower = raw.new_zeros(shape).index_put(tuple(torch.tril_indices(*shape, device=raw.device)), raw)
            lower = lower.tril(-1) + torch.diag(lower.diagonal().exp())
            return lower @ lower.T
        return (raw if domain == "real" else raw.sigmoid() if domain == "fraction" else raw.exp()).reshape(
            shape
        )

    def own_log_prior(self, vector: Tensor) -> Tensor | None:
        """Return the log density of a prior that the user gave, on the unconstrained value."""
        if self.prior is None:
            return self.declaration.log_prior(self.value(vector)) if self.declaration.log_prior else None
        raw, transform = self._raw(vector), biject_to(self.prior.support)
        value = transform(raw)
        return self.prior.log_prob(value).sum() + transform.log_abs_det_jacobian(raw, value).sum()

    def _raw(self, vector: Tensor) -> Tensor:
        assert self.prior is not None
        return vector[self.place].reshape(biject_to(self.prior.support).inverse_shape(self.declaration.shape))


class ParameterVector:
    """Collects parameters and gives each free one its place in an unconstrained vector."""

    def __init__(self, device: torch.device, *, learn: bool) -> None:
        self.device, self.learn = device, learn
        self.free: list[Free] = []
        self.start: Array = np.empty(0)
        self.precision: Array = np.empty(0)

    def add(self, name: str, setting: Setting, declaration: Declaration, output: int | None) -> Fixed | Free:
        """Register a parameter as the user set it."""
        if setting is None and not self.learn:
            setting = declaration.neutral()
        if setting is not None and not isinstance(setting, Distribution):
            return Fixed(tensor(_checked(name, setting, declaration), self.device))
        if not self.learn:
            raise ValueError(f"{name} has a prior, but nothing is learned here; give a number or use gb.fit")
        if setting is None:
            side = declaration.shape[0] if declaration.domain == "covariance" else None
            size = math.prod(declaration.shape) if side is None else side * (side + 1) // 2
            start, precision = np.broadcast_to(declaration.centre, size), declaration.spread**-2
        else:
            setting = _in_float64(setting, self.device)
            start, precision = _start_of(name, setting, declaration), 0.0
        parameter = Free(
            name, declaration, setting, slice(len(self.start), len(self.start) + len(start)), output
        )
        self.free.append(parameter)
        self.start = np.append(self.start, start)
        self.precision = np.append(self.precision, np.full(len(start), precision))
        return parameter

    def starts(self, places: np.ndarray | slice = slice(None)) -> list[Array]:
        """Return the priors' centre, and the same with short lengthscales, which tell detail from noise."""
        rough = self.start.copy()
        for parameter in self.free:
            if parameter.name.endswith("lengthscale") and parameter.prior is None:
                rough[parameter.place] -= 2.0
        smooth, rough = self.start[places].copy(), rough[places]
        return [smooth] if np.array_equal(smooth, rough) else [smooth, rough]

    def log_prior(self, vector: Tensor) -> Tensor:
        """Return the log prior density of the vector, Jacobians included."""
        normal = self.precision > 0
        constant = 0.5 * np.log(self.precision[normal] / (2 * np.pi)).sum()
        offset = vector - tensor(self.start, self.device)
        total = constant - (offset * offset) @ tensor(0.5 * self.precision, self.device)
        owns = (parameter.own_log_prior(vector) for parameter in self.free)
        return sum((own for own in owns if own is not None), start=total)


def plain(setting: Setting) -> Setting:
    """Return a setting with arrays and tensors as nested lists, so that a kernel is plain data."""
    if isinstance(setting, list | tuple):
        return [plain(item) for item in setting]
    return setting.tolist() if hasattr(setting, "tolist") else setting


def _checked(name: str, setting: Setting, declaration: Declaration) -> Array:
    try:
        value = np.array(plain(setting), dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a number, numbers or a distribution; got {setting!r}") from error
    shapes = {declaration.shape} if declaration.domain == "covariance" else {(), declaration.shape}
    if value.shape not in shapes:
        wanted = " or ".join(f"shape {shape}" if shape else "one number" for shape in sorted(shapes))
        raise ValueError(f"{name} has shape {value.shape} but must be {wanted}")
    if not _within(value, declaration.domain):
        raise ValueError(f"{name} must be {_WORDS[declaration.domain]}; got {setting!r}")
    return value


_WORDS = {
    "positive": "positive and finite",
    "non-negative": "finite, and zero or more",
    "weight": "positive",
    "fraction": "above 0 and at most 1",
    "covariance": "a symmetric, positive semi-definite matrix",
    "real": "finite",
}


def _within(value: Array, domain: Domain) -> bool:
    if domain != "weight" and not np.isfinite(value).all():
        return False
    if domain == "covariance":
        rounding = 1e-12 * np.abs(value).max()
        return bool(np.abs(value - value.T).max() <= rounding and np.linalg.eigvalsh(value)[0] >= -rounding)
    if domain == "non-negative":
        return bool((value >= 0).all())
    return domain == "real" or bool((value > 0).all() and (domain != "fraction" or (value <= 1).all()))


def _in_float64(part: Any, device: torch.device) -> Any:
    """Return a copy of a prior on `device`. One made from Python floats would round values to float32."""
    if isinstance(part, Tensor):
        return part.detach().to(device, torch.float64 if part.is_floating_point() else None)
    if type(part) in (list, tuple):
        return type(part)(_in_float64(item, device) for item in part)
    if not isinstance(part, Distribution | Transform):
        return part
    twin = copy.copy(part)
    vars(twin).update({name: _in_float64(item, device) for name, item in vars(twin).items()})
    return twin


def _start_of(name: str, prior: Distribution, declaration: Declaration) -> Array:
    """Return the prior's median in unconstrained terms, after checking that it suits the parameter."""
    shape = tuple(prior.batch_shape + prior.event_shape)
    if shape not in ((), declaration.shape):
        raise ValueError(f"the prior of {name} has shape {shape}, but the parameter has {declaration.shape}")
    try:
        transform = biject_to(prior.support)
    except NotImplementedError as error:
        raise ValueError(f"the prior of {name} must be continuous, with a support of fixed bounds") from error
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        median = transform.inv(prior.sample((101,))).median(0).values.double()
    median = median.expand(transform.inverse_shape(declaration.shape))
    if not all(_within(np.array(plain(transform(median + edge))), declaration.domain) for edge in (-12, 12)):
        raise ValueError(f"{name} must be {_WORDS[declaration.domain]}, but its prior allows other values")
    return np.array(plain(median)).ravel()
