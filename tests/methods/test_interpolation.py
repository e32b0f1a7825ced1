"""The statements P1 to P4 of docs/mathematics.md, at the tolerances given there."""

import numpy as np
import pytest
import scipy.linalg
import torch
from reference import hammerstein, monomials, precise_rbf_posterior, rbf, static, windows
from scipy.signal import dlsim

import gpbeh as gb
from gpbeh.kernels import RBF, Coregional, Features, Linear, Matern, PerOutput, Polynomial, RankOne, Volterra

pytestmark = pytest.mark.filterwarnings("ignore::gpbeh.ExtrapolationWarning")


def rbf_truth(random, columns, lengthscale, bumps=12):
    """Return a function of the RBF space and its norm."""
    centres, weights = random.uniform(-1, 1, (bumps, columns)), random.standard_normal(bumps)
    norm = np.sqrt(weights @ rbf(centres, centres, lengthscale) @ weights)
    return (lambda z: rbf(z, centres, lengthscale) @ weights), norm


def one_step(exact, z):
    prediction = exact.predict(gb.Record(z, np.zeros((len(z), len(exact.y_names)))))
    return prediction.mean, prediction.covariance


@pytest.mark.parametrize(("rows", "seeds"), [(60, 100), (800, 2), (801, 2), (3500, 2)])
def test_a_spanned_finite_rank_kernel_predicts_exactly(rows, seeds):
    for seed in range(seeds):
        random = np.random.default_rng(seed)
        z, query = random.standard_normal((rows, 3)), random.standard_normal((50, 3))
        weights = random.standard_normal(20)
        exact = gb.interpolate(static(z, monomials(z, 3) @ weights), kernel=Polynomial(degree=3), lag=0)
        mean, covariance = one_step(exact, query)
        truth = monomials(query, 3) @ weights
        assert exact.rank == 20
        assert exact.norm == pytest.approx(np.linalg.norm(weights), rel=1e-9)
        assert np.abs(mean[:, 0] - truth).max() <= 1e-9 * truth.std()
        assert 0 <= covariance.min() <= covariance.max() <= 1e-9 * ((1 + (query**2).sum(1)) ** 3).max()
        assert exact.is_exact(static(query)).all()


def test_sigma_is_zero_just_where_the_features_are_spanned():
    random = np.random.default_rng(0)
    z, query = random.standard_normal((200, 3)), random.standard_normal((20, 3))
    z[:, 2] = query[:10, 2] = 0
    weights = random.standard_normal(10)
    exact = gb.interpolate(static(z, monomials(z, 2) @ weights), kernel=Polynomial(degree=2), lag=0)
    mean, covariance = one_step(exact, query)
    outside = monomials(query, 2) @ scipy.linalg.null_space(monomials(z, 2))
    assert exact.is_exact(static(query)).tolist() == [True] * 10 + [False] * 10
    np.testing.assert_allclose(covariance[:, 0, 0], (outside**2).sum(axis=1), atol=1e-11)
    np.testing.assert_allclose(mean[:10, 0], monomials(query[:10], 2) @ weights, atol=1e-11)


@pytest.mark.parametrize("rows", [790, 1000])
def test_a_well_conditioned_posterior_equals_the_dense_formulas(rows):
    random = np.random.default_rng(rows)
    truth, _ = rbf_truth(random, 6, 0.7)
    z, query = random.uniform(-1, 1, (rows, 6)), random.uniform(-1, 1, (40, 6))
    exact = gb.interpolate(static(z, truth(z)), kernel=RBF(lengthscale=0.7), lag=0)
    gram, cross = rbf(z, z, 0.7), rbf(z, query, 0.7)
    solved = np.linalg.solve(gram, cross)
    joint = rbf(query, query, 0.7) - cross.T @ solved
    mean, covariance = one_step(exact, query)
    assert np.linalg.cond(gram) < 5e8
    assert np.abs(mean[:, 0] - solved.T @ truth(z)).max() <= 1e-10 * truth(z).std()
    np.testing.assert_allclose(covariance[:, 0, 0], joint.diagonal(), rtol=0, atol=1e-10)
    np.testing.assert_allclose(exact.joint_covariance(static(query)), joint, rtol=0, atol=1e-10)
    assert exact.norm**2 == pytest.approx(truth(z) @ np.linalg.solve(gram, truth(z)), rel=1e-10)


@pytest.mark.parametrize(("rows", "columns", "lengthscale"), [(40, 1, 0.5), (90, 2, 2.0)])
def test_a_numerically_singular_posterior_equals_150_digit_arithmetic(rows, columns, lengthscale):
    random = np.random.default_rng(1)
    truth, _ = rbf_truth(random, columns, lengthscale)
    z, query = random.uniform(-1, 1, (rows, columns)), random.uniform(-0.9, 0.9, (15, columns))
    exact = gb.interpolate(static(z, truth(z)), kernel=RBF(lengthscale=lengthscale), lag=0)
    mean, covariance = one_step(exact, query)
    _, variance = precise_rbf_posterior(z, truth(z), query, lengthscale)
    assert exact.rank < rows
    assert (
        variance.max() < 1e-14
    )  # so the exact interpolant of exact values is the truth, to 1e-7 of its norm
    assert np.abs(mean[:, 0] - truth(query)).max() <= 1e-6 * truth(z).std()
    np.testing.assert_allclose(covariance[:, 0, 0], variance, rtol=0, atol=1e-10)


@pytest.mark.parametrize(("rows", "columns", "seeds"), [(25, 3, 100), (900, 7, 1)])
def test_the_identity_holds_against_an_independent_refit(rows, columns, seeds):
    for seed in range(seeds):
        random = np.random.default_rng(seed)
        truth, norm = rbf_truth(random, columns, 0.6)
        z, query = random.uniform(-1, 1, (rows, columns)), random.uniform(-1, 1, (4, columns))
        exact = gb.interpolate(static(z, truth(z)), kernel=RBF(lengthscale=0.6), lag=0)
        check, variance = (
            exact.error_identity(static(query, truth(query))),
            one_step(exact, query)[1][:, 0, 0],
        )

        def squared_norm(z, truth=truth):
            return truth(z) @ scipy.linalg.solve(rbf(z, z, 0.6), truth(z), assume_a="pos")

        increase = np.array([squared_norm(np.vstack([z, row])) for row in query]) - squared_norm(z)
        squared_error = check.error[:, 0] ** 2
        assert np.abs(squared_error - variance * increase).max() <= 1e-11 * norm**2
        np.testing.assert_allclose(check.weighted_error, check.norm_increase, rtol=1e-10)
        np.testing.assert_allclose(check.norm_increase, increase, rtol=1e-6, atol=1e-13 * norm**2)
        assert (check.norm_increase <= norm**2 - exact.norm**2 + 1e-11 * norm**2).all()


def test_the_identity_holds_when_the_gram_matrix_is_singular():
    for seed in range(100):
        random = np.random.default_rng(seed)
        truth, norm = rbf_truth(random, 1, 0.5)
        z, query = random.uniform(-1, 1, (40, 1)), random.uniform(1, 2.5, (1, 1))
        exact = gb.interpolate(static(z, truth(z)), kernel=RBF(lengthscale=0.5), lag=0)
        both = np.vstack([z, query])
        refit = gb.interpolate(static(both, truth(both)), kernel=RBF(lengthscale=0.5), lag=0)
        mean, covariance = one_step(exact, query)
        error, increase = truth(query)[0] - mean[0, 0], refit.norm**2 - exact.norm**2
        assert abs(error**2 - covariance[0, 0, 0] * increase) <= 1e-8 * norm**2


@pytest.mark.parametrize("rows", [30, 450])
def test_the_identity_holds_at_every_rank_of_sigma(rows):
    """Each term moves the outputs along one direction, and the data leave out one input of each."""
    random = np.random.default_rng(0)
    directions, weights = np.array([[1.0, 2.0], [-1.0, 0.5]]), random.standard_normal(4)
    pairs = (("u1", "u2"), ("u3", "u4"))
    kernel = sum(
        Coregional(Linear(*pair), coupling=np.outer(d, d)) for pair, d in zip(pairs, directions, strict=True)
    )

    def features(z):  # (rows·2, 4)
        return (z[:, None] * directions.repeat(2, axis=0).T).reshape(-1, 4)

    def squared_norm(z):
        return np.square(np.linalg.pinv(features(z)) @ features(z) @ weights).sum()

    z = random.standard_normal((rows, 4)) * [1, 0, 1, 0]
    query = random.standard_normal((4, 4)) * [[1, 0, 1, 0], [1, 1, 1, 0], [1, 0, 1, 1], [1, 1, 1, 1]]
    train, test = (static(each, (features(each) @ weights).reshape(-1, 2)) for each in (z, query))
    exact = gb.interpolate(train, kernel=kernel, lag=0)
    check, sigma = exact.error_identity(test), exact.predict(test).covariance
    increase = [squared_norm(np.vstack([z, row])) - squared_norm(z) for row in query]
    assert check.rank.tolist() == [0, 1, 1, 2]
    assert exact.is_exact(test).tolist() == [True, False, False, False]
    np.testing.assert_allclose(check.weighted_error, increase, atol=1e-11)
    np.testing.assert_allclose(check.norm_increase, increase, atol=1e-11)
    np.testing.assert_allclose(check.null_error, 0, atol=1e-11)
    np.testing.assert_allclose(
        sigma[1], query[1, 1] ** 2 * np.outer(directions[0], directions[0]), atol=1e-11
    )
    assert abs(check.error[1] @ [2, -1]) < 1e-11 < np.abs(check.error[1]).min()
    assert (np.abs(check.error) <= exact.error_bound(test, norm=np.linalg.norm(weights))).all()


def test_rows_that_no_interpolant_could_include_are_named():
    exact = gb.interpolate(hammerstein(80), kernel=Polynomial("u") + Linear("y"), lag=2)
    with pytest.warns(UserWarning, match=r"first row 2, miss the prediction"):
        check = exact.error_identity(hammerstein(20, seed=1, noise=0.1))
    np.testing.assert_allclose(check.null_error, check.error)


@pytest.mark.parametrize(
    ("rows", "columns", "lengthscale"), [(15, 2, 0.5), (200, 2, 1.0), (40, 1, 0.5), (1000, 4, 1.5)]
)
def test_the_bound_holds_everywhere(rows, columns, lengthscale):
    for seed in range(5):
        random = np.random.default_rng(seed)
        truth, norm = rbf_truth(random, columns, lengthscale)
        z = random.uniform(-1, 1, (rows, columns))
        query = np.vstack(
            [z, random.uniform(-1.5, 1.5, (5000, columns)), random.uniform(-4, 4, (5000, columns))]
        )
        exact = gb.interpolate(static(z, truth(z)), kernel=RBF(lengthscale=lengthscale), lag=0)
        error = np.abs(truth(query) - one_step(exact, query)[0][:, 0])
        assert (error <= exact.error_bound(static(query), norm=norm)[:, 0]).all()


@pytest.mark.parametrize("rows", [12, 200, 1000])
def test_the_bound_holds_when_the_norm_is_used_up(rows):
    for seed in range(20):
        random = np.random.default_rng(seed)
        z, query = random.standard_normal((rows, 3)), 2 * random.standard_normal((2000, 3))
        weights = random.standard_normal(10)
        exact = gb.interpolate(static(z, monomials(z, 2) @ weights), kernel=Polynomial(), lag=0)
        error = np.abs(monomials(query, 2) @ weights - one_step(exact, query)[0][:, 0])
        bound = exact.error_bound(static(query), norm=np.linalg.norm(weights))[:, 0]
        assert (error <= bound).all()
        assert bound.max() < 1e-4


def test_the_bound_is_attained_by_the_worst_plant():
    z, query = np.random.default_rng(0).uniform(-1, 1, (10, 2)), np.array([[0.3, 1.2]])
    both = np.vstack([z, query])
    y = np.append(np.sin(z).sum(axis=1), 5.0)
    norm = np.sqrt(y @ np.linalg.solve(rbf(both, both), y))
    exact = gb.interpolate(static(z, y[:-1]), kernel=RBF(), lag=0)
    error = 5.0 - one_step(exact, query)[0][0, 0]
    assert exact.error_bound(static(query), norm=norm)[0, 0] == pytest.approx(abs(error), rel=1e-9)


def test_bounds_that_would_not_hold_are_refused():
    data = hammerstein(40)
    exact = gb.interpolate(data, kernel=RBF(), lag=2)
    with pytest.raises(ValueError, match="at least the interpolant's"):
        exact.error_bound(data, norm=0.99 * exact.norm)
    with pytest.raises(ValueError, match="not certified"):
        gb.interpolate(data, kernel=Matern(nu=0.5), lag=2).error_bound(data, norm=1e3)


@pytest.mark.parametrize("rows", [50, 900])
def test_any_combination_of_the_data_is_a_valid_pair(rows):
    data = hammerstein(rows + 2)
    exact = gb.interpolate(data, kernel=Polynomial("u") + Linear("y"), lag=2)
    coefficients = np.random.default_rng(0).standard_normal(rows)
    pair = exact.valid_pair(coefficients)

    def plant(z):
        return 1.2 * z[:, 4] - 0.5 * z[:, 3] + z[:, 1] + 0.5 * z[:, 1] ** 2 - 0.3 * z[:, 0]

    np.testing.assert_allclose(pair.output, coefficients @ data.y[2:], atol=1e-11)
    np.testing.assert_allclose(pair.apply(plant), pair.output, atol=1e-11)
    with pytest.raises(ValueError, match=f"each of {rows} rows"):
        exact.valid_pair([1, 2])


@pytest.mark.parametrize("count", [120, 900])
def test_the_linear_kernel_is_the_fundamental_lemma(count):
    random = np.random.default_rng(0)
    A = [[0.8, 0.3, 0], [-0.3, 0.8, 0], [0, 0, -0.5]]
    system = (A, *(random.standard_normal(shape) for shape in ((3, 2), (2, 3), (2, 2))), 1)
    u, new_u = random.standard_normal((count, 2)), random.standard_normal((13, 2))
    y, new_y = dlsim(system, u)[1], dlsim(system, new_u, x0=[1, -1, 2])[1]

    def hankel(signal):
        return np.column_stack([signal[t : t + 13].ravel() for t in range(count - 12)])

    known = np.vstack([hankel(u), hankel(y)[:6]])
    lemma = hankel(y)[6:] @ np.linalg.lstsq(known, np.append(new_u, new_y[:3]))[0]
    exact = gb.interpolate(gb.Record(u, y), kernel=Linear(), lag=3)
    run = exact.simulate(new_u[3:], past=gb.Record(new_u[:3], new_y[:3]))
    assert gb.excitation(gb.Record(u, y), lag=12 + 3).is_persistent
    assert exact.rank == 2 * 4 + 3
    np.testing.assert_allclose(run.mean.ravel(), lemma, atol=1e-9)
    np.testing.assert_allclose(run.mean, new_y[3:], atol=1e-9)
    assert run.std.max() < 1e-6


def test_it_passes_through_a_wiggly_function():
    x = np.linspace(0, 1, 200)
    data = gb.Record(x, np.sin(60 * x**4))
    prediction = gb.interpolate(data, kernel=RBF(lengthscale=0.01), lag=0).predict(data)
    np.testing.assert_allclose(prediction.mean, data.y, atol=1e-10)
    assert prediction.covariance.max() < 1e-10


def test_duplicate_rows_add_no_rank_even_at_short_lengthscales():
    for seed in range(30):
        z = np.tile(np.random.default_rng(seed).standard_normal((10, 3)), (3, 1))
        assert gb.interpolate(static(z, z.sum(axis=1)), kernel=RBF(lengthscale=1e-3), lag=0).rank == 10


def test_data_without_an_interpolant_are_refused():
    with pytest.raises(gb.NoInterpolantError, match=r"relative residual.*gb\.fit"):
        gb.interpolate(hammerstein(100, noise=1e-3), kernel=Polynomial("u") + Linear("y"), lag=2)
    with pytest.raises(ValueError, match="row 1 and row 3 have the same regressor"):
        gb.interpolate(gb.Record([0, 1, 2, 1], [0, 1, 4, 1.5]), kernel=RBF(), lag=0)
    exact = gb.interpolate(gb.Record([0, 1, 2], [0, 1, 4]), kernel=RBF(), lag=0)
    with pytest.raises(ValueError, match="training row 2 and row 0 of the new data"):
        exact.update(gb.Record([2], [5]))
    with pytest.raises(ValueError, match="overflows"):
        gb.interpolate(gb.Record([1, 40], [1, 2]), kernel=Volterra(), lag=0)


def test_a_plant_at_rest_has_the_zero_interpolant():
    exact = gb.interpolate(gb.Record(np.zeros(9), np.zeros(9)), kernel=Linear(), lag=1)
    data = gb.Record([3.0, 4.0], [0.0, 0.0])
    assert (exact.rank, exact.norm) == (0, 0)
    assert exact.predict(data).covariance.item() == pytest.approx(25)
    assert exact.simulate([4.0], past=data[:1], paths=2000).std.item() == pytest.approx(5, rel=0.1)


@pytest.mark.parametrize(
    ("kernel", "count", "tolerance"),
    [
        (Polynomial("u") + Linear("y"), 1002, 1e-9),
        (RBF(lengthscale=0.5), 150, 1e-9),
        (RBF("u1(t-1)") + Linear(), 200, 1e-6),
    ],
)
def test_single_updates_equal_one_batch(kernel, count, tolerance):
    data, test = hammerstein(count), hammerstein(40, seed=1, amplitude=0.9)
    grown = gb.interpolate(data[:3], kernel=kernel, lag=2)
    for t in range(3, count):
        grown = grown.update(data[t - 2 : t + 1])
    batch = gb.interpolate(data, kernel=kernel, lag=2)
    assert grown.rows == batch.rows
    np.testing.assert_allclose(grown.predict(test).mean, batch.predict(test).mean, rtol=0, atol=tolerance)
    np.testing.assert_allclose(grown.predict(test).covariance, batch.predict(test).covariance, atol=tolerance)


def test_an_update_keeps_the_old_factor_and_the_old_model():
    data = hammerstein(60)
    exact = gb.interpolate(data[:59], kernel=RBF(lengthscale=0.5), lag=2)
    before, grown = exact.norm, exact.update(data[57:])
    old, new = exact.posterior.factors[0].lower, grown.posterior.factors[0].lower
    assert torch.equal(new[:57, :57], old)
    assert (exact.rank, exact.norm, grown.rank) == (57, before, 58)
    assert grown.norm**2 - before**2 == pytest.approx(exact.error_identity(data[57:]).norm_increase[0])


def test_matrix_kernels_equal_their_block_formulas():
    random = np.random.default_rng(0)
    data, test = (gb.Record(*random.standard_normal((2, count, 2))) for count in (16, 6))
    (z, y), query = windows(data.u, data.y, 1), windows(test.u, test.y, 1)[0]
    B, C = np.array([[1, 0.6], [0.6, 2]]), np.array([[0.5, -0.5], [-0.5, 0.5]])

    def block(a, b):
        rank_one = np.outer(np.sin(a[:, 2:4]), np.sin(b[:, 2:4]))
        own = np.kron(rbf(a, b, 2.0), np.diag([1, 0])) + np.kron(a @ b.T, np.diag([0, 1]))
        return (
            np.kron(rbf(a, b), B) + np.kron(a @ b.T, C) + np.kron(rbf(a, b, 3.0), np.eye(2)) + rank_one + own
        )

    kernel = (
        Coregional(RBF(), coupling=B)
        + Coregional(Linear(), coupling=C)
        + RBF(lengthscale=3)
        + RankOne(torch.sin, "u1(t)", "u2(t)")
        + PerOutput(RBF(lengthscale=2), Linear())
    )
    exact = gb.interpolate(data, kernel=kernel, lag=1)
    solved = np.linalg.solve(block(z, z), block(z, query))
    joint = block(query, query) - block(query, z) @ solved
    prediction, distribution = exact.predict(test), exact.distribution(test)
    np.testing.assert_allclose(prediction.mean.ravel(), solved.T @ y.ravel(), atol=1e-10)
    np.testing.assert_allclose(
        prediction.covariance, [joint[i : i + 2, i : i + 2] for i in range(0, 10, 2)], atol=1e-10
    )
    np.testing.assert_allclose(distribution.mean.cpu(), prediction.mean, atol=1e-10)
    np.testing.assert_allclose(distribution.covariance_matrix.cpu(), joint, atol=1e-10)
    assert type(distribution).__name__ == "MultitaskMultivariateNormal"


def test_independent_outputs_pay_for_small_factors_only():
    random = np.random.default_rng(0)
    z, y, query = (
        random.standard_normal((20, 2)),
        random.standard_normal((20, 3)),
        random.standard_normal((4, 2)),
    )
    for kernel, scales, factors in (
        (RBF(), [1, 1, 1], 1),
        (PerOutput(*(RBF(lengthscale=s) for s in (1, 0.5, 0.7))), [1, 0.5, 0.7], 3),
    ):
        exact = gb.interpolate(static(z, y), kernel=kernel, lag=0)
        assert [factor.lower.shape for factor in exact.posterior.factors] == [(20, 20)] * factors
        joint = exact.joint_covariance(static(query, np.zeros((4, 3))))
        for i, scale in enumerate(scales):
            solved = np.linalg.solve(rbf(z, z, scale), rbf(z, query, scale))
            np.testing.assert_allclose(one_step(exact, query)[0][:, i], solved.T @ y[:, i], atol=1e-8)
            np.testing.assert_allclose(
                joint[i::3, i::3], rbf(query, query, scale) - rbf(query, z, scale) @ solved, atol=1e-10
            )
        assert not joint[0::3, 1::3].any()


def test_the_rank_one_kernel_spans_one_function_and_its_trace_spans_all_mixtures():
    u = np.linspace(-1, 1, 9)

    def phi(u):
        return torch.cat([u, u**2], 1)

    exact = gb.interpolate(gb.Record(u, 3 * np.column_stack([u, u**2])), kernel=RankOne(phi), lag=0)
    assert (exact.rank, exact.norm) == (1, pytest.approx(3))
    mixed = gb.Record(u, np.column_stack([u + u**2, 2 * u]))
    assert gb.interpolate(mixed, kernel=Features(phi), lag=0).norm == pytest.approx(6**0.5)
    with pytest.raises(gb.NoInterpolantError):
        gb.interpolate(mixed, kernel=RankOne(phi), lag=0)


@pytest.mark.parametrize("repeats", [0, 1])
def test_a_full_rank_gives_the_direct_solution_even_with_a_late_twin(repeats):
    random = np.random.default_rng(0)
    z, query = random.standard_normal((2, 150, 6))
    y, rows = np.sin(z[:, :1]), [*range(150), *[3] * repeats]
    exact = gb.interpolate(static(z[rows], y[rows]), kernel=RBF(), lag=0)
    mean, covariance = one_step(exact, query)
    gains = scipy.linalg.solve(rbf(z, z), rbf(z, query))
    assert exact.rank == 150
    np.testing.assert_allclose(mean, gains.T @ y, atol=1e-10)
    np.testing.assert_allclose(covariance[:, 0, 0], 1 - (gains * rbf(z, query)).sum(axis=0), atol=1e-10)
