"""Workbooks, MATLAB, NumPy and Parquet files give the Record that a clean CSV gives."""

import h5py
import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy.io import savemat

import gpbeh as gb

TIME, PUMP, LEVEL = 0.5 * np.arange(20), *np.random.default_rng(0).standard_normal((2, 20)).round(3)
LEVEL[4] = np.nan
TABLE = pd.DataFrame({"t": TIME, "pump": PUMP, "level": LEVEL})
DATED = TABLE.drop(columns="t").set_index(pd.Timestamp("2023-12-31 23:59:58") + pd.to_timedelta(TIME, "s"))


def save_hdf5_mat(path, variables):
    """MATLAB's -v7.3: HDF5 after a 512-byte header, with each array transposed."""
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, values in variables.items():
            file[name] = np.atleast_2d(values).T
        file["note"] = np.zeros((20, 1), np.uint16)
        file["note"].attrs["MATLAB_class"] = np.bytes_("char")
    with open(path, "r+b") as stream:
        stream.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")


def decorated_workbook(path):
    book = openpyxl.Workbook()
    book.active.append(["Notes on the pump"])
    sheet = book.create_sheet("log")
    rows = [[None, t, u, "n/a" if np.isnan(y) else y] for t, u, y in TABLE.to_numpy().tolist()]
    for row in [
        ["Tank test"],
        [],
        [None, "Time", " Pump", "Level (m)"],
        [None, "s", "V", "m"],
        *rows[:9],
        [],
        *rows[9:],
    ]:
        sheet.append(row)
    book.save(path)


WRITERS = {
    "plain.xlsx": lambda path: TABLE.to_excel(path, index=False),
    "dated.xlsx": DATED.to_excel,
    "decorated.xlsx": decorated_workbook,
    "plain.parquet": TABLE.to_parquet,
    "indexed.parquet": TABLE.set_index("t").rename_axis(None).to_parquet,
    "dated.parquet": DATED.tz_localize("UTC").to_parquet,
    "rows.mat": lambda path: savemat(path, {"pump": PUMP, "level": LEVEL, "Ts": 0.5, "by": "rig"}),
    "mixed.MAT": lambda path: savemat(
        path, {"t": TIME, "pump": PUMP[:, None], "level": LEVEL, "other": np.ones(99)}
    ),
    "new.mat": lambda path: save_hdf5_mat(path, {"pump": PUMP, "level": LEVEL[:, None], "fs": 2.0}),
    "plain.npz": lambda path: np.savez_compressed(path, **TABLE),
    "fields.npy": lambda path: np.save(path, TABLE.to_records(index=False)),
    "stated.csv": lambda path: TABLE.drop(columns="t").assign(Ts=pd.Series([0.5])).to_csv(path, index=False),
}


@pytest.mark.parametrize("name", WRITERS)
def test_each_format_gives_the_same_record(tmp_path, name):
    WRITERS[name](tmp_path / name)
    data = gb.read(tmp_path / name, u="pump", y="level")
    assert (data.names, data.dt) == (("pump", "level"), 0.5)
    assert_array_equal(data.signals, np.column_stack([PUMP, LEVEL]))
    with pytest.raises(ValueError, match=r"no (column|variable) 'flow'.*(?i:level)"):
        gb.read(tmp_path / name, u="pump", y="flow")


@pytest.mark.parametrize("name", [name for name in WRITERS if not name.endswith(".csv")])
def test_a_truncated_file_is_named(tmp_path, name):
    WRITERS[name](path := tmp_path / name)
    path.write_bytes(path.read_bytes()[:300])
    with pytest.raises(ValueError, match=rf"{name}: (cannot be read|no variable)"):
        gb.read(path, u="pump", y="level")


@pytest.mark.parametrize("save", [savemat, save_hdf5_mat])
def test_time_runs_along_the_shared_axis(tmp_path, save):
    wide = np.arange(600.0).reshape(30, 20)
    save(path := tmp_path / "log.mat", {"U": wide, "y": PUMP[:, None], "short": np.ones(7), "K": np.eye(20)})
    data = gb.read(path, u="U", y="y")
    assert_array_equal(data.signals, np.column_stack([wide.T, PUMP]))
    assert_array_equal(gb.read(path, u="U[2]", y="y").u[:, 0], wide[2])
    for u, message in (("short", "share no axis"), ("K", "square")):
        with pytest.raises(ValueError, match=message):
            gb.read(path, u=u, y="y")


def test_a_struct_and_a_lone_matrix(tmp_path):
    savemat(
        path := tmp_path / "log.mat",
        {"old": {"t": 9 * TIME, "pump": PUMP}, "run": {"t": TIME, "pump": PUMP, "level": LEVEL}},
    )
    assert gb.read(path, u="run.pump", y="run.level").dt == 0.5
    savemat(path, {"data": TABLE.to_numpy().T})
    data = gb.read(path, u=1, y=2)
    assert_array_equal(data.u[:, 0], PUMP)
    assert data.dt == 0.5


def test_doubtful_binary_files_are_refused(tmp_path):
    with pd.ExcelWriter(book := tmp_path / "two.xlsx") as writer:
        TABLE.to_excel(writer, sheet_name="Monday")
        TABLE[:5].to_excel(writer, sheet_name="Tuesday")
    assert len(gb.read(book, y="level", u="pump", sheet="tuesday")) == 5
    np.savez(tmp_path / "pickled.npz", level=np.array([{}, {}]))
    np.savez(tmp_path / "complex.npz", level=1j * PUMP)
    for name, message in (
        ("two.xlsx", "Monday.*sheet="),
        ("pickled.npz", "allow_pickle"),
        ("complex.npz", "not real numbers"),
        ("old.xls", "save it as .xlsx"),
    ):
        with pytest.raises(ValueError, match=message):
            gb.read(tmp_path / name, y="level")


@pytest.mark.parametrize(
    ("line", "dt"),
    [
        ("# Ts = 0.25", 0.25),
        ("Sample time: 250 ms", 0.25),
        ("Sampling rate (kHz);0,004;", 0.25),
        ('"fs","4","Hz"', 0.25),
        ("Ts: 25 °C", 1.0),
        ("Gain: 4", 1.0),
        ("Sample rate: 250 msec", 0.25),
        ("Ts = 4 hz", 0.25),
        ("Sampling interval: .25 s", 0.25),
        ("dT = 5", 1.0),
        ("dt;10;20", 1.0),
    ],
)
def test_a_sample_time_above_the_header_is_read(tmp_path, line, dt):
    (path := tmp_path / "log.csv").write_text(f"Rig 2\n{line}\npump;level\n1;2\n3;5\n2;4\n", "utf-8")
    data = gb.read(path, u="pump", y="level")
    assert (data.dt, data.signals.tolist()) == (dt, [[1, 2], [3, 5], [2, 4]])


def test_a_stated_sample_time_yields_to_a_time_column_but_not_to_another(tmp_path):
    (path := tmp_path / "log.csv").write_text("Sample time: 1 min\ntime [min],level\n0,2\n1,5\n2,4\n")
    assert gb.read(path, y="level").dt == 1
    path.write_text("Ts = 0.1\nTs = 0.2\npump,level\n0,2\n3,5\n2,4\n")
    with pytest.raises(ValueError, match="several sample times"):
        gb.read(path, u="pump", y="level")
