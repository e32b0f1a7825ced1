"""Timed rows on an even grid."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from ..record import Array

Place = Callable[[int], str]

_JITTER = 0.05  # of a step
_HOLE = 2.5  # usual steps; resampling leaves a longer wait as a gap
_MOST_GROWTH, _ANY_LENGTH, _SLOWER_STEPS = 20, 10_000, 8
_EVEN_OUT = "give resample=True to interpolate, or time=False to take the rows as even, as for months"


def on_grid(
    values: Array, readings: list[Array], dt: float | None, resample: bool, place: Place
) -> tuple[Array, float]:
    """Return the rows at even steps, with NaN for missing samples, and that step.

    `readings` are the ways to read their times; only one may make sense.
    """
    if (unknown := np.isnan(readings[0])).any():
        raise ValueError(f"{place(int(unknown.argmax()))} has no time; give it one, or give time=False")
    if len(values) < 2:
        return values, dt or 1.0
    times = _sensible(readings, dt, place)
    if (np.diff(times) < 0).all():  # newest first
        last = len(times) - 1
        return on_grid(values[::-1], [times[::-1]], dt, resample, lambda row: place(last - row))
    if (falls := np.diff(times) < 0).any():
        raise ValueError(
            f"{place(int(falls.argmax()) + 1)}: time goes back; sort the rows, or put each experiment in "
            "its own file. To take the rows as they stand, give time=False"
        )
    try:
        samples, step = _samples(times, None if resample else dt, place)
    except ValueError:
        if not resample or times[0] == times[-1]:
            raise
        return _resampled(values, times, dt, place)
    if resample and dt and not np.isclose(dt, step, rtol=1e-6, atol=0):
        return _resampled(values, times, dt, place)
    if samples[-1] >= len(values):
        _require_room(samples[-1], times, place)
        values, known = np.full((samples[-1] + 1, values.shape[1]), np.nan), values
        values[samples] = known
    return values, dt or step


def _sensible(readings: list[Array], dt: float | None, place: Place) -> Array:
    """Return the only reading that runs one way, or else the only one with even steps of dt."""
    steps = [np.diff(times) for times in readings] if len(readings) > 1 else []
    steady = [times for times, own in zip(readings, steps, strict=False) if own.min() >= 0 or own.max() < 0]
    if len(steady) < 2:
        return (steady or readings)[0]
    even = []
    for times in steady:
        with suppress(ValueError):
            samples, step = _samples(np.sort(times), dt, place)
            if samples[-1] < _MOST_GROWTH * len(times) and (not dt or np.isclose(dt, step, rtol=_JITTER)):
                even.append((samples[-1], times))
    even.sort(key=lambda pair: pair[0])
    if len(even) == 1 or (even and 2 * even[0][0] < even[1][0]):
        return even[0][1]
    raise ValueError(
        "the times can be read in two ways; for dates give dayfirst=True or dayfirst=False, and for "
        "times such as 10:30, which may be hours or minutes, give dt= in seconds"
    )


def _samples(times: Array, dt: float | None, place: Place) -> tuple[np.ndarray, float]:
    """Return each row's sample number and the step, or say why the times are not even."""
    steps, rows = np.diff(times), np.arange(len(times))
    mean = (times[-1] - times[0]) / len(steps)
    if mean > 0 and (1 - _JITTER) * mean <= steps.min() and steps.max() <= (1 + _JITTER) * mean:
        return rows, _step(times, rows)
    unit = _last_digit(times)
    if not steps.min():
        if dt and np.ptp(times - dt * rows) < 1.001 * unit:
            return rows, dt
        raise ValueError(
            f"{place(int(steps.argmin()) + 1)}: the time is repeated. If the stamps are coarser than the "
            f"samples, give dt=; otherwise {_EVEN_OUT}"
        )
    usual = float(np.quantile(steps, 0.4, method="lower"))
    counts = np.rint(steps / usual)
    for _ in range(2):  # rounded times give only a rough first step
        single = counts == 1
        usual = steps[single].mean() if single.any() else usual
        counts = np.rint(steps / usual)
    samples = np.append(0, counts.cumsum()).astype(np.int64)
    uneven = (np.abs(steps / usual - counts) > _JITTER * np.sqrt(counts).clip(1)) | (counts == 0)
    uneven |= _is_no_gap(times, counts)
    if not uneven.any():
        # Steps of 1, 2, 1, 2 may be 1.5 rounded.
        if not _is_rounded(times, rows, unit) or (dt and np.isclose(dt, usual, rtol=1e-3)):
            return samples, _step(times, samples)
        if not dt:
            raise ValueError(
                f"the times may be rounded steps of {mean:.6g}, or steps of {usual:.6g} with samples "
                "missing; give the true one as dt="
            )
    for numbers in (rows, *([samples] if counts.min() and not _is_no_gap(times, counts).any() else [])):
        if _is_rounded(times, numbers, unit):
            return numbers, _step(times, numbers, float(np.polyfit(numbers, times - times[0], 1)[0]))
    row = int(uneven.argmax())
    raise ValueError(
        f"{place(row + 1)}: times are uneven: this step is {steps[row]:.6g} where {usual:.6g} is usual; "
        f"{_EVEN_OUT}"
    )


def _is_no_gap(times: Array, counts: Array) -> np.ndarray:
    """Mark long steps that are a change of the logging rate, or a clock's digits such as 105959, 110000."""
    long = counts > 1
    for digits in (times, 100 * times):
        hundreds, rest = np.divmod(digits.round(6), 100)
        rolls_over = (np.diff(hundreds) > 0) & (np.diff(rest) < 0)
        if long.any() and rest.max() < 60 and np.array_equal(long, rolls_over):
            return long
    if len(counts) <= _SLOWER_STEPS:
        return np.zeros_like(long)
    same = np.convolve(long[1:] & (counts[1:] == counts[:-1]), np.ones(_SLOWER_STEPS))[_SLOWER_STEPS - 1 :]
    return np.append(same == _SLOWER_STEPS, False)


def _last_digit(times: Array) -> float:
    """Return the coarsest power of ten, or a minute, to which the largest times are written."""
    top = times[np.abs(times) >= 10 ** np.floor(np.log10(np.abs(times).max() + 1e-300))]
    times = top if len(top) > _SLOWER_STEPS else times
    elapsed, noise = times - times[0], 4 * np.spacing(np.abs(times).max())
    for unit in (60.0, *10.0 ** -np.arange(13)):
        if (np.abs(elapsed - unit * np.rint(elapsed / unit)) <= noise).all():
            return float(unit)
    return 0.0


def _is_rounded(times: Array, samples: np.ndarray, unit: float) -> bool:
    """Whether the times are even ones, rounded to `unit`. One odd step is no pattern."""
    if not unit or times[-1] == times[0]:
        return False
    steps = np.rint(np.diff(times)[np.diff(samples) == 1] / unit)
    recurs = len(steps) and min((steps == steps.min()).sum(), (steps == steps.max()).sum()) >= 3
    off = times - np.polyval(np.polyfit(samples, times - times[0], 1), samples)
    return bool(recurs and steps.max() - steps.min() == 1 and np.ptp(off) <= 1.2 * unit)


def _step(times: Array, samples: np.ndarray, step: float | None = None) -> float:
    """Return the step with the fewest digits that the times allow, so that 0.1 is exactly 0.1."""
    step, trust = (step, 4) if step else (float(times[-1] - times[0]) / int(samples[-1]), 1)
    some = slice(None, None, max(len(times) // 1000, 1) | 1)
    doubt = np.ptp(times[some] - times[0] - step * samples[some]) + 4 * np.spacing(np.abs(times[some]).max())
    shorter = (float(f"{step:.{digits}g}") for digits in range(1, 16))
    return next((each for each in shorter if abs(each - step) <= doubt / samples[-1] / trust), step)


def _resampled(values: Array, times: Array, dt: float | None, place: Place) -> tuple[Array, float]:
    """Interpolate linearly, after averaging the rows that share a time."""
    distinct, group = np.unique(times - times[0], return_inverse=True)
    usual = float(np.median(np.diff(distinct)))
    step = dt or float(f"{usual:.3g}")
    _require_room(count := distinct[-1] / step + 1e-6, times, place)
    grid = step * np.arange(int(count) + 1)
    even = np.full((len(grid), values.shape[1]), np.nan)
    for out, column in zip(even.T, values.T, strict=True):
        counts = np.bincount(group, ~np.isnan(column))
        if len(known := distinct[counts > 0]) < 2:
            continue
        means = np.bincount(group, np.nan_to_num(column))[counts > 0] / counts[counts > 0]
        out[:] = np.interp(grid, known, means)
        after = np.searchsorted(known, grid).clip(1, len(known) - 1)
        before, later = grid - known[after - 1], known[after] - grid
        is_hole = before + later > _HOLE * np.median(np.diff(known))
        nearest, rounding = np.minimum(before, later), 1e-6 * step
        out[(nearest < -rounding) | (is_hole & (nearest > rounding))] = np.nan
    return even, step


def _require_room(samples: float, times: Array, place: Place) -> None:
    if samples > max(_MOST_GROWTH * len(times), _ANY_LENGTH):
        row = int(np.diff(times).argmax()) + 1
        raise ValueError(
            f"{len(times)} rows would become {samples:,.0f} samples; the longest wait ends at {place(row)}. "
            "Put each experiment in its own file, or correct the times or dt"
        )
