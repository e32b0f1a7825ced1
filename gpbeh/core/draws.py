"""Whole functions drawn from a posterior, for sample paths.

A draw is exact at a set of centres: the posterior's own, and more along the rows where it will be used.
Between and beyond them it follows a random-feature draw of the prior, bent through those values (Matheron's
rule), so its variance returns to the prior's away from the data.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from ..kernels.operator import Operator
from ..kernels.terms import Radial, Term
from ..tensors import blocks, tensor
from .centres import choose_centres, spread_out
from .expansion import Bumps, Expansion, Waves, bumps
from .factors import Dense, Factor, LowRank
from .linalg import backward_solve, forward_solve
from .pivoting import Pivoted, pivoted_cholesky
from .posterior import Posterior

# Each draw has its own frequencies, so over many draws the covariance is right however few each has.
_WAVES = 32
PROBES = 1000
# Terms without a spectrum get no waves, and rely on the added centres alone.
_ADDED_CENTRES = {"waves": 200, "no waves": 2 * PROBES}
_MISSED_SHARE = 0.05
_MEAN_SHIFT = 0.01


@dataclass(frozen=True, eq=False)
class Sampler:
    """Draws functions from a posterior, and keeps the set-up between calls."""

    posterior: Posterior

    @cached_property
    def factors(self) -> list[Factor]:
        """The posterior's factors, with each dense one on as few centres as will do."""
        return [
            _thinned(factor) if isinstance(factor, Dense) else factor for factor in self.posterior.factors
        ]

    def draw(self, count: int, near: Tensor, random: np.random.Generator) -> Expansion:
        """Return `count` functions, most faithful around the rows `near`."""
        pieces = [piece for factor in self.factors for piece in _pieces(factor, count, near, random)]
        return Expansion.of(pieces, (count, len(self.posterior.noise), near.shape[1]), near)


def _thinned(dense: Dense) -> LowRank:
    """Return a low-rank twin whose mean on the training rows is within 1% of the noise of the exact one."""
    operator, noise, sites = dense.operator, dense.noise, dense.centres
    variance = operator.per_site(noise, sites)[:, None]
    exact = dense.targets - variance * dense.dual
    for enough in (3e-3, 3e-4, 3e-5, 0.0):
        centres, lower = choose_centres(operator, noise, sites, enough, len(sites))
        twin = LowRank.of(operator, noise, centres, lower, sites, dense.targets)
        shift = operator.dense(centres, sites, fast=True).T @ twin.dual - exact
        if (shift.square() / variance).mean() <= _MEAN_SHIFT**2:
            break
    return twin


class Basis(Protocol):
    """Features ψ = lower⁻¹·k(centres, ·)."""

    @property
    def operator(self) -> Operator: ...
    @property
    def centres(self) -> Tensor: ...
    @property
    def lower(self) -> Tensor: ...


def _pieces(factor: Factor, count: int, near: Tensor, random: np.random.Generator) -> list[Bumps | Waves]:
    weights = factor.weights.repeat(1, count)
    if isinstance(factor, LowRank):
        weights += backward_solve(
            factor.precision_root, tensor(random.standard_normal(weights.shape), near.device)
        )
    return completed(factor, factor.noise, weights, count, near, random)


def completed(
    basis: Basis, noise: Tensor, known: Tensor, count: int, near: Tensor, random: np.random.Generator
) -> list[Bumps | Waves]:
    """Return ψ'w plus a draw of what ψ leaves out, for `known` weights ``(rank, count·right-hand sides)``.

    The draws are faithful around the rows `near`, down to a small share of each output's `noise` variance.
    """
    operator, sides = basis.operator, known.shape[1] // count
    near = near[spread_out(len(near), PROBES, near.device)]
    centres, lower = _with_centres_near(basis, noise, near, random)
    added = random.standard_normal((len(centres) - len(known), known.shape[1]))
    weights = torch.cat([known, tensor(added, near.device)])

    prior = list(_prior_waves(operator, count, near, random))
    values = centres.new_zeros(len(centres), count, sides)
    for waves in prior:
        for rows in blocks(len(centres), count * waves.phases.shape[1], like=near):
            own = waves(centres[rows, : near.shape[1]].expand(count, -1, -1), False).transpose(0, 1)
            values[rows] += (
                own.take_along_dim(centres[rows, -1].long()[:, None, None], 2) if operator.coupled else own
            )
    dual = backward_solve(lower, weights - forward_solve(lower, values.flatten(1)))
    return [*bumps(operator, centres, dual.T.unflatten(0, (count, sides))), *prior]


def _with_centres_near(
    basis: Basis, noise: Tensor, near: Tensor, random: np.random.Generator
) -> tuple[Tensor, Tensor]:
    """Return the basis's centres followed by pivots among the rows `near`, and their Cholesky factor."""
    operator, rank = basis.operator, len(basis.centres)
    reach = "waves" if all(term.is_stationary or term.is_affine for term in operator.terms) else "no waves"
    if reach == "no waves":  # paths stray from the mean run, so cover its surroundings too
        spread = near.std(0, correction=0) + basis.centres[:, : near.shape[1]].abs().sum(0) / max(rank, 1)
        near = torch.cat(
            [near, near + 0.2 * spread * tensor(random.standard_normal(near.shape), near.device)]
        )
    probes = operator.sites(near)
    probes = probes[operator.diagonal(probes) < 1e100]  # a run that has diverged tells nothing
    sites = torch.cat([basis.centres, probes])
    noise = operator.per_site(noise, sites)
    unit = (noise + 1e-8 * operator.diagonal(sites)).clamp_min(1e-300)
    start = Pivoted.at(operator, basis.lower, sites)
    enough = _MISSED_SHARE * len(probes) / len(sites) if noise.any() else 0.0
    pivoted = pivoted_cholesky(
        operator, sites, unit, enough=enough, limit=rank + _ADDED_CENTRES[reach], start=start
    )
    return sites[pivoted.pivots], pivoted.lower


def _prior_waves(
    operator: Operator, count: int, near: Tensor, random: np.random.Generator
) -> Iterator[Waves]:
    outputs = len(operator.outputs)
    for term in operator.terms:
        if not term.is_stationary:
            continue
        weights = tensor(random.standard_normal((count, outputs, _WAVES)), near.device)
        if operator.coupled:
            values, vectors = torch.linalg.eigh(term.mixing(outputs))
            weights = (vectors * values.clamp_min(0.0).sqrt()) @ vectors.T @ weights
        phases = tensor(random.uniform(0, 2 * math.pi, (count, _WAVES)), near.device)
        weights = weights * (2 * term.variance / _WAVES).sqrt()
        yield Waves(_frequencies(term, count, near, random), phases, weights, operator.outputs[0])


def _frequencies(term: Term, count: int, near: Tensor, random: np.random.Generator) -> Tensor:
    """Draw from the term's spectrum: normal for RBF, Student's t for Matérn, and their sum for a product."""
    frequencies = near.new_zeros(count, near.shape[1], _WAVES)
    for part in term.parts:
        assert isinstance(part, Radial)
        unit = random.standard_normal((count, len(part.columns), _WAVES))
        if part.smoothness < math.inf:
            unit /= np.sqrt(random.gamma(part.smoothness, 1 / part.smoothness, (count, 1, _WAVES)))
        frequencies[:, part.columns] += part.scale[:, None] * tensor(unit, near.device)
    return frequencies
