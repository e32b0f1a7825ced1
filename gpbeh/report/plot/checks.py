"""Plots of a validation."""

import numpy as np
from matplotlib.figure import Figure
from scipy.special import ndtri

from ...files import FilePath
from ..validation import Validation
from ..verdict import SIGNIFICANT
from .figures import new_figure, panels, written


def residuals(found: Validation, *, path: FilePath | None = None) -> Figure:
    """Draw the correlations of each output's one-step error with itself and with each input."""
    tests = sorted(
        found.whiteness + found.input_correlations, key=lambda each: found.test.names.index(each.output)
    )
    figure, grid = panels(len(tests), path)
    for axes, test in zip(grid, tests, strict=True):
        reach = -ndtri(SIGNIFICANT / 2) * test.std
        axes.axhspan(-reach, reach, color="0.88", lw=0)
        axes.bar(test.lags, test.values, 0.6, color="C3" if test.p_value < SIGNIFICANT else "C0")
        source = "itself" if test.source == test.output else test.source
        p = "p < 0.001" if test.p_value < 1e-3 else f"p = {test.p_value:.2g}"
        axes.set_title(
            f"error of {test.output} with {source}\n{p}", loc="left", fontsize=10, parse_math=False
        )
        axes.set_xlabel("lag")
        axes.use_sticky_edges = False
    figure.supylabel("correlation", fontsize=10)
    return written(figure, path)


def ranges(found: Validation, *, path: FilePath | None = None) -> Figure:
    """Draw each signal of the test against its training range, marking where it is well beyond."""
    test, channels = found.test, found.model.channels
    figure, time = new_figure(10, 0.9 + 1.4 * len(test.names), path), test.dt * np.arange(len(test))
    grid = figure.subplots(len(test.names), sharex=True, squeeze=False)[:, 0]
    for axes, name, signal, low, high in zip(
        grid, test.names, test.signals.T, channels.low, channels.high, strict=True
    ):
        beyond = np.full_like(signal, np.nan)
        for own in (each for each in found.outside if each.channel == name):
            beyond[own.first : own.end] = signal[own.first : own.end]
        axes.axhspan(low, high, color="0.88", lw=0, label="training range")
        axes.plot(time, signal, color="0.15", lw=0.8, label="test")
        axes.plot(time, beyond, ".", color="C3", ms=3, label="well beyond it")
        axes.set_title(name, loc="left", fontsize=10, parse_math=False)
        axes.margins(x=0)
    grid[-1].set_xlabel("sample" if test.dt == 1 else "time")
    figure.legend(*grid[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    return written(figure, path)
