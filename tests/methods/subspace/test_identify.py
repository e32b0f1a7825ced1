"""The default form against plants whose truth is known."""

from dataclasses import replace

import numpy as np
import pytest
from reference import nrmse
from scipy.signal import lfilter
from state_space import Plant, aligned, bent, cubic, first_order, hankel, random_plant, straight, two_by_two

import gpbeh as gb
from gpbeh.kernels import RBF, Coregional, Features, Linear, Polynomial

pytestmark = pytest.mark.filterwarnings("ignore::gpbeh.ExtrapolationWarning")

EXACT = (0, 0, 0, 0)
POWERS = Features(lambda u: u ** u.new_tensor([1, 2, 3]))


def free_run_error(system, plant, snr=20):
    test, clean = plant.record(1000, seed=99, snr=snr)
    return nrmse(system.simulate(test.u[50:], past=test[:50], paths=0).mean, clean[50:])


# Reference figures: the worst pole error, then medians of the L-step, free-run and φ errors.
@pytest.mark.parametrize(
    ("phi", "kernel", "changes", "figures"),
    [
        (cubic, POWERS, {}, EXACT),
        (lambda u: cubic(u) + 2, Polynomial(degree=3), {}, EXACT),
        (cubic, POWERS, {"y": 1e6}, EXACT),
        (cubic, POWERS, {"u": 1e3}, EXACT),
        (cubic, POWERS, {"snr": 20}, (0.008, 0.030, 0.011, 0.002)),
        (bent, RBF(lengthscale=0.5), {}, (9e-7, 2e-5, 2e-5, 2e-5)),
        (bent, RBF(lengthscale=0.5), {"snr": 40}, (9e-4, 0.006, 0.002, 0.001)),
        (bent, RBF(lengthscale=0.5), {"snr": 20}, (0.009, 0.047, 0.015, 0.011)),
        (bent, RBF(lengthscale=0.5), {"snr": 10}, (0.03, 0.13, 0.050, 0.038)),
        (bent, RBF(lengthscale=0.5), {"rows": 150}, (0.01, 0.16, 0.011, 0.006)),
    ],
)
def test_errors_are_within_three_times_the_reference_figures(phi, kernel, changes, figures):
    su, sy, snr, found = changes.get("u", 1), changes.get("y", 1), changes.get("snr", np.inf), []
    plant = Plant(phi)
    for seed in range(15):
        (train, _), (test, clean) = (
            plant.record(changes.get("rows", 1000), seed, snr),
            plant.record(500, 100 + seed, snr),
        )
        truth, (train, test) = phi(test.u), (gb.Record(su * each.u, sy * each.y) for each in (train, test))
        system = gb.identify(train, kernel=kernel, lag=8, order=3, nonlinear_channels=1)
        ahead = system.predict(test, 8, paths=0).mean[-450:]
        free = system.simulate(test.u[50:], past=test[:50], paths=0).mean
        errors = (nrmse(each / sy, clean[50:]) for each in (ahead, free))
        found.append(
            [
                plant.pole_error(system.poles),
                *errors,
                nrmse(aligned(system.nonlinearity(test.u), truth), truth),
            ]
        )
    found = [np.max(found, axis=0)[0], *np.median(found, axis=0)[1:]]
    np.testing.assert_array_less(found, np.maximum(3 * np.array(figures), 1e-10))


def test_fifty_random_plants_with_no_settings():
    found = []
    for seed in range(50):
        plant = random_plant(seed)
        system = gb.identify(plant.record(3000, seed, 20)[0])
        valid, other = (
            each.record(1000, 100 + seed, 20)[0] for each in (plant, plant.with_another_nonlinearity())
        )
        verdicts = system.membership(valid).is_member.mean(), system.membership(other).is_fault.mean()
        found.append(
            [
                system.order == len(plant.A),
                system.nonlinear_channels == 1,
                *verdicts,
                free_run_error(system, plant),
            ]
        )
    assert (np.mean(found, axis=0)[:4] >= 0.9).all()
    assert np.median(found, axis=0)[4] <= 0.03


def test_a_linear_kernel_gives_n4sid():
    plant = Plant(straight)
    data, lag = plant.record(2000, snr=40)[0], 8
    rows = [
        hankel(each, first, lag, 2001 - 2 * lag)
        for first in (0, lag)
        for each in (data.u, data.y / data.y.std())
    ]
    Up, Yp, Uf, Yf = (each - each.mean(axis=1, keepdims=True) for each in rows)
    past = np.vstack([Up, Yp])
    left, values, _ = np.linalg.svd(
        (Yf @ np.linalg.pinv(np.vstack([past, Uf])))[:, : 2 * lag] @ past, full_matrices=False
    )
    A = np.linalg.pinv(left[:-1, :3]) @ left[1:, :3]
    system = gb.identify(data, kernel=Linear(), lag=lag)
    assert replace(plant, A=A).pole_error(system.poles) < 1e-5
    np.testing.assert_allclose(system.singular_values[:3], values[:3] / Yf.shape[1] ** 0.5, rtol=1e-3)
    np.testing.assert_allclose(system.nonlinearity(data.u), data.u, atol=1e-12)
    np.testing.assert_allclose(np.ravel([system.D, system.C @ system.B]), [0.5, 2], atol=0.01)


def test_the_default_is_linear_where_no_nonlinearity_pays():
    assert gb.identify(Plant(straight).record(1000, snr=20)[0]).is_linear
    assert not gb.identify(Plant(lambda u: u + 0.05 * u**2).record(1000, snr=20)[0]).is_linear


def test_several_inputs_outputs_and_channels():
    plant = two_by_two()
    train = plant.record(1500, snr=20)[0]
    system, truth = gb.identify(train), plant.phi(train.u)
    assert (system.order, system.nonlinear_channels) == (3, 2)
    assert free_run_error(system, plant) < 0.03
    assert nrmse(aligned(system.nonlinearity(train.u), truth), truth) < 0.03


def test_experiments_may_come_in_any_order_and_units():
    runs = [Plant().record(count + 20, seed, 20)[0][20:] for seed, count in enumerate((150, 3, 80, 300))]
    system = gb.identify(runs)
    other = gb.identify([gb.Record(1e-4 * each.u + 7, 1e5 * each.y - 3e6) for each in runs[::-1]])
    assert system.order == 3
    assert free_run_error(system, Plant()) < 0.04
    np.testing.assert_allclose(other.poles, system.poles, atol=1e-5)
    np.testing.assert_allclose(
        other.states[:300] @ other.C.T / 1e5, system.states[-300:] @ system.C.T, atol=1e-3
    )


@pytest.mark.filterwarnings("ignore:.*too little data without gaps")
@pytest.mark.parametrize(("inputs", "outputs"), [(0.01, 0.0), (0.0, 0.05), (0.02, 0.1), (0.0, 0.3)])
def test_gaps_cost_little(inputs, outputs):
    data = Plant().record(3000, snr=20)[0]
    lost = np.random.default_rng(1).random((3000, 2)) < [inputs, outputs]
    lost[1000:1200] = True
    system = gb.identify(gb.Record(*np.where(lost, np.nan, data.signals).T))
    assert system.order == 3
    assert free_run_error(system, Plant()) < 0.03


def test_a_long_record_uses_all_its_rows():
    system = gb.identify(Plant().record(100_000, snr=10)[0], kernel=RBF())
    assert system.states.shape == (100_000, 3)
    assert free_run_error(system, Plant(), 10) < 0.008  # 10,000 rows leave about 0.014


def test_coloured_inputs_and_noise():
    random = np.random.default_rng(0)
    data, clean = Plant().record(4000, u=lfilter([0.4], [1, -0.9], random.standard_normal(4000)))
    noise = lfilter([0.1], [1, -0.9], random.standard_normal((4000, 1)), axis=0)
    train, test = gb.Record(data.u, clean + noise).split(0.5)
    run = gb.identify(train).simulate(test.u[50:], past=test[:50])
    assert nrmse(run.mean, clean[2050:]) < 0.03
    assert 0.85 < run.score(test[50:]).coverage[0] < 0.96


@pytest.mark.filterwarnings("ignore:.*reflected")
@pytest.mark.parametrize("seed", range(8))
def test_a_slow_pole_on_a_short_noisy_run_stays_stable(seed):
    assert abs(gb.identify(first_order(0.995).record(200, seed, 10)[0], kernel=Linear()).poles[0]) <= 1


@pytest.mark.parametrize("kernel", [Linear(), None])
def test_an_unstable_plant_is_not_silently_stabilised(kernel):
    plant, u = first_order(1.05), np.random.default_rng(0).uniform(-2, 2, (100, 1))
    data = gb.Record(u, plant.outputs(u) + 0.05 * np.random.default_rng(1).standard_normal((100, 1)))
    with pytest.warns(UserWarning, match="unstable, with a pole of size 1.0[45]"):
        assert gb.identify(data, kernel=kernel).poles[0] == pytest.approx(1.05, abs=0.005)


@pytest.mark.filterwarnings("ignore:.*reflected")
def test_a_given_order_is_kept_even_if_too_high():
    for snr in (20, np.inf):
        system = gb.identify(Plant(cubic).record(600, snr=snr)[0], kernel=Polynomial(degree=3), order=4)
        assert system.A.shape == (4, 4)
        assert free_run_error(system, Plant(cubic), snr) < (0.03 if snr == 20 else 1e-8)


@pytest.mark.parametrize("kernel", [None, RBF()])
def test_two_levels_give_the_poles_and_a_warning(kernel):
    data = Plant().record(1000, snr=30, u=np.random.default_rng(1).choice([-1.0, 2.0], 1000))[0]
    with pytest.warns(gb.ExcitationWarning, match="'u1' has only two levels"):
        assert Plant().pole_error(gb.identify(data, kernel=kernel).poles) < 0.01


@pytest.mark.filterwarnings("ignore:.*reflected")
@pytest.mark.parametrize("options", [{}, {"kernel": Linear(), "lag": 8}])
def test_a_single_sine_draws_a_warning_with_its_rank(options):
    with pytest.warns(gb.ExcitationWarning, match="excitation rank 2"):
        gb.identify(Plant().record(500, snr=30, u=np.sin(0.3 * np.arange(500)))[0], **options)


def test_an_order_at_the_horizons_limit_is_pointed_out():
    with pytest.warns(UserWarning, match="the most that a horizon of 3 allows"):
        gb.identify(Plant(straight).record(1000, snr=30)[0], kernel=Linear(), lag=3)


def test_a_short_large_test_in_a_long_record_is_not_overlooked():
    plant, u = Plant(lambda u: u.clip(-0.8, 0.8)), np.random.default_rng(0).uniform(-0.7, 0.7, 60_000)
    u[:1000] *= 3
    assert free_run_error(gb.identify(plant.record(60_000, snr=30, u=u)[0]), plant) < 0.03


def test_a_long_dead_time_is_found_or_named():
    data = first_order(0.8).record(3000, snr=30)[0]
    system = gb.identify(gb.Record(data.u[24:], data.y[:-24]), kernel=Linear())
    assert system.noise_std < 0.04 * data.y.std()
    with pytest.warns(UserWarning, match="explains little"):
        gb.identify(gb.Record(data.u[100:], data.y[:-100]), kernel=Linear())


def test_gaps_that_cap_the_order_are_named():
    runs = [Plant(straight).record(30, seed, 30)[0][-5:] for seed in range(200)]
    with pytest.warns(UserWarning, match="too little data without gaps for a longer one"):
        gb.identify(runs, kernel=Linear())


def test_a_loggers_spike_is_a_gap():
    data = Plant().record(1000, snr=20)[0]
    with pytest.warns(UserWarning, match="-9999 at row 400"):
        system = gb.identify(gb.Record(data.u, np.where(np.eye(1000, 1, -400), -9999, data.y)))
    assert free_run_error(system, Plant()) < 0.03


def test_outputs_may_differ_widely_in_noise():
    data, clean = Plant().record(1000, snr=20)
    system = gb.identify(gb.Record(data.u, np.hstack([data.y, clean, np.ones_like(clean)])))
    assert system.noise_std[1] < 0.02 * system.noise_std[0]


DATA = Plant().record(200, snr=20)[0]


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (DATA[:10], {}, "too little data"),
        (DATA[:50], {"lag": 10}, "too little data: a horizon of 10"),
        (DATA, {"lag": 4, "order": 4}, "order 4 is above what a horizon of 4 allows"),
        (DATA, {"lag": 5000}, "limit"),
        (DATA, {"order": 0}, "order must be a whole number"),
        (DATA, {"method": "exakt"}, r"one of \['ridge', 'exact'\]"),
        (DATA, {"method": "exact"}, "give it a kernel and a lag"),
        (DATA, {"kernel": RBF("y")}, "sees only the inputs"),
        (DATA, {"kernel": Coregional(RBF())}, "must be scalar"),
        (DATA, {"order": 1, "nonlinear_channels": 3}, "allow 2"),
        (DATA, {"kernel": Linear(), "nonlinear_channels": 2}, "leave nonlinear_channels out"),
        (gb.Record(None, DATA.y), {}, "needs an input"),
        (gb.Record(np.ones(200), DATA.y), {}, "never change"),
    ],
)
def test_refusals_name_the_cause(data, options, message):
    with pytest.raises(ValueError, match=message):
        gb.identify(data, **options)


@pytest.mark.filterwarnings("ignore:.*unstable pole")
@pytest.mark.parametrize("bend", [0.0, 0.3])
def test_slow_drift_is_seldom_taken_for_a_nonlinearity(bend):
    right = 0
    for seed in range(6):
        random = np.random.default_rng(seed)
        u = np.repeat(random.normal(size=(100, 3)), 10, axis=0) + 0.2 * random.normal(size=(1000, 3))
        y = lfilter([0, 0.1], [1, -0.9], (u + bend * u**2) @ [1, 0.7, -0.5])
        drift = lfilter([1], [1, -1.9, 0.9025], random.normal(size=1000))
        y += 0.5 * y.std() * drift / drift.std() + 0.02 * random.normal(size=1000)
        right += gb.identify(gb.Record(u, y)).is_linear == (not bend)
    assert right >= 4


def resonant(u):
    return lfilter([0, 0.5, 0.3], [1, -1.2, 0.52], u)


def coloured(random, rows, size):
    return size * 0.19**0.5 * lfilter([1], [1, -0.9], random.normal(size=rows + 50))[50:]


@pytest.mark.parametrize("measured", [slice(None), slice(1500, None)])
def test_a_nonlinearity_that_shows_in_one_part_of_a_drifting_record_is_kept(measured):
    random, y = np.random.default_rng(0), np.full(2000, np.nan)
    u = random.uniform(-0.3, 0.3, 2000) * np.repeat([1, 10, 1], [1550, 400, 50])
    clean = resonant(1.3 * u - u.clip(-1, 1))
    y[measured] = (clean + coloured(random, 2000, 0.4 * clean.std()))[measured]
    assert not gb.identify(gb.Record(u, y)).is_linear


@pytest.mark.filterwarnings("ignore:.*unstable pole")
@pytest.mark.parametrize("seed", range(3))
def test_short_experiments_with_coloured_noise_give_no_drift(seed):
    random = np.random.default_rng(seed)
    runs = [(u, resonant(np.tanh(2 * u))) for u in random.uniform(-2, 2, (100, 75))]
    system = gb.identify([gb.Record(u[50:], y[50:] + coloured(random, 25, 0.15)) for u, y in runs])
    test = gb.Record(u := random.uniform(-2, 2, 520), resonant(np.tanh(2 * u)))
    assert nrmse(system.simulate(u[20:], past=test[:20], paths=0).mean, test.y[20:]) < 0.08


@pytest.mark.filterwarnings("ignore:1 sample")
def test_a_spike_does_not_lose_the_sample_time():
    data = Plant().record(300, snr=20)[0]
    spiked = gb.Record(data.u, np.where(np.eye(300, 1, -100), -9999, data.y), is_timed=True)
    with pytest.raises(ValueError, match="dt=2 but dt=1"):
        gb.identify(spiked, kernel="linear").predict(gb.Record(data.u, data.y, dt=2.0))
