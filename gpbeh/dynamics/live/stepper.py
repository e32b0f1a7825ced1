"""A model in live use, in the user's units."""

from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy.special import ndtri

from ...data.channels import Channels
from ...data.record import Array
from ...errors import ExtrapolationWarning, warn
from ..prediction import check_level


class Live(Protocol):
    """A model's state between samples, in scaled units."""

    def predict(self, u: Array) -> tuple[Array, Array]:
        """Return the mean and variance of the coming output under these inputs, and stay at that sample."""

    def observe(self, y: Array) -> None:
        """Move on past the sample last predicted. Outputs that were not measured are NaN."""


class Step(NamedTuple):
    """One predicted sample of the measured outputs: `mean` and `std`, each ``(p,)``."""

    mean: Array
    std: Array

    def interval(self, level: float = 0.9) -> tuple[Array, Array]:
        """Return the lower and upper edge of the central band of this probability."""
        check_level(level)
        reach = ndtri((1 + level) / 2) * self.std
        return self.mean - reach, self.mean + reach


class Stepper:
    """One-step predictions as measurements arrive. `Model.stepper` makes one.

    Values are a number, a sequence in the model's order, or a mapping by channel name.
    """

    def __init__(self, channels: Channels, input_margin: float, live: Live) -> None:
        inputs, outputs = slice(len(channels.u_names)), channels.outputs
        self._channels, self._live = channels, live
        self._u_offset, self._u_scale = channels.offset[inputs], channels.scale[inputs]
        self._y_offset, self._y_scale = channels.offset[outputs], channels.scale[outputs]
        limits = list(zip(*(each.tolist() for each in channels.limits(input_margin)), strict=True))
        self._limits = {"u": limits[inputs], "y": limits[outputs]}
        self._has_predicted = self._has_warned = False

    def predict(self, u: Any = ()) -> Step:
        """Return the output of the coming sample, whose inputs are `u`. Call it again to try other inputs."""
        inputs = self._values("u", u, self._channels.u_names)
        mean, variance = self._live.predict((inputs - self._u_offset) / self._u_scale)
        self._has_predicted = True
        return Step(mean * self._y_scale + self._y_offset, np.sqrt(variance) * self._y_scale)

    def observe(self, y: Any) -> None:
        """Take the outputs measured at the sample last predicted, and move on. None or NaN marks a gap."""
        if not self._has_predicted:
            raise ValueError("the inputs of this sample are not known yet; call predict(u) before observe(y)")
        names = self._channels.y_names
        outputs = self._values("y", [None] * len(names) if y is None else y, names)
        self._live.observe((outputs - self._y_offset) / self._y_scale)
        self._has_predicted = False

    def step(self, y: Any, u: Any = ()) -> Step:
        """`observe` the measurement `y`, and `predict` the next sample under the inputs `u`."""
        self._values("u", u, self._channels.u_names)  # a refusal must leave the stepper where it was
        self.observe(y)
        return self.predict(u)

    def _values(self, side: str, given: Any, names: tuple[str, ...]) -> Array:
        try:
            values = np.array(
                [given[name] for name in names] if hasattr(given, "keys") else given, float, ndmin=1
            )
        except (KeyError, TypeError, ValueError) as error:
            raise ValueError(f"{side} must be one number for each of {list(names)}; got {given!r}") from error
        if values.shape != (len(names),):
            raise ValueError(f"{side} must be one number for each of {list(names)}; got shape {values.shape}")
        for name, value, (low, high) in zip(names, values.tolist(), self._limits[side], strict=True):
            if not low <= value <= high:
                self._doubt(side, name, value)
        return values

    def _doubt(self, side: str, name: str, value: float) -> None:
        if np.isinf(value) or (np.isnan(value) and side == "u"):
            raise ValueError(f"{name!r} is {value}; only an output may be missing, as NaN or None")
        if not np.isnan(value) and not self._has_warned:
            self._has_warned = True
            warn(
                f"{name!r} = {value:g} is outside the training range, so the model is extrapolating",
                ExtrapolationWarning,
            )
