"""Score `gb.fit(train)`, with no settings, on measured records and on simulated plants.

Usage: python benchmarks/accuracy.py FOLDER [--seeds 3] [--effort standard] [--only NAME ...]

FOLDER holds tidy/NAME.csv and peers.csv. A model gets all of a test record's inputs and its first few
outputs, and is scored on the rest by free run. The name "simulated" scores the plants of plants.py instead.
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import plants
from records import series
from scipy.stats import gmean

import gpbeh as gb
from gpbeh.dynamics.scores import normal_crps

SMALL_ROWS = 5000
PAST = {"cascaded_tanks": 50, "silverbox": 50, "wiener_hammerstein": 50, "ced": 10}


def measured(folder, name, split):
    return [
        gb.Record(table.filter(regex="^u"), table.filter(regex="^y")) for table in series(folder, name, split)
    ]


def scores(train, tests, past, **options):
    """Return seconds, NRMSE, coverage, CRPS over that of a constant band, and each record's RMSE."""
    start = time.perf_counter()
    model = gb.fit(train, **options)
    seconds, rows = time.perf_counter() - start, []
    for test in tests:
        run, y = model.simulate(test.u[past:], past=test[:past]), test.y[past:]
        found = run.score(y)
        constant = normal_crps(y, run.mean, np.broadcast_to(model.held_out_rmse, y.shape)).mean(axis=0)
        rows.append(
            np.mean([found.rmse / y.std(axis=0), found.coverage, found.crps / constant, found.rmse], axis=1)
        )
    return [seconds, *np.mean(rows, axis=0)[:3], *np.array(rows)[:, 3]]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--effort", default="standard")
    parser.add_argument("--only", nargs="+", help="By default, every record in peers.csv.")
    options = parser.parse_args()
    peers = (
        pd.read_csv(Path(options.folder) / "peers.csv", index_col="set")
        .drop(columns="gp_narx_coverage90", errors="ignore")
        .min(axis=1)
    )
    simulated = {plant.__name__: plant for plant in plants.PLANTS}
    print(
        "| Record | RMSE | NRMSE | Over the best peer | 90% band covers | CRPS ratio | Seconds |\n"
        + "|---" * 7
        + "|"
    )
    small = []
    for name in list(simulated) if options.only == ["simulated"] else options.only or peers.index:
        if name in simulated:
            train, tests = ([each] for each in plants.records(simulated[name], 1000, seed=1))
        else:
            train, tests = (measured(options.folder, name, split) for split in ("train", "test"))
        runs = [
            scores(train, tests, PAST.get(name, 20), effort=options.effort, seed=seed)
            for seed in range(options.seeds)
        ]
        seconds, nrmse, coverage, crps, *rmse = np.median(runs, axis=0)
        ratio = nrmse / peers.get(name, np.nan)
        errors = " / ".join(f"{each:.3g}" for each in rmse)
        print(
            f"| {name} | {errors} | {nrmse:.3g} | {ratio:.2f} | {coverage:.0%} | {crps:.3f} | "
            f"{seconds:.0f} |",
            flush=True,
        )
        small += [(ratio, coverage, crps)] * (sum(map(len, train)) < SMALL_ROWS)
    if small:
        ratio, coverage, crps = np.transpose(small)
        print(
            f"\nSmall sets: error over the best peer {gmean(ratio):.2f} in geometric mean and "
            f"{ratio.max():.2f} at worst;"
        )
        print(
            f"coverage {np.median(coverage):.2f} in the median, and 0.75 or more on "
            f"{(coverage >= 0.75).sum()} of {len(small)};"
        )
        print(f"CRPS ratio {gmean(crps):.3f} in geometric mean and {np.median(crps):.3f} in the median.")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main()
