import numpy as np
import pytest
from scipy.signal import lfilter

import gpbeh as gb
from gpbeh.data.channels import Channels
from gpbeh.methods.automatic.integrators import count_integrators
from gpbeh.methods.simulation_error.table import Table


def motor(rows, seed, leak=0.0, offset=0.0):
    """A motor's angle behind a saturating drive. A mean input moves it on for ever, unless it leaks."""
    random = np.random.default_rng(seed)
    u = offset + np.repeat(random.uniform(-1, 1, rows // 10), 10)
    y = lfilter([0, 0.02], np.convolve([1, leak - 1], [1, -0.8]), np.tanh(2 * u))
    return gb.Record(u, y + 0.01 * random.standard_normal(rows))


@pytest.fixture(scope="module")
def model():
    return gb.fit(motor(1000, 0), effort="quick")


@pytest.mark.filterwarnings("ignore::gpbeh.ExtrapolationWarning")
def test_an_integrator_is_followed_far_beyond_the_levels_of_its_record(model):
    test = motor(1500, 1, offset=0.25)
    assert test.y.max() > 3 * np.abs(motor(1000, 0).y).max()
    run = model.simulate(test.u[20:], past=test[:20], paths=0)
    assert np.abs(run.mean - test.y[20:]).max() < 0.05 * test.y.max()
    assert "The plant integrates" in repr(model)


def test_a_long_record_gets_an_exact_integrator_too():
    poles = gb.linearize(gb.fit(motor(10_500, 0), effort="quick"), y=0.0).poles()
    assert np.abs(poles - 1).min() < 1e-9


@pytest.mark.filterwarnings("ignore::gpbeh.ExtrapolationWarning")
def test_a_long_record_of_a_slow_leak_keeps_no_integrator():
    model, test = gb.fit(motor(20_000, 0, leak=0.001), effort="quick"), motor(8000, 1, leak=0.001)
    assert "integrat" not in repr(model)
    run = model.simulate(test.u[20:], past=test[:20], paths=0)
    assert np.sqrt(np.mean((run.mean - test.y[20:]) ** 2)) < 0.02


def test_its_pole_is_exactly_one_after_an_update_and_a_file(model, tmp_path):
    gb.save(model.update(motor(300, 2)), tmp_path / "motor.npz")
    poles = gb.linearize(gb.load(tmp_path / "motor.npz"), y=0.0).poles()
    assert np.abs(poles - 1).min() < 1e-9


@pytest.mark.parametrize(("rows", "leak"), [(1000, 0.01), (150, 0.04)])
def test_a_slow_plant_that_leaks_comes_to_rest(rows, leak):
    train = motor(rows, 0, leak)
    run = gb.fit(train, effort="quick").simulate(np.zeros(round(8 / leak)), past=train, paths=0)
    assert abs(run.mean[-1, 0]) < 0.25 * train.y.std()


@pytest.mark.parametrize("pole", [1.012, 1.018])
def test_a_slowly_unstable_plant_under_feedback_is_no_integrator(pole):
    random = np.random.default_rng(0)
    wanted = np.repeat(random.uniform(-1, 1, 30), 30)
    y = lfilter([0, 0.1], [1, 0.1 - pole], wanted)
    with pytest.warns(UserWarning, match="seems unstable"):
        gb.fit(gb.Record(wanted - y, y + 0.005 * random.standard_normal(900)), effort="quick")


def servo(rows, seed, spring):
    """A mass with dry friction under position feedback, whose reference repeats four times."""
    random = np.random.default_rng(seed)
    levels = np.repeat(random.uniform(-1, 1, rows), random.integers(100, 600, rows))[: rows // 4]
    wanted = np.tile(lfilter([1e-4], np.poly([0.99, 0.99]), levels), 4)
    dither, u, y = lfilter([0.01], [1, -0.9], random.standard_normal(rows)), np.zeros(rows), np.zeros(rows)
    position = speed = 0.0
    for t in range(rows):
        y[t], u[t] = position, 6 * (wanted[t] - position) - 1.5 * speed + dither[t]
        speed += 0.05 * (u[t] - 0.5 * speed - 0.4 * np.tanh(30 * speed) - 0.05 - spring * position)
        position += 0.01 * speed
    return gb.Record(u, y + 2e-4 * random.standard_normal(rows))


@pytest.mark.parametrize(("spring", "count"), [(0.0, 1), (1.0, 0)])
def test_dry_friction_does_not_hide_an_integrator_nor_make_one(spring, count):
    for seed in range(4):
        channels = Channels.of([data := servo(16_000, seed, spring)], standardise=True)
        table = Table.of(channels, channels.ordered([data]))
        assert count_integrators(table, table.inputs()) == count
