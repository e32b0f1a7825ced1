"""A kernel and a noise level as functions of one vector."""

import math

import numpy as np
import torch
from torch import Tensor

from ..data.lags import Layout
from ..tensors import tensor
from .operator import Operator, operators
from .parameters import Declaration, Free, ParameterVector, Setting, plain
from .spec import Kernel, Scope

# Exponential with mean 1, so that what could be either noise or very fine detail counts as noise.
_NOISE = Declaration(
    centre=math.log(1e-2),
    spread=math.inf,
    domain="non-negative",
    log_prior=lambda noise: noise.log() - noise,
    draw=lambda random: np.log(random.exponential(size=1)),
)


class Hyperparameters:
    """Turns an unconstrained vector into kernel operators and noise variances.

    Outputs that share a scalar kernel share the noise and one factorisation, unless `noise` is a list.
    """

    def __init__(
        self,
        kernel: Kernel,
        noise: Setting,
        layout: Layout,
        device: torch.device,
        *,
        learn: bool,
        trace: bool = False,
    ) -> None:
        self.layout = layout
        self.vector = ParameterVector(device, learn=learn, trace=trace)
        self._kernel = kernel.registered(layout, self.vector)
        outputs, noise = len(layout.y_names), plain(noise)
        self._separate = isinstance(noise, list)
        if self._separate and len(noise) != outputs:
            raise ValueError(f"noise has {len(noise)} entries for the outputs {list(layout.y_names)}")
        groups = self.operators(self.start)
        if len(groups) == 1 and not groups[0].coupled and not self._separate:
            self._noises = [self.vector.add("noise", noise, _NOISE, None)]
        else:
            settings = noise if self._separate else [noise] * outputs
            self._noises = [
                self.vector.add("noise", setting, _NOISE, i) for i, setting in enumerate(settings)
            ]

    @property
    def start(self) -> Tensor:
        """The centre of the priors."""
        return tensor(self.vector.start, self.vector.device)

    @property
    def learns_noise(self) -> list[bool]:
        """For each output, whether its noise variance is free."""
        return [isinstance(noise, Free) for noise in self._noises] * (
            len(self.layout.y_names) // len(self._noises)
        )

    def operators(self, vector: Tensor) -> list[Operator]:
        """Return one operator for each independent group of outputs."""
        terms = self._kernel.terms(Scope(self.layout, vector))
        return operators(terms, len(self.layout.y_names), separate=self._separate)

    def noise(self, vector: Tensor) -> Tensor:
        """Return each output's noise variance."""
        return torch.stack([noise.value(vector) for noise in self._noises]).expand(len(self.layout.y_names))

    def kernel(self, vector: Tensor) -> Kernel:
        """Return the kernel with a number for every parameter."""
        return self._kernel.fixed(vector)
