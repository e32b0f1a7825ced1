"""Least squares on rows that come in blocks: at the speed of a Gram matrix, with the accuracy of QR."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor

from ..tensors import EPSILON, identity
from .linalg import forward_solve

Rows = Callable[[], Iterable[Tensor]]

# A Gram matrix squares the condition number, so this leaves five digits: more than noisy data can use.
_WORST_CONDITION = 3e5


def triangle(rows: Rows, gram: Tensor | None = None, penalty: Tensor | None = None) -> Tensor:
    """Return the upper triangular R with R'R = X'X + diag(penalty)², where `rows()` yields the blocks of X.

    Pass `gram` if X'X is known. Noise-free or ill-conditioned rows are read again, for QR.
    """
    if gram is None:
        grams = (block.T @ block for block in rows())
        gram = sum(grams, start=next(grams))
    upper = torch.zeros_like(gram) if penalty is None else torch.diag(penalty)
    gram = gram + upper.square()
    size = gram.diagonal().sqrt()
    lower, failed = torch.linalg.cholesky_ex(gram / size / size[:, None])
    if not failed and forward_solve(lower, identity(len(gram), gram)).norm() < _WORST_CONDITION:
        return lower.T * size
    waiting = [upper]
    for block in rows():
        waiting.append(block)
        if sum(map(len, waiting)) > 8 * len(gram):
            waiting = [torch.linalg.qr(torch.cat(waiting), mode="r").R]
    return torch.linalg.qr(torch.cat(waiting), mode="r").R


def ridge(upper: Tensor, targets: int, rows: float) -> Tensor:
    """Regress the last `targets` columns of a `triangle` on the others, with the penalty that GCV picks.

    To leave some columns unpenalised, put them first, cut them off the triangle and take them from `rows`.
    """
    left, values, right = torch.linalg.svd(upper[:-targets, :-targets])
    along = left.T @ upper[:-targets, -targets:]
    decades = torch.linspace(1, 0, 120, dtype=upper.dtype, device=upper.device)[:, None]
    penalties = (values[0] * (100 * EPSILON) ** decades).square().clamp_min(1e-300)
    lost = penalties / (values.square() + penalties)
    misfit = lost.square() @ along.square().sum(1) + upper[-targets:, -targets:].square().sum()
    spare = rows - 1.4 * (1 - lost).sum(1)  # plain GCV, with 1 for 1.4, now and then fits the noise
    score = torch.where(spare > 1, misfit / spare.square(), torch.inf)
    penalty = penalties[score.argmin() if (spare > 1).any() else -1]
    return right.T @ (along * (values / (values.square() + penalty))[:, None])
