import gpytorch
import numpy as np
import pyro.distributions as dist
import pytest
import torch
from reference import cross_coupled, hammerstein, rbf, windows
from scipy.stats import multivariate_normal

from gpbeh.core import likelihood
from gpbeh.core.potential import Potential
from gpbeh.data.lags import Layout
from gpbeh.kernels import (
    RBF,
    Coregional,
    Custom,
    Decay,
    Features,
    Hammerstein,
    Linear,
    Matern,
    PerOutput,
    Polynomial,
    RankOne,
    Volterra,
)
from gpbeh.kernels.hyperparameters import Hyperparameters

KERNELS = [
    RBF() + Linear(ard=True),
    RBF(ard=False) * Linear("y"),
    *(Matern(nu=nu) for nu in (0.5, 1.5, 2.5)),
    Polynomial(degree=3, offset=None),
    Volterra("u") + Volterra("y", degree=2),
    Decay(Hammerstein() + Features(torch.tanh, "y")),
    PerOutput(RBF()),
    Coregional(RBF()) + Coregional(Linear()) + RankOne(torch.sin, "y"),
    RBF(lengthscale=dist.Gamma(3.0, 1.0), variance=dist.Uniform(0.5, 2.0)),
    Custom(
        gpytorch.kernels.ScaleKernel(
            gpytorch.kernels.RQKernel(lengthscale_prior=gpytorch.priors.GammaPrior(2, 1))
        )
    ),
]


def potential_of(kernel, data, centres=None):
    z, y = map(torch.as_tensor, windows(data.u, data.y, 1))
    hyperparameters = Hyperparameters(
        kernel, None, Layout.of(1, data.u_names, data.y_names), z.device, learn=True
    )
    operators = hyperparameters.operators(hyperparameters.start)
    groups = {i: None if centres is None else each.sites(z[:centres]) for i, each in enumerate(operators)}
    return Potential(hyperparameters, z, y, groups), hyperparameters.vector.start


def assert_gradient_matches_differences(potential, start):
    point = start + 0.3 * np.random.default_rng(0).standard_normal(len(start))
    steps = 1e-5 * np.eye(len(point))
    differences = [(potential(point + step)[0] - potential(point - step)[0]) / 2e-5 for step in steps]
    gradient = potential(point)[1]
    np.testing.assert_allclose(gradient, differences, rtol=1e-5, atol=1e-7 * np.abs(gradient).max())


@pytest.mark.parametrize("centres", [None, 5])
@pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: repr(kernel)[:30])
def test_gradients_match_finite_differences(kernel, centres):
    assert_gradient_matches_differences(*potential_of(kernel, cross_coupled(40), centres))


@pytest.mark.parametrize("kept", [0, 1 << 25])
def test_gradients_hold_over_many_blocks(kept, monkeypatch):
    monkeypatch.setattr(likelihood, "_KEPT_CELLS", kept)
    assert_gradient_matches_differences(*potential_of(RBF() + Linear(), hammerstein(900, noise=0.1)))


def test_the_low_rank_likelihood_is_titsias_s_bound():
    data = hammerstein(80, noise=0.1)
    z, y = windows(data.u, data.y, 1)
    kernel = RBF(lengthscale=1.5, variance=2)
    (exact, start), low_rank = potential_of(kernel, data), potential_of(kernel, data, 15)[0]
    gram, noise = 2 * rbf(z, z, 1.5), np.exp(start[0]) * np.eye(len(z))
    nystrom = gram[:, :15] @ np.linalg.solve(gram[:15, :15], gram[:15])
    bound = multivariate_normal(cov=nystrom + noise).logpdf(y[:, 0]) - np.trace(gram - nystrom) / (
        2 * noise[0, 0]
    )
    slack = multivariate_normal(cov=gram + noise).logpdf(y[:, 0]) - bound
    assert low_rank(start)[0] - exact(start)[0] == pytest.approx(slack, rel=1e-7)
