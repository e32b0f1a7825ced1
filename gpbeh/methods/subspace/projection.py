"""A and C from the oblique projection of the future outputs on the past."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.linalg import schur
from torch import Tensor

from ...core.least_squares import ridge
from ...data.record import Array
from ...tensors import array
from .series import Series

# Outputs are standardised, so noise below this is rounding.
LEAST_NOISE = 1e-13

_ON_THE_CIRCLE = 1 + 1e-9


@dataclass(frozen=True, eq=False)
class Dynamics:
    """A and C, and where they came from. `reflected` counts the poles moved into the unit circle."""

    A: Array
    C: Array
    horizon: int
    singular_values: Array
    reflected: int = 0

    @classmethod
    def of(cls, observability: Array, outputs: int, singular_values: Array) -> Self:
        """Return the dynamics that shift an observability matrix by one sample."""
        A = np.linalg.lstsq(observability[:-outputs], observability[outputs:], rcond=None)[0].astype(float)
        return cls(A, observability[:outputs], len(observability) // outputs, singular_values)

    @property
    def order(self) -> int:
        """n."""
        return len(self.A)

    @property
    def poles(self) -> NDArray[np.complex128]:
        """The eigenvalues of A, slowest first."""
        poles = np.linalg.eigvals(self.A).astype(complex)
        return poles[np.lexsort((-poles.imag, -np.abs(poles)))]

    @cached_property
    def radius(self) -> float:
        """The size of the largest pole."""
        return float(abs(self.poles[0]))

    @property
    def is_unstable(self) -> bool:
        """Whether a pole lies outside the unit circle."""
        return self.radius > _ON_THE_CIRCLE

    @property
    def has_integrator(self) -> bool:
        """Whether a pole is 1 to rounding."""
        return bool(np.abs(self.poles - 1).min() < _ON_THE_CIRCLE - 1)

    @cached_property
    def offsets(self) -> Array:
        """The p constant terms of [x⁺; y] that no shift of the state removes. An integrator's is a drift."""
        shifts = np.vstack([self.A - np.eye(self.order), self.C])
        return np.linalg.svd(shifts)[0][:, self.order :]

    def observability(self, samples: int) -> Array:
        """Return [C; CA; …] for so many samples."""
        return np.vstack([self.C @ np.linalg.matrix_power(self.A, k) for k in range(samples)])

    def normalised(self) -> Self:
        """Return the same dynamics in a basis where each state, left alone, gives outputs of unit energy."""
        root, power = self.C, self.A / max(self.radius, 1.0)
        for _ in range(10):
            root, power = _folded(np.vstack([root, root @ power])), power @ power
        # The floor is for a state that no output shows, as when the order asked for is too high.
        root = _folded(np.vstack([root, 1e-6 * np.abs(root).max() * np.eye(self.order)]))
        inverse = np.linalg.pinv(root)
        return replace(self, A=root @ self.A @ inverse, C=self.C @ inverse)

    def stabilised(self) -> Self:
        """Return the dynamics with each unstable pole λ at λ/|λ|², and the stable modes as they were."""
        form, basis, stable = schur(self.A, sort=lambda real, imag: np.hypot(real, imag) <= _ON_THE_CIRCLE)
        at = stable
        while at < self.order:
            size = 2 if at + 1 < self.order and form[at + 1, at] else 1
            block = form[at : at + size, at : at + size]
            block /= abs(np.linalg.det(block)) ** (2 / size)
            at += size
        return replace(self, A=basis @ form @ basis.T, reflected=self.order - stable).normalised()


class Projection:
    """Π = O·X for one horizon L, by ridge regression of the future outputs on the past and the future inputs.

    Attributes
    ----------
    singular_values : array
        Of Π per window, so in standard deviations of the outputs.
    noise : (p,) array
        The standard deviation of each output's one-step error.
    visible : int
        How many directions of the past predict the future better than chance would.
    """

    def __init__(self, series: Series, features: Tensor, horizon: int) -> None:
        channels, self.outputs = features.shape[1], series.y.shape[1]
        windows = series.windows(features, 2 * horizon)
        future_inputs, past, future = column_groups(channels, self.outputs, horizon, features.device)
        upper = windows.triangle(torch.cat([future_inputs, past, future]))[1:, 1:]
        count, earlier = len(windows), slice(len(future_inputs), -len(future))
        weights = ridge(upper, len(future), count - 1)[len(future_inputs) :]
        _, values, right = torch.linalg.svd(upper[:, earlier] @ weights, full_matrices=False)
        self.singular_values, self._directions = array(values) / count**0.5, array(right.T)

        spare = max(count - 1 - len(future_inputs) - len(past), 1)
        errors = array(upper[-len(future) :, -len(future) :]) / spare**0.5
        self.noise = np.linalg.norm(errors[:, : self.outputs], axis=0).clip(LEAST_NOISE)
        errors = _folded(np.vstack([errors, 10 * LEAST_NOISE * np.eye(len(errors))]))
        signal = np.linalg.solve(errors.T, array(upper[earlier, -len(future) :]).T)
        self.strengths = np.linalg.svdvals(signal) / (len(future) ** 0.5 + len(past) ** 0.5)
        self.visible = int((self.strengths > 1).sum())

    def dynamics(self, order: int) -> Dynamics:
        """Return A and C with so many states."""
        return Dynamics.of(self._directions[:, :order], self.outputs, self.singular_values).normalised()


def column_groups(channels: int, outputs: int, horizon: int, device: torch.device) -> tuple[Tensor, ...]:
    """Return where a window of [φ, y] holds the future φ, the whole past, and the future outputs."""
    past, future = torch.arange(2 * horizon * (channels + outputs), device=device).view(2, horizon, -1)
    return future[:, :channels].flatten(), past.flatten(), future[:, channels:].flatten()


def _folded(rows: Array) -> Array:
    """Return a square matrix with the same Gram matrix."""
    return np.asarray(np.linalg.qr(rows, mode="r"))
