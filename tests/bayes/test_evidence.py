"""Evidence and probabilities against quadrature."""

import numpy as np
import pyro.distributions as dist
import pytest
import torch
from quadrature import log_evidence, rows
from reference import rbf, saturating
from scipy.signal import lfilter
from scipy.special import softmax
from scipy.stats import gamma, multivariate_normal, norm, uniform

import gpbeh as gb
from gpbeh.bayes import evidence
from gpbeh.kernels import RBF, Linear

GRID = np.linspace(-12, 12, 241)


def second_order(count, noise=0.5):
    u, e = np.random.default_rng(3).standard_normal((2, count))
    return gb.Record(u, lfilter([0, 1], [1, -0.6, 0.25], u) + lfilter([noise], [1, -0.6, 0.25], e))


def only(data, kernel, lag=1, **options):
    return gb.compare(data, kernels=[kernel], lags=[lag], **options).table.iloc[0]


def default_lengthscale(columns):
    def log_prior(x):
        offset = x - 0.5 * np.log(columns)
        return norm.logpdf(offset / (2.5 if offset > 0 else 0.75)) + np.log(2 / 3.25)

    return log_prior


@pytest.mark.parametrize("estimator", ["importance", "smc"])
@pytest.mark.parametrize(
    ("prior", "log_prior"),
    [(None, default_lengthscale(3)), (dist.Gamma(2.0, 1.0), lambda x: gamma.logpdf(np.exp(x), 2) + x)],
    ids=["default", "gamma"],
)
def test_the_evidence_equals_quadrature(prior, log_prior, estimator, monkeypatch):
    monkeypatch.setattr(evidence, "WORST_PARETO_K", {"importance": 0.7, "smc": -9}[estimator])
    z, y = rows(data := saturating(30), 1)
    found = only(data, RBF(lengthscale=prior, variance=1, ard=False))
    expected = log_evidence(lambda x: rbf(z, z, np.exp(x)), log_prior, y, GRID)
    assert found["estimator"] == estimator
    assert abs(found["log_evidence"] - expected) < min(0.1, 4 * found["evidence_error"])


@pytest.mark.parametrize("prior", [{1: 1, 2: 1, 3: 1}, {1: 0.9, 2: 0.02, 3: 0.08}])
def test_the_probabilities_of_lags_equal_quadrature(prior):
    data, expected = second_order(40), []
    for lag in prior:
        z, y = rows(data, lag, longest=3)
        log_prior = norm(-np.log(z.shape[1]), 4).logpdf
        expected.append(log_evidence(lambda x, z=z: np.exp(x) * z @ z.T + 1, log_prior, y, GRID))
    table = gb.compare(data, kernels={"linear": Linear()}, lags=prior).table.sort_values("lag")
    assert np.argmax(expected) == 1
    np.testing.assert_allclose(table["log_evidence"], expected, atol=0.05)
    np.testing.assert_allclose(
        table["probability"], softmax(expected + np.log([*prior.values()])), atol=0.015
    )


def test_a_ridge_defeats_importance_sampling_and_falls_back():
    """Only the sum of the two variances matters, so the posterior is an L whose arms reach far."""
    z, y = rows(data := second_order(60), 1)
    wide = dist.LogNormal(-1.0, 8.0)
    found = only(data, Linear(variance=wide) + Linear(variance=wide) + Linear(variance=wide), noise=0.2)
    totals = np.exp(np.random.default_rng(0).normal(-1, 8, (3, 400_000))).sum(axis=0)
    counts = np.histogram(np.log(totals), np.append(GRID, 12.1) - 0.05)[0] / len(totals)
    logs = [multivariate_normal(cov=np.exp(x) * z @ z.T + 1 + 0.2 * np.eye(59)).logpdf(y) for x in GRID]
    assert found["estimator"] == "smc" and found["pareto_k"] > 0.7
    assert abs(found["log_evidence"] - np.log(counts @ np.exp(logs))) < 3 * found["evidence_error"] < 1


@pytest.mark.parametrize(
    ("prior", "log_prior"),
    [
        (dist.Gamma(0.01, 0.01), lambda x: gamma.logpdf(np.exp(x), 0.01, 0, 100) + x),
        (dist.InverseGamma(0.001, 0.001), lambda x: gamma.logpdf(np.exp(-x), 0.001, 0, 1000) - x),
        (
            dist.TransformedDistribution(dist.Uniform(-4.05, 1.05), dist.transforms.ExpTransform()),
            uniform(-4.05, 5.1).logpdf,
        ),
        (
            dist.MixtureSameFamily(
                dist.Categorical(torch.ones(2)), dist.LogNormal(torch.tensor([-2.0, 0.0]), 1.0)
            ),
            lambda x: np.log((norm.pdf(x + 2) + norm.pdf(x)) / 2),
        ),
    ],
    ids=["vague gamma", "vague inverse gamma", "log-uniform", "mixture"],
)
def test_awkward_priors_give_the_right_evidence(prior, log_prior):
    z, y = rows(data := second_order(40), 1)
    expected = log_evidence(lambda x: np.exp(x) * z @ z.T + 1, log_prior, y, GRID)
    assert only(data, Linear(variance=prior))["log_evidence"] == pytest.approx(expected, abs=0.1)


def test_the_stated_error_matches_the_scatter():
    found = np.array(
        [
            only(saturating(30), RBF(variance=1), seed=seed)[["log_evidence", "evidence_error"]].tolist()
            for seed in range(10)
        ]
    )
    assert 0.4 < found[:, 0].std(ddof=1) / found[:, 1].mean() < 2


def test_a_candidate_with_nothing_free_has_its_likelihood_as_evidence():
    z, y = rows(data := saturating(40), 1)
    ranking = gb.compare(data, kernels=[RBF(lengthscale=2, variance=1)], lags=[1], noise=0.1)
    expected = multivariate_normal(cov=rbf(z, z, 2) + 0.1 * np.eye(39)).logpdf(y)
    assert ranking.table.loc[0, ["log_evidence", "evidence_error"]].tolist() == pytest.approx([expected, 0])
    assert len(ranking.best.members) == 1


@pytest.mark.parametrize("count", [600, 601])
def test_the_evidence_does_not_jump_where_the_likelihood_turns_to_low_rank(count):
    u, e = np.random.default_rng(0).uniform(-2, 2, (2, count))
    z, y = rows(data := gb.Record(u, np.sin(2 * u) + 0.1 * e), 0)
    draws = gb.sample(data, kernel=RBF(variance=1), lag=0, method="laplace", draws=100)
    expected = log_evidence(lambda x: rbf(z, z, np.exp(x)), default_lengthscale(1), y, GRID[105:125])
    assert (draws.model.members[0].rank < 40) == (count > 600)
    assert draws.evidence.log_evidence == pytest.approx(expected, abs=0.1)
