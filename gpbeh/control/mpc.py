"""Predictive control on a fitted model."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from ..data.record import Array, Record
from ..dynamics.model import Model
from ..errors import InfeasibleWarning, warn, whole_number
from ..tensors import threads_for_torch
from .choice import best_plant
from .margins import TOLERANCE, Margins
from .problem import Problem, Trial
from .reach import is_worth_a_ramp, levels_within, require_reach, steady_input, tail_after
from .tracking import WINDOW, Tracking
from .values import Limits, held, over_time, per_channel

LONGEST_PLAN = 1000

_COLD_STEPS, _WARM_STEPS, _USUAL_PLACES, _SOON = 40, 8, 200, 5


@dataclass(frozen=True, eq=False)
class Plan:
    """The best inputs for the samples after `past`. Apply the first, measure, and plan again.

    Attributes
    ----------
    u : (horizon, m) array
        Always within its bounds.
    y : (horizon, p) array
        The outputs that it expects.
    margin : (horizon, p) array
        How far inside its limits each output was asked to stay.
    feasible : bool
        False if a limit cannot be kept. The plan then breaks it as little as it can.
    message : str
        Which limit that is.
    """

    u: Array
    y: Array
    margin: Array
    feasible: bool
    message: str


class MPC:
    """A predictive controller that tracks a reference within limits, without steady offset.

    With each signal as a share of its training range, a plan minimises the sum over the horizon of
    ``weight·(y − reference)² + move_weight·Δu²``, plus `caution` times the error that an unusually large Σ_N
    lets it expect. Values are one for all channels, one for each, or a dict by name.

    Parameters
    ----------
    model : Model
    horizon : int
        Samples in a plan. Tracking also counts the time that the last input then takes to settle.
    u_bounds : (low, high), or a dict of such pairs by name, optional
        By default each input's training range.
    rate : optional
        The largest change of an input in one sample.
    y_bounds : (low, high), or a dict of such pairs by name, optional
        None is no limit.
    confidence : float
        The probability, by the model's band, with which each measured output keeps to each limit. 0.5 limits
        the mean alone.
    weight, move_weight, caution
        As above. Raise `move_weight` for gentler inputs, and `caution` to keep nearer the training data.
    member : int, optional
        Which member of an average plans, by weight; by default the most typical. Margins come from all.

    Examples
    --------
    >>> import gpbeh as gb
    >>> data = gb.examples.two_tanks(400)
    >>> plan = gb.MPC(gb.fit(data, lag=3), horizon=20, u_bounds=(0.5, 5)).plan(past=data, reference=4.0)
    >>> plan.u.shape, plan.y[-1].round(1)
    ((20, 1), array([4.]))
    """

    def __init__(
        self,
        model: Model,
        horizon: int = 20,
        *,
        u_bounds: Any = None,
        rate: Any = None,
        y_bounds: Any = None,
        confidence: float = 0.95,
        weight: Any = 1.0,
        move_weight: Any = 0.01,
        caution: float = 10.0,
        member: int | None = None,
    ) -> None:
        self._plant = plant = best_plant(model, member)
        self.model, self.horizon = model, whole_number("horizon", horizon, 1)
        if horizon * max(len(model.u_names), len(model.y_names)) > LONGEST_PLAN:
            raise ValueError(f"horizon × channels is over the limit of {LONGEST_PLAN}; decimate the record")
        if not isinstance(confidence, Real) or not 0.5 <= confidence < 1:
            raise ValueError(f"confidence must be 0.5 or more and under 1, such as 0.95; got {confidence!r}")
        self._limits: Limits = Limits.of(model.channels, u_bounds, rate, y_bounds)
        self._scaled: Limits = self._limits.scaled(model.channels)
        self._y_spans: Array = plant.spans[plant.inputs :]
        self._weights: Array = _root("weight", weight, model.y_names, 1.0) / self._y_spans
        moving = _root("move_weight", move_weight, model.u_names, 0.01)
        self._move_weights: Array = moving / plant.spans[: plant.inputs]
        self._caution: float = _root("caution", caution, ["Σ_N"], 10.0)[0] * bool(len(plant.centres))
        doubts = plant.doubt(plant.centres[:_USUAL_PLACES]) if self._caution else np.zeros((1, 1))
        self._usual_doubt: Array = np.quantile(doubts, 0.9, axis=0) ** 0.5
        self._tracking: Tracking = Tracking(plant)
        self._margins: Margins = Margins(model, self._tracking, confidence)
        self._previous: Array | None = None
        self._levels: Array = levels_within(plant, self._scaled)
        self.tail: int = tail_after(plant, self._levels)

    def plan(self, past: Record, reference: Any, *, given: Any = None) -> Plan:
        """Return the best inputs from the end of `past`, starting from the previous plan.

        Parameters
        ----------
        past : Record
            The inputs applied and the outputs measured so far, or the last 100 or more of them.
        reference : level, table (time, p), or dict of levels or series by name
            It starts at the sample after `past`, and its last value is held. NaN is no preference.
        given : dict, optional
            Levels or forecasts of the inputs that the controller does not set.
        """
        channels, inputs = self.model.channels, slice(self._plant.inputs)
        known = over_time("given", np.nan if given is None else given, channels.u_names, self.horizon)
        known = np.where(np.isnan(known) & (self._limits.low == self._limits.high), self._limits.low, known)
        wanted = over_time("reference", reference, channels.y_names, self.horizon)
        if (
            not isinstance(past, Record)
            or not len(past)
            or np.isnan(last := channels.inputs(past[-1:], "past")[0]).any()
        ):
            raise ValueError("past must be a Record that ends in the inputs last applied, without a gap")
        recent = past[-max(4 * WINDOW + self._plant.history, self.model.history) :]
        if len(past) < (least := max(self._plant.history, self.model.history)):
            raise ValueError(f"past has {len(past)} sample(s), but the model needs {least}")
        with threads_for_torch():
            self._tracking.follow(channels.scaled(channels.align(recent, "past")), len(past))
            problem = self._problem(
                (known - channels.offset[inputs]) / channels.scale[inputs],
                (wanted - channels.offset[channels.outputs]) / channels.scale[channels.outputs],
            )
            best, margin = self._solved(problem)
        self._previous = best.u
        u, y = np.hsplit(
            np.hstack([best.u, best.run.y[: self.horizon]]) * channels.scale + channels.offset, [inputs.stop]
        )
        u = np.where(np.isnan(known), self._limits.obeyed(u, last), known)
        message, step = self._fault(problem, best)
        # Noise often eats into the next few samples' margin, which is what that is for.
        is_inside = ((self._limits.y_low <= y) & (y <= self._limits.y_high)).all()
        if message and not (is_inside and step < _SOON):
            warn(f"no plan keeps every limit: {message.partition(' by ')[0]}", InfeasibleWarning)
        return Plan(u, y, margin * channels.scale[channels.outputs], not message, message)

    def __repr__(self) -> str:
        member = f", planning on {self._plant.label}" if self._plant.label else ""
        return (
            f"MPC({list(self.model.y_names)} by {list(self.model.u_names)}, horizon {self.horizon}{member})"
        )

    def _problem(self, given: Array, reference: Array) -> Problem:
        limits, last = self._scaled, self._tracking.recent[-1, : self._plant.inputs]
        inside = last.clip(limits.low, limits.high)
        anchor = np.where(np.abs(last - inside) < limits.rate, last, inside)
        unlimited = np.full_like(reference := held(reference, self.horizon + self.tail), np.inf)
        return Problem(
            plant=self._plant,
            limits=limits,
            x=self._tracking.x,
            bias=self._tracking.bias,
            last=last,
            anchor=anchor,
            given=given,
            reference=np.nan_to_num(reference),
            weights=self._weights * ~np.isnan(reference),
            move_weights=self._move_weights,
            usual_doubt=self._usual_doubt,
            floor=-unlimited,
            ceiling=unlimited,
            doubt_weights=np.zeros((self.horizon, 1)),
        )

    def _solved(self, problem: Problem) -> tuple[Trial, Array]:
        """Return the best trial, and the margins that it keeps."""
        start = problem.last[None] if self._previous is None else self._previous[min(1, self.horizon - 1) :]
        start = problem.allowed(held(start, self.horizon))
        if self._caution:
            effects = problem.sensitivities(problem.run(start).slopes, self._plant.entries)
            problem.doubt_weights = self._caution * np.linalg.norm(
                problem.weights.reshape(-1, 1, 1) * effects, axis=0
            )
        problem.reference = problem.reference.clip(problem.limits.y_low, problem.limits.y_high)
        level, authority = steady_input(problem, self._levels)
        if self._previous is None:
            require_reach(problem, authority)
        margin = self._margins.impose(problem, start, authority)
        # A constant input may lie in a better valley, as across a dead zone or a bend.
        steady = problem.allowed(np.tile(level, (self.horizon, 1)))
        best = min(problem.tried(start), problem.tried(steady), key=lambda trial: trial.cost)
        best = problem.solved(best, _COLD_STEPS if self._previous is None else _WARM_STEPS)
        if self._margins.has_moved(best.u) and margin.any():
            margin = self._margins.impose(problem, best.u, authority)
            best = problem.solved(problem.tried(best.u), _WARM_STEPS)
        if is_worth_a_ramp(problem, level, best):
            best = problem.tried(steady)
        return best, margin[: self.horizon]

    def _fault(self, problem: Problem, best: Trial) -> tuple[str, int]:
        """Name the limit that a plan breaks most, if it breaks one. Return the last step that does too."""
        limits, y, channels = self._scaled, best.run.y, self.model.channels
        if not np.isfinite(best.cost) or np.abs(y).max() > 1e6 * self._y_spans.max():
            return "the model diverges from this state", _SOON
        if (jumps := (problem.anchor != problem.last) & np.isnan(problem.given[0])).any():
            return (
                f"{channels.u_names[int(jumps.argmax())]!r} must pass its rate to get within its bounds",
                _SOON,
            )
        floor, ceiling = np.maximum(problem.floor, limits.y_low), np.minimum(problem.ceiling, limits.y_high)
        misses = np.maximum(floor - y, y - ceiling)[: self.horizon] / self._y_spans
        step, output = np.unravel_index(misses.argmax(), misses.shape)
        if misses[step, output] <= TOLERANCE:
            return "", 0
        side = "upper" if y[step, output] > ceiling[step, output] else "lower"
        size = (misses * self._y_spans * channels.scale[channels.outputs])[step, output]
        name = channels.y_names[output]
        last = int(np.flatnonzero((misses > TOLERANCE).any(axis=1))[-1])
        return f"{name!r} with its margin passes its {side} limit by {size:.3g} at step {step}", last


def _root(role: str, given: Any, names: Any, default: float) -> Array:
    values = per_channel(role, given, names, default)
    if not (np.isfinite(values) & (values >= 0)).all():
        raise ValueError(f"{role} must be finite, and 0 or more; got {given!r}")
    return np.sqrt(values)
