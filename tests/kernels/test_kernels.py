import math

import gpytorch
import numpy as np
import pyro.distributions as dist
import pytest
import torch
from reference import cross_coupled, hammerstein, rbf, windows
from sklearn.gaussian_process import kernels as sk

import gpbeh as gb
from gpbeh.kernels import (
    RBF,
    Constant,
    Coregional,
    Custom,
    Decay,
    Features,
    Hammerstein,
    Linear,
    Matern,
    PerOutput,
    Polynomial,
    RankOne,
    Volterra,
    parse,
)

DATA = cross_coupled(12)
Z = windows(DATA.u, DATA.y, 2)[0]  # pump, valve at t-2, t-1, t; then level, flow at t-2, t-1
U, Y = Z[:, :6], Z[:, 6:]
SCALES = np.linspace(0.5, 2, 6)


def gram(kernel, data=DATA, lag=2):
    exact = gb.interpolate(
        gb.Record(data.u, data.y, u_names=data.u_names, y_names=data.y_names),
        kernel=kernel,
        lag=lag,
        tolerance=1 - 1e-12,
    )
    z = torch.as_tensor(exact.regressors(data), device=exact.device)
    operator = exact.posterior.factors[0].operator
    found = operator.gram(z, z).cpu().numpy()
    np.testing.assert_allclose(operator.diagonal(z).cpu(), found.diagonal(), rtol=1e-12)
    np.testing.assert_allclose(operator.gram(z, z, fast=True).cpu(), found, rtol=1e-11, atol=1e-12)
    return found


def rational_quadratic():
    kernel = gpytorch.kernels.RQKernel().double()
    kernel.lengthscale, kernel.alpha = torch.tensor([0.7, 2.0], dtype=torch.float64)
    return kernel


FORMULAS = [
    (Linear(), Z @ Z.T),
    (Linear("u", variance=SCALES), U * SCALES @ U.T),
    (Linear("flow", "valve(t-1)"), Z[:, [3, 7, 9]] @ Z[:, [3, 7, 9]].T),
    (Polynomial("y", degree=3), (1 + Y @ Y.T) ** 3),
    (Polynomial(offset=0, variance=2, lengthscale=3), 2 * (Z @ Z.T / 9) ** 2),
    (RBF("u", lengthscale=SCALES, variance=0.1), 0.1 * sk.RBF(SCALES)(U)),
    *[(Matern("u", nu=nu, lengthscale=SCALES), sk.Matern(SCALES, nu=nu)(U)) for nu in (0.5, 1.5, 2.5)],
    (Volterra("u"), np.exp(U @ U.T)),
    (Volterra("u", weights=lambda k: 2.0**k), np.exp(U @ U.T / 2)),
    (Volterra("u", weights=[math.inf, 1, 0.5]), U @ U.T + (U @ U.T) ** 2),
    (Volterra("u", degree=2), 1 + U @ U.T + (U @ U.T) ** 2 / 2),
    (
        Hammerstein(RBF(lengthscale=[1, 2])),
        sum(rbf(U[:, i : i + 2], U[:, i : i + 2], np.array([1, 2])) for i in (0, 2, 4)),
    ),
    (
        Decay(Hammerstein("valve"), rate=0.5),
        sum(0.5**age * rbf(U[:, [i]], U[:, [i]]) for age, i in enumerate((5, 3, 1))),
    ),
    (Decay(Linear("y"), rate=0.3), Y * [0.3, 0.3, 1, 1] @ Y.T),
    (Decay(RBF("y"), rate=0.25), rbf(Y, Y, np.array([2, 2, 1, 1]))),
    (Features(torch.tanh, "y", variance=2), 2 * np.tanh(Y) @ np.tanh(Y).T),
    ((RBF("u") + Constant(variance=3)) * Linear("y") + RBF(), (rbf(U, U) + 3) * (Y @ Y.T) + rbf(Z, Z)),
    (Custom(rational_quadratic(), "u"), sk.RationalQuadratic(0.7, 2.0)(U)),
    (Linear("y") + rational_quadratic(), Y @ Y.T + sk.RationalQuadratic(0.7, 2.0)(Z)),
    (Custom(gpytorch.kernels.RBFKernel(active_dims=[1]), "y"), rbf(Y[:, [1]], Y[:, [1]], math.log(2))),
]


@pytest.mark.parametrize(("kernel", "expected"), FORMULAS, ids=[repr(kernel)[:40] for kernel, _ in FORMULAS])
def test_kernels_equal_their_formulas(kernel, expected):
    np.testing.assert_allclose(gram(kernel), expected, rtol=1e-11, atol=1e-12)


def test_hammerstein_pairs_delayed_channels_by_age():
    z = np.column_stack([DATA.u[1:-2, 0], DATA.u[3:, 1]]), np.column_stack([DATA.u[:-3, 0], DATA.u[2:-1, 1]])
    found = gram(Hammerstein(), lag=gb.Lags(u=1, y=0, delay={"pump": 2}))
    np.testing.assert_allclose(found, rbf(z[0], z[0]) + rbf(z[1], z[1]), atol=1e-12)


def test_a_kernel_works_inside_a_gpytorch_model():
    data = hammerstein(60, noise=0.05)
    z, y = map(torch.as_tensor, windows(data.u, data.y, 2))
    module = (RBF("u", lengthscale=dist.LogNormal(0.0, 1.0)) + Linear("y", variance=0.5)).to_gpytorch(
        data, lag=2
    )

    class Own(gpytorch.models.ExactGP):
        def __init__(self):
            super().__init__(z, y[:, 0], gpytorch.likelihoods.GaussianLikelihood().double())
            self.kernel = module

        def forward(self, z):
            return gpytorch.distributions.MultivariateNormal(z.new_zeros(len(z)), self.kernel(z))

    model = Own()
    objective = gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)
    optimiser, losses = torch.optim.Adam(model.parameters(), lr=0.1), []
    for _ in range(40):
        optimiser.zero_grad()
        losses.append(-objective(model(z), y[:, 0]))
        losses[-1].backward()
        optimiser.step()
    tuned, x = module.kernel.kernels[0], z.numpy()
    expected = (
        tuned.variance * rbf(x[:, :3], x[:, :3], np.array(tuned.lengthscale)) + 0.5 * x[:, 3:] @ x[:, 3:].T
    )
    assert losses[-1] < losses[0] - 0.5
    np.testing.assert_allclose(module(z).to_dense().detach(), expected, atol=1e-12)
    np.testing.assert_allclose(module(z.expand(2, -1, -1), diag=True).detach(), [expected.diagonal()] * 2)
    assert (model.eval()(z[:5] + 0.01).mean - y[:5, 0]).abs().max() < 0.3


def test_coupled_outputs_are_ordered_as_in_gpytorch():
    theirs = gpytorch.kernels.MultitaskKernel(gpytorch.kernels.RBFKernel(), num_tasks=2, rank=2).double()
    coupling = theirs.task_covar_module.covar_matrix.to_dense().detach()
    ours = Coregional(RBF(lengthscale=math.log(2), variance=1), coupling=coupling)
    z = torch.as_tensor(Z)
    np.testing.assert_allclose(
        ours.to_gpytorch(DATA, 2)(z).to_dense().detach(), theirs(z).to_dense().detach(), atol=1e-12
    )
    test = cross_coupled(6, seed=1, noise=(0, 0))[:4]
    wrapped, built_in = (
        gb.interpolate(DATA, kernel=kernel, lag=2).joint_covariance(test) for kernel in (theirs, ours)
    )
    np.testing.assert_allclose(wrapped, built_in, atol=1e-10)


def test_text_gives_the_same_kernel():
    text = "Decay(hammerstein(pump, matern(nu=1.5)), rate=0.5) * linear('level(t-1)')"
    text += " + volterra(u, weights=[inf, 1])"
    kernel = Decay(Hammerstein("pump", Matern(nu=1.5)), rate=0.5) * Linear("level(t-1)") + Volterra(
        "u", weights=[math.inf, 1]
    )
    np.testing.assert_array_equal(gram(parse(text)), gram(kernel))
    np.testing.assert_array_equal(gram(repr(kernel)), gram(kernel))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("rfb(u)", "'rfb' is none of constant, linear"),
        ("rbf(u", "cannot read"),
        ("", "cannot read"),
        ("rbf(u, width=2)", "width"),
        ("rbf(lengthscale=print(1))", "is not a number"),
        ("open('x')", "is none of"),
        ("rbf() - linear()", "is none of"),
        ("rbf(3)", "signal names first"),
        ("matern(nu=2)", "nu must be one of"),
    ],
)
def test_bad_text_is_refused(text, message):
    with pytest.raises(ValueError, match=message):
        parse(text)


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (RBF("pmup"), r"'pmup', which is not a signal.*pump"),
        (
            RBF(lengthscale=[1, 2]),
            r"RBF lengthscale has shape \(2,\) but must be one number or shape \(10,\)",
        ),
        (RBF(variance=-1), "RBF variance must be positive"),
        (RBF(variance=dist.Normal(1.0, 1.0)), "its prior allows other values"),
        (RBF(variance=dist.Poisson(1.0)), "must be continuous"),
        (RBF(lengthscale=dist.LogNormal(torch.zeros(3), 1.0)), "the prior of RBF lengthscale has shape"),
        (Decay(RBF(), rate=2), "at most 1"),
        (Coregional(RBF(), coupling=[[1, 2], [2, 1]]), "positive semi-definite"),
        (PerOutput(RBF(), RBF(), RBF()), "3 kernels for the outputs"),
        (Hammerstein("u", "y"), "equally many lags"),
        (Features(lambda z: z.sum()), r"must give \(rows, features\)"),
        (RankOne(torch.sin), "10 column"),
        (gpytorch.kernels.RBFKernel(ard_num_dims=3), "fails on its 10 column"),
        (RBF, "expected a kernel"),
    ],
)
def test_bad_kernels_are_refused(kernel, message):
    with pytest.raises(ValueError, match=message):
        gb.fit(cross_coupled(30), kernel=kernel, lag=2)
