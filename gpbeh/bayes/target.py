"""One kernel and lag on given rows: the density to sample, and the model at any point of it."""

from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from ..core.centres import EXACT_SITES, choose_centres, rank_limit, tolerance
from ..core.factors import Dense, Factor, LowRank, NoiseFree, require_room
from ..core.likelihood import Span
from ..core.minimise import minimise
from ..core.pivoting import pivoted_cholesky
from ..core.posterior import Posterior
from ..core.potential import NOISE_FLOOR, Potential, operators_and_noise
from ..core.tuning import tune
from ..data.record import Array
from ..errors import NoInterpolantError
from ..kernels.hyperparameters import Hyperparameters
from ..kernels.operator import Operator
from ..methods.interpolation import TOLERANCE
from ..methods.narx import Narx
from ..methods.one_step import narx_at
from ..tensors import array, tensor
from .rows import Rows

# The noise that stands for none under a kernel of infinite rank, as a share of 1 + the mean k(z, z).
VANISHING_NOISE = 1e-10

_FLOOR_TOLERANCE = 1e-3
_DENSE_SITES = 600  # up to here the dense likelihood is as quick as a low-rank one
_ROUGHER = 0.05  # draws can be rougher than the mode, so its centres may miss only this share of the usual


@dataclass(frozen=True, eq=False)
class Target:
    """A `potential` on some `rows`, and its `mode`. Without noise, the data have a density of this `rank`."""

    rows: Rows
    potential: Potential
    mode: Array
    rank: int | None

    @classmethod
    def of(cls, rows: Rows, hyperparameters: Hyperparameters) -> Target:
        """Find the mode, and the cheapest form of the likelihood that holds around it."""
        z, y = rows.seen_by(hyperparameters.layout)
        if not (noise := hyperparameters.noise(hyperparameters.start)).any():
            return cls._without_noise(rows, hyperparameters, z, y)
        if not noise.all():
            raise ValueError("noise must be 0 for every output, or for none")
        vector = tune(hyperparameters, z, y)
        operators, noise = operators_and_noise(hyperparameters, vector, z)
        groups = {
            number: _span(neutral, z, y) or _centres(operators[number], noise, z)
            for number, neutral in enumerate(_neutral(hyperparameters))
        }
        return cls(rows, Potential(hyperparameters, z, y, groups), array(vector), None)

    @classmethod
    def _without_noise(cls, rows: Rows, hyperparameters: Hyperparameters, z: Tensor, y: Tensor) -> Target:
        """Take the limit of vanishing noise, less the term that diverges with the rank."""
        groups: dict[int, Span | None] = {}
        floors, rank = [], 0
        for number, operator in enumerate(_neutral(hyperparameters)):
            sites, targets = operator.sites(z), operator.targets(y)
            if operator.is_finite:
                groups[number] = span = _interpolating_span(operator, sites, targets)
                rank += span.targets.numel()
            else:
                require_room(len(sites), "use fewer rows, or leave noise out")
                groups[number], rank = None, rank + targets.numel()
            floors += [NOISE_FLOOR if operator.is_finite else VANISHING_NOISE] * len(operator.outputs)
        potential, vector = Potential(hyperparameters, z, y, groups, floors), hyperparameters.vector
        guess = np.eye(len(vector.start)) * 0.1 * rank
        ends = [minimise(potential, start, guess, 0.01) for start in vector.starts() if len(start)]
        best = min(ends, key=lambda end: end.value).point if ends else vector.start
        target = cls(rows, potential, best, rank)
        if None in groups.values():  # a variance large enough turns the floor into ordinary noise
            _require_interpolation(y - target.posterior(best).mean(z), _FLOOR_TOLERANCE)
        return target

    @property
    def hyperparameters(self) -> Hyperparameters:
        """What the vector means."""
        return self.potential.hyperparameters

    @property
    def has_density(self) -> bool:
        """Whether each row has a density of its own, which it lacks under a finite rank without noise."""
        return self.rank is None or not any(self.potential.groups.values())

    def posterior(self, point: Array) -> Posterior:
        """Return the posterior of f at a point. Without noise it is the interpolant, with no floor."""
        if self.rank is None:
            return self.noisy_posterior(point)
        z, y = self.potential.z, self.potential.y
        return Posterior.of(*operators_and_noise(self.hyperparameters, tensor(point, z.device), z), z, y)

    def noisy_posterior(self, point: Array) -> Posterior:
        """Return the posterior under the noise that the potential takes, floor included."""
        z, floors = self.potential.z, self.potential.floors
        operators, noise = operators_and_noise(self.hyperparameters, tensor(point, z.device), z, floors)
        return Posterior(tuple(self._factor(number, each, noise) for number, each in enumerate(operators)))

    def model(self, point: Array) -> Narx:
        """Return the GP-NARX model at a point."""
        vector, rows = tensor(point, self.rows.device), (self.potential.z, self.potential.y)
        return narx_at(
            self.rows.channels, self.hyperparameters, vector, self.posterior(point), rows, self.rows.times
        )

    @property
    def cells(self) -> int:
        """About how many numbers the factors of one model hold."""
        operators, z = _neutral(self.hyperparameters), self.potential.z
        bases = [
            (operators[number].sites(z) if own is None else own)
            for number, own in self.potential.groups.items()
        ]
        return sum(len(each.centres if isinstance(each, Span) else each) ** 2 for each in bases)

    def _factor(self, number: int, operator: Operator, noise: Tensor) -> Factor:
        data = operator.sites(self.potential.z), operator.targets(self.potential.y)
        if (basis := self.potential.groups[number]) is None:
            return Dense.of(operator, noise, *data)
        centres = basis.centres if isinstance(basis, Span) else basis
        pivoted = pivoted_cholesky(operator, centres, operator.per_site(noise, centres))
        return LowRank.of(operator, noise, centres[pivoted.pivots], pivoted.lower, *data)


def _neutral(hyperparameters: Hyperparameters) -> list[Operator]:
    """Return the operators at the priors' centre, where no term is so small as to hide in the rounding."""
    return hyperparameters.operators(hyperparameters.start)


def _span(operator: Operator, z: Tensor, y: Tensor) -> Span | None:
    """Return the reduced rows, if the kernel's rank is finite and low enough to gain by it."""
    if not operator.is_finite or operator.coupled:
        return None
    limit = min(len(z) // 2, rank_limit(len(z)))
    centres, lower = choose_centres(operator, z.new_ones(y.shape[1]), z, 0.0, limit)
    return Span.of(operator, centres, lower, z, operator.targets(y)) if len(centres) < limit else None


def _centres(operator: Operator, noise: Tensor, z: Tensor) -> Tensor | None:
    """Return centres for the low-rank likelihood, or None where the dense one is better."""
    if (count := len(sites := operator.sites(z))) <= _DENSE_SITES:
        return None
    limit = count // 4 if count <= EXACT_SITES else rank_limit(count)
    centres = choose_centres(operator, noise, sites, _ROUGHER * tolerance(count), limit)[0]
    return None if len(centres) == limit and count <= EXACT_SITES else centres


def _require_interpolation(misfit: Tensor, tolerance: float) -> None:
    if not (residual := float(misfit.square().mean(0).max().sqrt())) <= tolerance:
        raise NoInterpolantError(
            f"no interpolant exists: this kernel leaves a relative residual of {residual:.2g}; for noisy "
            "data leave noise out"
        )


def _interpolating_span(operator: Operator, sites: Tensor, targets: Tensor) -> Span:
    factor = NoiseFree.of(operator, sites.new_zeros(1), sites, targets)
    _require_interpolation(factor.misfit, TOLERANCE)
    span = Span.of(operator, factor.centres, factor.lower, sites, targets)
    return replace(span, rest=0 * span.rest, spare=0)
