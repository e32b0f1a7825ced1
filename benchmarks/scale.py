"""Long records: a million rows, the race with GPyTorch's sparse models, and free runs beside SysIdentPy.

Usage: python benchmarks/scale.py million | sparse | silverbox FOLDER
"""

import sys
import time
import warnings

import numpy as np
from jobs import KERNEL, rows_of
from peers import frols, frols_run
from timing import NOISE, in_new_process, mill, peak_memory, seconds

import gpbeh as gb

LAG, INPUTS, PAST = 3, 2, 50
CLOSE, PATIENCE = 1.02, 25  # a peer has this many times gpbeh's time to come this close to its error


def fitted(rows, rank=None):
    """Return the seconds, the one-step RMSE on a new record, the rank and the peak GB."""
    data, test, models = mill(rows, INPUTS), mill(20_000, INPUTS, seed=1), []
    gb.fit(data[:200], kernel=KERNEL, lag=LAG)
    (taken,) = seconds([lambda: models.append(gb.fit(data, kernel=KERNEL, lag=LAG, rank=rank))], 1)
    return taken, models[0].predict(test).score(test).rmse[0], models[0].rank, peak_memory()


def million():
    print("| Rows | Rank | Time | Memory | One-step error over the noise |\n" + "|---" * 5 + "|")
    rank = None
    for rows in (1_000_000, 100_000):
        taken, error, rank, memory = in_new_process(fitted, rows, rank)
        print(f"| {rows:,} | {rank} | {taken:.1f} s | {memory:.2f} GB | {error / NOISE:.3f} |")


def sparse():
    import sparse_peers

    ours, error, *_ = fitted(100_000)
    print(f"gpbeh: {ours:.1f} s to a held-out RMSE of {error:.5f}")
    train, test = (rows_of(mill(rows, INPUTS, seed=seed), LAG) for rows, seed in ((100_000, 0), (20_000, 1)))
    for peer, centres in ((sparse_peers.sgpr, 128), (sparse_peers.svgp, 128), (sparse_peers.svgp, 400)):
        taken, least, steps = 0.0, np.inf, peer(*train, centres)
        while taken < PATIENCE * ours and least > CLOSE * error:
            start, predict = time.perf_counter(), next(steps)
            taken += time.perf_counter() - start
            least = min(least, np.sqrt(np.mean(np.square(predict(test[0]) - test[1]))))
        verdict = "within 2%" if least <= CLOSE * error else "stopped short"
        print(
            f"{peer.__name__} on {centres}: {verdict}, {least:.5f} after {taken:.0f} s, {taken / ours:.1f}×"
        )


def silverbox(folder):
    from accuracy import measured

    (train,), tests = (measured(folder, "silverbox", split) for split in ("train", "test"))
    model, peer = gb.fit(train, objective="one-step"), frols(train, 4, 3, 24)
    for name, test in zip(("multisine", "arrow"), tests, strict=True):
        jobs = [
            lambda test=test: model.simulate(test[PAST:], past=test[:PAST], paths=0).mean,
            frols_run(peer, test[PAST - peer.max_lag :]),
        ]
        errors = [1e3 * np.sqrt(np.mean((job()[PAST - len(test) :] - test.y[PAST:]) ** 2)) for job in jobs]
        ours, theirs = (1e6 * each / (len(test) - PAST) for each in seconds(jobs, 5))
        print(f"{name}: {ours:.2f} µs a step at {errors[0]:.3f} mV; ", end="")
        print(f"SysIdentPy {theirs:.1f} µs at {errors[1]:.3f} mV; {theirs / ours:.1f}×")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    {"million": million, "sparse": sparse, "silverbox": silverbox}[sys.argv[1]](*sys.argv[2:])
