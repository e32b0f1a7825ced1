import random
import subprocess
import sys

import calibration
import gpytorch
import nbformat
import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from nbclient import NotebookClient
from quadrature import LOG_NOISES, log_joint, rows
from reference import cross_coupled, rbf, saturating
from scipy.special import softmax
from scipy.stats import gamma, kstest, norm

import gpbeh as gb
from gpbeh.bayes.sample import problem
from gpbeh.bayes.samplers import Chain
from gpbeh.bayes.steering import Steering
from gpbeh.bayes.target import Target
from gpbeh.bayes.warp import Warp
from gpbeh.kernels import RBF, Coregional, Decay, Linear

pytestmark = pytest.mark.filterwarnings("ignore::gpbeh.ExtrapolationWarning")

DATA, TEST = saturating(40), saturating(15, seed=1)


def logs(values):
    return np.log(np.column_stack([each.reshape(each.shape[0] * each.shape[1], -1) for each in values]))


@pytest.fixture(scope="module")
def plain_pyro():
    z, y = map(torch.as_tensor, rows(DATA, 1))
    one = torch.ones((), dtype=torch.float64)

    def model():
        scale = pyro.sample("lengthscale", dist.Gamma(3 * one, 1).expand([3]).to_event(1))
        variance = pyro.sample("variance", dist.HalfNormal(2 * one))
        noise = pyro.sample("noise", dist.Uniform(0 * one, 0.5))
        squares = ((z[:, None] - z) / scale).square().sum(2)
        gram = variance * torch.exp(-0.5 * squares) + noise * torch.eye(len(z))
        pyro.sample("y", dist.MultivariateNormal(0 * y, gram), obs=y)

    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        run = pyro.infer.MCMC(pyro.infer.NUTS(model), 500, 100, disable_progbar=True)
        run.run()
    return logs(run.get_samples(group_by_chain=True)[name] for name in ("lengthscale", "variance", "noise"))


@pytest.mark.parametrize("method", ["nuts", "laplace", "svi"])
def test_the_moments_equal_those_of_a_plain_pyro_model(method, plain_pyro):
    kernel = RBF(lengthscale=dist.Gamma(3.0, 1.0), variance=dist.HalfNormal(2.0))
    draws = gb.sample(DATA, kernel=kernel, lag=1, noise=dist.Uniform(0.0, 0.5), method=method, draws=300)
    found, spread = logs(draws.values.values()), plain_pyro.std(axis=0)
    np.testing.assert_allclose(found.mean(axis=0) / spread, plain_pyro.mean(axis=0) / spread, atol=0.25)
    np.testing.assert_allclose(found.std(axis=0), spread, rtol=0.2)


@pytest.mark.parametrize(("method", "count"), [("nuts", 25), ("laplace", 40)])
def test_the_ranks_of_true_parameters_are_uniform(method, count):
    found = [calibration.ranks(method, seed, rows=20, thinning=3) for seed in range(count)]
    assert calibration.uniformity(found)[1].min() > 0.005
    assert calibration.uniformity(np.vstack(found).reshape(-1, 1))[1] > 0.01


def test_a_wrong_steering_still_samples_the_right_posterior(monkeypatch):
    (z, y), grid = rows(DATA, 1), np.linspace(-3, 4, 141)
    shares = softmax(log_joint(lambda x: rbf(z, z, np.exp(x)), norm.logpdf, y, grid))
    kernel = RBF(lengthscale=dist.LogNormal(0.0, 1.0), variance=1, ard=False)
    target = Target.of(*problem(DATA, kernel, 1, None, "cpu"))
    warp, random = Warp.of(target.potential, target.mode), np.random.default_rng(0)
    askew = Steering(np.zeros((1, 2)), 50.0, np.array([[0.7, -0.7]]), 0.8)
    assert Steering.of(warp, 1000, random) is not None
    assert Chain(warp, askew, 100, 10, 0.8, random).run()[1]["step_size"][0] != 0.8  # it gave up steering
    monkeypatch.setattr("gpbeh.bayes.samplers._MOST_REFUSED", 1.0)
    points = warp.points(Chain(warp, askew, 4000, 10, 0.8, random).run()[0])
    for found, axis, own in zip(points.T, (grid, LOG_NOISES), (shares.sum(1), shares.sum(0)), strict=True):
        spread = np.sqrt(own @ np.square(axis - own @ axis))
        assert found.mean() == pytest.approx(own @ axis, abs=0.15 * spread)
        assert found.std() == pytest.approx(spread, rel=0.12)


def test_a_gpytorch_kernel_is_sampled_under_its_own_prior():
    own = gpytorch.kernels.RBFKernel(lengthscale_prior=gpytorch.priors.GammaPrior(2.0, 4.0))
    draws = gb.compare(DATA[:15], kernels=[own], lags=[1]).draws()
    (z, y), grid = rows(DATA[:15], 1), np.linspace(-6, 3, 91)
    joint = log_joint(
        lambda x: rbf(z, z, np.exp(x)), lambda x: gamma.logpdf(np.exp(x), 2, 0, 0.25) + x, y, grid
    )
    assert draws.evidence.log_evidence == pytest.approx(np.log(np.exp(joint).sum()), abs=0.1)
    assert np.log(draws.values["noise"]).mean() == pytest.approx(softmax(joint).sum(0) @ LOG_NOISES, abs=0.25)


@pytest.mark.filterwarnings("ignore:Singular sample")
@pytest.mark.parametrize(
    "prior",
    [dist.Wishart(torch.tensor(4.0), torch.eye(2) / 4), dist.LKJCholesky(2, 2.0), dist.LKJ(2, 2.0)],
    ids=lambda prior: type(prior).__name__,
)
def test_a_prior_on_the_coupling_weighs_the_likelihood(prior):
    """The evidence is the prior's average of the likelihood."""
    data, kernel = cross_coupled(7), Coregional(RBF(lengthscale=2, variance=1), coupling=prior)
    draws = gb.compare(data, kernels=[kernel], lags=[0], noise=0.3).draws()
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        couplings = prior.sample((20_000,)).double()
    couplings = couplings @ couplings.mT if isinstance(prior, dist.LKJCholesky) else couplings
    u, y = (torch.as_tensor((each - each.mean(axis=0)) / each.std(axis=0)) for each in (data.u, data.y))
    grams = torch.kron(torch.as_tensor(rbf(u.numpy(), u.numpy(), 2))[None], couplings) + 0.3 * torch.eye(14)
    expected = dist.MultivariateNormal(0 * y.flatten(), grams).log_prob(y.flatten()).exp().mean().log()
    assert draws.evidence.log_evidence == pytest.approx(expected.item(), abs=0.1)
    assert "coupling[flow, level]" in draws.summary().index


@pytest.mark.filterwarnings("ignore::gpbeh.DivergenceWarning")
def test_the_prior_predictive_has_the_priors_variance():
    kernel, scale = RBF(variance=dist.Uniform(1.0, 3.0)), DATA.y.std()
    prior = gb.prior_predictive(DATA, kernel=kernel, lag=1, noise=0.5, draws=40)
    paths = (prior.simulate(TEST.u[1:], past=TEST[:1], paths=1200).paths - DATA.y.mean()) / scale
    assert abs(paths.mean()) < 0.15 and np.square(paths[:, 0]).mean() == pytest.approx(2.5, rel=0.15)
    np.testing.assert_allclose(prior.predict(TEST).mean, DATA.y.mean())


def test_prior_draws_follow_the_documented_priors():
    own = gpytorch.kernels.RBFKernel(lengthscale_prior=gpytorch.priors.GammaPrior(2.0, 4.0))
    prior = gb.prior_predictive(DATA[:8], kernel=RBF(ard=False) + Decay(Linear()) + own, lag=1, draws=150)
    first, decay, custom = zip(*(member.kernel.kernels for member in prior.members), strict=True)
    offsets = np.log([each.lengthscale for each in first]) - 0.5 * np.log(3)
    assert np.mean(offsets < 0) == pytest.approx(0.75 / 3.25, abs=0.1)
    for values, law in (
        (offsets[offsets > 0] / 2.5, "halfnorm"),
        (np.log([each.variance for each in first]) / 4, "norm"),
        ([np.log(each.rate / (1 - each.rate)) for each in decay], norm(1.5, 2).cdf),
        ([member.noise[0] for member in prior.members], "expon"),
        ([each.code.lengthscale.item() for each in custom], gamma(2, 0, 0.25).cdf),
    ):
        assert kstest(values, law).pvalue > 0.01


def test_the_identity_and_its_covariance_come_for_every_draw():
    draws = gb.sample(DATA, kernel=RBF(), lag=1, method="laplace", chains=1, draws=12)
    check, covariance = draws.error_identity(TEST), draws.covariance(TEST)
    z, y = rows(DATA, 1)
    query = (draws[0].regressors(TEST) - draws[0].regressors(DATA)[0]) / [
        *DATA.u.std(0).repeat(2),
        DATA.y.std(),
    ] + z[0]
    measured = (TEST.y[1:, 0] - DATA.y.mean()) / DATA.y.std()
    assert check.weighted_error.shape == (12, 14) and covariance.shape == (12, 14, 1, 1)
    for number in (0, 11):
        scale, variance, noise = (each[0, number] for each in draws.values.values())
        both, targets = np.vstack([z, query[3]]), np.append(y, measured[3])
        gram = variance * rbf(both, both, scale) + noise * np.eye(40)
        increase = targets @ np.linalg.solve(gram, targets) - y @ np.linalg.solve(gram[:-1, :-1], y)
        assert check.weighted_error[number, 3] == pytest.approx(increase, rel=1e-5)
        assert check.norm_increase[number, 3] == pytest.approx(increase, rel=1e-5)
        expected = (1 / np.linalg.inv(gram)[-1, -1] - noise) * DATA.y.var()
        assert covariance[number, 3, 0, 0] == pytest.approx(expected, rel=1e-5)


SCRIPT = """
import hashlib, os, sys, time
import torch
import gpbeh as gb
from gpbeh.bayes.workers import workers
torch.set_num_threads(2)
def run():
    draws = gb.sample(gb.examples.valve(60), kernel="rbf", lag=1, chains=4, draws=30, warmup=20, seed=3)
    return hashlib.sha1(draws.points.tobytes()).hexdigest(), len({chain.tobytes() for chain in draws.points})
first = run()
while True:
    with workers(2, torch.device("cpu")) as results:
        if len(set(results([lambda: (time.sleep(0.1), os.getpid())[1]] * 2))) == 2:
            break
print(first == run(), first[1])
"""


@pytest.mark.parametrize("given_as", ["a script without a guard", "typed lines"])
def test_chains_repeat_wherever_they_run(given_as, tmp_path):
    """The first run mostly ends before a worker has started, and the second shares its chains with one."""
    (script := tmp_path / "script.py").write_text(SCRIPT)
    command = [sys.executable, "-" if given_as == "typed lines" else script]
    done = subprocess.run(command, input=SCRIPT, capture_output=True, text=True, timeout=200)
    assert done.stdout.split() == ["True", "4"], done.stderr


def test_chains_repeat_in_a_notebook():
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(SCRIPT)])
    NotebookClient(notebook, timeout=200).execute()
    printed = [output.text for output in notebook.cells[0].outputs if output.get("name") == "stdout"]
    assert "".join(printed).split() == ["True", "4"]


@pytest.mark.filterwarnings("ignore::gpbeh.SamplingWarning")
@pytest.mark.parametrize("method", ["nuts", "laplace", "svi"])
def test_a_seed_fixes_the_draws_and_nothing_global_changes(method):
    def state():
        generators = torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()  # noqa: NPY002
        return *generators, torch.get_num_threads(), list(pyro.get_param_store().keys())

    options = {"kernel": Linear(variance=dist.Gamma(2.0, 2.0)), "lag": 1, "draws": 10, "warmup": 5}
    before = state()
    found = [gb.sample(DATA, method=method, seed=seed, **options).values["noise"] for seed in (1, 1, 2)]
    assert state() == before and found[0].shape == (2, 10)
    assert np.array_equal(found[0], found[1]) and not np.array_equal(found[0], found[2])


def test_bad_chains_and_bad_weights_get_a_warning_that_says_what_to_do():
    with pytest.warns(gb.SamplingWarning) as caught:
        gb.sample(DATA, kernel=RBF(), lag=1, draws=30, warmup=30, acceptance=0.02)
    text = " ".join(str(each.message) for each in caught)
    assert "diverged" in text and "raise acceptance" in text and "r-hat" in text and "more draws" in text
    wide = Linear(variance=dist.LogNormal(-1.0, 8.0))
    with pytest.warns(gb.SamplingWarning, match="Pareto k.*method='nuts'"):
        for seed in range(4):  # the check fails about every other time
            gb.sample(DATA, kernel=wide + wide + wide, lag=1, method="laplace", draws=100, seed=seed)


def test_a_long_record_is_sampled_in_low_rank():
    u, e = np.random.default_rng(0).standard_normal((2, 8000))
    data = gb.Record(u, np.sin(2 * u) + 0.1 * e)
    draws = gb.sample(data, kernel=RBF(), lag=0, chains=1, draws=60, warmup=50)
    noise = np.sqrt(draws.values["noise"]) * data.y.std()
    assert noise.mean() == pytest.approx(0.1 * e.std(), rel=0.005)
    assert noise.std() == pytest.approx(0.1 / 16_000**0.5, rel=0.4)
    assert draws.model.members[0].rank < 100


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "gibbs"}, "one of .*nuts"),
        ({"chains": 0}, "chains must be"),
        ({"acceptance": 1}, "between 0 and 1"),
        ({"lag": 50}, "too few rows: lag 50"),
        ({"kernel": RBF(lengthscale=dist.Normal(0.0, 1.0))}, "lengthscale must be positive.*its prior"),
        ({"kernel": RBF(lengthscale=dist.LogNormal(torch.zeros(2), 1.0))}, r"shape \(2,\).*\(3,\)"),
        ({"kernel": RBF(lengthscale=dist.Normal(20.0, 20.0))}, "lengthscale must be positive"),
        ({"noise": dist.ImproperUniform(dist.constraints.positive, (), ())}, "a proper distribution"),
        ({"noise": dist.Poisson(1.0)}, "noise must be continuous"),
        ({"kernel": RBF(lengthscale=1, variance=1), "noise": 0.1}, "nothing to sample"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        gb.sample(DATA, **{"kernel": RBF(), "lag": 1} | options)
