"""Simulation-based calibration: the rank of a true parameter among its posterior draws must be uniform.

Usage: python benchmarks/calibration.py [REPLICATES]

Each record is drawn here from the GP-NARX prior, one row at a time. `gb.sample` would standardise it, which
changes the prior, so this calls the same sampler on the rows as they are.
"""

import sys

import numpy as np
import pyro.distributions as dist
import torch
from scipy.stats import chisquare

import gpbeh as gb
from gpbeh.bayes.rows import Rows
from gpbeh.bayes.sample import METHODS, draws_of
from gpbeh.data.channels import Channels
from gpbeh.kernels import RBF
from gpbeh.kernels.hyperparameters import Hyperparameters

NAMES = ("lengthscale of u", "lengthscale of y", "variance", "noise")
CENTRES, SPREADS = np.array([0.3, 0.3, 0.0, -3.0]), np.array([0.5, 0.5, 0.7, 0.7])
KEPT, BINS = 19, 5


def record(truth, rows, random):
    u, y = random.standard_normal(rows + 1), np.zeros(rows + 1)
    for t in range(1, rows + 1):
        z = np.column_stack([u[1 : t + 1], y[:t]]) / truth[:2]
        gram = truth[2] * np.exp(-0.5 * np.square(z[:, None] - z).sum(axis=2)) + truth[3] * np.eye(t)
        gain = np.linalg.solve(gram[:-1, :-1], gram[:-1, -1])
        y[t] = gain @ y[1:t] + (gram[-1, -1] - gain @ gram[:-1, -1]) ** 0.5 * random.normal()
    return gb.Record(u, y)


def ranks(method, seed, rows=40, thinning=6):
    """Return each true parameter's rank among 19 thinned draws."""
    random = np.random.default_rng(seed)
    data = record(truth := np.exp(random.normal(CENTRES, SPREADS)), rows, random)
    scale, _, variance, noise = map(dist.LogNormal, CENTRES.tolist(), SPREADS.tolist(), strict=True)
    layout, cpu = gb.Lags(u=0, y=1).layout(data.u_names, data.y_names), torch.device("cpu")
    hyperparameters = Hyperparameters(
        RBF(lengthscale=scale, variance=variance), noise, layout, cpu, learn=True
    )
    unscaled = Rows(Channels.of([data], standardise=False), [data.signals], [np.arange(1, rows + 1)], cpu)
    draws = draws_of(unscaled, hyperparameters, method, (1, thinning * KEPT), 25, 0.8, random)
    return (np.column_stack([each[0, ::thinning] for each in draws.values.values()]) < truth).sum(axis=0)


def uniformity(found):
    """Return each parameter's histogram, and the p-value of a chi-square test of it."""
    counts = np.array(
        [np.bincount(each * BINS // (KEPT + 1), minlength=BINS) for each in np.transpose(found)]
    )
    return counts, chisquare(counts, axis=1).pvalue


if __name__ == "__main__":
    torch.set_num_threads(1)
    print("| method | parameter | ranks in fifths | p-value |\n|---|---|---|---|")
    for method in METHODS[:2]:
        found = [ranks(method, seed) for seed in range(int(sys.argv[1]) if sys.argv[1:] else 200)]
        for name, counts, p in zip(NAMES, *uniformity(found), strict=True):
            print(f"| {method} | {name} | {' '.join(map(str, counts))} | {p:.2f} |")
