"""Plots of step and frequency responses."""

import numpy as np
from matplotlib.figure import Figure

from ...control.responses import Response
from ...files import FilePath
from .figures import new_figure, written


def response(found: Response, *, level: float = 0.9, path: FilePath | None = None) -> Figure:
    """Draw a step response or a Bode plot with its credible band, with a column for each input."""
    views = [("per unit", found.mean, *found.interval(level))]
    if found.is_frequency:
        views = [
            ("gain", np.abs(found.mean), *views[0][2:]),
            ("phase, °", found.phase, *found.phase_interval(level)),
        ]
    rows, columns = len(found.y_names) * len(views), len(found.u_names)
    figure = new_figure(max(7, 1 + 3 * columns), 1.0 + 2.1 * rows, path)
    grid = figure.subplots(rows, columns, sharex=True, squeeze=False)
    for (row, column), axes in np.ndenumerate(grid):
        output, (label, *curves) = row // len(views), views[row % len(views)]
        mean, low, high = (each[:, output, column] for each in curves)
        axes.fill_between(
            found.along, low, high, color="C0", alpha=0.25, lw=0, label=f"{100 * level:g}% band"
        )
        axes.plot(found.along, mean, color="C0", label="estimate")
        if found.is_frequency:
            axes.set(xscale="log", yscale="log" if label == "gain" and mean.any() else "linear")
        axes.set_title("" if row else f"from {found.u_names[column]}", fontsize=10, parse_math=False)
        axes.set_ylabel("" if column else f"{found.y_names[output]}, {label}", parse_math=False)
        axes.margins(x=0)
    unit = "sample" if found.dt == 1 else "time"
    for axes in grid[-1]:
        axes.set_xlabel(f"frequency, rad/{unit}" if found.is_frequency else unit)
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
    return written(figure, path)
