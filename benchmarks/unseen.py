"""Simulated plants kept out of development, to confirm the automatic fit on records it was not tuned on.

python benchmarks/unseen.py FOLDER [SEED] writes FOLDER/tidy/NAME.csv, headed split,record,u1…,y1….
Each plant returns its inputs, its outputs before sensor noise, and the deviation of that noise.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import optimize, signal

WARMUP = 200  # rows simulated and dropped, so that no record starts at rest


def steps(rng, n, low, high, hold):
    """Return random levels, each held for a third of `hold` to twice `hold` samples."""
    return np.repeat(rng.uniform(low, high, n), rng.integers(hold // 3, 2 * hold + 1, n))[:n]


def noise(rng, n, band):
    """Return unit-variance Gaussian noise below `band` times the Nyquist frequency."""
    x = signal.sosfilt(signal.butter(4, band, output="sos"), rng.standard_normal(n + 2000))[2000:]
    return x / x.std()


def integrate(rate, x, dt, *inputs, substeps=4):
    """Return the sampled states of dx/dt = rate(*x, *inputs), one to a row, by RK4 with held inputs."""
    x, h, states = np.array(x, float), dt / substeps, []
    for u in np.column_stack(inputs).tolist():
        states.append(x)
        for _ in range(substeps):
            k = [np.array(rate(*x.tolist(), *u))]
            for ahead in (h / 2, h / 2, h):
                k.append(np.array(rate(*(x + ahead * k[-1]).tolist(), *u)))
            x = x + h / 6 * (k[0] + 2 * k[1] + 2 * k[2] + k[3])
    return np.transpose(states)


def jacketed_reactor(rng, n):
    def rate(c, t, jacket, coolant, feed):
        reaction = c * np.exp(6000 * (1 / 350 - 1 / t))
        cooling = 2 * (t - jacket)
        return feed - c - reaction, 345 - t + 90 * reaction - cooling, cooling + coolant * (300 - jacket)

    u = steps(rng, n, 1.2, 5, 20)
    c, t, _ = integrate(rate, [0.5, 350, 325], 0.15, u, 1 + 0.01 * noise(rng, n, 0.1))
    return [u], [c, t], [0.005, 0.2]


def neutraliser(rng, n):
    def rate(charge, carbonate, base, acid):
        flow = acid + base + 1.5
        return (3 * acid - 3 * base - 45 - flow * charge) / 2900, (45 - flow * carbonate) / 2900

    def balance(ph, charge, carbonate):
        first, second = 10 ** (6.35 - ph), 10 ** (ph - 10.25)
        water = 1e3 * (10 ** (ph - 14) - 10**-ph)
        return charge + water + carbonate * (1 + 2 * second) / (1 + first + second)

    u = steps(rng, n, 4, 20, 12)
    x = integrate(rate, [-0.5, 1.4], 15, u, 16.6 + 0.1 * noise(rng, n, 0.1))
    ph = [optimize.brentq(balance, 0, 14, args=tuple(state)) for state in x.T]
    return [u], [signal.lfilter([0.6], [1, -0.4], ph)], [0.03]


def drifting_kiln(rng, n):
    def rate(coil, load, probe, volts, room):
        radiated = 1.5e-9 * (coil**4 - load**4)
        loss = 2 * (load - room)
        return (volts**2 / 40 - radiated) / 300, (radiated - loss) / 1500, (load - probe) / 45

    u = steps(rng, n, 60, 230, 25)
    x = integrate(rate, [850, 600, 600], 30, u, 295 + 12 * noise(rng, n, 0.003))
    return [u], [x[2] - 273.15], [0.8]


def belt_drive(rng, n):
    def rate(motor, twist, load, volts, torque):
        belt = 1.5 * twist + 0.002 * (motor - load)
        drive = 0.1 * (np.clip(volts, -10, 10) - 0.1 * motor) / 1.2 - 0.08 * np.tanh(motor / 2)
        return (drive - belt) / 1e-3, motor - load, (belt - 4e-5 * load * abs(load) - torque) / 2e-3

    u = steps(rng, n, -11, 11, 15) + noise(rng, n, 0.4)
    return [u], [integrate(rate, [0, 0, 0], 0.02, u, 0.01 * noise(rng, n, 0.2))[2]], [0.5]


def four_tanks(rng, n):
    def rate(a, b, c, d, left, right, spill):
        qa, qb, qc, qd = 3 * np.sqrt(np.maximum([a, b, c, d], 0))
        return 1.3 * left + qc - qa + spill, 1.1 * right + qd - qb, 2 * right - qc, 1.9 * left - qd

    u = [steps(rng, n, 1, 5, 25), steps(rng, n, 1, 5, 30)]
    return u, integrate(rate, [10, 10, 4, 4], 0.25, *u, 0.15 * noise(rng, n, 0.05))[:2], [0.1, 0.1]


def hysteretic_mount(rng, n):
    def rate(x, v, z, force):
        return v, force - 0.1 * v - 0.35 * x - 0.65 * z, v - 0.7 * abs(v) * z - 0.3 * v * abs(z)

    u = 0.45 * noise(rng, n, 0.2)
    return [u], [integrate(rate, [0, 0, 0], 0.4, u + 0.008 * noise(rng, n, 0.5))[0]], [0.015]


def hydraulic_ram(rng, n):
    def rate(x, v, pressure, spool, command, load):
        opening = spool - np.clip(spool, -0.05, 0.05)
        flow = opening * np.sqrt(max(1 - np.sign(opening) * pressure, 0))
        return 200 * v, 120 * (pressure - load) - 15 * v, 20 * (flow - v), 50 * (command - spool)

    u = 4 * np.diff(noise(rng, n + 1, 0.03)) + steps(rng, n, -0.2, 0.2, 4)
    return [u], [integrate(rate, [0, 0, 0, 0], 0.02, u, 0.02 * noise(rng, n, 0.1))[0]], [0.2]


def delayed_blender(rng, n):
    def rate(stem, mixed, probe, command, cold):
        hot = 3 * 25 ** (stem - 1)
        return (command - stem) / 2, (hot * (80 - mixed) + cold * (15 - mixed)) / 18, (mixed - probe) / 3

    u = steps(rng, n, 0.2, 0.95, 22)
    x = integrate(rate, [0.5, 35, 35], 1, np.roll(u, 13), 1 + 0.03 * noise(rng, n, 0.05))
    return [u], [x[2]], [0.2]


def binary_column(rng, n):
    def rate(*args):
        x, (reflux, boilup, feed, share) = np.array(args[:9]), args[9:]
        rising = boilup * 2.4 * x[:-1] / (1 + 1.4 * x[:-1])
        net = rising - (reflux + feed * (np.arange(8) < 4)) * x[1:]
        change = np.r_[-(reflux + feed - boilup) * x[0], net] - np.r_[net, (boilup - reflux) * x[8]]
        change[4] += feed * share
        return change / np.r_[4, np.ones(7), 4]

    u = [steps(rng, n, 1.85, 2.15, 30), steps(rng, n, 2.35, 2.65, 35), 1 + 0.05 * noise(rng, n, 0.05)]
    x = integrate(rate, np.linspace(0.1, 0.9, 9), 1, *u, 0.5 + 0.01 * noise(rng, n, 0.05), substeps=8)
    return u, [x[8], x[0]], [0.002, 0.002]


def fermenter(rng, n):
    def rate(cells, sugar, dilution, feed, vigour):
        growth = vigour * cells * sugar / (1.2 + sugar + sugar**2 / 22)
        return growth - dilution * cells, dilution * (feed - sugar) - growth / 0.4

    u = [steps(rng, n, 0.08, 0.3, 15), steps(rng, n, 10, 22, 20)]
    return u, integrate(rate, [6, 1], 0.75, *u, 0.48 + 0.01 * noise(rng, n, 0.1), substeps=12)[:1], [0.05]


def long_oscillator(rng, n):
    def rate(x, v, force):
        return v, force - 0.06 * v - 0.02 * v * abs(v) - x - 0.08 * x**2 - 0.25 * x**3

    # Limiting the peaks lets the test's last stretch exceed training by 15% in both peak and RMS.
    u = 0.3 * np.tanh(noise(rng, n, 0.35) / 1.5)
    u[-15_000:] *= np.minimum(np.linspace(0.1, 1.3, 15_000), 1.15)
    return [u], integrate(rate, [0, 0], 0.6, u + 2e-4 * noise(rng, n, 0.5), substeps=3)[:1], [5e-4]


def long_loudspeaker(rng, n):
    def rate(current, x, v, volts):
        coupling = 1 / (1 + 0.25 * (x - 0.15) ** 2)
        force = coupling * current - 0.3 * v - x * (1 + 0.15 * x + 0.2 * x**2)
        return (volts - current - 0.8 * coupling * v) / (0.4 - 0.08 * np.tanh(x)), v, force

    u = noise(rng, n, 0.3)
    return [u], [integrate(rate, [0, 0, 0], 0.35, u + 1e-3 * noise(rng, n, 0.5), substeps=2)[1]], [1e-3]


PLANTS = {  # training and test rows
    jacketed_reactor: (1500, 750),
    neutraliser: (1200, 800),
    drifting_kiln: (2000, 1000),
    belt_drive: (800, 600),
    four_tanks: (1000, 700),
    hysteretic_mount: (3000, 1000),
    hydraulic_ram: (1500, 600),
    delayed_blender: (600, 500),
    binary_column: (2400, 800),
    fermenter: (400, 500),
    long_oscillator: (40_000, 15_000),
    long_loudspeaker: (40_000, 15_000),
}

if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    folder = Path(sys.argv[1]) / "tidy"
    folder.mkdir(parents=True, exist_ok=True)
    for seed, (plant, (train, test)) in enumerate(PLANTS.items(), int([*sys.argv, 7100][2])):
        rng = np.random.default_rng(seed)
        inputs, outputs, deviations = plant(rng, WARMUP + train + test)
        columns = {"split": ["train"] * train + ["test"] * test, "record": 1}
        columns |= {f"u{i}": u[WARMUP:] for i, u in enumerate(inputs, 1)}
        for i, (y, deviation) in enumerate(zip(outputs, deviations, strict=True), 1):
            columns[f"y{i}"] = rng.normal(y[WARMUP:], deviation)
        pd.DataFrame(columns).to_csv(folder / f"{plant.__name__}.csv", index=False, float_format="%.7g")
