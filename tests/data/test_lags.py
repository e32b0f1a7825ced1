import numpy as np
import pytest
from reference import first_order

import gpbeh as gb

NAMES = ["pump", "valve"], ["level"]


def test_columns_run_oldest_first_with_inputs_first():
    layout = gb.Lags(u=[1, [0, 3]], y=2, delay={"pump": 1}).layout(*NAMES)
    signals = np.arange(6.0)[:, None] + [100, 200, 300]
    z, y = layout.rows([signals])
    assert layout.labels == ("valve(t-3)", "pump(t-2)", "pump(t-1)", "valve(t)", "level(t-2)", "level(t-1)")
    assert str(layout) == "pump(t-2 to t-1), valve(t-3, t), level(t-2 to t-1)"
    assert (z[0].tolist(), y[:, 0].tolist()) == ([200, 101, 102, 203, 301, 302], [303, 304, 305])


def test_known_delays_need_one_column_each():
    u, delays = np.random.default_rng(0).standard_normal((60, 5)), [0, 1, 3, 7, 2]
    y = sum((i + 1) * np.roll(u[:, i], delay) for i, delay in enumerate(delays))
    exact = gb.interpolate(gb.Record(u, y), kernel="linear()", lag=gb.Lags(u=0, y=0, delay=delays))
    assert exact.norm**2 == pytest.approx(55)
    assert "u1(t), u2(t-1), u3(t-3), u4(t-7), u5(t-2)" in str(exact)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"u": -1}, "whole number"),
        ({"u": [1, 2, 3]}, "3 entries"),
        ({"u": {"pump": 1}}, "channels are"),
        ({"u": 1, "delay": {"fan": 1}}, "channels are"),
        ({"delay": 3}, "needs u, y or both"),
        ({"y": [[0, 1]]}, "output lag must be a whole number, 1 or more"),
        ({"u": [[], []]}, "nothing to predict from"),
        ({"u": 10**9}, "over the limit"),
    ],
)
def test_bad_lags_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        gb.Lags(**options).layout(*NAMES)


def test_excitation_counts_two_directions_per_sine():
    t = np.arange(300)
    sines = 1e-9 * (np.sin(0.3 * t) + np.sin(1.1 * t))
    assert [gb.excitation(gb.Record(sines, t), lag).is_persistent for lag in (3, 4)] == [True, False]
    check = gb.excitation(first_order(100), lag=3)
    assert (check.rank, check.required, check.regressor_rank, check.regressors) == (4, 4, 4 + 1, 7)


def test_blocks_hold_every_row_once():
    signals = np.random.default_rng(0).standard_normal((9000, 3))
    signals[[2047, 2090, 6000], [0, 2, 1]] = np.nan
    found = np.vstack(list(gb.Lags(40, 40).layout(*NAMES).blocks([signals, signals[:30]])))
    spans = np.lib.stride_tricks.sliding_window_view(signals, 41, axis=0)
    whole = spans[~np.isnan(spans).any(axis=(1, 2))]
    assert np.array_equal(found[:, [0, -1]], whole[:, [0, 2], [0, -2]])
