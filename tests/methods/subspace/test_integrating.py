"""`identify` on plants that integrate, against their own equations."""

import numpy as np
import pytest
from scipy.signal import lfilter

import gpbeh as gb

pytestmark = pytest.mark.filterwarnings("ignore::gpbeh.ExtrapolationWarning", "ignore:.*unstable pole")


def response(u, pole=1.0):
    return lfilter([0, 0.02], np.convolve([1, -pole], [1, -0.8]), u, axis=0)


def level(seed, disturbance=0.05, pole=1.0):
    random = np.random.default_rng(seed)
    u = np.repeat(random.uniform(-1, 1, 100), 10)
    y = response(u + disturbance * random.standard_normal(1000), pole)
    return gb.Record(u, y + 0.01 * random.standard_normal(1000))


def test_a_disturbed_integrator_runs_free_as_well_as_its_own_equations_and_within_its_band():
    rows = []
    for seed in range(16):
        train, test = level(seed), level(100 + seed)
        run = gb.identify(train, kernel="linear").simulate(test.u[20:], past=test[:20], paths=100)
        # No model can tell the training record's walk from a drift.
        drift, walk = (train.y - response(train.u))[-1] / 1000, (test.y - response(test.u))[19:, 0]
        least = np.sqrt(np.mean((walk[1:] - walk[0] - drift * np.arange(980)) ** 2))
        scores = run.score(test[20:])
        rows.append([scores.rmse[0], least, scores.coverage[0]])
    error, least, coverage = np.mean(rows, axis=0)
    assert error < 1.2 * least and 0.85 < coverage < 0.98


@pytest.mark.parametrize(("pole", "tolerance"), [(1.0, 1e-12), (0.999, 1e-4)])
def test_a_pole_is_exactly_one_only_if_the_plant_does_not_leak(pole, tolerance):
    system = gb.identify(level(0, 0.0, pole), kernel="linear")
    assert system.poles[0] == pytest.approx(pole, abs=tolerance)


@pytest.mark.parametrize(("pole", "colour"), [(0.997, 0.95), (0.9, 1.0)])
def test_slow_sensor_noise_makes_no_integrator_of_a_stable_plant(pole, colour):
    for seed in range(6):
        random = np.random.default_rng(seed)
        u, (slow, fast) = np.repeat(random.uniform(-1, 1, 100), 10), random.standard_normal((2, 1000))
        y = lfilter([0, max(0.015, 1 - pole)], [1, -pole], u) + lfilter([0.01], [1, -colour], slow)
        poles = gb.identify(gb.Record(u, y + 0.003 * fast), kernel="linear").poles
        assert np.abs(poles - 1).min() > 1e-9


def test_an_integrator_is_linearised_without_a_level():
    system = gb.identify(level(0), kernel="linear")
    assert abs(gb.equilibrium(system).u[0]) < 0.01
    np.testing.assert_allclose(np.sort(gb.linearize(system).poles().real), [0.8, 1.0], atol=0.01)
