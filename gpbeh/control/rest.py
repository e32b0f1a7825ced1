"""Solving for the state at which a plant rests."""

from typing import Any

import numpy as np
from scipy.optimize import least_squares

from ..data.record import Array
from .plant import Plant, Run
from .values import per_channel

_SETTLING, _AT_REST = 500, 1e-7


def rest_of(plant: Plant, u: Any, y: Any) -> Run:
    """Return one step at the equilibrium that users' `u` and `y` ask for."""
    channels = plant.channels
    given = per_channel("u", u, channels.u_names, np.nan), per_channel("y", y, channels.y_names, np.nan)
    if np.isinf(np.concatenate(given)).any():
        raise ValueError("u and y must be finite")
    fixed, wanted = np.split(channels.scaled(np.concatenate(given)), [plant.inputs])
    is_free, is_wanted = np.isnan(fixed), ~np.isnan(wanted).all()
    inputs = np.where(is_free, channels.scaled((channels.low + channels.high) / 2)[: plant.inputs], fixed)
    settled = plant.run(plant.rest, np.tile(inputs, (_SETTLING, 1)), slopes=False).end
    for x in (settled, plant.rest) if np.abs(settled).max(initial=0) < 1e6 else (plant.rest,):
        point, miss = np.append(x, inputs), 0.0
        if is_wanted:
            point, miss = _solved(plant, point, is_free | ~is_free.any(), wanted)
        if not (is_wanted and is_free.any()):
            point, miss = _solved(
                plant, np.append(point[: plant.order], inputs), is_free & False, np.nan * wanted
            )
        if miss <= _AT_REST * plant.spans.max():
            return plant.run(point[: plant.order], point[None, plant.order :])
    raise ValueError(
        f"no equilibrium was found at u={u!r}, y={y!r}. A plant that integrates rests at one input only, "
        "so give y alone; otherwise choose a level within the training range"
    )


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

    if not unknown.any():
        return point, 0.0
    found = least_squares(misses, point[unknown], slopes, method="dogbox", xtol=1e-14, ftol=1e-14, gtol=None)
    return point, float(np.abs(misses(found.x)).max())
