from functools import cache

import gpytorch
import numpy as np
import pytest
from reference import cross_coupled, first_order, hammerstein, saturating

import gpbeh as gb
from gpbeh.kernels import RBF, Coregional, Linear, Matern, Polynomial

pytestmark = pytest.mark.filterwarnings("ignore::gpbeh.ExtrapolationWarning", "ignore::gpbeh.SamplingWarning")


def delayed(rows, seed=0):
    data = saturating(rows + 4, seed)
    return gb.Record(data.u[4:], data.y[:-4])


MODELS = {
    "exact": (saturating, lambda data: gb.fit(data, lag=2)),
    "low rank": (saturating, lambda data: gb.fit(data, kernel=Matern("u") * Polynomial("y"), lag=2, rank=30)),
    "two outputs": (cross_coupled, lambda data: gb.fit(data, lag=1)),
    "coupled": (cross_coupled, lambda data: gb.fit(data, kernel=Coregional(RBF()), lag=1)),
    "own kernel": (saturating, lambda data: gb.fit(data, kernel=gpytorch.kernels.RQKernel(), lag=1)),
    "static": (saturating, lambda data: gb.fit(data, lag=0)),
    "interpolant": (
        hammerstein,
        lambda data: gb.interpolate(data[:9], kernel=Polynomial("u") + Linear("y"), lag=2),
    ),
    "mixture": (
        saturating,
        lambda data: gb.compare(data[:40], kernels=["linear", "rbf"], lags=[1, 2]).average(),
    ),
    "system": (cross_coupled, gb.identify),
    "ensemble": (delayed, lambda data: gb.fit(data, effort="quick")),
    "member": (cross_coupled, lambda data: gb.fit(data, order=2, effort="quick")),
}


@cache
def fitted(name):
    plant, fit = MODELS[name]
    return fit(plant(250)), plant(80, seed=1)


def stepped(model, data, start):
    live = model.stepper(data[:start])
    steps = [live.predict(data.u[start])]
    steps += [live.step(y, u) for y, u in zip(data.y[start:], data.u[start + 1 :], strict=False)]
    return np.array(steps).transpose(1, 0, 2)


@pytest.mark.parametrize("name", MODELS)
def test_it_gives_the_one_step_predictions(name):
    model, test = fitted(name)
    (mean, std), expected = stepped(model, test, 30), model.predict(test, start=30, paths=2000)
    np.testing.assert_allclose(mean, expected.mean, atol=1e-7)
    if isinstance(model, gb.Ensemble):
        np.testing.assert_allclose(np.median(std / expected.std, axis=0), 1, atol=0.15)
    else:
        np.testing.assert_allclose(std, expected.std, rtol=0.02)


def test_a_short_past_does_not_widen_an_ensemble_s_band_for_good():
    data = gb.examples.two_tanks(500)
    model, test = gb.fit(data[:300], effort="quick"), data[300:]
    std, expected = stepped(model, test, model.history)[1], model.predict(test, start=model.history).std
    assert np.median(std / expected) == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("name", ["system", "ensemble", "member"])
def test_a_filter_runs_on_through_gaps(name):
    model, test = fitted(name)
    y = test.y
    y[40:44], y[50, 0] = np.nan, np.nan
    test = gb.Record(test.u, y, u_names=test.u_names, y_names=test.y_names)
    np.testing.assert_allclose(stepped(model, test, 30)[0], model.predict(test, start=30).mean, atol=1e-7)


def test_a_regression_s_band_grows_through_a_gap_as_the_closed_form():
    model, test = (
        gb.fit(first_order(2000, process=0.1), kernel="linear", lag=2),
        first_order(30, 1, process=0.1),
    )
    y = test.y
    y[10:16] = np.nan
    mean, std = stepped(model, gb.Record(test.u, y), 10)
    np.testing.assert_allclose(
        mean[:7], model.simulate(test.u[10:17], past=test[:10], paths=0).mean, atol=1e-9
    )
    np.testing.assert_allclose(std[:7, 0], 0.1 * np.cumsum(0.81 ** np.arange(7)) ** 0.5, rtol=0.06)
    np.testing.assert_allclose(std[8:], 0.1, rtol=0.05)


@pytest.mark.parametrize("name", ["two outputs", "system", "member"])
def test_other_inputs_can_be_tried_and_named(name):
    model, test = fitted(name)
    live, expected = model.stepper(test[:30]), stepped(model, test, 30)
    live.predict(0.5 * test.u[0])
    live.predict(dict(reversed(list(zip(test.u_names, test.u[30], strict=True)))))
    with pytest.raises(ValueError, match="only an output may be missing"):
        live.step(test.y[30], np.nan * test.u[31])
    np.testing.assert_allclose(live.step(test.y[30], test.u[31]), expected[:, 1])


def test_a_prediction_after_a_short_past_does_not_see_later_outputs():
    model, test = fitted("member")
    y = test.y
    y[12:] *= -1
    other = gb.Record(test.u, y, u_names=test.u_names, y_names=test.y_names)
    np.testing.assert_array_equal(*(model.predict(each, paths=0).mean[:9] for each in (test, other)))


def test_bad_use_is_refused_and_extrapolation_warns():
    model, test = fitted("exact")
    with pytest.raises(ValueError, match="the model needs 2"):
        model.stepper(test[:1])
    live = model.stepper(test)
    with pytest.raises(ValueError, match="call predict"):
        live.observe(0.0)
    for u in ([1.0, 2.0], "fast", {"pump": 1.0}):
        with pytest.raises(ValueError, match="one number for each"):
            live.predict(u)
    with pytest.warns(gb.ExtrapolationWarning, match="'u1' = 9"):
        low, high = live.predict(9.0).interval(0.9)
    assert high - low > 2 * 1.645 * live.predict(0.0).std
