"""How close a prediction came, and how honest its band was."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from ..data.record import Array


@dataclass(frozen=True, eq=False)
class Scores:
    """Scores per output, over the rows that were both measured and predicted.

    Attributes
    ----------
    label : str
        "free run", "one step" or "k steps". Scores of different kinds do not compare.
    rmse : (p,) array
        In the output's units.
    fit : (p,) array
        100·(1 − rmse / std of the measurement), in percent; NaN for an output that never moves.
    hold_fit : (p,) array
        The fit of holding the last output that the prediction was given; NaN if it was given none.
    coverage : (p,) array
        The share of measurements inside the `level` band; NaN without a band.
    crps : (p,) array
        The continuous ranked probability score, in the output's units; NaN without a band.
    """

    label: str
    names: tuple[str, ...]
    level: float
    rmse: Array
    fit: Array
    hold_fit: Array
    coverage: Array
    crps: Array

    def row(self, output: int) -> dict[str, str | float]:
        """Return one output's scores by name."""
        figures = {
            name: getattr(self, name)[output] for name in ("rmse", "fit", "hold_fit", "coverage", "crps")
        }
        return {"output": self.names[output], "prediction": self.label} | figures

    def summary(self, output: int) -> str:
        """Return one output's scores as a line of text."""
        figures = [
            (self.rmse[output], "RMSE {:.4g}"),
            (self.fit[output], "fit {:.4g}%"),
            (self.hold_fit[output], "fit of holding the last value {:.4g}%"),
            (self.coverage[output], f"{100 * self.level:g}% band covers {{:.0%}}"),
            (self.crps[output], "CRPS {:.4g}"),
        ]
        shown = ", ".join(text.format(figure) for figure, text in figures if not np.isnan(figure))
        return f"{self.names[output]}, {self.label}: {shown or 'no measured row to score'}"

    def __repr__(self) -> str:
        return "\n".join(map(self.summary, range(len(self.names))))


def average(values: Array) -> Array:
    """Return each column's mean over its numbers, and NaN if it has none."""
    with np.errstate(invalid="ignore"):
        return np.nansum(values, axis=0) / (~np.isnan(values)).sum(axis=0)


def rmse(measured: Array, predicted: Array) -> Array:
    """Return each output's root mean squared error."""
    return np.sqrt(average((measured - predicted) ** 2))


def fit_percent(measured: Array, predicted: Array) -> Array:
    """Return 100·(1 − rmse / std)."""
    spread = rmse(measured, average(measured))
    return 100 * (1 - rmse(measured, predicted) / np.where(spread > 0, spread, np.nan))


def normal_crps(measured: Array, mean: Array, std: Array) -> Array:
    """Return the CRPS of a normal forecast at each row."""
    error = measured - mean
    ratio = np.clip(error / np.maximum(std, 1e-150), -40, 40)
    return error * (2 * ndtr(ratio) - 1) + std * (2 * np.exp(-0.5 * ratio**2) - np.sqrt(2)) / np.sqrt(
        2 * np.pi
    )


def ensemble_crps(measured: Array, paths: Array) -> Array:
    """Return E|X − y| − ½E|X − X'| at each row, over distinct pairs so that few paths do not bias it."""
    count = len(paths)
    errors = np.sort(paths - measured, axis=0)
    below = np.arange(count)[:, None, None]
    return 2 * (errors * np.where(errors > 0, count - 1 - below, -below)).sum(axis=0) / (count * (count - 1))
