import gpytorch
import numpy as np
import pandas as pd
import pytest
import torch
from reference import cross_coupled, first_order, hammerstein, saturating, static

import gpbeh as gb
from gpbeh.kernels import (
    RBF,
    Coregional,
    Features,
    Hammerstein,
    Linear,
    Matern,
    Polynomial,
    RankOne,
    Volterra,
)

quiet = pytest.mark.filterwarnings("ignore::gpbeh.ExtrapolationWarning")


@pytest.fixture(scope="module")
def model():
    return gb.fit(cross_coupled(200), lag=2)


def by_hand(model, data, start, steps):
    """Feed one-step predictions back, from row `start` on."""
    y = data.y
    for t in range(start, start + steps):
        window = gb.Record(data.u[t - model.history : t + 1], y[t - model.history : t + 1])
        y[t] = model.predict(window).mean[0]
    return y[start : start + steps]


@quiet
@pytest.mark.parametrize(
    "kernel", [RBF(), Features(torch.tanh) + RankOne(torch.sin, "pump(t)", "valve(t)")], ids=str
)
def test_horizons_agree_with_a_hand_written_loop(kernel):
    model, test = gb.fit(cross_coupled(100), kernel=kernel, lag=2), cross_coupled(25, seed=1)
    five, free = model.predict(test, steps=5), model.simulate(test.u[2:], past=test[:2])
    expected = [*by_hand(model, test, 2, 4), *(by_hand(model, test, t - 4, 5)[-1] for t in range(6, 25))]
    assert (five.start, five.mean.shape, five.paths.shape) == (2, (23, 2), (200, 23, 2))
    np.testing.assert_allclose(five.mean, expected, atol=1e-8)
    np.testing.assert_allclose(free.mean, by_hand(model, test, 2, 23), atol=1e-8)
    np.testing.assert_allclose(model.predict(test, steps=1000).paths, free.paths, atol=1e-12)


@quiet
def test_the_mean_ignores_the_paths_and_the_seed_repeats_them(model):
    test = cross_coupled(50, seed=1)
    runs = [
        model.simulate(test.u[5:], past=test[:5], paths=n, seed=s)
        for n, s in ((0, 0), (20, 1), (20, 1), (20, 2))
    ]
    np.testing.assert_array_equal(runs[0].mean, runs[1].mean)
    np.testing.assert_array_equal(runs[1].paths, runs[2].paths)
    assert not np.allclose(runs[1].paths, runs[3].paths)
    with pytest.raises(ValueError, match="paths=0"):
        runs[0].interval()


@quiet
def test_the_free_run_variance_follows_the_closed_form():
    model = gb.fit(first_order(20_000, process=0.3), kernel=Linear(), lag=1)
    test = first_order(61, seed=1)
    closed_form = 0.09 * (1 - 0.81 ** np.arange(1, 61)) / (1 - 0.81)
    np.testing.assert_allclose(
        model.simulate(test.u[1:], past=test[:1], paths=20_000).std[:, 0] ** 2, closed_form, rtol=0.06
    )
    np.testing.assert_allclose(model.predict(test, 5, paths=20_000).std[4:] ** 2, closed_form[4], rtol=0.06)


@quiet
@pytest.mark.parametrize("lag", [1, 5])
def test_bands_cover_under_sensor_noise(lag):
    inside = []
    for seed in range(30):
        model = gb.fit(first_order(500, seed, sensor=0.2), kernel=Linear(), lag=lag)
        for test in (first_order(150, 100 + 20 * seed + repeat, sensor=0.2) for repeat in range(20)):
            low, high = model.simulate(test.u[50:], past=test[:50], paths=100, seed=seed).interval(0.9)
            inside.append(((low <= test.y[50:]) & (test.y[50:] <= high))[[0, 9, 99], 0])
    np.testing.assert_allclose(np.mean(inside, axis=0), 0.9, atol=0.05)


DRAWN = [
    RBF(lengthscale=[1, 2]),
    Matern(nu=0.5) * RBF("u1"),
    Matern(nu=2.5) + Linear(),
    Hammerstein("u1") + RBF("u2") * Linear("u1"),
    Polynomial(degree=4),
    Volterra(lengthscale=2),
    Coregional(RBF(), coupling=[[1, -0.8], [-0.8, 2]]),
    gpytorch.kernels.RQKernel(),
]


@quiet
@pytest.mark.parametrize("kernel", DRAWN, ids=lambda kernel: repr(kernel)[:30])
def test_paths_have_the_joint_posterior_covariance(kernel):
    random = np.random.default_rng(0)
    query = np.array([[0, 0], [0.5, -0.5], [1.5, 0], [2, 0.5], [5, -3], [5.3, -3], [0.5, -0.5]])
    test = static(query, np.zeros((7, 2)))
    exact = gb.interpolate(
        static(random.uniform(-1, 1, (9, 2)), random.standard_normal((9, 2))), kernel=kernel, lag=0
    )
    run, joint = exact.simulate(query, paths=10_000), exact.joint_covariance(test)
    unit = np.sqrt(joint.diagonal())
    errors = (run.paths - run.mean).reshape(10_000, -1) / unit
    np.testing.assert_allclose(errors.T @ errors / 10_000, joint / unit / unit[:, None], atol=0.06)
    np.testing.assert_allclose(run.paths[:, 1], run.paths[:, 6], atol=1e-9)  # one function for all steps


@quiet
@pytest.mark.parametrize("rows", [500, 20_000])
def test_bands_return_to_the_prior_far_from_the_data(rows):
    random = np.random.default_rng(0)
    z = random.uniform(-1, 1, (rows, 2))
    train = static(z, np.sin(3 * z[:, 0]) + 0.1 * random.standard_normal(rows))
    model = gb.fit(train, kernel=RBF(lengthscale=1, variance=2), lag=0, noise=0.02)
    query = np.vstack([z[:500], random.uniform(5, 50, (1500, 2))])  # far too many to give each a centre
    normal, run = model.predict(static(query)), model.simulate(query, paths=1000)
    np.testing.assert_allclose(normal.std[500:], np.sqrt(2.02) * train.y.std(), rtol=1e-3)
    np.testing.assert_allclose(run.std, normal.std, rtol=0.12)
    assert np.abs((run.paths.mean(axis=0) - normal.mean) / normal.std).mean() < 0.04


def test_extrapolation_widens_the_band_and_is_named():
    model = gb.fit(saturating(400), lag=1)
    u = np.append(saturating(50, seed=1).u, saturating(50, seed=2, amplitude=3).u)
    first = int(np.argmax(np.abs(u) > 1.4))
    with pytest.warns(
        gb.ExtrapolationWarning, match=f"'u1' leaves the range of the training data at step {first};"
    ):
        run = model.simulate(u, past=saturating(5))
    assert run.first_outside == first
    assert run.std[50:].mean() > 5 * run.std[:50].mean()
    assert model.simulate(u[:50], past=saturating(5)).first_outside is None


@pytest.mark.parametrize(
    "kernel", [Polynomial(degree=2), Features(lambda z: torch.cat([z, z**2], 1))], ids=str
)
def test_a_diverging_run_is_announced_and_stays_finite(kernel):
    u, y = np.random.default_rng(0).uniform(-0.2, 0.2, 100), np.zeros(100)
    for t in range(1, 100):
        y[t] = y[t - 1] ** 2 + u[t]
    data = gb.Record(u, y)
    with pytest.warns(gb.DivergenceWarning, match="diverges by step"):
        run = gb.fit(data, kernel=kernel, lag=1).simulate(np.ones(40), past=data)
    assert np.isfinite([run.mean, run.std, *run.interval()]).all()


@quiet
def test_gaps_hide_only_the_rows_that_need_them(model):
    test = cross_coupled(40, seed=1)
    u, y = test.u, test.y
    y[10, 0], u[25, 1] = np.nan, np.nan
    for steps, hidden in ((1, [11, 12, 25, 26, 27]), (3, [13, 14, 25, 26, 27, 28, 29])):
        whole, gappy = model.predict(test, steps), model.predict(gb.Record(u, y), steps)
        known = ~np.isnan(gappy.mean[:, 0])
        assert (np.flatnonzero(~known) + 2).tolist() == hidden
        np.testing.assert_allclose(gappy.mean[known], whole.mean[known], atol=1e-10)
        assert np.isfinite(gappy.std[known]).all()
        assert np.isfinite(gappy.score(gb.Record(u, y)).crps).all()


@quiet
def test_inputs_are_matched_by_name(model):
    test = cross_coupled(20, seed=1)
    expected = model.simulate(test.u[2:], past=test[:2]).mean
    swapped = gb.Record(
        test.u[:, ::-1], test.y[:, ::-1], u_names=["valve", "pump"], y_names=["flow", "level"]
    )
    for u in (pd.DataFrame(swapped.u[2:], columns=swapped.u_names), swapped[2:], torch.as_tensor(test.u[2:])):
        np.testing.assert_array_equal(model.simulate(u, past=swapped[:2]).mean, expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m, d: m.simulate(d.u, past=d[:1]), "past has 1 sample.* needs 2"),
        (lambda m, d: m.simulate(d.u), "past has 0 sample"),
        (lambda m, d: m.simulate(d.u, past=d.y), "past must be a Record"),
        (lambda m, d: m.simulate(d.u.T, past=d), "transposed"),
        (lambda m, d: m.simulate(d.u[:, 0], past=d), "are expected"),
        (lambda m, d: m.simulate(d.u[:0], past=d), "no rows"),
        (lambda m, d: m.simulate([[0, 0], [0, np.nan]], past=d), "'valve' is nan at row 1"),
        (
            lambda m, d: m.simulate(d.u, past=gb.Record(d.u[:3], [[0, 0], [0, np.nan], [0, 0]])),
            "gap in 'flow' at row 1",
        ),
        (lambda m, d: m.simulate(pd.DataFrame(d.u, columns=["pump", "fan"]), past=d), "fan"),
        (lambda m, d: m.simulate(d.u, past=d, paths=1), "one path"),
        (lambda m, d: m.simulate(d.u, past=d, paths=10**9), "limit of 2 GiB"),
        (lambda m, d: m.predict(d, steps=0), "steps must be"),
        (lambda m, d: m.predict(d[:2]), "needs 3 or more"),
        (lambda m, d: m.predict(hammerstein(20)), "are expected"),
    ],
)
def test_bad_input_is_refused(model, call, message):
    with pytest.raises(ValueError, match=message):
        call(model, cross_coupled(20))


def test_steady_growth_is_announced_long_before_overflow():
    data = first_order(80, pole=1.05, process=0.05)
    with pytest.warns(gb.DivergenceWarning, match="diverges by step"):
        gb.fit(data, kernel=Linear(), lag=1).simulate(np.zeros(300), past=data)


@quiet
def test_rounding_does_not_count_as_missing_the_band():
    train, test = first_order(200).split(0.5)
    assert gb.interpolate(train, kernel=Linear(), lag=1).predict(test).score(test).coverage == 1
