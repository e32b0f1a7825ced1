import random
import subprocess
import sys

import gpytorch
import numpy as np
import pyro.distributions as dist
import pytest
import torch
from reference import (
    cross_coupled,
    first_order,
    hammerstein,
    nrmse,
    rbf,
    saturating,
    standardised,
    static,
    windows,
)
from scipy.linalg import solve_triangular
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as sk

import gpbeh as gb
from gpbeh.kernels import RBF, Coregional, Decay, Hammerstein, Linear, Matern, Polynomial, Volterra

pytestmark = pytest.mark.filterwarnings("ignore::gpbeh.ExtrapolationWarning")


def free_run(model, test, paths=0):
    return model.simulate(test.u[10:], past=test[:10], paths=paths)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_the_likelihood_is_as_good_as_scikit_learn_s():
    train = saturating(400)
    z, y = windows(*standardised(train), 1)
    # u(t) has no effect. Without a prior its lengthscale runs off to infinity, so leave it out.
    theirs = GaussianProcessRegressor(1.0 * sk.RBF([1.0] * 2) + sk.WhiteKernel(0.01)).fit(z[:, [0, 2]], y)
    model = gb.fit(train, kernel=RBF(), lag=gb.Lags(u=0, y=1, delay=1))
    assert model.log_likelihood == pytest.approx(theirs.log_marginal_likelihood_value_, abs=0.5)
    assert np.sqrt(model.noise[0]) * train.y.std() == pytest.approx(0.02, rel=0.1)


@pytest.mark.parametrize(
    "kernel",
    [
        None,
        RBF("u") + Linear("y"),
        Matern("u") + Linear(),
        Polynomial(),
        Volterra("u", degree=3) + Linear("y"),
        Volterra("u") + Linear("y"),
        Decay(Hammerstein()) + Linear("y"),
        gpytorch.kernels.ScaleKernel(gpytorch.kernels.RQKernel(ard_num_dims=5)),
    ],
    ids=lambda kernel: repr(kernel)[:20],
)
def test_each_kernel_learns_a_plant_that_it_can_express(kernel):
    model, test = gb.fit(hammerstein(300, noise=0.02), kernel=kernel, lag=2), hammerstein(200, seed=1)
    assert nrmse(free_run(model, test).mean, test.y[10:]) < 0.03


def test_a_wiggly_function_is_not_taken_for_noise():
    x = np.linspace(0, 1, 1200)
    y = np.sin(60 * x**4)
    data = gb.Record(x, y + 0.05 * np.random.default_rng(0).standard_normal(1200))
    assert nrmse(gb.fit(data, lag=0).predict(data).mean, y[:, None]) < 0.04


@pytest.mark.parametrize("kernel", [None, RBF() + Linear(), Coregional(RBF()) + Linear()], ids=str)
def test_a_cross_coupled_plant_is_simulated_jointly(kernel):
    train, test = cross_coupled(250, noise=(0.005, 0.03)), cross_coupled(400, seed=1, noise=(0.005, 0.03))
    model, clean = gb.fit(train, kernel=kernel, lag=1), cross_coupled(400, seed=1, noise=(0, 0))
    assert nrmse(free_run(model, clean).mean, clean.y[10:]) < 0.05
    assert model.predict(test).score(test).coverage == pytest.approx([0.9, 0.9], abs=0.1)


@pytest.mark.parametrize("seed", range(4))
def test_noise_is_not_taken_for_a_wiggly_function(seed):
    train = cross_coupled(250, seed, noise=(0.005, 0.03))
    assert np.sqrt(gb.fit(train, lag=1).noise) * train.y.std(axis=0) == pytest.approx([0.005, 0.03], rel=0.2)


def test_a_coupling_is_learned():
    random = np.random.default_rng(0)
    z = random.uniform(-2, 2, (100, 1))
    y = np.sin(3 * z) * [1, -1] + 0.1 * random.standard_normal((100, 2))
    B = np.array(gb.fit(static(z, y), kernel=Coregional(RBF()), lag=0).kernel.coupling)
    assert B[0, 1] / np.sqrt(B[0, 0] * B[1, 1]) < -0.99


def test_numbers_fix_parameters_and_distributions_are_their_priors():
    kernel = RBF(lengthscale=dist.Uniform(0.2, 0.3), variance=4.0, ard=False)
    model = gb.fit(saturating(100), kernel=kernel, lag=1, noise=dist.LogNormal(np.log(0.5), 1e-3))
    assert 0.2 < model.kernel.lengthscale < 0.3
    assert (model.kernel.variance, model.noise[0]) == (4.0, pytest.approx(0.5, rel=0.01))
    assert kernel.settings["lengthscale"].low == pytest.approx(0.2)


@pytest.mark.parametrize(
    ("count", "options"), [(300, {}), (300, {"kernel": Linear(), "lag": 2}), (5000, {"lag": 1})]
)
def test_results_do_not_depend_on_units_or_offsets(count, options):
    train, test = saturating(count), saturating(60, seed=1)

    def converted(data):
        return gb.Record(1e-6 * data.u + 3e-5, 1e5 * data.y - 4e7)

    plain = free_run(gb.fit(train, objective="one-step", **options), test, 50)
    other = free_run(gb.fit(converted(train), objective="one-step", **options), converted(test), 50)
    np.testing.assert_allclose((other.mean + 4e7) / 1e5, plain.mean, atol=1e-5)
    np.testing.assert_allclose(other.std / 1e5, plain.std, rtol=1e-2)


def test_experiments_stay_apart_and_their_order_does_not_matter():
    runs = [hammerstein(count, seed=count, noise=0.02) for count in (50, 80, 200)]
    model, other, test = gb.fit(runs, lag=3), gb.fit(runs[::-1], lag=3), hammerstein(50)
    assert model.rows == 321
    assert np.sqrt(model.disturbance.covariance.item()) * model.channels.scale[1] == pytest.approx(
        0.02, rel=0.15
    )
    np.testing.assert_allclose(free_run(other, test).mean, free_run(model, test).mean, atol=1e-7)


def test_gaps_cost_only_the_rows_that_touch_them():
    data, test = hammerstein(300, noise=0.02), hammerstein(100, seed=1)
    u, y = data.u, data.y
    u[50], y[100], y[260] = np.nan, np.nan, np.nan
    assert gb.fit(gb.Record(u, y), lag=2).rows == 298 - 9
    assert nrmse(free_run(gb.fit(gb.Record(u, y), objective="one-step"), test).mean, test.y[10:]) < 0.04


def test_the_chosen_lag_is_the_plant_s_and_starts_without_a_transient():
    def lifted(data):
        return gb.Record(data.u, data.y + 100)

    model, test = (
        gb.fit(lifted(hammerstein(500, noise=0.01)), objective="one-step"),
        lifted(hammerstein(80, seed=1))[20:],
    )
    assert model.history == 2
    assert np.abs(model.simulate(test.u[2:], past=test[:2]).mean - test.y[2:])[:10].max() < 0.02


def test_a_static_plant_gets_no_lag():
    u = np.random.default_rng(0).uniform(-2, 2, 300)
    assert (
        gb.fit(
            gb.Record(u, np.tanh(u) + 0.05 * np.random.default_rng(1).standard_normal(300)),
            objective="one-step",
        ).history
        == 0
    )


def test_a_linear_kernel_finds_an_offset_that_the_means_hide():
    u, y = np.random.default_rng(0).standard_normal(40), np.full(40, 30.0)
    for t in range(1, 40):
        y[t] = 0.9 * y[t - 1] + u[t - 1] + 0.5
    np.testing.assert_allclose(
        gb.fit(gb.Record(u, y), kernel=Linear(), lag=1).predict(gb.Record(u, y)).mean[:, 0], y[1:], atol=1e-5
    )


def test_a_record_without_inputs_is_forecast():
    y = np.sin(0.3 * np.arange(330)) + 0.01 * np.random.default_rng(0).standard_normal(330)
    data = gb.Record(y=y)
    model = gb.fit(data[:300])
    assert nrmse(model.simulate(30, past=data[:300]).mean, data.y[300:]) < 0.05
    np.testing.assert_array_equal(
        model.simulate(data.u[300:], past=data[:300]).mean, model.simulate(30, past=data[:300]).mean
    )


@pytest.mark.parametrize("seed", range(5))
def test_stability_follows_the_plant(seed):
    slow = gb.fit(first_order(200, seed, pole=0.995, sensor=0.3), kernel=Linear(), lag=1)
    unstable = gb.fit(first_order(80, seed, pole=1.05, process=0.05), kernel=Linear(), lag=1)
    assert 0.95 < -slow.autoregressive().A.item() < 1
    assert -unstable.autoregressive().A.item() == pytest.approx(1.05, abs=2e-3)


@pytest.mark.parametrize(("lag", "decimals"), [(4, 16), (None, 16), (4, 3)])
def test_a_single_sine_draws_a_warning_with_its_rank(lag, decimals):
    u = np.sin(0.3 * np.arange(200)).round(decimals)
    with pytest.warns(
        gb.ExcitationWarning, match="excitation rank 2, and windows of . samples need"
    ) as caught:
        gb.fit(
            gb.Record(u, np.roll(u, 1) + 0.01 * np.random.default_rng(0).standard_normal(200)),
            lag=lag,
            objective="one-step",
        )
    assert caught[0].filename == __file__


@pytest.mark.parametrize("rest", [600, 4000])
def test_steady_states_and_constant_channels_fit(rest):
    data, test = hammerstein(200), hammerstein(60, seed=1)

    def padded(data, rest):
        u, y = (np.vstack([np.zeros((rest, 1)), each]) for each in (data.u, data.y))
        return gb.Record(np.hstack([u, np.full_like(u, 0.1)]), np.hstack([y, np.full_like(y, 7.3)]))

    with pytest.warns(gb.ExcitationWarning):
        model = gb.fit(padded(data, rest), lag=2)
    run = free_run(model, padded(test, 0), 20)
    assert nrmse(run.mean[:, :1], test.y[10:]) < 0.02
    np.testing.assert_allclose(run.paths[..., 1], 7.3, atol=1e-4)


def test_a_thousand_single_updates_equal_one_batch():
    data, test = saturating(1101), saturating(30, seed=1)
    first = gb.fit(data[:101], kernel=RBF(lengthscale=1.5, variance=2), lag=1, noise=1e-3)
    grown = first
    for t in range(101, 1101):
        grown = grown.update(data[t - 1 : t + 1])
    (z, y), query = (
        windows(*standardised(data, data[:101]), 1),
        windows(*standardised(test, data[:101]), 1)[0],
    )
    solved = np.linalg.solve(2 * rbf(z, z, 1.5) + 1e-3 * np.eye(1100), 2 * rbf(z, query, 1.5))
    variance = 2 + 1e-3 - (solved * 2 * rbf(z, query, 1.5)).sum(axis=0)
    level, scale = data[:101].y.mean(), data[:101].y.std()
    assert (first.rows, grown.rows) == (100, 1100)
    np.testing.assert_allclose(grown.predict(test).mean, level + scale * solved.T @ y, atol=1e-9)
    np.testing.assert_allclose(grown.predict(test).std[:, 0], scale * np.sqrt(variance), rtol=1e-8)


@pytest.mark.parametrize(
    "kind", [lambda kernel: kernel, lambda kernel: Coregional(kernel, coupling=np.eye(2))]
)
def test_forgetting_equals_a_batch_fit_with_older_rows_noisier(kind):
    data, test = cross_coupled(200), cross_coupled(20, seed=1)
    first = gb.fit(
        data[:101], kernel=kind(Polynomial(degree=2, lengthscale=1, variance=1)), lag=1, noise=0.01
    )
    grown = first.update(data[100:150], forgetting=0.97).update(data[149:], forgetting=0.97)
    (z, y), (query, _) = (windows(*standardised(each, data[:101]), 1) for each in (data, test))
    noise = 0.01 / 0.97 ** np.minimum(np.arange(199)[::-1], 99)
    mean = (1 + query @ z.T) ** 2 @ np.linalg.solve((1 + z @ z.T) ** 2 + np.diag(noise), y)
    expected = data[:101].y.mean(axis=0) + data[:101].y.std(axis=0) * mean
    np.testing.assert_allclose(grown.predict(test).mean, expected, atol=1e-7)
    with pytest.raises(ValueError, match="forgetting must be"):
        first.update(data, forgetting=0)
    with pytest.raises(ValueError, match="cannot forget"):
        gb.interpolate(data[:9], kernel="rbf", lag=1).update(data[20:30], forgetting=0.9)


def test_low_rank_updates_equal_bayesian_regression():
    data = first_order(6000, process=0.1)
    grown = (
        gb.fit(data[:4000], kernel=Linear(variance=1), lag=1, noise=0.01)
        .update(data[3999:5000])
        .update(data[4999:])
    )
    z, y = windows(*standardised(data, data[:4000]), 1)
    z = np.column_stack([z, np.ones(len(z))])
    mean = z @ np.linalg.solve(z.T @ z + 0.01 * np.eye(4), z.T @ y)
    np.testing.assert_allclose(
        grown.predict(data).mean, data[:4000].y.mean() + data[:4000].y.std() * mean, atol=1e-9
    )


MEMORY = """
import numpy as np, gpbeh as gb
from scipy.signal import lfilter
random = np.random.default_rng(0)
{}
# ru_maxrss would carry over the peak of the process that started this one.
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""
LONG_RECORD = """
u = random.uniform(-1, 1, 400_000)
clean = lfilter([0, 1], [1, -0.8], np.tanh(2 * u))
data = gb.Record(u, clean + lfilter([0.02], [1, -0.8], random.standard_normal(400_000)))
model = gb.fit(data, lag=1)
assert model.rows == 399_999
assert np.std(model.simulate(u[1:], past=data[:1]).mean[:, 0] - clean[1:]) < 0.003
"""
WIDE_RECORD = """
u = random.standard_normal((200_000, 10))  # as a matrix, its regressors would take 0.9 GB
data = gb.Record(u, lfilter([0, 1], [1, -0.5], u.sum(axis=1)) + 0.1 * random.standard_normal(200_000))
model = gb.fit(data, kernel="linear(variance=1)", lag=50, noise=0.001, rank=600)
assert np.std(model.predict(data).mean - data.y[50:]) < 0.102
"""
MANY_QUERIES = """
train, test = (gb.Record(*random.standard_normal((2, rows + 6, 3))) for rows in (3500, 10_000))
model = gb.fit(train, kernel="rbf(lengthscale=6, variance=1)", lag=gb.Lags(u=6, y=[7, 7, 7]), noise=0.1)
assert len(model.layout) == 42 and np.isfinite(model.predict(test).covariance).all()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads peak memory in Linux's units")
@pytest.mark.parametrize(
    "job", [LONG_RECORD, WIDE_RECORD, MANY_QUERIES], ids=["long record", "wide record", "many queries"]
)
def test_memory_stays_bounded(job):
    done = subprocess.run([sys.executable, "-c", MEMORY.format(job)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert int(done.stdout) < 1.2e6  # kB


def test_an_exact_fit_stays_exact_on_many_rows():
    data = saturating(3101)
    kernel = RBF(lengthscale=0.4, variance=1.0)
    model = gb.fit(data, kernel=kernel, lag=1, exact=True)
    z, y = windows(*standardised(data), 1)
    gram = rbf(z, z, 0.4)

    def log_likelihood(noise):
        lower = np.linalg.cholesky(gram + noise * np.eye(len(z)))
        squares = np.square(solve_triangular(lower, y, lower=True)).sum()
        return -0.5 * squares - np.log(lower.diagonal() * (2 * np.pi) ** 0.5).sum()

    assert model.rank == 3100
    assert model.log_likelihood == pytest.approx(log_likelihood(model.noise[0]), abs=1e-6)
    assert all(log_likelihood(factor * model.noise[0]) < model.log_likelihood for factor in (0.95, 1.05))
    with pytest.raises(ValueError, match="exact belongs to a one-step"):
        gb.fit(data, order=2, exact=True)


def test_nothing_global_changes():
    def state():
        generators = torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()  # noqa: NPY002
        return *generators, torch.get_default_dtype(), gpytorch.settings.max_cholesky_size.value()

    own = gpytorch.kernels.RBFKernel()
    before, data = state(), saturating(80)
    with torch.no_grad():
        model = gb.fit(data, kernel=Linear(variance=dist.Gamma(2.0, 2.0)) + own, lag=1)
    free_run(model, data, 10)
    assert state() == before
    assert (own.raw_lengthscale.dtype, own.raw_lengthscale.item(), own.training) == (torch.float32, 0, True)
    assert model.kernel.kernels[1].code.raw_lengthscale.item() != 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda data: gb.fit(data[:5], lag=4), "too few rows: lag 4 needs 5 samples"),
        (lambda data: gb.fit(data[:8]), "too few rows.*pass lag="),
        (lambda data: gb.fit(data, lag=-1), "whole number"),
        (lambda data: gb.fit(data, lag=1.5), "whole number"),
        (lambda data: gb.fit(data, lag=1, noise=0), "gb.interpolate"),
        (lambda data: gb.fit(data, lag=1, noise=[1, 2]), "noise has 2 entries"),
        (lambda data: gb.fit(data, kernel=Linear("y"), lag=0), "the lags include no such signal"),
        (lambda data: gb.fit(data, kernel=RBF("pump")), "not a signal"),
        (lambda data: gb.fit(data, device="cuda:99"), "device 'cuda:99' cannot be used"),
        (lambda data: gb.fit(data.y), "expected a Record"),
        (lambda data: gb.fit([]), "empty"),
        (lambda data: gb.fit(gb.Record(data.u)), "no output"),
        (lambda data: gb.fit(gb.Record(data.u, np.nan * data.y)), "'y1' has no measured sample"),
        (lambda data: gb.fit([data, cross_coupled(20)]), "are expected"),
        (lambda data: gb.fit([gb.Record(data.u, data.y, dt=dt) for dt in (0.1, 0.2)]), "dt=0.2"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call(saturating(60))


@pytest.mark.parametrize("seed", range(4))
def test_the_kernel_does_not_pass_for_the_noise(seed):
    model = gb.fit(gb.Record(*np.random.default_rng(seed).standard_normal((2, 600))), lag=4)
    assert model.noise[0] > 0.8


def test_gaps_that_leave_no_past_do_not_give_a_static_model():
    data = first_order(200)
    with pytest.raises(ValueError, match="too few rows without a gap"):
        gb.fit(gb.Record(data.u, np.where(np.arange(200)[:, None] % 2, data.y, np.nan)), objective="one-step")
