"""Each input's dead time."""

import numpy as np
import torch

from ...tensors import array
from ..simulation_error.table import Table

LONGEST_DELAY = 60

_SHARP = 4.0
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
    taken = [columns[:, [i, inputs + i]] for i in range(inputs)]
    delays, cautious, rows = [0] * inputs, [0] * inputs, len(windows)
    for i in range(inputs):
        # With the input's lags oldest first, each leading block of the factor is the fit for one delay.
        others = [column for j in range(inputs) if j != i for column in taken[j][cautious[j] :].ravel()]
        order = np.array([*fixed, *others, *taken[i][::-1].ravel(), *targets])
        own = gram[np.ix_(order, order)]
        lower = np.linalg.cholesky(own + 1e-10 * np.diag(own.diagonal() + rows))
        newest = len(order) - outputs - 2
        if np.square(lower[newest, newest - depth : newest + 1]).sum() < _FORESEEN * own[newest, newest]:
            continue  # any lag of a periodic input can stand in for any other
        explained = np.square(lower[-outputs:, -outputs - 2 * depth : -outputs]).reshape(outputs, depth, 2)[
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
