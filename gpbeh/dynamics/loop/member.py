"""One fitted loop with its filter and its posterior."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ...data.lags import Layout, Times
from ...data.record import Array
from .bank import Bank
from .loop import Runs
from .observer import Observer, filled

_WAVES = 16


@dataclass(frozen=True, eq=False, repr=False)
class Member:
    """A member of an `Ensemble`.

    Attributes
    ----------
    label : str
        Its family and settings.
    inputs : Layout
        The lagged inputs that its loop reads.
    root : array
        Times white noise, a posterior deviation of the loop's parameters.
    amplitudes, usual, spread : (q,), (q,) and (d,) arrays
        For each output of g, the prior's standard deviation and the variance that the features miss on most
        training rows; and the standard deviation of z there.
    """

    label: str
    inputs: Layout
    observer: Observer
    root: Array
    amplitudes: Array
    usual: Array
    spread: Array

    def __repr__(self) -> str:
        return f"Member({self.label})"

    @property
    def order(self) -> int:
        """The number of states."""
        return self.observer.loop.order

    def runs(
        self, signals: Array, starts: Times, steps: int, kept: int, count: int, random: np.random.Generator
    ) -> tuple[Array, Array]:
        """Run from each of the rising `starts`, in the state that the scaled signals before it show.

        Return the last `kept` of `steps` outputs ``(runs, kept, p)``, and `count` posterior deviations from them.
        Deviations follow the run's own linearisation, so a draw cannot tip a pole at 1 into an explosion.
        """
        loop, u = self.observer.noisy, self.inputs.everywhere(signals)
        y, known = signals[: starts[-1] + 1, len(self.inputs.u_names) :], filled(u)
        waves = _Waves.of(self, random)
        white = random.standard_normal((loop.order, count))
        changes = np.vstack(
            [self.root @ random.standard_normal((self.root.shape[1], count)), waves.draw(count, random)]
        )
        mean, deviations = (
            np.empty((len(starts) * kept, loop.outputs)),
            np.empty((len(starts) * kept, loop.outputs, count)),
        )
        done = 0
        for rows, states, roots, _ in self.observer.follow(u[: len(y)], y, roots=count > 0):
            own = starts[slice(*np.searchsorted(starts, [rows.start, rows.stop]))]
            for group in np.array_split(own, len(own) * steps // 500_000 + 1):
                runs, first = Runs.of(group, steps), states[group - rows.start]
                wanted = runs.rows - group[runs.run] >= steps - kept
                if not count:
                    mean[done : (done := done + wanted.sum())] = loop.run(known, runs, first)[1][wanted]
                    continue
                moved = roots[group - rows.start] @ white
                for block, outputs, J in loop.slopes(known, runs, first, waves):
                    J, run = J[wanted[block]].clip(-1e12, 1e12), runs.run[block][wanted[block]]
                    place = slice(done, done := done + len(J))
                    mean[place] = outputs[wanted[block]]
                    by_parameters = (
                        J[:, :, loop.order : -1].reshape(len(J) * loop.outputs, len(changes)) @ changes
                    )
                    deviations[place] = (
                        by_parameters.reshape(len(J), loop.outputs, count)
                        + J[:, :, : loop.order] @ moved[run]
                    )
        shape = len(starts), kept, loop.outputs
        return mean.reshape(shape), np.nan_to_num(deviations).reshape(*shape, count).transpose(3, 0, 1, 2)


@dataclass(frozen=True, eq=False)
class _Waves:
    """More features for each output of g: fixed waves with the variance that ψ misses away from the data."""

    member: Member
    frequencies: Array
    phases: Array

    @classmethod
    def of(cls, member: Member, random: np.random.Generator) -> "_Waves":
        width = len(member.spread)
        frequencies = random.standard_normal((width, _WAVES)) / member.spread[:, None] / max(width, 1) ** 0.5
        return cls(member, frequencies, random.uniform(0, 2 * np.pi, _WAVES))

    @property
    def _bank(self) -> Bank:
        return self.member.observer.loop.bank

    @cached_property
    def links(self) -> NDArray[np.int64]:
        """The bank's links, and then one for each output's waves."""
        places = _WAVES * np.arange(len(self._bank.links))
        added = places + self._bank.whitening.shape[1], places + self._bank.size, np.full(len(places), _WAVES)
        return np.vstack([self._bank.links, np.column_stack(added)]).astype(np.int64)

    def draw(self, count: int, random: np.random.Generator) -> Array:
        sizes = self.member.amplitudes.repeat(_WAVES)[:, None] * (2 / _WAVES) ** 0.5
        return sizes * random.standard_normal((len(sizes), count))

    def __call__(self, z: Array, features: Array) -> Array:
        sizes = np.sqrt((self._bank.missed(z, features) - self.member.usual).clip(0.0))
        waves = sizes[:, :, None] * np.cos(z @ self.frequencies + self.phases)[:, None]
        return np.hstack([features, waves.reshape(len(z), -1)])
