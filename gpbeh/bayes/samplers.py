"""Pyro's NUTS and SVI, in a warp's coordinates."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyro
import torch
from pyro.distributions import MultivariateNormal, Normal
from pyro.infer import NUTS, SVI, Trace_ELBO
from pyro.optim.optim import PyroOptim
from torch import Tensor
from torch.distributions import constraints

from ..data.record import Array
from ..kernels.priors import seeded
from ..progress import progress
from ..tensors import CPU, array, identity, tensor
from .evidence import Evidence
from .steering import Steering
from .warp import Warp

_DEEPEST_TREE = 8
# A posterior that can be steered is nearly normal: a path this long crosses it, after little warm-up.
_CROSSING, _BURN_IN = 2.0, 10
_RARE = 0.02
_SVI_STEPS, _FIRST_RATE, _LAST_RATE = 600, 0.05, 0.002


class Known(torch.autograd.Function):
    """A value whose gradient by `argument` is already worked out."""

    @staticmethod
    def forward(context: Any, argument: Tensor, value: float, gradient: Tensor) -> Tensor:
        context.gradient = gradient
        return argument.new_tensor(value)

    @staticmethod
    def backward(context: Any, *slopes: Tensor) -> tuple[Tensor, None, None]:
        if torch.is_grad_enabled():
            raise NotImplementedError("the GP likelihood has no second derivatives; use NUTS or SVI")
        return slopes[0] * context.gradient, None, None


@dataclass(frozen=True, eq=False)
class Chain:
    """The settings of one chain."""

    warp: Warp
    steering: Steering | None
    draws: int
    warmup: int
    acceptance: float
    random: np.random.Generator

    def run(self) -> tuple[Array, dict[str, np.ndarray]]:
        """Return the draws and each one's statistics, by ArviZ's names."""
        potentials: dict[bytes, float] = {}
        steering, warmup = self.steering, min(self.warmup, _BURN_IN) if self.steering else self.warmup
        step_size = steering.step_size if steering else 0.5
        sampler = NUTS(
            potential_fn=lambda sites: _energy(self.warp, sites["w"], steering, potentials.__setitem__),
            step_size=step_size,
            adapt_step_size=not steering,  # smaller steps would not lessen the steering's error
            adapt_mass_matrix=False,  # a short warm-up would only blur what the warp knows
            target_accept_prob=self.acceptance,
            max_tree_depth=math.ceil(math.log2(_CROSSING / step_size + 1)) if steering else _DEEPEST_TREE,
        )
        start = self.random.standard_normal(len(self.warp))
        sampler.initial_params = sites = {"w": tensor(start * np.isfinite(self.warp.energy(start)[0]), CPU)}
        w, steps, heights, total = [], [], [], warmup + self.draws
        with seeded(self.random), pyro.validation_enabled(False), progress("sampling", "draws", total) as bar:
            sampler.setup(warmup)
            for _ in range(total):
                before, sites = len(potentials), sampler.sample(sites)
                w.append(array(sites["w"]).copy())
                steps.append(len(potentials) - before)
                heights.append(-potentials[w[-1].tobytes()])
                bar.update()
        lost = sampler.diagnostics()["divergences"]
        if steering and len(lost) > _RARE * self.draws:
            return replace(self, steering=None).run()
        # Steering now and then walks into a wall. That is a plain rejection, and no sign of curvature.
        lost = [] if steering else lost
        return np.array(w[warmup:]), {
            "diverging": np.isin(np.arange(self.draws), lost),
            "lp": np.array(heights[warmup:]),
            "n_steps": np.array(steps[warmup:]),
            "step_size": np.full(self.draws, sampler.step_size),
        }


def variational(warp: Warp, count: int, random: np.random.Generator) -> Evidence:
    """Fit a full-rank normal by SVI, and return draws from it with their importance weights."""
    origin = tensor(np.zeros(len(warp)), CPU)

    def model() -> None:
        w = pyro.sample("w", Normal(origin, 1.0).to_event(1).mask(False))
        pyro.factor("posterior", -_energy(warp, w).nan_to_num(posinf=0.0))

    def normal() -> Any:
        root = pyro.param("root", identity(len(warp), origin), constraint=constraints.lower_cholesky)
        return MultivariateNormal(pyro.param("centre", origin.clone()), scale_tril=root)

    rates = np.geomspace(_FIRST_RATE, _LAST_RATE, _SVI_STEPS)
    optimiser = PyroOptim(
        pyro.optim.clipped_adam.ClippedAdam, {"lr": _FIRST_RATE, "lrd": rates[1] / rates[0]}
    )
    with seeded(random), pyro.get_param_store().scope(), progress("fitting", "steps", _SVI_STEPS) as bar:
        inference = SVI(model, lambda: pyro.sample("w", normal()), optimiser, Trace_ELBO())
        for _ in rates:
            inference.step()
            bar.update()
        w = normal().sample((count,))
        return Evidence.of(array(w), warp.log_density(array(w)) - array(normal().log_prob(w)))


def _energy(
    warp: Warp,
    w: Tensor,
    steering: Steering | None = None,
    note: Callable[[bytes, float], object] = lambda *_: None,
) -> Tensor:
    energy, gradient, potential = warp.energy(array(w), steering)
    note(array(w).tobytes(), potential)
    return Known.apply(w, energy, tensor(gradient, CPU))
