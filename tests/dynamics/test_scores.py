import numpy as np
import pytest
from reference import first_order
from scipy.integrate import quad
from scipy.signal import lfilter
from scipy.stats import norm

import gpbeh as gb
from gpbeh.dynamics.disturbance import Disturbance
from gpbeh.dynamics.scores import ensemble_crps, normal_crps

pytestmark = pytest.mark.filterwarnings("ignore::gpbeh.ExtrapolationWarning")


def test_crps_equals_its_definitions():
    integral = (
        quad(lambda x: norm.cdf(x, 1, 2) ** 2, -30, 2.5)[0]
        + quad(lambda x: norm.sf(x, 1, 2) ** 2, 2.5, 30)[0]
    )
    assert normal_crps(np.array(2.5), 1.0, 2.0) == pytest.approx(integral)
    assert normal_crps(np.array(2.5), 1.0, 0.0) == pytest.approx(1.5)
    x = np.random.default_rng(0).standard_normal(7)
    pairs = np.abs(x - 0.3).mean() - np.abs(x - x[:, None]).sum() / (2 * 7 * 6)
    assert ensemble_crps(np.array([[0.3]]), x[:, None, None]).item() == pytest.approx(pairs)


def test_one_step_and_free_run_are_labelled_apart_beside_holding():
    model = gb.fit(first_order(400, pole=0.99, process=0.3), kernel="linear()", lag=1)
    test = first_order(300, seed=1, pole=0.99, process=0.3)
    run, y = model.simulate(test.u[1:], past=test[:1]), test.y[:, 0]
    free, one = run.score(test[1:]), model.predict(test).score(test)
    low, high = run.interval(0.9)
    assert (free.label, one.label, model.predict(test, 4).score(test).label) == (
        "free run",
        "one step",
        "4 steps",
    )
    assert free.rmse[0] == pytest.approx(np.sqrt(np.mean((run.mean[:, 0] - y[1:]) ** 2)))
    assert free.fit[0] == pytest.approx(100 * (1 - free.rmse[0] / y[1:].std()))
    assert free.coverage[0] == np.mean((low <= test.y[1:]) & (test.y[1:] <= high))
    assert one.hold_fit[0] == pytest.approx(100 * (1 - np.sqrt(np.mean(np.diff(y) ** 2)) / y[1:].std()))
    assert free.hold_fit[0] == pytest.approx(100 * (1 - np.sqrt(np.mean((y[1:] - y[0]) ** 2)) / y[1:].std()))
    assert one.fit[0] > free.fit[0]
    assert "holding the last value" in str(one)
    with pytest.raises(ValueError, match="300 rows and the prediction 299"):
        run.score(test)
    with pytest.raises(ValueError, match="level must lie"):
        run.interval(90)


def test_the_disturbance_repeats_the_errors_covariances():
    random = np.random.default_rng(0)
    white = random.standard_normal((50_000, 2))
    first = lfilter([1], [1, -0.7], white[:, 0])
    errors = np.column_stack([first, 5 * np.roll(first, 1) + 2 * white[:, 1]])
    paths = Disturbance.like(errors, errors.var(axis=0)).sample(40_000, 3, random)
    for lag in range(3):
        expected = errors[lag:].T @ errors[: len(errors) - lag] / len(errors)
        np.testing.assert_allclose(paths[:, lag].T @ paths[:, 0] / 40_000, expected, rtol=0.06)
    assert len(Disturbance.like(white, np.ones(2)).memory) == 0
