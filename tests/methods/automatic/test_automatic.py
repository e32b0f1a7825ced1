"""The fit with no settings, on plants whose truth is known."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from branches import dynamic
from plants import steps
from reference import cross_coupled, first_order, hammerstein, nrmse, saturating
from scipy.signal import lfilter, max_len_seq

import gpbeh as gb
from gpbeh.data.channels import Channels
from gpbeh.methods.automatic.delays import find_delays
from gpbeh.methods.automatic.plan import Plan
from gpbeh.methods.simulation_error.checks import forgets
from gpbeh.methods.simulation_error.starts import linear_start
from gpbeh.methods.simulation_error.table import Table

pytestmark = pytest.mark.filterwarnings("ignore::gpbeh.ExtrapolationWarning")


def quick(data, **options):
    return gb.fit(data, effort="quick", **options)


def free_run(model, test, lead=10, **options):
    return model.simulate(test.u[lead:], past=test[:lead], **options)


def noisy(u, y, share, seed=1):
    return gb.Record(
        u, y + share * np.std(y, axis=0) * np.random.default_rng(seed).standard_normal(np.shape(y))
    )


@pytest.fixture(scope="module")
def tanks():
    return quick(gb.examples.two_tanks(700, noise=0.05))


def test_it_beats_a_linear_model_and_the_one_step_fit(tanks):
    train, test, clean = (
        gb.examples.two_tanks(700, noise=noise, seed=seed) for noise, seed in ((0.05, 0), (0.05, 1), (0, 1))
    )
    rivals = gb.identify(train, kernel="linear"), gb.fit(train, lag=2)
    ours, *theirs = (nrmse(free_run(model, test, paths=0).mean, clean.y[10:]) for model in (tanks, *rivals))
    assert ours < 0.5 * min(theirs)


def test_the_report_says_what_was_tried_and_kept(tanks):
    report = repr(tanks)
    for words in (
        "linear",
        "Hammerstein",
        "NARX",
        "GP state space",
        "level from pump",
        "nonlinearity earns its place",
    ):
        assert words in report
    assert all(member.label in report for member in tanks.members)


def test_bands_hold_at_every_horizon():
    model, hits = gb.fit(first_order(500, sensor=0.5, process=0.3), seed=1), []
    assert "earns its place" not in repr(model)
    for seed in range(400):
        test = first_order(130, 10 + seed, sensor=0.5, process=0.3)
        low, high = free_run(model, test, 30, paths=60, seed=seed).interval(0.9)
        hits.append((low < test.y[30:]) & (test.y[30:] < high))
    assert (np.abs(np.mean(hits, axis=0)[[0, 9, 99]] - 0.9) < 0.08).all()


def test_nearer_predictions_are_better_and_equal_runs_from_each_past():
    model, test = quick(saturating(400, noise=0.15)), saturating(300, seed=1, noise=0.15)
    ahead = {steps: model.predict(test, steps) for steps in (1, 5, 999)}
    assert ahead[1].score(test).rmse < min(0.16, 0.95 * ahead[5].score(test).rmse)  # the noise is 0.15
    assert 0.82 < ahead[1].score(test).coverage[0] < 0.97
    np.testing.assert_allclose(
        ahead[999].mean, free_run(model, test, ahead[999].start, paths=0).mean, atol=1e-9
    )
    np.testing.assert_allclose(
        ahead[5].mean[104 - ahead[5].start],
        model.simulate(test.u[100:105], past=test[:100]).mean[-1],
        atol=1e-9,
    )


def test_bands_widen_away_from_the_data():
    model, test = quick(saturating(400)), saturating(100, seed=1)
    inside = free_run(model, test)
    with pytest.warns(gb.ExtrapolationWarning, match="'u1' leaves"):
        outside = model.simulate(3 * test.u[10:], past=test[:10])
    assert outside.std.mean() > 3 * inside.std.mean()
    assert np.isfinite(outside.std).all()


def test_five_delays_are_found_and_named():
    u, delays = np.random.default_rng(0).standard_normal((900, 5)), [0, 1, 3, 7, 2]
    y = sum(lfilter([0] * delay + [1], [1, -0.6], column) for delay, column in zip(delays, u.T, strict=True))
    train, test = noisy(u, y, 0.05).split(0.7)
    model = quick(train)
    assert list(model.delays.values()) == delays
    assert "u1 0, u2 1, u3 3, u4 7, u5 2" in repr(model)
    assert nrmse(free_run(model, test).mean, y[640:, None]) < 0.03


@pytest.mark.parametrize("kind", ["prbs 31", "prbs 63", "square 60", "square 100", "twins"])
def test_a_dead_time_is_found_under_inputs_that_repeat(kind):
    random = np.random.default_rng(0)
    if kind == "twins":
        u = random.standard_normal((1300, 1)) + random.standard_normal((1300, 2)) * [0, 0.02]
    else:
        period = int(kind.split()[1])
        cycle = max_len_seq(period.bit_length())[0] if "prbs" in kind else np.arange(period) < period // 2
        u = np.resize(2.0 * cycle - 1, (1300, 1))
    data = noisy(u, lfilter([0] * 20 + [0.3], [1, -0.7], u[:, 0]), 0.02)[300:]
    channels = Channels.of([data], standardise=True)
    assert find_delays(Table.of(channels, channels.ordered([data])))[0][0] == 20


def test_ten_past_samples_do_whatever_the_delay():
    u = np.random.default_rng(0).uniform(-1, 1, 900)
    y = lfilter([0] * 25 + [1], [1, -0.7], np.tanh(2 * u))
    train, test = noisy(u, y, 0.05).split(0.7)
    model = quick(train)
    assert (model.delays, model.history <= 10) == ({"u1": 25}, True)
    assert nrmse(free_run(model, test).mean[30:], y[670:, None]) < 0.03
    assert model.predict(test, 10).score(test).rmse < 0.07 * y.std()  # it starts after the dead time
    early = [
        free_run(model, test[at : at + 25]).score(test[at + 10 : at + 25]).coverage
        for at in range(0, 200, 25)
    ]
    assert np.mean(early) > 0.75  # these rows follow inputs from before `past`


def test_a_rectifier_that_no_linear_model_sees():
    u = np.random.default_rng(0).standard_normal(900)
    y = np.abs(lfilter([0, 0.3, 0.2], [1, -1.3, 0.6], u))
    train, test = noisy(u, y, 0.05).split(0.7)
    assert nrmse(free_run(quick(train), test, 30).mean, y[660:, None]) < 0.1


@pytest.mark.parametrize("structure", ["wiener", "hammerstein"])
def test_each_input_has_its_own_filter_and_rippled_curve(structure):
    random = np.random.default_rng(0)
    (train, _), (test, parts) = (dynamic(random, structure) for _ in range(2))
    with pytest.warns(gb.ExcitationWarning):
        model = quick(train)
    assert nrmse(free_run(model, test, 20, paths=0).mean[:, 0], parts.sum(axis=1)[20:]) < 0.1
    assert model.delays["u2"] == 0  # a sine looks the same after any dead time


def test_several_outputs_experiments_and_gaps():
    runs = [cross_coupled(count, seed) for seed, count in enumerate((50, 80, 2, 200))]
    signals = runs[3].signals.copy()
    signals[20:30, 2], signals[90, 0], signals[150::7, 3] = np.nan, np.nan, np.nan
    runs[3] = gb.Record(*np.hsplit(signals, 2), u_names=runs[0].u_names, y_names=runs[0].y_names)
    model, test = quick(runs), cross_coupled(100, seed=9)
    assert nrmse(free_run(model, test).mean, test.y[10:]) < 0.04
    assert np.isnan(model.predict(runs[3], 3).mean[:, 0]).sum() == 3


def test_the_seed_alone_fixes_the_model():
    runs, test = [hammerstein(80, seed, noise=0.1) for seed in range(2)], hammerstein(40, seed=5)
    first, again = (free_run(quick(each, seed=3), test).paths for each in (runs, runs[::-1]))
    np.testing.assert_allclose(again, first, atol=1e-6)


def test_units_and_offsets_do_not_matter():
    train, test = hammerstein(300, noise=0.02), hammerstein(100, seed=1)
    moved = [gb.Record(1e-5 * each.u + 3, 1e6 * each.y + 1e8) for each in (train, test)]
    assert nrmse(free_run(quick(moved[0]), moved[1]).mean, moved[1].y[10:]) < 0.03


def test_noise_free_data_and_constant_channels():
    train, test = (
        gb.Record(np.hstack([each.u, 0 * each.u]), np.hstack([each.y, 0 * each.y + 4]))
        for each in (first_order(200), first_order(60, 1))
    )
    with pytest.warns(gb.ExcitationWarning):
        run = free_run(quick(train), test)
    np.testing.assert_allclose(run.mean, test.y[10:], atol=1e-4)


def test_an_output_logged_on_every_second_row():
    data, test = first_order(400, sensor=0.1), first_order(100, 1)
    model = quick(gb.Record(data.u, np.where(np.arange(400)[:, None] % 2, data.y, np.nan)))
    assert nrmse(free_run(model, test).mean, test.y[10:]) < 0.03


def test_a_loggers_drop_out_is_a_gap():
    data, test = first_order(200, sensor=0.1), first_order(100, 1)
    y = data.y
    y[100:103] = -9999
    with pytest.warns(UserWarning, match="3 sample.*-9999 at row 100"):
        assert nrmse(free_run(quick(gb.Record(data.u, y)), test).mean, test.y[10:]) < 0.03


def test_data_that_cannot_show_enough_are_named():
    u = np.random.default_rng(0).integers(0, 2, 200)
    with pytest.warns(gb.ExcitationWarning, match="only two levels"):
        quick(noisy(u, lfilter([0, 1], [1, -0.7], u), 0.05))
    with pytest.warns(UserWarning, match="longer runs and their bands are unchecked"):
        quick([first_order(4, seed, sensor=0.05) for seed in range(30)])


@pytest.mark.parametrize(("pole", "blocks"), [(0.0, 1), (0.995, 2)])
def test_slow_errors_call_for_a_spare_fold(pole, blocks, monkeypatch):
    plan = replace(Plan.of("quick", 2000, 1), folds=1, spare=1, parents=1, lags=(1,), stages=2)
    monkeypatch.setattr(Plan, "of", lambda *_: plan)
    u, white = np.random.default_rng(0).standard_normal((2, 2000))
    y = lfilter([0, 1], [1, -0.7], u) + lfilter([0.02], [1, -pole], white)
    assert f"on {blocks} held-out block(s)" in repr(gb.fit(gb.Record(u, y)))


def test_a_drift_is_not_followed_by_a_state_that_grows():
    """Judged on the held-out blocks alone, such models win here and leave an error of 0.68."""
    random = np.random.default_rng([2, 23])
    u, drift = steps(random, 3000, 50)[:, 0], lfilter([0.00924], [1, -0.997], random.normal(size=5000))[2000:]
    y = lfilter([0, 0.002], np.poly([0.96, 0.95]), (1 + 0.6 * u) ** 2 + drift)
    data = gb.Record(u, y + 0.01 * y.std() * random.normal(size=3000))[100:]
    assert nrmse(free_run(quick(data[:1500]), data[1500:], 15).mean, data.y[1515:]) < 0.35


def test_a_static_plant():
    u = np.random.default_rng(0).uniform(-2, 2, (400, 2))
    train, test = noisy(u, np.sin(u[:, 0]) * u[:, 1], 0.05).split(0.75)
    assert nrmse(free_run(quick(train), test).mean, test.y[10:]) < 0.08


def test_a_slow_pole_on_a_short_noisy_run_stays_bounded():
    data = first_order(150, 4, pole=0.995, sensor=0.5)
    run = quick(data).simulate(np.zeros(3000), past=data)
    assert np.abs([run.mean, run.std]).max() < 10 * np.abs(data.y).max()


def test_an_unstable_plant_is_not_stabilised():
    data = first_order(90, pole=1.05, sensor=0.05)
    growth = quick(data).simulate(np.zeros(20), past=data, paths=0).mean
    assert growth[-1, 0] / growth[-2, 0] == pytest.approx(1.05, abs=0.01)


def test_a_new_process_gives_the_same_draws(tanks, tmp_path):
    gb.save(tanks, tmp_path / "m.npz")
    script = "import gpbeh as gb, numpy as np; m, d = gb.load('m.npz'), gb.examples.two_tanks(60, seed=2); "
    subprocess.run(
        [sys.executable, "-c", script + "np.save('p', m.predict(d, 3, seed=4).paths)"],
        cwd=tmp_path,
        check=True,
    )
    expected = tanks.predict(gb.examples.two_tanks(60, seed=2), 3, seed=4).paths
    np.testing.assert_allclose(np.load(tmp_path / "p.npy"), expected, atol=1e-7)
    assert repr(gb.load(tmp_path / "m.npz")) == repr(tanks)


@pytest.mark.parametrize(
    "name", ["weights", "member0.loop.W", "member0.block0.lower", "member1.filter.spread"]
)
def test_a_damaged_file_is_refused(tanks, damaged, name):
    path = damaged(tanks, name)
    with pytest.raises(ValueError, match="is damaged"):
        gb.load(path)


def test_a_short_past_gives_a_band_the_size_of_the_error():
    u = np.random.default_rng(0).standard_normal(3000)
    y = lfilter([0, 0.2, 0.1], np.poly([0.9 + 0.3j, 0.9 - 0.3j, 0.7, -0.4]).real, u)
    train, test = noisy(u, y, 0.01).split(0.7)
    model = gb.fit(train, order=6, projection=0)  # the spare states are hard to read from ten samples
    pieces = [test[at : at + 30] for at in range(0, 870, 30)]
    runs = [free_run(model, piece) for piece in pieces]
    errors = [run.mean - piece.y[10:] for run, piece in zip(runs, pieces, strict=True)]
    assert 0.6 < np.mean([run.std for run in runs]) / np.std(errors) < 1.6


def test_bands_of_an_integrator_grow_beyond_the_held_out_runs():
    def level(rows, seed):
        flow, leak, sensor = np.random.default_rng(seed).standard_normal((3, rows))
        return gb.Record(flow, np.cumsum(flow + 0.05 * leak) + 0.05 * sensor)

    model, tests = quick(level(600, 0)), [level(1010, seed) for seed in range(1, 21)]
    runs = [free_run(model, test, paths=60) for test in tests]
    assert runs[0].std[-1] > 2 * runs[0].std[100]
    assert np.mean([run.score(test[10:]).coverage for run, test in zip(runs, tests, strict=True)]) > 0.75


def test_a_record_that_is_mostly_at_rest():
    u = np.random.default_rng(0).standard_normal(1200) * np.repeat([1, 0, 1], [200, 600, 400])
    y = lfilter([0, 0.2, 0.1], [1, -1.4, 0.6], np.tanh(2 * u))
    data = noisy(u, y, 0.05)
    run = free_run(quick(data[:800]), data[800:])
    assert nrmse(run.mean, y[810:, None]) < 0.08
    assert run.score(data[810:]).coverage > 0.75


def test_an_unstable_plant_under_feedback_gets_a_one_step_model():
    (wanted, noise), u, y = np.random.default_rng(0).standard_normal((2, 600)), np.zeros(600), np.zeros(601)
    for t in range(600):
        u[t] = wanted[t] - 0.5 * y[t]
        y[t + 1] = 1.1 * y[t] + u[t] + 0.02 * noise[t]
    train, test = gb.Record(u, y[:-1]).split(0.7)
    with pytest.warns(UserWarning, match="unstable and logged under feedback"):
        assert quick(train).predict(test).score(test).rmse < 0.025


def test_an_output_that_no_block_checks_is_named():
    data = cross_coupled(200)
    y = data.y
    y[45:, 1] = np.nan
    with pytest.warns(UserWarning, match="'y2' is not measured in the held-out rows"):
        model = quick(gb.Record(data.u, y))
    assert model.held_out_rmse[1] == pytest.approx(y[:45, 1].std())


def test_a_faint_slow_mode_is_not_taken_for_an_integrator():
    u = np.random.default_rng(0).standard_normal(2400)
    y = lfilter([0, 1], [1, -0.6], u) + lfilter([0, 0.02], [1, -0.999], u)
    train, test = noisy(u, y, 0.02)[:400], noisy(u, y, 0.02)[400:]
    run = free_run(quick(train), test)
    assert run.std[-100:].mean() < 0.1 * y.std()


@pytest.mark.filterwarnings("ignore::gpbeh.ExtrapolationWarning")
@pytest.mark.parametrize("switch", [59, 2500, 10_000])
def test_one_row_either_side_of_a_change_of_plan(switch):
    data, test = gb.examples.valve(switch + 1), gb.examples.valve(300, seed=1)
    scores = [
        gb.fit(data[:rows], effort="quick").simulate(test[20:], past=test[:20]).score(test[20:])
        for rows in (switch, switch + 1)
    ]
    below, above = (each.rmse[0] for each in scores)
    assert 0.8 * below < above < 1.25 * below if switch > 59 else above < 1.25 * below
    assert all(each.coverage[0] > 0.7 for each in scores)


@pytest.mark.parametrize(("pole", "expected"), [(0.9, True), (0.9995, False)])
def test_a_state_that_hardly_decays_is_noticed(pole, expected):
    data = first_order(3000, pole=pole, sensor=0.01)
    table = Table.of(channels := Channels.of([data], standardise=True), channels.ordered([data]))
    assert forgets(linear_start(table, table.inputs(), 1), table) == expected
