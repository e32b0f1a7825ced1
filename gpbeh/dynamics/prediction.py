"""What a simulation or a prediction returns."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import ndtri

from ..data.channels import channel_order
from ..data.record import Array, Record, as_table, default_names, labels_of
from ..tensors import blocks
from . import scores

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class Prediction:
    """Predicted outputs, with bands for the *measured* output. Rows that a gap makes unknowable are NaN.

    Attributes
    ----------
    mean : (time, p) array
        The point prediction: the posterior mean function, run without noise.
    paths : (paths, time, p) array
        The sample paths behind the bands. One-step predictions are normal and need none.
    start : int
        The row of the given record that the first prediction belongs to; 0 for a simulation.
    steps : int or None
        How far ahead each row looks; None for a free run.
    first_outside : int or None
        The first row at which an input or the prediction leaves the range of the training data.
    """

    mean: Array
    paths: Array
    start: int
    steps: int | None
    first_outside: int | None
    names: tuple[str, ...]
    dt: float
    _held: Array
    _normal: Array | None = field(default=None)

    def __len__(self) -> int:
        return len(self.mean)

    @property
    def label(self) -> str:
        """The kind of prediction, in words."""
        return "free run" if self.steps is None else "one step" if self.steps == 1 else f"{self.steps} steps"

    @property
    def has_band(self) -> bool:
        """False after ``paths=0``."""
        return self._normal is not None or len(self.paths) > 0

    @cached_property
    def covariance(self) -> Array:
        """``(time, p, p)``, noise included. For an interpolant's one-step prediction this is Σ_N."""
        if self._normal is not None:
            return self._normal
        centred = (paths - paths.mean(axis=0) for _, paths in self._path_blocks())
        return np.concatenate([np.einsum("nti,ntj->tij", each, each) for each in centred]) / (
            len(self.paths) - 1
        )

    @property
    def std(self) -> Array:
        """``(time, p)``, noise included."""
        return np.sqrt(self.covariance.diagonal(axis1=1, axis2=2))

    def interval(self, level: float = 0.9) -> tuple[Array, Array]:
        """Return the lower and upper edge, each ``(time, p)``, of the central band of this probability."""
        check_level(level)
        tail = (1 - level) / 2
        if self._normal is not None:
            reach = -ndtri(tail) * self.std
            return self.mean - reach, self.mean + reach
        # With these plotting positions a new path falls inside with probability `level`, even among few.
        edges = [
            np.quantile(paths, [tail, 1 - tail], axis=0, method="weibull") for _, paths in self._path_blocks()
        ]
        low, high = np.concatenate(edges, axis=1)
        if tail * (len(self.paths) + 1) >= 1:
            return low, high
        reach = -ndtri(tail) * self.std  # the level is beyond the outermost path
        return np.minimum(low, self.mean - reach), np.maximum(high, self.mean + reach)

    def measured(self, data: Any) -> Array:
        """Return the outputs of `data` at the predicted rows.

        `data` is a Record or a table of outputs: those rows alone, or the whole record that was predicted.
        """
        y = data.y if isinstance(data, Record) else as_table("the measured output", data)
        names = (
            data.y_names if isinstance(data, Record) else labels_of(data) or default_names("y", y.shape[1])
        )
        if len(y) not in (len(self), len(self) + self.start):
            raise ValueError(
                f"the measured output has {len(y)} rows and the prediction {len(self)}; "
                "pass the rows that were predicted, such as test[50:]"
            )
        return y[len(y) - len(self) :, channel_order("y", names, self.names, "the measurement")]

    def score(self, data: Any, *, level: float = 0.9) -> scores.Scores:
        """Compare with the measured outputs in `data`, taken as by `measured`."""
        y = np.where(np.isnan(self.mean), np.nan, self.measured(data))
        inside = crps = np.full_like(y, np.nan)
        if self.has_band:
            low, high = self.interval(level)
            rounding = 1e-12 * np.nanmax(np.abs(y), axis=0, initial=0.0)
            inside = np.where(np.isnan(y), np.nan, (low - rounding <= y) & (y <= high + rounding))
        if self._normal is not None:
            crps = scores.normal_crps(y, self.mean, self.std)
        elif self.has_band:
            crps = np.concatenate(
                [scores.ensemble_crps(y[rows], paths) for rows, paths in self._path_blocks()]
            )
        fits = scores.fit_percent(y, self.mean), scores.fit_percent(y, self._held)
        averages = scores.average(inside), scores.average(crps)
        return scores.Scores(self.label, self.names, level, scores.rmse(y, self.mean), *fits, *averages)

    def to_pandas(self, level: float = 0.9) -> pd.DataFrame:
        """Return a table indexed by row with NAME, and with a band NAME_std, NAME_low and NAME_high."""
        import pandas as pd

        tables = {"": self.mean}
        if self.has_band:
            tables |= dict(zip(("_std", "_low", "_high"), (self.std, *self.interval(level)), strict=True))
        values = np.stack(list(tables.values()), axis=2).reshape(len(self), -1)
        index = pd.RangeIndex(self.start, self.start + len(self), name="row")
        return pd.DataFrame(values, index, [name + ending for name in self.names for ending in tables])

    def _path_blocks(self) -> list[tuple[slice, Array]]:
        if not len(self.paths):
            raise ValueError("this prediction was made with paths=0, so it has no band; leave `paths` out")
        return [(rows, self.paths[:, rows]) for rows in blocks(len(self), self.paths[:, 0].size)]

    def __repr__(self) -> str:
        band = "normal band" if self._normal is not None else f"{len(self.paths)} paths"
        return f"Prediction({self.label}, {len(self)} rows of {', '.join(self.names)}, {band})"


def check_level(level: float) -> None:
    """Refuse a band's probability that is not one."""
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.9; got {level!r}")
