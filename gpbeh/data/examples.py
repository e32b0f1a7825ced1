"""Simulated plants for trying the library."""

import numpy as np

from .record import Record

__all__ = ["mixer", "two_tanks", "valve"]


def two_tanks(samples: int = 1500, *, noise: float = 0.02, seed: int = 0) -> Record:
    """Simulate a pump that fills one tank, which drains through a second.

    Both outflows follow Torricelli's square-root law, and the pump steps between random voltages.

    Parameters
    ----------
    samples : int
        Length of the record, sampled every 2 s.
    noise : float
        Standard deviation of the noise on the lower tank's level sensor.
    seed : int

    Examples
    --------
    >>> two_tanks(300)
    Record(300 samples, dt=2, u=[pump], y=[level])
    """
    random = np.random.default_rng(seed)
    dt, substeps = 2.0, 4
    pump = np.repeat(random.uniform(0.5, 5.0, samples), random.integers(3, 25, samples))[:samples]
    upper = lower = 2.0
    level = np.empty(samples)
    for t, voltage in enumerate(pump):
        level[t] = lower
        for _ in range(substeps):
            between, out = 0.25 * upper**0.5, 0.2 * lower**0.5
            upper += dt / substeps * (0.13 * voltage - between)
            lower += dt / substeps * (between - out)
    return Record(
        pump, level + noise * random.standard_normal(samples), dt=dt, u_names="pump", y_names="level"
    )


def valve(samples: int = 1500, *, noise: float = 0.2, seed: int = 0) -> Record:
    """Simulate a valve whose flow is cubic in its command, and which drives a resonant pressure line.

    The line is linear, with poles 0.8 ± 0.3j and −0.5, so this is a Hammerstein system.

    Parameters
    ----------
    samples : int
        Length of the record, sampled every 0.1 s.
    noise : float
        Standard deviation of the noise on the pressure sensor.
    seed : int

    Examples
    --------
    >>> valve(300)
    Record(300 samples, dt=0.1, u=[command], y=[pressure])
    """
    from scipy.signal import lfilter

    random = np.random.default_rng(seed)
    command = random.uniform(-2, 2, samples)
    flow = command + 0.5 * command**2 - 0.3 * command**3
    pressure = lfilter([0.5, 1.45, -1.785, 0.6], np.poly([0.8 + 0.3j, 0.8 - 0.3j, -0.5]).real, flow)
    pressure += noise * random.standard_normal(samples)
    return Record(command, pressure, dt=0.1, u_names="command", y_names="pressure")


def mixer(samples: int = 1000, *, noise: float = 0.1, seed: int = 0) -> Record:
    """Simulate a tank's temperature, raised by a steam valve that saturates and lowered by cold feed.

    The operator opens the steam as the feed rises, so the two inputs are correlated.

    Parameters
    ----------
    samples : int
        Length of the record, sampled every 10 s.
    noise : float
        Standard deviation of the heat that disturbs the tank at each sample, in degrees.
    seed : int

    Examples
    --------
    >>> mixer(300)
    Record(300 samples, dt=10, u=[steam, feed], y=[temperature])
    """
    from scipy.signal import lfilter

    random = np.random.default_rng(seed)
    feed, trim = (
        np.repeat(random.uniform(0, 1, samples), random.integers(2, 12, samples))[:samples] for _ in range(2)
    )
    steam = 0.5 * (feed + trim)
    heat = 4 * np.tanh(4 * steam - 2) - 3 * feed**2 + 1 + noise * random.standard_normal(samples)
    temperature = 60 + lfilter([0, 1], [1, -0.8], heat)
    return Record(
        np.column_stack([steam, feed]), temperature, dt=10, u_names=["steam", "feed"], y_names="temperature"
    )
