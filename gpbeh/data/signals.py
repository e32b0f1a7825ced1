"""Test signals for an experiment, each ``(samples, channels)`` and between `low` and `high`.

Frequencies are shares of the Nyquist frequency, 1/(2·dt).
"""

from typing import Any

import numpy as np

from ..errors import whole_number
from .record import Array

__all__ = ["chirp", "multisine", "prbs"]

_PHASE_DRAWS = 30


def prbs(
    samples: int, *, low: Any = -1.0, high: Any = 1.0, hold: int = 1, channels: int = 1, seed: int = 0
) -> Array:
    """Return a maximum-length binary sequence. Two levels cannot show a nonlinearity.

    One channel of 2ⁿ − 1 bits is a whole period, whose spectrum is exactly flat.

    Parameters
    ----------
    samples : int
    low, high : number, or one per channel
    hold : int
        Samples for each bit.
    channels : int
        They take parts of one sequence that do not overlap, so they are nearly uncorrelated.
    seed : int

    Examples
    --------
    >>> float(prbs(127).sum())
    1.0
    """
    from scipy.signal import max_len_seq

    bits = -(-whole_number("samples", samples, 1) // whole_number("hold", hold, 1))
    total = bits * whole_number("channels", channels, 1)
    register = max(total.bit_length(), 2)
    state = np.append(1, np.random.default_rng(whole_number("seed", seed)).integers(0, 2, register - 1))
    sequence = max_len_seq(register, state, total)[0].reshape(channels, bits).T
    return _between(sequence.repeat(hold, axis=0)[:samples], low, high)


def multisine(
    samples: int,
    *,
    low: Any = -1.0,
    high: Any = 1.0,
    band: tuple[float, float] = (0.0, 0.5),
    channels: int = 1,
    seed: int = 0,
) -> Array:
    """Return one period of sines of equal size, with the random phases that give the lowest peak of 30 draws.

    Parameters
    ----------
    samples, low, high, seed
        As for `prbs`.
    band : (lowest, highest)
    channels : int
        They take the band's frequencies in turn, so they are uncorrelated.
    """
    random, (first, last) = np.random.default_rng(whole_number("seed", seed)), _checked(band)
    lines = np.arange(1, (whole_number("samples", samples, 1) + 1) // 2)
    lines = lines[(first <= 2 * lines / samples) & (2 * lines / samples <= last)]
    if len(lines) < whole_number("channels", channels, 1):
        raise ValueError(
            f"{samples} samples have {len(lines)} frequencies in this band; widen it or lengthen"
        )

    def drawn(own: np.ndarray) -> Array:
        spectrum = np.zeros(samples // 2 + 1, complex)
        spectrum[own] = np.exp(2j * np.pi * random.random(len(own)))
        return np.fft.irfft(spectrum, samples)

    best = [
        min((drawn(lines[k::channels]) for _ in range(_PHASE_DRAWS)), key=np.ptp) for k in range(channels)
    ]
    waves = np.column_stack(best)
    return _between((waves - waves.min(axis=0)) / np.ptp(waves, axis=0), low, high)


def chirp(
    samples: int,
    *,
    low: float = -1.0,
    high: float = 1.0,
    band: tuple[float, float] = (0.002, 0.5),
    logarithmic: bool = True,
) -> Array:
    """Return one sine that sweeps up through the `band`, from the middle of its range.

    Parameters
    ----------
    samples, low, high, band
        As for `multisine`.
    logarithmic : bool
        Spend as long on each octave, or else on each frequency.
    """
    from scipy import signal

    first, last = _checked(band)
    if logarithmic and not first:
        raise ValueError("a logarithmic sweep cannot start at 0; raise the band, or give logarithmic=False")
    times, method = np.arange(whole_number("samples", samples, 2)), "log" if logarithmic else "linear"
    wave = signal.chirp(times, first / 2, times[-1], last / 2, method, phi=-90)
    return _between((wave[:, None] + 1) / 2, low, high)


def _checked(band: Any) -> tuple[float, float]:
    if np.shape(band) != (2,) or not 0 <= band[0] < band[1] <= 1:
        raise ValueError(f"band must be (lowest, highest), as shares of the Nyquist frequency; got {band!r}")
    return band[0], band[1]


def _between(shares: Array, low: Any, high: Any) -> Array:
    low, high = np.asarray(low, float), np.asarray(high, float)
    fits = {low.shape, high.shape} <= {(), shares.shape[1:]}
    if not (fits and (low < high).all() and np.isfinite(high - low).all()):
        raise ValueError(
            f"low must be under high, for each of {shares.shape[1]} channel(s); got {low}, {high}"
        )
    return (low * (1 - shares) + high * shares).clip(low, high)
