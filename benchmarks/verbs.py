"""Time every public verb, in Python and on the command line, beside its peers and the machine's floor.

Usage: python benchmarks/verbs.py [JOB ...] [commands]

It needs `sippy-unipi` and `sysidentpy`. Each job has a new process and a first run on a small size, then
runs up to 15 times within a second. Memory is that process's peak during gpbeh's runs, data and all.
The floor is the job's main arithmetic at the rate of a large matrix product.
"""

import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
from jobs import JOBS, KERNEL, Size, write_csv
from timing import command, forget_peak_memory, in_new_process, peak_memory, seconds


def product_rate():
    """Return the floating-point operations a second of the faster library's matrix product."""
    import torch

    matrix = np.random.default_rng(0).random((2000, 2000))
    other = torch.tensor(matrix)
    return 2 * 2000**3 / min(seconds([job], 5)[0] for job in (lambda: other @ other, lambda: matrix @ matrix))


def timed(job):
    """Return a result and the median time."""
    time.sleep(0.15)  # the last library's idle threads spin for a while
    results = []
    (first,) = seconds([lambda: results.append(job())], 1)
    return results[0], seconds([job], min(int(1 / first) + 1, 15))[0] if first < 1 else first


def measured(job):
    """Return each size's seconds, memory, operations and peers' seconds."""
    import gpytorch

    warnings.simplefilter("ignore")
    found, peers, sizes = [], [], JOBS[job][1]
    with tempfile.TemporaryDirectory() as folder, gpytorch.settings.max_cholesky_size(10_000):
        first, first_peers, _ = job(sizes[0]._replace(rows=200), Path(folder))
        first()
        for number, size in enumerate(sizes):
            (own := Path(folder, str(number))).mkdir()
            ours, theirs, operations = job(size, own)
            forget_peak_memory()
            result, taken = timed(ours)
            found.append((taken, peak_memory(), operations and operations(result)))
            peers.append(theirs)
        seconds(list(first_peers.values()), 1)
        times = [{name: timed(peer)[1] for name, peer in theirs.items()} for theirs in peers]
    return [(*ours, theirs) for ours, theirs in zip(found, times, strict=True)]


def shown(taken):
    return f"{taken:.3g} s" if taken >= 1 else f"{1e3 * taken:.3g} ms"


def in_python(jobs):
    print(f"Matrix products run at {(rate := in_new_process(product_rate)) / 1e9:.0f} GFLOP/s.\n")
    names = (
        "Job | Size | Time | GB | Peer's time over it | Over the floor | Growth at 10×, and its algorithm's"
    )
    print(f"| {names} |\n" + "|---" * 7 + "|")
    for job in jobs:
        (growth, sizes), times = JOBS[job], {}
        for size, (taken, memory, operations, peers) in zip(
            sizes, in_new_process(measured, job), strict=True
        ):
            times[size], tenth = taken, times.get(size._replace(rows=size.rows // 10))
            cells = [
                job.__name__.replace("_", " "),
                str(size),
                shown(taken),
                f"{memory:.2f}",
                ", ".join(f"{name} {theirs / taken:.3g}×" for name, theirs in peers.items()),
                f"{taken * rate / operations:.1f}×" if operations and operations > 1e8 else "",
                f"{taken / tenth:.1f}, {growth}" if tenth else "",
            ]
            print("|", " | ".join(cells), "|", flush=True)


def on_the_command_line():
    print("\n| Command | Rows | Time | GB |\n" + "|---" * 4 + "|")
    print(f"| --help | | {shown(seconds([lambda: command('--help')], 9)[0])} | |")
    start = [sys.executable, "-c", "import os, torch; os._exit(0)"]
    (floor,) = seconds([lambda: subprocess.run(start, check=True)], 3)
    print(f"| the floor: importing torch | | {shown(floor)} | |")
    with tempfile.TemporaryDirectory() as folder:
        table, model, columns = (
            Path(folder, "data.csv"),
            Path(folder, "model.npz"),
            ("--u", "u1,u2", "--y", "y1"),
        )
        lines = {
            "fit": (table, *columns, "--kernel", KERNEL, "--lag", 2, "-o", model),
            "simulate": (model, table, "-o", Path(folder, "run.csv")),
            "explain": (model, table),
            "report": (model, table, "-o", Path(folder, "report.html")),
            "design": (model, "--samples", 200, "-o", Path(folder, "next.csv")),
            "identify": (table, *columns),
            "compare": (
                table,
                *columns,
                "--kernel",
                "linear",
                "--kernel",
                "polynomial(degree=2)",
                "--lags",
                "1-2",
            ),
        }
        runs = [("demo", "", ("-o", Path(folder, "demo.png")))]
        for name, rows, line in runs + [
            (name, rows, lines[name]) for rows in (200, 100_000) for name in lines
        ]:
            if name == "fit":
                write_csv(Size(rows, 2).data(), table)
            taken, memory = command(name, *line)
            print(f"| {name} | {rows and f'{rows:,}'} | {shown(taken)} | {memory:.2f} |", flush=True)


if __name__ == "__main__":
    named = {job.__name__: job for job in JOBS}
    chosen = sys.argv[1:] or [*named, "commands"]
    if jobs := [named[name] for name in chosen if name != "commands"]:
        in_python(jobs)
    if "commands" in chosen:
        on_the_command_line()
