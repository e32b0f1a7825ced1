"""The form that every kernel reduces to: a sum of terms, each a product of simple parts."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from ..tensors import identity

# A Matérn kernel is a polynomial in r = √(2ν)·distance, times exp(−r).
MATERN_POLYNOMIALS = {0.5: (1.0,), 1.5: (1.0, 1.0), 2.5: (1.0, 1.0, 1 / 3)}


@dataclass(frozen=True, eq=False)
class Part:
    """A kernel on some regressor columns, each multiplied by its `scale`."""

    columns: list[int]
    scale: Tensor

    def view(self, z: Tensor) -> Tensor:
        """Return the scaled columns that this part sees."""
        return z.index_select(-1, self._places) * self.scale

    @cached_property
    def _places(self) -> Tensor:
        """Indexing by the list would copy it to the device each time, which a CUDA graph cannot record."""
        return torch.tensor(self.columns, dtype=torch.long, device=self.scale.device)

    def gram(self, a: Tensor, b: Tensor, gain: Tensor, fast: bool) -> Tensor:
        """Return `gain` times the kernel between rows `a` and `b`. `fast` allows expanded distances."""
        raise NotImplementedError

    def diagonal(self, a: Tensor) -> Tensor:
        """Return k(z, z) for each row."""
        raise NotImplementedError

    @property
    def is_finite(self) -> bool:
        """Whether its functions span a space of finite dimension, the same at all parameters."""
        return False


@dataclass(frozen=True, eq=False)
class Radial(Part):
    """A function of distance: Matérn with smoothness ν, which is RBF at ν = ∞."""

    smoothness: float

    def gram(self, a: Tensor, b: Tensor, gain: Tensor, fast: bool) -> Tensor:
        a, b = self.view(a), self.view(b)
        # Expanded distances cancel to about 1e-15. That gives duplicate rows a false rank when there is no
        # noise, and ν = ½ takes its square root.
        expand = fast and self.smoothness > 0.5
        if self.smoothness == math.inf:
            if expand:
                return _minus_half_squared_distance(a, b, gain.log()).exp_()
            r = _distance(a, b)
            return gain * torch.addcmul(r.new_zeros(()), r, r, value=-0.5).exp_()
        if expand:
            r = (-4 * self.smoothness * _minus_half_squared_distance(a, b, 0.0)).clamp_min(1e-300).sqrt()
        else:
            r = math.sqrt(2 * self.smoothness) * _distance(a, b)
        return _horner(gain * self.polynomial, r) * (-r).exp_()

    @cached_property
    def polynomial(self) -> Tensor:
        """A Matérn kernel's coefficients."""
        return self.scale.new_tensor(MATERN_POLYNOMIALS[self.smoothness])

    def diagonal(self, a: Tensor) -> Tensor:
        return a.new_ones(len(a))


@dataclass(frozen=True, eq=False)
class Series(Part):
    """A power series in the inner product s: Σ coefficients[k]·sᵏ, or exp(s) without coefficients."""

    coefficients: Tensor | None

    @property
    def is_finite(self) -> bool:
        return self.coefficients is not None

    @property
    def is_affine(self) -> bool:
        """Whether the series stops at degree 1."""
        return self.coefficients is not None and len(self.coefficients) <= 2

    def gram(self, a: Tensor, b: Tensor, gain: Tensor, fast: bool) -> Tensor:
        a, b = self.view(a), self.view(b)
        if self.coefficients is None:
            return gain * (a @ b.T).exp_()
        coefficients = gain * self.coefficients
        if self.is_affine:
            return _widened(a * coefficients[1], coefficients[0]) @ _widened(b, 1.0).T
        return _horner(coefficients, a @ b.T)

    def diagonal(self, a: Tensor) -> Tensor:
        inner = self.view(a).square().sum(1)
        return inner.exp() if self.coefficients is None else _horner(self.coefficients, inner)


@dataclass(frozen=True, eq=False)
class Opaque(Part):
    """A user's code. If it is `matrix_valued`, it also gets each site's output number as a last column."""

    cross: Callable[[Tensor, Tensor], Tensor]
    own: Callable[[Tensor], Tensor]
    matrix_valued: bool
    finite: bool

    @property
    def is_finite(self) -> bool:
        return self.finite

    def view(self, z: Tensor) -> Tensor:
        return torch.cat([super().view(z), z[:, -1:]], 1) if self.matrix_valued else super().view(z)

    def gram(self, a: Tensor, b: Tensor, gain: Tensor, fast: bool) -> Tensor:
        return gain * self.cross(self.view(a), self.view(b))

    def diagonal(self, a: Tensor) -> Tensor:
        return self.own(self.view(a))


@dataclass(frozen=True, eq=False)
class Term:
    """variance · Π parts, times the p×p `coupling` if it has one, for one `output` only if it names one."""

    variance: Tensor
    parts: tuple[Part, ...]
    coupling: Tensor | None = None
    output: int | None = None

    @property
    def matrix_valued(self) -> bool:
        """Whether a part itself depends on the output."""
        return any(isinstance(part, Opaque) and part.matrix_valued for part in self.parts)

    @property
    def is_stationary(self) -> bool:
        """Whether the term depends on differences only."""
        return bool(self.parts) and all(isinstance(part, Radial) for part in self.parts)

    @property
    def is_affine(self) -> bool:
        """Whether every function of this term is a constant plus a linear map."""
        return len(self.parts) <= 1 and all(
            isinstance(part, Series) and part.is_affine for part in self.parts
        )

    def gram(self, a: Tensor, b: Tensor, fast: bool = False) -> Tensor:
        """Return the term between rows `a` and `b`, without its coupling."""
        if not self.parts:
            return self.variance.expand(len(a), len(b))
        gram = self.parts[0].gram(a, b, self.variance, fast)
        for part in self.parts[1:]:
            gram = gram * part.gram(a, b, torch.ones_like(self.variance), fast)
        return gram

    def diagonal(self, a: Tensor) -> Tensor:
        """Return the term at each row, without its coupling."""
        return math.prod((part.diagonal(a) for part in self.parts), start=self.variance.expand(len(a)))

    def mixing(self, outputs: int) -> Tensor:
        """Return the p×p matrix that multiplies this term."""
        unit = identity(outputs, self.variance)
        mixing = self.coupling
        if mixing is None:
            mixing = torch.ones_like(unit) if self.matrix_valued else unit
        return mixing if self.output is None else mixing * torch.diag(unit[self.output])

    def times(self, other: Term) -> list[Term]:
        """Return the elementwise product, which is nothing for terms of two different outputs."""
        outputs = {self.output, other.output} - {None}
        if len(outputs) > 1:
            return []
        couplings = [term.coupling for term in (self, other) if term.coupling is not None]
        coupling = math.prod(couplings[1:], start=couplings[0]) if couplings else None
        return [
            Term(
                self.variance * other.variance, self.parts + other.parts, coupling, next(iter(outputs), None)
            )
        ]

    def moved(self, columns: list[int], gain: Tensor) -> Term:
        """Return `gain` times this term, reading `columns[j]` wherever it read column j."""
        parts = tuple(replace(part, columns=[columns[j] for j in part.columns]) for part in self.parts)
        return replace(self, variance=gain * self.variance, parts=parts)


def _distance(a: Tensor, b: Tensor) -> Tensor:
    if a.is_cpu:
        return torch.cdist(a, b, compute_mode="donot_use_mm_for_euclid_dist")
    # On a GPU that call spends a whole block of threads on each pair.
    squares = a.new_zeros(len(a), len(b))
    for left, right in zip(a.T.contiguous(), b.T.contiguous(), strict=True):
        difference = left[:, None] - right
        squares.addcmul_(difference, difference)
    return squares.clamp_min(1e-300).sqrt()  # the slope at zero is then zero


def _minus_half_squared_distance(a: Tensor, b: Tensor, shift: Tensor | float) -> Tensor:
    """One matrix product, so the gradient is one thin product each way."""
    left = _widened(a, shift - 0.5 * (a * a).sum(1, keepdim=True), 1.0)
    return left @ _widened(b, 1.0, -0.5 * (b * b).sum(1, keepdim=True)).T


def _widened(rows: Tensor, *extra: Tensor | float) -> Tensor:
    shape = (len(rows), 1)
    more = [
        value.expand(shape) if isinstance(value, Tensor) else rows.new_full(shape, value) for value in extra
    ]
    return torch.cat([rows, *more], 1)


def _horner(coefficients: Tensor, s: Tensor) -> Tensor:
    *rest, last = coefficients.unbind()
    value = last.expand_as(s)
    for coefficient in reversed(rest):
        value = torch.addcmul(coefficient, value, s)
    return value
