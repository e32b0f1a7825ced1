"""The entries and checks that every kind of model file uses."""

from typing import Any

import numpy as np
import torch

from ..data.lags import LONGEST_LAG, Layout
from ..dynamics.disturbance import Disturbance
from ..kernels.operator import Operator
from ..tensors import array

Header = dict[str, Any]
Arrays = dict[str, np.ndarray]

_DISTURBANCE = ("memory", "shock", "covariance")


def named(prefix: str, owner: Any, names: tuple[str, ...]) -> Arrays:
    """Return some attributes as arrays called PREFIX.NAME."""
    values = {f"{prefix}.{name}": getattr(owner, name) for name in names}
    return {name: array(each) if isinstance(each, torch.Tensor) else each for name, each in values.items()}


def disturbance_entries(prefix: str, disturbance: Disturbance) -> Arrays:
    """Return a noise process as arrays."""
    return named(prefix, disturbance, _DISTURBANCE)


def disturbance_from(prefix: str, arrays: Arrays, outputs: int) -> Disturbance:
    """Undo `disturbance_entries`."""
    memory, shock, covariance = (arrays[f"{prefix}.{name}"] for name in _DISTURBANCE)
    square = outputs, outputs
    check_shapes((memory, (len(memory), *square)), (shock, square), (covariance, square))
    return Disturbance(memory, shock, covariance)


def layout_from(u_names: Any, y_names: Any, pairs: Any) -> Layout:
    """Return a layout from a header's (channel, lag) pairs."""
    columns = tuple((int(channel), int(lag)) for channel, lag in pairs)
    for channel, lag in columns:
        if not (
            0 <= channel < len(u_names) + len(y_names) and (channel >= len(u_names)) <= lag <= 2 * LONGEST_LAG
        ):
            raise ValueError(f"channel {channel} at lag {lag} is no regressor")
    return Layout(tuple(u_names), tuple(y_names), columns)


def check_shapes(*pairs: tuple[Any, tuple[int, ...]]) -> None:
    """Raise unless each array has its shape. Compiled code would read past the end of a short one."""
    if any(np.shape(values) != shape for values, shape in pairs):
        raise ValueError("the shapes of its arrays do not fit each other")


def kernel_values(operator: Operator, centres: torch.Tensor) -> np.ndarray:
    """Return the kernel among a few centres."""
    sample = centres[:: max(len(centres) // 16, 1) | 1]
    return array(operator.dense(sample, sample))


def check_kernel(operator: Operator, centres: torch.Tensor, saved: np.ndarray) -> None:
    """Raise unless the kernel gives its `saved` values."""
    if not np.allclose(
        kernel_values(operator, centres), saved, rtol=0, atol=1e-7 * np.abs(saved).max(initial=0.0)
    ):
        raise ValueError("the kernel no longer gives the saved values")
