"""The autoregressive form y(t) + Σ_k A_k·y(t−k) = g(u(t−L) … u(t)), from a model or a state space."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..core.expansion import Bumps, Expansion
from ..data.channels import Channels
from ..data.lags import Layout
from ..data.record import Array, Record, as_table
from ..errors import whole_number
from ..tensors import array, blocks, tensor

_MOST_COEFFICIENTS = 200_000


@dataclass(frozen=True, eq=False, repr=False)
class Autoregressive:
    """y(t) + Σ_{k=1…L} A_k·y(t−k) = g(ū), with the window ū = (u(t−L) … u(t)) oldest first.

    If L is longer than the plant needs, many A_k and g describe it equally well.

    Attributes
    ----------
    A : (L, p, p) array
        ``A[k − 1]`` is A_k.
    inputs : int
        m.
    """

    A: Array
    inputs: int
    _function: Callable[[Tensor], Tensor]
    _device: torch.device

    @property
    def lag(self) -> int:
        """L."""
        return len(self.A)

    @property
    def _width(self) -> int:
        return (self.lag + 1) * self.inputs

    @classmethod
    def from_state_space(
        cls,
        A: Any,
        B: Any,
        C: Any,
        D: Any,
        *,
        nonlinearity: Callable[[Tensor], Any] | None = None,
        feedthrough: Callable[[Tensor], Any] | None = None,
        inputs: int | None = None,
        lag: int | None = None,
    ) -> Autoregressive:
        """Convert the Hammerstein model x⁺ = Ax + Bψ₁(u), y = Cx + Dψ₂(u).

        Parameters
        ----------
        A, B, C, D : arrays of shapes (n, n), (n, q₁), (p, n), (p, q₂)
        nonlinearity, feedthrough : callable, optional
            ψ₁ and ψ₂, from a tensor ``(rows, m)`` to ``(rows, q)``. ψ₁ defaults to the identity, ψ₂ to ψ₁.
        inputs : int, optional
            m; by default 1, or the width of B when there is no nonlinearity.
        lag : int, optional
            L; by default the least at which the outputs reveal the state.

        Examples
        --------
        >>> A, B, C, D = [[0.5]], [[2.0]], [[1.0]], [[0.0]]
        >>> form = Autoregressive.from_state_space(A, B, C, D, nonlinearity=torch.square)
        >>> form.A.ravel(), form.g([[3.0, 1.0]])
        (array([-0.5]), array([[18.]]))
        """
        A, B, C, D = (np.atleast_2d(np.asarray(matrix, dtype=np.float64)) for matrix in (A, B, C, D))
        order, outputs = len(A), len(C)
        if A.shape != (order, order) or len(B) != order or C.shape[1] != order or len(D) != outputs:
            raise ValueError(
                f"A, B, C, D must be (n, n), (n, q), (p, n), (p, q); got {[M.shape for M in (A, B, C, D)]}"
            )
        lag, powers = _observing_lag(A, C, lag)
        # y(t) = Σ_k Q_k·y(t−k) + …, where Q = CA^L·O⁺ = [Q_L … Q_1]
        q = (
            (powers[lag] @ np.linalg.pinv(np.vstack(powers[:lag])))
            .reshape(outputs, lag, outputs)
            .transpose(1, 0, 2)
        )
        polynomial = np.concatenate([-q, np.eye(outputs)[None]])  # multiplies y(t−L) … y(t)
        through_state = np.zeros((lag + 1, outputs, B.shape[1]))
        for sample in range(lag):
            through_state[sample] = sum(
                polynomial[k] @ powers[k - sample - 1] @ B for k in range(sample + 1, lag + 1)
            )
        count = whole_number("inputs", (1 if nonlinearity else B.shape[1]) if inputs is None else inputs, 1)
        first = nonlinearity or (lambda u: u)
        routes = [
            ("nonlinearity", first, through_state),
            ("feedthrough", feedthrough or first, polynomial @ D),
        ]

        def function(windows: Tensor) -> Tensor:
            samples, total = windows.reshape(-1, count), windows.new_zeros(len(windows), outputs)
            for name, psi, gains in routes:
                features = tensor(psi(samples), "cpu").reshape(len(windows), lag + 1, -1)
                if features.shape[2] != gains.shape[2]:
                    raise ValueError(
                        f"{name} gives {features.shape[2]} column(s); its matrix has {gains.shape[2]}"
                    )
                total = total + torch.einsum("rsq,spq->rp", features, tensor(gains, "cpu"))
            return total

        return cls(polynomial[-2::-1].copy(), count, function, torch.device("cpu"))

    def g(self, windows: Any) -> Array:
        """Return g ``(rows, p)`` at windows ``(rows, L + 1, m)`` or ``(rows, (L + 1)·m)``."""
        table = as_table("windows", np.reshape(windows, (len(windows), -1)))
        if table.shape[1] != self._width:
            raise ValueError(
                f"windows must have shape (rows, {self.lag + 1}, {self.inputs}); got {np.shape(windows)}"
            )
        rows = tensor(table, self._device)
        return array(torch.cat([self._function(rows[block]) for block in blocks(len(rows), 1024)]))

    def predict(self, data: Record) -> Array:
        """Return the one-step prediction of ``data[lag:]``, ``(time, p)``."""
        if len(data) <= self.lag or data.y.shape[1] != self.A.shape[1]:
            raise ValueError(
                f"the record needs over {self.lag} samples of {self.A.shape[1]} output(s); got {data}"
            )
        u, y, times = data.u, data.y, np.arange(self.lag, len(data))
        feedback = sum(y[times - k] @ matrix.T for k, matrix in enumerate(self.A, start=1))
        return self.g(u[times[:, None] + np.arange(-self.lag, 1)]) - feedback

    def volterra(self, degree: int, *, about: float | Array = 0.0) -> list[Array]:
        """Return symmetric tensors h_0 … h_degree with g(ū) = Σ_k ⟨h_k, (ū − about)^⊗k⟩ + higher degrees.

        h_k has shape ``(p, d, …, d)`` with k axes of d = (L + 1)·m. A monomial's coefficient is its entry
        times the number of distinct orders of its indices. `about` is one input level, or one per input.
        """
        if self._width ** whole_number("degree", degree) > _MOST_COEFFICIENTS:
            raise ValueError(f"{self._width}^{degree} coefficients pass the limit of {_MOST_COEFFICIENTS}")
        point = tensor(np.broadcast_to(about, (self.lag + 1, self.inputs)).ravel(), self._device)
        derivative, coefficients, factorial = (lambda window: self._function(window[None])[0]), [], 1
        for k in range(degree + 1):
            coefficients.append(array(derivative(point)) / factorial)
            derivative, factorial = torch.func.jacrev(derivative, chunk_size=16), factorial * (k + 1)
        return coefficients

    def __repr__(self) -> str:
        return f"Autoregressive(lag {self.lag}, {self.inputs} input(s), {self.A.shape[1]} output(s))"


def _observing_lag(A: Array, C: Array, lag: int | None) -> tuple[int, list[Array]]:
    """Return a lag at which the outputs reveal all that they ever will of the state, and C, CA, …, CA^L."""
    longest = len(A) if lag is None else max(whole_number("lag", lag, 1), len(A))
    powers = [C @ np.linalg.matrix_power(A, k) for k in range(longest + 1)]
    ranks = [np.linalg.matrix_rank(np.vstack(powers[:k])) for k in range(1, len(A) + 1)]
    least = ranks.index(ranks[-1]) + 1
    if lag is not None and lag < least:
        raise ValueError(f"{lag} past output(s) do not reveal the state; use lag={least} or more")
    return lag or least, powers


def split_feedback(mean: Expansion, layout: Layout, channels: Channels) -> Autoregressive:
    """Split a mean function that is linear in the past outputs into A_k and g, in the data's units."""
    curved = [piece.term for piece in mean.pieces if isinstance(piece, Bumps)]
    if not all(layout.is_input(column) for term in curved for part in term.parts for column in part.columns):
        raise ValueError(
            "A_k and g exist only if the kernel is linear in the past outputs, as RBF('u') + Linear('y') is"
        )
    device, inputs, outputs = mean.offset.device, len(layout.u_names), channels.outputs
    source, lags = np.array(layout.columns).T
    is_input = source < inputs

    feedback = np.zeros((layout.history, *2 * [len(layout.y_names)]))
    slope = array(mean.slope[0]) * channels.scale[outputs, None] / channels.scale[source]
    feedback[lags[~is_input] - 1, :, source[~is_input] - inputs] = -slope[:, ~is_input].T

    places = ((layout.history - lags) * inputs + source)[is_input].tolist()
    offset, scale = tensor(channels.offset, device), tensor(channels.scale, device)

    def function(windows: Tensor) -> Tensor:
        z = torch.nn.functional.pad(
            windows[:, places], (0, len(layout) - len(places))
        )  # past outputs at zero
        z = (z - offset[source.tolist()]) / scale[source.tolist()]
        # Only the expanded distance has derivatives of every order.
        return mean(z[None], fast=z.requires_grad)[0] * scale[outputs] + offset[outputs]

    return Autoregressive(feedback, inputs, function, device)
