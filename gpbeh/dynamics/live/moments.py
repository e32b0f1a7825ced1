"""A posterior's mean and variance at one point: in machine code where that knows the kernels."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from numba import njit

from ...core.expansion import Expansion
from ...core.factors import Factor, LowRank
from ...core.linalg import backward_solve
from ...core.posterior import Posterior
from ...data.lags import Layout
from ...data.record import Array
from ...tensors import array, identity, tensor
from ..compiled import EXP, MATERN, Packed, evaluate, pack
from ..loop.bank import Bank, Block
from ..loop.expand import Tables, expand
from ..vector_math import OPTIONS, dot, exp
from .regression import Moments


def moments_of(posterior: Posterior, mean: Expansion, factors: Sequence[Factor], layout: Layout) -> Moments:
    """Return the function of z. Its variance is that of the `factors`, which may be thinner."""
    banks = [Bank((), layout, (Block(each.operator, each.centres, each.lower),)) for each in factors]
    if not all(bank.is_compiled for bank in banks):

        def through_torch(z: Array) -> tuple[Array, Array]:
            mean, covariance = posterior.marginals(tensor(z[None], posterior.noise.device))
            return array(mean[0]), array(covariance[0].diagonal())

        return through_torch

    packed, outputs = pack(mean), len(layout.y_names)
    parts = [
        (bank.source, _explaining(factor, len(bank.whitening)), slice(own[0], own[-1] + 1))
        for bank, factor in zip(banks, factors, strict=True)
        for own in [factor.operator.outputs]
    ]
    width = max(
        len(layout), int(packed.pieces[:, 2].max(initial=0)), *(len(bank.whitening) for bank in banks)
    )
    scratch, no_gradient = np.zeros((6, width)), np.empty((0, len(layout)))

    def compiled(z: Array) -> tuple[Array, Array]:
        value, variance = np.empty(outputs), np.empty(outputs)
        _mean(packed, z, value, scratch)
        for tables, explaining, own in parts:
            variance[own] = _variance(tables, explaining, z, no_gradient, scratch)
        return value, variance

    return compiled


def features_of(block: Block, layout: Layout) -> Callable[[Array], tuple[Array, float]]:
    """Return the function from z to a scalar kernel's ψ and the prior variance that ψ misses."""
    bank = Bank((), layout, (block,))
    if not bank.is_compiled:

        def through_torch(z: Array) -> tuple[Array, float]:
            features = bank.values(z[None]) @ bank.whitening
            return features[0], bank.missed(z[None], features)[0, 0]

        return through_torch

    rows, no_gradient = np.ascontiguousarray(bank.whitening.T), np.empty((0, len(layout)))
    scratch = np.zeros((6, max(len(layout), rows.shape[1])))
    return lambda z: (scratch[5, : len(rows)], _variance(bank.source, rows, z, no_gradient, scratch))


def _explaining(factor: Factor, width: int) -> Array:
    """Return R, padded to so many columns, for which the variance is k(z, z) − ‖R·k(centres, z)‖²."""
    root = identity(len(factor.lower), factor.lower)
    if isinstance(factor, LowRank):
        values, vectors = torch.linalg.eigh(factor.moments[: len(root), : len(root)])
        values = values.clamp_min(0.0)
        root = vectors * (values / (1 + values)).sqrt()
    return np.ascontiguousarray(
        np.pad(array(backward_solve(factor.lower, root)).T, ((0, 0), (0, width - len(root))))
    )


@njit(**OPTIONS)
def _mean(packed: Packed, z: Array, value: Array, scratch: Array) -> None:
    evaluate(packed, 0, z, value, scratch)


@njit(**OPTIONS)
def _variance(tables: Tables, explaining: Array, z: Array, no_gradient: Array, scratch: Array) -> float:
    kernel, explained = scratch[4, : explaining.shape[1]], scratch[5, : len(explaining)]
    expand(tables, explaining, z, kernel, explained, no_gradient, scratch)
    g, prior = tables.packed, 0.0
    for piece in range(len(g.pieces)):
        first, end, _, _, _, weights = g.pieces[piece]
        term = g.numbers[weights]
        for part in range(first, end):
            kind, columns, width, scale, _, _, coefficients, degree = g.parts[part]
            s = own = 0.0
            for d in range(width):
                s += (z[g.columns[columns + d]] * g.numbers[scale + d]) ** 2
            for k in range(degree - 1, -1, -1):
                own = own * s + g.numbers[coefficients + k]
            term *= 1.0 if kind <= MATERN else exp(s) if kind == EXP else own
        prior += term
    return max(prior - dot(explained, explained), 0.0)
