"""The nonlinearity's hyperparameters, by the evidence of the simulation error."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from ...core.factors import log_determinant
from ...core.linalg import backward_solve, forward_solve
from ...core.minimise import Minimum, minimise
from ...data.record import Array
from ...kernels.hyperparameters import Hyperparameters
from ...tensors import array, identity, tensor
from .drive_fit import WEAK, Noise
from .features import Features
from .projection import Dynamics
from .regression import Regression, Regressors, penalties
from .series import Series

_WIDEST = 240
_JITTER = 1e-12  # lets the centres stay while the lengthscales move; the fitted model has none
_LEAST_VARIANCE = 1e-10


class Evidence:
    """Minus the log posterior of the hyperparameters, for φ entering through a fixed `mixing`."""

    def __init__(
        self,
        hyperparameters: Hyperparameters,
        dynamics: Dynamics,
        series: Series,
        noise: Noise,
        mixing: Tensor,
        tick: Callable[[], object],
    ) -> None:
        self.hyperparameters, self.dynamics, self.series, self.tick = hyperparameters, dynamics, series, tick
        self.mixing, self.redundancy = array(mixing), noise.redundancy
        self.variance = float(noise.level.max() ** 2)
        self.shares = (noise.level / noise.level.max()).clip(1e-2)

    def mode(self, start: Array, limit: int, *, afresh: bool) -> Array:
        """Return the most probable vector near `start`, with at most `limit` centres.

        `afresh` also tries short lengthscales, since a smooth start can take detail for noise.
        """
        vector, limit = self.hyperparameters.vector, min(limit, max(_WIDEST // self.mixing.shape[1], 30))
        ends = []
        for point in vector.starts() if afresh else [start.copy()]:
            point[-1] = math.log(self.variance + _LEAST_VARIANCE)  # the noise is registered last
            ends.append(self._descend(point, limit))
        return min(ends, key=lambda end: end.value).point

    def _descend(self, point: Array, limit: int) -> Minimum:
        vector = self.hyperparameters.vector
        curvature = np.maximum(vector.precision, 0.01) + 2.0
        curvature[-1] += 0.5 * self.series.seen.sum() / self.redundancy
        end, rank = Minimum(point, np.inf, np.diag(curvature)), 0
        # Centres suit only the hyperparameters that they were chosen at, so choose again until they settle.
        while len(centres := self._centres(end.point, limit)) > 1.2 * rank:
            end = minimise(lambda point: self(point, centres), end.point, end.hessian, tolerance=0.1)
            rank = len(centres)
        return end

    def _centres(self, point: Array, limit: int) -> Tensor:
        inputs = self.series.inputs
        (operator,) = self.hyperparameters.operators(tensor(point, inputs.device))
        return Features.of(operator, inputs, 1e-6 * math.exp(point[-1]), limit).centres

    def __call__(self, point: Array, centres: Tensor) -> tuple[float, Array]:
        """Return the value, which is infinite where a factorisation fails, and the gradient."""
        self.tick()
        with torch.enable_grad():
            vector = tensor(point, centres.device).requires_grad_()
            try:
                value = self._misfit(vector, centres) - self.hyperparameters.vector.log_prior(vector)
            except torch.linalg.LinAlgError:
                return math.inf, np.zeros_like(point)
            (gradient,) = torch.autograd.grad(value, vector)
        finite = bool(value.isfinite() & gradient.isfinite().all())
        return (value.item(), array(gradient)) if finite else (math.inf, np.zeros_like(point))

    def _misfit(self, vector: Tensor, centres: Tensor) -> Tensor:
        series, (operator,) = self.series, self.hyperparameters.operators(vector)
        gram = operator.gram(centres, centres, fast=True)
        lower = torch.linalg.cholesky(gram + _JITTER * gram.diagonal().max() * identity(len(gram), gram))
        features = Features(operator, centres, lower, lower.new_zeros(len(lower)))
        psi = features(series.u)
        shapes = Regressors(self.mixing, len(lower), (psi - psi.mean(0)).__getitem__)
        regression = Regression(self.dynamics, series, self.shares, [shapes])
        block, weights = regression.whitened(slice(0, len(series)), regression.filter())

        variance = (self.hyperparameters.noise(vector)[0] + _LEAST_VARIANCE) * self.redundancy
        penalty = penalties(psi, (len(self.shares), WEAK), (shapes.size, 1.0))[:-1]
        columns, output = block[:, :-1], block[:, -1:]
        precision = torch.linalg.cholesky(columns.T @ columns / variance + torch.diag(penalty.square()))
        with torch.no_grad():  # the misfit is stationary in its own minimiser
            mean = backward_solve(precision, forward_solve(precision, columns.T @ output / variance))
        squares = (output - columns @ mean).square().sum() / variance + (penalty * mean[:, 0]).square().sum()
        # What the centres miss would pass through the plant as white noise, whose energy the mixing gives.
        missed = features.missed(series.u, psi).sum() * np.square(self.mixing).sum() / variance
        rows = float((weights > 1e-4).sum()) / self.redundancy
        return 0.5 * (squares + missed + log_determinant(precision) + rows * variance.log())
