"""One GP-NARX model by marginal likelihood."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ..core.centres import EXACT_SITES, spread_out
from ..core.factorise import Method, require_room_for
from ..core.factors import DENSE_SITES
from ..core.posterior import Posterior
from ..core.potential import operators_and_noise
from ..core.streamed import Regressors, Streamed, only
from ..core.tuning import tune
from ..data.channels import Channels
from ..data.lags import Layout, Times
from ..data.record import Array
from ..dynamics.disturbance import LONGEST_MEMORY, Disturbance
from ..kernels import Constant, Kernel
from ..kernels.hyperparameters import Hyperparameters
from ..kernels.parameters import Setting
from ..tensors import array, tensor
from .narx import Narx

LEAST_ROWS = 3

_TRIAL_ROWS, _COLOUR_ROWS = 1500, 100_000


@dataclass(frozen=True, eq=False)
class OneStepFit:
    """The settings of a fit, apart from its rows and lags."""

    channels: Channels
    kernel: Kernel
    noise: Setting
    method: Method
    device: torch.device
    tick: Callable[[], object]

    def __call__(self, signals: list[Array], layout: Layout, *, trial: bool = False) -> Narx:
        """Fit experiments that are already scaled. A `trial` takes few rows, and only its mean is good."""
        layout.require_rows(signals, LEAST_ROWS)
        times = [layout.times(each) for each in signals]
        z: Regressors = Streamed.of(layout, signals, times, self.device)
        outputs = [each[own, self.channels.outputs] for each, own in zip(signals, times, strict=True)]
        y, method = tensor(np.vstack(outputs), self.device), Method() if trial else self.method
        if trial:
            rows = spread_out(len(z), _TRIAL_ROWS, self.device)
            z, y = z[rows], y[rows]
        hyperparameters = narx_hyperparameters(self.kernel, self.noise, layout, self.device)
        if not hyperparameters.noise(hyperparameters.start).all():
            raise ValueError("noise must be above 0; for noise-free data use gb.interpolate")
        sites = len(z) * hyperparameters.operators(hyperparameters.start)[0].sites_per_row
        require_room_for(method, sites, len(layout))
        exact = method.exact and sites <= DENSE_SITES
        vector = tune(hyperparameters, z, y, roughly=trial, exact=exact, tick=self.tick)
        posterior = Posterior.of(*operators_and_noise(hyperparameters, vector, z), z, y, method)
        return narx_at(self.channels, hyperparameters, vector, posterior, (z, y), None if trial else times)


def narx_hyperparameters(
    kernel: Kernel, noise: Setting, layout: Layout, device: torch.device, *, trace: bool = False
) -> Hyperparameters:
    """Return the hyperparameters of a GP on standardised signals."""
    of = partial(Hyperparameters, noise=noise, layout=layout, device=device, learn=True, trace=trace)
    start = (hyperparameters := of(kernel)).start
    origin = start.new_zeros(1, len(layout))
    if all(each.diagonal(each.sites(origin)).all() for each in hyperparameters.operators(start)):
        return hyperparameters
    # This kernel would force the model through the signals' means, which need not be an equilibrium.
    return of(kernel + Constant(variance=1.0))


def narx_at(
    channels: Channels,
    hyperparameters: Hyperparameters,
    vector: Tensor,
    posterior: Posterior,
    rows: tuple[Regressors, Tensor],
    times: list[Times] | None,
) -> Narx:
    """Return the model of a posterior on these `rows`. Learned noise gets a colour, given their `times`."""
    (z, y), disturbance = rows, Disturbance.white(array(posterior.noise))
    if times is not None and all(hyperparameters.learns_noise):
        last = torch.arange(max(len(z) - _COLOUR_ROWS, 0), len(z), device=y.device)
        errors = y[last] - posterior.mean(only(z, last), fast=len(z) > EXACT_SITES)
        disturbance = _residual_disturbance(posterior, errors, times)
    kernel = hyperparameters.kernel(vector)
    return Narx(channels, hyperparameters.layout, kernel, posterior, disturbance, len(z))


def _residual_disturbance(posterior: Posterior, errors: Tensor, times: list[Times]) -> Disturbance:
    """Return noise with the colour of the last training `errors`. Each experiment has rows at its `times`."""
    residuals, noise = array(errors), array(posterior.noise)
    variances = np.maximum(np.square(residuals).mean(axis=0), 1e-6 * noise)
    for factor in posterior.factors:
        # Training errors are smaller than the noise by the degrees of freedom that the fit took.
        outputs = list(factor.operator.outputs)
        for group in ([output] for output in outputs) if factor.operator.coupled else [outputs]:
            variances[group] *= max(noise[group].mean() / variances[group].mean(), 1.0)
    starts = np.cumsum([0, *(each.max(initial=0) + 1 + LONGEST_MEMORY for each in times)])
    places = np.concatenate([start + each for start, each in zip(starts, times, strict=False)])
    places = places[-len(residuals) :] - places[-len(residuals)]
    series = np.full((places[-1] + 1 + LONGEST_MEMORY, len(noise)), np.nan)
    series[places] = residuals
    return Disturbance.like(series, variances)
