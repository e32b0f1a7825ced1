"""A loop's run, slopes and filter against plain NumPy, finite differences and the other roll-out."""

from dataclasses import replace

import gpytorch
import numpy as np
import pytest
import torch
from reference import cross_coupled, rbf

import gpbeh as gb
from gpbeh.data.lags import Layout
from gpbeh.dynamics.averaging import robust_mean
from gpbeh.dynamics.disturbance import Disturbance
from gpbeh.dynamics.loop.bank import Bank
from gpbeh.dynamics.loop.loop import Loop, Runs, free_entries
from gpbeh.dynamics.loop.observer import Observer
from gpbeh.kernels import RBF, Constant, Coregional, Features, Linear, Matern, PerOutput, Polynomial, Volterra

LAYOUT = Layout.of(0, ["z1", "z2"], ["g1", "g2"])
U = np.random.default_rng(1).standard_normal((700, 1))


def random_loop(*kernels):
    random = np.random.default_rng(0)
    bank, weights = Bank.of(kernels, LAYOUT).grown(random.standard_normal((50, 2)), 9, np.empty(0))
    W, P = (
        0.2 * random.standard_normal((5, 5 + len(bank.links))),
        0.4 * random.standard_normal((2 * bool(kernels), 5)),
    )
    return Loop(3, W, P, free_entries(W > -0.1, P > 0), bank, 0.3 * random.standard_normal(len(weights)))


def test_a_run_equals_a_plain_loop():
    loop, x, expected = random_loop(RBF(lengthscale=1.5)), np.ones(3), []
    centres = loop.bank.blocks[0].centres.numpy()
    dual = np.linalg.solve(np.linalg.cholesky(rbf(centres, centres, 1.5)).T, loop.weights.reshape(2, -1).T)
    for row in U:
        v = np.concatenate([x, row, [1]])
        x, y = np.split(loop.W @ np.append(v, rbf((loop.P @ v)[None], centres, 1.5) @ dual), [3])
        expected.append(y)
    np.testing.assert_allclose(
        loop.run(U, Runs.of(np.array([0]), len(U)), np.ones((1, 3)))[1], expected, atol=1e-12
    )


@pytest.mark.parametrize(
    "kernels",
    [
        (),
        (RBF(), Linear() + Constant()),
        *((Matern(nu=nu),) for nu in (0.5, 1.5, 2.5)),
        (Polynomial(degree=3, lengthscale=3.0) + Volterra("z1"),),
        (RBF("z1") * Matern() * Linear("z2"),),
        (PerOutput(RBF(), Polynomial()),),
        (Coregional(RBF(), coupling=[[1, 0.5], [0.5, 1]]),),
        (Features(torch.sin) + gpytorch.kernels.RQKernel(),),
    ],
    ids=lambda kernels: repr(kernels)[:30],
)
def test_slopes_equal_finite_differences(kernels):
    loop, random = random_loop(*kernels), np.random.default_rng(2)
    runs, starts = (
        Runs.of(np.array([0, 650]), np.array([601 if loop.bank.is_compiled else 21, 20])),
        random.standard_normal((2, 3)),
    )
    change = random.standard_normal(3 + len(loop.parameters))
    ahead, behind = (
        loop.at(loop.parameters + h * change[3:]).run(U, runs, starts + h * change[:3])[1]
        for h in (1e-6, -1e-6)
    )
    slopes = np.concatenate([J[:, :, :-1] for _, _, J in loop.slopes(U, runs, starts)])
    np.testing.assert_allclose(slopes @ change, (ahead - behind) / 2e-6, atol=1e-5, rtol=1e-5)


def test_the_filter_of_a_linear_loop_is_the_textbook_one_and_its_slopes_follow():
    loop, random = random_loop(), np.random.default_rng(3)
    y, shocks = (
        random.standard_normal((60, 2)),
        np.pad(0.1 * random.standard_normal((3, 2)), ((0, 2), (0, 0))),
    )
    y[5, 0] = y[9] = np.nan
    observer = Observer(loop, Disturbance.white(np.array([0.04, 0.09])), shocks, np.zeros((1, 3)), np.eye(3))
    ((_, followed),) = observer.follow(U[:60], y, in_full=True)

    def textbook(W, gains=None):
        A, C, x, covariance, states, used = W[:3, :3], W[3:, :3], np.zeros(3), np.eye(3), [], []
        for t, seen in enumerate(~np.isnan(y)):
            states.append(x)
            spread = (C @ covariance @ C.T + np.diag([0.04, 0.09]))[np.ix_(seen, seen)]
            used.append(A @ covariance @ C[seen].T @ np.linalg.inv(spread) if gains is None else gains[t])
            following = W @ np.concatenate([x, U[t], [1]])
            x = following[:3] + used[-1] @ (y[t] - following[3:])[seen]
            covariance = A @ covariance @ A.T + shocks[:3] @ shocks[:3].T - used[-1] @ spread @ used[-1].T
        return np.array(states), used

    states, gains = textbook(loop.W)
    np.testing.assert_allclose(followed.states[:, :3], states, atol=1e-10)
    noisy, change = observer.noisy, random.standard_normal(len(loop.free))
    ((_, slopes),) = noisy.filter_slopes(U, followed.states, followed.gains, noisy.no_slopes(None), None)
    ahead, behind = (textbook(loop.at(loop.parameters + h * change).W, gains)[0] for h in (1e-6, -1e-6))
    np.testing.assert_allclose(slopes[:, :3, noisy.order :] @ change, (ahead - behind) / 2e-6, atol=1e-6)


def test_the_robust_mean_is_the_mean_until_a_member_strays():
    values, shares = np.array([[1.0, 1.0], [1.1, 1.1], [1.2, 1.2], [1.3, 1e8]]), np.full((4, 2), 0.25)
    agreed, strayed = robust_mean(values, shares)[0]
    assert agreed == pytest.approx(1.15)
    assert 1.1 < strayed < 1.25


@pytest.mark.filterwarnings("ignore::gpbeh.ExtrapolationWarning")
def test_a_diverging_member_spoils_neither_the_mean_nor_the_band():
    model, test = gb.fit(cross_coupled(200), order=2, projection=0), cross_coupled(300, seed=1)
    (sound,) = model.members
    loop = sound.observer.loop
    wild = replace(
        sound, observer=replace(sound.observer, loop=replace(loop, W=loop.W + 2 * np.eye(*loop.W.shape)))
    )
    mixed = replace(model, members=(wild, sound, sound), weights=np.array([0.6, 0.2, 0.2]))
    alone, together = (each.simulate(test.u[20:], past=test[:20]) for each in (model, mixed))
    np.testing.assert_allclose(together.mean[30:], alone.mean[30:], atol=1e-9)
    assert together.std[30:].mean() < 1.2 * alone.std[30:].mean()
