"""What an identified system does, against its own matrices and the true plant."""

import warnings
from dataclasses import replace

import gpytorch
import numpy as np
import pytest
from reference import nrmse
from scipy.signal import lfilter
from state_space import Plant, aligned, bent, cubic, straight, two_by_two

import gpbeh as gb
from gpbeh.kernels import Linear, Matern, Polynomial

quiet = pytest.mark.filterwarnings("ignore::gpbeh.ExtrapolationWarning")


@pytest.fixture(scope="module")
def system():
    return gb.identify(Plant().record(5000, snr=20)[0])


@pytest.mark.parametrize(
    ("plant", "kernel"),
    [(Plant(cubic), Polynomial(degree=3)), (replace(two_by_two(), phi=straight), Linear())],
)
def test_the_matrices_and_states_reproduce_the_data_in_its_units(plant, kernel):
    data = plant.record(320)[0][20:]
    data = gb.Record(50 * data.u + 400, 0.01 * data.y + 3)
    system = gb.identify(data, kernel=kernel)
    x, phi = system.states, system.nonlinearity(data.u)
    np.testing.assert_allclose(x @ system.C.T + phi @ system.D.T + system.output_offset, data.y, atol=1e-10)
    np.testing.assert_allclose(
        (x @ system.A.T + phi @ system.B.T + system.state_offset)[:-1], x[1:], atol=1e-8
    )


def test_the_nonlinearity_is_standardised_and_its_band_holds():
    covered, grid = [], np.linspace(-2, 2, 50)
    for seed in range(10):
        train = Plant().record(500, seed, 15)[0]
        system, seen = gb.identify(train, lag=10), bent(train.u)
        low, high = system.nonlinearity_interval(grid, 0.9)
        truth = (bent(grid[:, None]) - seen.mean()) / seen.std()
        covered.append(((low < truth) & (truth < high)).mean())
    assert 0.8 < np.mean(covered) < 0.98
    assert np.diff(system.nonlinearity_interval([5.0]), axis=0) > 10 * (high - low).mean()


@quiet
def test_the_state_comes_from_the_past(system):
    test, clean = Plant().record(400, 1, 20)
    errors = {
        lead: [
            system.simulate(test.u[at : at + 5], past=test[at - lead : at], paths=0).mean - clean[at : at + 5]
            for at in range(50, 390, 10)
        ]
        for lead in (3, 50)
    }
    assert np.std(errors[50]) < 0.02 * clean.std() < np.std(errors[3]) < 0.3 * clean.std()
    with pytest.raises(ValueError, match="past has 2 sample"):
        system.simulate(test.u, past=test[:2])


@quiet
@pytest.mark.parametrize("lead", [3, 50])
def test_bands_cover_at_every_horizon(system, lead):
    hits = []
    for seed in range(150):
        test = Plant().record(200, 1 + seed, 20)[0]
        low, high = system.simulate(test.u[100:], past=test[100 - lead : 100], paths=50, seed=seed).interval(
            0.9
        )
        hits.append((low < test.y[100:]) & (test.y[100:] < high))
    assert (np.abs(np.mean(hits, axis=0)[[0, 9, 99]] - 0.9) < 0.075).all()


@quiet
def test_steps_ahead_are_runs_from_each_past(system):
    test = Plant().record(60, 1, 20)[0]
    for steps in (1, 5):
        runs = [
            system.simulate(test.u[at : at + steps], past=test[:at], paths=0).mean[-1]
            for at in range(3, 61 - steps)
        ]
        np.testing.assert_allclose(system.predict(test, steps).mean[steps - 1 :], runs, atol=1e-8)
    np.testing.assert_allclose(
        system.predict(test, 99).mean, system.simulate(test.u[3:], past=test[:3], paths=0).mean
    )


@quiet
def test_long_records_are_predicted_in_blocks_and_across_gaps(system):
    test, clean = Plant().record(50_000, 1, 20)
    u, y = test.u, test.y
    u[45_000], y[46_000:46_100] = np.nan, np.nan
    ahead = system.predict(gb.Record(u, y), 3, paths=20)
    assert (np.flatnonzero(np.isnan(ahead.mean)) + 3).tolist() == [45_000, 45_001, 45_002]
    assert nrmse(ahead.mean[-4900:], clean[-4900:]) < 0.02
    assert ahead.score(test).coverage[0] == pytest.approx(0.9, abs=0.02)


def test_unseen_inputs_draw_a_warning_and_a_wide_band(system):
    test = Plant().record(100, 1, 20)[0]
    u = test.u[50:]
    u[20] = 2.8
    with pytest.warns(gb.ExtrapolationWarning, match="'u1' leaves the range of the training data at step 20"):
        run = system.simulate(u, past=test[:50])
    assert run.std[21] > 2 * run.std[19]


@quiet
@pytest.mark.parametrize("kernel", [Matern(), gpytorch.kernels.ScaleKernel(gpytorch.kernels.RQKernel())])
def test_any_kernel_will_do(kernel):
    (train, _), (test, clean) = Plant().record(600, 0, 20), Plant().record(300, 1, 20)
    system = gb.identify(train, kernel=kernel, lag=8)
    run = system.simulate(test.u[20:], past=test[:20], paths=50)
    assert nrmse(run.mean, clean[20:]) < 0.04
    assert nrmse(aligned(system.nonlinearity(test.u), bent(test.u)), bent(test.u)) < 0.04
    assert run.score(test[20:]).coverage[0] > 0.8


@pytest.mark.parametrize(("false_alarm", "window"), [(0.01, None), (0.1, 6)])
def test_false_alarms_come_at_the_stated_rate(false_alarm, window):
    test = Plant().record(30_000, 99, 20)[0]
    systems = (gb.identify(Plant().record(2000, seed, 20)[0], lag=10, order=3) for seed in range(8))
    rates = [
        each.membership(test, window=window, false_alarm=false_alarm).is_fault.mean() for each in systems
    ]
    assert 0.5 * false_alarm < np.mean(rates) < 1.2 * false_alarm


def test_heavy_tailed_noise_does_not_raise_the_false_alarms():
    data, clean = Plant().record(40_000)
    train, test = gb.Record(data.u, clean + 0.15 * np.random.default_rng(1).standard_t(3, clean.shape)).split(
        0.3
    )
    assert gb.identify(train, lag=10).membership(test).is_fault.mean() < 0.02


def test_a_fault_is_located_and_a_gap_is_no_verdict(system):
    test = Plant().record(300, 2, 20)[0]
    y = test.y
    y[200] += 1.5 * y.std()
    y[50] = np.nan
    found = system.membership(gb.Record(test.u, y), window=10, false_alarm=1e-4)
    assert np.flatnonzero(found.is_fault).tolist() == list(
        range(191, 200)
    )  # in a window's first row it passes for a state
    assert np.flatnonzero(~found.is_fault & ~found.is_member).tolist() == list(range(41, 51))


@pytest.mark.parametrize(
    ("options", "message"),
    [({"window": 3}, "4 or more"), ({"window": 101}, "at most 100"), ({"false_alarm": 5}, "between 0 and 1")],
)
def test_bad_tests_are_refused(system, options, message):
    with pytest.raises(ValueError, match=message):
        system.membership(Plant().record(100)[0], **options)


@quiet
def test_a_saved_system_is_the_same_system(system, tmp_path):
    gb.save(system, tmp_path / "system.npz")
    loaded, test = gb.load(tmp_path / "system.npz"), Plant().record(80, 1, 20)[0]
    assert repr(loaded) == repr(system)
    for view in (
        lambda each: each.simulate(test.u[9:], past=test[:9], seed=3).paths,
        lambda each: each.predict(test).std,
        lambda each: each.membership(test).tolerance,
        lambda each: each.nonlinearity_interval(test.u),
        lambda each: each.states,
        lambda each: each.singular_values,
    ):
        np.testing.assert_allclose(view(loaded), view(system), atol=1e-7)


@pytest.mark.parametrize("name", ["dynamics.C", "drive.mixing", "features.mean", "disturbance.shock"])
def test_a_damaged_system_file_is_refused(system, damaged, name):
    path = damaged(system, name)
    with pytest.raises(ValueError, match="is damaged"):
        gb.load(path)


def test_the_band_of_a_drifting_plant_keeps_growing():
    coverages = []
    for seed in range(8):
        random = np.random.default_rng(seed)
        u, (slow, fast) = random.uniform(-1, 1, 200).repeat(5), random.standard_normal((2, 1000))
        y = lfilter([0, 0.3], [1, -0.8], u) + 0.01 * slow.cumsum() + 0.05 * fast
        train, test = gb.Record(u, y).split(0.5)
        with warnings.catch_warnings(action="ignore"):
            run = gb.identify(train, kernel="linear").simulate(test[30:], past=test[:30])
        coverages.append(run.score(test[30:]).coverage[0])
    assert 0.75 < np.mean(coverages) < 0.99
