"""One fitted loop with its filter and its posterior."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ...data.lags import Layout, Times
from ...data.record import Array
from ...tensors import blocks
from .bank import Bank
from .loop import Runs
from .observer import Observer, filled

_WAVES, _RANK = 16, 160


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

    @cached_property
    def sketch(self) -> Array:
        """The `root`; for many parameters, a fixed random sketch of it."""
        if (size := self.root.shape[1]) <= _RANK:
            return self.root
        return self.root @ np.random.default_rng(0).standard_normal((size, _RANK)) / _RANK**0.5

    def runs(
        self,
        signals: Array,
        starts: Times,
        steps: int,
        kept: int,
        count: int,
        random: np.random.Generator,
        *,
        with_state: bool = True,
    ) -> tuple[Array, Array]:
        """Run from each of the rising `starts`, in the state that the scaled signals before it show.

        Return the last `kept` of `steps` outputs ``(runs, kept, p)``, and `count` posterior deviations.
        Deviations follow the run's own linearisation, so a draw cannot tip a pole at 1 into an explosion.
        Unless `with_state`, they leave out the filter's own uncertainty.
        """
        loop, u, waves = self.observer.noisy, self.inputs.everywhere(signals), _Waves.of(self, random)
        changes = self._changes(waves, count, random)
        white = with_state * random.standard_normal((loop.order, count))
        mean = np.empty((len(starts) * kept, loop.outputs))
        deviations, known, done = np.empty((*mean.shape, count)), filled(u), 0
        for group, first, moved in self._starts(
            u, signals[:, len(self.inputs.u_names) :], starts, changes, waves, white
        ):
            for part in blocks(len(group), steps):
                runs = Runs.of(group[part], steps)
                wanted = runs.rows - group[part][runs.run] >= steps - kept
                if not count:
                    ran = loop.run(known, runs, first[part])[1][wanted]
                    mean[done : (done := done + len(ran))] = ran
                for block, outputs, J in loop.slopes(known, runs, first[part], waves) if count else []:
                    J, run = J[wanted[block], :, :-1].clip(-1e12, 1e12), runs.run[block][wanted[block]]
                    place = slice(done, done := done + len(J))
                    mean[place] = outputs[wanted[block]]
                    own = moved[part][run] if len(group) > 1 else moved
                    deviations[place] = (
                        np.tensordot(J[:, :, loop.order :], changes, 1) + J[:, :, : loop.order] @ own
                    )
        shape = len(starts), kept, loop.outputs
        return mean.reshape(shape), np.nan_to_num(deviations).reshape(*shape, count).transpose(3, 0, 1, 2)

    def deviations(self, count: int, random: np.random.Generator) -> Callable[[Array], Array]:
        """Return the map from rows of [x; u] to posterior deviations of [x⁺; y], ``(rows, n + p, count)``."""
        static, waves = replace(self.observer.noisy, order=0), _Waves.of(self, random)
        changes = self._changes(waves, count, random)

        def at(points: Array) -> Array:
            runs = Runs.of(np.zeros(1, np.intp), len(points))
            slopes = static.slopes(np.ascontiguousarray(points), runs, np.empty((1, 0)), waves)
            return np.vstack([np.tensordot(J[:, :, :-1], changes, 1) for _, _, J in slopes])

        return at

    def _changes(self, waves: _Waves, count: int, random: np.random.Generator) -> Array:
        """Draw deviations of the parameters and of the waves' weights."""
        own = self.sketch @ random.standard_normal((self.sketch.shape[1], count))
        return np.vstack([own, waves.draw(count, random)])

    def _starts(
        self, u: Array, y: Array, starts: Times, changes: Array, waves: _Waves, white: Array
    ) -> Iterator[tuple[Times, Array, Array]]:
        """Yield groups of `starts`, their states, and the deviations that go with parameter `changes`.

        A model with other parameters would have read another state from the same measurements.
        """
        loop, count, end = self.observer.noisy, changes.shape[1], starts[-1] + 1
        S, known = loop.no_slopes(waves), filled(u)
        for rows, followed in self.observer.follow(u[:end], y[:end], in_full=count > 0, past=starts[0]):
            own = starts[slice(*np.searchsorted(starts, [rows.start, rows.stop]))] - rows.start
            moved = followed.roots[own] @ white if count else np.empty((len(own), loop.order, 0))
            for block, slopes in (
                loop.filter_slopes(known[rows], followed.states, followed.gains, S, waves) if count else []
            ):
                inside = slice(*np.searchsorted(own, [block.start, block.stop]))
                moved[inside] += np.tensordot(
                    slopes[own[inside] - block.start, :, loop.order :].clip(-1e12, 1e12), changes, 1
                )
            yield own + rows.start, followed.states[own], moved


@dataclass(frozen=True, eq=False)
class _Waves:
    """More features for each output of g: fixed waves with the variance that ψ misses away from the data."""

    member: Member
    frequencies: Array
    phases: Array

    @classmethod
    def of(cls, member: Member, random: np.random.Generator) -> _Waves:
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
