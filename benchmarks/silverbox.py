"""Fit all of the Silverbox's training rows from the command line, as one GP-NARX model, and score the tests.

Usage: python benchmarks/silverbox.py FOLDER

The record is by Wigren and Schoukens. Each command runs three times, and the medians are printed.
"""

import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from records import series
from timing import command

PAST = 50


def report(job, *arguments):
    seconds, memory = map(statistics.median, zip(*(command(*arguments) for _ in range(3)), strict=True))
    print(f"{job}: {seconds:.1f} s, {memory:.2f} GB")


def main(folder):
    (train,), tests = series(folder, "silverbox", "train"), series(folder, "silverbox", "test")
    with tempfile.TemporaryDirectory() as work:
        table, model, result = (str(Path(work) / name) for name in ("data.csv", "model.npz", "run.csv"))
        train.to_csv(table, index=False)
        report(
            f"fit, {len(train):,} rows",
            "fit",
            table,
            "--u",
            "u1",
            "--y",
            "y1",
            "--objective",
            "one-step",
            "-o",
            model,
        )
        for name, test in zip(("multisine", "arrow"), tests, strict=True):
            test.to_csv(table, index=False)
            line = "simulate", model, table, "--past", str(PAST), "-o", result
            report(f"{name}, {len(test):,} rows, no band", *line, "--paths", "0")
            report(f"{name}, with a band", *line)
            y, found = test["y1"].to_numpy()[PAST:], pd.read_csv(result)
            rmse = np.sqrt(np.mean((found["y1"] - y) ** 2))
            covered = np.mean((found["y1_low"] <= y) & (y <= found["y1_high"]))
            print(f"{name}: free-run RMSE {1e3 * rmse:.3f} mV; the 90% band covers {covered:.0%}")


if __name__ == "__main__":
    main(*sys.argv[1:])
