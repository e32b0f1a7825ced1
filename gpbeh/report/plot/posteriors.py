"""Plots of posteriors over kernels, lags and hyperparameters."""

from textwrap import fill

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ...bayes.comparison import Comparison
from ...bayes.draws import Draws
from ...files import FilePath
from .figures import new_figure, panels, written


def comparison(ranking: Comparison, *, path: FilePath | None = None) -> Figure:
    """Draw the posterior over kernels and lags, with its two marginals.

    Under each probability stands how far the log evidence is behind the best candidate's.
    """
    kernels, lags = (list(dict.fromkeys(side)) for side in zip(*ranking.outcomes, strict=True))
    names, times = [fill(name, 24) for name in kernels], [fill(str(lag), 14) for lag in lags]
    tallest, below = (max(label.count("\n") for label in labels) for labels in (names, times))
    height = 2.2 + max(0.65, 0.2 * (tallest + 1)) * len(kernels) + 0.2 * below
    figure = new_figure(4.0 + 1.3 * len(lags), height, path)
    (top, corner), (grid, right) = figure.subplots(
        2, 2, sharex="col", sharey="row", width_ratios=[len(lags), 1.3], height_ratios=[1.3, len(kernels)]
    )
    corner.remove()
    shades, best = np.zeros((len(kernels), len(lags))), ranking.table.iloc[0]
    for _, row in ranking.table.iterrows():
        place = kernels.index(row["kernel"]), lags.index(row["lag"])
        shades[place] = row["probability"]
        if np.isnan(row["log_evidence"]):
            text = (
                "failed" if ranking.outcomes[row["kernel"], row["lag"]].has_failed else "cannot\ninterpolate"
            )
        else:
            behind = f"{row['log_evidence'] - best['log_evidence']:+.1f}"
            text = f"{row['probability']:.2f}\n" + (f"rank {row['rank']:.0f}" if "rank" in row else behind)
        colour = "white" if row["probability"] > 0.55 else "0.15"
        grid.text(*place[::-1], text, ha="center", va="center", color=colour, fontsize=9)
    grid.imshow(shades, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    grid.set_xticks(range(len(lags)), times, parse_math=False)
    grid.set_yticks(range(len(kernels)), names, parse_math=False)
    grid.set_xlabel("lag")
    top.bar(range(len(lags)), shades.sum(axis=0), color="C0")
    top.set(ylim=(0, 1), ylabel="P(lag)")
    right.barh(range(len(kernels)), shades.sum(axis=1), color="C0")
    right.set(xlim=(0, 1), xlabel="P(kernel)")
    second = "the rank" if "rank" in best else "the log evidence less the best's"
    figure.suptitle(f"Posterior probability, and {second}", fontsize=10)
    return written(figure, path)


def relevance(draws: Draws | Comparison, *, path: FilePath | None = None) -> Figure:
    """Draw `Draws.relevance` by lag, a panel for each signal; of a comparison, its best candidate's."""
    table = (draws.draws() if isinstance(draws, Comparison) else draws).relevance()
    signals = table.groupby("signal", sort=False)
    figure, grid = panels(len(signals), path, sharex=True, sharey=True)
    for axes, (name, own) in zip(grid, signals, strict=True):
        axes.bar(own["lag"], own["median"], color="C0", width=0.7)
        axes.vlines(own["lag"], own["5%"], own["95%"], color="0.15")
        axes.set_title(name, loc="left", fontsize=10, parse_math=False)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.tick_params(labelbottom=True)
        axes.set_xlabel("lag")
    figure.supylabel("rms slope", fontsize=10)
    figure.suptitle("Effect on the next output, standardised, with 90% intervals", fontsize=10)
    return written(figure, path)
