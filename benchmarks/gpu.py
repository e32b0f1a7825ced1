"""Check that a GPU gives the CPU's results, and time both beside GPyTorch on the same card, in float64.

Usage: python benchmarks/gpu.py [agreement] [gpytorch] [cpu]

It exits with 1 if the two devices differ by more than 1e-8.
"""

import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import gpytorch
import numpy as np
import torch
from speed import LAGS, STEPS, Peer, plant, problem, report
from timing import seconds

import gpbeh as gb
from gpbeh.core.potential import Potential
from gpbeh.kernels import RBF, Linear
from gpbeh.kernels.hyperparameters import Hyperparameters

CARD, ROWS, PATHS, TOLERANCE = "cuda", 10_000, 10_000, 1e-8


def timed(jobs, repeats):
    """Return median times after a first run, each waiting for the card to finish."""
    waited = [lambda job=job: (job(), torch.cuda.synchronize()) for job in jobs]
    seconds(waited, 1)
    return seconds(waited, repeats)


def potential(rows, device):
    _, layout, z, y = problem(rows)
    hyperparameters = Hyperparameters(RBF() + Linear(), None, layout, torch.device(device), learn=True)
    function = Potential(hyperparameters, z.to(device), y.to(device), {0: None})
    return partial(function, hyperparameters.vector.start)


def results(device, fixed, path):
    """Yield named results on a device, with the hyperparameters of the `fixed` model."""
    data, test = plant(ROWS), plant(200, seed=9)
    value, gradient = potential(ROWS, device)()
    yield "Likelihood", value
    yield "Its gradient", gradient
    for name, exact in (("Exact", True), ("Low-rank", False)):
        model = gb.fit(data, kernel=fixed.kernel, noise=fixed.noise[0], lag=LAGS, exact=exact, device=device)
        ahead, run = model.predict(test), model.simulate(test.u[5:], past=test[:5], paths=PATHS)
        yield f"{name} fit: one-step mean", ahead.mean
        yield f"{name} fit: one-step standard deviation", ahead.std
        yield f"{name} fit: free run", run.mean
        yield f"{name} fit: {PATHS:,} paths", run.paths
    yield "A model fitted on the card and loaded", gb.load(path, device=device).predict(test).mean
    ahead = gb.interpolate(data[:3000], kernel=RBF(lengthscale=1.0), lag=LAGS, device=device).predict(test)
    yield "Interpolation: mean", ahead.mean
    yield "Interpolation: Σ_N", ahead.covariance
    yield "Linear subspace identification: poles", gb.identify(data, kernel=Linear(), device=device).poles


def agreement():
    print("\n| result | largest difference, over the largest value |\n|---|---|")
    fixed, agrees = gb.fit(plant(1000), kernel=RBF() + Linear(), lag=LAGS, device=CARD), True
    with tempfile.TemporaryDirectory() as folder:
        gb.save(fixed, path := Path(folder) / "model.npz")
        pairs = zip(results("cpu", fixed, path), results(CARD, fixed, path), strict=True)
        for (name, host), (_, card) in pairs:
            difference = np.abs(card - host).max() / np.abs(host).max()
            print(f"| {name} | {difference:.1e} |")
            agrees &= difference <= TOLERANCE
    return bool(agrees)


def beside_gpytorch():
    print("\n| job | gpbeh | GPyTorch | ratio | |\n|---|---|---|---|---|")
    data, _, z, y = problem(ROWS)
    peer, test = partial(Peer, z.to(CARD), y[:, 0].to(CARD), True), plant(STEPS, seed=9)
    models, peers = [], []
    with gpytorch.settings.max_cholesky_size(2 * ROWS):  # its exact path
        for rows in (3000, ROWS):
            _, _, z, y = problem(rows)
            times = timed([potential(rows, CARD), Peer(z.to(CARD), y[:, 0].to(CARD), True).loss], 5)
            report(f"Likelihood + gradient, N = {rows:,}", *times)
        jobs = [
            lambda: models.append(gb.fit(data, kernel=RBF() + Linear(), lag=LAGS, exact=True, device=CARD)),
            lambda: peers.append(peer().fit()),
            lambda: peer().fit(target=models[0].log_likelihood),
        ]
        ours, theirs, matched = seconds(jobs, 1)
        note = (
            f"log likelihood {models[0].log_likelihood:.1f} against {peers[0].log_likelihood():.1f}; "
            f"{matched / ours:.1f}× if GPyTorch stops on reaching ours"
        )
        report(f"Exact fit, N = {ROWS:,}", ours, theirs, note, unit=1)
    for paths in (0, 200, PATHS):
        jobs = [
            partial(models[0].simulate, test.u[5:], past=test[:5], paths=paths),
            partial(peers[0].simulate, test.u, paths),
        ]
        report(f"{paths:,} paths, per step", *(each / STEPS for each in timed(jobs, 1)), unit=1e6)


def beside_the_cpu():
    print("\n| job | card | CPU | ratio | |\n|---|---|---|---|---|")
    narx, test = partial(gb.fit, kernel=RBF() + Linear(), lag=LAGS), plant(STEPS, seed=9)
    models = {device: narx(plant(3000), device=device) for device in (CARD, "cpu")}
    long = plant(100_000)
    jobs = {
        "GP-NARX fit, N = 1,000": partial(narx, plant(1000)),
        "GP-NARX fit, N = 3,000": partial(narx, plant(3000)),
        "GP-NARX fit, N = 100,000": partial(narx, long),
        "Interpolation, N = 10,000": partial(gb.interpolate, long[:ROWS], kernel=RBF(), lag=LAGS),
        "One step with its band, 100,000 rows": lambda device: models[device].predict(long),
        "Ten steps with their band, 1,000 rows": lambda device: models[device].predict(test, 10),
        f"{PATHS:,} paths of 1,000 steps": lambda device: models[device].simulate(
            test.u[5:], past=test[:5], paths=PATHS
        ),
        "Importance sampling, N = 1,500": partial(
            gb.sample, plant(1500), kernel=RBF(), lag=2, method="laplace", chains=1, draws=150
        ),
        "Linear subspace identification, N = 100,000": partial(gb.identify, long, kernel=Linear()),
        "RBF subspace identification, N = 100,000": partial(gb.identify, gb.examples.valve(100_000)),
    }
    for name, job in jobs.items():
        report(name, *timed([partial(job, device=device) for device in (CARD, "cpu")], 1), unit=1)


if __name__ == "__main__":
    if not torch.cuda.is_available():
        sys.exit("this benchmark needs a CUDA card")
    warnings.simplefilter("ignore", gb.ExtrapolationWarning)
    print(f"{torch.cuda.get_device_name()}, {torch.get_num_threads()} CPU threads, torch {torch.__version__}")
    parts = {"agreement": agreement, "gpytorch": beside_gpytorch, "cpu": beside_the_cpu}
    sys.exit(False in [parts[name]() for name in sys.argv[1:] or parts])
