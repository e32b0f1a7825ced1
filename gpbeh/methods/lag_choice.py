"""Choosing the lag by free run on held-out data."""

import contextlib
from collections.abc import Iterator

import numpy as np

from ..data.lags import Layout
from ..data.record import Array
from ..dynamics.scores import rmse
from .narx import Narx
from .one_step import OneStepFit

LAGS = (1, 2, 3, 4, 5, 7, 10)

_HELD_OUT_SHARE = 0.25
_LEAST_ROWS = 10
_LONGEST_RUN = 20_000
_WORTHWHILE = 0.97  # a longer lag must cut the error to this share
_NEGLIGIBLE = 1e-5  # an error, in standard deviations of the output, that is not worth a longer lag
_HORIZON_WITHOUT_INPUTS = 5  # beyond a few steps such a model has nothing to follow but its mean


def choose_lag(fit: OneStepFit, signals: list[Array]) -> Layout:
    """Fit each lag to the start of every experiment, run it free on the rest, and return the best."""
    u_names, y_names = fit.channels.u_names, fit.channels.y_names
    training = [each[:cut] for each, cut in zip(signals, held_out_cuts(signals), strict=True)]
    layouts = [Layout.of(lag, u_names, y_names) for lag in LAGS]
    runs: list[Array] = []
    # All lags are scored on the same rows, so the longest one that the data allow decides where runs start.
    while layouts and not runs:
        longest = layouts[-1]
        if sum(len(longest.times(each)) for each in training) >= max(_LEAST_ROWS, 2 * longest.history):
            runs = held_out_runs(signals, longest)
        if not runs:
            layouts.pop()
    if not layouts:
        raise ValueError(
            "too few rows without a gap to choose the lag on held-out data; give more, or pass lag="
        )

    best, least, refusal = None, np.inf, None
    lead = layouts[-1].history
    for layout in layouts:
        try:
            model = fit(training, layout, trial=True)
        except ValueError as error:  # the kernel may name a signal that this lag lacks
            refusal = error
            continue
        if (score := run_error(model, runs, lead)) < _WORTHWHILE * least:
            best, least = model, score
        if least < _NEGLIGIBLE:
            break
    if best is None:
        raise refusal or ValueError("no lag could be scored on the held-out data; pass lag=")
    # A static map must also match the best one-step error, or it would win wherever free runs are poor.
    with contextlib.suppress(ValueError):  # there may be no inputs, or the kernel may name a past sample
        static = fit(training, Layout.of(0, u_names, y_names), trial=True)
        if _WORTHWHILE * run_error(static, runs, lead, 1) < max(
            min(least, run_error(best, runs, lead, 1)), _NEGLIGIBLE
        ):
            return static.layout
    return best.layout


def held_out_cuts(signals: list[Array]) -> list[int]:
    """Return the row of each experiment at which its held-out part begins."""
    return [len(each) - round(_HELD_OUT_SHARE * len(each)) for each in signals]


def held_out_runs(signals: list[Array], layout: Layout) -> list[Array]:
    """Return the held-out stretches of all experiments."""
    pairs = zip(signals, held_out_cuts(signals), strict=True)
    return [run for each, cut in pairs for run in _runs(each, cut, layout)]


def _runs(signals: Array, cut: int, layout: Layout) -> Iterator[Array]:
    """Yield the stretches after `cut` that have no input gap, each with a whole history in front."""
    inputs = len(layout.u_names)
    starts = layout.times(signals)
    ends = np.append(np.flatnonzero(np.isnan(signals[:, :inputs]).any(axis=1)), len(signals))
    while (place := np.searchsorted(starts, cut)) < len(starts):
        start = starts[place]
        cut = ends[np.searchsorted(ends, start)]
        yield signals[start - layout.history : min(cut, start + _LONGEST_RUN)]


def run_error(model: Narx, runs: list[Array], lead: int, steps: int | None = None) -> float:
    """Return the mean over outputs of the scaled RMSE on all rows of `runs` after the first `lead`."""
    steps = steps or (_LONGEST_RUN if model.u_names else _HORIZON_WITHOUT_INPUTS)
    predicted = np.vstack([model.run_scaled(run[lead - model.history :], steps, 0, 0)[0] for run in runs])
    return float(rmse(np.vstack([run[lead:, model.channels.outputs] for run in runs]), predicted).mean())
