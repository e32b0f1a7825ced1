"""A Gaussian process on lagged signals, as `fit` and `interpolate` both return it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Self

import numpy as np
import torch
from torch import Tensor

from ..core import identity
from ..core.centres import spread_out
from ..core.draws import PROBES, Sampler
from ..core.expansion import Expansion, mean_function
from ..core.factors import LowRank
from ..core.posterior import Posterior
from ..core.solved import Solved
from ..core.streamed import Streamed
from ..data.channels import Channels
from ..data.lags import Layout, Times
from ..data.record import Array, Record
from ..dynamics.disturbance import Disturbance
from ..dynamics.drawn import DrawnModel
from ..dynamics.form import Form, narx_form, register
from ..dynamics.live.regression import LiveRegression
from ..dynamics.live.stepper import Live
from ..errors import warn
from ..kernels import Kernel
from ..tensors import array, tensor
from .autoregressive import Autoregressive, split_feedback

if TYPE_CHECKING:
    from gpytorch.distributions import MultitaskMultivariateNormal


@dataclass(frozen=True, eq=False)
class ErrorIdentity:
    """Both sides of e'Σ⁺e = ‖f_{N+1}‖² − ‖f_N‖², for each row added alone to the training data.

    With noise λ, Σ includes λ and the squared norm is Y'(K + λI)⁻¹Y. Rows at a gap are NaN.

    Attributes
    ----------
    weighted_error, norm_increase : (time,) arrays
    error : (time, p) array
        e, the measured output minus the mean.
    null_error : (time, p) array
        The part of e along which Σ is zero. It is rounding if the plant lies in the kernel's space.
    rank : (time,) array
        The rank of Σ.
    start : int
        The rows are ``data[start:]``.
    """

    weighted_error: Array
    norm_increase: Array
    error: Array
    null_error: Array
    rank: Array
    start: int


@dataclass(frozen=True, eq=False, repr=False)
class Narx(DrawnModel):
    """y(t) = f(z(t)) + noise, with f a Gaussian process and z(t) lagged inputs and outputs.

    Attributes
    ----------
    kernel : Kernel
        With a number for every parameter, in the model's units.
    layout : Layout
        The columns of z; ``layout.labels`` names them.
    posterior : Posterior
        The posterior of f, on tensors in the model's units.
    rows : int
        How many training rows it has seen.
    """

    channels: Channels
    layout: Layout
    kernel: Kernel
    posterior: Posterior
    disturbance: Disturbance
    rows: int

    @property
    def history(self) -> int:
        return self.layout.history

    @property
    def needs_outputs(self) -> bool:
        return self.layout.has_outputs

    @property
    def device(self) -> torch.device:
        """Where its tensors live."""
        return self.posterior.noise.device

    @property
    def noise(self) -> Array:
        """Each output's noise variance ``(p,)``, in standardised units."""
        return array(self.posterior.noise).copy()

    @property
    def norm(self) -> float:
        """√(Y'(K + λI)⁺Y), which for an interpolant is ‖f_N‖."""
        return self.posterior.squared_norm**0.5

    @property
    def rank(self) -> int:
        """The rank of the factor. Outputs that share a scalar kernel count it once."""
        return self.posterior.rank

    @property
    def log_likelihood(self) -> float:
        """The log marginal likelihood of the standardised outputs; in low rank, a lower bound on it."""
        return self.posterior.log_likelihood

    def regressors(self, data: Record) -> Array:
        """Return z(t) for the rows ``data[history:]``, in the data's units, ``(time, columns)``."""
        signals = self.channels.align(data)
        return self.layout.regressors(signals, np.arange(self.history, len(signals)))

    def covariance(self, data: Record) -> Array:
        """Return Σ_N, which has no noise in it, at each row of ``data[history:]``: ``(time, p, p)``."""
        signals, scale = self._scaled(data), self._output_scale
        times, z = self._rows(signals)
        return self._placed(self.posterior.marginals(z)[1] * scale * scale[:, None], times, signals)

    def joint_covariance(self, data: Record) -> Array:
        """Return the covariance of f over all rows ``data[history:]``, without noise.

        The shape is ``(time·p, time·p)``, with the outputs of each row next to each other.
        """
        return array(self._joint(data)[1])

    def distribution(self, data: Record) -> MultitaskMultivariateNormal:
        """Return f at the rows ``data[history:]`` as a GPyTorch distribution, without noise or jitter."""
        from gpytorch.distributions import MultitaskMultivariateNormal
        from linear_operator.operators import RootLinearOperator

        mean, covariance = self._joint(data)
        # As a root it can be sampled even when singular, where GPyTorch would add jitter.
        values, vectors = torch.linalg.eigh(covariance)
        return MultitaskMultivariateNormal(mean, RootLinearOperator(vectors * values.clamp_min(0.0).sqrt()))

    def error_identity(self, data: Record) -> ErrorIdentity:
        """Return both sides of the error identity for each row of ``data[history:]``."""
        signals = self._scaled(data)
        times, z = self._rows(signals, with_target=True)
        mean, covariance = self.posterior.marginals(z)
        error = tensor(signals[times, self.channels.outputs], self.device) - mean
        noise = torch.diag(self.posterior.noise)
        covariance, unit = identity.relative_to_prior(covariance + noise, self.posterior.prior(z) + noise)
        cut = 0.0 if noise.any() else identity.ZERO_VARIANCE
        weighted, rank, outside = identity.weighted_error(error / unit, covariance, cut)
        # By the bound, a function of norm B errs by at most √cut·B where Σ counts as zero.
        if len(wrong := times[array(outside.abs().amax(1) > 10 * cut**0.5 * self.norm) > 0]):
            warn(
                f"{len(wrong)} row(s), first row {wrong[0]}, miss the prediction where Σ_N is zero, so no "
                "interpolant includes them: they are noisy, or the plant is not in this kernel's space"
            )
        scale = self._output_scale
        placed = partial(self._placed, times=times, signals=signals)
        return ErrorIdentity(
            weighted_error=placed(weighted),
            norm_increase=placed(identity.norm_increase(error / unit, covariance, cut)),
            error=placed(error * scale),
            null_error=placed(outside * unit * scale),
            rank=placed(rank),
            start=self.history,
        )

    def autoregressive(self) -> Autoregressive:
        """Return the mean as y(t) + Σ_k A_k·y(t−k) = g(u(t−L) … u(t)), in the data's units.

        The kernel must be linear in the past outputs, as ``RBF("u") + Linear("y")`` is.
        """
        return split_feedback(self._dynamics[1], self.layout, self.channels)

    def volterra(self, degree: int, *, about: float | Array = 0.0) -> list[Array]:
        """Return the Volterra coefficients h_0 … h_degree of g, as `Autoregressive.volterra` does."""
        return self.autoregressive().volterra(degree, about=about)

    def __repr__(self) -> str:
        kinds = {type(factor) for factor in self.posterior.factors}
        kind = f"low rank ({self.rank})" if LowRank in kinds else "exact"
        kind = f"exact mean, bands of low rank ({self.rank})" if Solved in kinds else kind
        noise = np.sqrt(self.disturbance.covariance.diagonal()) * array(self._output_scale)
        levels = ", ".join(f"{name} {level:.3g}" for name, level in zip(self.y_names, noise, strict=True))
        colour = "coloured" if len(self.disturbance.memory) else "white"
        return self._summary(
            f"GP-NARX on {self.rows} rows, {kind}",
            f"one-step noise std: {levels} ({colour})",
        )

    def _summary(self, title: str, last: str) -> str:
        signals = f"{', '.join(self.y_names)} from {self.layout}"
        return "\n  ".join([title, signals, f"kernel: {self.kernel}", last])

    @property
    def _output_scale(self) -> Tensor:
        return tensor(self.channels.scale[self.channels.outputs], self.device)

    @cached_property
    def _dynamics(self) -> tuple[Form, Expansion]:
        return narx_form(self.layout), mean_function(self.posterior, len(self.layout))

    @cached_property
    def _sampler(self) -> Sampler:
        return Sampler(self.posterior)

    @property
    def _has_noise(self) -> bool:
        return bool(self.noise.any())

    def _updated(self, channels: Channels, signals: list[Array], forgetting: float) -> Self:
        self.layout.require_rows(signals, 1)
        z, y = (tensor(each, self.device) for each in self.layout.rows(signals))
        posterior = self.posterior.extended(z, y, forgetting)
        return replace(self, channels=channels, posterior=posterior, rows=self.rows + len(z))

    def _live(self, past: Array) -> Live:
        from ..dynamics.live.moments import moments_of  # it imports numba

        moments = moments_of(self.posterior, self._dynamics[1], self._sampler.factors, self.layout)
        return LiveRegression(self.layout, moments, self.disturbance.covariance.diagonal(), past)

    def _states(
        self, signals: Array, starts: Times, count: int, random: np.random.Generator
    ) -> Iterator[Array]:
        yield register(self.layout).regressors(signals, starts)[None]

    def _draw(self, count: int, signals: Array, random: np.random.Generator) -> Expansion:
        z = self._rows(signals)[1]
        return self._sampler.draw(count, z[spread_out(len(z), PROBES, self.device)], random)

    def _one_step(self, signals: Array) -> tuple[Array, Array]:
        times, z = self._rows(signals)
        mean, covariance = (self._placed(each, times, signals) for each in self.posterior.marginals(z))
        return mean, covariance + self.disturbance.covariance

    def _rows(self, signals: Array, *, with_target: bool = False) -> tuple[Times, Streamed]:
        """Return the times that no gap hides, and their regressors."""
        times = self.layout.times(signals, with_target=with_target)
        if not len(times):
            raise ValueError(f"the record has no {self.history + 1} samples in a row without a gap")
        return times, Streamed.of(self.layout, [signals], [times], self.device)

    def _placed(self, values: Tensor, times: Times, signals: Array) -> Array:
        """Return values of `times` with one row for each sample after `history`, and NaN at the others."""
        placed = np.full((len(signals) - self.history, *values.shape[1:]), np.nan)
        placed[times - self.history] = array(values)
        return placed

    def _joint(self, data: Record) -> tuple[Tensor, Tensor]:
        signals = self._scaled(data)
        times, z = self._rows(signals)
        if len(times) < len(signals) - self.history:
            raise ValueError(
                f"a joint distribution needs no gaps; the first is at row {np.isnan(signals).any(1).argmax()}"
            )
        scale, offset = self._output_scale, tensor(self.channels.offset[self.channels.outputs], self.device)
        every = scale.repeat(len(z))
        covariance = self.posterior.joint_covariance(z[:]) * every * every[:, None]
        return self.posterior.mean(z) * scale + offset, covariance
