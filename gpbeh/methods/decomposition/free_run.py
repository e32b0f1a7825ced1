"""The free run of any model, as a subject."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...data.channels import Channels
from ...data.record import Array
from ...dynamics.laguerre import laguerre
from ...dynamics.loop.observer import filled
from .regression import FreeRuns
from .subject import SETTLED, Subject, View, spread_of

_POLES, _FILTERS = (0.5, 0.85, 0.97), 4
_LEVELS, _SETTLING = 4, 400
_LOST = 0.5  # standard deviations of the output


@dataclass(frozen=True, eq=False)
class FreeRun(Subject):
    """z holds each input and a bank of slow filters of it. `inputs` are those of each group, and then pair.

    The target and the solos start from rest, at these `outputs` and one of the `levels` of the inputs, and
    run on through gaps. The model's own run starts from the measurements, after `history` whole rows.
    """

    free_runs: FreeRuns
    inputs: list[list[int]]
    groups: int
    levels: Array
    outputs: Array
    history: int

    @classmethod
    def of(
        cls,
        channels: Channels,
        runs: FreeRuns,
        inputs: list[list[int]],
        groups: int,
        signals: Array,
        start: int,
        history: int,
    ) -> FreeRun:
        """Return the subject for these training `signals`."""
        u, y = np.hsplit(filled(signals), [len(channels.u_names)])
        width = 1 + len(_POLES) * _FILTERS
        columns = [[width * channel + at for channel in own for at in range(width)] for own in inputs]
        # The mean may be a level that the plant never saw, as between those of a binary input.
        ranks = ((np.arange(_LEVELS) + 0.5) * len(u) / _LEVELS).astype(int)
        seen = u[np.argsort(u.sum(axis=1), kind="stable")[ranks]]
        levels, centre = (
            np.vstack([u.mean(axis=0), seen])[: 1 + _LEVELS * (groups > 1)],
            np.zeros(width * u.shape[1]),
        )
        return cls(channels, columns, centre, start, runs, inputs, groups, levels, y.mean(axis=0), history)

    def view(self, signals: Array) -> View:
        measured, u = (
            signals[self.start :, self.channels.outputs],
            filled(signals[:, : len(self.channels.u_names)]),
        )
        output, times = np.full_like(measured, np.nan), np.arange(len(measured))
        for rows, own in self.unbroken(signals, self.history):
            output[rows] = self.free_runs(own[None], self.start)[0]
        starts = [
            self._responses(u, self.levels[0], [range(u.shape[1])], settled=each)[:, 0]
            for each in (False, True)
        ]
        left = [spread_of(output - each).sum() for each in starts]
        settled = bool(left[1] < SETTLED * left[0])

        solos = np.zeros((len(output), len(self.inputs), len(self.levels), output.shape[1]))
        for number, level in enumerate(self.levels):
            moving = self.inputs[: self.groups if number else None]
            solos[:, : len(moving), number] = self._responses(u, level, moving, settled=settled)
        # With every input held, a model can be far from its data, and may not find its way back.
        misses = [
            spread_of(starts[settled] - each) for each in (output, solos[:, : self.groups, 0].sum(axis=1))
        ]
        target = np.where(np.minimum(*misses) > _LOST * spread_of(output), output, starts[settled])

        first = u[0] if settled else self.levels[0]
        # A Laguerre filter's steady gain is the same at every stage.
        banks = [
            laguerre(u - first, pole, _FILTERS)
            + (first - self.levels[0])[:, None] * ((1 + pole) / (1 - pole)) ** 0.5
            for pole in _POLES
        ]
        z = np.concatenate([(u - self.levels[0])[:, :, None], *banks], 2).reshape(len(u), -1)[self.start :]
        rest, errors = output - target, measured - output
        return View(output, measured, target, errors, z, solos, rest, times, np.full(len(times), settled))

    def _responses(self, u: Array, level: Array, moving: Sequence[Sequence[int]], *, settled: bool) -> Array:
        """Return what each set of `moving` inputs adds to a run at this `level`, ``(rows, sets, p)``.

        Before the record they are at that level too, or if `settled` at their first values.
        """
        lead = self.start + _SETTLING
        held = np.tile(np.append(level, self.outputs), (len(moving) + 1, lead + len(u), 1))
        for each, inputs in zip(held[1:], map(list, moving), strict=True):
            each[:lead, inputs], each[lead:, inputs] = (u[0] if settled else level)[inputs], u[:, inputs]
        runs = self.free_runs(held, self.start)[:, lead:]
        return (runs[1:] - runs[0]).transpose(1, 0, 2)
