"""A filter that takes the slow part out of a fit's errors, so that the model need not follow a drift."""

from dataclasses import dataclass

import numpy as np

from ...data.record import Array
from ...dynamics.loop.loop import Runs
from .table import Mask

_LEAK = 1.1  # a full difference would leave the static gain unfitted


@dataclass(frozen=True, eq=False)
class Prefilter:
    """e(t) − memory·e(t−1) for each output, at the rows where that is `usable`, and 0 elsewhere."""

    memory: Array
    usable: Mask

    @classmethod
    def of(cls, errors: Array, runs: Runs, *, whitens: bool) -> Prefilter:
        """Return the filter that whitens the `errors` of these runs, or else one that only drops gaps."""
        seen, known = ~np.isnan(errors), np.nan_to_num(errors)
        if not whitens:
            return cls(np.zeros(errors.shape[1]), seen)
        memory = (known[1:] * known[:-1]).sum(axis=0) / (_LEAK * np.square(known).sum(axis=0) + 1e-300)
        return cls(memory, seen & np.roll(seen, 1, axis=0) & (np.diff(runs.run, prepend=-1) == 0)[:, None])

    def apply(self, values: Array, rows: slice = slice(None), before: Array | float = 0.0) -> Array:
        """Filter ``(rows, p, columns)`` in place. Return the last row as given: the next `before`."""
        last: Array = values[-1].copy()
        if self.memory.any():
            values[1:] -= self.memory[:, None] * values[:-1]
            values[0] -= self.memory[:, None] * before
        values[~self.usable[rows]] = 0.0
        return last
