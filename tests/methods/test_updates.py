"""The approximate updates of models with states."""

from functools import cache

import numpy as np
import pytest
from reference import nrmse
from scipy.signal import lfilter

import gpbeh as gb

pytestmark = pytest.mark.filterwarnings("ignore::gpbeh.ExtrapolationWarning")

FITS = {
    "automatic": lambda data: gb.fit(data, effort="quick"),
    "state space": lambda data: gb.fit(data, order=2, projection=1, effort="quick"),
    "system": lambda data: gb.identify(data, order=2),
}


def plant(rows, seed, gain=1.0, noise=0.1):
    random = np.random.default_rng(seed)
    u = np.repeat(random.uniform(-1, 1, rows), 2)[:rows]
    clean = gain * lfilter([0, 0.3, 0.2], [1, -1.2, 0.5], np.tanh(2 * u))
    return gb.Record(u, clean + noise * random.standard_normal(rows))


@cache
def fitted(kind):
    return FITS[kind](plant(150, 0))


def error(model, gain=1.0):
    test = plant(500, 9, gain, noise=0.0)
    return nrmse(model.simulate(test.u[20:], past=test[:20], paths=0).mean, test.y[20:])


@pytest.mark.parametrize("kind", FITS)
def test_more_rows_bring_the_model_closer_to_the_plant(kind, tmp_path):
    model, before = fitted(kind), error(fitted(kind))
    at_once = model.update([plant(1000, seed) for seed in (1, 2, 3)])
    in_turn = model.update(plant(1000, 1)).update(plant(1000, 2)).update(plant(1000, 3))
    assert error(model) == before
    assert max(error(at_once), error(in_turn)) < 0.75 * before
    gb.save(in_turn, tmp_path / "model.npz")
    assert error(gb.load(tmp_path / "model.npz")) == pytest.approx(error(in_turn))


@pytest.mark.parametrize("kind", FITS)
def test_forgetting_follows_a_plant_that_has_changed(kind):
    model, more = fitted(kind).update(plant(3000, 1)), plant(1200, 2, gain=1.3)
    assert error(model.update(more, forgetting=0.99), 1.3) < min(0.05, error(model.update(more), 1.3))


@pytest.mark.parametrize("kind", FITS)
def test_a_plant_at_rest_does_not_wipe_a_forgetful_model(kind):
    rest = gb.Record(np.zeros(2000), 0.1 * np.random.default_rng(0).standard_normal(2000))
    model = fitted(kind)
    assert error(model.update(rest, forgetting=0.99)) < 0.15
    for first in range(0, 1000, 25):
        model = model.update(rest[first : first + 25], forgetting=0.95)
    assert error(model) < 0.15


@pytest.mark.parametrize("kind", FITS)
def test_forgetting_learns_from_an_output_that_is_seldom_measured(kind):
    more = plant(3000, 1, gain=1.3)
    seldom = gb.Record(more.u, np.where(np.arange(3000)[:, None] % 15, np.nan, more.y))
    assert error(fitted(kind).update(seldom, forgetting=0.99), 1.3) < 0.5 * error(fitted(kind), 1.3)


def test_rows_within_the_dead_time_are_refused():
    data = plant(425, 0)
    model = gb.fit(data := gb.Record(data.u[25:], data.y[:-25]), effort="quick")
    with pytest.raises(ValueError, match=r"of which the first 2\d do not count"):
        model.update(data[:30])
    with pytest.raises(ValueError, match="to cover the dead time"):
        model.stepper(data[:10])


@pytest.mark.parametrize("kind", FITS)
def test_gaps_and_spikes_in_new_rows_do_no_harm(kind):
    more = plant(1000, 1)
    u, y = more.u, more.y
    u[300], y[500:520], y[700] = np.nan, np.nan, -9999
    with pytest.warns(UserWarning, match="taken as gaps"):
        assert error(fitted(kind).update(gb.Record(u, y))) < error(fitted(kind))
    with pytest.raises(ValueError, match=r"20 measured rows or more in a record, and this has \d;"):
        fitted(kind).update(more[:5])
    with pytest.raises(ValueError, match="forgetting must be"):
        fitted(kind).update(more, forgetting=0)


def test_a_linear_system_s_update_is_least_squares_at_its_poles():
    def linear(rows, seed):
        u, noise = np.random.default_rng(seed).standard_normal((2, rows))
        return gb.Record(u, lfilter([0, 1], [1, -0.7], u) + 0.3 * noise)

    parts = linear(300, 0), linear(900, 1)
    system = gb.identify(parts[0], kernel="linear", order=1)
    pole, updated = system.A[0, 0], system.update(parts[1])
    rows = [
        np.column_stack(
            [lfilter([0, 1], [1, -pole], u), u, np.ones_like(u), np.outer(pole ** np.arange(len(u)), own)]
        )
        for u, own in zip((each.u[:, 0] for each in parts), np.eye(2), strict=True)
    ]
    expected = np.linalg.lstsq(np.vstack(rows), np.vstack([each.y for each in parts]))[0][:2, 0]
    np.testing.assert_allclose([(updated.C @ updated.B)[0, 0], updated.D[0, 0]], expected, atol=3e-3)


def clean_tanks(rows, seed):
    u, x, y = np.random.default_rng(seed).uniform(1, 4, rows // 10 + 1).repeat(10)[:rows], np.full(2, 2.0), []
    for flow in u:
        y.append(x[1])
        for _ in range(10):
            upper, lower = np.sqrt(x)
            x = x + 0.2 * np.array([0.12 * flow - 0.2 * upper, 0.2 * upper - 0.18 * lower])
    return gb.Record(u, y)


def test_clean_rows_do_not_undo_the_fit_to_the_old_ones():
    model, test = gb.fit(clean_tanks(600, 5), order=3, kernel="polynomial(degree=3)"), clean_tanks(400, 1)
    before, *after = (
        nrmse(each.simulate(test[30:], past=test[:30], paths=0).mean, test.y[30:])
        for each in (model, *(model.update(clean_tanks(200, seed)) for seed in (2, 3, 4, 8)))
    )
    assert np.mean(after) < 1.1 * before
