"""A robust average of loops, with bands calibrated by horizon."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...data.channels import Channels
from ...data.lags import Times
from ...data.record import Array
from ...tensors import blocks, threads_for_torch
from ..disturbance import Disturbance
from ..model import Model, undriven
from .member import Member

ENOUGH_PAST = 10

_LONGEST_PAST = 2000
_CLIP = 2.5  # a member counts as at most this many typical distances from the median


@dataclass(frozen=True, eq=False)
class Bands:
    """A path is the mean, plus `trust` times a member's deviation from it, plus noise.

    The noise has the `colour` and, at each of the `horizons`, the standard deviations `noise` ``(horizons, p)``.
    """

    trust: Array
    horizons: Array
    noise: Array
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

    @property
    def history(self) -> int:
        return min(max(-(-member.order // len(self.y_names)) for member in self.members), ENOUGH_PAST)

    @property
    def needs_outputs(self) -> bool:
        return self.history > 0

    @property
    def _memory(self) -> int:
        return _LONGEST_PAST

    def __repr__(self) -> str:
        return self.report

    def _runs(
        self, signals: Array, lead: int, steps: int, count: int, random: np.random.Generator
    ) -> tuple[Array, Array]:
        starts = np.arange(lead, len(signals) - steps + 1)
        seed = random.integers(1 << 62)  # the same draws for the first run and the later ones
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
        return mean, paths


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
    edges = np.rint(count * np.append(0, weights.cumsum() / weights.sum())).astype(int)
    means = np.empty((len(members), len(starts), kept, len(members[0].inputs.y_names)))
    deviations = np.empty((count, *means.shape[1:]))
    for number, member in enumerate(members):
        own, random = slice(edges[number], edges[number + 1]), np.random.default_rng([seed, number])
        means[number], deviations[own] = member.runs(
            signals, starts, steps, kept, own.stop - own.start, random
        )
    mean, clipped = robust_mean(means, weights, 3 * _CLIP)
    for number, each in enumerate(clipped):
        deviations[edges[number] : edges[number + 1]] += each - mean
    flat = deviations.reshape(count, mean.size)
    for cells in blocks(mean.size if count and len(members) > 1 else 0, count):
        reach = 8 * np.quantile(np.abs(flat[:: max(count // 40, 1), cells]), 0.68, axis=0, method="higher")
        flat[:, cells] = flat[:, cells].clip(-reach, reach)  # a diverging member's paths
    return mean, deviations


def robust_mean(values: Array, weights: Array, reach: float = _CLIP) -> tuple[Array, Array]:
    """Return the weighted mean over the first axis with outliers pulled in, and the values held within `reach`."""
    centre = _median(values, weights)
    # The nearest other member sets the scale where one member holds most of the weight.
    distances = np.abs(values - centre)
    scale = np.maximum(
        _median(distances, weights), np.sort(distances, axis=0)[min(1, (len(values) - 1) // 2)]
    )
    near, far = (values.clip(centre - k * scale, centre + k * scale) for k in (_CLIP, reach))
    return np.tensordot(weights / weights.sum(), near, 1), far


def _median(values: Array, weights: Array) -> Array:
    order = values.argsort(axis=0)
    middle = (weights[order].cumsum(axis=0) < 0.5 * weights.sum()).sum(axis=0, keepdims=True)
    return np.take_along_axis(values, np.take_along_axis(order, middle, axis=0), axis=0)[0]
