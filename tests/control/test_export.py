from functools import cache

import control
import gpytorch
import numpy as np
import pytest
from loops import RIGS
from numpy.testing import assert_allclose
from reference import cross_coupled, first_order, hammerstein, saturating
from scipy.signal import lfilter

import gpbeh as gb
from gpbeh.kernels import RBF, Coregional, Linear, Polynomial

pytestmark = pytest.mark.filterwarnings("ignore::gpbeh.ExtrapolationWarning")


def delayed(rows):
    data = saturating(rows + 4)
    return gb.Record(data.u[4:], data.y[:-4])


MODELS = {
    "narx": (saturating, lambda data: gb.fit(data, lag=2)),
    "static": (saturating, lambda data: gb.fit(data, lag=0)),
    "coupled": (cross_coupled, lambda data: gb.fit(data, kernel=Coregional(RBF()), lag=1, noise=0.01)),
    "own kernel": (saturating, lambda data: gb.fit(data[:60], kernel=gpytorch.kernels.RQKernel(), lag=1)),
    "interpolant": (
        hammerstein,
        lambda data: gb.interpolate(data, kernel=Polynomial("u") + Linear("y"), lag=2),
    ),
    "system": (cross_coupled, gb.identify),
    "member": (delayed, lambda data: gb.fit(data, order=1, effort="quick")),
}


@cache
def fitted(name):
    plant, fit = MODELS[name]
    return fit(data := plant(200)), data


@pytest.mark.parametrize("name", MODELS)
def test_the_export_reproduces_the_simulation(name):
    model, data = fitted(name)
    system, start = gb.to_control(model), gb.initial_state(model, data[:40])
    run = control.input_output_response(system, np.arange(160), data.u[40:].T, start)
    assert_allclose(run.y.T, model.simulate(data[40:], past=data[:40], paths=0).mean, rtol=0, atol=1e-9)


@pytest.mark.parametrize("name", MODELS)
def test_linear_responses_equal_small_changes_of_the_simulation(name):
    model, data = fitted(name)
    rest, linear = gb.equilibrium(model, 0.2), gb.linearize(model, 0.2)
    u = 1e-4 * np.random.default_rng(0).standard_normal((data.u.shape[1], 30))
    up, down = (
        control.input_output_response(gb.to_control(model), np.arange(30), 0.2 + each, rest.state).y
        for each in (u, -u)
    )
    assert_allclose((up + down).T / 2 - rest.y, 0, atol=1e-6)
    assert_allclose(control.forced_response(linear, inputs=u).y, (up - down) / 2, atol=1e-8)
    step, bode = gb.step_response(model, 0.2, steps=30), gb.frequency_response(model, 0.2)
    assert_allclose(step.mean, np.moveaxis(control.step_response(linear, np.arange(30)).y, 2, 0), atol=0.03)
    assert_allclose(bode.mean, np.moveaxis(linear(np.exp(1j * bode.along), squeeze=False), 2, 0), atol=1e-8)


def test_names_and_a_tiny_sample_time_carry_over():
    u, gains = np.random.default_rng(0).standard_normal((200, 2)), np.array([[1.0, 2, 0], [0, -1, 3]])
    y = 7 + lfilter([0, 1], [1, -0.6], 1e3 * u @ gains, axis=0)
    data = gb.Record(u, y, dt=2e-6, u_names=["a.1", "b"], y_names=["p", "q", "r"])
    linear = gb.linearize(gb.identify(data, kernel="linear"))
    assert (linear.dt, linear.input_labels, linear.output_labels) == (2e-6, ["a_1", "b"], ["p", "q", "r"])
    assert_allclose(control.forced_response(linear, 2e-6 * np.arange(200), u.T).y.T, y - 7, atol=1e-3)


@pytest.mark.parametrize("name", RIGS)
def test_the_linearisation_is_the_true_plant_s(name):
    rig, random, frequencies = RIGS[name], np.random.default_rng(0), np.geomspace(1e-3, np.pi, 50)
    model, level = gb.fit(rig.measured(rig.steps(500, random), random, 0.0), lag=2), np.mean(rig.bounds)
    true, found = rig.response(level, frequencies), gb.linearize(model, u=level)(np.exp(1j * frequencies))
    assert np.abs(found - true).max() < 0.02 * np.abs(true).max()
    y = rig.run(rig.start, np.full(3000, level + 0.5))[0][-1]
    assert gb.equilibrium(model, y=y).u == pytest.approx(level + 0.5, abs=0.02)


def test_a_delay_breaks_the_algebraic_loop():
    model = fitted("narx")[0]
    loop = control.feedback(gb.to_control(model, delay=1), 0.1)
    y = control.input_output_response(loop, np.arange(150), 0.1).y[0, -1]
    assert gb.equilibrium(model, 0.1 - 0.1 * y).y == pytest.approx(y, abs=1e-6)


@pytest.mark.parametrize(
    ("fit", "noise"),
    [
        (lambda data: gb.fit(data, kernel="linear", lag=1), "process"),
        (lambda data: gb.fit(data, order=1, projection=0, effort="quick"), "sensor"),
    ],
)
def test_response_bands_cover_the_truth_and_are_sharp(fit, noise):
    frequencies, scores = np.array([0.01, 0.1, 1.0]), []
    steps = lfilter([0, 1], [1, -0.9], np.ones(30))
    for seed in range(12):
        random = np.random.default_rng(seed)
        u, e = random.standard_normal((2, 200))
        y = lfilter([0, 1], [1, -0.9], u) + 0.3 * (lfilter([1], [1, -0.9], e) if noise == "process" else e)
        model = fit(gb.Record(u, y))
        step, bode = gb.step_response(model, steps=30), gb.frequency_response(model, frequencies=frequencies)
        true = 1 / (np.exp(1j * frequencies) - 0.9)
        for (low, high), truth in (
            ([edge[[1, 5, 29]] for edge in step.interval()], steps[[1, 5, 29]]),
            (bode.interval(), np.abs(true)),
            (bode.phase_interval(), np.angle(true, deg=True)),
        ):
            scores.append((truth - (low + high)[:, 0, 0] / 2) / (high - low)[:, 0, 0] * 2 * 1.645)
    assert 0.55 < np.sqrt(np.mean(np.square(scores))) < 1.4


def test_an_average_names_its_member_and_bad_requests_are_refused():
    model = gb.fit(first_order(120, sensor=0.1), effort="quick")
    assert gb.linearize(model, member=1).name == f"member 1 of {len(model.members)}"
    for call, message in (
        (lambda: gb.linearize(model, member=99), "has only"),
        (lambda: gb.linearize(model, u=[1, 2]), "one for each"),
        (lambda: gb.linearize(model, u={"pump": 1}), "not among"),
        (lambda: gb.frequency_response(model, frequencies=[4.0]), "π/dt"),
        (lambda: gb.equilibrium(gb.fit(saturating(50), kernel="rbf", lag=0), y=1e3), "no equilibrium"),
    ):
        with pytest.raises(ValueError, match=message):
            call()


def test_the_phase_of_a_dead_time_at_few_frequencies():
    u, frequencies = np.random.default_rng(0).standard_normal(200), np.array([0.1, 1.0, 2.0])
    model = gb.fit(gb.Record(u, lfilter([0] * 8 + [1], [1], u)), kernel="linear", lag=gb.Lags(u=9))
    phase = gb.frequency_response(model, frequencies=frequencies).phase[:, 0, 0]
    assert_allclose(phase, -8 * np.degrees(frequencies), atol=0.1)


def test_the_automatic_fit_of_clean_data_has_the_true_slopes():
    rig, random, frequencies = RIGS["two tanks"], np.random.default_rng(0), np.geomspace(1e-3, np.pi, 50)
    model = gb.fit(rig.measured(rig.steps(600, random), random, 0.0))
    for level in (1.8, 2.8, 3.6):
        true, found = rig.response(level, frequencies), gb.linearize(model, level)(np.exp(1j * frequencies))
        assert np.abs(found - true).max() < 0.02 * np.abs(true).max()
