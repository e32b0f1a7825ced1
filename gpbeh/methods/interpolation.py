"""Minimum-norm interpolation: the posterior without noise, and the certificates that it brings."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any, Self, cast

import numpy as np
import torch
from numpy.typing import NDArray

from ..core import identity
from ..core.bound import error_bound
from ..core.factors import NoiseFree
from ..core.posterior import Posterior
from ..data.channels import Channels, Experiments, experiments
from ..data.lags import Lags, Layout
from ..data.record import Array, Record, as_table
from ..dynamics.disturbance import Disturbance
from ..errors import NoInterpolantError
from ..kernels.hyperparameters import Hyperparameters
from ..kernels.text import kernel_from
from ..tensors import Device, array, tensor, usable_device
from .narx import Narx

TOLERANCE = 1e-6


@dataclass(frozen=True, eq=False)
class ValidPair:
    """A functional H = Σ_j c_j·κ(·, z_j)* and the output Σ_j c_j·y_j that it gives the true plant.

    This relates functionals. Unless the kernel is linear, it is not a new trajectory.

    Attributes
    ----------
    coefficients : (N,) array
    regressors : (N, columns) array
    output : (p,) array
    """

    coefficients: Array
    regressors: Array
    output: Array

    def apply(self, function: Callable[[Array], Any]) -> Array:
        """Return H·f for a `function` from regressors ``(N, columns)`` to outputs ``(N, p)``."""
        return self.coefficients @ as_table("the function's value", function(self.regressors))


@dataclass(frozen=True, eq=False, repr=False)
class Interpolant(Narx):
    """The function of least norm through noise-free data. Nothing in it is scaled.

    Attributes
    ----------
    tolerance : float
        The largest `residual` that it accepts.
    """

    tolerance: float = TOLERANCE

    @property
    def residual(self) -> float:
        """‖Gw − Y‖ / ‖Y‖ on the training rows, for the output where it is largest."""
        misfit, y = self._training("misfit"), self._training("targets")
        return float((np.linalg.norm(misfit, axis=0) / np.linalg.norm(y, axis=0).clip(1e-300)).max())

    def update(self, more: Experiments, *, forgetting: float = 1.0) -> Self:
        updated = super().update(more, forgetting=forgetting)
        updated._check(experiments(more), " of the new data")
        return updated

    def is_exact(self, data: Record) -> NDArray[np.bool_]:
        """Return, for each row of ``data[history:]``, whether Σ_N is zero so that the prediction is exact.

        Σ_N counts as zero up to 1e-10 of κ(z, z).
        """
        signals = self._scaled(data)
        times, z = self._rows(signals)
        variance, prior = (
            each.diagonal(0, 1, 2) for each in (self.posterior.marginals(z)[1], self.posterior.prior(z))
        )
        return self._placed((variance <= identity.ZERO_VARIANCE * prior).all(1), times, signals) == 1

    def error_bound(self, data: Record, norm: float) -> Array:
        """Return a bound on each one-step error, ``(time, p)``, for a plant whose norm is at most `norm`.

        The data cannot give `norm`: they only show that it is at least the interpolant's own.
        """
        if not isinstance(norm, Real):
            raise ValueError(
                f"norm must be a number, at least the interpolant's {self.norm:.6g}; got {norm!r}"
            )
        signals = self._scaled(data)
        times, z = self._rows(signals)
        return self._placed(error_bound(self._factors, z[:], norm), times, signals)

    def valid_pair(self, coefficients: Any) -> ValidPair:
        """Return the valid input-output pair that one coefficient per training row makes."""
        weights = as_table("coefficients", coefficients)
        if weights.shape != (self.rows, 1):
            raise ValueError(
                f"coefficients needs one number for each of {self.rows} rows; got {np.shape(coefficients)}"
            )
        return ValidPair(
            weights[:, 0].copy(), self._regressors.copy(), weights[:, 0] @ self._training("targets")
        )

    def __repr__(self) -> str:
        return self._summary(f"Interpolant of {self.rows} rows, rank {self.rank}", f"norm: {self.norm:.6g}")

    @property
    def _factors(self) -> tuple[NoiseFree, ...]:
        return cast(tuple[NoiseFree, ...], self.posterior.factors)

    @property
    def _regressors(self) -> Array:
        first = self._factors[0]
        return array(first.sites[:: first.operator.sites_per_row, : len(self.layout)])

    def _training(self, name: str) -> Array:
        return array(torch.cat([getattr(factor, name).reshape(self.rows, -1) for factor in self._factors], 1))

    def _check(self, records: list[Record], role: str) -> None:
        """Raise unless the data are interpolated. The last training rows came from `records`."""
        if self.residual <= self.tolerance:
            return
        places = [
            f"row {time}" + (f" of experiment {number}" if len(records) > 1 else "") + role
            for number, record in enumerate(records)
            for time in self.layout.times(self.channels.align(record))
        ]
        places = [f"training row {row}" for row in range(self.rows - len(places))] + places
        y = self._training("targets")
        size = np.abs(y).max(axis=0).clip(1e-300)
        _, first, group = np.unique(self._regressors, axis=0, return_index=True, return_inverse=True)
        twin = first[group.ravel()]
        conflict = (np.abs(y - y[twin]) / size).max(axis=1)
        if conflict.max() > self.tolerance:
            row = int(conflict.argmax())
            cause = f"{places[twin[row]]} and {places[row]} have the same regressor but different outputs"
        else:
            row, output = np.unravel_index((np.abs(self._training("misfit")) / size).argmax(), y.shape)
            cause = (
                f"the best function of this kernel (rank {self.rank}) leaves a relative residual of "
                f"{self.residual:.2g}, most at {places[row]} of {self.y_names[output]!r}"
            )
        raise NoInterpolantError(
            f"no interpolant exists: {cause}. For noisy data use gb.fit; otherwise try a longer lag, a "
            "richer kernel, or lengthscales that match the size of the signals"
        )


def interpolate(
    data: Experiments, *, kernel: Any, lag: int | Lags, tolerance: float = TOLERANCE, device: Device = "cpu"
) -> Interpolant:
    """Find the function of least norm that reproduces noise-free data exactly.

    Nothing is tuned or rescaled, since either would change the norm. A kernel parameter left out is 1.

    Parameters
    ----------
    data : Record or list of Records
    kernel : Kernel, its text, or a GPyTorch kernel
    lag : int or Lags
    tolerance : float
        The relative residual ‖Gw − Y‖ / ‖Y‖ above which there is no interpolant.
    device : str or torch.device

    Raises
    ------
    NoInterpolantError
        If no function of the kernel's space passes through the data.

    Examples
    --------
    >>> import gpbeh as gb
    >>> u = np.random.default_rng(0).normal(size=30)
    >>> exact = gb.interpolate(gb.Record(u, 3 * u**2), kernel="polynomial(degree=2)", lag=0)
    >>> exact.rank, round(exact.norm, 9)
    (3, 3.0)
    """
    records, device = experiments(data), usable_device(device)
    if not 0 < tolerance < 1:
        raise ValueError(f"tolerance must lie between 0 and 1; got {tolerance!r}")
    channels = Channels.of(records, standardise=False)
    layout = Layout.of(lag, channels.u_names, channels.y_names)
    signals = [channels.align(record) for record in records]
    layout.require_rows(signals, 1)
    z, y = (tensor(each, device) for each in layout.rows(signals))
    hyperparameters = Hyperparameters(kernel_from(kernel), 0.0, layout, device, learn=False)
    nothing = hyperparameters.start
    posterior = Posterior.of(hyperparameters.operators(nothing), hyperparameters.noise(nothing), z, y)
    silence = Disturbance.white(np.zeros(y.shape[1]))
    interpolant = Interpolant(
        channels, layout, hyperparameters.kernel(nothing), posterior, silence, len(z), tolerance
    )
    interpolant._check(records, "")
    return interpolant
