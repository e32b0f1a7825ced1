"""The default split: one additive Gaussian process over all groups, in low rank.

Its mean is an oblique projection K_l·(Σ_h K_h + λI)⁻¹ that stays sound where the groups' spaces meet. Where
the solos nearly add up it splits only what they leave, so an additive model comes out exactly.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from ...core.linalg import backward_solve
from ...data.lags import Times
from ...data.record import Array
from ...tensors import array, blocks, identity, tensor
from ..subspace.regression import Errors
from .features import Block, Pair, features, unit_of
from .ridge import Folds, Ridge
from .subject import Split, Subject, View

_FOLDS, _DRAWS = 5, 64
_COLOUR_ROWS = 2000
_LEAST_NOISE = 1e-11  # of the target's variance, for each row
_FAINT = 1e-3  # likewise; a smaller contribution has no angle worth a warning
_SHRUNK = 5e-3  # likewise; a larger one is the model's own, whatever the measurements say


@dataclass(frozen=True, eq=False)
class Additive:
    """Each of the `parts` is its solo, where that is `trusted`, plus its centred features times `weights`.

    Attributes
    ----------
    weights : (features, p, columns) tensor
        The mean; the mean without each fold; how the measurements would move it; and posterior deviations.
    fold : array
        That of each training row.
    level : (p,) array
        The target's mean, less that of the parts.
    sines : (groups,) array
        Of the angle between each group's signal or contribution and what the other groups can make.
    """

    subject: Subject
    parts: list[Block | Pair]
    trusted: np.ndarray
    centre: Tensor
    weights: Tensor
    fold: Times
    level: Array
    sines: Array

    @classmethod
    def of(cls, subject: Subject, view: View, pairs: list[tuple[int, int]], device: torch.device) -> Additive:
        """Fit the split to a view of the training rows."""
        count, rows, unit = len(subject.columns) - len(pairs), view.known, unit_of(view)
        groups = [Block.of(subject, number, view, count, device) for number in range(count)]
        parts: list[Block | Pair] = [*groups]
        parts += [
            Pair.of((groups[a], groups[b]), count + at, view, len(pairs)) for at, (a, b) in enumerate(pairs)
        ]
        solos = [part.solo(view) for part in parts]
        trusted = (view.target - sum(solos))[rows].std(axis=0) < subject.trust * unit
        solos = [np.where(trusted, each, 0.0) for each in solos]
        level = (remainder := view.target - sum(solos))[rows].mean(axis=0)
        # An output that is measured on a share of the rows has errors there that stand for all.
        shares = (~np.isnan(view.errors[rows])).mean(axis=0).clip(1 / len(rows))
        others = [remainder - level, np.nan_to_num(view.errors) / shares, *solos[:count]]
        design = partial(_design, parts, view, np.hstack([each / unit for each in others]), device)

        bases = [(number, basis) for number, part in enumerate(parts) for basis in part.bases]
        owns = np.repeat(
            np.arange(len(bases)), np.array([len(basis.centres) for _, basis in bases], dtype=int)
        )
        fold = _folds(view)
        grams = [_gram(design, rows[fold[rows] == number], len(owns)) for number in range(_FOLDS)]
        folds = Folds(grams, torch.as_tensor(owns, device=device))
        centre, floors = folds.whole.mean, tensor([basis.is_broad / count for _, basis in bases], device)
        # By kind of column, then output.
        mixes = identity(len(centre), centre)[len(owns) : -1].unflatten(0, (len(others), len(unit)))
        first = design(rows[:_COLOUR_ROWS]) - centre
        numbers = torch.as_tensor([number for number, _ in bases], dtype=torch.long, device=device)
        numbers = numbers[folds.owns]
        weights = torch.stack(
            [_weights(folds, own, errors, floors, first, numbers) for own, errors in mixes[:2].unbind(1)], 1
        )
        broad = (floors > 0)[folds.owns]
        sines = [_sine(folds, numbers == at, broad, weights[:, :, 0], mixes[2 + at]) for at in range(count)]
        weights *= tensor(unit, device)[:, None]
        return cls(subject, parts, trusted, centre[: len(owns)], weights, fold, level, np.array(sines))

    def split(self, view: View, *, is_training: bool) -> Split:
        """Return each part at a view's rows."""
        values, variances, held = np.empty((3, len(self.parts), *view.output.shape))
        every, done = np.arange(len(view.output)), 0
        for number, part in enumerate(self.parts):
            own = slice(done, done := done + sum(len(basis.centres) for basis in part.bases))
            found = np.zeros((len(every), *self.weights.shape[1:]))
            for rows in blocks(len(every), own.stop - own.start, like=self.weights) if part.bases else ():
                centred = torch.cat(features(part, view, every[rows]), 1) - self.centre[own]
                found[rows] = array(torch.tensordot(centred, self.weights[own], 1))
            if is_training:
                found[:, :, 1] = found[every, :, 1 + self.fold]
            found[:, :, :2] += np.where(self.trusted, part.solo(view), 0.0)[:, :, None]
            found = self.subject.through(found, view)
            values[number], held[number], doubts = found[:, :, 0], found[:, :, 1], found[:, :, 1 + _FOLDS :]
            variances[number] = np.einsum("tpk,tpk->tp", doubts, doubts)
        return Split(values, variances, held if is_training else None)


def _folds(view: View) -> Times:
    """Cut the known rows into blocks of time. A repeated row joins its first, unless too few differ."""
    keys = view.z[view.known] @ np.random.default_rng(0).standard_normal(view.z.shape[1])
    _, firsts, own = np.unique(keys.round(10), return_index=True, return_inverse=True)
    ranks = firsts.argsort().argsort()[own] if len(firsts) >= 2 * _FOLDS else np.arange(len(keys))
    fold = np.zeros(len(view.z), dtype=np.intp)
    fold[view.known] = ranks * _FOLDS // (ranks.max() + 1)
    return fold


def _design(
    parts: list[Block | Pair], view: View, others: Array, device: torch.device, rows: Times
) -> Tensor:
    """Return [features, others, 1] at some rows."""
    own = [each for part in parts for each in features(part, view, rows)]
    return torch.cat([*own, pad(tensor(others[rows], device), (0, 1), value=1.0)], 1)


def _gram(design: Callable[[Times], Tensor], rows: Times, rank: int) -> Tensor:
    grams = (own.T @ own for own in (design(rows[block]) for block in blocks(len(rows), rank, cells=1 << 21)))
    return sum(grams, start=next(grams))


def _weights(
    folds: Folds, target: Tensor, errors: Tensor, floors: Tensor, first: Tensor, numbers: Tensor
) -> Tensor:
    """Return one output's columns of `Additive.weights`.

    `first` is the design at the first rows, and `numbers` gives each feature's part.

    The mean explains the model, so the measurements only shrink its faint parts. The band is for the plant:
    its posterior is given the measurements, under priors that stay broad even where the model saw nothing.
    """
    ridge, tuned = folds.whole, folds.tuned(target, len(floors))
    mean, misfit = tuned.solution.weights, tuned.solution.misfit + errors
    series = array(first @ misfit)[:, None]
    noise = Errors(series, series, 0.0).redundancy * ridge.variance(misfit)
    noise = max(noise, tuned.noise, _LEAST_NOISE * ridge.rows)
    kept = _kept_shares(ridge, mean, ridge.solved(target, tuned.scales, noise).learned * noise, numbers)
    mean, held = mean * kept, [each * kept for each in tuned.held]
    plant = ridge.solved(target + errors, torch.maximum(tuned.scales, floors), noise)
    white = np.random.default_rng(0).standard_normal((len(plant.root), _DRAWS)) / _DRAWS**0.5
    draws = backward_solve(plant.lower, tensor(white, first.device)) * plant.root[:, None]
    return torch.column_stack([mean, *held, plant.weights - mean, draws])


def _kept_shares(ridge: Ridge, weights: Tensor, chance: Tensor, numbers: Tensor) -> Tensor:
    """Return each feature's gain. A faint part takes Wiener's, from the squares that it has by `chance`."""
    kept = torch.ones_like(weights)
    for own in (numbers == number for number in numbers.unique()):
        size = ridge.variance(pad(weights * own, (0, len(ridge.mean) - len(own))))
        spurious = float(chance[own].sum()) / ridge.rows
        kept[own] = 1 - spurious / max(size + spurious, 1e-300) / (1 + (size / _SHRUNK) ** 2)
    return kept


def _sine(folds: Folds, own: Tensor, broad: Tensor, weights: Tensor, solos: Tensor) -> float:
    """Return the least share of a group's signal, or of a contribution, that the other groups cannot make.

    `own` and `broad` mark the group's features, and those of broad bases.
    """
    if not own.any() or not (others := (broad & ~own).nonzero()[:, 0]).numel():
        return 1.0
    signal = torch.zeros_like(solos[:1]).index_fill_(1, own.nonzero()[0], 1.0)
    mixes = torch.cat([signal, pad(weights.T * own, (0, solos.shape[1] - len(own))) + solos])
    sizes = mixes.new_tensor([folds.whole.variance(mix) for mix in mixes])
    return float(torch.where(sizes > _FAINT, folds.imitation_errors(mixes, others) / sizes, 1.0).min().sqrt())
