"""Draws as ArviZ data."""

from typing import Any

import numpy as np

from ..data.record import Array
from ..tensors import array
from .names import named
from .target import Target


def arviz_data(
    target: Target,
    values: dict[str, Array],
    statistics: dict[str, np.ndarray],
    pointwise: Array | None,
    shape: tuple[int, ...],
) -> Any:
    """Return the groups as the `DataTree` that ArviZ takes."""
    import xarray as xr

    draw, names = ("chain", "draw"), named(target.hyperparameters)
    numbers = {name: np.arange(size) for name, size in zip(draw, shape, strict=True)}
    labels = {axis: own for each in names.values() for axis, own in each.axes.items()}
    rows = {"row": np.arange(len(target.rows))}
    groups = {
        "posterior": xr.Dataset(
            {name: ((*draw, *names[name].axes), each) for name, each in values.items()}, numbers | labels
        ),
        "observed_data": xr.Dataset(
            {"y": (("row", "output"), array(target.potential.y))},
            rows | {"output": list(target.rows.channels.y_names)},
        ),
    }
    if statistics:
        groups["sample_stats"] = xr.Dataset(
            {name: (draw, each) for name, each in statistics.items()}, numbers
        )
    if pointwise is not None:
        groups["log_likelihood"] = xr.Dataset({"y": ((*draw, "row"), pointwise)}, numbers | rows)
    return xr.DataTree.from_dict(groups).copy(deep=True)
