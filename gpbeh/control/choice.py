"""Which member stands for an average: the one whose responses lie nearest to the others'."""

from contextlib import suppress
from typing import Any

import numpy as np

from ..data.record import Array
from ..dynamics.model import Model
from .members import plant_of, weights_of
from .plant import Plant, Run, carried
from .rest import rest_of

_MOST_MEMBERS, _PROBES, _HOLDS, _SETTLING = 30, 8, (1, 30), 200


def best_plant(model: Model, member: int | None) -> Plant:
    """Return that `member`, or else the most typical one under random steps over the training range."""
    if member is not None or len(weights := weights_of(model)[:_MOST_MEMBERS]) == 1:
        return plant_of(model, member or 0)
    plants, random = [plant_of(model, number) for number in range(len(weights))], np.random.default_rng(0)
    low, high = plants[0].input_range
    levels = low + (high - low) * random.beta(2, 2, (_PROBES, _SETTLING, len(low)))
    probes = [each.repeat(random.integers(*_HOLDS, _SETTLING), axis=0)[:_SETTLING] for each in levels]
    still = np.tile((low + high) / 2, (_SETTLING, 1))

    def responses(plant: Plant) -> Array:
        x = plant.run(plant.rest, still, slopes=False).end
        return np.diff([plant.run(x, u, slopes=False).y for u in probes], axis=0)  # a drift cancels

    return plants[int(distances(np.array([responses(plant) for plant in plants]), weights).argmin())]


def resting(model: Model, member: int | None, u: Any, y: Any) -> tuple[list[tuple[Plant, Run]], Array]:
    """Return that `member`, or all that have the equilibrium, the most typical first; and weights."""
    weights, found = weights_of(model)[:_MOST_MEMBERS], {}
    for number in range(len(weights)) if member is None and len(weights) > 1 else []:
        with suppress(ValueError):
            found[number] = (plant := plant_of(model, number)), rest_of(plant, u, y)
    if not found:
        return [(plant := plant_of(model, member or 0), rest_of(plant, u, y))], np.ones(1)
    pairs, weights = list(found.values()), weights[list(found)]
    steps = int(np.median([plant.settling(rest.slopes[0]) for plant, rest in pairs]))

    def step(plant: Plant, rest: Run) -> Array:
        slopes = rest.slopes.repeat(steps, axis=0)
        return carried(slopes, slopes[:, :, plant.order :], np.zeros((plant.order, plant.inputs)))[0]

    with np.errstate(all="ignore"):
        order = distances(np.array([step(*pair) for pair in pairs]), weights).argsort(kind="stable")
    return [pairs[at] for at in order], weights[order] / weights.sum()


def distances(responses: np.ndarray, weights: Array) -> Array:
    """Return how far each of the `responses` lies from the others, in a weighted mean."""
    flat = np.nan_to_num(responses, nan=1e9).clip(-1e9, 1e9).reshape(len(responses), -1)
    return np.array([np.abs(flat - own).mean(axis=1) @ weights for own in flat])
