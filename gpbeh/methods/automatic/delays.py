"""Each input's dead time."""

import numpy as np
import torch

from ...data.record import Array
from ...tensors import array
from ..simulation_error.table import Table

LONGEST_DELAY = 60

_SHARP = 4.0
_REPEATS, _DIFFERS = 0.995, 0.5  # correlations of an input with its own past
_FORESEEN = 1e-3  # of an input's variance, left by the older half of its lags
_OUTPUT_LAGS, _WIDEST, _MOST_ROWS = 6, 700, 20_000


def find_delays(table: Table) -> tuple[list[int], list[int]]:
    """Return the first lag at which each input or its square tells a long ARX model anything; 0 if none does.

    A slow response hides its first samples in the noise. So the second list, which is for the models,
    is a sample short, and much shorter where the onset is faint.
    """
    inputs, outputs = len(table.channels.u_names), len(table.channels.y_names)
    series = table.series(table.inputs()).part(_MOST_ROWS, 10)
    values = torch.cat([series.u, series.u.square()], 1)
    for depth in range(LONGEST_DELAY + 4, 3, -1):
        width = 2 * depth * inputs + _OUTPUT_LAGS * outputs
        if depth * (2 * inputs + outputs) <= _WIDEST and 3 * width < series.count(depth // 2 + 1):
            break
    else:
        return [0] * inputs, [0] * inputs
    windows = series.windows(values, depth)
    gram = array(windows.gram())
    columns = 1 + np.arange(len(gram) - 1).reshape(depth, -1)[::-1]  # by lag, then channel
    fixed, targets = [0, *columns[1 : _OUTPUT_LAGS + 1, -outputs:].ravel()], columns[0, -outputs:]
    taken = [columns[: _telling_lags(gram, columns[:, i]), [i, inputs + i]] for i in range(inputs)]
    delays, cautious, rows = [0] * inputs, [0] * inputs, len(windows)
    for i in (each for each in range(inputs) if not _is_foreseen(gram, taken[each][:, 0])):
        # With the input's lags oldest first, each leading block of the factor is the fit for one delay.
        others = [column for j in range(inputs) if j != i for column in taken[j][cautious[j] :].ravel()]
        order = np.array([*fixed, *others, *taken[i][::-1].ravel(), *targets])
        own = gram[np.ix_(order, order)]
        lower = np.linalg.cholesky(own + 1e-10 * np.diag(own.diagonal() + rows))
        lags = len(taken[i])
        explained = np.square(lower[-outputs:, -outputs - 2 * lags : -outputs]).reshape(outputs, lags, 2)[
            :, ::-1
        ]
        noise = np.square(lower[-outputs:, -outputs:]).sum(axis=1) / (rows - len(order))
        strengths = ((explained / noise[:, None, None]).sum(axis=(0, 2)) - 2 * outputs) / (
            2.5 * np.log(rows) * outputs**0.5
        )
        delays[i] = int(np.argmax(strengths > 1))
        is_sharp = strengths[delays[i] : delays[i] + 2].max() > _SHARP
        cautious[i] = max(delays[i] - 1, 0) if is_sharp else delays[i] // 3
    return delays, cautious


def _telling_lags(gram: Array, lags: np.ndarray) -> int:
    """Return how many of an input's `lags` come before it repeats or flips. Later ones only echo those."""
    covariance = _covariance(gram, lags)
    sizes = np.abs(covariance[0]) / np.sqrt(covariance[0, 0] * covariance.diagonal()).clip(1e-300)
    repeats = (sizes > _REPEATS) & (np.minimum.accumulate(sizes) < _DIFFERS)
    return int(np.append(repeats, True).argmax())


def _is_foreseen(gram: Array, lags: np.ndarray) -> bool:
    """Whether an input's older lags give its newest, as for a sine, so that any can stand for any other."""
    covariance = _covariance(gram, np.append(lags[max(len(lags) // 2, 1) :], lags[0]))
    lower = np.linalg.cholesky(covariance + 1e-10 * gram[0, 0] * np.eye(len(covariance)))
    return bool(lower[-1, -1] ** 2 < _FORESEEN * covariance[-1, -1])


def _covariance(gram: Array, columns: np.ndarray) -> Array:
    return gram[np.ix_(columns, columns)] - np.outer(gram[0, columns], gram[0, columns]) / gram[0, 0]
