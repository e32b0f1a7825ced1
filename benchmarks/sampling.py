"""Effective samples a second beside stock NUTS in GPyTorch and in NumPyro, with the same priors.

Usage: python benchmarks/sampling.py    (needs numpyro)

Each sampler gets the whole machine for two chains of 300 draws. Times run from the data to the draws, and so
take in warm-up, compiling and starting processes. The peers warm up for 200 steps, to adapt a mass matrix.
"""

import time
import warnings
from importlib import import_module

import arviz as az
import gpytorch
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pyro
import pyro.distributions as dist
import torch
from families import KERNELS
from speed import plant

import gpbeh as gb
from gpbeh.kernels import RBF

CHAINS, DRAWS, WARMUP, LAG = 2, 300, 200, 2
PRIORS = {"lengthscale": (1.0, 1.0), "variance": (0.0, 1.5), "noise": (-4.0, 2.0)}  # log-normal


def ours(data, method="nuts"):
    scale, variance, noise = (dist.LogNormal(*each) for each in PRIORS.values())
    kernel = RBF(lengthscale=scale, variance=variance)
    draws = gb.sample(data, kernel=kernel, noise=noise, lag=LAG, method=method, chains=CHAINS, draws=DRAWS)
    return draws.values


def with_gpytorch(z, y):
    scale, variance, noise = (gpytorch.priors.LogNormalPrior(*each) for each in PRIORS.values())
    z, y, positive = torch.as_tensor(z), torch.as_tensor(y), gpytorch.constraints.Positive()

    class Model(gpytorch.models.ExactGP):
        def __init__(self):
            super().__init__(z, y, gpytorch.likelihoods.GaussianLikelihood(noise, positive))
            rbf = gpytorch.kernels.RBFKernel(ard_num_dims=z.shape[1], lengthscale_prior=scale)
            self.kernel = gpytorch.kernels.ScaleKernel(rbf, outputscale_prior=variance)

        def forward(self, z):
            return gpytorch.distributions.MultivariateNormal(z.new_zeros(len(z)), self.kernel(z))

    model = Model().double()

    def program():
        with gpytorch.settings.fast_computations(False, False, False):
            drawn = model.pyro_sample_from_prior()
            pyro.sample("y", drawn.likelihood(drawn(z)), obs=y)

    chains = []
    for seed in range(CHAINS):  # Pyro runs chains in turn unless a core is spare
        pyro.set_rng_seed(seed)
        run = pyro.infer.MCMC(pyro.infer.NUTS(program), DRAWS, WARMUP, disable_progbar=True)
        run.run()
        chains.append(run.get_samples())
    keys = [
        next(key for key in chains[0] if word in key) for word in ("lengthscale", "outputscale", "noise_p")
    ]
    return {name: np.array([each[key] for each in chains]) for name, key in zip(PRIORS, keys, strict=True)}


def with_numpyro(z, y):
    def program():
        scale, variance, noise = (
            numpyro.sample(name, numpyro.distributions.LogNormal(*prior).expand(shape))
            for (name, prior), shape in zip(PRIORS.items(), (z.shape[1:], (), ()), strict=True)
        )
        x = z / scale
        squares = (x * x).sum(axis=1)
        gram = variance * jnp.exp(x @ x.T - 0.5 * (squares + squares[:, None])) + noise * jnp.eye(len(z))
        numpyro.sample("y", numpyro.distributions.MultivariateNormal(0.0, gram), obs=y)

    sampler = numpyro.infer.NUTS(program)
    run = numpyro.infer.MCMC(
        sampler, num_warmup=WARMUP, num_samples=DRAWS, num_chains=CHAINS, progress_bar=False
    )
    run.run(jax.random.key(0))
    return {name: np.asarray(each) for name, each in run.get_samples(group_by_chain=True).items()}


def main():
    import_module("gpbeh.bayes.sample")  # as the peers have been
    data = plant(300 - 5 + LAG)
    z, y = gb.Lags(LAG, LAG).layout(data.u_names, data.y_names).rows([data.signals])
    jobs = {
        "gpbeh": lambda: ours(data),
        "GPyTorch": lambda: with_gpytorch(z, y[:, 0]),
        "NumPyro": lambda: with_numpyro(z, y[:, 0]),
    }
    print("| NUTS | seconds | least ESS | a second | gpbeh is faster by | mean logs |\n" + "|---" * 6 + "|")
    rates = []
    for name, job in jobs.items():
        start = time.perf_counter()
        values, seconds = job(), time.perf_counter() - start
        logs = np.log(np.concatenate([values[key].reshape(CHAINS, DRAWS, -1) for key in PRIORS], axis=2))
        least = min(float(az.ess(each)) for each in logs.transpose(2, 0, 1))
        rates.append(least / seconds)
        figures = f"{seconds:.1f} | {least:.0f} | {rates[-1]:.2f} | {rates[0] / rates[-1]:.1f}×"
        print(f"| {name} | {figures} | {logs.mean(axis=(0, 1)).round(2)} |", flush=True)
    data, start = plant(501), time.perf_counter()
    gb.compare(data, kernels=KERNELS, lags=range(1, 7))
    print(f"\nFour kernels at six lags on 500 rows: {time.perf_counter() - start:.0f} s")


if __name__ == "__main__":
    warnings.simplefilter("ignore", FutureWarning)
    numpyro.set_host_device_count(CHAINS)
    numpyro.enable_x64()
    main()
