"""Reading a fitted scikit-learn kernel regressor."""

import warnings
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
from .regression import Regression, evaluate

Gram = Callable[[Array, Array], Array]

_PROBES, _PREDICTIONS = 100, 20
_SUPPORTED = (
    "a gpbeh Model, or a fitted scikit-learn SVR, KernelRidge or GaussianProcessRegressor, bare or after "
    "scalers in a pipeline"
)


def regression_of(estimator: Any, records: list[Record], lag: int | Lags, device: torch.device) -> Regression:
    """Return an estimator's function, for a plant whose `records` it was fitted to with this `lag`."""
    estimator = getattr(estimator, "best_estimator_", estimator)
    *scalers, last = [step for _, step in getattr(estimator, "steps", [("", estimator)])]
    centres, dual, gram, gamma = _kernel_sum(last)
    channels = Channels.of(records, standardise=True)
    layout, signals = Layout.of(lag, channels.u_names, channels.y_names), channels.ordered(records)
    if (centres.shape[1], dual.shape[1]) != (len(layout), len(channels.y_names)):
        raise ValueError(
            f"the estimator has {centres.shape[1]} column(s) and {dual.shape[1]} output(s), but these data "
            f"and this lag give {len(layout)} ({layout}) and {len(channels.y_names)}; pass the lag that it "
            "was fitted with, such as lag=gb.Lags(u=20, y=0)"
        )
    layout.require_rows(signals, 3)
    z, y = (each[spread_out(len(each), _PROBES, CPU).numpy()] for each in layout.rows(signals))
    source, outputs = [channel for channel, _ in layout.columns], channels.outputs

    def raw(z: Array, order: list[int]) -> Array:
        return (z * channels.scale[source] + channels.offset[source])[:, order]

    def sums(z: Array, order: list[int]) -> Array:
        return gram(_scaled(scalers, raw(z, order)), centres) @ dual

    order = _column_order(estimator, layout, lambda order: _line(sums(z, order), y)[2])
    # The estimator's kernel sees x = gain·z + shift.
    shift, one, x = np.split(_scaled(scalers, raw(np.vstack([0 * z[0], 1 + 0 * z[0], z]), order)), [1, 2])
    gain = (one - shift)[0]
    if not gain.all() or not np.allclose(z[:, order] * gain + shift, x, atol=1e-6):
        raise ValueError(f"the pipeline does more than scale each column; decompose takes {_SUPPORTED}")
    # Biases and the scaling of targets are private, or differ between estimators, so they are read off.
    few = z[:: -(-len(z) // _PREDICTIONS)]
    predicted = _quietly(estimator.predict, raw(few, order)).reshape(len(few), -1)
    slope, level, misfit = _line(
        sums(few, order), (predicted - channels.offset[outputs]) / channels.scale[outputs]
    )
    if misfit > 1e-8:
        raise ValueError(f"the estimator does not predict by its kernel sum; decompose takes {_SUPPORTED}")

    scale, placed = tensor(gain, device), np.empty_like(centres)
    placed[:, order] = (centres - shift) / gain
    part = (
        _opaque(gram, order, scale, shift)
        if gamma is None
        else Radial(order, scale * (2 * gamma) ** 0.5, np.inf)
    )
    term, sites, offset = (
        Term(scale.new_ones(()), (part,)),
        tensor(placed, device),
        tensor(level, device)[None],
    )
    piece = Bumps(term, sites, tensor(dual * slope, device).T[None], 0)
    mean = Expansion(offset.new_zeros(*offset.shape, len(layout)), offset, (piece,))
    function = partial(evaluate, mean, fast=True)
    if np.square(function(z) - y).mean() > 1.0:
        warn(
            "the estimator predicts these data worse than their mean does; pass the signals in the units "
            "that it was fitted in, and its columns as gb.regressors gives them"
        )
    return Regression(
        channels, layout, function, Operator((term,), (0,)), sites, partial(_runs, layout, mean)
    )


def _line(x: Array, y: Array) -> tuple[Array, Array, float]:
    """Regress each column of `y` on that of `x`. Return the slopes, the levels and the mean squared error."""
    apart = x - x.mean(axis=0)
    slope = (apart * (y - y.mean(axis=0))).sum(axis=0) / np.square(apart).sum(axis=0).clip(1e-300)
    level = y.mean(axis=0) - slope * x.mean(axis=0)
    return slope, level, float(np.square(slope * x + level - y).mean())


def _kernel_sum(estimator: Any) -> tuple[Array, Array, Gram, float | None]:
    """Return the centres, their weights, the kernel, and its γ if it is exp(−γ·distance²)."""
    from sklearn.gaussian_process import GaussianProcessRegressor
    from sklearn.kernel_ridge import KernelRidge
    from sklearn.metrics.pairwise import pairwise_kernels
    from sklearn.svm import SVR, NuSVR

    kind = type(estimator).__name__
    if not isinstance(estimator, SVR | NuSVR | KernelRidge | GaussianProcessRegressor):
        raise ValueError(f"cannot explain a {kind}; decompose takes {_SUPPORTED}")
    if not hasattr(estimator, "alpha_") and not hasattr(estimator, "dual_coef_"):
        raise ValueError(f"this {kind} is not fitted; call its fit first")
    if isinstance(estimator, GaussianProcessRegressor):
        centres = np.asarray(estimator.X_train_, dtype=float)
        return centres, estimator.alpha_.reshape(len(centres), -1), estimator.kernel_, None
    is_ridge = isinstance(estimator, KernelRidge)
    if estimator.kernel == "precomputed" or (callable(estimator.kernel) and not is_ridge):
        raise ValueError(f"this {kind} keeps no support vectors, so fit it with a named kernel such as 'rbf'")
    centres = np.asarray(estimator.X_fit_ if is_ridge else estimator.support_vectors_, dtype=float)
    if not len(centres):
        raise ValueError(f"this {kind} has no support vectors, so it is constant; lower its epsilon")
    gamma = (estimator.gamma or 1 / centres.shape[1]) if is_ridge else estimator._gamma
    named = {"gamma": gamma, "degree": estimator.degree, "coef0": estimator.coef0}
    settings = (estimator.kernel_params or {}) if callable(estimator.kernel) else named
    gram = partial(pairwise_kernels, metric=estimator.kernel, filter_params=True, **settings)
    dual = estimator.dual_coef_.reshape(len(centres), -1)
    return centres, dual, gram, gamma if estimator.kernel == "rbf" else None


def _column_order(estimator: Any, layout: Layout, misfit: Callable[[list[int]], float]) -> list[int]:
    """Return the layout's column for each of the estimator's: by name, or else the usual order that fits."""
    names = list(getattr(estimator, "feature_names_in_", ()))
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


def _scaled(scalers: list[Any], rows: Array) -> Array:
    for scaler in scalers:
        rows = rows if scaler in (None, "passthrough") else _quietly(scaler.transform, rows)
    return rows


def _quietly(method: Callable[[Array], Any], rows: Array) -> Array:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "X does not have valid feature names")
        return np.asarray(method(rows), dtype=float)


def _opaque(gram: Gram, order: list[int], scale: Tensor, shift: Array) -> Part:
    def cross(a: Tensor, b: Tensor) -> Tensor:
        return tensor(gram(array(a) + shift, array(b) + shift), a.device)

    def own(a: Tensor) -> Tensor:
        return torch.cat([cross(rows, rows).diagonal() for rows in a.split(128)])

    return Opaque(order, scale, cross, own, matrix_valued=False, finite=False)


def _runs(layout: Layout, mean: Expansion, signals: Array, lead: int) -> Array:
    states = np.vstack([register(layout).regressors(each, np.array([lead])) for each in signals])[None]
    u, steps = np.concatenate(signals[:, lead:, : len(layout.u_names)]), signals.shape[1] - lead
    silence = np.zeros((1, len(u), len(layout.y_names)))
    return roll_out(
        narx_form(layout), mean, states, steps * np.arange(len(signals)), u, silence, steps, steps
    )[0]
