import itertools
import math

import numpy as np
import pytest
import torch
from reference import hammerstein, rbf, static
from scipy.signal import dlsim

import gpbeh as gb
from gpbeh.kernels import RBF, Hammerstein, Linear, Polynomial, Volterra


def test_an_interpolant_gives_back_the_plant():
    form = gb.interpolate(hammerstein(100), kernel=Polynomial("u") + Linear("y"), lag=2).autoregressive()
    u = np.random.default_rng(0).standard_normal((5, 3))
    np.testing.assert_allclose(form.A.ravel(), [-1.2, 0.5], atol=1e-10)
    np.testing.assert_allclose(form.g(u)[:, 0], u[:, 1] + 0.5 * u[:, 1] ** 2 - 0.3 * u[:, 0], atol=1e-10)


def test_matrices_keep_their_orientation_and_the_data_s_units():
    random = np.random.default_rng(0)
    A = np.array([[[-0.5, 0.03], [-2.0, -0.2]], [[0.1, 0.0], [1.0, 0.15]]])
    u, y = 5 + random.standard_normal((400, 2)), np.zeros((400, 2))
    for t in range(2, 400):
        y[t] = -A[0] @ y[t - 1] - A[1] @ y[t - 2] + [1, 20] * u[t - 1] + [3, -7] + 0.2 * u[t - 2, ::-1] ** 2
    data = gb.Record(u, y + 1e-6 * random.standard_normal(y.shape))
    model = gb.fit(data, kernel=Polynomial("u") + Linear("y"), lag=gb.Lags(u=1, y=2, delay=1))
    h0, h1, h2 = model.volterra(2)
    np.testing.assert_allclose(model.autoregressive().A, A, atol=1e-4)
    np.testing.assert_allclose(model.autoregressive().predict(data), model.predict(data).mean, atol=1e-5)
    np.testing.assert_allclose(h0, [3, -7], atol=1e-3)
    np.testing.assert_allclose(h1, [[0, 0, 1, 0, 0, 0], [0, 0, 0, 20, 0, 0]], atol=1e-3)
    assert (h2[0, 1, 1], h2[1, 0, 0], np.abs(h2).sum()) == pytest.approx((0.2, 0.2, 0.4), abs=1e-3)


@pytest.mark.parametrize("weights", [[1.0, 1.0, 1.0, 1.0], [2.0, 0.5, 3.0, 7.0]])
def test_volterra_tensors_and_their_norm_are_recovered(weights):
    random = np.random.default_rng(0)
    tensors = [random.standard_normal((3,) * k) for k in range(4)]
    tensors = [
        np.mean([h.transpose(order) for order in itertools.permutations(range(h.ndim))], axis=0)
        for h in tensors
    ]
    u = random.standard_normal(100)
    w = np.lib.stride_tricks.sliding_window_view(u, 3)
    g = tensors[0] + w @ tensors[1] + np.einsum("ij,ti,tj->t", tensors[2], w, w)
    g += np.einsum("ijk,ti,tj,tk->t", tensors[3], w, w, w)
    exact = gb.interpolate(
        gb.Record(u, np.append([0, 0], g)), kernel=Volterra(weights=weights), lag=gb.Lags(u=2, y=0)
    )
    assert exact.rank == math.comb(3 + 3, 3)
    for found, truth in zip(exact.volterra(3), tensors, strict=True):
        np.testing.assert_allclose(found[0], truth, atol=1e-11)
    norm = sum(math.factorial(k) * weights[k] * np.square(h).sum() for k, h in enumerate(tensors))
    assert exact.norm**2 == pytest.approx(norm, rel=1e-10)


def test_a_smooth_kernel_gives_taylor_coefficients():
    z = np.linspace(-2, 2, 12)[:, None]
    exact = gb.interpolate(static(z, rbf(z, z[4:5])), kernel=RBF(), lag=0)
    found = [h.item() for h in exact.volterra(4, about=z[4, 0])]
    np.testing.assert_allclose(found, [1, 0, -1 / 2, 0, 1 / 8], atol=1e-8)


@pytest.mark.parametrize("lag", [None, 2, 5])
def test_a_hammerstein_state_space_converts(lag):
    random = np.random.default_rng(0)
    A = [[0.8, 0.3, 0], [-0.3, 0.8, 0], [0, 0, -0.5]]
    B, C, D = (random.standard_normal(shape) for shape in ((3, 2), (2, 3), (2, 1)))
    u = random.uniform(-2, 2, (200, 1))
    system = A, np.hstack([B, np.zeros((3, 1))]), C, np.hstack([np.zeros((2, 2)), D]), 1
    data = gb.Record(u, dlsim(system, np.hstack([u, u**2, u**3]), x0=[1, 2, 3])[1])
    form = gb.Autoregressive.from_state_space(
        A, B, C, D, nonlinearity=lambda u: torch.cat([u, u**2], 1), feedthrough=lambda u: u**3, lag=lag
    )
    assert form.lag == (lag or 2)
    np.testing.assert_allclose(form.predict(data), data.y[form.lag :], atol=1e-11)
    exact = gb.interpolate(data[:100], kernel=Hammerstein(Polynomial(degree=3)) + Linear("y"), lag=form.lag)
    np.testing.assert_allclose(exact.predict(data[100:]).mean, form.predict(data[100:]), atol=1e-8)


def test_what_has_no_such_form_is_refused():
    with pytest.raises(ValueError, match="linear in the past outputs"):
        gb.interpolate(hammerstein(30), kernel=RBF(), lag=2).autoregressive()
    with pytest.raises(ValueError, match="use lag=2"):
        gb.Autoregressive.from_state_space([[0.5, 1], [0, 0.2]], [[0], [1]], [[1, 0]], [[0]], lag=1)
    with pytest.raises(ValueError, match="must be"):
        gb.Autoregressive.from_state_space(np.eye(2), [[0, 1]], [[1, 0]], [[0]])
