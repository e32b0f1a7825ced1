"""Simulated plants with the troubles of real ones. Each returns a training and a test Record."""

import numpy as np
from scipy.signal import lfilter

import gpbeh as gb


def steps(random, rows, hold, inputs=1):
    columns = [
        np.repeat(random.uniform(-1, 1, rows), random.integers(1, hold, rows))[:rows] for _ in range(inputs)
    ]
    return np.column_stack(columns)


def smooth(random, rows, pole, inputs=1):
    u = lfilter([1], np.poly([pole, pole]), random.standard_normal((rows, inputs)), axis=0)
    return u / u.std(axis=0)


def integrate(step, u, order):
    x, states = np.zeros(order), []
    for row in u:
        states.append(x)
        x = np.array(step(x, row))
    return np.array(states)


def saturation(random, rows):
    u = smooth(random, rows, 0.6)
    return u, np.clip(lfilter([0, 0.1, 0.08], [1, -1.6, 0.75], u[:, 0]), -1.0, 0.7), 0.05


def dead_zone(random, rows):
    u = steps(random, rows, 12)
    return u, lfilter([0, 0.1], [1, -1.5, 0.6], u[:, 0] - u[:, 0].clip(-0.3, 0.4)), 0.08


def friction(random, rows):
    u = smooth(random, rows, 0.85)

    def step(x, u):
        return x[0] + 0.2 * x[1], x[1] + 0.2 * (u[0] - 0.3 * x[0] - 0.3 * x[1] - 0.4 * np.tanh(8 * x[1]))

    return u, integrate(step, u, 2)[:, 0], 0.03


def hysteresis(random, rows):
    u = smooth(random, rows, 0.8)

    def step(x, u):
        play = np.clip(x[0], u[0] - 0.5, u[0] + 0.5)
        return play, 0.7 * x[1] + 0.3 * play

    return u, integrate(step, u, 2)[:, 1], 0.04


def delay(random, rows):
    u = steps(random, rows, 10)
    return u, lfilter([0] * 14 + [0.2], [1, -0.85], np.exp(u[:, 0])), 0.1


def integrator(random, rows):
    wanted, u, x, y = steps(random, rows, 60), np.zeros((rows, 1)), np.zeros(2), np.zeros(rows)
    for t in range(rows):
        y[t], u[t] = x[0], 2 * (wanted[t] - x[0]) - x[1] + 0.3 * random.normal()
        x = x + 0.1 * np.array([x[1], np.tanh(u[t, 0]) - x[1]])
    return u, y, 0.01


def resonance(random, rows):
    u = smooth(random, rows, 0.3)

    def step(x, u):
        speed = x[1] + 0.4 * (0.6 * u[0] - x[0] - 0.25 * x[1] - 0.5 * x[0] ** 3)
        return x[0] + 0.4 * speed, speed

    return u, integrate(step, u, 2)[:, 0], 0.03


def drift(random, rows):
    u = steps(random, rows, 8)
    y = lfilter([0, 0.3, 0.1], [1, -0.9, 0.25], np.tanh(2 * u[:, 0]))
    return u, y + lfilter([0.02], [1, -0.99], random.standard_normal(rows)), 0.05


def process_noise(random, rows):
    u = steps(random, rows, 6)

    def step(x, u):
        return 0.8 * np.sin(x[0]) - 0.2 * x[1] + u[0] * (1 + 0.5 * x[0]) + 0.1 * random.normal(), x[0]

    return u, integrate(step, u, 2)[:, 0], 0.01


def overflow(random, rows):
    u = 1 + 0.45 * smooth(random, rows, 0.93)

    def step(x, u):
        upper, lower = np.sqrt(x.clip(0))
        return min(x[0] + 0.1 * (max(u[0], 0) - upper), 1.6), min(x[1] + 0.08 * (upper - lower), 1.45)

    return u, integrate(step, u, 2)[:, 1], 0.02


def rectifier(random, rows):
    u = steps(random, rows, 10)
    return u, np.abs(lfilter([0, 0.03, 0.03], np.convolve([1, -1.5, 0.8], [1, -0.7]), u[:, 0])), 0.05


def coupled(random, rows):
    u = steps(random, rows, 15, 3)

    def step(x, u):
        mixed = 0.85 * x[0] + 0.3 * u[0] * (1 + 0.6 * u[1]) - 0.1 * x[1] * abs(x[1])
        return mixed, 0.7 * x[1] + 0.25 * np.tanh(x[0]) + 0.2 * x[2], 0.5 * x[2] + 0.6 * u[2]

    return u, integrate(step, u, 3)[:, :2], 0.07


def noisy_linear(random, rows):
    u = steps(random, rows, 5, 2)
    return u, lfilter([0, 1, 0.5], [1, -1.4, 0.6], u[:, 0]) + lfilter([0, 0, 1], [1, -0.9], u[:, 1]), 0.4


PLANTS = [
    saturation,
    dead_zone,
    friction,
    hysteresis,
    delay,
    integrator,
    resonance,
    drift,
    process_noise,
    overflow,
    rectifier,
    coupled,
    noisy_linear,
]


def records(plant, rows, seed):
    """Return `rows` samples to train on and 1,000 to test on, with white noise on the sensors."""
    random = np.random.default_rng([seed, PLANTS.index(plant)])
    u, y, noise = plant(random, rows + 1100)
    data = gb.Record(u, y + noise * y.std(axis=0) * random.standard_normal(y.shape))[100:]
    return data[:rows], data[rows:]
