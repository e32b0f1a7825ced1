"""A time column gives dt and gaps, or a message that names what is wrong with it."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpbeh as gb

ROWS = np.arange(60)
VALUES = np.column_stack([np.sin(ROWS), np.cos(ROWS)])


@pytest.fixture
def read(tmp_path):
    def write_and_read(times, name="time", values=VALUES, **options):
        lines = [f"{time};{u!r};{y!r}" for time, (u, y) in zip(times, values.tolist(), strict=False)]
        (path := tmp_path / "log.csv").write_text("\n".join([f"{name};pump;level", *lines]))
        return gb.read(path, u="pump", y="level", **options)

    return write_and_read


def stamps(form, step="30min", start="2024-03-01 09:00"):
    return pd.date_range(start, periods=len(ROWS), freq=step).strftime(form)


@pytest.mark.parametrize(
    ("times", "dt"),
    [
        (0.1 * ROWS, 0.1),
        ([f"{t:.6e}" for t in 2e-6 * (ROWS - 20)], 2e-6),
        (np.float32(100 + 0.01 * ROWS), 0.01),
        (1.7e9 + 0.05 * ROWS, 0.05),
        ((0.0025 * ROWS).round(3), pytest.approx(0.0025, rel=5e-3)),
        ((ROWS / 3).round(1), pytest.approx(1 / 3, rel=5e-3)),
        ([f"{t:g}" for t in 9.98 + ROWS / 1024], pytest.approx(1 / 1024, rel=1e-3)),
        (pd.to_timedelta(ROWS, "min"), 60),
        (2 * ROWS + 0.03 * np.sin(ROWS), 2.0),
        *(
            (stamps(form), 1800)
            for form in (
                "%Y-%m-%dT%H:%M:%S+01:00",
                "%Y/%m/%d %H:%M",
                "%d.%m.%Y %H:%M:%S",
                "%d/%m/%y %H:%M",
                "%m/%d/%Y %I:%M:%S %p",
                "%d-%b-%Y %H:%M:%S",
                "%b %d, %Y %H:%M",
                "%Y%m%d%H%M%S",
                "%Y%m%d_%H%M%S",
                "%d.%m.%Y %H:%M:%S:000",
                "%H:%M:%S",
                "%I:%M %p",
            )
        ),
        (stamps("%d.%m.%Y", "D"), 86400),
        (stamps("%Y%m%d", "D"), 86400),
        (stamps("%d.%m.%Y %H:%M:%S,%f", "250ms"), 0.25),
        (stamps("%M:%S.%f", "1500ms", "2024-03-01 09:59"), 1.5),
        (pd.date_range("2024-03-31", periods=60, freq="h", tz="Europe/Berlin"), 3600),
    ],
    ids=lambda value: str(value[1]) if hasattr(value, "__len__") else "",
)
def test_the_step_comes_from_the_times(read, times, dt):
    data = read(times)
    assert data.dt == dt
    assert_array_equal(data.signals, VALUES)


@pytest.mark.parametrize("name", ["t", "Time [s]", "TIME", "time_s", "Zeit", "Time_rel", ""])
def test_skipped_samples_become_gaps(read, name):
    kept = np.delete(ROWS, [7, 30, 31, 32])
    expected = np.where(np.isin(ROWS, kept)[:, None], VALUES, np.nan)
    for times in (0.5 * kept, (kept / 3).round(1)):
        assert_array_equal(read(times, name, VALUES[kept]).signals, expected)
    assert len(read(0.5 * kept, name, time=False)) == len(kept)


def test_a_date_and_a_time_of_day_in_two_columns(read):
    assert read(stamps("%d.%m.%Y;%H:%M", "18h"), "Date;Time").dt == 18 * 3600


def test_the_newest_row_may_come_first(read):
    assert_array_equal(signals := read(-2 * ROWS).signals, VALUES[::-1])
    assert min(signals.strides) > 0  # or torch refuses them


def test_a_temperature_is_no_time(read):
    assert read(20 + np.sin(ROWS), "T").dt == 1 and read(0.5 * ROWS, "clock", time="clock").dt == 0.5


@pytest.mark.parametrize(
    ("times", "message", "options", "dt"),
    [
        (np.where(ROWS > 9, ROWS + 0.5, ROWS), "line 12: times are uneven.*1.5", {"resample": True}, 1),
        (np.where(ROWS > 9, 2 * ROWS + 1, 2 * ROWS), "line 12: times are uneven", {"resample": True}, 2),
        (np.where(ROWS > 9, ROWS - 1, ROWS), "line 12: the time is repeated", {"resample": True}, 1),
        (ROWS // 2, "line 3: the time is repeated", {"resample": True}, 1),
        (stamps("%Y-%m-%d %H:%M", "10s"), "coarser than the samples", {"dt": 10}, 10),
        (stamps("%H%M%S", "5s", "2024-03-01 10:00"), "line 14: times are uneven", {"time": False}, 1),
        (np.where(ROWS > 39, 10 * ROWS - 351, ROWS), "line 42: times are uneven", {"resample": True}, 1),
        (ROWS % 30, "line 32: time goes back", {"time": False}, 1),
        (np.where(ROWS > 9, ROWS + 1e9, ROWS), "longest wait ends at line 12", {"time": False}, 1),
        ([*ROWS[:9], "", *ROWS[10:]], "line 11 has no time", {"time": False}, 1),
        (np.rint(1.25 * ROWS), "rounded steps of 1.25", {"dt": 1.25}, 1.25),
        (stamps("%H:%M", "min"), "two ways", {"dt": 60}, 60),
        (["01/02/2024", "01/03/2024"], "dayfirst", {"dayfirst": False}, 86400),
        ([*stamps("%Y-%m-%d %H:%M")[:5], "soon"], "line 7: 'soon' is not a time", {"time": False}, 1),
    ],
)
def test_doubtful_times_are_named_and_the_remedy_works(read, times, message, options, dt):
    with pytest.raises(ValueError, match=message):
        read(times)
    assert read(times, **options).dt == dt


def test_resampling_follows_the_signal_and_leaves_holes(read):
    times = np.append(0, np.random.default_rng(0).uniform(0.05, 0.15, 59).cumsum())
    times[40:] += 1
    data = read(times, values=np.column_stack([2 * times, np.sin(times)]), resample=True, dt=0.1)
    grid = 0.1 * np.arange(int(times[-1] / 0.1) + 1)
    hole = (grid > times[39]) & (grid < times[40])
    assert_allclose(data.signals, np.where(hole, np.nan, [2 * grid, np.sin(grid)]).T, atol=3e-3)
    assert_allclose(read([0, 1, 1, 2], values=VALUES, resample=True).signals[1], VALUES[1:3].mean(axis=0))


def test_experiments_side_by_side_keep_their_own_time_and_length(tmp_path):
    (path := tmp_path / "two.csv").write_text("time,a,b,time,c,d\n0,1,2,0,5,6\n1,2,3,4,6,7\n2,3,4,,,\n")
    first, second = gb.read(path, u="a", y="b"), gb.read(path, u="c", y="d")
    assert (len(first), first.dt, second.dt, second.signals.tolist()) == (3, 1, 4, [[5, 6], [6, 7]])
    with pytest.raises(ValueError, match="different time columns"):
        gb.read(path, u="a", y="d")


def test_a_long_file_with_dates(tmp_path):
    table = pd.DataFrame({"y": np.arange(40_000.0)}, pd.date_range("2024-01-01", periods=40_000, freq="5s"))
    table.drop(table.index[30_000]).to_csv(path := tmp_path / "long.csv")
    data = gb.read(path, y="y")
    assert (data.dt, len(data), np.isnan(data.y).nonzero()[0].tolist()) == (5, 40_000, [30_000])


@pytest.mark.parametrize(
    ("columns", "dt"),
    [
        ({"a": 0, "time1": 0.1, "pump": 0, "level": 0, "time2": 0.5}, 0.5),
        ({"t": 0.1, "a": 0, "t2": 0.5, "pump": 0, "level": 0}, 0.5),
        ({"time": 0.1, "t": 2, "pump": 0, "level": 0}, 0.1),
        ({"index": 1, "Time_rel": 0.1, "pump": 0, "level": 0}, 0.1),
        ({"pump": 0, "level": 0, "N": 50, "T1": 0.5}, 1),
        ({"Laufzeit": 0.2, "pump": 0, "level": 0}, 0.2),
    ],
)
def test_the_right_clock_among_ramps(tmp_path, columns, dt):
    table = pd.DataFrame({name: step * ROWS if step else np.sin(ROWS) for name, step in columns.items()})
    table.to_csv(path := tmp_path / "log.csv", index=False)
    assert gb.read(path, u="pump", y="level").dt == dt


def test_a_true_step_of_one_must_match_a_model_s(read, tmp_path):
    gb.save(gb.fit(read(ROWS), kernel="linear", lag=0), tmp_path / "model.npz")
    with pytest.raises(ValueError, match=r"dt=0\.5 but dt=1"):
        gb.load(tmp_path / "model.npz").predict(read(0.5 * ROWS)[5:])
    assert len(gb.load(tmp_path / "model.npz").predict(read(0.5 * ROWS, time=False))) == 60
