"""The paper's projectors, against its formulas written out densely."""

import numpy as np
import pytest
from branches import dynamic, static
from reference import nrmse, rbf

import gpbeh as gb
from gpbeh.kernels import RBF, Polynomial

pytestmark = pytest.mark.filterwarnings("ignore::gpbeh.ExtrapolationWarning")


def centred(matrix):
    matrix = matrix - matrix.mean(axis=0)
    return matrix - matrix.mean(axis=1, keepdims=True)


def only(x, columns):
    return x * np.isin(np.arange(x.shape[1]), columns)


@pytest.fixture(scope="module")
def cubic():
    """Three correlated inputs under a cubic kernel, whose subspaces meet only in 0."""
    random = np.random.default_rng(0)
    x = random.standard_normal((120, 3)) @ [[1, 0.6, 0.3], [0, 0.8, 0.3], [0, 0, 0.9]]
    data = gb.Record(
        x, x[:, 0] ** 2 + np.sin(x[:, 1]) + x[:, 0] * x[:, 2] + 0.1 * random.standard_normal(120)
    )
    model = gb.fit(data, kernel=Polynomial(degree=3, lengthscale=2, variance=1), lag=0, noise=0.01)
    x = (x - x.mean(axis=0)) / x.std(axis=0)

    def omega(columns):
        return centred((1 + only(x, columns) @ x.T / 4) ** 3)

    return data, model, omega, gb.decompose(model, data, method="published", pairs=[("u1", "u3")])


def projector(own, others):
    Q = np.eye(len(own)) - others @ np.linalg.pinv(others, rcond=1e-9)
    return own @ np.linalg.pinv(Q @ own, rcond=1e-9) @ Q


@pytest.mark.parametrize("column", range(3))
def test_the_projector_identities(cubic, column):
    *_, omega, parts = cubic
    P, own, others = parts.projector(f"u{column + 1}"), omega([column]), omega(list({0, 1, 2} - {column}))
    np.testing.assert_allclose(P @ P, P, atol=1e-10)
    np.testing.assert_allclose(P @ own, own, atol=1e-10)
    np.testing.assert_allclose(P @ others, 0, atol=1e-10)
    np.testing.assert_allclose(P, projector(own, others), atol=1e-10)


def test_the_coefficients_give_the_projection_on_the_training_rows(cubic):
    data, model, omega, parts = cubic
    output = model.predict(data).mean
    for column, name in enumerate(data.u_names):
        projected = parts.projector(name) @ (output - output.mean())
        np.testing.assert_allclose(parts.contributions[name], projected, atol=1e-9)
        np.testing.assert_allclose(omega([column]) @ parts.coefficients(name), projected, atol=1e-9)
        np.testing.assert_allclose(parts.apply(data[5:9]).contributions[name], projected[5:9], atol=1e-9)
    residual = output - output.mean() - sum(parts.contributions.values())
    np.testing.assert_allclose(parts.interaction, residual, atol=1e-9)


def test_a_pair_is_its_projection_less_the_main_effects(cubic):
    data, model, omega, parts = cubic
    output, own = model.predict(data).mean, parts.contributions
    expected = projector(omega([0, 2]), omega([1])) @ (output - output.mean()) - own["u1"] - own["u3"]
    np.testing.assert_allclose(parts.pairs["u1", "u3"], expected, atol=1e-9)


def test_an_rbf_kernel_follows_the_formula_out_of_sample():
    random = np.random.default_rng(1)
    (train, _), (test, truth) = static(random, 400), static(random, 100)
    model = gb.fit(train, kernel=RBF(lengthscale=1.5, variance=9), lag=0, noise=0.01)
    found = gb.decompose(model, train, method="published").apply(test).contributions["u1"][:, 0]
    x, new = ((each.u - train.u.mean(axis=0)) / train.u.std(axis=0) for each in (train, test))
    own, others, ahead = (rbf(only(rows, [at]), x, 1.5) for rows, at in ((x, 0), (x, 1), (new, 0)))
    cut, output = (400 * np.finfo(float).eps) ** 0.5, model.predict(train).mean[:, 0]
    apart = centred(own) - centred(others) @ np.linalg.lstsq(centred(others), centred(own), rcond=cut)[0]
    alpha = np.linalg.lstsq(apart, output - output.mean(), rcond=cut)[0]
    np.testing.assert_allclose(found, (ahead - own.mean(axis=0)) @ (alpha - alpha.mean()), atol=1e-5)
    assert nrmse(found - found.mean(), truth[:, 0] - truth[:, 0].mean()) < 0.06


def test_it_refuses_where_the_subspaces_fill_the_space():
    data = dynamic(np.random.default_rng(0), "hammerstein", "coloured", rows=200)[0]
    model = gb.fit(data, kernel=RBF(lengthscale=5, variance=1), lag=gb.Lags(u=19, y=0), noise=0.01)
    with pytest.raises(ValueError, match=r"subspaces fill the space: on 181 rows, that of 'u1' has rank"):
        gb.decompose(model, data, method="published")
    assert np.abs(gb.decompose(model, data).contributions["u1"]).max() < 2 * np.abs(data.y).max()


def test_each_method_says_what_only_the_other_gives(cubic):
    data, model, _, parts = cubic
    with pytest.raises(ValueError, match="no bands"):
        parts.interval("u1")
    with pytest.raises(ValueError, match="only method='published'"):
        gb.decompose(model, data).projector("u1")
    assert "on the training rows" in repr(parts) and "on held-out rows" in repr(parts.apply(data))
