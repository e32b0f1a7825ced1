"""Two plants to control, and predictive control that knows their equations and their state."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numba import njit
from scipy.optimize import least_squares

import gpbeh as gb

HORIZON, MOVE_WEIGHT = 20, 0.01


@njit(cache=True)
def _tanks(x, u):
    (upper, lower), y = x, np.empty(len(u))
    for t in range(len(u)):
        y[t] = lower
        for _ in range(4):
            between, out = 0.25 * max(upper, 0.0) ** 0.5, 0.2 * max(lower, 0.0) ** 0.5
            upper, lower = upper + 0.5 * (0.13 * u[t] - between), lower + 0.5 * (between - out)
    return y, np.array([upper, lower])


@njit(cache=True)
def _hammerstein(x, u):
    (first, second), y = x, np.empty(len(u))
    for t in range(len(u)):
        y[t] = first
        flow = np.tanh(1.5 * u[t]) + 0.15 * u[t] ** 2 + 0.3 * u[t]
        first, second = 1.5 * first + second + 0.12 * flow, -0.7 * first + 0.08 * flow
    return y, np.array([first, second])


class Rig(NamedTuple):
    run: Callable
    start: np.ndarray
    bounds: tuple
    levels: tuple
    holds: tuple
    noise: float

    def steps(self, rows, random):
        return np.repeat(random.uniform(*self.bounds, rows), random.integers(*self.holds, rows))[:rows]

    def measured(self, u, random, noise=None):
        y = self.run(self.start, np.ravel(u))[0]
        return gb.Record(u, y + (self.noise if noise is None else noise) * random.standard_normal(len(y)))

    def closed_loop(self, controller, references, random, load=0.0):
        """Return the inputs, and the true and measured outputs, under a controller of past and state."""
        u = [np.mean(self.bounds)] * 50
        y, x = self.run(self.start, np.array(u))
        noise, y = self.noise * random.standard_normal(len(u) + len(references)), list(y)
        for reference in references:
            u.append(controller(gb.Record(u, y + noise[: len(y)]), x, reference))
            (now,), x = self.run(x, np.array(u[-1:]) + load)
            y.append(now)
        return np.array(u[49:]), np.array(y[50:]), (y + noise)[50:]

    def oracle(self, u_range, y_range):
        """Return the controller with gpbeh's default cost, by SciPy's bounded least squares."""
        plan = [np.full(HORIZON, np.mean(self.bounds))]

        def controller(past, x, reference):
            last = past.u[-1, 0]

            def misses(u):
                moves = MOVE_WEIGHT**0.5 * np.diff(u, prepend=last) / u_range
                return np.append((self.run(x, u)[0] - reference) / y_range, moves)

            def slopes(u):
                y = np.array([self.run(x, each)[0] for each in (u, *(u + 1e-7 * np.eye(HORIZON)))])
                moves = MOVE_WEIGHT**0.5 * (np.eye(HORIZON) - np.eye(HORIZON, k=-1)) / u_range
                return np.vstack([(y[1:] - y[0]).T / 1e-7 / y_range, moves])

            start = np.append(plan[0][1:], plan[0][-1])
            plan[0] = least_squares(misses, start, slopes, self.bounds, ftol=1e-6, gtol=1e-10).x
            return plan[0][0]

        return controller

    def response(self, level, frequencies):
        """Return the true frequency response at rest under an input `level`, by central differences."""
        x = self.run(self.start, np.full(5000, level))[1]
        pulse = 1e-5 * np.eye(1, 3000)[0]
        impulse = (self.run(x, level + pulse)[0] - self.run(x, level - pulse)[0]) / 2e-5
        return np.exp(-1j * np.outer(frequencies, np.arange(3000))) @ impulse


RIGS = {
    "two tanks": Rig(_tanks, np.array([2.0, 2.0]), (0.5, 5.0), (1.0, 6.0), (3, 25), 0.02),
    "Hammerstein": Rig(_hammerstein, np.zeros(2), (-2.0, 2.0), (-0.9, 1.9), (1, 8), 0.02),
}
