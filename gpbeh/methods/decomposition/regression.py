"""Models that are one function of lagged signals, gpbeh's and scikit-learn's alike."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ...core.expansion import Bumps, Expansion
from ...data.channels import Channels
from ...data.lags import Layout, union_of
from ...data.record import Array
from ...dynamics.model import Model
from ...kernels.operator import Operator
from ...tensors import array, blocks, tensor
from ..mixture import Mixture
from ..narx import Narx

# From scaled signals (runs, time, channel) and the rows that start them, to outputs (runs, time − lead, p).
FreeRuns = Callable[[Array, int], Array]

_TILE_ROWS = 1024


@dataclass(frozen=True, eq=False)
class Regression:
    """y(t) = function(z(t)) in scaled units, built of a scalar `kernel` at some `centres`.

    A mixture `is_average`: it has the kernel of its weightiest member, and its free run is not that of its
    function.
    """

    channels: Channels
    layout: Layout
    function: Callable[[Array], Array]
    kernel: Operator
    centres: Tensor
    free_runs: FreeRuns
    is_average: bool = False

    @classmethod
    def of(cls, model: Narx | Mixture) -> Regression:
        """Return a model's mean."""
        if isinstance(model, Mixture):
            return _average(model)
        factors = model.posterior.factors
        terms = dict.fromkeys(term for f in factors for term in f.operator.terms if not term.matrix_valued)
        centres = torch.cat([factor.centres[:, : len(model.layout)] for factor in factors])
        if len(factors) > 1 or factors[0].operator.coupled:
            centres = centres.unique(dim=0)
        function = partial(evaluate, model._dynamics[1], fast=bool(model.noise.all()))
        kernel = Operator(tuple(terms), (0,))
        return cls(model.channels, model.layout, function, kernel, centres, partial(free_runs, model))


def evaluate(mean: Expansion, z: Array, *, fast: bool) -> Array:
    """Return a function at rows `z`."""
    rows = tensor(z, mean.offset.device)
    # Tiles that are long both ways, since each one scales its rows and its centres anew.
    pieces = [
        replace(piece, centres=piece.centres[own], weights=piece.weights[:, :, own])
        for piece in mean.pieces
        if isinstance(piece, Bumps)
        for own in blocks(len(piece.centres), _TILE_ROWS, like=rows)
    ]
    tiled, values = replace(mean, pieces=tuple(pieces)), rows.new_empty(len(z), mean.offset.shape[1])
    for block in blocks(len(z), max((len(each.centres) for each in pieces), default=1), like=rows):
        values[block] = tiled(rows[None, block], fast)[0]
    return array(values)


def free_runs(model: Model, signals: Array, lead: int) -> Array:
    """Return a model's point simulations, as `FreeRuns` does."""
    first = max(lead - model._memory, 0)
    return np.array([model.run_scaled(each[first:], len(each), 0, 0, lead - first)[0] for each in signals])


def _average(model: Mixture) -> Regression:
    members, main = [Regression.of(member) for member in model.members], int(model.weights.argmax())
    layout = union_of([member.layout for member in members])
    places = [[layout.columns.index(column) for column in member.layout.columns] for member in members]

    def function(z: Array) -> Array:
        values = [member.function(z[:, own]) for member, own in zip(members, places, strict=True)]
        return np.tensordot(model.weights, values, 1)

    kernel, centres = members[main].kernel, members[main].centres
    placed = centres.new_zeros(len(centres), len(layout))
    placed[:, places[main]] = centres
    kernel = kernel.only([term.moved(places[main], centres.new_ones(())) for term in kernel.terms])
    return Regression(model.channels, layout, function, kernel, placed, partial(free_runs, model), True)
