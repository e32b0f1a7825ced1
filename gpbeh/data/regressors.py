"""Lagged signals as a table, for other libraries' estimators."""

import pandas as pd

from .lags import Lags, Layout
from .record import Record


def regressors(data: Record, lag: int | Lags) -> pd.DataFrame:
    """Return z(t) at each row that has no gap in it or in its output, indexed by that row.

    Examples
    --------
    >>> import gpbeh as gb
    >>> data = gb.Record([1.0, 2.0, 3.0], [4.0, 5.0, 6.0])
    >>> X = gb.regressors(data, gb.Lags(u=1, y=0))
    >>> X.columns.tolist(), data.y[X.index, 0]
    (['u1(t-1)', 'u1(t)'], array([5., 6.]))
    """
    if not isinstance(data, Record):
        raise ValueError(f"data must be a Record; got {type(data).__name__}")
    layout = Layout.of(lag, data.u_names, data.y_names)
    if not len(times := layout.times(data.signals)):
        layout.require_rows([data.signals], 1)
    return pd.DataFrame(
        layout.regressors(data.signals, times), pd.Index(times, name="row"), layout.labels, copy=False
    )
