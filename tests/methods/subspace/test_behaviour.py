"""The exact Gram form against explicit features and the plant's own states."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.linalg import null_space
from state_space import Plant, cubic, hankel, straight

import gpbeh as gb
from gpbeh.kernels import RBF, Features, Linear, Polynomial

L, T = 6, 300
J = T - 2 * L + 1
TALL = Plant(cubic, C=np.array([[1.0, 0, 1], [0, 1, 0], [1, 1, -1]]), D=np.array([[0.5], [0], [1]]))


def powers(u):
    return u ** np.arange(1, 4) if isinstance(u, np.ndarray) else u ** u.new_tensor([1, 2, 3])


def blocks(data, features=powers):
    """Return U_p, Y_p, U_f, Y_f."""
    return [
        hankel(each, first, L, len(data) - 2 * L + 1)
        for first in (0, L)
        for each in (features(data.u), data.y)
    ]


def close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-10 * np.abs(expected).max())


@pytest.fixture(scope="module", params=[Plant(cubic), TALL], ids=["one output", "three outputs"])
def case(request):
    data = request.param.record(T)[0]
    return request.param, data, gb.behaviour(data, kernel=Features(powers), lag=L)


def test_theorem_7_the_projection_is_observability_times_states(case):
    plant, data, exact = case
    observability = np.vstack([plant.C @ np.linalg.matrix_power(plant.A, k) for k in range(L)])
    close(exact.projection, observability @ plant.states(data.u)[L : L + J].T)
    Up, Yp, Uf, Yf = blocks(data)
    past = np.vstack([Up, Yp])
    close(exact.projection, (Yf @ np.linalg.pinv(np.vstack([past, Uf]), 1e-11))[:, : len(past)] @ past)
    Kp = past.T @ past
    close(exact.projection, Yf @ np.linalg.pinv(Kp + Uf.T @ Uf, 1e-11, hermitian=True) @ Kp)
    assert (exact.order, exact.excitation_rank, exact.required_rank) == (3, 3 * (2 * L + 3), 3 * (2 * L + 3))


def test_corollary_8_gives_the_plant_up_to_a_change_of_basis(case):
    plant, data, exact = case
    states = plant.states(data.u)[L : L + J]
    basis = np.linalg.lstsq(exact.states, states, rcond=None)[0].T
    close(exact.states @ basis.T, states)
    close(exact.observability @ exact.states.T, exact.projection)
    close(basis @ exact.A, plant.A @ basis)
    close(exact.C, plant.C @ basis)
    close(exact.singular_values**2, np.linalg.eigvalsh(exact.projection @ exact.projection.T)[::-1])
    assert plant.pole_error(exact.poles) < 1e-10


def test_the_predictor_needs_no_model(case):
    plant, _, exact = case
    test = plant.record(40, seed=1)[0]
    close(exact.predict(test.u[-L:], past=test[:-L]), test.y[-L:])


def test_theorem_9_the_distance_is_that_from_the_span_of_explicit_windows(case):
    plant, data, exact = case
    valid = plant.record(50, seed=1)[0]
    y = valid.y
    y[30, 0] += 1
    span = np.vstack(blocks(data))
    for test in (valid, gb.Record(valid.u, y)):
        windows, found = np.vstack(blocks(test)), exact.membership(test)
        expected = np.linalg.norm(null_space(span.T, 1e-11).T @ windows, axis=0)
        np.testing.assert_allclose(found.distance, expected, rtol=0, atol=1e-10)
    assert exact.membership(valid).is_member.all()
    assert np.flatnonzero(found.is_fault).tolist() == list(range(31 - 2 * L, 31))


def test_the_counterexample_solves_the_gram_equations_and_is_rejected():
    data, window = TALL.record(T)[0], TALL.record(30, seed=1)[0][-2 * L :]
    y = window.y
    y[L:] += 10 * null_space(blocks(data, cubic)[3].T, 1e-11)[:, 0].reshape(L, 3)
    false = gb.Record(window.u, y)
    grams = np.vstack([block.T @ block for block in blocks(data, cubic)])
    sides = np.vstack(
        [block.T @ own for block, own in zip(blocks(data, cubic), blocks(false, cubic), strict=True)]
    )
    close(grams @ np.linalg.lstsq(grams, sides, rcond=1e-11)[0], sides)
    for model in (
        gb.behaviour(data, kernel=Features(cubic), lag=L),
        gb.identify(data, kernel=Polynomial(degree=3), lag=L),
    ):
        assert model.membership(window).is_member.tolist() == [True]
        assert model.membership(false).is_fault.tolist() == [True]


def test_features_outside_the_span_of_the_inputs_count_in_the_distance():
    plant, u = Plant(straight), np.random.default_rng(0).choice([-1.0, 2.0], T)
    exact = gb.behaviour(plant.record(T, u=u)[0], kernel=Features(powers), lag=L)
    assert exact.membership(plant.record(50, u=u[100:150])[0]).is_member.all()
    assert exact.membership(plant.record(50)[0]).is_fault.all()


def test_a_constant_feature_adds_no_false_state():
    plant = Plant(lambda u: cubic(u) + 2)
    data = [plant.record(count, seed)[0] for seed, count in enumerate((150, 5, 200))]
    exact = gb.behaviour(data, kernel=Polynomial(degree=3), lag=L)
    assert (exact.is_centred, exact.order, exact.excitation_rank) == (True, 3, 3 * (2 * L + 3) + 1)
    assert plant.pole_error(exact.poles) < 1e-10
    system, test = (
        gb.identify(data, kernel=Polynomial(degree=3), lag=L, method="exact"),
        plant.record(99, 9)[0],
    )
    close(system.simulate(test.u[9:], past=test[:9], paths=0).mean, test.y[9:])


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_the_outputs_units_do_not_hide_a_fault(scale):
    plant = replace(Plant(cubic), C=scale * Plant().C, D=scale * Plant().D)
    exact, test = gb.behaviour(plant.record(T)[0], kernel=Features(powers), lag=L), plant.record(40, 1)[0]
    assert exact.membership(test).is_member.all()
    assert exact.membership(gb.Record(test.u, test.y + scale * np.eye(40, 1, -20))).is_fault.sum() == 2 * L


def test_poor_excitation_is_reported_with_its_rank():
    data = Plant(straight).record(T, u=np.sin(0.3 * np.arange(T)))[0][200:]
    with pytest.warns(gb.ExcitationWarning, match="excitation rank 2"):
        gb.behaviour(data, kernel=Linear(), lag=L)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (Plant(cubic).record(T, snr=60)[0], {}, "needs noise-free data"),
        (Plant(cubic).record(T)[0], {"kernel": Linear()}, "a kernel that spans φ"),
        (Plant(cubic).record(T)[0], {"lag": 2}, "a lag that shows every state"),
        (
            gb.Record(50 * Plant().record(T)[0].u, Plant(cubic).record(T)[0].y),
            {"kernel": Polynomial(degree=3)},
            "scale u",
        ),
        (Plant(cubic).record(40)[0], {}, "too little data"),
        (Plant(cubic).record(10)[0], {}, "too little data"),
        (Plant(cubic).record(T)[0], {"kernel": RBF(lengthscale=1e-3), "lag": 20}, "limit of 4000"),
    ],
)
def test_data_outside_the_lemma_are_refused(data, options, message):
    with pytest.raises(ValueError, match=message):
        gb.behaviour(data, **{"kernel": Features(powers), "lag": L} | options)
