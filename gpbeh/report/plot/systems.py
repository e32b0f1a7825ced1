"""Plots of an identified system."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure, FigureBase
from matplotlib.ticker import MaxNLocator

from ...dynamics.prediction import check_level
from ...files import FilePath
from ...methods.simulation_error.ensemble import Ensemble
from ...methods.subspace.system import System
from .figures import new_figure, written
from .loops import loop_nonlinearity

_BEYOND = 0.08  # how far past the training range φ is drawn, as a share of that range
_MOST_VALUES = 40


def singular_values(system: Any, *, path: FilePath | None = None) -> Figure:
    """Draw the singular values of a System or a Behaviour. A clear order shows as a fall."""
    figure = new_figure(5, 4, path)
    _singular_values(figure.subplots(), _checked(system, "singular_values"))
    return written(figure, path)


def poles(system: Any, *, path: FilePath | None = None) -> Figure:
    """Draw the poles of a System or a Behaviour, with the unit circle."""
    figure = new_figure(4.4, 4.4, path)
    _poles(figure.subplots(), _checked(system, "poles"))
    return written(figure, path)


def nonlinearity(system: System | Ensemble, *, level: float = 0.9, path: FilePath | None = None) -> Figure:
    """Draw a model's nonlinearity and its credible band.

    For a System, each channel of φ against each input, with the others at their means. For an Ensemble, each
    function of its weightiest nonlinear member.
    """
    check_level(level)
    if isinstance(system, Ensemble):
        return written(loop_nonlinearity(system, level, path), path)
    figure = new_figure(*_size_of_nonlinearity(_checked(system, "nonlinearity")), path)
    _nonlinearity(figure, system, level)
    return written(figure, path)


def system(system: System, *, level: float = 0.9, path: FilePath | None = None) -> Figure:
    """Draw the singular values, the poles and, if there is one, the nonlinearity."""
    check_level(level)
    width, height = _size_of_nonlinearity(_checked(system, "nonlinearity"))
    heights = [4] if system.is_linear else [4, height]
    figure = new_figure(9 if system.is_linear else max(9, width), sum(heights), path)
    parts = figure.subfigures(len(heights), squeeze=False, height_ratios=heights)[:, 0]
    left, right = parts[0].subplots(1, 2)
    _singular_values(left, system)
    _poles(right, system)
    if not system.is_linear:
        _nonlinearity(parts[1], system, level)
    return written(figure, path)


def _checked(system: Any, need: str) -> Any:
    if not hasattr(system, need):
        raise ValueError(
            f"this plot is for a state-space model, as from gb.identify; got a {type(system).__name__}"
        )
    return system


def _singular_values(axes: Any, system: Any) -> None:
    values, order = system.singular_values[: max(_MOST_VALUES, 2 * system.order)], system.order
    numbers, values = np.arange(1, len(values) + 1), values.clip(1e-17 * values[0])
    axes.semilogy(numbers[:order], values[:order], "o", color="C0", label=f"kept: order {order}")
    axes.semilogy(numbers[order:], values[order:], "o", color="0.5", mfc="none", label="left out")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set(xlabel="number", ylabel="singular value")
    axes.set_title(f"Singular values at horizon {system.lag}", loc="left")
    axes.legend(frameon=False)


def _poles(axes: Any, system: Any) -> None:
    circle, found = np.exp(2j * np.pi * np.linspace(0, 1, 300)), system.poles
    axes.plot(circle.real, circle.imag, color="0.5", lw=1)
    axes.axhline(0, color="0.85", lw=0.8, zorder=0)
    axes.axvline(0, color="0.85", lw=0.8, zorder=0)
    axes.scatter(
        found.real, found.imag, marker="x", s=55, c=np.where(np.abs(found) > 1, "C3", "C0"), zorder=3
    )
    axes.set(xlabel="real part", ylabel="imaginary part", aspect="equal")
    axes.set_title("Poles", loc="left")


def _size_of_nonlinearity(system: System) -> tuple[float, float]:
    return 2.8 + 2.4 * len(system.u_names), 1.8 + 1.8 * system.nonlinear_channels


def _nonlinearity(figure: FigureBase, system: System, level: float) -> None:
    channels, inputs = system.channels, len(system.u_names)
    grid = figure.subplots(system.nonlinear_channels, inputs, sharex="col", sharey="row", squeeze=False)
    for i, (name, column) in enumerate(zip(system.u_names, grid.T, strict=True)):
        first, last = channels.low[i], channels.high[i]
        beyond = _BEYOND * (last - first or channels.scale[i])
        u = np.tile(channels.offset[:inputs], (300, 1))
        u[:, i] = np.linspace(first - beyond, last + beyond, len(u))
        mean, (low, high) = system.nonlinearity(u), system.nonlinearity_interval(u, level)
        for j, axes in enumerate(column):
            axes.plot(u[:, i], mean[:, j], color="C0", label="estimate")
            axes.fill_between(
                u[:, i], low[:, j], high[:, j], color="C0", alpha=0.25, lw=0, label=f"{100 * level:g}% band"
            )
            axes.axvspan(u[0, i], first, color="0.92", zorder=0, label="outside the training inputs")
            axes.axvspan(last, u[-1, i], color="0.92", zorder=0)
            axes.margins(x=0)
        column[-1].set_xlabel(name, parse_math=False)
    for j, axes in enumerate(grid[:, 0]):
        axes.set_ylabel("φ" if len(grid) == 1 else f"φ{j + 1}")
    grid[0, 0].set_title("Nonlinearity" + ", other inputs at their means" * (inputs > 1), loc="left")
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
