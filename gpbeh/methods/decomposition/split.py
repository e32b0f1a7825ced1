"""What either method makes of a view."""

from dataclasses import dataclass

from ...data.record import Array


@dataclass(frozen=True, eq=False)
class Split:
    """Each group's and then each pair's `values`, ``(parts, rows, p)`` in the output's scaled units.

    The default method adds their `variances`, and for training rows the values with their fold `held` out.
    """

    values: Array
    variances: Array | None = None
    held: Array | None = None
