"""GPyTorch's SGPR and SVGP with an RBF + linear kernel. Each yields a predictor after each bout."""

import gpytorch
import numpy as np
import torch

_BATCH, _BATCHES = 1024, 50


def sgpr(z, y, centres):
    """L-BFGS on the collapsed bound, with the inducing points learned too."""
    x, target, points, kernel, likelihood, predictor = _set_up(z, y, centres)

    class Model(gpytorch.models.ExactGP):
        def __init__(self):
            super().__init__(x, target, likelihood)
            self.kernel = gpytorch.kernels.InducingPointKernel(kernel, points, likelihood)

        def forward(self, x):
            return gpytorch.distributions.MultivariateNormal(x.new_zeros(len(x)), self.kernel(x))

    objective = gpytorch.mlls.ExactMarginalLogLikelihood(likelihood, model := Model().double())
    optimiser = torch.optim.LBFGS(model.parameters(), max_iter=3, max_eval=10, line_search_fn="strong_wolfe")

    def loss():
        optimiser.zero_grad()
        (value := -objective(model(x), target)).backward()
        return value

    while True:
        model.train()
        optimiser.step(loss)
        yield predictor(model)


def svgp(z, y, centres):
    """Natural gradients on the variational distribution, and Adam on the rest."""
    x, target, points, kernel, likelihood, predictor = _set_up(z, y, centres)

    class Model(gpytorch.models.ApproximateGP):
        def __init__(self):
            distribution = gpytorch.variational.NaturalVariationalDistribution(centres)
            super().__init__(gpytorch.variational.VariationalStrategy(self, points, distribution))
            self.kernel = kernel

        def forward(self, x):
            return gpytorch.distributions.MultivariateNormal(x.new_zeros(len(x)), self.kernel(x))

    objective = gpytorch.mlls.VariationalELBO(likelihood, model := Model().double(), len(x))
    optimisers = [
        gpytorch.optim.NGD(model.variational_parameters(), len(x), lr=0.1),
        torch.optim.Adam([*model.hyperparameters(), *likelihood.parameters()], lr=0.05),
    ]
    while True:
        model.train()
        for rows in torch.randint(len(x), (_BATCHES, _BATCH)):
            objective.zero_grad()
            (-objective(model(x[rows]), target[rows])).backward()
            for optimiser in optimisers:
                optimiser.step()
        yield predictor(model)


def _set_up(z, y, centres):
    torch.manual_seed(0)
    mean, spread, width = z.mean(axis=0), z.std(axis=0), z.shape[1]
    x, target = torch.tensor((z - mean) / spread), torch.tensor((y[:, 0] - y.mean()) / y.std())
    rbf = gpytorch.kernels.ScaleKernel(gpytorch.kernels.RBFKernel(ard_num_dims=width))
    linear, likelihood = gpytorch.kernels.LinearKernel(), gpytorch.likelihoods.GaussianLikelihood().double()
    rbf.base_kernel.lengthscale, rbf.outputscale, linear.variance, likelihood.noise = (
        width**0.5,
        1,
        1 / width,
        0.01,
    )

    def predictor(model):
        @torch.no_grad()
        def predict(z):
            with gpytorch.settings.skip_posterior_variances():
                parts = [model.eval()(each).mean for each in torch.tensor((z - mean) / spread).split(2000)]
            return np.concatenate(parts)[:, None] * y.std() + y.mean()

        return predict

    return x, target, x[torch.randperm(len(x))[:centres]], rbf + linear, likelihood, predictor
