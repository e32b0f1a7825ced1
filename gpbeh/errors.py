"""The errors and warnings that users may want to catch or filter, and the checks that raise them."""

import sys
import warnings
from collections.abc import Iterable
from numbers import Integral
from typing import Any


class NoInterpolantError(ValueError):
    """No function of the kernel's space passes through the data."""


class MissingColumnError(ValueError):
    """A file has no column of that name or position."""


class PriorError(ValueError):
    """A prior does not suit its parameter."""


class SamplingWarning(UserWarning):
    """Posterior draws fail one of their checks."""


class ExcitationWarning(UserWarning):
    """The inputs vary too little to tell the chosen lags apart."""


class ExtrapolationWarning(UserWarning):
    """A prediction leaves the range of the training data."""


class EntanglementWarning(UserWarning):
    """Inputs move so much alike that their contributions cannot be told apart."""


class DivergenceWarning(UserWarning):
    """A simulation grew without bound."""


class InfeasibleWarning(UserWarning):
    """No plan keeps every limit."""


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Issue a warning that points at the first caller outside the package."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("gpbeh."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def one_of(name: str, value: Any, choices: Iterable[Any]) -> None:
    """Refuse an argument `name` that is none of the `choices`."""
    if value not in (listed := list(choices)):
        raise ValueError(f"{name} must be one of {listed}; got {value!r}")


def whole_number(name: str, value: Any, least: int = 0) -> int:
    """Return `value` as an int, or say what the argument `name` must be."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number, {least} or more; got {value!r}")
    return int(value)
