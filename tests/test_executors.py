"""Work on executors gives what a local run gives."""

import os
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pytest
from reference import first_order, saturating

import gpbeh as gb

pytestmark = pytest.mark.filterwarnings("ignore::gpbeh.SamplingWarning")


class Counting(ThreadPoolExecutor):
    tasks = 0

    def submit(self, *arguments):
        self.tasks += 1
        return super().submit(*arguments)


def chains(executor=None):
    return gb.sample(saturating(40), kernel="linear", lag=1, draws=15, warmup=10, executor=executor).points


def shards(executor=None):
    data = first_order(120_000, process=0.1)
    return gb.fit(data, kernel="linear", lag=1, executor=executor).predict(data[:50]).std


def candidates(executor=None):
    data = saturating(120)
    return gb.fit(data, effort="quick", executor=executor).predict(data, paths=0).mean


@pytest.mark.parametrize(("job", "least"), [(chains, 2), (shards, 3), (candidates, 100)])
def test_threads_give_the_local_result(job, least):
    with Counting(2) as executor:
        np.testing.assert_allclose(job(executor), job(), rtol=1e-9)
    assert executor.tasks >= least


def test_processes_give_the_local_result():
    with ProcessPoolExecutor(1, get_context("spawn")) as executor:
        np.testing.assert_array_equal(chains(executor), chains())


def test_tasks_that_an_executor_refuses_run_here():
    with ThreadPoolExecutor(1) as executor:
        pass
    with pytest.warns(
        UserWarning, match=r"RuntimeError \(.* after shutdown\), so such tasks ran in this process"
    ):
        np.testing.assert_array_equal(chains(executor), chains())
    with pytest.raises(ValueError, match="get_executor"):
        chains("tcp://127.0.0.1:8786")


CLUSTER = """
import threading, time, warnings
import numpy as np, pandas as pd, psutil, gpbeh as gb
from distributed import Client, LocalCluster
from gpbeh.cli import gpbeh
from test_executors import candidates, chains, saturating, shards

def kill_a_busy_worker():
    while not (busy := [address for address, tasks in client.processing().items() if tasks]):
        time.sleep(0.02)
    time.sleep(0.3)
    psutil.Process(pids[busy[0]]).kill()
    killed.append(busy[0])

if __name__ == "__main__":
    warnings.filterwarnings("error", "the executor failed")
    data, killed = saturating(60), []
    options = {"kernels": ["linear", "rbf(ard=false)"], "lags": [1, 2]}
    local = gb.compare(data, **options).table
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, **loopback) as cluster, Client(cluster) as client:
        pids = client.run(lambda: psutil.Process().pid)
        threading.Thread(target=kill_a_busy_worker, daemon=True).start()
        remote = gb.compare(data, **options, executor=client.get_executor()).table
        pd.testing.assert_frame_equal(remote, local)
        assert killed
        np.testing.assert_array_equal(chains(client.get_executor()), chains())
        for job in (shards, candidates):
            np.testing.assert_allclose(job(client.get_executor()), job(), rtol=1e-9)
        pd.DataFrame(data.signals, columns=data.names).to_csv("data.csv", index=False)
        line = "compare data.csv --u 0 --y 1 --kernel linear --kernel rbf(ard=false) --lags 1,2 --table t.csv"
        gpbeh([*line.split(), "--scheduler", cluster.scheduler_address], standalone_mode=False)
    np.testing.assert_allclose(pd.read_csv("t.csv")["log_evidence"], local["log_evidence"], atol=1e-5)
"""


def test_a_dask_cluster_that_loses_a_worker(tmp_path):
    (script := tmp_path / "cluster.py").write_text(CLUSTER)
    paths = os.environ | {"PYTHONPATH": str(Path(__file__).parent)}
    done = subprocess.run([sys.executable, script], cwd=tmp_path, env=paths, capture_output=True, timeout=600)
    assert done.returncode == 0, done.stderr.decode()
