"""Solving for the state at which a plant rests."""

from contextlib import suppress
from typing import Any

import numpy as np
from scipy.optimize import least_squares

from ..data.record import Array
from .plant import Plant, Run
from .values import per_channel

_ROUNDS, _STEPS, _LEVELS, _AT_REST, _ROUNDING = 4, 75, 7, 1e-7, 1e-11


def rest_of(plant: Plant, u: Any, y: Any) -> Run:
    """Return one step at the equilibrium that users' `u` and `y` ask for."""
    channels = plant.channels
    given = per_channel("u", u, channels.u_names, np.nan), per_channel("y", y, channels.y_names, np.nan)
    if np.isinf(np.concatenate(given)).any():
        raise ValueError("u and y must be finite")
    fixed, wanted = np.split(channels.scaled(np.concatenate(given)), [plant.inputs])
    is_free, is_wanted = np.isnan(fixed), ~np.isnan(wanted).all()
    levels = np.linspace(plant.input_range[0], plant.input_range[1], _LEVELS)
    starts = np.where(is_free, levels if is_wanted and is_free.any() else levels[[_LEVELS // 2]], fixed)
    runs = [_settled(plant, inputs) for inputs in starts]
    # From a dead zone or a saturation no slope leads anywhere, so the nearest outputs go first.
    nearest = np.argsort([np.nansum(np.square(run.y[-1] - wanted)) for run in runs])
    points = [np.append(runs[at].end, starts[at]) for at in nearest if np.abs(runs[at].end).sum() < 1e6]
    for point in (*points, np.append(plant.rest, starts[len(starts) // 2])):
        inputs, miss = point[plant.order :], 0.0
        if is_wanted:
            point, miss = _solved(plant, point, is_free | ~is_free.any(), wanted)
        if not (is_wanted and is_free.any()):
            point, miss = _solved(
                plant, np.append(point[: plant.order], inputs), is_free & False, np.nan * wanted
            )
        if miss <= _AT_REST * plant.spans.max():
            return plant.run(point[: plant.order], point[None, plant.order :])
    if u is None and y is None:  # a plant that integrates rests at one input only, and at any level
        for name, level in zip(channels.y_names, channels.offset[channels.outputs], strict=True):
            with suppress(ValueError):
                return rest_of(plant, None, {name: level})
    hint = "" if is_wanted else ". A plant that integrates rests at one input only, so give y alone"
    raise ValueError(
        f"no equilibrium was found at u={u!r}, y={y!r}; choose a level within the training range{hint}"
    )


def _settled(plant: Plant, inputs: Array) -> Run:
    """Return the end of a run under constant inputs, cut short once nothing moves."""
    x, u = plant.rest, inputs[None].repeat(_STEPS, axis=0)
    for _ in range(_ROUNDS):
        x = (run := plant.run(x, u, slopes=False)).end
        if np.abs(x - run.points[-1, : plant.order]).max(initial=0.0) < 0.1 * _ROUNDING:
            break
    return run


def _solved(plant: Plant, point: Array, is_free: np.ndarray, wanted: Array) -> tuple[Array, float]:
    """Move the states and the free inputs until x⁺ = x and y is as `wanted`. Return the largest miss too."""
    order, point = plant.order, point.copy()
    unknown, asked = np.append(~plant.is_noise, is_free), np.append(~plant.is_noise, ~np.isnan(wanted))
    point[:order][plant.is_noise] = 0.0

    def step(values: Array) -> Run:
        point[unknown] = values
        return plant.run(point[:order], point[None, order:])

    def misses(values: Array) -> Array:
        run = step(values)
        return np.append(run.end - point[:order], run.y[0] - wanted)[asked]

    def slopes(values: Array) -> Array:
        matrix = step(values).slopes[0]
        matrix[:order, :order] -= np.eye(order)
        return matrix[np.ix_(asked, unknown)]

    if np.abs(misses(point[unknown].copy())).max(initial=0.0) < _ROUNDING or not unknown.any():
        return point, 0.0
    found = least_squares(
        misses, point[unknown], slopes, method="dogbox", xtol=1e-14, ftol=1e-14, gtol=None, max_nfev=100
    )
    return point, float(np.abs(misses(found.x)).max())
