"""A model as a system of python-control."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ..data.record import Array, Record
from ..dynamics.model import Model
from .choice import best_plant, resting
from .equilibrium import checked_levels
from .plant import Plant, Run

if TYPE_CHECKING:
    from control import NonlinearIOSystem, StateSpace


def linearize(model: Model, u: Any = None, *, y: Any = None, member: int | None = None) -> StateSpace:
    """Return the discrete-time linear model of small changes about an equilibrium.

    Parameters
    ----------
    model : Model
    u, y, member
        As for `equilibrium`. Of an average it takes the member most typical at this point, and is named so.

    Examples
    --------
    >>> import gpbeh as gb
    >>> linear = gb.linearize(gb.fit(gb.examples.two_tanks(600, noise=0.001), lag=2), u=3.0)
    >>> linear.input_labels, linear.dt, round(float(linear.dcgain()), 1)
    (['pump'], 2.0, 2.5)
    """
    control, (plant, rest) = _library(), resting(model, member, u, y)[0][0]
    checked_levels(model, rest)
    own, slopes, order = np.flatnonzero(~plant.is_noise), rest.slopes[0], plant.order
    u_scale, y_scale = np.split(model.channels.scale, [plant.inputs])
    slopes[order:] *= y_scale[:, None]
    slopes[:, order:] /= u_scale
    matrices = (
        slopes[rows][:, columns]
        for rows in (own, slice(order, None))
        for columns in (own, slice(order, None))
    )
    return control.ss(*matrices, **_labels(plant, [plant.state_names[i] for i in own]))


def to_control(model: Model, *, member: int | None = None, delay: int = 0) -> NonlinearIOSystem:
    """Return a model's point simulation as a discrete-time system, with signals in the data's units.

    Parameters
    ----------
    model : Model
    member : int, optional
        Which member of an average, by weight; by default the most typical. The system's name says which.
    delay : 0 or 1
        With 1, an input reaches the outputs only from the next sample on, so that a feedback loop is not
        algebraic. The outputs read the previous input instead, and the states move as before.

    See Also
    --------
    initial_state
    """
    control, plant = _library(), best_plant(model, member)
    order, channels = plant.order, model.channels
    (u_offset, y_offset), (u_scale, y_scale) = (
        np.split(each, [plant.inputs]) for each in (channels.offset, channels.scale)
    )

    def step(x: Array, scaled: Array) -> Run:
        return plant.run(np.asarray(x[:order], float), scaled[None], slopes=False)

    def update(time: float, x: Array, u: Array, parameters: Any) -> Array:
        scaled = (u - u_offset) / u_scale
        return np.append(step(x, scaled).end, scaled[: _extra_states(plant, delay)])

    def output(time: float, x: Array, u: Array, parameters: Any) -> Array:
        return step(x, x[order:] if delay else (u - u_offset) / u_scale).y[0] * y_scale + y_offset

    held = [f"last {name}" for name in model.u_names[: _extra_states(plant, delay)]]
    return control.nlsys(update, output, **_labels(plant, plant.state_names + held))


def initial_state(model: Model, past: Record | None, *, member: int | None = None, delay: int = 0) -> Array:
    """Return the state of `to_control`'s system after `past`: that from which `model.simulate` runs.

    Examples
    --------
    >>> import control, gpbeh as gb
    >>> data = gb.examples.two_tanks(200)
    >>> model = gb.fit(data, lag=2)
    >>> start = gb.initial_state(model, data[:50])
    >>> run = control.input_output_response(gb.to_control(model), 2.0 * np.arange(150), data.u[50:].T, start)
    >>> np.allclose(run.y.T, model.simulate(data[50:], past=data[:50], paths=0).mean)
    True
    """
    plant, before = best_plant(model, member), model.channels.scaled(model._past(past))
    state = np.append(plant.state(before), before[-1:, : _extra_states(plant, delay)])
    if len(state) < plant.order + _extra_states(plant, delay) or np.isnan(state).any():
        raise ValueError(f"past must end in {max(plant.history, 1)} sample(s) without a gap")
    return state


def _extra_states(plant: Plant, delay: int) -> int:
    if delay not in (0, 1):
        raise ValueError(f"delay must be 0 or 1; got {delay!r}")
    return plant.inputs * delay


def _labels(plant: Plant, states: list[str]) -> dict[str, Any]:
    names = {"inputs": plant.channels.u_names, "outputs": plant.channels.y_names, "states": states}
    # python-control keeps the point for SYSTEM.SIGNAL.
    labels = {side: [name.replace(".", "_") for name in own] for side, own in names.items()}
    return labels | {"dt": plant.channels.dt, "name": plant.label or None}


def _library() -> Any:
    try:
        import control
    except ImportError as error:
        raise ImportError("this needs python-control; install it with: pip install control") from error
    return control
