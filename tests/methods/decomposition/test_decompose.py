"""The default split, on plants whose contributions are known."""

from functools import partial

import numpy as np
import pytest
from branches import correlated, dynamic, static
from plants import steps
from reference import cross_coupled, first_order, nrmse, rbf
from scipy.signal import lfilter

import gpbeh as gb
from gpbeh.kernels import RBF, Constant, Coregional, Linear, PerOutput, Polynomial

pytestmark = pytest.mark.filterwarnings("ignore::gpbeh.ExtrapolationWarning")


def error(found, truth):
    found, truth = np.ravel(found), np.ravel(truth)[-len(found) :]
    return nrmse(found - found.mean(), truth - truth.mean())


def adds_up(parts, output):
    total = sum(parts.contributions.values()) + parts.interaction + parts.offset
    np.testing.assert_allclose(total, output, atol=1e-8 * np.nanmax(np.abs(output)))


def free_run(model, data, start):
    return model.simulate(data.u[start:], past=data[:start], paths=0).mean


def two_branches(rows, seed=0, noise=0.0, pole=0.8):
    """Correlated inputs, each through a curve and then the same pole."""
    random = np.random.default_rng(seed)
    u = np.tanh(correlated(random, rows, 0.7))
    parts = lfilter([0, 1], [1, -pole], np.column_stack([u[:, 0] ** 2, u[:, 1] - u[:, 1] ** 3]), axis=0)
    return gb.Record(u, parts.sum(axis=1) + noise * random.standard_normal(rows)), parts


@pytest.mark.parametrize(("correlation", "limit"), [(0.8, 0.04), (0.99, 0.13)])
def test_correlated_static_inputs_are_separated_within_their_bands(correlation, limit):
    errors, hits = [], []
    for random in map(np.random.default_rng, range(6)):
        (train, known), (test, truth) = (static(random, 400, correlation) for _ in range(2))
        model = gb.fit(train, kernel=RBF(), lag=0)
        parts, truth = gb.decompose(model, train).apply(test), truth - known.mean(axis=0)
        adds_up(parts, model.predict(test).mean)
        for name, own in zip(test.u_names, truth.T, strict=True):
            low, high = parts.interval(name)
            errors.append(error(parts.contributions[name], own))
            hits.append((low[:, 0] < own) & (own < high[:, 0]))
            assert parts.std[name].mean() < 3 * limit * own.std()
    assert np.mean(errors) < limit and np.mean(hits) > 0.85


def test_long_windows_of_coloured_inputs_stay_sound():
    random = np.random.default_rng(0)
    (train, known), (test, truth) = (dynamic(random, "wiener", "coloured", rows=600) for _ in range(2))
    model = gb.fit(train, kernel=RBF("u1", ard=False) * RBF("u2", ard=False), lag=gb.Lags(u=19, y=0))
    parts = gb.decompose(model, train).apply(test)
    for name, own in zip(test.u_names, (truth[19:] - known[19:].mean(axis=0)).T, strict=True):
        low, high = parts.interval(name)
        assert error(parts.contributions[name], own) < 0.75
        assert ((low[:, 0] < own) & (own < high[:, 0])).mean() > 0.85


def test_an_idle_input_gets_nothing_and_a_product_is_found():
    random = np.random.default_rng(0)
    x = random.uniform(-1, 1, (700, 3))
    x -= x[:500].mean(axis=0)  # else the product has main effects too
    product = 2 * x[:, 0] * x[:, 1]
    data = gb.Record(x, np.sin(3 * x[:, 0]) + x[:, 1] ** 2 + product + 0.05 * random.standard_normal(700))
    parts = gb.decompose(gb.fit(data[:500], kernel=RBF(), lag=0), data[:500], pairs=True)
    held = parts.apply(data[500:])
    assert held.contributions["u3"].std() < 0.01 and abs(held.shares["u3"]) < 1e-3
    assert error(held.pairs["u1", "u2"], product[500:]) < 0.04 and held.pairs["u1", "u3"].std() < 0.01
    assert error(held.contributions["u1"], np.sin(3 * x[500:, 0])) < 0.05
    np.testing.assert_allclose(parts.interaction_share, product.std() / data.y.std(), rtol=0.1)
    np.testing.assert_allclose(parts.summary()["share"][:4].sum(), 1, atol=1e-9)


@pytest.mark.parametrize("order", ["held", "shuffled"])
def test_repeated_rows_are_not_learned_by_heart(order):
    random = np.random.default_rng(0)
    x = np.repeat(random.uniform(-1, 1, (60, 3)), 5, axis=0)
    x = (x if order == "held" else random.permutation(x)) - x.mean(axis=0)
    data = gb.Record(x, x[:, 0] * x[:, 1] + x[:, 0] + 0.02 * random.standard_normal(300))
    parts = gb.decompose(gb.fit(data, kernel="rbf", lag=0), data)
    assert parts.contributions["u3"].std() < 0.05 and error(parts.contributions["u1"], x[:, 0]) < 0.2
    np.testing.assert_allclose(parts.interaction_share, (x[:, 0] * x[:, 1]).std() / data.y.std(), rtol=0.25)


@pytest.mark.filterwarnings("ignore::gpbeh.ExcitationWarning")
@pytest.mark.parametrize(
    "fit", [partial(gb.fit, kernel="linear", lag=1), partial(gb.identify, kernel="linear", order=1)]
)
def test_a_step_test_from_rest_and_gaps_in_a_slow_plant(fit):
    random, u = np.random.default_rng(0), np.zeros((400, 2))
    u[100:, 0] = u[200:300, 1] = 1
    for inputs, gaps in ((u, []), (steps(random, 400, 30, 2), [50, 100, 150, 250])):
        truth = lfilter([0, 0.02], [1, -0.98], inputs, axis=0)
        y = truth.sum(axis=1) + 0.001 * random.standard_normal(400)
        model = fit(gb.Record(inputs, y))
        whole = gb.decompose(model, gb.Record(inputs, y)).contributions["u1"][:, 0]
        inputs[gaps, 1] = np.nan
        parts = gb.decompose(model, gb.Record(inputs, y))
        known = ~np.isnan(parts.output[:, 0])
        found, true = parts.contributions["u1"][known, 0], truth[parts.start :][known, 0]
        assert error(found, whole[known] if gaps else true) < 0.03
        assert (np.abs(found - true + true.mean()) < 1.96 * parts.std["u1"][known, 0]).mean() > 0.85


def test_an_integrators_drift_is_shown_apart_from_the_interaction():
    u = np.random.default_rng(0).standard_normal((200, 2)) + 0.5
    data = gb.Record(u, u.sum(axis=1).cumsum())
    parts = gb.decompose(gb.interpolate(data, kernel="linear", lag=1), data)
    shares = parts.summary()["share"]["y1"]
    assert shares["transient"] > 0.8 and abs(shares["interaction"]) < 1e-6 and "drift" in repr(parts)


def test_the_interaction_share_on_training_rows_is_held_out():
    random = np.random.default_rng(0)
    u = random.standard_normal((900, 2))
    data = gb.Record(u, u[:, 0] + u[:, 0] * np.roll(u[:, 1], 1))
    model = gb.interpolate(data[:300], kernel=Polynomial(degree=2), lag=gb.Lags(u=8, y=0))
    parts = gb.decompose(model, data[:300])
    assert parts.interaction_share > parts.interaction.std() / parts.output.std()
    np.testing.assert_allclose(parts.interaction_share, parts.apply(data[300:]).interaction_share, rtol=0.15)


@pytest.mark.parametrize("method", ["additive", "published"])
@pytest.mark.parametrize("pole", [0.8, 1.0])
def test_linear_feedback_is_split_exactly(method, pole):
    (train, _), (test, truth) = two_branches(150, pole=pole), two_branches(300, 1, pole=pole)
    model = gb.interpolate(train, kernel=Polynomial("u", degree=3) + Linear("y"), lag=gb.Lags([[1], [1]], 1))
    parts = gb.decompose(model, train, method=method).apply(test)
    adds_up(parts, free_run(model, test, 1))
    np.testing.assert_allclose(parts.interaction, parts.transient, atol=1e-6)
    for found, own in zip(parts.contributions.values(), truth[1:].T, strict=True):
        # They differ by the response to a constant, which no method can attribute.
        assert np.ptp(lfilter([1, -pole], [1], found[:, 0] - own)[1:]) < 1e-6


def test_coupled_outputs_pass_through_each_others_feedback():
    data = cross_coupled(300, noise=(1e-3, 1e-3))
    model = gb.fit(data, kernel=RBF("pump") + Linear("valve") + Linear("y"), lag=1)
    parts, truth = gb.decompose(model, data), np.zeros((300, 2))
    for t in range(1, 300):
        truth[t] = [[0.5, 0.3], [-0.4, 0.6]] @ truth[t - 1] + [0, data.u[t - 1, 1]]
    adds_up(parts, free_run(model, data, 1))
    assert max(error(parts.contributions["valve"][20:, at], truth[:, at]) for at in (0, 1)) < 0.005


def test_one_step_gives_past_outputs_their_part():
    data = two_branches(200)[0]
    model = gb.interpolate(data, kernel=Polynomial("u", degree=3) + Linear("y"), lag=gb.Lags([[1], [1]], 1))
    parts = gb.decompose(model, data, one_step=True)
    adds_up(parts, model.predict(data).mean)
    assert error(parts.contributions["y1"], 0.8 * data.y[:-1]) < 1e-6
    assert error(parts.contributions["u1"], data.u[:-1, 0] ** 2) < 1e-6


MODELS = {
    "automatic": lambda data: gb.fit(data, effort="quick"),
    "nonlinear feedback": lambda data: gb.fit(data, lag=1),
    "subspace": lambda data: gb.identify(data, order=1),
    "average": lambda data: gb.compare(data, kernels=["rbf(u,ard=false)+linear(y)"], lags=[1, 2]).average(),
}


@pytest.mark.filterwarnings("ignore::gpbeh.SamplingWarning")
@pytest.mark.parametrize("kind", MODELS)
def test_any_models_free_run_is_split(kind):
    (train, _), (test, truth) = two_branches(250, noise=0.02), two_branches(300, 1, noise=0.02)
    model = MODELS[kind](train)
    parts = gb.decompose(model, train).apply(test)
    adds_up(parts, free_run(model, test, parts.start))
    assert max(error(own[15:], truth[:, at]) for at, own in enumerate(parts.contributions.values())) < 0.15
    assert parts.interaction_share < 0.1


def test_a_mixture_without_feedback_and_kernels_of_several_outputs():
    data, truth = static(np.random.default_rng(0), 80, 0.5, snr=40)
    average = gb.compare(data, kernels=["rbf"], lags=[0, gb.Lags(u=1, y=0)]).average()
    both = gb.Record(data.u, np.column_stack([data.y, truth[:, 1]]) + 0.01 * np.sin(np.arange(80))[:, None])
    fits = [(gb.fit(both, kernel=kind(RBF()), lag=0), both) for kind in (Coregional, PerOutput)]
    for model, record in [(average, data), *fits]:
        parts = gb.decompose(model, record)
        adds_up(parts, model.predict(record).mean)
        assert error(parts.contributions["u2"][:, -1], truth[:, 1]) < 0.03


def test_an_ls_svm_is_a_gp_with_a_broad_constant():
    data, truth = static(np.random.default_rng(0), 200)
    x, y = (data.u - data.u.mean(axis=0)) / data.u.std(axis=0), data.y[:, 0]
    K, ones = rbf(x, x, 1.5), np.ones((200, 1))
    bias, *alpha = np.linalg.solve(np.block([[0, ones.T], [ones, K + np.eye(200) / 100]]), np.append(0, y))
    kernel = RBF(lengthscale=1.5, variance=1) + Constant(variance=1e6)
    parts = gb.decompose(gb.fit(data, kernel=kernel, lag=0, noise=1 / 100), data)
    np.testing.assert_allclose(parts.output[:, 0], K @ alpha + bias, atol=1e-5)
    assert error(parts.contributions["u1"], truth[:, 0]) < 0.08


def test_groups_join_channels_or_take_single_lags():
    u = np.random.default_rng(0).standard_normal((100, 3))
    data = gb.Record(u, u[:, 0] * u[:, 1] + u[:, 2] + 2 * np.roll(u[:, 2], 1), u_names=["a", "b", "c"])
    model = gb.interpolate(data, kernel=Polynomial(degree=2), lag=gb.Lags(u=1, y=0))
    parts = gb.decompose(model, data, groups={"both": ["a", "b"], "late": "c(t-1)"})
    truth = {"both": u[:, 0] * u[:, 1], "late": 2 * u[:-1, 2], "c": u[:, 2]}
    assert list(parts.contributions) == list(truth)
    assert max(error(parts.contributions[name], own) for name, own in truth.items()) < 1e-6
    np.testing.assert_allclose(np.diff(parts.effect("late", [1, 4]).mean[:, 0]), 6, atol=1e-6)


@pytest.mark.parametrize("feedback", [Linear("y"), RBF("y")], ids=["linear", "curved"])
def test_gaps_and_experiments_restart_the_run(feedback):
    (first, _), (second, truth) = two_branches(200, noise=0.01), two_branches(150, 1, noise=0.01)
    model, signals = gb.fit(first, kernel=RBF("u") + feedback, lag=1), first.signals.copy()
    signals[50, 0] = signals[51, 2] = signals[120:125, 2] = np.nan
    parts = gb.decompose(model, [gb.Record(signals[:, :2], signals[:, 2]), second])
    pieces = [free_run(model, each, 1) for each in (first[:50], first[52:], second)]
    assert parts.to_pandas().index[[198, 199]].tolist() == [(0, 199), (1, 1)]
    adds_up(parts, np.vstack([pieces[0], np.full((3, 1), np.nan), *pieces[1:]]))
    assert (
        np.isnan(parts.std["u1"][49:52]).all() and error(parts.contributions["u1"][-120:], truth[:, 0]) < 0.08
    )


def test_a_drift_in_the_measurements_leaves_a_model_s_main_parts_alone():
    random = np.random.default_rng(0)
    x = random.uniform(-1, 1, (300, 2))
    y = np.sin(2 * x[:, 0]) + 0.5 * x[:, 1] + 0.1 * random.standard_normal(300)
    model = gb.fit(gb.Record(x, y), kernel="rbf", lag=0)
    parts = gb.decompose(model, gb.Record(x, y + np.linspace(-2, 2, 300)))
    assert parts.contributions["u1"].std() == pytest.approx(np.sin(2 * x[:, 0]).std(), rel=0.03)
    assert parts.contributions["u2"].std() == pytest.approx(0.5 * x[:, 1].std(), rel=0.05)


def test_units_do_not_matter_and_outputs_are_not_needed():
    data = static(np.random.default_rng(0), 200)[0]
    other = gb.Record(data.u * [1e6, 1e-6] + [1e9, 0], 1e-7 * data.y + 1)
    models = [
        gb.fit(each, kernel=RBF(lengthscale=1.5, variance=4), lag=0, noise=0.01) for each in (data, other)
    ]
    plain, scaled = gb.decompose(models[0], data), gb.decompose(models[1], other)
    np.testing.assert_allclose(1e7 * scaled.contributions["u2"], plain.contributions["u2"], atol=1e-3)
    np.testing.assert_allclose(1e7 * scaled.std["u2"].mean(), plain.std["u2"].mean(), rtol=0.1)
    assert plain.to_pandas().index.name == "row"
    blind = gb.decompose(models[0], gb.Record(data.u))
    np.testing.assert_allclose(blind.contributions["u2"], plain.contributions["u2"], rtol=1e-3)
    assert blind.std is None


@pytest.mark.filterwarnings("ignore::gpbeh.ExcitationWarning")
def test_constant_and_unused_channels_contribute_nothing():
    u = np.random.default_rng(0).standard_normal((60, 3)) * [1, 0, 1]
    data = gb.Record(u, np.column_stack([u[:, 0], np.ones(60)]))
    model = gb.fit(data, kernel="rbf", lag=gb.Lags(u=[0, 0, []], y=0), noise=1e-4)
    for method in ("additive", "published"):
        parts = gb.decompose(model, data, pairs=True, method=method)
        assert not parts.contributions["u2"].any() and not parts.contributions["u3"].any()
        assert error(parts.contributions["u1"][:, 0], u[:, 0]) < 0.01 and "nan" not in repr(parts)


@pytest.mark.filterwarnings("ignore::gpbeh.ExcitationWarning")
@pytest.mark.parametrize(("method", "lag"), [("additive", 0), ("published", 0), ("additive", 2)])
def test_entangled_inputs_are_named_and_get_wide_bands(method, lag):
    random = np.random.default_rng(0)
    x, z = random.uniform(-1, 1, (2, 300))
    u = np.column_stack([x, z, x + 1 + 1e-3 * random.standard_normal(300)])
    data = gb.Record(u, x**2 + z + np.exp(u[:, 2]) + 0.05 * random.standard_normal(300))
    model = gb.fit(data, kernel=RBF(ard=False), lag=lag)
    with pytest.warns(gb.EntanglementWarning, match="'u1' and 'u3' are too entangled") as caught:
        parts = gb.decompose(model, data, method=method)
    assert len(caught) == 1
    assert method == "published" or parts.std["u1"].mean() > 8 * parts.std["u2"].mean()
    assert gb.decompose(model, data, groups=[["u1", "u3"]]).shares["u1 + u3"] > 0.8


def test_new_rows_far_from_the_data_are_named():
    data = static(np.random.default_rng(0), 100)[0]
    parts = gb.decompose(gb.fit(data, kernel="rbf", lag=0), data)
    with pytest.warns(gb.ExtrapolationWarning, match="'u2' leaves the range of the training data at row 1"):
        parts.apply(gb.Record([[0, 0], [0, 9]]))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"groups": {"a": ["u1", "u2"], "b": ["u2"]}}, "'a' and 'b' overlap in 'u2"),
        ({"groups": {"a": ["y1"]}}, "must hold some of"),
        ({"groups": {"a": ["u1(t)"]}}, "must hold some of"),
        ({"groups": {"a": []}}, "must hold some of"),
        ({"groups": {"u2": ["u1"]}}, "rename it"),
        ({"pairs": [("u1", "u1")]}, "list of pairs"),
        ({"pairs": ("u1", "u2")}, "list of pairs"),
        ({"pairs": 1}, "lists of names"),
        ({"groups": [0, 1]}, "lists of names"),
        ({"groups": {"interaction": "u1"}}, "another part"),
        ({"method": "nobsp"}, "'additive', 'published'"),
        ({"method": "published"}, "no feedback or a linear one.*one_step=True"),
        ({"lag": 2}, "knows its own lags"),
        ({"data": first_order(50)}, r"has the inputs \['u1'\] but \['u1', 'u2'\]"),
        ({"data": two_branches(8)[0]}, "too few rows"),
        ({"data": gb.Record(np.ones((50, 2)))}, "too few rows"),
        ({"model": "tank.npz"}, "cannot explain a str"),
    ],
)
def test_mistakes_are_named(options, words):
    data = two_branches(60, noise=0.05)[0]
    model = gb.fit(data, kernel=RBF(lengthscale=2, variance=1), lag=1, noise=0.01)
    with pytest.raises(ValueError, match=words):
        gb.decompose(**{"model": model, "data": data} | options)
