"""The GP likelihood for users' own Pyro programs."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyro
import torch
from pyro.distributions import TorchDistribution
from torch import Tensor
from torch.distributions import constraints

from ..core.centres import EXACT_SITES, spread_out
from ..core.potential import Potential, operators_and_noise
from ..data.channels import Experiments
from ..data.lags import Lags
from ..errors import whole_number
from ..kernels.parameters import Free, ParameterVector, Setting
from ..tensors import Device, tensor
from .names import named
from .sample import problem
from .samplers import Known

_CENTRES = 400


class Likelihood(TorchDistribution):
    """The density of the standardised outputs given their regressors, with the GP integrated out.

    Attributes
    ----------
    z, y : (rows, columns) and (rows, p) tensors
        The standardised regressors and outputs.
    labels : tuple of str
        The names of the columns of `z`.
    """

    arg_constraints: Mapping[str, Any] = {}  # type: ignore[assignment]
    support = constraints.independent(constraints.real, 2)

    def __init__(self, potential: Potential, vector: Tensor) -> None:
        self._potential, self._vector = potential, vector
        self.z, self.y, self.labels = potential.z, potential.y, potential.hyperparameters.layout.labels
        super().__init__(torch.Size(), self.y.shape, validate_args=False)

    def log_prob(self, value: Tensor) -> Tensor:
        """Return the log density. It has a gradient by the parameters and by `value`, but no second one."""
        if value.shape != self.y.shape:
            raise ValueError(f"the outputs must have shape {tuple(self.y.shape)}; got {tuple(value.shape)}")
        both, size = torch.cat([self._vector, value.to(self.y).flatten()]), len(self._vector)
        own = both.detach().requires_grad_(both.requires_grad)
        try:
            density, gradient = self._potential.log_likelihood(own, own[size:].view_as(self.y))
        except torch.linalg.LinAlgError:
            density, gradient = own.new_tensor(-np.inf), torch.zeros_like(own)
        return Known.apply(both, float(density), gradient)

    @torch.no_grad()
    def sample(self, sample_shape: Any = ()) -> Tensor:
        """Draw outputs at the measured regressors, as for a one-step predictive check."""
        count, parts = torch.Size(sample_shape).numel(), []
        operators, noise = operators_and_noise(self._potential.hyperparameters, self._vector, self.z)
        for number, operator in enumerate(operators):
            sites, basis = operator.sites(self.z), self._potential.groups[number]
            centres = basis if isinstance(basis, Tensor) else sites
            values, vectors = torch.linalg.eigh(operator.dense(centres, centres))
            live = values > 1e-13 * values[-1]
            root = operator.dense(centres, sites).T @ (vectors[:, live] / values[live].sqrt())
            shape = count, len(sites), operator.targets(self.y).shape[1]
            drawn = root @ root.new_empty(count, root.shape[1], shape[2]).normal_()
            drawn += operator.per_site(noise, sites).sqrt()[:, None] * root.new_empty(shape).normal_()
            parts.append(drawn.reshape(count, len(self.z), -1))
        return torch.cat(parts, 2).reshape(*sample_shape, *self.y.shape)


def likelihood(
    data: Experiments,
    *,
    kernel: Any,
    lag: int | Lags,
    noise: Setting = None,
    centres: int | None = None,
    prefix: str = "",
    device: Device = "cpu",
) -> Likelihood:
    """Return the GP-NARX likelihood as a Pyro distribution. Call it inside a Pyro model.

    A parameter of the `kernel`, or the `noise`, may be a tensor from the model. One that is left out or has a
    prior is drawn here, at the site ``raw_NAME``, and recorded as ``NAME``.

    Parameters
    ----------
    data, kernel, lag, noise, device
        As for `sample`.
    centres : int, optional
        Use the low-rank bound on so many evenly spread rows. The default is 400 above 3,000 rows.
    prefix : str
        Put before the names of its sites, to keep two likelihoods in one model apart.

    Examples
    --------
    >>> import pyro, pyro.distributions as dist, gpbeh as gb
    >>> def model(data):
    ...     scale = pyro.sample("scale", dist.LogNormal(0.0, 1.0))
    ...     gp = gb.likelihood(data, kernel=gb.kernels.RBF(lengthscale=scale, variance=1.0), lag=1)
    ...     pyro.sample("y", gp, obs=gp.y)
    >>> pyro.poutine.trace(model).get_trace(gb.examples.valve(50)).stochastic_nodes
    ['scale', 'raw_noise']
    """
    rows, hyperparameters = problem(data, kernel, lag, noise, device, trace=True)
    if not hyperparameters.noise(hyperparameters.start).all():
        raise ValueError("noise must be above 0 here; gb.sample and gb.compare take noise=0")
    (z, y), vector = rows.seen_by(hyperparameters.layout), hyperparameters.vector
    pieces = dict(vector.traced)
    for name, each in named(hyperparameters).items():
        raw = pyro.sample(f"{prefix}raw_{name}", _RawPrior(vector, each.parameter))
        pyro.deterministic(prefix + name, each.parameter.constrained(raw))
        pieces[each.parameter.place.start] = raw
    groups: dict[int, Tensor | None] = {}
    for number, operator in enumerate(hyperparameters.operators(hyperparameters.start)):
        sites = operator.sites(z)
        count = centres if centres is not None else _CENTRES if len(sites) > EXACT_SITES else None
        groups[number] = (
            None
            if count is None
            else sites[spread_out(len(sites), whole_number("centres", count, 1), z.device)]
        )
    return Likelihood(
        Potential(hyperparameters, z, y, groups),
        torch.cat([z.new_empty(0), *map(pieces.__getitem__, sorted(pieces))]),
    )


class _RawPrior(TorchDistribution):
    """A parameter's prior on its unconstrained entries."""

    arg_constraints: Mapping[str, Any] = {}  # type: ignore[assignment]
    support = constraints.real_vector

    def __init__(self, vector: ParameterVector, parameter: Free) -> None:
        self._vector, self._parameter = vector, parameter
        super().__init__(torch.Size(), torch.Size([len(vector.start[parameter.place])]), validate_args=False)

    def log_prob(self, value: Tensor) -> Tensor:
        return self._vector.log_prior(value, self._parameter)

    def sample(self, sample_shape: Any = ()) -> Tensor:
        random = np.random.default_rng(int(torch.randint(1 << 62, (), device="cpu")))
        drawn = self._parameter.draw(torch.Size(sample_shape).numel(), random)
        return tensor(drawn, self._vector.device).reshape(*sample_shape, -1)
