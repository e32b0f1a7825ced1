"""The likelihood inside users' own Pyro programs."""

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from quadrature import rows
from reference import rbf, saturating

import gpbeh as gb
from gpbeh.kernels import RBF, Linear

DATA = saturating(30)


@pytest.mark.parametrize("centres", [None, 29])
def test_the_density_and_its_gradient_equal_plain_torch(centres):
    z, y = map(torch.as_tensor, rows(DATA, 1))
    scale, shift = (
        torch.tensor(each, dtype=torch.float64, requires_grad=True) for each in ([1, 2, 1.5], 0.3)
    )
    variance, noise = 2 * scale[0], shift**2
    kernel = RBF(lengthscale=scale, variance=variance) + Linear(variance=0.5)
    gp = gb.likelihood(DATA, kernel=kernel, lag=1, noise=noise, centres=centres)
    ours = gp.log_prob(gp.y - shift.to(gp.y) * gp.z[:, :1])
    gram = variance * torch.exp(-0.5 * ((z[:, None] - z) / scale).square().sum(2)) + 0.5 * z @ z.T
    theirs = dist.MultivariateNormal(shift * z[:, 0], gram + noise * torch.eye(29)).log_prob(y)
    assert ours.item() == pytest.approx(theirs.item(), abs=1e-6)
    for mine, expected in zip(
        *(torch.autograd.grad(3 * each, [scale, shift], retain_graph=True) for each in (ours, theirs)),
        strict=True,
    ):
        np.testing.assert_allclose(mine, expected, rtol=1e-6)


def test_pyros_own_nuts_finds_a_mean_function_and_the_noise():
    u, e = np.random.default_rng(0).standard_normal((2, 40))
    data = gb.Record(u, 3 * u + 0.3 * e)

    def model():
        gain = pyro.sample("gain", dist.Normal(torch.zeros((), dtype=torch.float64), 3.0))
        gp = gb.likelihood(data, kernel=RBF(lengthscale=1, variance=1e-4), lag=0, device="cpu")
        pyro.sample("y", gp, obs=gp.y - gain * gp.z)

    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        run = pyro.infer.MCMC(pyro.infer.NUTS(model), 60, 60, disable_progbar=True)
        run.run()
        noise = pyro.infer.Predictive(model, run.get_samples())()["noise"]
    assert run.get_samples()["gain"].mean() * data.y.std() / u.std() == pytest.approx(3, abs=0.15)
    assert noise.mean().sqrt() * data.y.std() == pytest.approx(0.3 * e.std(), rel=0.15)


@pytest.mark.parametrize("traced", [False, True])
def test_the_sites_do_not_depend_on_which_tensors_need_gradients(traced):
    kernel = RBF("u", variance=torch.ones((), requires_grad=traced)) + Linear("y")
    trace = pyro.poutine.trace(gb.likelihood).get_trace(DATA, kernel=kernel, lag=1, prefix="gp.")
    assert trace.stochastic_nodes == ["gp.raw_lengthscale", "gp.raw_variance", "gp.raw_noise"]


def test_a_prior_may_itself_depend_on_the_model():
    centre = torch.tensor(0.5, dtype=torch.float64, requires_grad=True)
    options = {"lag": 1, "noise": 0.1, "device": "cpu"}
    kernel = Linear(variance=dist.LogNormal(centre, 2.0))
    site = pyro.poutine.trace(gb.likelihood).get_trace(DATA, kernel=kernel, **options).nodes["raw_variance"]
    (slope,) = torch.autograd.grad(site["fn"].log_prob(site["value"]), centre)
    assert slope.item() == pytest.approx((site["value"].item() - 0.5) / 4)
    with pytest.raises(gb.PriorError, match="bounds that vary"):
        gb.likelihood(DATA, kernel=Linear(variance=dist.Uniform(0.0, centre)), **options)


def test_a_second_derivative_is_refused():
    noise = torch.tensor(0.1, requires_grad=True)
    gp = gb.likelihood(DATA, kernel=Linear(variance=1), lag=1, noise=noise)
    with pytest.raises(NotImplementedError, match="no second derivatives"):
        torch.autograd.grad(gp.log_prob(gp.y), noise, create_graph=True)


def test_its_samples_have_the_kernels_covariance():
    gp = gb.likelihood(DATA[:6], kernel=RBF(lengthscale=2, variance=1), lag=1, noise=0.2, device="cpu")
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        drawn = gp.sample((20_000,)).numpy()
    z, _ = rows(DATA[:6], 1)
    np.testing.assert_allclose(np.cov(drawn[:, :, 0].T), rbf(z, z, 2) + 0.2 * np.eye(5), atol=0.04)
    with pytest.raises(ValueError, match=r"must have shape \(5, 1\)"):
        gp.log_prob(gp.y[:, 0])
