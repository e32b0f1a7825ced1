"""Subspace identification beside SIPPY's N4SID, and at a million samples.

Usage: python benchmarks/subspace.py [FOLDER]

It needs `pip install sippy-unipi`. With FOLDER it also scores free runs on four DaISy records (De Moor, ed.).
"""

import statistics
import sys
import time
import warnings

import numpy as np
from peers import PAST, nrmse, sippy, sippy_error
from timing import in_new_process, peak_memory

import gpbeh as gb

POLES = np.array([0.8 + 0.3j, 0.8 - 0.3j, -0.5])
ROWS, HORIZON, SEEDS = 100_000, 20, 20


def plant(rows, seed, nonlinearity=lambda u: u):
    """A third-order plant with white sensor noise at 20 dB."""
    from scipy.signal import lfilter

    random = np.random.default_rng(seed)
    u = random.uniform(-2, 2, rows)
    y = lfilter([0.5, 1.45, -1.785, 0.6], np.poly(POLES).real, nonlinearity(u))
    return gb.Record(u, y + 0.1 * y.std() * random.standard_normal(rows))


JOBS = {
    "gpbeh": lambda data: gb.identify(data, kernel="linear", lag=HORIZON, order=3),
    "SIPPY": lambda data: sippy(data.u, data.y, 3, HORIZON),
    "RBF": lambda data: gb.identify(data, kernel="rbf"),
}


def measure(name, data):
    """Return a job's seconds and largest pole error."""
    time.sleep(0.3)  # the last job's BLAS threads spin for a while
    start = time.perf_counter()
    A = JOBS[name](data).A
    return time.perf_counter() - start, np.abs(POLES[:, None] - np.linalg.eigvals(A)).min(axis=1).max()


def alone(name, data):
    """Return seconds, pole error, and the peak GB after a warm-up and after the job."""
    measure(name, data[:500])
    before = peak_memory()
    return *measure(name, data), before, peak_memory()


def apart(name, rows):
    data = plant(rows, 0, lambda u: np.tanh(2 * u) + 0.5 * u**2) if name == "RBF" else plant(rows, 0)
    return in_new_process(alone, name, data)


def speed():
    results = {name: [] for name in ("gpbeh", "SIPPY")}
    for seed in range(SEEDS):
        for name, found in results.items():
            found.append(measure(name, plant(ROWS, seed)))
    seconds = {name: statistics.median(each for each, _ in found) for name, found in results.items()}
    for name, found in results.items():
        error, (*_, before, peak) = np.mean([each for _, each in found]), apart(name, ROWS)
        print(
            f"{name}: {seconds[name]:.3f} s, mean pole error {error:.2e}, {peak:.3f} GB ({before:.3f} loaded)"
        )
    print(f"ratio {seconds['SIPPY'] / seconds['gpbeh']:.1f}×")
    for rows in (125_000, 250_000, 500_000, 1_000_000):
        seconds, error, _, peak = apart("RBF", rows)
        print(f"RBF, {rows:,} rows: {seconds:.2f} s, {peak:.2f} GB, pole error {error:.1e}")


def accuracy(folder):
    from records import series  # pandas would count in the memory of the timed processes

    for name in ("cd_player_arm", "winding", "glass_furnace", "dryer"):
        train, test = (
            gb.Record(table.filter(regex="^u"), table.filter(regex="^y"))
            for split in ("train", "test")
            for table in series(folder, name, split)
        )
        cells = [f"SIPPY {sippy_error(train, test):.4f}"]
        for kernel in ("linear", None):
            system = gb.identify(train, kernel=kernel)
            run = system.simulate(test.u[PAST:], past=test[:PAST])
            kind, coverage = (
                "linear" if system.is_linear else "nonlinear",
                run.score(test[PAST:]).coverage.mean(),
            )
            cells.append(
                f"{kernel or 'default'} {nrmse(run.mean, test):.4f} ({kind}, order {system.order}, covers "
                f"{coverage:.0%})"
            )
        print(f"{name}: {'; '.join(cells)}")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    speed()
    if len(sys.argv) > 1:
        accuracy(sys.argv[1])
