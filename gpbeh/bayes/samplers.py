"""Pyro's NUTS and SVI, in a warp's coordinates."""

import math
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
_MOST_REFUSED = 0.1  # more means that the posterior reaches beyond what the stand-in knows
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
        steering, warmup = self.steering, min(self.warmup, _BURN_IN) if self.steering else self.warmup
        seen: dict[bytes, tuple[Any, ...]] = {}

        def energy(sites: dict[str, Tensor]) -> Tensor:
            w = array(sites["w"])
            seen[w.tobytes()] = found = (steering or self.warp.energy)(w)
            return _known(sites["w"], found)

        def judged(w: Array) -> tuple[float, float]:
            """Return the potential, and how far the true energy lies above the one that NUTS saw."""
            true = self.warp.energy(w, with_gradient=False) if steering else seen[w.tobytes()]
            return true[2], true[0] - seen[w.tobytes()][0]

        step_size = steering.step_size if steering else 0.5
        sampler = NUTS(
            potential_fn=energy,
            step_size=step_size,
            adapt_step_size=not steering,  # smaller steps would not lessen the steering's error
            adapt_mass_matrix=False,  # a short warm-up would only blur what the warp knows
            target_accept_prob=self.acceptance,
            max_tree_depth=math.ceil(math.log2(_CROSSING / step_size + 1)) if steering else _DEEPEST_TREE,
        )
        w = self.random.standard_normal(len(self.warp))
        w *= np.isfinite(self.warp.energy(w)[0])
        sampler.initial_params = {"w": tensor(w, CPU)}
        draws, refusals, total = [], [], warmup + self.draws
        with seeded(self.random), pyro.validation_enabled(False), progress("sampling", "draws", total) as bar:
            sampler.setup(warmup)
            potential, excess = judged(w)
            for _ in range(total):
                before, tried = len(seen), array(sampler.sample({"w": tensor(w, CPU)})["w"]).copy()
                found = judged(tried)
                refusals.append(bool(steering) and found[1] - excess > self.random.exponential())
                if refusals[-1]:
                    sampler.clear_cache()
                else:
                    w, (potential, excess) = tried, found
                draws.append((w, -potential, len(seen) - before))
                bar.update()
        if steering and np.mean(refusals) > _MOST_REFUSED:
            return replace(self, steering=None).run()
        points, heights, steps = map(np.array, zip(*draws[warmup:], strict=True))
        return points, {
            "diverging": np.isin(np.arange(self.draws), sampler.diagnostics()["divergences"]),
            "lp": heights,
            "n_steps": steps,
            "step_size": np.full(self.draws, sampler.step_size),
        }


def variational(warp: Warp, count: int, random: np.random.Generator) -> Evidence:
    """Fit a full-rank normal by SVI, and return draws from it with their importance weights."""
    origin = tensor(np.zeros(len(warp)), CPU)

    def model() -> None:
        w = pyro.sample("w", Normal(origin, 1.0).to_event(1).mask(False))
        pyro.factor("posterior", -_known(w, warp.energy(array(w))).nan_to_num(posinf=0.0))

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


def _known(w: Tensor, energy: tuple[Any, ...]) -> Tensor:
    return Known.apply(w, energy[0], tensor(energy[1], CPU))
