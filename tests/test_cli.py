import json
import os
import re
import signal
import subprocess
import sys
import time

import matplotlib.image
import numpy as np
import pandas as pd
import psutil
import pytest
from reference import cross_coupled, saturating

import gpbeh as gb
from gpbeh.cli import main


@pytest.fixture
def gpbeh(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, data in (("train.csv", cross_coupled(150)), ("test.csv", cross_coupled(40, seed=3))):
        pd.DataFrame(data.signals, columns=data.names).to_csv(name, index_label="time")

    def run(line, *more):
        with pytest.raises(SystemExit) as stop:
            main([*line.split(), *more])
        return stop.value.code, *capsys.readouterr()

    return run


def test_the_demo_scores_and_plots(gpbeh):
    code, out, err = gpbeh("demo")
    assert (code, err) == (0, "")
    assert float(re.search(r"free run: RMSE \S+ fit (\S+)%", out)[1]) > 90
    assert matplotlib.image.imread("gpbeh-demo.png").shape[1] == 1300


def test_explain_equals_the_library(gpbeh):
    gpbeh("fit train.csv --u pump,valve --y level,flow --kernel rbf(u)+linear(y) --lag 1 -o m.npz")
    code, out, err = gpbeh(
        "explain m.npz train.csv --apply test.csv --pairs -o p.csv --plot p.png --show flow"
    )
    parts = gb.decompose(gb.load("m.npz"), cross_coupled(150), pairs=True).apply(cross_coupled(40, seed=3))
    assert (code, err) == (0, "") and out.startswith(repr(parts))
    table = pd.read_csv("p.csv", index_col="row")
    np.testing.assert_allclose(table["flow:valve"], parts.contributions["valve"][:, 1], atol=1e-6)
    total = table[["level:pump", "level:valve", "level:interaction", "level:offset"]].sum(axis=1)
    np.testing.assert_allclose(total, table["level"], atol=1e-12)
    assert table.index[0] == 1 and matplotlib.image.imread("p.png").size
    assert "pump + valve" in gpbeh("explain m.npz train.csv --group pump,valve")[1]
    for options, words in (("--effects e.png", "no input is static"), ("-o train.csv", "overwritten")):
        code, _, err = gpbeh(f"explain m.npz train.csv {options}")
        assert code == 1 and words in err


def test_compare_equals_the_library(gpbeh):
    pd.DataFrame((data := saturating(60)).signals, columns=["=u", "y"]).to_csv("one.csv", index=False)
    line = "compare one.csv --u 0 --y 1 --kernel linear --kernel rbf(ard=false) --lags 0,1-2"
    code, out, err = gpbeh(f"{line} -o m.npz --table t.csv --plot t.png")
    ranking = gb.compare(data, kernels=["linear", "rbf(ard=false)"], lags=[0, 1, 2])
    assert (code, err) == (0, "") and out.startswith(repr(ranking))
    np.testing.assert_allclose(pd.read_csv("t.csv")["log_evidence"], ranking.table["log_evidence"], atol=1e-5)
    assert repr(gb.load("m.npz")) == repr(ranking.average()) and matplotlib.image.imread("t.png").size
    assert gpbeh("compare one.csv --u 0 --y 1 --lags 3-1")[0] == 2


def test_fit_and_simulate_equal_the_library(gpbeh):
    assert gpbeh("fit train.csv --u pump,2 --y level --y flow --kernel rbf(u)+linear(y) --lag 1 -o m.npz")[
        ::2
    ] == (0, "")
    code, out, _ = gpbeh("simulate m.npz test.csv -o run.csv --past 5 --seed 2 --plot run.svg")
    test, table = cross_coupled(40, seed=3), pd.read_csv("run.csv", index_col="row")
    model = gb.fit(cross_coupled(150), kernel="rbf(u)+linear(y)", lag=1)
    run = model.simulate(test.u[5:], past=test[:5], seed=2)
    assert (code, table.index[0]) == (0, 5)
    assert out.startswith(str(run.score(test[5:])))
    np.testing.assert_allclose(table[["level", "flow"]], run.mean, atol=1e-8)
    np.testing.assert_allclose(table[["level_low", "flow_low"]], run.interval(0.9)[0], atol=1e-6)
    assert gpbeh("simulate m.npz test.csv -o ahead.csv --steps 3 --paths 0")[0] == 0
    np.testing.assert_allclose(
        pd.read_csv("ahead.csv", index_col="row"), model.predict(test, 3).mean, atol=1e-8
    )


def test_future_outputs_may_be_absent(gpbeh):
    gpbeh("fit train.csv --u pump,valve --y level --lag 1 -o dynamic.npz")
    gpbeh("fit train.csv --u pump,valve --y level --lag 0 -o static.npz")
    plan = pd.read_csv("test.csv")
    plan.loc[1:, "level"] = np.nan
    plan.to_csv("plan.csv", index=False)
    plan[["valve", "pump"]].to_csv("inputs.csv", index=False)
    for model, file in (("dynamic.npz", "plan.csv"), ("static.npz", "inputs.csv")):
        assert (
            gpbeh(f"simulate {model} {file} -o a.csv")[0]
            == gpbeh(f"simulate {model} test.csv -o b.csv")[0]
            == 0
        )
        pd.testing.assert_frame_equal(pd.read_csv("a.csv"), pd.read_csv("b.csv"))


def test_names_stay_text(gpbeh):
    data, name = saturating(60), r"=1+$\oops$"
    pd.DataFrame(data.signals, columns=["a,b", name]).to_csv("odd.csv", index=False)
    assert gpbeh(r"fit odd.csv --u a\,b --lag 1 -o m.npz --y", name)[0] == 0
    assert gpbeh("simulate m.npz odd.csv -o run.csv --plot run.png")[0] == 0
    assert pd.read_csv("run.csv").columns[1] == "'" + name


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit train.csv --u pmup --y level -o out", "no column 'pmup'; the columns are"),
        ("fit train.csv --u pump --y level --kernel rfb(u) -o out", "is none of"),
        ("fit train.csv --u pump --y level --lag 200 -o out", "too few rows"),
        ("fit train.csv --u pump --y level -o train.csv", "would be overwritten"),
        ("fit train.csv --u pump --y level -o test.csv", "is not a model, so it is kept"),
        ("fit train.csv --u pump --y level -o data.npz", "is not a model, so it is kept"),
        ("simulate m.npz test.csv -o run.xlsx", "end its name in .csv"),
        ("fit train.csv --u pump --y level -o no/out", "does not exist"),
        ("simulate test.csv test.csv -o out", "not a whole gpbeh model file"),
        ("simulate m.npz test.csv --past 1 -o out", "after 2 row"),
        ("simulate m.npz test.csv --u pump,valve -o out", "--u names 2"),
        ("simulate m.npz test.csv -o out --plot run.txt", "end its name in .png"),
    ],
)
def test_errors_are_one_line_and_write_nothing(gpbeh, tmp_path, line, message):
    gpbeh("fit train.csv --u pump --y level --kernel linear --lag 2 -o m.npz")
    np.savez("data.npz", pump=[1.0, 2.0])
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    code, _, err = gpbeh(line)
    assert (code, err.count("\n")) == (1, 1)
    assert message in err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_identify_equals_the_library_and_its_system_simulates(gpbeh):
    code, out, _ = gpbeh("identify train.csv --u pump,valve --y level,flow --lag 3 -o s.npz --plot s.png")
    expected = gb.identify(cross_coupled(150), lag=3)
    assert (code, gb.load("s.npz").order) == (0, 2)
    assert out.splitlines()[:3] == repr(expected).splitlines()[:3]
    assert matplotlib.image.imread("s.png").std() > 0.05
    assert float(re.search(r"fit (\S+)%", gpbeh("simulate s.npz test.csv --past 5")[1])[1]) > 90


@pytest.mark.parametrize(
    ("line", "key"),
    [
        ("fit train.csv --u pump,valve --y level --lag 1 -o n.npz", "model"),
        ("identify train.csv --u pump,valve --y level --kernel linear", "poles"),
        ("compare train.csv --u pump --y level --kernel linear --lags 1", "table"),
        ("simulate m.npz test.csv --paths 0", "scores"),
        ("explain m.npz train.csv", "shares"),
        ("design m.npz --samples 9 --limit pump 0 1 --rate pump 0.1 -o next.csv", "samples"),
    ],
)
def test_every_command_prints_json(gpbeh, line, key):
    gpbeh("fit train.csv --u pump,valve --y level --kernel linear --lag 1 -o m.npz")
    code, out, _ = gpbeh(line, "--json")
    assert code == 0 and json.loads(out, parse_constant=pytest.fail)[key]


def test_from_experiments_side_by_side_to_a_report(gpbeh, tmp_path):
    train, test = saturating(150), saturating(150, seed=1)
    columns = {"uEst": train.u, "uVal": test.u, "yEst": train.y, "yVal": test.y}
    pd.DataFrame({name: each[:, 0] for name, each in columns.items()}).to_excel("both.xlsx", index=False)
    gpbeh("fit both.xlsx --u uEst --y yEst --lag 1 -o m.npz")
    code, out, _ = gpbeh("report m.npz both.xlsx --u uVal --y yVal --train both.xlsx --json")
    expected = gb.validate(gb.load("m.npz"), test, train=train).table
    assert code == 0 and "<h2>Scores" in (tmp_path / "report.html").read_text("utf-8")
    pd.testing.assert_frame_equal(pd.DataFrame(json.loads(out)["scores"]), expected, rtol=1e-5)


def test_remedies_are_worded_as_options(gpbeh, tmp_path):
    (tmp_path / "odd.csv").write_text("time,a,b\n0,1,2\n1,2,3\n2.4,1,1\n3.4,0,1\n")
    code, _, err = gpbeh("fit odd.csv --u a --y b -o m.npz")
    assert code == 1 and "give --resample to interpolate, or --no-time" in err
    assert gpbeh("fit odd.csv --effrot quick")[::2][1].count("\n") == 1


@pytest.mark.skipif(sys.platform == "win32", reason="it signals a process group")
@pytest.mark.parametrize("command", ["fit", "compare"])
def test_ctrl_c_leaves_no_file_and_no_process(command, tmp_path):
    data = gb.examples.two_tanks(1500)
    pd.DataFrame(data.signals, columns=data.names).to_csv(tmp_path / "log.csv", index=False)
    line = [sys.executable, "-m", "gpbeh", command, "log.csv", "--u", "pump", "--y", "level", "-o", "m.npz"]
    process = psutil.Popen(
        line,
        cwd=tmp_path,
        env=os.environ | {"OMP_NUM_THREADS": "2"},
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while process.poll() is None and sum(process.cpu_times()[:2]) < 6:
        time.sleep(0.1)
    children = process.children(recursive=True)
    os.killpg(process.pid, signal.SIGINT)
    errors = process.communicate(timeout=120)[1]
    assert process.returncode == 130 and "Traceback" not in errors
    left = psutil.wait_procs(children, timeout=3)[1]
    assert all(each.status() == psutil.STATUS_ZOMBIE for each in left)
    assert [path.name for path in tmp_path.iterdir()] == ["log.csv"]


def test_a_missing_dask_names_its_install_command(gpbeh, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    code, _, err = gpbeh("fit train.csv --u pump --y level --scheduler tcp://127.0.0.1:1 -o m.npz")
    assert code == 1 and "pip install 'dask[distributed]'" in err
