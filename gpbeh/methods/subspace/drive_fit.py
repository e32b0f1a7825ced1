"""Fitting the drive to the simulation error, with A and C known."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from ...core.least_squares import ridge
from ...core.linalg import backward_solve, forward_solve
from ...data.record import Array
from ...tensors import array, identity, tensor
from .drive import Drive
from .features import Features
from .projection import Dynamics
from .regression import Errors, Regression, Regressors, everywhere, penalties
from .series import Series

# One over the prior's standard deviation of gains and offsets, which standardised signals make of order 1.
WEAK = 0.1

_WIDEST, _BLOCKS = 400, 4
_DAMPINGS = (3.0, 100.0, 3e3)


@dataclass(frozen=True, eq=False)
class Noise:
    """Each output's standard deviation of error, and how many rows are worth one independent row.

    A random `walk` with steps of these sizes may come on top.
    """

    level: Array
    redundancy: float = 1.0
    walk: Array | None = None

    @classmethod
    def of(cls, errors: Errors) -> Noise:
        """Return the noise that a fit left."""
        return cls(errors.noise, errors.redundancy)

    @property
    def effective(self) -> Array:
        """The white noise that would tell as little."""
        return self.level * self.redundancy**0.5


def fit_gains(
    dynamics: Dynamics, series: Series, noise: Noise, values: Tensor
) -> tuple[Tensor, Tensor, Tensor, Errors]:
    """Return the offset and [B; D] for known `values` of φ, a root of their covariance, and the errors."""
    regression, outputs = _on_gains(dynamics, series, noise, values), len(dynamics.C)
    mean, root, learned = _weak_posterior(regression)
    offsets = tensor(dynamics.offsets, values.device)
    root = torch.cat([offsets @ root[:outputs], root[outputs:]])
    return (
        offsets @ mean[:outputs],
        mean[outputs:].view(-1, values.shape[1]),
        root,
        regression.errors(mean, learned),
    )


def simulation(
    dynamics: Dynamics, series: Series, noise: Noise, values: Tensor
) -> tuple[Array, Tensor, Errors]:
    """Return the best [B, offset; D, offset] for known `values` of φ, with its states and errors."""
    regression, outputs = _on_gains(dynamics, series, noise, values), len(dynamics.C)
    mean, _, learned = _weak_posterior(regression)
    drive = np.column_stack(
        [array(mean[outputs:].view(-1, values.shape[1])), dynamics.offsets @ array(mean[:outputs])]
    )
    return drive, regression.states(mean), regression.errors(mean, learned)


def refine(dynamics: Dynamics, series: Series, noise: Noise, values: Tensor) -> Dynamics:
    """Return A and C after a Gauss-Newton step on the simulation error, if one lowers it and stays stable."""
    _, states, errors = simulation(dynamics, series, noise, values)
    cost, order = errors.cost(1.0), dynamics.order
    # A change of A and C acts as if the states were inputs.
    upper = _on_gains(dynamics, series, noise, torch.cat([states, values], 1)).triangle()
    moved = np.tile(np.arange(order + values.shape[1]) < order, order + len(dynamics.C))
    # A change of basis changes nothing to first order, so only noise would set that part of the step.
    unit, pinned = np.eye(order), np.zeros((order**2, len(upper)))
    basis_changes = np.vstack(
        [np.kron(unit, dynamics.A.T) - np.kron(dynamics.A, unit), -np.kron(dynamics.C, unit)]
    )
    pinned[:, len(dynamics.C) + np.flatnonzero(moved)] = basis_changes.T
    upper = torch.cat([upper, upper.abs().max() * tensor(pinned, upper.device)])
    for damping in _DAMPINGS:
        penalty = tensor(
            np.append(np.full(len(dynamics.C), WEAK), np.where(moved, damping, WEAK)), upper.device
        )
        solved = torch.linalg.qr(torch.cat([upper, pad(torch.diag(penalty), (0, 1))]), mode="r").R
        step = array(backward_solve(solved[:-1, :-1].T, solved[:-1, -1:]))[len(dynamics.C) :][moved].reshape(
            -1, order
        )
        tried = replace(dynamics, A=dynamics.A + step[:order], C=dynamics.C + step[order:])
        if noise.walk is not None and tried.is_unstable:  # an integrator's best pole can lie either side of 1
            tried = replace(tried.stabilised(), reflected=dynamics.reflected)
        if not tried.is_unstable and fit_gains(tried, series, noise, values)[3].cost(1.0) < cost:
            return tried.normalised()
    return dynamics


def fit_linear(
    dynamics: Dynamics, series: Series, noise: Noise, features: Features, weights: Tensor
) -> tuple[Drive, Errors]:
    """Fit the drive of a φ that is known to be weights·ψ."""
    offset, mixing, root, errors = fit_gains(dynamics, series, noise, features.combined(weights, series.u))
    known = root.new_zeros(weights.numel(), root.shape[1])
    root = torch.cat([root[: len(offset)], known, root[len(offset) :]])
    return Drive.of(features, weights, mixing, offset, root), errors


def fit_nonlinear(
    dynamics: Dynamics, series: Series, noise: Noise, features: Features, values: Tensor
) -> tuple[Drive, Errors]:
    """Fit [B; D] to `values` of a φ of unit variance, and then φ to that [B; D].

    The posterior also lets [B; D] turn out of its own span. A change within it is a change of φ.
    """
    device, outputs, channels = values.device, len(dynamics.C), values.shape[1]
    mixing = fit_gains(dynamics, series, noise, values)[1]
    across = np.linalg.svd(array(mixing))[0][:, channels:]
    shapes = Regressors(array(mixing), len(features), lambda rows: features(series.u[rows]))
    turns = Regressors(across, channels, values.__getitem__)
    regression = Regression(dynamics, series, noise.effective, [shapes, turns], noise.walk)
    penalty = penalties(values, (outputs, WEAK), (shapes.size, 1.0), (turns.size, WEAK))
    mean, root, learned = _posterior(regression, penalty, outputs + shapes.size)
    offsets = tensor(dynamics.offsets, device)
    spread = torch.block_diag(
        offsets, identity(shapes.size, values), tensor(np.kron(across, np.eye(channels)), device)
    )
    weights = mean[outputs : outputs + shapes.size].view(channels, -1)
    drive = Drive.of(features, weights, mixing, offsets @ mean[:outputs], spread @ root)
    return drive, regression.errors(mean, learned + channels**2)


def held_out_costs(
    dynamics: Dynamics, series: Series, noise: Noise, values: Tensor, features: Features | None = None
) -> Array:
    """Return the log squared error on each block of measured rows, of a drive fitted to the others.

    With `features`, φ is fitted again too, starting from its `values`.
    """
    measured, costs = series.seen.any(axis=1).cumsum(), []
    for held in (measured * _BLOCKS // (measured[-1] + 1) == number for number in range(_BLOCKS)):
        others, own = replace(series, seen=series.seen & ~held[:, None]), values
        if features is None:
            offset, mixing = fit_gains(dynamics, others, noise, values)[:2]
        else:
            drive = fit_nonlinear(dynamics, others, noise, features, values)[0]
            offset, mixing, own = drive.offset, drive.mixing, drive(series.u)
        errors = free_run_errors(dynamics, series, noise, offset, mixing, own)
        costs.append(Errors(errors.values[held], errors.outputs[held], 0.0).cost(1.0))
    return np.array(costs)


def free_run_errors(
    dynamics: Dynamics, series: Series, noise: Noise, offset: Tensor, mixing: Tensor, values: Tensor
) -> Errors:
    """Return the errors of a drive that is known."""
    coefficients = torch.cat([offset @ tensor(dynamics.offsets, offset.device), mixing.flatten()])
    return _on_gains(dynamics, series, noise, values).errors(coefficients, 0.0)


def principal_channels(
    dynamics: Dynamics, series: Series, noise: Noise, features: Features
) -> tuple[Tensor, Errors]:
    """Let every feature enter everywhere, and split the result by its singular values.

    Return the values of φ for as many channels as there can be, strongest first, and the errors.
    """
    values, sizes = principal_features(
        features, series, max(_WIDEST // (dynamics.order + len(dynamics.C)), 8)
    )
    regression = _on_gains(dynamics, series, noise, values * sizes)
    outputs, upper = len(dynamics.C), regression.triangle()
    gains = ridge(upper[outputs:, outputs:], 1, series.seen.sum() / noise.redundancy - outputs)[:, 0]
    rest = upper[:outputs, -1:] - upper[:outputs, outputs:-1] @ gains[:, None]
    offset = torch.linalg.pinv(upper[:outputs, :outputs]) @ rest
    right = torch.linalg.svd(gains.view(-1, len(sizes)) * sizes, full_matrices=False).Vh
    errors = regression.errors(torch.cat([offset[:, 0], gains]), 0.0)
    return values @ right.T, errors


def principal_features(features: Features, series: Series, limit: int) -> tuple[Tensor, Tensor]:
    """Return the leading principal components of ψ with unit variance, and their standard deviations."""
    _, sizes, right = torch.linalg.svd(torch.linalg.qr(features(series.inputs), mode="r").R)
    kept = min(limit, max(int((sizes > 1e-7 * sizes[0]).sum()), 1))
    sizes = (sizes[:kept] / len(series.inputs) ** 0.5).clamp_min(1e-30)
    return features.combined(right[:kept] / sizes[:, None], series.u), sizes


def _on_gains(dynamics: Dynamics, series: Series, noise: Noise, values: Tensor) -> Regression:
    return Regression(dynamics, series, noise.effective, [everywhere(dynamics, values)], noise.walk)


def _weak_posterior(regression: Regression) -> tuple[Tensor, Tensor, float]:
    return _posterior(
        regression, penalties(regression.series.y, (regression.width - 1, WEAK)), regression.width - 1
    )


def _posterior(regression: Regression, penalty: Tensor, moved: int) -> tuple[Tensor, Tensor, float]:
    """Return the best first `moved` coefficients, a root of the covariance, and the parameters spent."""
    upper = regression.triangle(penalty)
    lower = upper[:-1, :-1].T
    mean = pad(backward_solve(lower[:moved, :moved], upper[:moved, -1:])[:, 0], (0, len(lower) - moved))
    root = forward_solve(lower, identity(len(lower), lower)).T
    return (
        mean,
        root,
        len(root) - float((root * penalty[:-1, None]).square().sum()) + regression.dynamics.C.size,
    )
