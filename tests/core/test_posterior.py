"""The noisy posterior against GPyTorch's exact Cholesky, scikit-learn and high precision."""

import gpytorch
import numpy as np
import pytest
import torch
from reference import cross_coupled, precise_rbf_posterior, rbf, saturating, standardised, windows
from scipy.stats import multivariate_normal
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as sk

import gpbeh as gb
from gpbeh.core.centres import EXACT_SITES
from gpbeh.kernels import RBF, Coregional, Linear, Matern

pytestmark = pytest.mark.filterwarnings("ignore::gpbeh.ExtrapolationWarning")

SCALES = [0.8, 3.0, 1.5]


def in_standard_units(model, train, test):
    """Return the model's joint mean and covariance of f, scaled as the references see them."""
    distribution, scale = model.distribution(test), train.y.std(axis=0)
    every = np.tile(scale, len(distribution.mean))
    mean = (distribution.mean.cpu().numpy() - train.y.mean(axis=0)) / scale
    return mean, distribution.covariance_matrix.cpu().numpy() / every / every[:, None]


@pytest.mark.parametrize("rows", [100, 800, 801, 1500])
def test_it_equals_scikit_learn(rows):
    train, test = saturating(rows + 1), saturating(30, seed=1, amplitude=1.5)
    kernel = Matern(lengthscale=SCALES, variance=2) + Linear(variance=0.5)
    model = gb.fit(train, kernel=kernel, lag=1, noise=2e-4)
    theirs = GaussianProcessRegressor(
        2 * sk.Matern(SCALES, nu=2.5) + 0.5 * sk.DotProduct(0, "fixed"), alpha=2e-4, optimizer=None
    )
    theirs.fit(*windows(*standardised(train), 1))
    mean, covariance = theirs.predict(windows(*standardised(test, train), 1)[0], return_cov=True)
    ours = in_standard_units(model, train, test)
    np.testing.assert_allclose(ours[0][:, 0], mean, atol=1e-8)
    np.testing.assert_allclose(ours[1], covariance, atol=1e-10)
    np.testing.assert_allclose(
        model.predict(test).std[:, 0] / train.y.std(), np.sqrt(covariance.diagonal() + 2e-4), rtol=1e-7
    )
    assert model.log_likelihood == pytest.approx(theirs.log_marginal_likelihood_value_, abs=1e-6)


@pytest.mark.parametrize("rows", [60, 450])
def test_coupled_outputs_equal_gpytorch(rows):
    train, test = cross_coupled(rows + 1), cross_coupled(12, seed=1)
    z, y = map(torch.as_tensor, windows(*standardised(train), 1))
    bases = [gpytorch.kernels.RBFKernel(), gpytorch.kernels.MaternKernel(1.5)]
    likelihood = gpytorch.likelihoods.MultitaskGaussianLikelihood(2, has_global_noise=False).double()
    likelihood.task_noises = torch.tensor([0.01, 0.03], dtype=torch.float64)

    class Theirs(gpytorch.models.ExactGP):
        def __init__(self):
            super().__init__(z, y, likelihood)
            self.kernel = gpytorch.kernels.LCMKernel(bases, num_tasks=2).double()

        def forward(self, z):
            return gpytorch.distributions.MultitaskMultivariateNormal(z.new_zeros(len(z), 2), self.kernel(z))

    theirs = Theirs().requires_grad_(False)
    couplings = [each.task_covar_module.covar_matrix.to_dense() for each in theirs.kernel.covar_module_list]
    fixed = {"lengthscale": np.log(2), "variance": 1}
    kernel = Coregional(RBF(**fixed), coupling=couplings[0]) + Coregional(
        Matern(nu=1.5, **fixed), coupling=couplings[1]
    )
    model = gb.fit(train, kernel=kernel, lag=1, noise=[0.01, 0.03])
    with gpytorch.settings.max_cholesky_size(10_000):
        log_likelihood = likelihood(theirs(z)).log_prob(y)
        expected = theirs.eval()(torch.as_tensor(windows(*standardised(test, train), 1)[0]))
        mean, covariance = in_standard_units(model, train, test)
        np.testing.assert_allclose(mean, expected.mean, atol=1e-9)
        np.testing.assert_allclose(covariance, expected.covariance_matrix, atol=1e-9)
    assert model.log_likelihood == pytest.approx(log_likelihood.item(), abs=1e-7)


@pytest.mark.parametrize("noise", [0.01, [0.01, 0.01], [0.01, 0.2]])
def test_outputs_that_share_a_kernel_have_independent_likelihoods(noise):
    train = cross_coupled(50)
    z, y = windows(*standardised(train), 1)
    model = gb.fit(train, kernel=RBF(lengthscale=2, variance=1), lag=1, noise=noise)
    grams = [rbf(z, z, 2) + each * np.eye(49) for each in np.broadcast_to(noise, 2)]
    assert model.log_likelihood == pytest.approx(
        sum(multivariate_normal(cov=grams[i]).logpdf(y[:, i]) for i in (0, 1))
    )
    assert len(model.posterior.factors) == np.size(noise)


@pytest.mark.parametrize("rows", [80, 900])
@pytest.mark.parametrize(("noise", "tolerance"), [(1e-2, 1e-8), (1e-6, 1e-5)])
def test_the_identity_holds_with_noise(rows, noise, tolerance):
    train, test = cross_coupled(rows + 1), cross_coupled(4, seed=1)
    (z, y), (query, measured) = windows(*standardised(train), 1), windows(*standardised(test, train), 1)
    check = gb.fit(train, kernel=RBF(lengthscale=1.5, variance=1), lag=1, noise=noise).error_identity(test)

    def energy(z, y):
        return np.sum(y * np.linalg.solve(rbf(z, z, 1.5) + noise * np.eye(len(z)), y))

    increase = [
        energy(np.vstack([z, query[i]]), np.vstack([y, measured[i]])) - energy(z, y) for i in range(3)
    ]
    np.testing.assert_allclose(check.weighted_error, increase, rtol=tolerance)
    np.testing.assert_allclose(check.norm_increase, increase, rtol=tolerance)


def test_tiny_noise_on_dense_data_keeps_the_variance_right():
    x = np.linspace(-1, 1, 60)
    train, test = gb.Record(x, np.sin(3 * x)), gb.Record(np.linspace(-1.1, 1.1, 23), np.zeros(23))
    model = gb.fit(train, kernel=RBF(lengthscale=1, variance=1), lag=0, noise=1e-8)
    mean, variance = precise_rbf_posterior(*standardised(train), standardised(test, train)[0], 1, 1e-8)
    ours = in_standard_units(model, train, test)
    np.testing.assert_allclose(ours[0][:, 0], mean, atol=1e-8)
    np.testing.assert_allclose(ours[1].diagonal(), variance, rtol=1e-4)


def test_noise_below_rounding_tends_to_the_interpolant():
    x = np.linspace(-1, 1, 300)
    data = gb.Record(x, np.sin(3 * x))
    prediction = gb.fit(data, kernel=RBF(lengthscale=1, variance=1), lag=0, noise=1e-18).predict(data)
    np.testing.assert_allclose(prediction.mean, data.y, atol=1e-6)
    assert 0 < prediction.std.min() <= prediction.std.max() < 1e-5


@pytest.mark.parametrize(
    "kernel", [RBF(lengthscale=SCALES, variance=2), Matern(nu=1.5, lengthscale=SCALES, variance=2)]
)
def test_the_switch_to_low_rank_does_not_show(kernel):
    data, test = saturating(EXACT_SITES + 2), saturating(200, seed=1, amplitude=1.1)
    low_rank = gb.fit(data, kernel=kernel, lag=1, noise=1e-3)
    z, y = windows(*standardised(data), 1)
    reference = 2 * (sk.RBF(SCALES) if isinstance(kernel, RBF) else sk.Matern(SCALES, nu=1.5))
    theirs = GaussianProcessRegressor(reference, alpha=1e-3, optimizer=None).fit(z, y)
    mean, std = theirs.predict(windows(*standardised(test, data), 1)[0], return_std=True)
    ours = low_rank.predict(test)
    assert "low rank" in str(low_rank)
    assert "exact" in str(gb.fit(data[:-1], kernel=kernel, lag=1, noise=1e-3))
    np.testing.assert_allclose((ours.mean[:, 0] - data.y.mean()) / data.y.std(), mean, atol=0.01 * 1e-3**0.5)
    np.testing.assert_allclose(ours.std[:, 0] / data.y.std(), np.sqrt(std**2 + 1e-3), rtol=0.01)
    assert low_rank.log_likelihood == pytest.approx(theirs.log_marginal_likelihood_value_, abs=0.05)


def test_the_switch_does_not_show_in_a_tuned_model():
    data, test = saturating(EXACT_SITES + 2), saturating(200, seed=1)
    below, above = (gb.fit(each, kernel=RBF(), lag=1) for each in (data[:-1], data))
    np.testing.assert_allclose(above.predict(test).mean, below.predict(test).mean, atol=0.1 * 0.02)
    np.testing.assert_allclose(above.predict(test).std, below.predict(test).std, rtol=0.01)
    assert above.log_likelihood - below.log_likelihood == pytest.approx(
        below.log_likelihood / below.rows, abs=3
    )
