"""The noise that drives sample paths.

Sensor noise comes back through the past outputs, so the one-step errors of a NARX model are seldom white.
White noise of the same size would give free-run bands several times too wide or too narrow.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.fft import irfft, next_fast_len, rfft
from scipy.linalg import solve_discrete_lyapunov

from ..data.record import Array
from ..tensors import thread_pool

LONGEST_MEMORY = 40


@dataclass(frozen=True, eq=False)
class Disturbance:
    """A stationary Gaussian process e(t) = Σ_k memory[k]·e(t−1−k) + shock·w(t), with w white.

    `memory` is ``(order, p, p)``; `shock` and `covariance`, which is that of e(t), are ``(p, p)``.
    """

    memory: Array
    shock: Array
    covariance: Array

    @classmethod
    def white(cls, variances: Array) -> Self:
        """Return independent noise on each output."""
        return cls(
            np.zeros((0, len(variances), len(variances))), np.diag(np.sqrt(variances)), np.diag(variances)
        )

    @classmethod
    def like(cls, errors: Array, variances: Array, longest: int = LONGEST_MEMORY) -> Self:
        """Return noise with these `variances` and the correlations of `errors` ``(time, p)``, NaN at gaps."""
        count, outputs = int((~np.isnan(errors[:, 0])).sum()), len(variances)
        longest = min(longest, count // (10 * outputs))
        errors = np.nan_to_num(errors)
        errors = errors / np.sqrt(np.maximum(np.square(errors).sum(axis=0), 1e-300))
        lagged = [errors[lag:].T @ errors[: len(errors) - lag] for lag in range(longest + 1)]
        np.fill_diagonal(lagged[0], 1 + 1e-9)  # keeps outputs that repeat each other, or never err, definite
        steps = range(longest + 1)
        toeplitz = np.block([[lagged[i - j] if i >= j else lagged[j - i].T for j in steps] for i in steps])
        # Block row k of the Cholesky factor is the Yule-Walker fit of order k.
        lower = np.linalg.cholesky(toeplitz)
        misfit = 2 * count * np.log(lower.diagonal()).reshape(-1, outputs).sum(axis=1)
        size = outputs**2 * np.arange(longest + 1)
        # BIC decides whether there is any colour, and AIC, which is better at spectra, how much.
        order = int(np.argmin(misfit + 2 * size)) if np.argmin(misfit + math.log(count) * size) else 0
        past, now = slice(order * outputs), slice(order * outputs, (order + 1) * outputs)
        memory = np.linalg.solve(lower[past, past].T, lower[now, past].T).T
        memory = memory.reshape(outputs, order, outputs).transpose(1, 0, 2)[::-1]
        scale = np.sqrt(variances)[:, None]
        return cls(scale * memory / scale.T, scale * lower[now, now], scale * lagged[0] * scale.T)

    def sample(self, paths: int, length: int, random: np.random.Generator) -> Array:
        """Return ``(paths, length, p)`` draws, stationary from their first row."""
        outputs = len(self.shock)
        if not len(self.memory):
            return _mixed(random.standard_normal((paths, length, outputs)), self.shock)
        # The filter runs on a circle, so leave room for it to forget.
        size = next_fast_len(length + self._forgetting(), real=True)
        polynomial = np.concatenate([np.eye(outputs)[None], -self.memory])
        response = np.linalg.inv(rfft(polynomial, size, axis=0)) @ self.shock
        noise = np.empty((paths, length, outputs))
        groups = np.array_split(noise, min(paths, max(paths * size >> 20, 1)))

        def fill(group: Array, own: np.random.Generator) -> None:
            spectrum = rfft(own.standard_normal((len(group), size, outputs)), axis=1)
            group[:] = irfft(_mixed(spectrum, response), size, axis=1)[:, :length]

        with thread_pool() as pool:
            list(pool.map(fill, groups, [random, *random.spawn(len(groups) - 1)]))
        return noise

    @property
    def companion(self) -> Array:
        """The matrix that moves [e(t); e(t−1); …] one sample on, before the shock. It holds e(t) at least."""
        return companion_of(self.memory)

    @cached_property
    def root(self) -> Array:
        """A root of the stationary covariance of [e(t); e(t−1); …]."""
        size = np.resize(np.sqrt(self.covariance.diagonal()), len(self.companion))[:, None]
        shocks = np.eye(len(size), len(self.shock)) @ self.shock / size
        return size * symmetric_root(
            solve_discrete_lyapunov(self.companion * size.T / size, shocks @ shocks.T, "bilinear")
        )

    def _forgetting(self) -> int:
        slowest = np.clip(np.abs(np.linalg.eigvals(self.companion)).max(), 0.1, 0.9999)
        return len(self.memory) + math.ceil(math.log(1e-3) / math.log(slowest))


def companion_of(memory: Array) -> Array:
    """Return the companion matrix of a recursion's ``(order, p, p)`` matrices, of order 1 at least."""
    order, outputs, _ = memory.shape
    companion = np.eye(max(order, 1) * outputs, k=-outputs)
    companion[:outputs, : order * outputs] = memory.transpose(1, 0, 2).reshape(outputs, -1)
    return companion


def symmetric_root(covariance: Array) -> Array:
    """Return the square root of a covariance, which may be singular."""
    values, vectors = np.linalg.eigh(covariance)
    return vectors * np.sqrt(values.clip(0.0)) @ vectors.T


def _mixed(white: Array, mixing: Array) -> Array:
    return np.einsum("...ij,...j->...i", mixing, white)
