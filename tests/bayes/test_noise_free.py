"""The limit of vanishing noise."""

import numpy as np
import pyro.distributions as dist
import pytest
from quadrature import rows
from reference import hammerstein, monomials, rbf
from scipy.special import logsumexp
from scipy.stats import multivariate_normal, norm

import gpbeh as gb
from gpbeh.kernels import RBF, Linear, Polynomial

pytestmark = pytest.mark.filterwarnings("ignore::gpbeh.ExtrapolationWarning")

U = np.random.default_rng(0).uniform(-1, 1, 40)
SQUARE = gb.Record(U, 1 + U - 2 * U**2)


def test_the_lowest_rank_that_interpolates_wins():
    kernels = {f"degree {k}": Polynomial("u", degree=k, ard=False) + Linear("y") for k in (1, 2, 3)}
    ranking = gb.compare(hammerstein(80), kernels=kernels | {"rbf": RBF()}, lags=[2, 3], noise=0)
    table = ranking.table.set_index(["kernel", "lag"])
    assert table.index[0] == ("degree 2", 2) and table["probability"].tolist() == [1] + [0] * 7
    assert table["rank"]["degree 2", 2] == 10 + 2 and table["rank"]["rbf", 2] == 77
    assert "no interpolant" in table["note"]["degree 1", 2]
    test = hammerstein(30, seed=1)
    np.testing.assert_allclose(ranking.best.simulate(test.u[2:], past=test[:2]).mean, test.y[2:], atol=1e-5)


def test_ties_go_by_the_pseudo_determinant():
    (z, y), grid = rows(SQUARE, 0), np.linspace(-20, 20, 401)
    features, kernels, expected = monomials(z, 2), {}, []
    for centre in (0.0, 3.0):
        kernels[f"about {centre}"] = Polynomial(lengthscale=1, variance=dist.LogNormal(centre, 1.0))
        laws = (multivariate_normal(cov=np.exp(x) * features @ features.T, allow_singular=True) for x in grid)
        expected.append(logsumexp([law.logpdf(y) for law in laws] + norm(centre).logpdf(grid)) + np.log(0.1))
    table = gb.compare(SQUARE, kernels=kernels, lags=[0], noise=0).table
    np.testing.assert_allclose(table["log_evidence"], expected, atol=0.05)
    assert table["probability"][0] == pytest.approx(1 / (1 + np.exp(expected[1] - expected[0])), abs=0.01)


def test_a_kernel_of_infinite_rank_has_the_stated_floor():
    z, y = rows(SQUARE, 0)
    table = gb.compare(SQUARE, kernels=[RBF(lengthscale=1, variance=3)], lags=[0], noise=0).table
    values, vectors = np.linalg.eigh(3 * rbf(z, z) + 1e-10 * (1 + 3) * np.eye(40))
    expected = norm(scale=np.sqrt(values)).logpdf(vectors.T @ y).sum()
    assert table["log_evidence"][0] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("kernel", [RBF(), Polynomial("u", degree=3) + Linear("y")], ids=["rbf", "cubic"])
def test_every_draw_interpolates_and_obeys_the_identity(kernel):
    train, test = hammerstein(18 if kernel.kernels else 30), hammerstein(8, seed=1)
    draws = gb.sample(train, kernel=kernel, lag=2, noise=0, chains=1, draws=60, warmup=40, acceptance=0.9)
    check = draws.error_identity(test)
    assert "noise" not in draws.values and check.weighted_error.shape == (60, 6)
    np.testing.assert_allclose(check.weighted_error, check.norm_increase, rtol=1e-6, atol=1e-9)
    np.testing.assert_allclose(draws[7].predict(train).mean, train.y[2:], atol=1e-4)
    assert draws.covariance(train).max() < 1e-6 * train.y.var()


def test_equal_regressors_with_different_outputs_rule_out_even_an_infinite_rank():
    u = np.sign(U)
    data = gb.Record(u, u + 0.5 * np.roll(u, 1))
    table = gb.compare(data, kernels=["rbf(u)"], lags=[0, 1], noise=0).table
    assert table["lag"].tolist() == [1, 0] and "no interpolant" in table["note"][1]


def test_noisy_data_have_no_interpolant():
    noisy = hammerstein(40, noise=0.1)
    with pytest.raises(gb.NoInterpolantError, match="leave noise out"):
        gb.sample(noisy, kernel=Linear(), lag=1, noise=0)
    with pytest.raises(gb.NoInterpolantError, match="no candidate interpolates"):
        gb.compare(noisy, kernels=[Linear()], lags=[1, 2], noise=0)
