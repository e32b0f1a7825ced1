"""Hammerstein state-space plants and the textbook's Hankel matrices, written without gpbeh."""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy.linalg import block_diag, solve_discrete_lyapunov
from scipy.optimize import linear_sum_assignment
from scipy.signal import lfilter, ss2tf

import gpbeh as gb


def cubic(u):
    return u + 0.5 * u**2 - 0.3 * u**3


def bent(u):
    return np.tanh(2 * u) + 0.5 * u**2


def straight(u):
    return u


@dataclass(frozen=True)
class Plant:
    phi: object = bent
    A: np.ndarray = field(default_factory=lambda: np.array([[0.8, 0.3, 0], [-0.3, 0.8, 0], [0, 0, -0.5]]))
    B: np.ndarray = field(default_factory=lambda: np.array([[1], [0.5], [1]]))
    C: np.ndarray = field(default_factory=lambda: np.array([[1.0, 0, 1]]))
    D: np.ndarray = field(default_factory=lambda: np.array([[0.5]]))
    inputs: int = 1

    def states(self, u, start=0.0):
        x, drive = np.zeros((len(u), len(self.A))), self.phi(u) @ self.B.T
        x[0] = start
        for t in range(1, len(u)):
            x[t] = self.A @ x[t - 1] + drive[t - 1]
        return x

    def outputs(self, u):
        y = np.zeros((len(u), len(self.C)))
        for channel, values in enumerate(self.phi(u).T):
            numerators, denominator = ss2tf(self.A, self.B, self.C, self.D, input=channel)
            y += np.column_stack([lfilter(each, denominator, values) for each in numerators])
        return y

    def record(self, count, seed=0, snr=np.inf, *, u=None):
        """Return a record with white sensor noise at `snr` dB, and its noise-free output."""
        random = np.random.default_rng(seed)
        u = random.uniform(-2, 2, (count, self.inputs)) if u is None else np.reshape(u, (count, -1))
        clean = self.states(u) @ self.C.T + self.phi(u) @ self.D.T if snr == np.inf else self.outputs(u)
        return gb.Record(
            u, clean + 10 ** (-snr / 20) * clean.std(axis=0) * random.standard_normal(clean.shape)
        ), clean

    def pole_error(self, poles):
        apart = np.abs(np.linalg.eigvals(self.A)[:, None] - poles)
        return apart[linear_sum_assignment(apart)].max()

    def with_another_nonlinearity(self):
        return replace(self, phi=lambda u: self.phi(u) + 0.5 * self.phi(u).std() * np.sin(3 * u))


def first_order(pole, phi=straight):
    return Plant(phi, np.array([[pole]]), np.ones((1, 1)), np.ones((1, 1)), np.zeros((1, 1)))


def two_by_two():
    return Plant(
        lambda u: np.column_stack([bent(u[:, 0]), np.sin(u[:, 1]) + 0.3 * u[:, 0] * u[:, 1]]),
        B=np.array([[1, 0], [0.5, -1], [1, 1]]),
        C=np.array([[1.0, 0, 1], [0, 1, -1]]),
        D=np.array([[0.5, 0], [0, 0.2]]),
        inputs=2,
    )


def random_plant(seed):
    """Order 2 to 5. Each mode is visible: no Hankel singular value is under a tenth of the largest."""
    random = np.random.default_rng([seed, 1])
    order, (a, b, c) = 2 + seed % 4, random.uniform(0.5, 1.5, 3)
    shapes = [
        lambda u: np.tanh(2 * a * u) + 0.3 * b * u**2,
        lambda u: a * u + 0.5 * b * u**2 - 0.2 * c * u**3,
        lambda u: np.sin(1.5 * a * u + b) + 0.5 * c * u,
        lambda u: np.exp(0.7 * a * u),
        lambda u: np.clip(u, -a, b),
    ]
    while True:
        pairs = random.integers(order // 2 + 1)
        turns = [[[np.cos(w), np.sin(w)], [-np.sin(w), np.cos(w)]] for w in random.uniform(0.15, 2.8, pairs)]
        modes = [*turns, *random.choice([-1, 1], order - 2 * pairs)]
        A = block_diag(*(random.uniform(0.3, 0.95) * np.array(mode) for mode in modes))
        B, C, D = (random.standard_normal(shape) for shape in ((order, 1), (1, order), (1, 1)))
        gramians = solve_discrete_lyapunov(A, B @ B.T) @ solve_discrete_lyapunov(A.T, C.T @ C)
        hankel = np.sqrt(np.abs(np.linalg.eigvals(gramians)))
        if hankel.min() > 0.1 * max(hankel.max(), abs(D[0, 0])):
            return Plant(shapes[seed % 5], A, B, C, D)


def hankel(signal, first, depth, columns):
    """Column j holds signal[first + j : first + j + depth]."""
    return np.vstack([signal[first + k : first + k + columns].T for k in range(depth)])


def aligned(estimate, truth):
    """Return the affine map of `estimate` that is nearest to `truth`."""
    basis = np.column_stack([estimate, np.ones(len(truth))])
    return basis @ np.linalg.lstsq(basis, truth, rcond=None)[0]
