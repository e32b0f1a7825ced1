"""Bands from the errors of runs of several lengths."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from ...data.lags import Times
from ...data.record import Array
from ...dynamics.disturbance import Disturbance
from ...dynamics.loop.member import Member
from ...dynamics.scores import normal_crps
from .checks import Check
from .ensemble import Bands, average
from .table import Mask
from .trial import LEAST_NOISE, rms

_LEVEL, _PATHS = 0.9, 48
# Held-out rows seldom leave the data or run for long, which is where the members' spread is needed most.
_TRUSTS = (0.4, 0.55, 0.75, 1.0, 1.4, 2.0)
_LEAST_NOISE_SHARE = 0.7  # of the variance; the spread shrinks with more rows, and the errors hardly do
_FILTERED_ROWS = 1500
_PULSE, _WIDEST_WALK = 0.3, 3.0  # in standard deviations of the signals


@dataclass(frozen=True, eq=False)
class Outcomes:
    """Errors, the variance that the members expected, and how many steps ahead, one row for each prediction.

    `free` holds the errors of whole free runs, and `remembers` whether each output never forgets an error.
    """

    errors: Array
    variances: Array
    steps: Array
    free: list[Array]
    remembers: Mask


def outcomes(members: Sequence[Member], weights: Array, check: Check, luck: float) -> Outcomes:
    """Run an average from many rows for a few steps, and from a few rows for many.

    The members were chosen on these rows, so new errors will be larger by about their `luck`.
    """
    errors, variances, ahead, free = [], [], [], []
    for stretch in check.stretches:
        for count, steps in ((60, 8), (12, 80), (3, stretch.rows // 2), (1, stretch.rows)):
            if not (steps := min(steps, stretch.rows)) > 0:
                continue
            starts = stretch.starts(-(-count // len(check.stretches)), steps)
            if steps <= 80:
                starts = (
                    stretch.lead + (starts - stretch.lead) * min(_FILTERED_ROWS, stretch.rows) // stretch.rows
                )
            mean, deviations = average(members, weights, stretch.signals, starts, steps, steps, _PATHS, 0)
            y = stretch.signals[starts[:, None] + np.arange(steps), check.table.channels.outputs]
            errors.append(np.concatenate(y - mean))
            variances.append(np.concatenate(np.square(deviations).mean(axis=0)))
            ahead.append(np.tile(np.arange(1, steps + 1), len(starts)))
        free.append(errors[-1])
    return Outcomes(
        luck * np.vstack(errors),
        np.vstack(variances),
        np.concatenate(ahead),
        free,
        _remembers(members, weights, check),
    )


def _remembers(members: Sequence[Member], weights: Array, check: Check) -> Mask:
    """Whether half of the response to a pulse of the inputs is left after a long run, as in an integrator."""
    stretch, runs = check.stretches[0], []
    for pulse in (0.0, _PULSE):
        signals = stretch.signals.copy()
        signals[stretch.lead, : len(check.table.channels.u_names)] += pulse
        start = np.array([stretch.lead])
        runs.append(average(members, weights, signals, start, stretch.rows, stretch.rows, 0, 0)[0][0])
    response = np.abs(runs[1] - runs[0])
    return np.asarray(response[-1] > response.max(axis=0) / 2)


def calibrated(found: Sequence[Outcomes], rows: int) -> Bands:
    """Return bands that cover at least 90% of the errors at each horizon, and among those the sharpest."""
    errors, variances, steps = (
        np.concatenate([getattr(each, name) for each in found]) for name in ("errors", "variances", "steps")
    )
    # Long runs are few, so the last group takes in all but their first eighth.
    edges = [edge for edge in (1, 2, 3, 5, 9, *(9 * 3 ** np.arange(1, 9))) if edge <= max(steps.max() / 8, 1)]
    groups = np.searchsorted(edges, steps, "right") - 1
    horizons = np.sqrt(np.multiply(edges, [*np.subtract(edges[1:], 1), 2 * edges[-1]]))
    horizons = np.append(horizons, horizons[-1] * 2.0 ** np.arange(1, 21))
    mean_steps = np.bincount(groups, steps) / np.bincount(groups)
    trusts, noises, remembers = [], [], np.mean([each.remembers for each in found], axis=0) >= 0.5
    for error, variance, wanders in zip(errors.T, variances.T, remembers, strict=True):
        seen = ~np.isnan(error)
        options = [
            _with_trust(trust, error[seen], variance[seen], groups[seen], len(edges))
            for trust in _TRUSTS
            if seen.any()
        ]
        _, trust, noise = min(options, key=lambda option: option[0], default=(0.0, 1.0, np.ones(len(edges))))
        walk = _walk(noise, mean_steps, horizons, rows)
        trusts.append(trust)
        noises.append(np.maximum(np.pad(noise, (0, len(horizons) - len(noise)), "edge"), wanders * walk))
    gap = np.full((50, errors.shape[1]), np.nan)
    free = np.vstack([part for each in found for run in each.free for part in (run.clip(-10, 10), gap)])
    return Bands(
        np.array(trusts),
        horizons,
        np.transpose(noises),
        np.where(np.isnan(free).all(axis=0), 1.0, rms(free)),
        Disturbance.like(free, np.ones(errors.shape[1])),
    )


def _walk(noise: Array, steps: Array, horizons: Array, rows: int) -> Array:
    """Return the size at the `horizons` of a random walk as fast as the last two groups of `noise` grow.

    A fit to so many `rows` also takes the walk's own trend there for the plant's.
    """
    rates = (np.square(noise) - noise[0] ** 2) / steps
    # The last group has few runs and flatters, but where it has all but stopped growing there is no walk.
    rate = min(rates[-2:].max(), 3 * rates[-1])
    size = np.sqrt(noise[0] ** 2 + rate * (horizons - 1) * (1 + horizons / rows))
    return size.clip(max=_WIDEST_WALK) * (horizons >= steps[-2:][0])


def _with_trust(
    trust: float, error: Array, variance: Array, groups: Times, count: int
) -> tuple[float, float, Array]:
    noise: Array = np.ones(count)
    for group in np.unique(groups):
        own = groups == group
        needed = np.square(error[own] / ndtri((1 + _LEVEL) / 2))
        noise[group] = np.sqrt(
            max(
                np.quantile(needed - trust**2 * variance[own], _LEVEL),
                _LEAST_NOISE_SHARE * np.quantile(needed, _LEVEL),
                LEAST_NOISE**2,
            )
        )
    noise = np.maximum.accumulate(noise)
    crps = normal_crps(error, np.zeros_like(error), np.sqrt(trust**2 * variance + noise[groups] ** 2))
    return float(crps.mean()), trust, noise
