"""Runs over rows that a fit is judged on."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ...data.lags import Layout, Times
from ...data.record import Array
from ...data.stretches import stretches
from ...dynamics.loop.loop import Runs
from ...dynamics.loop.observer import Observer, filled
from ..subspace.regression import Errors
from .table import Mask, Table
from .trial import Trial, rms

_STRESS_ROWS, _BLOWN_UP = 1000, 50.0
_PEAK_ROWS, _PEAK_REACH, _PEAKS, _PEAK_SHARE = 1.5e-3, 25, 6, 0.25
_LONG_ROWS, _LONG_SHARE = 10_000, 0.4
_TREND_SHARE, _MOST_TREND = 0.5, 2.0
_QUIET, _MET = 0.3, 0.02
_LUCK = 0.4
_PIECES = 6
_LEAD, _LEAST_LEAD = 30, 10
_MOST_ROWS, _MOST_STRETCHES = 25_000, 12


@dataclass(frozen=True, eq=False)
class Stretch:
    """Scaled signals whose rows after the first `lead` are scored."""

    signals: Array
    lead: int

    def free_run(self, inputs: Layout, observer: Observer, start: int) -> Array:
        """Return the outputs from row `start` on, from the state that the rows just before it show."""
        u, past = inputs.everywhere(self.signals), slice(max(start - _LEAD, 0), start + 1)
        state = observer.states(u[past], self.signals[past, len(inputs.u_names) :])[-1:]
        return observer.noisy.run(filled(u), Runs.of(np.array([start]), len(u) - start), state)[1]

    def starts(self, count: int, steps: int) -> Times:
        """Return up to `count` rows, evenly spread, from which a run of so many `steps` fits."""
        return np.unique(np.linspace(self.lead, len(self.signals) - steps, count).astype(int))

    def cut(self, count: int) -> list[tuple[Stretch, int]]:
        """Return up to `count` runs that follow each other, as stretches and their first rows."""
        edges = np.unique(np.linspace(self.lead, len(self.signals), count + 1).astype(int)).tolist()
        return [(Stretch(self.signals[:stop], start), start) for start, stop in pairwise(edges)]

    @property
    def rows(self) -> int:
        """How many rows are scored."""
        return len(self.signals) - self.lead


class _Runs(NamedTuple):
    """Stretches of each kind, with the rows that their runs start from."""

    held: list[tuple[Stretch, int]]
    peaks: list[tuple[Stretch, int]]
    short: list[tuple[Stretch, int]]
    long: list[tuple[Stretch, int]]


@dataclass(frozen=True, eq=False)
class Check:
    """The `held` rows of a table, and the `peaks` of its outputs that the fit has not seen either."""

    table: Table
    held: Mask
    peaks: tuple[Stretch, ...] = ()
    integrates: bool = False

    @cached_property
    def stretches(self) -> list[Stretch]:
        """The longest pieces without a gap in the inputs, each with the measurements just before it."""
        return self._pieces(self.held, _MOST_ROWS)[:_MOST_STRETCHES]

    @cached_property
    def y(self) -> Array:
        """The measured outputs that `free_runs` predicts."""
        outputs = self.table.channels.outputs
        return np.vstack([stretch.signals[start:, outputs] for kind in self._runs for stretch, start in kind])

    def free_runs(self, inputs: Layout, observer: Observer) -> Array:
        """Return runs to the end of each stretch, through the peaks, and through the whole record."""
        return np.vstack(
            [each.free_run(inputs, observer, start) for kind in self._runs for each, start in kind]
        )

    def error(self, predicted: Array) -> float:
        """Return the outputs' mean RMSE in their standard deviations, raised if the long runs go astray.

        A model can follow a drift with a state that slowly grows, which one block is too short to show.
        """
        usual, extreme, short, whole = self._by_kind(self.y - predicted)
        held = rms(usual)
        if self.peaks:
            held = np.sqrt((1 - _PEAK_SHARE) * held**2 + _PEAK_SHARE * rms(extreme) ** 2)
        # Every good model of an integrator has a trend, so it can only count for so much.
        held = np.minimum(np.hypot(held, _TREND_SHARE * self.trend(predicted)), _MOST_TREND * held)
        astray = _LONG_SHARE * rms(whole[: len(whole) - self._period])
        if self.integrates:  # one long run is one draw of a random walk, which a wrong model may match
            return float(np.sqrt(np.maximum(held, astray / 2) * rms(short)).mean())
        return float(np.maximum(held, astray).mean())

    def trend(self, predicted: Array) -> Array:
        """Return how far each output is from where it was, once the record's inputs have come round again."""
        half = 0 if self.integrates else self._period // 2  # an integrator does not come back
        end = predicted[len(predicted) - self._period - half :]
        return rms(end[self._period :] - end[:half])

    def luck(self, predicted: Array) -> float:
        """Return the factor by which one of several equal models may beat these free runs by chance."""
        errors = (self.y - predicted)[: min(self.stretches[0].rows, 20_000)]
        rows = sum(stretch.rows for stretch in self.stretches) / Errors(errors, errors, 0.0).redundancy
        return 1 + min(_LUCK / rows**0.5, 0.15)

    @cached_property
    def _runs(self) -> _Runs:
        """The held-out runs, from the middle too if they are few; those of the peaks; and the long ones."""
        shares = (0, 1 / 2) if len(self.stretches) < 4 else (0,)
        held = [(each, each.lead + int(share * each.rows)) for each in self.stretches for share in shares]
        whole, long = self._pieces(self.table.used, _LONG_ROWS)[0], []
        if whole.rows > max(1.5 * self.stretches[0].rows, 2 * _LEAD):
            twice = Stretch(np.vstack([whole.signals] * 2), _LEAD)
            long = [(whole, _LEAD + whole.rows // 4), (twice, _LEAD)]
        short = [piece for each in self.stretches for piece in each.cut(_PIECES)] if self.integrates else []
        return _Runs(held, [(peak, peak.lead) for peak in self.peaks], short, long)

    @property
    def _period(self) -> int:
        """The rows of one pass through the whole record, or 0 if there are no long runs."""
        return next((len(whole.signals) for whole, _ in self._runs.long), 0)

    def _by_kind(self, rows: Array) -> list[Array]:
        counts = [sum(len(each.signals) - start for each, start in kind) for kind in self._runs[:-1]]
        return np.split(rows, np.cumsum(counts))

    def _pieces(self, rows: Mask, most: int) -> list[Stretch]:
        u = self.table.columns(self.table.inputs())
        signals, driven = np.hstack([u, self.table.measured]), ~np.isnan(u.sum(axis=1))
        origins, found = np.cumsum([1, *(len(each) + 1 for each in self.table.experiments)]), []
        for start, stop in zip(*stretches(rows & driven), strict=True):
            origin = origins[np.searchsorted(origins, start, "right") - 1]
            start = max(start, origin + min(_LEAST_LEAD, (stop - origin) // 2))
            first = max(start - 100, origin)
            if not np.isnan(self.table.measured[start:stop]).all():
                found.append(Stretch(signals[first : min(stop, start + most)], int(start - first)))
        return sorted(found, key=lambda each: -each.rows)


def without_peaks(training: Table) -> tuple[Table, tuple[Stretch, ...]]:
    """Take the largest swings of the outputs out of a long record, and return the very largest apart.

    Models that agree on usual rows can differ widely beyond them, and only such rows show which to trust.
    """
    size = np.nan_to_num(np.abs(training.measured)).max(axis=1)
    signals = np.hstack([training.columns(training.inputs()), training.measured])
    near = np.convolve(size > np.quantile(size, 1 - _PEAK_ROWS), np.ones(2 * _PEAK_REACH + 1), "same") > 0
    windows = sorted(zip(*stretches(near), strict=True), key=lambda window: -size[slice(*window)].max())
    tops = (start + size[start:stop].argmax() for start, stop in windows)
    peaks = [signals[top - 100 : top + _PEAK_REACH] for top in tops if top >= 100]
    whole = [Stretch(each, 100 - _PEAK_REACH) for each in peaks if not np.isnan(each).any()]
    return training.only(~near), tuple(whole[:_PEAKS])


def is_fragile(trial: Trial, table: Table) -> bool:
    """Whether the model blows up on the training inputs played backwards, mirrored, or a little louder."""
    longest = max(table.experiments, key=len)
    signals = longest[np.arange(_STRESS_ROWS) % len(longest)]
    signals = np.vstack([1.15 * signals[::-1], -signals, 1.2 * signals])
    u, rows = filled(trial.inputs.everywhere(signals)), len(signals) // 3
    y = trial.loop.run(u, Runs.of(rows * np.arange(3), rows), trial.states[trial.rows[[0, -1, 0]]])[1]
    return bool(np.abs(y).max() > _BLOWN_UP)


def forgets(trial: Trial, table: Table) -> bool:
    """Whether runs from different states meet, on quiet inputs.

    A spare state that hardly decays does no harm on signals like the training ones, and drifts on others.
    """
    left = apart(trial, table, 2 * _STRESS_ROWS, _QUIET)[1][_STRESS_ROWS:]
    return bool((rms(left) < _MET * trial.noise.clip(1e-6)).all())


def apart(trial: Trial, table: Table, rows: int, loudness: float) -> list[Array]:
    """Return how the states and the outputs differ between two runs from different states."""
    longest = max(table.experiments, key=len)
    u = filled(trial.inputs.everywhere(loudness * longest[np.arange(rows) % len(longest)]))
    both = trial.loop.run(u, Runs.of(np.zeros(2, np.intp), rows), trial.states[trial.rows[[0, -1]]])
    return [each[:rows] - each[rows:] for each in both]
