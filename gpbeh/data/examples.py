"""Simulated plants for trying the library."""

import numpy as np

from .record import Record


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
