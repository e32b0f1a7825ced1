"""Time gpbeh beside hand-written GPyTorch: one run, the same threads, float64.

Usage: python benchmarks/speed.py
"""

import contextlib
import warnings

import gpytorch
import numpy as np
import torch
from timing import seconds

import gpbeh as gb
from gpbeh.core.linalg import cholesky_in_place, cholesky_inverse
from gpbeh.core.potential import Potential
from gpbeh.kernels import RBF, Linear
from gpbeh.kernels.hyperparameters import Hyperparameters

LAGS = gb.Lags(u=4, y=5)  # ten regressors
STEPS = 1000


def plant(rows, seed=0):
    """A saturating resonant plant with noise in the loop and on the sensor."""
    random = np.random.default_rng(seed)
    count = rows + 5
    u = np.convolve(random.standard_normal(count + 2), [0.5, 0.7, 0.5], "valid")
    y = np.zeros(count)
    for t in range(2, count):
        drive = np.tanh(1.5 * u[t - 1]) + 0.3 * u[t - 2] * np.cos(y[t - 1])
        y[t] = 1.1 * y[t - 1] - 0.5 * y[t - 2] - 0.2 * np.sin(y[t - 2]) + 0.6 * drive + 0.03 * random.normal()
    y += 0.02 * random.standard_normal(count)
    return gb.Record((u - u.mean()) / u.std(), (y - y.mean()) / y.std())


class Peer(gpytorch.models.ExactGP):
    """GP-NARX as it is usually written in GPyTorch, from gpbeh's starting point."""

    def __init__(self, z, y, linear):
        noise = gpytorch.constraints.GreaterThan(1e-8)
        super().__init__(z, y, gpytorch.likelihoods.GaussianLikelihood(noise_constraint=noise))
        rbf = gpytorch.kernels.ScaleKernel(gpytorch.kernels.RBFKernel(ard_num_dims=z.shape[1]))
        rbf.base_kernel.lengthscale, rbf.outputscale, self.likelihood.noise = z.shape[1] ** 0.5, 1.0, 0.01
        self.kernel = rbf
        if linear:
            self.kernel = rbf + gpytorch.kernels.LinearKernel()
            self.kernel.kernels[1].variance = 1 / z.shape[1]
        self.to(z)

    def forward(self, z):
        return gpytorch.distributions.MultivariateNormal(z.new_zeros(len(z)), self.kernel(z))

    def loss(self):
        """Minus the log likelihood per row, with its gradient."""
        self.zero_grad()
        objective = gpytorch.mlls.ExactMarginalLogLikelihood(self.likelihood, self)
        loss = -objective(self(*self.train_inputs), self.train_targets)
        loss.backward()
        return loss

    def log_likelihood(self):
        return -self.loss().item() * len(self.train_targets)

    def fit(self, target=np.inf):
        """Run L-BFGS to convergence, or until the log likelihood first reaches `target`."""

        def closure():
            loss = self.loss()
            if -loss.item() * len(self.train_targets) >= target:
                raise StopIteration
            return loss

        optimiser = torch.optim.LBFGS(
            self.parameters(), max_iter=200, tolerance_change=1e-6, line_search_fn="strong_wolfe"
        )
        with contextlib.suppress(StopIteration):
            optimiser.step(closure)
        return self

    @torch.no_grad()
    def simulate(self, u, paths):
        """Feed the mean back, or with `paths` one draw per path and step."""
        self.eval()
        u, y = self.train_targets.new_tensor(u[:, 0]), self.train_targets.new_zeros(max(paths, 1), 5)
        with gpytorch.settings.fast_pred_var(), gpytorch.settings.skip_posterior_variances(not paths):
            for t in range(5, len(u)):
                f = self(torch.cat([u[t - 4 : t + 1].expand(len(y), -1), y], 1))
                new = (
                    f.mean + (f.variance + self.likelihood.noise).sqrt() * torch.randn_like(f.mean)
                    if paths
                    else f.mean
                )
                y = torch.cat([y[:, 1:], new[:, None]], 1)
        return y.cpu()


def problem(rows, seed=0):
    data = plant(rows, seed)
    layout = LAGS.layout(data.u_names, data.y_names)
    return data, layout, *map(torch.as_tensor, layout.rows([data.signals]))


def report(job, ours, theirs, note="", unit=1e3):
    symbol = {1: "s", 1e3: "ms", 1e6: "µs"}[unit]
    times = f"{ours * unit:.3g} {symbol} | {theirs * unit:.4g} {symbol}"
    print(f"| {job} | {times} | {theirs / ours:.1f}× | {note} |")


def likelihood(rows, name, kernel):
    _, layout, z, y = problem(rows)
    hyperparameters = Hyperparameters(kernel, None, layout, z.device, learn=True)
    potential, peer = Potential(hyperparameters, z, y, {0: None}), Peer(z, y[:, 0], "linear" in name)
    gram = hyperparameters.operators(hyperparameters.start)[0].dense(z, z) + 0.01 * torch.eye(rows)
    jobs = [
        lambda: potential(hyperparameters.vector.start),
        peer.loss,
        lambda: torch.cholesky_inverse(torch.linalg.cholesky(gram)),
        lambda: cholesky_inverse(cholesky_in_place(gram.clone())),
    ]
    ours, theirs, floor, own_floor = seconds(jobs, 31 if rows <= 1000 else 7)
    note = f"{ours / floor:.2f}× torch's Cholesky + inverse, {ours / own_floor:.2f}× gpbeh's own"
    report(f"Likelihood + gradient, {name}, N = {rows:,}", ours, theirs, note)


def whole_fit(name, kernel, seed):
    data, _, z, y = problem(1000, seed)
    reached = gb.fit(data, kernel=kernel, lag=LAGS).log_likelihood
    peers = []
    jobs = [
        lambda: gb.fit(data, kernel=kernel, lag=LAGS),
        lambda: peers.append(Peer(z, y[:, 0], "linear" in name).fit()),
        lambda: Peer(z, y[:, 0], "linear" in name).fit(target=reached),
    ]
    ours, theirs, matched = seconds(jobs, 3)
    note = (
        f"log likelihood {reached:.1f} against {peers[0].log_likelihood():.1f}; "
        f"{matched / ours:.1f}× if GPyTorch stops on reaching ours"
    )
    report(f"Whole fit, {name}, N = 1,000, record {seed + 1}", ours, theirs, note, unit=1)


def simulation():
    data, _, z, y = problem(1000)
    test = plant(STEPS, seed=9)
    model, peer = gb.fit(data, kernel=RBF() + Linear(), lag=LAGS), Peer(z, y[:, 0], True).fit()
    for paths, job in ((0, "Free run, per step"), (200, "200 sample paths, per step")):
        jobs = [
            lambda paths=paths: model.simulate(test.u[5:], past=test[:5], paths=paths),
            lambda paths=paths: peer.simulate(test.u, paths),
        ]
        seconds(jobs, 1)  # both sides build their caches
        report(job, *(each / STEPS for each in seconds(jobs, 5)), unit=1e6)


if __name__ == "__main__":
    print(f"torch {torch.__version__}, GPyTorch {gpytorch.__version__}, {torch.get_num_threads()} threads\n")
    print("| job | gpbeh | GPyTorch | ratio | |\n|---|---|---|---|---|")
    kernels = {"RBF": RBF(), "RBF + linear": RBF() + Linear()}
    warnings.simplefilter("ignore", gb.ExtrapolationWarning)
    with gpytorch.settings.max_cholesky_size(10_000):  # its exact path
        for rows in (1000, 3000):
            for name, kernel in kernels.items():
                likelihood(rows, name, kernel)
        for seed, (name, kernel) in enumerate([*kernels.items()] * 2):
            whole_fit(name, kernel, seed)
    simulation()
