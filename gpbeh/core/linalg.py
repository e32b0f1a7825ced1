"""Triangular solves and the Cholesky inverse, in the forms that run fastest."""

import torch
from scipy.linalg.lapack import dpotrf
from torch import Tensor

from ..tensors import threads_for_torch

_BLOCK, _CARD_BLOCK = 128, 1024
_SCIPY_ROWS = range(100, 600)  # here one thread of its LAPACK takes about half the time of torch's


def forward_solve(lower: Tensor, right: Tensor) -> Tensor:
    """Return L⁻¹·right."""
    return torch.linalg.solve_triangular(lower, right, upper=False)


def backward_solve(lower: Tensor, right: Tensor) -> Tensor:
    """Return L'⁻¹·right."""
    return torch.linalg.solve_triangular(lower.mT, right, upper=True)


def cholesky_in_place(matrix: Tensor) -> Tensor:
    """Overwrite a symmetric matrix, of which only the upper triangle is read, and return its factor L."""
    lower = matrix.mT  # LAPACK's memory order, so that nothing is copied
    if matrix.is_cpu and len(matrix) in _SCIPY_ROWS:
        with threads_for_torch():
            factor, failed = dpotrf(lower.numpy(), lower=1, overwrite_a=1)
        if failed or not factor.trace() > 0:  # NaN passes its own test
            raise torch.linalg.LinAlgError("the matrix is not positive definite")
        return torch.from_numpy(factor)
    info = matrix.new_empty((), dtype=torch.int32)
    torch.linalg.cholesky_ex(lower, check_errors=True, out=(lower, info))
    return lower


def cholesky_inverse(lower: Tensor) -> Tensor:
    """Return (LL')⁻¹ by the block recurrence from the last corner, which is nearly all matrix products."""
    count, size = len(lower), _BLOCK if lower.is_cpu else _CARD_BLOCK
    inverse = torch.empty_like(lower)
    for stop in range(count, 0, -size):
        own, later = slice(max(stop - size, 0), stop), slice(stop, count)
        inverse[own, own] = torch.cholesky_inverse(lower[own, own])
        if stop < count:
            ratio = torch.linalg.solve_triangular(lower[own, own], lower[later, own], upper=False, left=False)
            below = inverse[later, own].addmm_(inverse[later, later], ratio, beta=0, alpha=-1)
            inverse[own, later] = below.T
            inverse[own, own].addmm_(ratio.T, below, alpha=-1)
    return inverse
