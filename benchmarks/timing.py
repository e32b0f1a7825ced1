"""What the timing benchmarks share: a plant of any size, clocks, and peak memory."""

import multiprocessing
import os
import resource
import statistics
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from numba import njit
from scipy.signal import lfilter

import gpbeh as gb

NOISE = 0.05

_RSS_UNIT = 1 if sys.platform == "darwin" else 1024


def mill(rows, inputs=1, outputs=1, seed=0, noise=NOISE):
    """A plant with a softening spring, a saturating drive and white noise in its equation."""
    random = np.random.default_rng([seed, 77])
    u = lfilter([0.8], [1, -0.6], random.standard_normal((rows, inputs)), axis=0)
    mixing = np.random.default_rng(1).uniform(0.5, 1.0, (inputs, outputs)) / inputs**0.5
    return gb.Record(u, _milled(u @ mixing, noise * random.standard_normal((rows, outputs))))


@njit(cache=True)
def _milled(drive, y):
    for t in range(2, len(y)):
        spring = 0.45 * y[t - 2] + 0.15 * np.sin(1.5 * y[t - 2])
        y[t] += y[t - 1] - spring + np.tanh(drive[t - 1]) * (0.7 + 0.1 * np.cos(y[t - 1]))
    return y


def seconds(jobs, repeats):
    """Return each job's median time. They take turns, so that a busy moment hits all alike."""
    times = [[] for _ in jobs]
    for _ in range(repeats):
        for job, record in zip(jobs, times, strict=True):
            start = time.perf_counter()
            job()
            record.append(time.perf_counter() - start)
    return [statistics.median(record) for record in times]


def peak_memory():
    """Return this process's peak, in GB."""
    if sys.platform == "linux":  # ru_maxrss would carry over the parent's peak
        with open("/proc/self/status") as status:
            return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) * 1024 / 1e9
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * _RSS_UNIT / 1e9


def forget_peak_memory():
    if sys.platform == "linux":
        Path("/proc/self/clear_refs").write_text("5")


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def command(*arguments):
    """Return a gpbeh command's seconds and peak memory in GB. That is at least this process's own."""
    start, quiet = time.perf_counter(), subprocess.DEVNULL
    process = subprocess.Popen([sys.executable, "-m", "gpbeh", *map(str, arguments)], stdout=quiet)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"gpbeh {' '.join(map(str, arguments))} failed")
    return time.perf_counter() - start, usage.ru_maxrss * _RSS_UNIT / 1e9
