from functools import cache

import numpy as np
import pytest
from loops import RIGS
from numpy.testing import assert_allclose
from predictive import planner, training, trial
from reference import cross_coupled
from scipy.optimize import LinearConstraint, minimize
from scipy.signal import lfilter

import gpbeh as gb
from gpbeh.control.members import plant_of

FITS = {
    "narx": lambda data: gb.fit(data, lag=3),
    "member": lambda data: gb.fit(data, order=2, effort="quick"),
    "system": gb.identify,
}
RIG = RIGS["Hammerstein"]


@cache
def fitted(kind):
    return FITS[kind](data := training(RIG, 50)), data


def test_a_plan_is_the_optimum_that_another_solver_finds():
    u = np.random.default_rng(0).uniform(-1, 1, 60)
    data = gb.Record(u, lfilter([0, 1], [1, -0.8], u))
    model, (u_range, y_range) = gb.interpolate(data, kernel="linear", lag=1), np.ptp(data.signals, axis=0)
    options = {"u_bounds": (-1, 0.7), "rate": 0.3, "y_bounds": (None, 2.5), "confidence": 0.5}
    plan = (mpc := gb.MPC(model, 12, **options)).plan(data, 2.7)
    tail = mpc.tail

    def outputs(coming):
        return lfilter([0, 1], [1, -0.8], np.append(u, coming))[60:]

    def cost(coming):
        moves = np.diff(coming, prepend=u[-1]) / u_range
        y = outputs(np.append(coming, np.full(tail, coming[-1])))
        wanted = 2.5 - plan.margin[-1, 0]
        return np.sum(((y - wanted) / y_range) ** 2) + 0.01 * np.sum(moves**2)

    first = u[-1] * np.eye(12)[0]
    limits = [
        LinearConstraint(np.eye(12) - np.eye(12, k=-1), first - 0.3, first + 0.3),
        {"type": "ineq", "fun": lambda coming: 2.5 - plan.margin[:, 0] - outputs(coming)},
    ]
    best = minimize(cost, np.zeros(12), bounds=[(-1, 0.7)] * 12, constraints=limits, tol=1e-13)
    assert plan.feasible and plan.y.max() > 2.49
    assert_allclose(plan.u[:, 0], best.x, atol=1e-3)
    assert_allclose(plan.y[:, 0], outputs(plan.u), atol=1e-6)


@pytest.mark.filterwarnings("ignore::gpbeh.InfeasibleWarning")
@pytest.mark.parametrize("kind", FITS)
def test_it_tracks_like_the_true_plant_s_controller_and_keeps_a_chance_constraint(kind):
    oracle, ours, linear, over, *_ = trial(RIG, 50, *fitted(kind))
    assert ours < 1.1 * oracle and linear - ours > 0.5 * (linear - oracle)
    assert over <= 0.07


@pytest.mark.parametrize("kind", FITS)
def test_a_load_leaves_no_offset(kind):
    controller = planner(fitted(kind)[0], RIG)
    y = RIG._replace(noise=0.0).closed_loop(controller, np.full(300, 1.0), np.random.default_rng(0), 0.4)[1]
    assert_allclose(y[-10:], 1.0, atol=1e-4)


def test_a_load_on_an_integrator_leaves_no_offset_with_a_sliding_past_and_gaps():
    random = np.random.default_rng(0)
    u = list(random.uniform(-1, 1, 300))
    y = list(lfilter([0, 0.1], [1, -1], u))
    model = gb.identify(gb.Record(u, y + 0.005 * random.standard_normal(300)), kernel="linear")
    mpc = gb.MPC(model, 10)
    for t in range(300):
        measured = np.array(y[-120:])
        measured[-1] = np.nan if t in (20, 21) else y[-1]
        u.append(mpc.plan(gb.Record(u[-120:], measured), 0.3).u[0, 0])
        y.append(y[-1] + 0.1 * (u[-2] + 0.2))
    assert_allclose(y[-10:], 0.3, atol=1e-3)


def test_an_infeasible_plan_is_reported_and_keeps_its_inputs_within_limits():
    model, data = fitted("narx")
    with pytest.warns(gb.InfeasibleWarning, match="'y1'.*lower limit"):
        plan = gb.MPC(model, u_bounds=(-0.5, 0.1), rate=5, y_bounds=(1.5, None)).plan(data, 0.0)
    assert not plan.feasible and plan.u.min() >= -0.5 and plan.u.max() == 0.1
    last = data.u[-1, 0]
    with pytest.warns(gb.InfeasibleWarning, match="must pass its rate"):
        plan = gb.MPC(model, u_bounds=(last + 0.5, last + 0.6), rate=0.01).plan(data, 0.0)
    assert plan.u.min() >= last + 0.5 and np.abs(np.diff(plan.u[:, 0])).max() <= 0.01


def test_a_member_s_doubt_is_small_on_its_data_and_grows_beyond():
    data = training(RIG._replace(bounds=(-0.5, 0.5)), 0, 200)
    plant = plant_of(gb.fit(data, kernel="rbf+linear", lag=2, objective="simulation"), 0)
    inside, beyond = (np.median(plant.doubt(gain * plant.centres)) ** 0.5 for gain in (1, 4))
    assert inside < plant.noise[0] < beyond


def test_caution_keeps_a_plan_near_the_data():
    data = training(RIG._replace(bounds=(-0.5, 0.5)), 0, 200)
    model = gb.fit(data, kernel="rbf(u)+linear(y)", lag=2)
    bold, careful = (gb.MPC(model, u_bounds=(-3, 3), caution=each).plan(data, 2.0).u for each in (0, 1e3))
    assert np.median(careful) < 0.7 < 1.0 < np.median(bold)


def test_several_channels_by_name_with_a_measured_disturbance():
    model = gb.fit(data := cross_coupled(200), lag=1)
    mpc = gb.MPC(model, 15, u_bounds={"pump": (-1, 1)}, weight={"flow": 0})
    plan = mpc.plan(data, {"level": [0.0, 0.0, 0.5]}, given={"valve": [0.1, 0.2]})
    assert plan.u[:, 1].tolist() == [0.1] + [0.2] * 14
    assert_allclose(model.simulate(plan.u, past=data, paths=0).mean[-5:, 0], 0.5, atol=0.03)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"u_bounds": (2, 1)}, "down to"),
        ({"u_bounds": [(0, 1)]}, "dict of such pairs"),
        ({"y_bounds": {"level": (0, 1)}}, "not among"),
        ({"rate": 0}, "above 0"),
        ({"confidence": 95}, "such as 0.95"),
        ({"move_weight": -1}, "0 or more"),
        ({"horizon": 10**6}, "over the limit"),
    ],
)
def test_bad_settings_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        gb.MPC(fitted("narx")[0], **options)


AWKWARD = {
    "inverse response": (lambda u: lfilter([0, -0.3, 0.34], [1, -1.6, 0.64], u), 0.5, {"horizon": 10}),
    "slow inverse response": (lambda u: lfilter([0, -0.05, 0.0525], [1, -1.9, 0.9025], u), 0.3, {}),
    "dead time": (lambda u: lfilter([0] * 8 + [0.15], [1, -0.85], u), 0.3, {"horizon": 5}),
    "dead zone": (lambda u: lfilter([0, 0.4], [1, -0.8], u - u.clip(-0.4, 0.4)), 0.05, {}),
    "dead zone and a rate": (
        lambda u: lfilter([0, 0.4], [1, -0.8], u - u.clip(-0.4, 0.4)),
        0.5,
        {"rate": 0.02},
    ),
}


@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_plants_reach_the_reference(name):
    (plant, reference, options), random = AWKWARD[name], np.random.default_rng(0)
    u = random.uniform(-1, 1, 150).repeat(random.integers(1, 9, 150))
    model = gb.identify(gb.Record(u, plant(u) + 0.003 * random.standard_normal(len(u))))
    mpc, u = gb.MPC(model, **options), np.full(30, -0.3)
    for _ in range(250):
        u = np.append(u, mpc.plan(gb.Record(u, plant(u)), reference).u[0])
    assert_allclose(plant(u)[-10:], reference, atol=3e-3)
    assert gb.equilibrium(model, y=reference).u == pytest.approx(u[-1], abs=0.05)


@pytest.mark.filterwarnings("ignore::gpbeh.InfeasibleWarning")
@pytest.mark.parametrize("name", ["inverse response", "slow inverse response"])
@pytest.mark.parametrize("reference", [0.3, 1e4])
def test_an_inverse_response_settles_at_its_limit(name, reference):
    (plant, _, options), random = AWKWARD[name], np.random.default_rng(0)
    u = random.uniform(-1, 1, 150).repeat(random.integers(1, 9, 150))
    model = gb.identify(gb.Record(u, plant(u) + 0.003 * random.standard_normal(len(u))), kernel="linear")
    mpc, u = gb.MPC(model, y_bounds=(None, 0.3), **options), np.zeros(30)
    for _ in range(350):
        u = np.append(u, mpc.plan(gb.Record(u, plant(u)), reference).u[0])
    assert plant(u).max() <= 0.3 and plant(u)[-50:].min() > 0.28


def test_a_horizon_within_the_free_input_s_dead_time_is_refused():
    u = np.random.default_rng(0).uniform(-1, 1, (300, 2))
    data = gb.Record(u, lfilter([0] * 8 + [1], [1, -0.5], u[:, 0]) + u[:, 1])
    with pytest.raises(ValueError, match="raise the horizon"):
        gb.MPC(gb.fit(data, kernel="linear", lag=8), 5, y_bounds=(None, 1)).plan(data, 0.8, given={"u2": 0})
