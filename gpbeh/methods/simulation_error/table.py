"""Experiments end to end, as the rows that a loop reads."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ...data.channels import Channels
from ...data.lags import Lags, Layout, Times
from ...data.record import Array
from ...data.stretches import stretches
from ...dynamics.loop.loop import Runs
from ...dynamics.loop.observer import Observer
from ...tensors import CPU
from ..subspace.series import Series

Mask = NDArray[np.bool_]

_LEAST_RUN = 3


@dataclass(frozen=True, eq=False)
class Table:
    """Scaled experiments with a row of NaN before each. Only the outputs of `used` rows may be fitted."""

    channels: Channels
    experiments: Sequence[Array]
    used: Mask
    _columns: dict[Layout, Array] = field(default_factory=dict)

    @classmethod
    def of(cls, channels: Channels, experiments: Sequence[Array]) -> Table:
        """Return the table that uses every row."""
        used = np.concatenate([np.arange(len(each) + 1) > 0 for each in experiments])
        return cls(channels, experiments, used)

    def __len__(self) -> int:
        return len(self.used)

    def only(self, used: Mask) -> Table:
        """Return the table that uses just those of its rows."""
        return replace(self, used=self.used & used)

    def at_most(self, rows: int) -> Table:
        """Return the table that uses about so many rows, where the inputs move."""
        return self.only(self.series(self.inputs()).telling(rows, 10)) if self.rows > 1.25 * rows else self

    @cached_property
    def rows(self) -> int:
        """How many used rows have an output."""
        return int((~np.isnan(self.y)).any(axis=1).sum())

    @cached_property
    def measured(self) -> Array:
        """The outputs of all rows."""
        names = self.channels.u_names, self.channels.y_names
        return self.columns(Layout(*names, tuple((len(names[0]) + i, 0) for i in range(len(names[1])))))

    @cached_property
    def y(self) -> Array:
        """The outputs of the used rows, and NaN elsewhere."""
        return np.where(self.used[:, None], self.measured, np.nan)

    def columns(self, layout: Layout) -> Array:
        """Return the lagged signals of all rows."""
        if layout not in self._columns:
            gap = np.full((1, len(layout)), np.nan)
            self._columns[layout] = np.vstack(
                [part for each in self.experiments for part in (gap, layout.everywhere(each))]
            )
        return self._columns[layout]

    def inputs(self, delays: Sequence[int] | int = 0) -> Layout:
        """Return the layout of one sample of each input, after its delay."""
        return Lags(0, 0, delay=delays).layout(self.channels.u_names, self.channels.y_names)

    def series(self, inputs: Layout) -> Series:
        """Return the used rows for subspace identification, in their places."""
        return Series.of(
            [np.hstack([np.where(self.used[:, None], self.columns(inputs), np.nan), self.y])],
            len(inputs),
            CPU,
        )

    def spans(self, inputs: Layout) -> tuple[Times, Times]:
        """Return the start and length of each stretch of used rows that have all `inputs`."""
        starts, stops = stretches(self.used & ~np.isnan(self.columns(inputs)).any(axis=1))
        return starts[stops - starts >= _LEAST_RUN], (stops - starts)[stops - starts >= _LEAST_RUN]

    def filtered(self, observer: Observer, inputs: Layout, rows: Times) -> Array:
        """Return the loop's states at some rising `rows` of the spans, from its filter."""
        states, u = np.full((len(rows), observer.loop.order), np.nan), self.columns(inputs)
        for first, length in zip(*self.spans(inputs), strict=True):
            if (wanted := (first <= rows) & (rows < first + length)).any():
                own = slice(first, min(rows[wanted][-1] + 30, first + length))
                states[wanted] = observer.states(u[own], self.y[own])[rows[wanted] - first, : states.shape[1]]
        return states

    def runs(self, inputs: Layout, horizon: int) -> tuple[Runs, Times]:
        """Cut the spans evenly into runs of at most about `horizon` rows. Return them and their starts."""
        first, lengths = self.spans(inputs)
        counts = np.maximum((lengths + 0.75 * horizon) // horizon, 1).astype(int)
        pieces = Runs.of(np.zeros_like(first), counts)
        begin, end = ((pieces.rows + k) * lengths[pieces.run] // counts[pieces.run] for k in (0, 1))
        return Runs.of(first[pieces.run] + begin, end - begin), first[pieces.run] + begin
