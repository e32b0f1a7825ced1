"""Models whose sample paths are roll-outs of whole function draws."""

from abc import abstractmethod
from collections.abc import Iterator

import numpy as np

from ..core.expansion import Expansion
from ..data.lags import Times
from ..data.record import Array
from .disturbance import Disturbance
from .form import Form
from .model import Model, undriven
from .rollout import roll_out


class DrawnModel(Model):
    """A model that supplies its form, its state at a given row and draws of its function."""

    disturbance: Disturbance

    @property
    @abstractmethod
    def _dynamics(self) -> tuple[Form, Expansion]:
        """The form and the posterior mean function in its loop."""

    @abstractmethod
    def _states(
        self, signals: Array, starts: Times, count: int, random: np.random.Generator
    ) -> Iterator[Array]:
        """Yield the state at each of the consecutive `starts`, from the scaled signals before it.

        Blocks are ``(draws, starts, order)``: `count` draws, or one if `count` is 0 or the state is certain.
        A state that a gap hides is NaN.
        """

    @abstractmethod
    def _draw(self, count: int, signals: Array, random: np.random.Generator) -> Expansion:
        """Return functions from the posterior, for use near the scaled `signals`."""

    def _noise(self, count: int, length: int, random: np.random.Generator) -> Array:
        """Return draws of the form's e, ``(count, length, p)``."""
        return self.disturbance.sample(count, length, random)

    def _check_past(self, signals: Array, given: int) -> None:
        before = signals[:-1]
        if np.isnan(next(self._states(signals, np.array([len(before)]), 0, np.random.default_rng(0)))).any():
            row, channel = np.argwhere(np.isnan(before))[-1]
            row += given - len(before)
            raise ValueError(
                f"past has a gap in {self.channels.names[channel]!r} at row {row}; "
                f"the model needs its last {self.history} sample(s) whole"
            )

    def _runs(
        self, signals: Array, lead: int, steps: int, count: int, random: np.random.Generator
    ) -> tuple[Array, Array]:
        u, starts = signals[lead:, : len(self.u_names)], np.arange(lead, len(signals) - steps + 1)
        (form, g), shape = self._dynamics, (len(u), len(self.y_names))
        mean = _ahead(form, g, self._states(signals, starts, 0, random), u, np.zeros((1, *shape)), steps)[0]
        if not count:
            return mean, np.empty((0, *shape))
        visited = signals.copy()
        visited[lead:, self.channels.outputs] = mean
        g, noise = self._draw(count, visited, random), self._noise(count, len(u), random)
        return mean, _ahead(form, g, self._states(signals, starts, count, random), u, noise, steps)


def _ahead(form: Form, g: Expansion, states: Iterator[Array], u: Array, noise: Array, steps: int) -> Array:
    """Return a run from the first row, followed by the ends of the runs from each later row."""
    lost, u = undriven(u, steps), np.nan_to_num(u)
    parts, hidden = [], np.empty(0, dtype=bool)
    for block in states:
        done, starts = len(hidden), np.arange(block.shape[1])
        rows = slice(done, done + len(starts) + steps - 1)
        hidden, block = np.append(hidden, np.isnan(block[0].sum(axis=1))), np.nan_to_num(block)
        if not done:
            parts.append(roll_out(form, g, block[:, :1], starts[:1], u, noise, steps, kept=steps)[:, 0])
            block, starts = block[:, 1:], starts[1:]
        if len(starts):
            parts.append(roll_out(form, g, block, starts, u[rows], noise[:, rows], steps, kept=1)[:, :, 0])
    y = np.hstack(parts) if len(parts) > 1 else parts[0]
    origins = np.maximum(np.arange(len(u)) - steps + 1, 0)
    y[:, hidden[origins] | lost] = np.nan
    return y
