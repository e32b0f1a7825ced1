"""A system's update: with A and C fixed, new rows are linear in small changes of the drive."""

from dataclasses import replace

import numpy as np
from scipy.linalg import block_diag

from ...data.record import Array
from ...tensors import array, tensor
from ..fading import faded
from ..simulation_error.laplace import inverse_root
from .drive import Drive
from .drive_fit import WEAK
from .projection import Dynamics
from .regression import Errors, Regression, Regressors, everywhere
from .series import Series

_ROUNDS = 3


def updated(
    drive: Drive, dynamics: Dynamics, series: Series, usual: Array, kept: float
) -> tuple[Drive, Errors]:
    """Return the drive, with a `kept` share of its precision, and its errors. Noise is `usual` or more."""
    device, root, means = series.u.device, array(drive.root), (drive.offset, drive.weights, drive.mixing)
    sizes = [mean.numel() for mean in means]
    prior = np.repeat([WEAK**2, 1.0, WEAK**2], sizes)
    # The regression's columns are the offsets that the outputs show, the weights, and changes of the mixing.
    coefficients = block_diag(dynamics.offsets.T, np.eye(sum(sizes[1:])))
    now, moved = drive, np.zeros(root.shape[1])
    for _ in range(_ROUNDS):
        shapes = Regressors(
            array(now.mixing), len(drive.features), lambda rows: drive.features(series.u[rows])
        )
        regression = Regression(dynamics, series, usual, [shapes, everywhere(dynamics, now(series.u))])
        present = coefficients @ np.concatenate(
            [array(now.offset), array(now.weights).ravel(), np.zeros(sizes[2])]
        )
        errors = regression.errors(tensor(present, device), 0.0)
        inflation = errors.redundancy**0.5 * max(float((errors.noise / usual).max()), 1.0)
        upper = array(regression.triangle()) / inflation
        design = upper[:, :-1] @ coefficients @ root
        information = design.T @ design
        spread = inverse_root(faded(root, prior, information, kept) + information)
        moved = spread.T @ spread @ design.T @ (upper[:, -1] - upper[:, :-1] @ present + design @ moved)
        steps = tensor(root @ moved, device).split(sizes)
        offset, weights, mixing = (
            mean + step.view(mean.shape) for mean, step in zip(means, steps, strict=True)
        )
        now = replace(drive, offset=offset, weights=weights, mixing=mixing)
    return replace(now, root=tensor(root @ spread.T, device)), errors
