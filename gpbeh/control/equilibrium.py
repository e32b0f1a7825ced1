"""Where a model comes to rest."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import least_squares

from ..data.record import Array
from ..dynamics.model import Model
from .members import plant_of
from .plant import Plant, Run
from .values import per_channel

_SETTLING, _AT_REST = 500, 1e-7


@dataclass(frozen=True, eq=False)
class Equilibrium:
    """Inputs `u` and outputs `y` in the data's units, and the `state` of `to_control`'s system."""

    u: Array
    y: Array
    state: Array


def equilibrium(model: Model, u: Any = None, *, y: Any = None, member: int = 0) -> Equilibrium:
    """Find where a model rests under constant inputs.

    Parameters
    ----------
    model : Model
    u : number, one per input, or dict by name, optional
        By default the middle of the training range.
    y : number, one per output, or dict by name, optional
        Outputs to rest at; the inputs that `u` leaves out are then solved for. If it leaves none out, the
        equilibrium is sought near these outputs.
    member : int
        Which member of an average, counted from the weightiest.

    Examples
    --------
    >>> import gpbeh as gb
    >>> model = gb.fit(gb.examples.two_tanks(600, noise=0.001), lag=2)
    >>> gb.equilibrium(model, y=3.8).u.round(1)
    array([3.])
    """
    plant = plant_of(model, member)
    rest = rest_of(plant, u, y)
    levels = checked_levels(model, rest)
    return Equilibrium(levels[: plant.inputs], levels[plant.inputs :], rest.end)


def checked_levels(model: Model, rest: Run) -> Array:
    """Return an equilibrium's inputs and outputs in the data's units, with a warning if they are unusual."""
    scaled = np.append(rest.points[0, len(rest.end) :], rest.y[0])
    model._outside((levels := scaled * model.channels.scale + model.channels.offset)[None])
    return levels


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
