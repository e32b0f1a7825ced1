"""Kernel parameters, their priors, and their places in one flat vector."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Distribution, LogNormal

from ..data.record import Array
from ..errors import PriorError
from ..tensors import CPU, array, tensor
from .priors import Covariance, Prior

Setting = Any  # None to learn, a number or array to fix, a distribution as the prior
Domain = Literal["positive", "non-negative", "weight", "fraction", "covariance", "real"]

_RULED_OUT = 3.0  # nats below the density at the median


@dataclass(frozen=True, eq=False)
class Declaration:
    """What a kernel says of one parameter.

    The default prior is normal in the unconstrained value: log for a positive number, logit for a fraction,
    and the Cholesky factor with a log diagonal for a covariance. It is centred on `centre`, where the search
    starts, with standard deviation `spread`. A `log_prior` of the value is added to that, and then `draw`
    must give one unconstrained draw of the result. `labels` name the entries along each axis.
    """

    shape: tuple[int, ...] = ()
    centre: float | Array = 0.0
    spread: float | Array = 4.0
    domain: Domain = "positive"
    log_prior: Callable[[Tensor], Tensor] | None = None
    draw: Callable[[np.random.Generator], Array] | None = None
    labels: tuple[str, ...] = ()

    @property
    def start(self) -> Array:
        """The unconstrained entries at the `centre`."""
        shape = Covariance().inverse_shape(self.shape) if self.domain == "covariance" else self.shape
        return np.broadcast_to(self.centre, math.prod(shape))

    def constrained(self, raw: Tensor) -> Tensor:
        """Return the value of unconstrained entries."""
        if self.domain == "covariance":
            return Covariance()(raw)
        value = raw if self.domain == "real" else raw.sigmoid() if self.domain == "fraction" else raw.exp()
        return value.reshape(self.shape)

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
    prior: Prior | None
    place: slice
    output: int | None

    def value(self, vector: Tensor) -> Tensor:
        """Return the value in the parameter's own domain."""
        return self.constrained(vector[self.place])

    def constrained(self, raw: Tensor) -> Tensor:
        """Return the value of this parameter's own entries of the vector."""
        return self.declaration.constrained(raw) if self.prior is None else self.prior.value(raw)

    def own_log_prior(self, raw: Tensor) -> Tensor | None:
        """Return what this parameter's entries add to the normal part of the log prior, if anything."""
        if self.prior is not None:
            return self.prior.log_density(raw)
        return self.declaration.log_prior(self.constrained(raw)) if self.declaration.log_prior else None

    def draw(self, count: int, random: np.random.Generator) -> Array:
        """Return unconstrained draws from its prior, ``(count, size)``."""
        declaration, shape = self.declaration, (count, self.place.stop - self.place.start)
        if self.prior is not None:
            return self.prior.draw(count, random)
        if declaration.draw:
            return np.reshape([declaration.draw(random) for _ in range(count)], shape)
        return random.normal(declaration.centre, declaration.spread, shape)


class ParameterVector:
    """Collects parameters and gives each free one its place in an unconstrained vector.

    With `trace`, tensors that need gradients get places too, and are kept in `traced` by their first place.
    """

    def __init__(self, device: torch.device, *, learn: bool, trace: bool = False) -> None:
        self.device, self.learn, self.trace = device, learn, trace
        self.traced: dict[int, Tensor] = {}
        self.free: list[Free] = []
        self.start: Array = np.empty(0)
        self.precision: Array = np.empty(0)

    def add(self, name: str, setting: Setting, declaration: Declaration, output: int | None) -> Fixed | Free:
        """Register a parameter as the user set it."""
        if setting is None and not self.learn:
            setting = declaration.neutral()
        prior, first = None, len(self.start)
        precision: Any = 0.0
        if setting is not None and not isinstance(setting, Distribution):
            value = _checked(name, setting, declaration)
            if not self.trace or not (given := _stacked(setting, self.device)).requires_grad:
                return Fixed(tensor(value, self.device))
            declaration, start = Declaration(value.shape, domain="real"), value.ravel()
            self.traced[first] = given.flatten()
        elif not self.learn:
            raise ValueError(f"{name} has a prior, but nothing is learned here; give a number or use gb.fit")
        elif setting is None:
            start, precision = declaration.start, declaration.spread**-2
        else:
            with torch.set_grad_enabled(self.trace and torch.is_grad_enabled()):  # its own may be sampled too
                prior = Prior(name, setting, declaration.shape, self.device)
            start = _start_of(name, prior, declaration, self.device)
            if prior.value(tensor(start, self.device)).requires_grad:
                raise PriorError(
                    f"the prior of {name} has bounds that vary; draw it with pyro.sample instead"
                )
            if isinstance(setting, LogNormal) and declaration.domain != "fraction" and not self.trace:
                # That is the default prior's own form, which is far quicker than log_prob.
                centre, spread = (array(each).astype(float).ravel() for each in (setting.loc, setting.scale))
                declaration = replace(declaration, centre=centre, spread=spread, log_prior=None, draw=None)
                prior, start, precision = None, declaration.start, spread**-2
        parameter = Free(name, declaration, prior, slice(first, first + len(start)), output)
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

    def draw(self, count: int, random: np.random.Generator) -> Array:
        """Return vectors from the prior, ``(count, size)``."""
        return np.hstack([np.empty((count, 0)), *(parameter.draw(count, random) for parameter in self.free)])

    def log_prior(self, vector: Tensor, only: Free | None = None) -> Tensor:
        """Return the log prior density, Jacobians included, of the vector or of `only` one's own entries."""
        place = only.place if only else slice(None)
        precision, offset = self.precision[place], vector - tensor(self.start[place], self.device)
        constant = 0.5 * np.log(precision[precision > 0] / (2 * np.pi)).sum()
        total = constant - (offset * offset) @ tensor(0.5 * precision, self.device)
        owns = (
            [only.own_log_prior(vector)]
            if only
            else [each.own_log_prior(vector[each.place]) for each in self.free]
        )
        return sum((own for own in owns if own is not None), start=total)


def plain(setting: Setting) -> Setting:
    """Return a setting with arrays as nested lists, of plain numbers unless they need gradients."""
    if isinstance(setting, Tensor) and setting.requires_grad:
        return [plain(item) for item in setting] if setting.ndim else setting
    if isinstance(setting, list | tuple):
        return [plain(item) for item in setting]
    return setting.tolist() if hasattr(setting, "tolist") else setting


def _stacked(setting: Setting, device: torch.device) -> Tensor:
    if isinstance(setting, list):
        return torch.stack([_stacked(item, device) for item in setting])
    return tensor(setting, device)


@torch.no_grad()
def _start_of(name: str, prior: Prior, declaration: Declaration, device: torch.device) -> Array:
    """Return where to start under a prior, after checking that it suits the parameter.

    That is the usual start unless the prior all but rules it out, since a vague prior's median can be absurd.
    """
    try:
        median = tensor(np.median(prior.draw(101, np.random.default_rng(0)), axis=0), device)
    except NotImplementedError as error:
        raise PriorError(f"the prior of {name} must be a proper distribution that can be sampled") from error
    usual = prior.raw(declaration.constrained(tensor(declaration.start, device)))
    heights = [
        float(prior.log_density(each)) if each.isfinite().all() else -np.inf for each in (usual, median)
    ]
    start = usual if heights[0] > heights[1] - _RULED_OUT * len(usual) else median
    near, far = ([array(prior.value(start + sign * reach)) for sign in (-1, 1)] for reach in (12, 1e9))
    domain = declaration.domain
    is_negative = domain not in ("real", "covariance") and (np.array(far) < 0).any()
    if is_negative or not all(_within(value, domain) for value in near):
        raise PriorError(f"{name} must be {_WORDS[domain]}, but its prior allows other values")
    return array(start)


def _checked(name: str, setting: Setting, declaration: Declaration) -> Array:
    try:
        value = array(_stacked(plain(setting), CPU))
    except (RuntimeError, TypeError, ValueError) as error:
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
