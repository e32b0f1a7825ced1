import numpy as np
import pyro.distributions as dist
import pytest
import torch
from families import plant
from quadrature import rows
from reference import cross_coupled, nrmse, rbf, saturating
from scipy.stats import multivariate_normal

import gpbeh as gb
from gpbeh.kernels import RBF, Features, Linear

pytestmark = pytest.mark.filterwarnings("ignore::gpbeh.ExtrapolationWarning")

TRAIN, TEST = plant("linear", 2, seed=0, rows=200).split(0.4)


@pytest.fixture(scope="module")
def ranking():
    kernels = {"linear": Linear(), "$rbf^": RBF(ard=False)}
    return gb.compare(TRAIN, kernels=kernels, lags=[1, 2, 3], kernel_prior={"linear": 1, "$rbf^": 50})


@pytest.mark.parametrize("family", ["linear", "volterra", "hammerstein", "rbf"])
def test_the_true_family_and_lag_come_first(family):
    table = gb.compare(plant(family, 2, seed=5, rows=120), lags=[1, 2]).table
    assert table.loc[0, ["kernel", "lag"]].tolist() == [family, 2]


def test_the_table_and_its_marginals_add_up(ranking):
    table = ranking.table
    joint = np.exp(table["log_evidence"]) * np.where(table["kernel"] == "linear", 1, 50)
    np.testing.assert_allclose(table["probability"], joint / joint.sum())
    assert table["probability"].is_monotonic_decreasing
    assert ranking.by_kernel["linear"] == pytest.approx(
        table.query("kernel == 'linear'")["probability"].sum()
    )
    assert ranking.by_lag.index[0] == 2 and ranking.by_lag.sum() == pytest.approx(1)
    assert "by lag: 2 " in repr(ranking) and ranking.draws("linear", 1).model.members[0].rows == 77


def test_the_held_out_scores_equal_their_definitions():
    data = saturating(41)
    found = gb.compare(data, kernels=[RBF(lengthscale=2, variance=1)], lags=[1], noise=0.05).table.iloc[0]
    z, y = rows(data, 1)
    gram = rbf(z, z, 2) + 0.05 * np.eye(40)

    def density(kept):
        return multivariate_normal(cov=gram[kept][:, kept]).logpdf(y[kept])

    run, every = [z[30, 2]], np.arange(40)
    for row in z[30:]:
        run.append(
            (rbf(np.array([[*row[:2], run[-1]]]), z[:30], 2) @ np.linalg.solve(gram[:30, :30], y[:30]))[0]
        )
    assert found["leave_future_out"] == pytest.approx(density(every) - density(every < 30))
    assert found["one_step_loo"] == pytest.approx(sum(density(every) - density(every != i) for i in every))
    assert found["free_run_nrmse"] == pytest.approx(np.sqrt(np.square(run[1:] - y[30:]).mean()))


def test_the_average_is_the_mixture_of_its_members(ranking):
    average = ranking.average()
    own = [member.predict(TEST, start=3) for member in average.members]
    mean = np.tensordot(average.weights, [each.mean for each in own], 1)
    squares = np.tensordot(average.weights, [each.mean**2 + each.std**2 for each in own], 1)
    ahead = average.predict(TEST, start=3)
    np.testing.assert_allclose([ahead.mean, ahead.std], [mean, np.sqrt(squares - mean**2)], atol=1e-9)
    at_two = average.weights @ [member.history == 2 for member in average.members]
    assert at_two == pytest.approx(ranking.by_lag[2], abs=0.005)


@pytest.mark.parametrize("choice", ["best", "average"])
def test_the_models_simulate_update_and_reload(ranking, choice, tmp_path):
    model = ranking.best if choice == "best" else ranking.average()
    run = model.simulate(TEST.u[3:], past=TEST[:3])
    assert isinstance(model, gb.Model) and nrmse(run.mean, TEST.y[3:]) < 0.2
    assert 0.8 < run.score(TEST[3:]).coverage[0] <= 1
    np.testing.assert_array_equal(run.mean, model.simulate(TEST.u[3:], past=TEST[:3], paths=0).mean)
    gb.save(model, tmp_path / "model.npz")
    again = gb.load(tmp_path / "model.npz")
    np.testing.assert_allclose(again.simulate(TEST.u[3:], past=TEST[:3]).paths, run.paths, atol=1e-6)
    assert repr(again) == repr(model)
    assert model.update(TEST).predict(TEST).std.mean() < model.predict(TEST).std.mean()


def test_a_failed_candidate_does_not_lose_the_rest():
    def breaks(z):
        if len(z) > 5:
            raise KeyError("my own slip")
        return z

    kernels = {"linear": Linear(), "own": Features(breaks), "late": RBF("u1(t-2)")}
    with pytest.warns(UserWarning, match="3 candidate.*failed"):
        table = gb.compare(TRAIN, kernels=kernels, lags=[1, 2]).table.set_index(["kernel", "lag"])
    assert table.index[0] == ("linear", 2) and table["probability"].sum() == pytest.approx(1)
    assert "KeyError: 'my own slip'" in table["note"]["own", 2] and "not a signal" in table["note"]["late", 1]


def test_listed_kernels_that_print_alike_stay_apart():
    kernels = [Linear(variance=dist.LogNormal(0.0, spread)) for spread in (1.0, 3.0)]
    assert gb.compare(TRAIN, kernels=kernels, lags=[1]).table["log_evidence"].nunique() == 2


def test_gaps_experiments_and_units_leave_the_rows_common():
    y = TRAIN.y.copy()
    y[20] = np.nan
    parts = [gb.Record(TRAIN.u, y), TEST[:30]]
    options = {"kernels": ["linear"], "lags": [1, gb.Lags(u=1, y=2, delay=2)]}
    first = gb.compare(parts, **options)
    second = gb.compare([gb.Record(1e3 * each.u, each.y - 50) for each in parts[::-1]], **options)
    assert {len(first.draws(lag=lag).target.rows) for lag in first.table["lag"]} == {80 - 3 - 3 + 30 - 3}
    np.testing.assert_allclose(first.table["log_evidence"], second.table["log_evidence"], atol=1e-4)


def test_several_outputs_and_none_of_the_inputs():
    assert gb.compare(cross_coupled(40), kernels=["peroutput(linear)"], lags=[0, 1]).by_lag.index[0] == 1
    assert set(gb.compare(gb.Record(None, TRAIN.y), lags=[1]).by_kernel.index) == {"linear", "rbf"}


def test_relevance_is_the_size_of_each_gain(ranking):
    z, y = rows(TRAIN, 2, longest=3)
    expected = np.abs(np.linalg.lstsq(np.column_stack([z, np.ones(len(z))]), y)[0][:-1])
    np.testing.assert_allclose(ranking.draws("linear", 2).relevance()["median"], expected, atol=0.03)


def test_the_plots_show_the_figures(ranking, tmp_path):
    grid = gb.plot.comparison(ranking, path=tmp_path / "a.png").axes[1]
    shown = ranking.table.pivot(index="kernel", columns="lag", values="probability").loc[["linear", "$rbf^"]]
    np.testing.assert_allclose(grid.images[0].get_array(), shown)
    bars = gb.plot.relevance(ranking, path=tmp_path / "b.png").axes[0].patches
    np.testing.assert_allclose([bar.get_height() for bar in bars], ranking.draws().relevance()["median"][:3])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kernels": {}}, "kernels is empty"),
        ({"lags": []}, "lags is empty"),
        ({"lags": [1, 500]}, "too few rows: lag 500"),
        ({"lags": {1: -1, 2: 2}}, "prior of lags must be"),
        ({"kernel_prior": {"rbf": 1}}, "kernel_prior names"),
        ({"kernels": [Linear(), RBF(variance=dist.Normal(0.0, 1.0))]}, "variance must be positive"),
        ({"kernels": [Linear(), RBF(lengthscale=dist.LogNormal(torch.zeros(4), 1.0))]}, r"has shape \(4,\)"),
        ({"kernels": ["rbf(heater)"]}, "no candidate could be judged.*heater"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        gb.compare(TRAIN, **{"lags": [1, 2]} | options)
