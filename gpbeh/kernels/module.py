"""gpbeh's kernels as GPyTorch kernels, for users' own GPyTorch models."""

from typing import Any

import gpytorch
import torch
from torch import Tensor

from ..data.lags import Layout
from ..tensors import Device, tensor, usable_device
from .operator import Operator, operators
from .parameters import ParameterVector
from .spec import Kernel, Scope


class SignalKernel(gpytorch.kernels.Kernel):
    """A GPyTorch kernel whose free parameters are the entries of `raw_vector`.

    Attributes
    ----------
    layout : Layout
        The columns that it expects; ``layout.labels`` names them.
    """

    def __init__(self, kernel: Kernel, layout: Layout, device: Device) -> None:
        super().__init__()
        vector = ParameterVector(usable_device(device), learn=True)
        self.layout, self._kernel = layout, kernel.registered(layout, vector)
        self.register_parameter("raw_vector", torch.nn.Parameter(tensor(vector.start.copy(), vector.device)))
        self.register_prior("vector_prior", _VectorPrior(vector), "raw_vector")
        self._sites_per_row = self._operator().sites_per_row

    @property
    def kernel(self) -> Kernel:
        """The gpbeh kernel at the present parameters."""
        return self._kernel.fixed(self.raw_vector)

    def num_outputs_per_input(self, x1: Tensor, x2: Tensor) -> int:
        return self._sites_per_row

    def forward(self, x1: Tensor, x2: Tensor, diag: bool = False, **params: Any) -> Tensor:
        if params.get("last_dim_is_batch") or x1.shape[-1] != len(self.layout):
            raise ValueError(f"this kernel takes rows with the columns {list(self.layout.labels)}")
        if max(x1.ndim, x2.ndim) > 2:
            batch = torch.broadcast_shapes(x1.shape[:-2], x2.shape[:-2])
            pairs = zip(*(x.expand(*batch, -1, -1) for x in (x1, x2)), strict=True)
            return torch.stack([self.forward(a, b, diag) for a, b in pairs])
        operator = self._operator()
        a, b = operator.sites(x1), operator.sites(x2)
        if diag and torch.equal(a, b):
            return operator.diagonal(a)
        return operator.gram(a, b).diagonal() if diag else operator.gram(a, b)

    def _operator(self) -> Operator:
        terms, outputs = self._kernel.terms(Scope(self.layout, self.raw_vector)), len(self.layout.y_names)
        groups = operators(terms, outputs)
        return groups[0] if len(groups) == 1 else Operator(tuple(terms), tuple(range(outputs)), coupled=True)


class _VectorPrior(gpytorch.priors.Prior):
    def __init__(self, vector: ParameterVector) -> None:
        torch.nn.Module.__init__(self)
        self._vector = vector

    def log_prob(self, value: Tensor) -> Tensor:
        return self._vector.log_prior(value)

    def __repr__(self) -> str:
        return "VectorPrior()"
