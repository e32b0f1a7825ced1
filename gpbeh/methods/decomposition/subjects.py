"""What is split: a model's next step, that step behind linear feedback, or any free run.

Each subject turns scaled signals into a `View`. A group's *solo* is the model's response to that group alone,
with the others held still. Where a model is additive, the solos are the contributions.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np
from scipy.linalg.lapack import dtbtrs

from ...data.channels import Channels
from ...data.lags import Times
from ...data.record import Array
from ..simulation_error.branches import laguerre
from ..subspace.series import stretches
from .regression import FreeRuns, Regression

NEXT_STEP = "next step"
TRUSTED = 0.1  # the most that solos may leave and still be built on, in standard deviations

_POLES, _FILTERS = (0.5, 0.85, 0.97), 4
_LEVELS, _SETTLING, _LOST = 4, 200, 0.25


@dataclass(frozen=True, eq=False)
class View:
    """Rows as a subject sees them, in scaled units, with NaN where a gap hides them.

    Attributes
    ----------
    output, measured : (rows, p) arrays
        The model's, and the plant's.
    target, errors : (rows, p) arrays
        What is regressed on the columns `z`, and how far the measurements put it off.
    solos : (rows, groups, levels, p) array
        With the other groups at their means first, and then perhaps at other levels.
    rest : (rows, p) array
        The output less the target's part in it: the response to the first state, and a constant.
    times : (rows,) array
        Each row's number in its record.
    """

    output: Array
    measured: Array
    target: Array
    errors: Array
    z: Array
    solos: Array
    rest: Array
    times: Times

    @cached_property
    def known(self) -> Times:
        """The rows that no gap hides."""
        return np.flatnonzero(~np.isnan(self.output).any(axis=1))

    @cached_property
    def runs(self) -> list[slice]:
        """The known rows, cut at gaps and between experiments."""
        cuts = np.flatnonzero((np.diff(self.known) != 1) | (np.diff(self.times[self.known]) != 1)) + 1
        return [slice(own[0], own[-1] + 1) for own in np.split(self.known, cuts) if len(own)]


@dataclass(frozen=True, eq=False)
class Subject(ABC):
    """`columns` lists those of z for each group, and then for each pair. They rest at `centre`.

    Rows begin at `start`.
    """

    channels: Channels
    columns: list[list[int]]
    centre: Array
    start: int

    @property
    def label(self) -> str:
        """Which output of the model this is, in words."""
        return "free run"

    @abstractmethod
    def view(self, signals: Array) -> View:
        """Return the rows ``signals[start:]``."""

    def views(self, experiments: list[Array], least: int) -> View:
        """Return the views of experiments one after another, if they know at `least` so many rows."""
        views = [self.view(each) for each in experiments if len(each) > self.start]
        if (count := sum(len(view.known) for view in views)) < least:
            raise ValueError(
                f"too few rows: the model's output is known at {count}, under the {least} needed; a run "
                f"starts after {self.start} sample(s) without a gap, and with feedback needs their outputs"
            )
        return View(*(np.concatenate([getattr(view, each.name) for view in views]) for each in fields(View)))

    @property
    def ages(self) -> Array:
        """How far back each column of z looks, as a share of the longest window."""
        return np.zeros(len(self.centre))

    def through(self, values: Array, runs: list[slice]) -> Array:
        """Return what parts of the target, ``(rows, p, …)``, add to the output. It may overwrite them."""
        return values

    def alone(self, z: Array, columns: list[int]) -> Array:
        """Return `z` with all but some `columns` at rest."""
        return np.where(np.isin(np.arange(len(self.centre)), columns), z, self.centre)


@dataclass(frozen=True, eq=False)
class Step(Subject):
    """A function of measured regressors. Unless it `has_solos`, which cost a pass each, they are zero."""

    regression: Regression
    has_solos: bool

    @property
    def label(self) -> str:
        return NEXT_STEP if self.regression.layout.has_outputs else "output"

    @property
    def ages(self) -> Array:
        ages = np.array(self.regression.layout.ages)
        return ages / max(ages.max(), 4)

    def view(self, signals: Array) -> View:
        return self.at(self.regression.layout.everywhere(signals)[self.start :], self._measured(signals))

    def at(self, z: Array, measured: Array) -> View:
        """Return the view of any regressor rows."""
        function, hidden, filled = self.regression.function, np.isnan(z.sum(axis=1)), np.nan_to_num(z)
        output = np.where(hidden[:, None], np.nan, function(filled))
        solos, still = np.zeros((len(z), len(self.columns), 1, output.shape[1])), function(self.centre[None])
        for number, own in enumerate(self.columns * self.has_solos):
            solos[:, number, 0] = function(self.alone(filled, own)) - still
        return View(
            output, measured, output, measured - output, z, solos, np.zeros_like(output), np.arange(len(z))
        )

    def adds_up(self, z: Array) -> bool:
        """Whether, at some rows, the solos nearly add up to any output's function of the groups."""
        z = self._grouped(z)
        view = replace(self, has_solos=True).at(z, z[:, :1])
        rest = view.target - view.solos[:, :, 0].sum(axis=1)
        return bool((rest.std(axis=0) <= 2 * TRUSTED * view.target.std(axis=0)).any())

    def _grouped(self, z: Array) -> Array:
        return self.alone(z, [column for own in self.columns for column in own])

    def _measured(self, signals: Array) -> Array:
        return signals[self.start :, self.channels.outputs]


@dataclass(frozen=True, eq=False)
class Filtered(Step):
    """The free run of y(t) = g(inputs) + Σ_k feedback[k − 1]·y(t − k). g is split, and each part filtered."""

    feedback: Array

    @property
    def label(self) -> str:
        return "free run"

    def view(self, signals: Array) -> View:
        z, measured = self.regression.layout.everywhere(signals)[self.start :], self._measured(signals)
        step = self.at(self._grouped(z), measured)
        errors, output = measured - self.regression.function(np.nan_to_num(z)), np.full_like(measured, np.nan)
        errors[np.isnan(z).any(axis=1)] = np.nan
        for rows in (runs := _runs(signals, self.channels, self.start, self.start)):
            output[rows] = self.regression.free_runs(
                signals[None, rows.start : rows.stop + self.start], self.start
            )
        rest = output - self.through(step.target.copy(), runs)
        return replace(step, output=output, errors=errors, rest=rest)

    def through(self, values: Array, runs: list[slice]) -> Array:
        # The recursion is a banded triangular system, whatever the number of outputs.
        lags, outputs, _ = self.feedback.shape
        band = np.zeros(((lags + 1) * outputs, outputs))
        for column in range(outputs):
            band[outputs - column : len(band) - column, column] = -self.feedback[:, :, column].ravel()
        for rows in runs:
            own, count = values[rows], rows.stop - rows.start
            solved = dtbtrs(np.tile(band, count), own.reshape(count * outputs, -1), uplo="L", diag="U")[0]
            own[:] = solved.reshape(own.shape)
        return values


@dataclass(frozen=True, eq=False)
class FreeRun(Subject):
    """The free run of any model. z holds each input and a bank of slow filters of it.

    The target and the solos start from rest, with the inputs at one of the `levels` and these `outputs`. The
    model's own run starts from the measurements, after `history` whole rows.
    """

    free_runs: FreeRuns
    inputs: list[list[int]]
    levels: Array
    outputs: Array
    history: int

    @classmethod
    def of(
        cls,
        channels: Channels,
        runs: FreeRuns,
        inputs: list[list[int]],
        signals: Array,
        start: int,
        history: int,
    ) -> "FreeRun":
        """Return the subject for groups of `inputs`, on these training `signals`."""
        u, y = np.hsplit(signals, [len(channels.u_names)])
        y = np.nansum(y, axis=0) / (~np.isnan(y)).sum(axis=0).clip(1)
        u, width = u[~np.isnan(u).any(axis=1)], 1 + len(_POLES) * _FILTERS
        columns = [[width * channel + at for channel in own for at in range(width)] for own in inputs]
        # The mean may be a level that the plant never saw, as between those of a binary input.
        ranks = ((np.arange(_LEVELS) + 0.5) * len(u) / _LEVELS).astype(int)
        seen = u[np.argsort(u.sum(axis=1), kind="stable")[ranks]]
        levels = np.vstack([u.mean(axis=0), seen])[: 1 + _LEVELS * (len(inputs) > 1)]
        return cls(channels, columns, np.zeros(width * u.shape[1]), start, runs, inputs, levels, y, history)

    def view(self, signals: Array) -> View:
        measured, count = signals[self.start :, self.channels.outputs], len(self.channels.u_names)
        output, target, z = (
            np.full((len(measured), n), np.nan) for n in (*[measured.shape[1]] * 2, len(self.centre))
        )
        solos = np.full((len(measured), len(self.inputs), len(self.levels), measured.shape[1]), np.nan)
        for rows in _runs(signals, self.channels, self.start, self.history):
            own = signals[rows.start : rows.stop + self.start]
            output[rows] = self.free_runs(own[None], self.start)[0]
            for number, level in enumerate(self.levels):
                moving = [[], *self.inputs, *[range(count)] * (not number)]
                runs = self._from_rest(own, level, moving)
                solos[rows, :, number] = (runs[1 : len(self.inputs) + 1] - runs[0]).transpose(1, 0, 2)
                target[rows] = target[rows] if number else runs[-1] - runs[0]
            # With every input held, a model can be far from its data, and may not find its way back.
            misses = target[rows] - output[rows], target[rows] - solos[rows, :, 0].sum(axis=1)
            is_lost = np.minimum(*(each.var(axis=0) for each in misses)) > _LOST * output[rows].var(axis=0)
            target[rows] = np.where(is_lost, output[rows], target[rows])
            u = own[:, :count] - self.levels[0]
            banks = [u[:, :, None], *(laguerre(u, pole, _FILTERS) for pole in _POLES)]
            z[rows] = np.concatenate(banks, 2).reshape(len(u), -1)[self.start :]
        return View(output, measured, target, measured - output, z, solos, output - target, np.arange(len(z)))

    def _from_rest(self, signals: Array, level: Array, moving: list[Sequence[int]]) -> Array:
        """Return a run for each set of `moving` inputs, after all have been at this `level` for a while."""
        lead = self.start + _SETTLING
        held = np.tile(np.append(level, self.outputs), (len(moving), lead + len(signals), 1))
        for each, inputs in zip(held, map(list, moving), strict=True):
            each[lead:, inputs] = signals[:, inputs]
        return self.free_runs(held, self.start)[:, lead:]


def linear_feedback(regression: Regression, z: Array) -> Array | None:
    """Return the matrices of past outputs, if the function is linear in those at the rows `z`."""
    layout, function = regression.layout, regression.function
    past = [column for column in range(len(layout)) if not layout.is_input(column)]
    steps = np.eye(len(layout))[past] * z.std(axis=0).clip(1e-12)
    slopes = (function(z[0] + steps) - function(z[:1])) / steps.sum(axis=1)[:, None]
    moved = z.copy()
    moved[:, past] = z[::-1, past]
    change = (values := function(z)) - function(moved)
    if np.abs(change - (z - moved)[:, past] @ slopes).max() > 1e-8 * np.abs(values).max():
        return None
    feedback = np.zeros((layout.history, *2 * [len(layout.y_names)]))
    for column, slope in zip(past, slopes, strict=True):
        channel, lag = layout.columns[column]
        feedback[lag - 1, :, channel - len(layout.u_names)] = slope
    return feedback


def _runs(signals: Array, channels: Channels, start: int, history: int) -> list[slice]:
    """Return the rows of ``signals[start:]`` that free runs cover. A gap in the inputs ends one."""
    gaps, found = np.append(0, np.isnan(signals).any(axis=1).cumsum()), []
    for first, stop in zip(
        *stretches(~np.isnan(signals[:, : len(channels.u_names)].sum(axis=1))), strict=True
    ):
        times = np.arange(first + start, stop)
        whole = times[gaps[times] == gaps[times - history]]
        found += [slice(int(time) - start, int(stop) - start) for time in whole[:1]]
    return found
