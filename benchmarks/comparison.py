"""How often `gb.compare` puts the true kernel and lag first, and its tables for measured records.

Usage: python benchmarks/comparison.py [FOLDER]

Without FOLDER it scores 40 simulated plants: two of each family at each lag from 1 to 5.
"""

import sys
import time
from itertools import product

from accuracy import measured
from families import KERNELS, plant

import gpbeh as gb


def simulated(seeds=(101, 102)):
    print("| family | lag | first | its probability | the truth's | seconds |\n" + "|---" * 6 + "|")
    hits = []
    for seed, family, lag in product(seeds, KERNELS, range(1, 6)):
        data, start = plant(family, lag, seed), time.perf_counter()
        found = gb.compare(data, kernels=KERNELS, lags=range(1, 7)).table.set_index(["kernel", "lag"])
        hits.append((first := found.index[0]) == (family, lag))
        shares = " | ".join(f"{found['probability'][key]:.2f}" for key in (first, (family, lag)))
        seconds = time.perf_counter() - start
        print(f"| {family} | {lag} | {first[0]} {first[1]} | {shares} | {seconds:.0f} |", flush=True)
    print(f"\nThe truth is first for {sum(hits)} of {len(hits)} plants.")


def tables(folder):
    for name in ("cascaded_tanks", "gas_furnace"):
        start = time.perf_counter()
        ranking = gb.compare(measured(folder, name, "train"), lags=range(1, 7))
        print(f"\n{name}, {time.perf_counter() - start:.0f} s\n{ranking}")


if __name__ == "__main__":
    tables(sys.argv[1]) if sys.argv[1:] else simulated()
