"""Simulation-error fits of a named structure."""

import numpy as np
import pytest
import torch
from reference import cross_coupled, first_order, nrmse
from scipy.optimize import least_squares
from scipy.signal import lfilter

import gpbeh as gb
from gpbeh.kernels import RBF, Coregional, Features, Linear

pytestmark = pytest.mark.filterwarnings("ignore::gpbeh.ExtrapolationWarning")


def error(model, test, clean):
    return nrmse(
        model.simulate(test.u[30:], past=test[:30], paths=0).mean,
        np.reshape(clean, (len(clean), -1))[30 - len(test) :],
    )


@pytest.mark.parametrize(
    "options", [{"kernel": Linear(), "lag": 1, "objective": "simulation"}, {"order": 1, "projection": 0}]
)
def test_a_linear_fit_is_the_output_error_estimate(options):
    train, test = first_order(1500, sensor=1.0), first_order(300, 1)

    def simulated(parameters, data):
        pole, direct, gain, offset, first = parameters
        return lfilter([direct, gain], [1, -pole], data.u[:, 0], zi=[first])[0] + offset

    best = least_squares(lambda each: simulated(each, train) - train.y[:, 0], [0.8, 0, 1, 0, 0]).x
    found = gb.fit(train, **options).simulate(test.u[30:], past=test[:30], paths=0).mean
    assert nrmse(found[100:, 0], simulated(best, test)[130:]) < 0.01  # half of either's own error
    assert (
        error(gb.fit(train, kernel=Linear(), lag=1), test, test.y) > 0.2
    )  # noisy regressors bias the one-step fit


@pytest.mark.parametrize(
    "kernel", [None, Coregional(RBF()) + Linear(), Features(torch.tanh, "u") + RBF("pump") + Linear()]
)
def test_any_kernel_can_be_refined_and_saved(kernel, tmp_path):
    train, test = cross_coupled(120), cross_coupled(70, seed=1)
    gb.save(gb.fit(train, kernel=kernel, lag=1, objective="simulation", effort="quick"), tmp_path / "m.npz")
    model = gb.load(tmp_path / "m.npz", code=torch.tanh)
    assert model.members[0].label.startswith("refined NARX")
    assert error(model, test, test.y) < 0.06
    assert model.simulate(test.u[30:], past=test[:30]).score(test[30:]).coverage.min() > 0.7


def sandwich(u):
    return lfilter([0, 0.5], [1, -0.5], np.tanh(1.5 * lfilter([0, 0.5, 0.2], [1, -1.1, 0.5], u)))


def spring(u):
    y = np.zeros(len(u))
    for t in range(2, len(u)):
        y[t] = 1.4 * y[t - 1] - 0.7 * y[t - 2] - 0.3 * y[t - 1] ** 3 + 0.15 * u[t - 1]
    return y


@pytest.mark.parametrize(
    ("plant", "options"),
    [
        (sandwich, {"order": 3, "projection": 1}),
        (spring, {"order": 2, "projection": 1}),
        (spring, {"order": 2, "projection": 2}),
        (spring, {"order": 2}),
    ],
)
def test_state_space_models_find_hidden_nonlinearities(plant, options):
    u, noise = np.random.default_rng(0).standard_normal((2, 1500))
    y = plant(u)
    train, test = gb.Record(u, y + 0.05 * y.std() * noise).split(0.7)
    model = gb.fit(train, **options)
    assert model.members[0].order == options["order"]
    assert error(model, test, y) < 0.03 < 0.1 < error(gb.identify(train, kernel=Linear()), test, y)


def test_the_plot_shows_the_springs_cubic():
    u = np.random.default_rng(0).standard_normal(1000)
    model = gb.fit(
        gb.Record(u, spring(u) + 0.01 * np.random.default_rng(1).standard_normal(1000)), order=2, projection=1
    )
    along, curve = gb.plot.nonlinearity(model).axes[0].lines[0].get_data()
    assert (
        nrmse(np.polyval(np.polyfit(along, curve, 3), along), curve)
        < 0.15
        < nrmse(np.polyval(np.polyfit(along, curve, 2), along), curve)
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"effort": "fast"}, r"one of \['quick', 'standard', 'thorough'\]"),
        ({"objective": "free"}, r"one of \['one-step', 'simulation'\]"),
        ({"projection": 1}, "give its order too"),
        ({"order": 2, "lag": 2}, "takes no lag"),
        ({"order": 1, "projection": 3}, "only 2"),
        ({"order": 500}, "over the limit"),
        ({"order": 25}, "too few rows"),
    ],
)
def test_refusals_name_the_cause(options, message):
    with pytest.raises(ValueError, match=message):
        gb.fit(first_order(70, sensor=0.1), **options)


@pytest.mark.filterwarnings("ignore::gpbeh.ExtrapolationWarning")
@pytest.mark.parametrize(("seed", "rows", "order"), [(22, 100, 2), (9, 200, 3), (1, 100, 3), (2, 150, 2)])
def test_a_slow_stable_plant_gives_a_stable_model(seed, rows, order):
    random = np.random.default_rng(seed)
    y = lfilter([0, 0.1], [1, -0.995], u := random.normal(size=2000 + rows))
    data = gb.Record(u[:rows], y[:rows] + 0.3 * y[:rows].std() * random.normal(size=rows))
    model = gb.fit(data, order=order, projection=0, effort="quick")
    assert np.abs(model.simulate(u[rows:], past=data, paths=0).mean).max() < 10 * np.abs(y).max()
