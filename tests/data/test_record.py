import numpy as np
import pandas as pd
import pytest
import torch

import gpbeh as gb

U, Y = np.arange(20.0).reshape(10, 2), np.arange(10.0)


def test_every_container_gives_the_same_record():
    frame = pd.DataFrame({"pump": U[:, 0], "valve": U[:, 1].astype(int), "level": Y})
    named = gb.Record(frame[["pump", "valve"]], frame["level"], dt=0.5)
    plain = gb.Record(torch.tensor(U, dtype=torch.float32, requires_grad=True), Y.tolist())
    assert (named.names, plain.names) == (("pump", "valve", "level"), ("u1", "u2", "y1"))
    for record in (named, plain):
        np.testing.assert_array_equal(record.u, U, strict=True)
        np.testing.assert_array_equal(record.y, Y[:, None], strict=True)


def test_missing_values_become_gaps():
    for y in (pd.Series([1, None, 3], dtype="Int64"), np.ma.masked_equal([1, -999, 3], -999), [1, None, 3]):
        np.testing.assert_array_equal(gb.Record(y=y).y[:, 0], [1, np.nan, 3])
    assert gb.Record(None, Y).u.shape == (10, 0)


def test_slices_keep_names_and_time():
    data = gb.Record(U, Y, dt=0.1, y_names="level")
    train, test = data.split(0.7)
    assert (len(train), len(test), test.y[0, 0], test.y_names, test.dt) == (7, 3, 7, ("level",), 0.1)
    assert (data[::2].dt, len(data[4:5])) == (0.2, 1)


def test_a_record_does_not_change_with_its_source():
    y = Y.copy()
    data = gb.Record(U, y)
    y[0] = 5
    assert data.y[0, 0] == 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gb.Record(U, Y[:9]), "u has 10 rows and y has 9"),
        (lambda: gb.Record(U.T, Y), "transposed: pass u.T"),
        (lambda: gb.Record(np.zeros((2, 50)), np.zeros((2, 50))), "transposed"),
        (lambda: gb.Record(np.zeros((2, 50)), np.zeros((1, 50))), "transposed"),
        (lambda: gb.Record(U, np.where(Y == 4, np.inf, Y), y_names="level"), "'level' is infinite at row 4"),
        (lambda: gb.Record(U, ["a"] * 10), "real numbers"),
        (lambda: gb.Record(U, 1j * Y), "complex"),
        (lambda: gb.Record(U, pd.Series(pd.date_range("2020", periods=10))), "real numbers"),
        (lambda: gb.Record(U[:, :, None], Y), "must have shape"),
        (lambda: gb.Record(U, Y, dt=0), "dt must be"),
        (lambda: gb.Record(U, Y, u_names="pump"), "2 channel"),
        (lambda: gb.Record(Y, Y, u_names="a", y_names="a"), "two channels are named 'a'"),
        (lambda: gb.Record(U, Y)[3], "slice"),
        (lambda: gb.Record(U, Y).split(7), "between 0 and 1"),
    ],
)
def test_bad_data_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_series_are_not_paired_across_different_indexes():
    with pytest.raises(ValueError, match="different indexes"):
        gb.Record(pd.Series(Y), pd.Series(Y)[::-1])
