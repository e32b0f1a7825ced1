import arviz as az
import numpy as np
import pytest
from reference import cross_coupled, monomials, rbf, standardised, windows
from scipy.stats import multivariate_normal

import gpbeh as gb
from gpbeh.kernels import RBF, Coregional, Linear, PerOutput, Polynomial


@pytest.mark.filterwarnings("ignore:At least one parameter has an ESS below")
def test_arviz_takes_the_draws(tmp_path):
    draws = gb.sample(gb.examples.valve(60), kernel=RBF("u") + Linear("y"), lag=2, draws=150, acceptance=0.9)
    data = draws.to_arviz()
    summary = az.summary(data)
    assert set(summary.index) == set(draws.summary().index) >= {"lengthscale[command(t-2)]", "rbf_variance"}
    assert float(summary["mean"]["noise"]) == pytest.approx(draws.values["noise"].mean(), abs=1e-3)
    assert data.sample_stats["diverging"].dtype == bool and data.log_likelihood["y"].shape == (2, 150, 58)
    assert az.plot_trace(data) is not None
    data.to_netcdf(tmp_path / "draws.nc")
    assert az.from_netcdf(tmp_path / "draws.nc").load().equals(data)


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
def test_arviz_compares_the_candidates():
    ranking = gb.compare(gb.examples.valve(100), kernels={"linear": Linear()}, lags=[1, 3])
    exported = ranking.to_arviz()
    assert az.compare(exported).index[0] == "linear, lag 3"
    loo = az.loo(exported["linear, lag 3"])
    assert loo.elpd == pytest.approx(ranking.table["one_step_loo"][0], abs=0.5)


def coupled_gram(z, values):
    return np.kron(rbf(z, z, 2), values["coupling"]) + np.diag(np.tile([0.1, 0.2], len(z)))


def shared_gram(z, values):
    return np.kron(values["variance"] * rbf(z, z, 2) + values["noise"] * np.eye(len(z)), np.eye(2))


def finite_gram(z, values):
    features = monomials(z[:, :1], 2)
    return np.kron(values["variance"] * features @ features.T + values["noise"] * np.eye(len(z)), np.eye(2))


@pytest.mark.parametrize(
    ("kernel", "noise", "gram_at"),
    [
        (Coregional(RBF(lengthscale=2, variance=1)), [0.1, 0.2], coupled_gram),
        (RBF(lengthscale=2), None, shared_gram),
        (Polynomial("pump(t-1)", lengthscale=1), None, finite_gram),
    ],
    ids=["coupled", "shared", "finite"],
)
def test_leave_one_out_equals_brute_force(kernel, noise, gram_at):
    data = cross_coupled(31)
    draws = gb.sample(data, kernel=kernel, lag=1, noise=noise, method="laplace", chains=1, draws=3)
    z, y = windows(*standardised(data), 1)
    gram, y = gram_at(z, {name: each[0, 2] for name, each in draws.values.items()}), y.ravel()
    others = (np.arange(60) // 2 != row for row in range(30))
    expected = [
        multivariate_normal(cov=gram).logpdf(y) - multivariate_normal(cov=gram[kept][:, kept]).logpdf(y[kept])
        for kept in others
    ]
    np.testing.assert_allclose(draws.log_likelihood()[0, 2], expected, atol=1e-7)


@pytest.mark.filterwarnings("ignore::gpbeh.SamplingWarning")
def test_parameters_that_share_a_keyword_get_distinct_names():
    kernel = PerOutput(RBF("u", ard=False) + RBF("y", lengthscale=2), Linear())
    draws = gb.sample(data := cross_coupled(40), kernel=kernel, lag=1, method="laplace", draws=5)
    first, second = data.y_names
    expected = [
        f"lengthscale_{first}",
        f"rbf_variance_{first}_1",
        f"rbf_variance_{first}_2",
        f"variance_{second}",
    ]
    assert list(draws.values) == [*expected, f"noise_{first}", f"noise_{second}"]
