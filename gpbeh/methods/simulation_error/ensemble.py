"""A robust average of loops, with bands calibrated by horizon."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from ...data.channels import Channels
from ...data.lags import Times
from ...data.record import Array
from ...dynamics.averaging import CLIP, path_edges, robust_mean, weighted_median
from ...dynamics.disturbance import Disturbance
from ...dynamics.live.stepper import Live
from ...dynamics.live.teams import LiveTeam
from ...dynamics.loop.member import Member
from ...dynamics.model import Model, undriven
from ...tensors import thread_pool, threads_for_torch
from ..fading import pieces
from .table import Table
from .update import updated

ENOUGH_PAST = 10

_LONGEST_PAST = 2000
_UNSEEN_ROWS, _UNSEEN_DRAWS, _GUESS_REACH = 1000, 40, 3.0
_RUNAWAY = 3.0


@dataclass(frozen=True, eq=False)
class Bands:
    """A path is the mean, plus `trust` times a member's deviation from it, plus noise.

    The noise has the `colour` and, at each of the `horizons`, each output's standard deviation `noise`.
    `rmse` is that of the held-out free runs behind them.
    """

    trust: Array
    horizons: Array
    noise: Array
    rmse: Array
    colour: Disturbance

    def sample(self, count: int, steps: Array, random: np.random.Generator) -> Array:
        """Return noise ``(count, rows, p)`` for rows that look so many `steps` ahead."""
        noise = self.colour.sample(count, len(steps), random)
        noise *= np.column_stack(
            [np.interp(np.log(steps), np.log(self.horizons), each) for each in self.noise.T]
        )
        return noise


@dataclass(frozen=True, eq=False, repr=False)
class Ensemble(Model):
    """A weighted set of models fitted to their simulation error; one, if its structure was asked for.

    Attributes
    ----------
    members : tuple of Member
        Weightiest first.
    weights : array
    delays : dict
        Each input's dead time in samples.
    report : str
        What was tried, what was kept and why.
    """

    channels: Channels
    members: tuple[Member, ...]
    weights: Array
    bands: Bands
    delays: dict[str, int]
    report: str

    @classmethod
    def of(cls, channels: Channels, members: Sequence[Member], weights: Array, *rest: Any) -> Ensemble:
        """Return the ensemble with its members in order."""
        order = np.argsort(-weights, kind="stable")
        return cls(channels, tuple(members[at] for at in order), weights[order], *rest)

    @property
    def history(self) -> int:
        return min(max(-(-member.order // len(self.y_names)) for member in self.members), ENOUGH_PAST)

    @property
    def held_out_rmse(self) -> Array:
        """Each output's free-run RMSE on the held-out blocks. Members were chosen there, so it flatters."""
        return self.bands.rmse * self.channels.scale[self.channels.outputs]

    @property
    def needs_outputs(self) -> bool:
        return self.history > 0

    @property
    def _memory(self) -> int:
        return _LONGEST_PAST

    @property
    def _dead_time(self) -> int:
        return max(member.inputs.history for member in self.members)

    def first_row(self, rows: int) -> int:
        # After a shorter past, the inputs that a dead time reaches back to would be guesses.
        return max(self.history, min(self._dead_time, rows // 2))

    def __repr__(self) -> str:
        return self.report

    def _updated(self, channels: Channels, signals: list[Array], forgetting: float) -> Self:
        members = self.members
        with threads_for_torch(), thread_pool() as pool:
            for piece, kept in pieces(channels, signals, forgetting, self._dead_time):
                members = tuple(
                    pool.map(partial(updated, table=Table.of(channels, piece), kept=kept), members)
                )
        note = "\n  The members have since been updated with more rows."
        return replace(self, channels=channels, members=members, report=self.report.removesuffix(note) + note)

    def _live(self, past: Array) -> Live:
        from ...dynamics.live.loops import LiveMember  # it imports numba

        if (
            len(past) < (lag := self._dead_time)
            or np.isnan(past[len(past) - lag :, : len(self.u_names)]).any()
        ):
            raise ValueError(f"past must end in {lag} samples without an input gap, to cover the dead time")
        members = [LiveMember(member, past) for member in self.members]
        return LiveTeam(members, self.weights, True, self.bands.trust**2, self.bands.noise[0] ** 2)

    def _runs(
        self, signals: Array, lead: int, steps: int, count: int, random: np.random.Generator
    ) -> tuple[Array, Array]:
        starts = np.arange(lead, len(signals) - steps + 1)
        seed = int(random.integers(1 << 62))  # the same draws for the first run and the later ones
        with threads_for_torch():
            mean, paths = (
                each[..., 0, :, :]
                for each in average(
                    self.members, self.weights, signals, starts[:1], steps, steps, count, seed
                )
            )
            if len(starts) > 1:
                later = average(self.members, self.weights, signals, starts[1:], steps, 1, count, seed)
                mean, paths = np.vstack([mean, later[0][:, 0]]), np.hstack([paths, later[1][:, :, 0]])
        mean[undriven(signals[lead:, : len(self.u_names)], steps)] = np.nan
        if count:
            paths *= self.bands.trust
            paths += self.bands.sample(count, np.arange(1, len(mean) + 1).clip(max=steps), random)
            paths += mean
            self._add_unseen_inputs(paths, mean, signals, lead, steps, random)
        return mean, paths

    def _add_unseen_inputs(
        self, paths: Array, mean: Array, signals: Array, lead: int, steps: int, random: np.random.Generator
    ) -> None:
        """Add the effect of inputs from before the first row, where a lag reaches them."""
        member, inputs = self.members[0], len(self.u_names)
        if lead >= (lag := member.inputs.history):
            return
        signals = signals[: lead + lag + min(steps, _UNSEEN_ROWS)]
        steps = min(steps, len(signals) - lead)
        starts = np.arange(lead, min(lag, len(signals) - steps) + 1)

        def run(before: Array) -> Array:
            both = np.vstack([before, signals])
            y = member.runs(both, starts + len(before), steps, steps, 0, random)[0]
            return np.vstack([y[0], y[1:, -1]])

        def drawn() -> Array:
            slow, fast = random.standard_normal(inputs), random.standard_normal((lag, inputs))
            before = np.full((lag, signals.shape[1]), np.nan)
            before[:, :inputs] = ((slow + fast) / 2**0.5).clip(-1.7, 1.7)
            return run(before)

        guessed = run(signals[:0])
        changes = np.array([drawn() for _ in range(min(len(paths), _UNSEEN_DRAWS))]) - guessed
        # Other members may guess those inputs otherwise, so take out the mean's guess while they matter.
        reach = _GUESS_REACH * changes.std(axis=0)
        changes += np.nan_to_num(guessed - mean[: len(guessed)]).clip(-reach, reach)
        for first, change in enumerate(changes):
            paths[first::_UNSEEN_DRAWS, : len(guessed)] += change


def average(
    members: Sequence[Member],
    weights: Array,
    signals: Array,
    starts: Times,
    steps: int,
    kept: int,
    count: int,
    seed: int,
) -> tuple[Array, Array]:
    """Return the robust mean of `Member.runs`, and `count` deviations from it, shared out by weight."""
    edges = path_edges(weights, count)
    means = np.empty((len(members), len(starts), kept, len(members[0].inputs.y_names)))
    deviations = np.empty((count, *means.shape[1:]))
    for number, member in enumerate(members):
        paths, random = slice(edges[number], edges[number + 1]), np.random.default_rng([seed, number])
        means[number], deviations[paths] = member.runs(
            signals, starts, steps, kept, paths.stop - paths.start, random
        )
    # A member that has run away, where another has not, has no say from there on.
    sizes = np.abs(means).max(axis=3, keepdims=True)
    lost = np.maximum.accumulate(sizes > _RUNAWAY * sizes.min(axis=0).clip(3.0), axis=2)
    shares = np.where(lost & ~lost.all(axis=0), 0.0, weights[:, None, None, None])
    shares = np.broadcast_to(shares / shares.sum(axis=0), means.shape)
    mean, apart = robust_mean(means, shares)
    if not count:
        return mean, deviations
    groups = np.split(deviations, edges[1:-1])
    sizes = np.array([np.sqrt(np.square(own).sum(axis=0) / max(len(own), 1)) for own in groups])
    # A linearisation holds only so far, and one member's may explode.
    reach = np.minimum(2 + np.abs(mean), CLIP * weighted_median(sizes, shares))
    spread = np.sqrt((shares * (np.square(apart) + np.square(np.minimum(sizes, reach)))).sum(axis=0))
    for number, own in enumerate(groups):
        own *= np.minimum(reach, sizes[number]) / sizes[number].clip(1e-300)
        own += apart[number]
        if not shares[number].all():
            white = np.random.default_rng([seed, number]).standard_normal((len(own), 1, 1, 1))
            own[:] = np.where(shares[number] > 0, own, spread * white)
    return mean, deviations
