"""What `sample` returns."""

from __future__ import annotations

from dataclasses import dataclass, fields
from functools import cached_property
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from scipy.special import ndtri

from ..core.centres import spread_out
from ..core.draws import Sampler
from ..core.leave_one_out import leave_one_out
from ..data.record import Array, Record
from ..methods.mixture import Mixture
from ..methods.narx import ErrorIdentity, Narx
from ..progress import progress
from ..tensors import CPU, array, identity, tensor
from .evidence import Evidence
from .export import arviz_data
from .names import named
from .target import Target

if TYPE_CHECKING:
    import pandas as pd

MEMBERS = 20

_MEMBER_CELLS, _LEAST_MEMBERS = 1 << 26, 4
_PROBES, _FUNCTIONS, _STEP = 200, 10, 1e-2


@dataclass(frozen=True, eq=False, repr=False)
class Draws:
    """Posterior draws of one kernel's hyperparameters, in standardised units.

    ``draws[i]`` is the `Narx` model at one draw, counted through the chains.

    Attributes
    ----------
    method : str
    statistics : dict
        NUTS's ``diverging``, ``lp``, ``n_steps`` and ``step_size``, each ``(chains, draws)``.
    evidence : Evidence or None
        Without NUTS: ``log_evidence``, its Monte Carlo ``error``, and the weights' ``pareto_k``.
    """

    target: Target
    points: Array
    method: str
    statistics: dict[str, np.ndarray]
    evidence: Evidence | None

    def __len__(self) -> int:
        return len(self._flat)

    def __getitem__(self, number: int) -> Narx:
        return self.target.model(self._flat[number])

    @cached_property
    def values(self) -> dict[str, Array]:
        """Each free parameter by name, ``(chains, draws, …)``."""
        vectors, shape = tensor(self._flat, self.target.rows.device), self.points.shape[:2]
        return {
            name: array(torch.stack([each.parameter.value(vector) for vector in vectors]).unflatten(0, shape))
            for name, each in named(self.target.hyperparameters).items()
        }

    @cached_property
    def model(self) -> Mixture:
        """The posterior predictive model, on up to 20 of the draws."""
        members = self.members(MEMBERS)
        report = f"Mixture of {len(members)} posterior draws on {len(self.target.rows)} rows: {self._signals}"
        return Mixture(self.target.rows.channels, members, np.full(len(members), 1 / len(members)), report)

    def members(self, most: int) -> tuple[Narx, ...]:
        """Return models at evenly spread draws; fewer where their factors would pass half a gigabyte."""
        count = min(most, max(_MEMBER_CELLS * most // (MEMBERS * max(self.target.cells, 1)), _LEAST_MEMBERS))
        return tuple(map(self.target.model, self.thinned(count)))

    def thinned(self, count: int) -> Array:
        """Return up to `count` of the vectors, evenly spread; one if nothing is free."""
        count = min(count, len(self)) if self._flat.size else 1
        return self._flat[((np.arange(count) + 0.5) * len(self) / count).astype(int)]

    def summary(self) -> pd.DataFrame:
        """Return each parameter's median and 90% interval; after NUTS, also its `ess` and split `r_hat`."""
        import pandas as pd
        from pyro.ops.stats import effective_sample_size, split_gelman_rubin

        names = named(self.target.hyperparameters)
        index = [
            f"{name}[{', '.join(map(str, labels))}]" if labels else name
            for name, each in names.items()
            for labels in product(*each.axes.values())
        ]
        columns = [each.reshape(len(self), -1) for each in self.values.values()]
        values = np.hstack([np.empty((len(self), 0)), *columns])
        table = pd.DataFrame(np.quantile(values, [0.5, 0.05, 0.95], axis=0).T, index, ["median", "5%", "95%"])
        if self.statistics and self.points.shape[1] >= 4:
            # By rank, since heavy tails would hide a bad chain.
            scores = ndtri(pd.DataFrame(values).rank().to_numpy() / (len(self) + 1))
            chains = tensor(scores.reshape(*self.points.shape[:2], -1), CPU)
            with CPU:  # Pyro makes tensors on the default device
                table["ess"] = array(effective_sample_size(chains))
                table["r_hat"] = array(split_gelman_rubin(chains))
        return table

    def error_identity(self, data: Record) -> ErrorIdentity:
        """Return both sides of the error identity at every draw: each array gets a first axis of draws."""
        found = self._at_each(lambda point: self.target.model(point).error_identity(data))
        names = [field.name for field in fields(ErrorIdentity) if field.name != "start"]
        stacked = {name: np.stack([getattr(each, name) for each in found]) for name in names}
        return ErrorIdentity(**stacked, start=found[0].start)

    def covariance(self, data: Record) -> Array:
        """Return Σ_N, without noise, at each draw and row of ``data[lag:]``: ``(draws, time, p, p)``."""
        return np.stack(self._at_each(lambda point: self.target.model(point).covariance(data)))

    def log_likelihood(self) -> Array:
        """Return each training row's log density given the others, ``(chains, draws, rows)``.

        This is one-step leave-one-out: the output left out is still among the later rows' regressors.
        """
        return np.reshape(self._at_each(self.left_out), (*self.points.shape[:2], -1))

    def left_out(self, point: Array) -> Array:
        """Return the leave-one-out log densities at one vector."""
        if not self.target.has_density:
            raise ValueError("without noise, a kernel of finite rank predicts each row left out exactly")
        return array(
            leave_one_out(
                self.target.noisy_posterior(point), self.target.potential.z, self.target.potential.y
            )
        )

    def relevance(self) -> pd.DataFrame:
        """Return the standardised slope of f by each regressor, in root mean square over the training rows.

        The table has each one's signal and lag, and the slope's median and 90% interval over draws of f.
        """
        import pandas as pd

        layout, z = self.target.hyperparameters.layout, self.target.potential.z
        z = z[spread_out(len(z), _PROBES, z.device)]
        steps, random = _STEP * identity(len(layout), z), np.random.default_rng(0)
        slopes: list[Array] = []
        for posterior in map(self.target.posterior, self.thinned(MEMBERS)):
            functions, rows = Sampler(posterior).draw(_FUNCTIONS, z, random), z.expand(_FUNCTIONS, -1, -1)
            changes = torch.stack([functions(rows + step) - functions(rows - step) for step in steps], 1)
            slopes += list(array(changes.square().mean((2, 3)).sqrt()) / (2 * _STEP))
        table = pd.DataFrame(
            np.quantile(slopes, [0.5, 0.05, 0.95], axis=0).T, layout.labels, ["median", "5%", "95%"]
        )
        table.insert(0, "lag", [lag for _, lag in layout.columns])
        table.insert(0, "signal", [layout.names[channel] for channel, _ in layout.columns])
        return table

    def to_arviz(self, *, log_likelihood: bool = True) -> Any:
        """Return the draws as an ``xarray.DataTree`` for ArviZ, with named coordinates.

        The pointwise `log_likelihood` costs a factorisation for each draw, and may be left out.
        """
        pointwise = self.log_likelihood() if log_likelihood and self.target.has_density else None
        return arviz_data(self.target, self.values, self.statistics, pointwise, self.points.shape[:2])

    def __repr__(self) -> str:
        chains, count, _ = self.points.shape
        lines = [
            f"{chains} × {count} draws by {self.method} on {len(self.target.rows)} rows: {self._signals}"
        ]
        if self.evidence:
            lines.append(f"log evidence {self.evidence.log_evidence:.2f} ± {self.evidence.error:.2f}")
        return "\n".join([*lines, self.summary().to_string(float_format="{:.3g}".format)])

    @property
    def _flat(self) -> Array:
        return np.vstack(list(self.points))

    @property
    def _signals(self) -> str:
        layout = self.target.hyperparameters.layout
        return f"{', '.join(layout.y_names)} from {layout}"

    def _at_each(self, function: Any) -> list[Any]:
        """Return a function's value at every draw. Repeated draws share theirs."""
        points, places = np.unique(self._flat, axis=0, return_inverse=True)
        with progress("evaluating", "draws", len(points)) as bar:
            found = [(function(point), bar.update())[0] for point in points]
        return [found[place] for place in places.ravel()]
