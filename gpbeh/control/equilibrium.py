"""Where a model comes to rest."""

from dataclasses import dataclass
from typing import Any

from ..data.record import Array
from ..dynamics.model import Model
from .choice import best_plant
from .plant import Run
from .rest import rest_of


@dataclass(frozen=True, eq=False)
class Equilibrium:
    """Inputs `u` and outputs `y` in the data's units, and the `state` of `to_control`'s system."""

    u: Array
    y: Array
    state: Array


def equilibrium(model: Model, u: Any = None, *, y: Any = None, member: int | None = None) -> Equilibrium:
    """Find where a model rests under constant inputs.

    Parameters
    ----------
    model : Model
    u : number, one per input, or dict by name, optional
        By default the middle of the training range, or what holds a plant that integrates at its mean level.
    y : number, one per output, or dict by name, optional
        Outputs to rest at; the inputs that `u` leaves out are then solved for. If it leaves none out, the
        equilibrium is sought near these outputs.
    member : int, optional
        Which member of an average, by weight; by default that of `to_control`.

    Examples
    --------
    >>> import gpbeh as gb
    >>> model = gb.fit(gb.examples.two_tanks(600, noise=0.001), lag=2)
    >>> gb.equilibrium(model, y=3.8).u.round(1)
    array([3.])
    """
    plant = best_plant(model, member)
    rest = rest_of(plant, u, y)
    levels = checked_levels(model, rest)
    return Equilibrium(levels[: plant.inputs], levels[plant.inputs :], rest.end)


def checked_levels(model: Model, rest: Run) -> Array:
    """Return an equilibrium's inputs and outputs in the data's units, with a warning if they are unusual."""
    model._outside((levels := rest.signals[0] * model.channels.scale + model.channels.offset)[None])
    return levels
