"""A scikit-learn regressor as a function of a plant's lagged signals."""

from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...core.centres import spread_out
from ...core.expansion import Bumps, Expansion
from ...data.channels import Channels
from ...data.lags import Lags, Layout
from ...data.record import Array, Record, default_names
from ...dynamics.form import narx_form, register
from ...dynamics.rollout import roll_out
from ...errors import warn
from ...kernels.operator import Operator
from ...kernels.terms import Opaque, Part, Radial, Term
from ...tensors import CPU, array, tensor
from .estimator import SUPPORTED, Estimator, Gram
from .regression import Regression, evaluate

_PROBES, _PREDICTIONS = 100, 20
_MISFIT, _FAR, _WIDER = 0.15, 1.5, 3.0  # signs of other units, in variances and standard deviations


def regression_of(fitted: Any, records: list[Record], lag: int | Lags, device: torch.device) -> Regression:
    """Return an estimator's function, for a plant whose `records` it was fitted to with this `lag`."""
    estimator, channels = Estimator.of(fitted), Channels.of(records, standardise=True)
    layout, signals = Layout.of(lag, channels.u_names, channels.y_names), channels.ordered(records)
    if (estimator.width, estimator.dual.shape[1]) != (len(layout), len(channels.y_names)):
        raise ValueError(
            f"the estimator has {estimator.width} column(s) and {estimator.dual.shape[1]} output(s), but "
            f"these data and this lag give {len(layout)} ({layout}) and {len(channels.y_names)}; pass the "
            "lag that it was fitted with, such as lag=gb.Lags(u=20, y=0)"
        )
    layout.require_rows(signals, 3)
    z, y = (each[spread_out(len(each), _PROBES, CPU).numpy()] for each in layout.rows(signals))
    source, outputs = [channel for channel, _ in layout.columns], channels.outputs

    def raw(z: Array, order: list[int]) -> Array:
        return (z * channels.scale[source] + channels.offset[source])[:, order]

    order = _column_order(estimator.names, layout, lambda order: _line(estimator.sums(raw(z, order)), y)[2])
    # The estimator's kernel sees x = gain·z + shift.
    shift, one, x = np.split(estimator.scaled(raw(np.vstack([0 * z[0], 1 + 0 * z[0], z]), order)), [1, 2])
    gain = (one - shift)[0]
    if not gain.all() or not np.allclose(z[:, order] * gain + shift, x, atol=1e-6):
        raise ValueError(f"the pipeline does more than scale each column; decompose takes {SUPPORTED}")
    # Biases and the scaling of targets are private, or differ between estimators, so they are read off.
    few = raw(z[:: -(-len(z) // _PREDICTIONS)], order)
    predicted = (estimator.predict(few) - channels.offset[outputs]) / channels.scale[outputs]
    slope, level, misfit = _line(estimator.sums(few), predicted)
    if misfit > 1e-8:
        raise ValueError(f"the estimator does not predict by its kernel sum; decompose takes {SUPPORTED}")

    centres, offset = np.empty_like(estimator.centres), tensor(level, device)[None]
    centres[:, order] = (estimator.centres - shift) / gain
    term = Term(offset.new_ones(()), (_part(estimator, order, tensor(gain, device), shift),))
    piece = Bumps(term, tensor(centres, device), tensor(estimator.dual * slope, device).T[None], 0)
    mean = Expansion(offset.new_zeros(*offset.shape, len(layout)), offset, (piece,))
    function, runs = partial(evaluate, mean, fast=True), partial(_free_runs, layout, mean)
    _warn_of_other_units(centres, function(z), y)
    return Regression(channels, layout, function, Operator((term,), (0,)), piece.centres, runs)


def _warn_of_other_units(centres: Array, predicted: Array, y: Array) -> None:
    """All are in the record's standardised units."""
    spread = centres.std(axis=0)
    is_off = (
        (np.abs(centres.mean(axis=0)) > _FAR) | (spread > _WIDER) | ((spread > 0) & (spread < 1 / _WIDER))
    )
    if (is_off.any() and len(centres) >= _PREDICTIONS) or np.square(predicted - y).mean() > _line(
        predicted, y
    )[2] + _MISFIT:
        warn(
            "the estimator seems to have been fitted to other data than these; pass the signals in the units "
            "that it was fitted in, and its columns as gb.regressors gives them"
        )


def _line(x: Array, y: Array) -> tuple[Array, Array, float]:
    """Regress each column of `y` on that of `x`. Return the slopes, the levels and the mean squared error."""
    apart = x - x.mean(axis=0)
    slope = (apart * (y - y.mean(axis=0))).sum(axis=0) / np.square(apart).sum(axis=0).clip(1e-300)
    level = y.mean(axis=0) - slope * x.mean(axis=0)
    return slope, level, float(np.square(slope * x + level - y).mean())


def _column_order(names: list[str], layout: Layout, misfit: Callable[[list[int]], float]) -> list[int]:
    """Return the layout's column for each of the estimator's: by name, or else the usual order that fits."""
    for known in (layout.labels, [layout.names[channel] for channel, _ in layout.columns]):
        if sorted(names) == sorted(known):
            return [known.index(name) for name in names]
    if names and not layout.history and layout.u_names != default_names("u", len(layout)):
        raise ValueError(f"the estimator has the columns {names}, but the record {list(layout.u_names)}")
    orders = []
    for outputs_first, by_channel, age in product((False, True), (False, True), (-1, 1)):
        keys = [
            (layout.is_input(at) == outputs_first, channel * by_channel, age * lag, channel)
            for at, (channel, lag) in enumerate(layout.columns)
        ]
        orders.append(sorted(range(len(keys)), key=keys.__getitem__))
    orders = [order for at, order in enumerate(orders) if order not in orders[:at]]
    return min(orders, key=lambda order: misfit(order) * (1.0 if order is orders[0] else 1.1))


def _part(estimator: Estimator, order: list[int], scale: Tensor, shift: Array) -> Part:
    if estimator.gamma is not None:
        return Radial(order, scale * (2 * estimator.gamma) ** 0.5, np.inf)
    cross = partial(_cross, estimator.gram, shift)
    return Opaque(order, scale, cross, partial(_diagonal, cross), matrix_valued=False, finite=False)


def _cross(gram: Gram, shift: Array, a: Tensor, b: Tensor) -> Tensor:
    return tensor(gram(array(a) + shift, array(b) + shift), a.device)


def _diagonal(cross: Callable[[Tensor, Tensor], Tensor], a: Tensor) -> Tensor:
    return torch.cat([cross(rows, rows).diagonal() for rows in a.split(128)])


def _free_runs(layout: Layout, mean: Expansion, signals: Array, lead: int) -> Array:
    states = np.vstack([register(layout).regressors(each, np.array([lead])) for each in signals])[None]
    u, steps = np.concatenate(signals[:, lead:, : len(layout.u_names)]), signals.shape[1] - lead
    silence = np.zeros((1, len(u), len(layout.y_names)))
    return roll_out(
        narx_form(layout), mean, states, steps * np.arange(len(signals)), u, silence, steps, steps
    )[0]
