"""Plots of predictions."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from ...data.record import Array
from ...dynamics.prediction import Prediction
from ...files import FilePath
from .figures import new_figure, written


def prediction(
    run: Prediction, measured: Any = None, *, level: float = 0.9, path: FilePath | None = None
) -> Figure:
    """Draw a prediction and its band, one panel per output, with the error below each if `measured` is given.

    Parameters
    ----------
    run : Prediction
    measured : Record or table of outputs, optional
        The predicted rows, or the whole record that was predicted.
    level : float
        The probability of the band.
    path : str or path, optional
        Write the picture there, in the format of its ending, instead of keeping it open in pyplot.
    """
    y = None if measured is None else run.measured(measured)
    scores = None if measured is None else run.score(measured, level=level)
    band = run.interval(level) if run.has_band else None
    heights = ([3] if y is None else [3, 1.3]) * len(run.names)
    figure = new_figure(10, 0.8 + 0.85 * sum(heights), path)
    axes = figure.subplots(len(heights), sharex=True, squeeze=False, height_ratios=heights)
    time = (run.start + np.arange(len(run))) * run.dt

    for i, (name, panels) in enumerate(zip(run.names, axes.reshape(len(run.names), -1), strict=True)):
        main, mean = panels[0], run.mean[:, i]
        for panel, base in zip(panels, (np.zeros_like(mean), mean), strict=False):
            if band is not None:
                edges = band[0][:, i] - base, band[1][:, i] - base
                panel.fill_between(time, *edges, color="C0", alpha=0.25, lw=0, label=f"{100 * level:g}% band")
            if y is not None:
                panel.plot(time, y[:, i] - base, color="0.15", lw=0.8, label="measured")
            panel.plot(time, mean - base, color="C0", lw=1.2, label=run.label)
            if run.first_outside is not None:
                panel.axvline(
                    time[run.first_outside], color="C3", ls="--", lw=1, label="leaves the training range"
                )
            panel.margins(x=0)
        main.set_ylabel(name, parse_math=False)
        if y is not None and scores is not None:
            main.set_title(scores.summary(i), loc="left", fontsize=9, parse_math=False)
            panels[1].set_ylabel("error")
            _keep_in_view(main, panels[1], y[:, i])
    axes[-1, 0].set_xlabel("sample" if run.dt == 1 else "time")
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    return written(figure, path)


def _keep_in_view(main: Any, error: Any, y: Array) -> None:
    """Crop a run that has diverged, which would flatten the measurement to a line."""
    y = y[~np.isnan(y)]
    if len(y) and 0 < 20 * np.ptp(y) < np.ptp(main.get_ylim()):
        main.set_ylim(y.min() - np.ptp(y), y.max() + np.ptp(y))
        error.set_ylim(-np.ptp(y), np.ptp(y))
