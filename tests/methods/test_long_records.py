import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from reference import cross_coupled, rbf, saturating, standardised, static, windows

import gpbeh as gb
from gpbeh.core.streamed import Streamed, only
from gpbeh.data.channels import Channels
from gpbeh.dynamics import drawn
from gpbeh.kernels import RBF, Coregional, Matern
from gpbeh.kernels.terms import Term
from gpbeh.methods.simulation_error.branches import branches_start
from gpbeh.methods.simulation_error.table import Table

pytestmark = pytest.mark.filterwarnings("ignore::gpbeh.ExtrapolationWarning")


def test_streamed_rows_are_the_windows_of_each_experiment():
    parts = [cross_coupled(30), cross_coupled(20, seed=1)]
    layout, signals = (
        gb.Lags(3, 3).layout(parts[0].u_names, parts[0].y_names),
        [each.signals for each in parts],
    )
    z = Streamed.of(layout, signals, [layout.times(each) for each in signals], torch.device("cpu"))
    expected = np.vstack([windows(each.u, each.y, 3)[0] for each in parts])
    np.testing.assert_array_equal(z[:], expected)
    np.testing.assert_array_equal(only(z, torch.tensor([5, 26, 27, 40]))[:], expected[[5, 26, 27, 40]])


@pytest.fixture
def beyond_dense(monkeypatch):
    """Move the switch down to sizes that a dense solve can check, with few enough centres to matter."""
    for name, value in {"DENSE_SITES": 500, "EXACT_SITES": 40, "rank_limit": lambda count: 40}.items():
        monkeypatch.setattr(f"gpbeh.core.factorise.{name}", value)


def test_conjugate_gradients_give_the_exact_mean(beyond_dense, tmp_path):
    data, test, options = saturating(2000), saturating(60, seed=1), {"lag": 2, "noise": 1e-3}
    kernel, train = RBF(lengthscale=1.5, variance=1.0), data[:1600]
    model = gb.fit(train, kernel=kernel, exact=True, **options)

    def exact(rows):
        (z, y), new = windows(*standardised(rows, train), 2), windows(*standardised(test, train), 2)[0]
        dual = np.linalg.solve(rbf(z, z, 1.5) + 1e-3 * np.eye(len(z)), y)
        return train.y.mean() + train.y.std() * rbf(new, z, 1.5) @ dual

    assert "exact mean" in repr(model)
    assert (
        np.abs(gb.fit(train, kernel=kernel, rank=40, **options).predict(test).mean - exact(train)).max()
        > 0.01
    )
    np.testing.assert_allclose(model.predict(test).mean, exact(train), atol=1e-5)
    np.testing.assert_allclose(model.simulate(test.u[2:3], past=test[:2]).mean, exact(train)[:1], atol=1e-5)
    gb.save(model.update(data[1598:]), tmp_path / "model.npz")
    np.testing.assert_allclose(gb.load(tmp_path / "model.npz").predict(test).mean, exact(data), atol=1e-5)
    assert "exact mean" not in repr(model.update(test, forgetting=0.99))


def test_conjugate_gradients_serve_coupled_outputs(beyond_dense):
    data = cross_coupled(400)
    dense = gb.fit(data[:200], kernel=Coregional(Matern()), lag=1, exact=True)
    solved = gb.fit(data, kernel=dense.kernel, noise=[1e-3, 2e-3], lag=1, exact=True)
    full = gb.fit(data, kernel=dense.kernel, noise=[1e-3, 2e-3], lag=1, rank=800)
    np.testing.assert_allclose(solved.predict(data).mean, full.predict(data).mean, atol=1e-5)


def test_a_tolerance_that_is_missed_is_an_error(beyond_dense, monkeypatch):
    monkeypatch.setattr("gpbeh.core.matrix_free._RESTARTS", 1)
    with pytest.raises(ValueError, match="left a relative residual of"):
        gb.fit(saturating(700), kernel=RBF(lengthscale=1.5, variance=1.0), lag=1, noise=1e-14, exact=True)


@pytest.mark.parametrize(("frequency", "grows"), [(14, True), (1, False)])
def test_the_rank_grows_while_held_out_rows_gain(frequency, grows, monkeypatch):
    monkeypatch.setattr("gpbeh.core.factorise.rank_limit", lambda count: 100 - 50 * grows)
    random = np.random.default_rng(0)
    z = random.uniform(-1, 1, (9000, 2))
    truth = np.sin(frequency * z[:, 0]) * np.cos(frequency * z[:, 1])
    data = static(z, truth + (0.1 if grows else 1.0) * random.standard_normal(len(z)))
    model = gb.fit(
        data[:8000], kernel=RBF(lengthscale=0.25, variance=1.0), lag=0, noise=0.04 if grows else 0.8
    )
    assert model.rows == 8000
    assert (model.rank >= 200) if grows else (model.rank == 100)
    if grows:
        assert np.std(model.predict(data[8000:]).mean[:, 0] - truth[8000:]) < 0.04


def test_a_rank_can_be_asked_for():
    assert gb.fit(saturating(300), lag=1, rank=12).rank == 12
    for options in ({"rank": 0}, {"rank": 5, "exact": True}, {"rank": 5, "order": 2}):
        with pytest.raises(ValueError, match="rank"):
            gb.fit(saturating(300), **options)


@pytest.mark.parametrize(
    ("job", "remedy"),
    [
        (lambda data: gb.fit(data), "give lag="),
        (lambda data: gb.fit(data[:100_000], lag=90, objective="simulation"), "give lag="),
        (lambda data: gb.fit(data, lag=50, exact=True), "leave out exact=True"),
        (lambda data: gb.fit(data, lag=1, rank=100_000), "lower the rank"),
        (lambda data: gb.interpolate(data, kernel="linear", lag=500), "shorter lag"),
        (lambda data: gb.sample(data, kernel="linear", lag=500), "shorter lag"),
        (lambda data: gb.regressors(data, 500), "shorter lag"),
        (lambda data: gb.sample(data[:50], kernel="rbf", lag=1, draws=10**9), "fewer draws"),
        (lambda data: gb.prior_predictive(data[:50], kernel="rbf", lag=1, draws=10**9), "fewer draws"),
    ],
)
def test_a_job_that_cannot_fit_is_refused_with_its_size(job, remedy, monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=2**29))
    with pytest.raises(ValueError, match=rf"would need about [\d,.]+ GiB, and 0\.5 GiB is free; .*{remedy}"):
        job(gb.Record(*np.random.default_rng(0).standard_normal((2, 300_000))))


def test_a_container_s_limit_counts(tmp_path, monkeypatch):
    (limit := tmp_path / "memory.max").write_text("100000000\n")
    monkeypatch.setattr("gpbeh.memory._CONTAINER_LIMIT", limit)
    with pytest.raises(ValueError, match="would need about"):
        gb.regressors(gb.examples.valve(50_000), 100)


def test_the_work_of_fitting_and_simulating_is_linear_in_the_length(monkeypatch):
    gram, roll_out, work = Term.gram, drawn.roll_out, []

    def counted_gram(term, a, b, fast=False):
        work[-1][0] += len(a) * len(b)
        return gram(term, a, b, fast)

    def counted_roll_out(form, g, states, starts, u, noise, steps, kept):
        work[-1][1] += len(noise) * len(starts) * steps * sum(piece.weights.shape[2] for piece in g.pieces)
        return roll_out(form, g, states, starts, u, noise, steps, kept)

    monkeypatch.setattr(Term, "gram", counted_gram)
    monkeypatch.setattr(drawn, "roll_out", counted_roll_out)
    for rows in (40_000, 400_000):
        work.append([0, 0])
        data = saturating(rows)
        model = gb.fit(data, kernel=RBF(lengthscale=2.0, variance=1.0), lag=1, noise=0.001, rank=40)
        model.simulate(data.u[1:], past=data[:1], paths=2)
    assert min(work[0]) > 40_000 and (np.divide(work[1], work[0]) < 11).all()


def test_a_start_s_memory_follows_the_rows_that_it_is_fitted_to():
    channels = Channels.of([data := gb.examples.valve(100_000)], standardise=True)
    table = Table.of(channels, channels.ordered([data]))
    table = table.only(np.arange(len(table)) > 98_000)
    branches_start(table, table.inputs(), curve_is_last=False)  # it compiles
    tracemalloc.start()
    trial = branches_start(table, table.inputs(), curve_is_last=False)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1e8 and len(trial.states.values) < 5000
