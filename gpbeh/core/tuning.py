"""The most probable hyperparameters, found on a few rows first and refined on more."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..data.record import Array
from ..kernels.hyperparameters import Hyperparameters
from ..tensors import tensor
from .centres import EXACT_SITES, choose_centres, spread_out, tolerance
from .minimise import Minimum, minimise
from .potential import Potential, operators_and_noise
from .streamed import Regressors, only

_LEAST_ROWS, _ROUGH_ROWS, _MOST_ROWS = 150, 600, 16_000
_GROWTH, _COMPARED_ROWS = 4, 4096
_LOW_RANK_WORK = 10**9  # rows × rank², at which an evaluation costs a third of the largest exact one


def tune(
    hyperparameters: Hyperparameters,
    z: Regressors,
    y: Tensor,
    *,
    roughly: bool = False,
    exact: bool = False,
    tick: Callable[[], object] = lambda: None,
) -> Tensor:
    """Return the mode of the hyperparameter vector, or with `roughly` a quick look for it on a few rows.

    An `exact` search ends on the exact likelihood of all rows. `tick` is called at each evaluation.
    """
    z, y = _without_rests(z, y)
    free, point = hyperparameters.vector.free, hyperparameters.vector.start.copy()
    groups = range(len(hyperparameters.operators(hyperparameters.start)))
    everything = np.arange(len(point))
    searches = [(list(groups), everything)]
    if len(groups) > 1 and all(parameter.output is not None for parameter in free):
        owners = np.array([parameter.output for parameter in free for _ in everything[parameter.place]])
        searches = [([group], everything[owners == group]) for group in groups]
    for own_groups, places in searches:
        if len(places):
            point[places] = _Search(hyperparameters, z, y, own_groups, places, roughly, exact, tick).run()
    return tensor(point, z.device)


def _without_rests(z: Regressors, y: Tensor) -> tuple[Regressors, Tensor]:
    return (z, y) if (kept := moving_rows(z, y)).all() else (only(z, kept.nonzero()[:, 0]), y[kept])


def moving_rows(z: Regressors, y: Tensor) -> Tensor:
    """Return which rows differ from the one before. A plant at rest would pass for one without noise."""
    moved = torch.cat([y.new_ones(1, dtype=torch.bool), (y[1:] != y[:-1]).any(1)])
    for rows in (~moved).nonzero()[:, 0].split(_COMPARED_ROWS):
        moved[rows] = (z[rows] != z[rows - 1]).any(1)
    return moved


@dataclass(frozen=True, eq=False)
class _Search:
    """The search for the entries `places` of the vector, which are all that `groups` depend on."""

    hyperparameters: Hyperparameters
    z: Regressors
    y: Tensor
    groups: list[int]
    places: np.ndarray
    roughly: bool
    exact: bool
    tick: Callable[[], object]

    def run(self) -> Array:
        vector = self.hyperparameters.vector
        sizes = [min(len(self.z), _ROUGH_ROWS if self.roughly else _MOST_ROWS)]
        while sizes[0] > 2 * _LEAST_ROWS:
            sizes.insert(0, max(sizes[0] // _GROWTH, _LEAST_ROWS))

        prior = np.diag(np.maximum(vector.precision[self.places], 0.01))
        guess = prior + np.eye(len(prior)) * 0.02 * sizes[0]
        smooth, *rough = (self._descend(sizes[0], start, guess) for start in vector.starts(self.places))
        # Short lengthscales can mimic noise, and gain up to a nat for each parameter by chance.
        best = next((end for end in rough if end.value < smooth.value - len(self.places) - 2), smooth)
        done = sizes[0]
        for size in sizes[1:]:
            best, done = self._refine(size, best, done, prior)
        if not np.isfinite(best.value):
            raise ValueError(
                "the likelihood cannot be computed: the kernel overflows or is not positive definite on "
                "these data, or the noise is too small for it; leave the noise out, or use gb.interpolate"
            )
        return best.point

    def _refine(self, size: int, last: Minimum, done: int, prior: Array) -> tuple[Minimum, int]:
        """Carry the minimum found on `done` rows over to `size` rows, or to as many as are affordable."""
        width = self.hyperparameters.operators(self.hyperparameters.start)[0].sites_per_row
        rank = 0
        # Centres suit only the hyperparameters that they were chosen at, and hold the search back from
        # rougher ones. So choose them again until their number settles.
        while (centres := self._centres(size, last.point)) and sum(map(len, centres)) > 1.3 * rank:
            last = self._descend(size, last.point, _grown(last.hessian, prior, size / done), centres)
            done, rank = size, sum(map(len, centres))
        exact = size if self.exact else min(size, EXACT_SITES // width)
        if centres is None and (exact > done or exact == size):
            return self._descend(exact, last.point, _grown(last.hessian, prior, exact / done)), exact
        return last, done

    def _centres(self, size: int, point: Array) -> list[Tensor] | None:
        """Return centres for `size` rows, if few enough will do to make the likelihood cheap."""
        if self.exact:
            return None
        z = self.z[spread_out(len(self.z), size, self.z.device)]
        vector = tensor(self._whole(point), z.device)
        operators, noise = operators_and_noise(self.hyperparameters, vector, z)
        found = []
        for operator in (operators[group] for group in self.groups):
            sites = operator.sites(z)
            limit = min(len(sites) // 4, math.isqrt(_LOW_RANK_WORK // len(sites)))
            enough = tolerance(len(self.z) * operator.sites_per_row)
            found.append(choose_centres(operator, noise, sites, 0.5 * enough, limit)[0])
            if len(found[-1]) == limit:
                return None
        return found

    def _descend(
        self, size: int, start: Array, hessian: Array, centres: list[Tensor] | None = None
    ) -> Minimum:
        rows = spread_out(len(self.z), size, self.z.device)
        groups = {group: centres[i] if centres else None for i, group in enumerate(self.groups)}
        potential = Potential(self.hyperparameters, self.z[rows], self.y[rows], groups)

        def objective(point: Array) -> tuple[float, Array]:
            self.tick()
            value, gradient = potential(self._whole(point))
            return value, gradient[self.places]

        # Nats per row. A share of the rows need not be fitted closer than it stands in for the whole.
        precision = 1e-3 if self.roughly else min(2e-5 * (len(self.z) / size) ** 2, 1e-3)
        return minimise(objective, start, hessian, tolerance=max(0.01, precision * size))

    def _whole(self, point: Array) -> Array:
        whole = self.hyperparameters.vector.start.copy()
        whole[self.places] = point
        return whole


def _grown(hessian: Array, prior: Array, growth: float) -> Array:
    """Return the curvature to expect from `growth` times the rows: the data's share of it grows alike."""
    values, vectors = np.linalg.eigh(hessian - prior)
    return prior + (vectors * np.maximum(values, 0) * growth) @ vectors.T
