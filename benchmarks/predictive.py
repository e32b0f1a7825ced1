"""Predictive control, linearisation and experiment design on simulated plants.

Usage: python benchmarks/predictive.py control | linearisation | design [SEEDS]
"""

import sys
import time
import warnings
from itertools import product

import numpy as np
from loops import HORIZON, MOVE_WEIGHT, RIGS

import gpbeh as gb

ROWS, LEVELS, HOLD, FIRST_SEED = 600, 6, 30, 20


def training(rig, seed, rows=ROWS, noise=None):
    random = np.random.default_rng([seed, 1])
    return rig.measured(rig.steps(rows, random), random, noise)


def planner(model, rig, times=None, **options):
    mpc = gb.MPC(model, HORIZON, u_bounds=rig.bounds, **options)

    def controller(past, x, reference):
        start, plan = time.perf_counter(), mpc.plan(past, reference)
        if times is not None:
            times.append(time.perf_counter() - start)
        return plan.u[0, 0]

    return controller


def trial(rig, seed, model, data):
    """Return the costs of the oracle, the model and a linear one; the share over a limit; and plan times."""
    u_range, y_range = np.ptp(data.u), np.ptp(data.y)
    references = np.random.default_rng([seed, 2]).uniform(*rig.levels, LEVELS).repeat(HOLD)
    times, limited, costs = [], [], []
    linear = gb.identify(data, kernel="linear")
    for controller in (rig.oracle(u_range, y_range), planner(model, rig, times), planner(linear, rig)):
        u, y, _ = rig.closed_loop(controller, references, np.random.default_rng([seed, 3]))
        costs.append(
            np.sum(((y - references) / y_range) ** 2) + MOVE_WEIGHT * np.sum((np.diff(u) / u_range) ** 2)
        )
    low, high = rig.levels
    limit = low + 0.75 * (high - low)  # the reference lies beyond it, so it always binds
    controller = planner(model, rig, limited, y_bounds=(None, limit))
    measured = rig.closed_loop(controller, np.full(220, high), np.random.default_rng([seed, 4]))[2]
    return *costs, (measured[20:] > limit).mean(), 1e3 * np.mean(times[1:]), 1e3 * np.mean(limited[1:])


def control(seeds=20):
    print("| Plant | Cost: mean, worst | Linear model's | Gap closed | Over the limit: mean, worst | Plan |")
    for name, rig in RIGS.items():
        records = {seed: training(rig, seed) for seed in range(FIRST_SEED, FIRST_SEED + seeds)}
        found = [trial(rig, seed, gb.fit(data), data) for seed, data in records.items()]
        oracle, ours, linear, over, free, limited = np.transpose(found)
        print(
            f"| {name} | {np.mean(ours / oracle):.3f}, {np.max(ours / oracle):.3f} |",
            f"{np.mean(linear / oracle):.3f} |",
            f"{(linear - ours).sum() / (linear - oracle).sum():.0%} | {over.mean():.1%}, {over.max():.1%} |",
            f"{free.mean():.1f} ms, {limited.mean():.1f} ms with a limit |",
            flush=True,
        )


def linearisation(seeds=5):
    frequencies = np.geomspace(1e-3, np.pi, 100)
    for (name, rig), options in product(RIGS.items(), ({"lag": 2}, {})):
        errors = []
        for seed in range(seeds):
            model = gb.fit(training(rig, seed, noise=0.0), **options)
            for level in np.interp([0.3, 0.5, 0.7], [0, 1], rig.bounds):
                true = rig.response(level, frequencies)
                found = gb.linearize(model, u=level)(np.exp(1j * frequencies))
                errors.append(np.abs(found - true).max() / np.abs(true).max())
        print(
            f"{name}, {options}: {np.median(errors):.2%} in the median, {max(errors):.2%} at worst,", end=" "
        )
        print(f"{np.less(errors, 0.02).sum()} of {len(errors)} under 2%", flush=True)


def design(seeds=20, rows=200):
    for name, rig in RIGS.items():
        errors = []
        for seed in range(seeds):
            first, test = training(rig, seed, 150), training(rig, 1000 + seed, 1000, noise=0.0)
            random = np.random.default_rng([seed, 5])
            designed = gb.design(gb.fit(first, effort="quick"), rows, u_bounds=rig.bounds, seed=seed)
            inputs = designed, rig.steps(rows, random), random.uniform(*rig.bounds, rows)
            models = (gb.fit([first, rig.measured(u, random)], effort="quick") for u in inputs)
            runs = (model.simulate(test[20:], past=test[:20], paths=0) for model in models)
            errors.append([run.score(test[20:]).rmse[0] for run in runs])
        ratios = np.array(errors)[:, :1] / np.array(errors)[:, 1:]
        print(
            f"{name}: error over that after random steps and after white noise",
            f"{np.exp(np.log(ratios).mean(axis=0)).round(2)};",
            f"lower on {(ratios < 1).sum(axis=0)} of {seeds}",
            flush=True,
        )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    {job.__name__: job for job in (control, linearisation, design)}[sys.argv[1]](*map(int, sys.argv[2:]))
