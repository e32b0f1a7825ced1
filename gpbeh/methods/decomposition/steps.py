"""Subjects that are a function of lagged signals: its next step, and its free run under linear feedback."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg.lapack import dtbtrs

from ...data.record import Array
from ...dynamics.disturbance import companion_of
from ...dynamics.loop.observer import filled
from .regression import Regression
from .subject import SETTLED, Subject, View, spread_of

NEXT_STEP = "next step"

_FORGOTTEN = 0.1  # of a state over the record, for the feedback to have a steady state that the record shows


@dataclass(frozen=True, eq=False)
class Step(Subject):
    """A function of measured regressors. Unless it `has_solos`, which cost a pass each, they are zero."""

    trust = 0.005  # the model's kernel is among the features, so only an additive model needs its solos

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
        return self.at(self._regressors(signals), signals[self.start :, self.channels.outputs])

    def at(self, z: Array, measured: Array | float = np.nan) -> View:
        """Return the view of any regressor rows."""
        function, hidden, z = self.regression.function, np.isnan(z.sum(axis=1)), np.nan_to_num(z)
        output = np.where(hidden[:, None], np.nan, target := function(z))
        solos, still = np.zeros((len(z), len(self.columns), 1, output.shape[1])), function(self.centre[None])
        for number, own in enumerate(self.columns * self.has_solos):
            solos[:, number, 0] = function(self.alone(z, own)) - still
        measured, times = np.broadcast_to(measured, output.shape), np.arange(len(z))
        return View(output, measured, target, measured - output, z, solos, 0 * output, times, times < 0)

    def adds_up(self, z: Array) -> bool:
        """Whether, at some rows, the solos nearly add up to any output's function of the groups."""
        view = replace(self, has_solos=True).at(self._grouped(z))
        rest = view.target - view.solos[:, :, 0].sum(axis=1)
        return bool((rest.std(axis=0) <= 2 * self.trust * view.target.std(axis=0)).any())

    def _regressors(self, signals: Array) -> Array:
        return self.regression.layout.everywhere(signals)[self.start :]

    def _grouped(self, z: Array) -> Array:
        return self.alone(z, [column for own in self.columns for column in own])


@dataclass(frozen=True, eq=False)
class Filtered(Step):
    """The free run of y(t) = g(inputs) + Σ_k feedback[k − 1]·y(t − k). g is split, and each part filtered.

    The parts run on through a gap in the inputs, where the model's own run starts again.
    """

    feedback: Array

    @property
    def label(self) -> str:
        return "free run"

    def view(self, signals: Array) -> View:
        z, measured = self._regressors(signals), signals[self.start :, self.channels.outputs]
        errors = measured - self.regression.function(np.nan_to_num(z)) + 0 * z.sum(axis=1, keepdims=True)
        output = np.full_like(measured, np.nan)
        for rows, own in self.unbroken(signals, self.start):
            output[rows] = self.regression.free_runs(own[None], self.start)[0]
        view = replace(
            self.at(self._grouped(self._regressors(filled(signals))), measured), output=output, errors=errors
        )
        still = self.regression.function(self.centre[None])
        fresh, settled = view, replace(view, settled=~view.settled)
        if self._radius ** len(z) < _FORGOTTEN:
            left = [
                spread_of(output - self.through(view.target - still, each)).sum() for each in (fresh, settled)
            ]
            view = settled if left[1] < SETTLED * left[0] else fresh
        return replace(view, rest=output - self.through(view.target.copy(), view))

    def through(self, values: Array, view: View) -> Array:
        # The recursion is a banded triangular system, whatever the number of outputs.
        lags, outputs, _ = self.feedback.shape
        band = np.zeros(((lags + 1) * outputs, outputs))
        for column in range(outputs):
            band[outputs - column : len(band) - column, column] = -self.feedback[:, :, column].ravel()
        for rows in view.experiments:
            own, steady = values[rows], np.zeros(1)
            if view.settled[rows.start]:
                steady = np.linalg.solve(np.eye(outputs) - self.feedback.sum(axis=0), own[0])
                own -= own[0].copy()
            solved = dtbtrs(np.tile(band, len(own)), own.reshape(len(own) * outputs, -1), uplo="L", diag="U")
            own[:] = solved[0].reshape(own.shape) + steady
        return values

    @property
    def _radius(self) -> float:
        return min(float(np.abs(np.linalg.eigvals(companion_of(self.feedback))).max()), 1.0)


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
    feedback = np.zeros((max(layout.columns[column][1] for column in past), *2 * [len(layout.y_names)]))
    for column, slope in zip(past, slopes, strict=True):
        channel, lag = layout.columns[column]
        feedback[lag - 1, :, channel - len(layout.u_names)] = slope
    return feedback
