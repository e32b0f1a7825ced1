"""Values at some of a table's rows."""

from dataclasses import dataclass

import numpy as np

from ...data.lags import Times
from ...data.record import Array


@dataclass(frozen=True, eq=False)
class Placed:
    """The `values` of some rising `rows`; any other row reads as NaN.

    A candidate is fitted to few rows of a long record, and a search keeps a hundred candidates.
    """

    rows: Times
    values: Array

    @classmethod
    def of(cls, values: Array) -> Placed:
        """Keep the rows that hold any number."""
        return cls(rows := np.flatnonzero(~np.isnan(values).all(axis=1)), values[rows])

    def __getitem__(self, rows: Times) -> Array:
        if not len(self.rows):
            return np.full((len(rows), self.values.shape[1]), np.nan)
        places = np.searchsorted(self.rows, rows).clip(max=len(self.rows) - 1)
        return np.where((self.rows[places] == rows)[:, None], self.values[places], np.nan)
