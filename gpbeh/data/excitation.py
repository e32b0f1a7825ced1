"""The persistence-of-excitation check."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..errors import ExcitationWarning, warn
from .channels import Channels, Experiments, experiments
from .lags import Lags, Layout
from .record import Array

# Eigenvalues of the unit-diagonal Gram matrix under this share of the largest count as zero. Values
# written with six or seven digits then keep their true rank.
_RANK_CUT = 1e-12


@dataclass(frozen=True)
class Excitation:
    """How many independent directions the data visit.

    Attributes
    ----------
    rank, required : int
        Rank of the Hankel matrix of the input windows, and its number of rows.
    regressor_rank, regressors : int
        The same for whole regressors, past outputs included. Noise-free data fall short here whenever the
        lag is longer than the plant needs: predictions are then unique, but coefficients are not.
    """

    rank: int
    required: int
    regressor_rank: int
    regressors: int

    @property
    def is_persistent(self) -> bool:
        """Whether the input windows span their whole space."""
        return self.rank == self.required


def excitation(data: Experiments, lag: int | Lags) -> Excitation:
    """Check whether the inputs are persistently exciting of order ``lag + 1``.

    Parameters
    ----------
    data : Record or list of Records
    lag : int or Lags
        The fundamental lemma for an order-n plant and windows of L + 1 samples asks for ``lag = L + n``.

    Examples
    --------
    >>> import gpbeh as gb
    >>> sine = np.sin(0.3 * np.arange(200))
    >>> check = gb.excitation(gb.Record(sine, sine**2), lag=4)
    >>> check.rank, check.required, check.is_persistent
    (2, 5, False)
    """
    records = experiments(data)
    channels = Channels.named(records)
    layout = Layout.of(lag, channels.u_names, channels.y_names)
    signals = [channels.align(record) for record in records]
    gram, inputs = np.asarray(sum(z.T @ z for z in layout.blocks(signals))), _input_count(layout)
    if not gram.ndim:
        layout.require_rows(signals, 1)
    whole = _rank(_spectrum(gram))
    rank = inputs if whole == len(layout) else _rank(_spectrum(gram[:inputs, :inputs]))
    return Excitation(rank, inputs, whole, len(layout))


def warn_of_poor_excitation(experiments: Sequence[Array], layout: Layout) -> None:
    """Warn if the input windows of this layout, less their mean, do not span their space."""
    inputs = _input_count(layout)
    gram, total, rows, origin = np.zeros((inputs, inputs)), np.zeros(inputs), 0, None
    for z in layout.blocks(experiments):
        origin = z[0, :inputs] if origin is None else origin  # a constant input is then exactly 0
        u = z[:, :inputs] - origin
        gram, total, rows = gram + u.T @ u, total + u.sum(axis=0), rows + len(u)
    if rows <= len(layout):
        return
    spectrum = _spectrum(gram - np.outer(total, total) / rows)
    # Rounding in a logged file shows as a flat floor far below the true rank's eigenvalues.
    floor = (spectrum[1:-1] < 1e-4 * spectrum[:-2]) & (spectrum[1:-1] < 30 * spectrum[-1:])
    rank = min(_rank(spectrum), int(floor.argmax()) + 1 if floor.any() else len(spectrum))
    if rank < len(spectrum):
        warn(
            f"the inputs have excitation rank {rank}, and windows of {layout.history + 1} samples need "
            f"{len(spectrum)}: an input "
            "is constant, repeats another or has few frequencies. Trust the model only for inputs like these",
            ExcitationWarning,
        )


def warn_of_two_levels(u: Array, names: Sequence[str]) -> None:
    """Warn of each input that only switches between two values."""
    for name, column in zip(names, u.T, strict=True):
        values = column[~np.isnan(column)]
        low, high = values.min(initial=np.inf), values.max(initial=-np.inf)
        if low < high and ((values == low) | (values == high)).all():
            warn(
                f"{name!r} has only two levels, which cannot reveal a nonlinearity in it: the model and its "
                "band hold at those two alone. For other levels, use an input with many",
                ExcitationWarning,
            )


def _input_count(layout: Layout) -> int:
    return sum(map(layout.is_input, range(len(layout))))


def _spectrum(gram: Array) -> Array:
    """Return the eigenvalues of a Gram matrix scaled to a unit diagonal, largest first."""
    size = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1.0))
    return np.linalg.eigvalsh(gram / size / size[:, None])[::-1].astype(float, copy=False)


def _rank(spectrum: Array) -> int:
    return int((spectrum > _RANK_CUT * spectrum.max(initial=0.0)).sum())
