"""Plots of what each input contributes."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from ...data.record import Array, as_table
from ...errors import one_of
from ...files import FilePath
from ...methods.decomposition.result import Decomposition
from .figures import new_figure, panels, written

_MOST_POINTS = 2000


def contributions(
    parts: Decomposition, *, output: str | None = None, level: float = 0.95, path: FilePath | None = None
) -> Figure:
    """Draw one `output` of the model over time, and below it each contribution and the interaction.

    The parts share one scale. The output is the first by default.
    """
    column, time = _column(parts, output), (parts.start + np.arange(len(parts))) * parts.dt
    figure = new_figure(10, 1.0 + 1.3 * (len(parts.contributions) + 2), path)
    top, *middle, bottom = figure.subplots(len(parts.contributions) + 2, sharex=True)
    if not np.isnan(parts.measured[:, column]).all():
        top.plot(time, parts.measured[:, column], color="0.15", lw=0.7, label="measured")
    top.plot(time, parts.output[:, column], color="C1", lw=1.1, label=f"the model's {parts.label}")
    top.set_title(parts.y_names[column], loc="left", fontsize=10, parse_math=False)
    for axes, (name, share) in zip(middle, parts.shares.items(), strict=True):
        axes.plot(time, parts.contributions[name][:, column], color="C0", lw=1.1, label="contribution")
        if parts.std:
            low, high = (edge[:, column] for edge in parts.interval(name, level))
            _band(axes, time, low, high, level)
        title = f"{name}: {share[column]:z.0%} of the variance"
        axes.set_title(title, loc="left", fontsize=10, parse_math=False)
        axes.sharey(bottom)
    bottom.plot(time, (parts.interaction - parts.transient)[:, column], color="C3", lw=1.1)
    if np.nan_to_num(parts.transient).any():
        bottom.plot(time, parts.transient[:, column], color="0.4", lw=1.1, ls="--", label="transient")
    bottom.set_title("interaction", loc="left", fontsize=10)
    bottom.set_xlabel("sample" if parts.dt == 1 else "time")
    bottom.set_xlim(time[0], time[-1] + parts.dt * (len(time) == 1))
    bottom.autoscale(axis="y")
    _legend(figure, top, middle[0], bottom)
    return written(figure, path)


def effects(
    parts: Decomposition, *, output: str | None = None, level: float = 0.95, path: FilePath | None = None
) -> Figure:
    """Draw each static input's contribution against its value, among the measurements less all else."""
    if not parts.static:
        raise ValueError(
            "no input is static, so there are no effect curves; plot the contributions over time"
        )
    column, every = _column(parts, output), slice(None, None, -(-len(parts) // _MOST_POINTS))
    figure, grid = panels(len(parts.static), path, sharey=True)
    for axes, (name, values) in zip(grid, parts.static.items(), strict=True):
        effect, rest = parts.effect(name), parts.contributions[name] + parts.measured - parts.output
        axes.plot(values[every], rest[every, column], ".", color="0.6", ms=2, label="with the model's error")
        axes.plot(effect.values, effect.mean[:, column], color="C0", label="contribution")
        if effect.std is not None:
            low, high = (edge[:, column] for edge in effect.interval(level))
            _band(axes, effect.values, low, high, level)
        axes.set_xlabel(name, parse_math=False)
    figure.supylabel(f"contribution to {parts.y_names[column]}", fontsize=10, parse_math=False)
    _legend(figure, grid[0])
    return written(figure, path)


def calibration(
    parts: Decomposition,
    truth: Mapping[str, Any],
    *,
    output: str | None = None,
    level: float = 0.95,
    path: FilePath | None = None,
) -> Figure:
    """Draw contributions against their known `truth`, by group, with each one's error and coverage.

    A truth has the decomposition's rows, or those of the whole record. Its mean is matched to the estimate's,
    since constants cannot be attributed.
    """
    if not isinstance(truth, Mapping) or not truth or not set(truth) <= set(parts.contributions):
        raise ValueError(f"truth must be a dict with some of the keys {list(parts.contributions)}")
    column, every = _column(parts, output), slice(None, None, -(-len(parts) // _MOST_POINTS))
    figure, grid = panels(len(truth), path)
    for axes, (name, values) in zip(grid, truth.items(), strict=True):
        known, found = as_table(f"the truth of {name!r}", values), parts.contributions[name][:, column]
        if len(known) not in (len(parts), len(parts) + parts.start):
            raise ValueError(f"the truth of {name!r} has {len(known)} rows, and the parts {len(parts)}")
        true = known[-len(parts) :, min(column, known.shape[1] - 1)]
        true = true + np.nanmean(found - true)
        title = f"{name}: NRMSE {np.nanstd(found - true) / (np.nanstd(true) + 1e-300):.2g}"
        if parts.std:
            low, high = (edge[:, column] for edge in parts.interval(name, level))
            inside = ((low <= true) & (true <= high))[~np.isnan(found - true)].mean()
            title += f"\nthe {100 * level:g}% band covers {inside:.0%}"
        axes.plot(true[every], found[every], ".", color="C0", ms=3, alpha=0.6)
        axes.axline((0, 0), slope=1, color="0.15", lw=0.8)
        axes.set_title(title, loc="left", fontsize=10, parse_math=False)
        axes.set(xlabel="true", ylabel="estimated")
    return written(figure, path)


def _column(parts: Decomposition, output: str | None) -> int:
    if output is None:
        return 0
    one_of("output", output, parts.y_names)
    return parts.y_names.index(output)


def _band(axes: Any, along: np.ndarray, low: Array, high: Array, level: float) -> None:
    axes.fill_between(along, low, high, color="C0", alpha=0.25, lw=0, label=f"{100 * level:g}% band")


def _legend(figure: Figure, *sources: Any) -> None:
    handles = [handle for axes in sources for handle in axes.get_legend_handles_labels()[0]]
    figure.legend(handles=handles, loc="outside lower center", ncols=5, frameon=False)
