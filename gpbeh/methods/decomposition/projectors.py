"""NObSP as published: oblique projectors onto each group's kernel columns, along the other groups'."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from torch import Tensor

from ...core.expansion import Bumps, Expansion
from ...core.pivoting import MOST_CELLS
from ...data.record import Array
from ...memory import size_of
from ...tensors import EPSILON, tensor
from .regression import evaluate
from .steps import Step
from .subject import Split, View

_FULL = 0.8  # the share of the rows at which two spaces that each have a random part begin to meet
_FAINT = 0.03  # of the output's size; a smaller contribution has no angle worth a warning
_FIRST_SKETCH, _NEGLIGIBLE = 96, 1e-11


@dataclass(frozen=True, eq=False)
class _Kernel:
    """Ω = H·k(X with only some columns, centres)·H ≈ left·diag(values)·right, and k's column `means`."""

    left: Tensor
    values: Tensor
    right: Tensor
    means: Tensor

    @classmethod
    def of(cls, subject: Step, z: Array, columns: list[int]) -> _Kernel:
        """Factor Ω on a sketch that grows until it holds all but rounding."""
        centres = subject.regression.centres
        omega = subject.regression.kernel.dense(
            tensor(subject.alone(z, columns), centres.device), centres, True
        )
        omega -= (means := omega.mean(0))
        omega -= omega.mean(1, keepdim=True)
        size, random = _FIRST_SKETCH, np.random.default_rng(0)
        rounding = 1e3 * EPSILON * float(means.abs().max()) * omega.numel() ** 0.5
        while 2 * size < min(omega.shape):
            basis = torch.linalg.qr(
                omega @ tensor(random.standard_normal((len(means), size)), means.device)
            ).Q
            left, values, right = torch.linalg.svd(basis.T @ omega, full_matrices=False)
            if values[-10] <= max(_NEGLIGIBLE * values[0], rounding):
                left = basis @ left
                break
            size *= 3
        else:
            left, values, right = torch.linalg.svd(omega, full_matrices=False)
        rank = int((values > max(_NEGLIGIBLE * values[0], 1e-3 * rounding)).sum()) if columns else 0
        return cls(left[:, :rank], values[:rank], right[:rank], means)

    @property
    def cut(self) -> float:
        """The relative singular value below which a pseudo-inverse of Ω'Ω drops a direction."""
        return (len(self.means) * EPSILON) ** 0.5

    @property
    def basis(self) -> Tensor:
        """An orthonormal basis of its columns."""
        return self.left[:, self.values > self.cut * self.values[:1]]


@dataclass(frozen=True, eq=False)
class Oblique:
    """P = `onto`·`along`', which gives the coefficients α = `dual`·`along`'·ŷ. `means` centre new rows."""

    onto: Tensor
    along: Tensor
    dual: Tensor
    means: Tensor
    others: Tensor

    @classmethod
    def of(cls, own: _Kernel, others: Tensor, name: str) -> Oblique:
        """Return P = Ω(Ω'QΩ)⁺Ω'Q, where Q removes the orthonormal columns `others`."""
        if (ranks := (own.basis.shape[1], others.shape[1]))[1] and sum(ranks) >= _FULL * (len(others) - 1):
            raise ValueError(
                f"the subspaces fill the space: on {len(others)} rows, that of {name} has rank {ranks[0]} "
                f"and the others' {ranks[1]}, so they intersect and no oblique projector separates them; use "
                "the default method, more rows or a shorter lag"
            )
        apart = omega = own.left * own.values
        for _ in range(2):  # once leaves rounding that the small singular values would magnify
            apart = apart - others @ (others.T @ apart)
        left, values, right = torch.linalg.svd(apart, full_matrices=False)
        kept = values > own.cut * values[:1]
        inverse = right[kept].T / values[kept]
        return cls(omega @ inverse, left[:, kept], own.right.T @ inverse, own.means, others)


@dataclass(frozen=True, eq=False)
class Projectors:
    """An `Oblique` and its `coefficients` for each group, and then for each pair of groups merged.

    `level` and `sines` are as for the default split.
    """

    subject: Step
    pairs: list[tuple[int, int]]
    obliques: list[Oblique]
    coefficients: list[Tensor]
    level: Array
    sines: Array

    @classmethod
    def of(cls, subject: Step, view: View, pairs: list[tuple[int, int]], names: list[str]) -> Projectors:
        """Project a view of the training rows."""
        z, centres = view.z[view.known], subject.regression.centres
        if len(z) * len(centres) > MOST_CELLS:
            raise ValueError(
                f"the published method's kernel of {len(z)} rows and {len(centres)} centres needs "
                f"{size_of(len(z) * len(centres))}, over the limit of 1 GiB; use the default method"
            )
        labels = [*map(repr, names), *(f"{names[a]!r} with {names[b]!r}" for a, b in pairs)]
        kernel = cache(lambda columns: _Kernel.of(subject, z, sorted(columns)))
        spans = [frozenset(own) for own in subject.columns]
        obliques = [
            Oblique.of(kernel(own), kernel(frozenset().union(*spans) - own).basis, label)
            for own, label in zip(spans, labels, strict=True)
        ]
        level = view.target[view.known].mean(axis=0)
        centred = tensor(view.target[view.known] - level, centres.device)
        sines = []
        for each in obliques[: len(names)]:
            part = each.onto @ (each.along.T @ centred)
            apart, size = (part - each.others @ (each.others.T @ part)).norm(dim=0), part.norm(dim=0)
            sines.append(float(torch.where(size > _FAINT * centred.norm(dim=0), apart / size, 1.0).min()))
        coefficients = [each.dual @ (each.along.T @ centred) for each in obliques]
        return cls(subject, pairs, obliques, coefficients, level, np.array(sines))

    def split(self, view: View, *, is_training: bool) -> Split:
        """Return each part at a view's rows, from kernel evaluations and the coefficients."""
        values, regression = [], self.subject.regression
        for columns, oblique, alpha in zip(
            self.subject.columns, self.obliques, self.coefficients, strict=True
        ):
            # The double centring moves onto α and into a constant, which leaves a plain kernel sum.
            dual = (alpha - alpha.mean(0)).T[None]
            pieces = tuple(Bumps(term, regression.centres, dual, 0) for term in regression.kernel.terms)
            function = Expansion(
                dual.new_zeros(*dual.shape[:2], view.z.shape[1]), -dual @ oblique.means, pieces
            )
            own = evaluate(function, self.subject.alone(view.z, columns), fast=True)
            values.append(self.subject.through(own, view))
        for own, (first, second) in zip(values[len(values) - len(self.pairs) :], self.pairs, strict=True):
            own -= values[first] + values[second]
        return Split(np.array(values))
