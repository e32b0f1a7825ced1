"""One GP-NARX model by marginal likelihood."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..core.centres import spread_out
from ..core.factors import require_room
from ..core.posterior import Posterior
from ..core.tuning import operators_and_noise, tune
from ..data.channels import Channels
from ..data.lags import Layout
from ..data.record import Array
from ..dynamics.disturbance import LONGEST_MEMORY, Disturbance
from ..kernels import Constant, Kernel
from ..kernels.hyperparameters import Hyperparameters
from ..kernels.parameters import Setting
from ..tensors import array, tensor
from .narx import Narx

LEAST_ROWS = 3

_TRIAL_ROWS = 1500


@dataclass(frozen=True, eq=False)
class OneStepFit:
    """The settings of a fit, apart from its rows and lags."""

    channels: Channels
    kernel: Kernel
    noise: Setting
    exact: bool
    device: torch.device
    tick: Callable[[], object]

    def __call__(self, signals: list[Array], layout: Layout, *, trial: bool = False) -> Narx:
        """Fit experiments that are already scaled. A `trial` takes few rows, and only its mean is good."""
        layout.require_rows(signals, LEAST_ROWS)
        z, y = (tensor(each, self.device) for each in layout.rows(signals))
        if trial:
            rows = spread_out(len(z), _TRIAL_ROWS, self.device)
            z, y = z[rows], y[rows]
        hyperparameters = self._hyperparameters(layout)
        if exact := self.exact and not trial:
            require_room(len(z) * hyperparameters.operators(hyperparameters.start)[0].sites_per_row)
        vector = tune(hyperparameters, z, y, roughly=trial, exact=exact, tick=self.tick)
        posterior = Posterior.of(*operators_and_noise(hyperparameters, vector, z), z, y, exact=exact)
        disturbance = Disturbance.white(array(posterior.noise))
        if all(hyperparameters.learns_noise) and not trial:
            disturbance = _disturbance(posterior, y - posterior.mean(z), signals, layout)
        return Narx(self.channels, layout, hyperparameters.kernel(vector), posterior, disturbance, len(z))

    def _hyperparameters(self, layout: Layout) -> Hyperparameters:
        hyperparameters = Hyperparameters(self.kernel, self.noise, layout, self.device, learn=True)
        start = hyperparameters.start
        if not hyperparameters.noise(start).all():
            raise ValueError("noise must be above 0; for noise-free data use gb.interpolate")
        origin = start.new_zeros(1, len(layout))
        if all(each.diagonal(each.sites(origin)).all() for each in hyperparameters.operators(start)):
            return hyperparameters
        # This kernel would force the model through the signals' means, which need not be an equilibrium.
        return Hyperparameters(
            self.kernel + Constant(variance=1.0), self.noise, layout, self.device, learn=True
        )


def _disturbance(posterior: Posterior, errors: Tensor, signals: list[Array], layout: Layout) -> Disturbance:
    """Return noise with the colour of the training errors, shared among the outputs as they are."""
    residuals, noise = array(errors), array(posterior.noise)
    variances = np.maximum(np.square(residuals).mean(axis=0), 1e-6 * noise)
    for factor in posterior.factors:
        # Training errors are smaller than the noise by the degrees of freedom that the fit took.
        outputs = list(factor.operator.outputs)
        for group in ([output] for output in outputs) if factor.operator.coupled else [outputs]:
            variances[group] *= max(noise[group].mean() / variances[group].mean(), 1.0)
    starts = np.cumsum([0, *(len(each) + LONGEST_MEMORY for each in signals)])
    times = np.concatenate([start + layout.times(each) for start, each in zip(starts, signals, strict=False)])
    series = np.full((starts[-1], len(noise)), np.nan)
    series[times] = residuals
    return Disturbance.like(series, variances)
