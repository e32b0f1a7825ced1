import json
import subprocess
import sys

import gpytorch
import numpy as np
import pyro.distributions as dist
import pytest
import torch
from reference import cross_coupled, first_order, hammerstein

import gpbeh as gb
from gpbeh.kernels import (
    RBF,
    Coregional,
    Custom,
    Decay,
    Features,
    Hammerstein,
    Linear,
    Polynomial,
    RankOne,
    Volterra,
)

pytestmark = pytest.mark.filterwarnings("ignore::gpbeh.ExtrapolationWarning")

MODELS = {
    "per output": lambda: gb.fit(cross_coupled(80), lag=1),
    "coupled": lambda: gb.fit(
        cross_coupled(60), kernel=Coregional(RBF(variance=dist.Gamma(2.0, 2.0))), lag=1
    ),
    "equal noises": lambda: gb.fit(cross_coupled(60), kernel=RBF(), lag=1, noise=[0.1, 0.1]),
    "lagged": lambda: gb.fit(
        cross_coupled(60), kernel=Decay(Hammerstein()) + Volterra("y", weights=[np.inf, 1]), lag=2
    ),
    "low rank": lambda: gb.fit(cross_coupled(3200), kernel=Polynomial(), lag=1),
    "interpolant": lambda: gb.interpolate(cross_coupled(30), kernel=RBF(), lag=1).update(
        cross_coupled(9, seed=5)[2:]
    ),
}


def outcome(model, test):
    run, one = model.simulate(test.u[2:], past=test[:2], paths=5, seed=3), model.predict(test)
    return np.concatenate([each.ravel() for each in (run.mean, run.paths, one.mean, one.covariance)])


@pytest.fixture
def saved(tmp_path):
    path = tmp_path / "model.npz"
    gb.save(gb.fit(hammerstein(40, noise=0.1), lag=2), path)
    return path


@pytest.mark.parametrize("kind", MODELS)
def test_a_model_comes_back_whole(kind, tmp_path):
    model, test = MODELS[kind](), cross_coupled(20, seed=1)
    gb.save(model, tmp_path / "plant")
    loaded = gb.load(tmp_path / "plant")
    assert (type(loaded), str(loaded), loaded.dt) == (type(model), str(model), model.dt)
    np.testing.assert_allclose(outcome(loaded, test), outcome(model, test), atol=1e-7)
    np.testing.assert_allclose(
        loaded.update(test[3:]).predict(test).mean, model.update(test[3:]).predict(test).mean, atol=1e-7
    )


def test_a_new_process_gives_the_same_draws(tmp_path):
    data = first_order(300, sensor=0.2)
    model = gb.fit(gb.Record(data.u, data.y, dt=2e-6, u_names="Δp", y_names="flow rate"), lag=1)
    gb.save(model, tmp_path / "model.npz")
    script = (
        "import gpbeh as gb, json; m = gb.load('model.npz');"
        "run = m.simulate([1, 0, -1], past=gb.Record([0.5], [1]), seed=4);"
        "print(json.dumps([m.u_names, m.y_names, m.dt, run.paths.tolist()]))"
    )
    *names, dt, paths = json.loads(subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path))
    assert (names, dt) == ([["Δp"], ["flow rate"]], 2e-6)
    np.testing.assert_allclose(
        paths, model.simulate([1, 0, -1], past=gb.Record([0.5], [1]), seed=4).paths, atol=1e-7
    )


def test_a_user_s_kernel_is_stored_by_its_parameters(tmp_path):
    def own():
        return gpytorch.kernels.ScaleKernel(gpytorch.kernels.MaternKernel(ard_num_dims=2))

    maps = [lambda z: z**2, lambda z: z**3]
    kernel = Custom(own(), "pump") + Features(maps[0], "valve") + RankOne(maps[1], "y") + Linear()
    model, test, path = (
        gb.fit(cross_coupled(60), kernel=kernel, lag=1),
        cross_coupled(12, seed=1),
        tmp_path / "m.npz",
    )
    gb.save(model, path)
    for code in ([own(), *maps], {"ScaleKernel": own(), "<lambda>": maps[0], "<lambda>#3": maps[1]}):
        np.testing.assert_allclose(outcome(gb.load(path, code=code), test), outcome(model, test), atol=1e-6)
    with pytest.raises(ValueError, match=r"code for \['ScaleKernel', '<lambda>', '<lambda>#3'\] is missing"):
        gb.load(path)
    with pytest.raises(ValueError, match="not what it was fitted with"):
        gb.load(path, code=[gpytorch.kernels.ScaleKernel(gpytorch.kernels.RBFKernel(ard_num_dims=2)), *maps])
    with pytest.raises(ValueError, match="not what it was fitted with"):
        gb.load(path, code=[own(), maps[0], torch.sin])


def test_truncated_and_altered_files_are_refused(saved):
    whole = saved.read_bytes()
    at = whole.index(b"factor0.centres") + 400
    for content in (
        *(whole[:size] for size in (0, 3, 200, len(whole) // 2, len(whole) - 5)),
        whole[:at] + b"!!" + whole[at + 2 :],
        b"u,y\n1,2\n",
    ):
        saved.write_bytes(content)
        with pytest.raises(ValueError, match="not a whole gpbeh model file"):
            gb.load(saved)


@pytest.mark.parametrize(
    ("header", "arrays", "message"),
    [
        ({"version": 99}, {}, "format version 99"),
        ({"kernel": {"kind": "eval"}}, {}, "damaged"),
        ({}, {"factor0.targets": np.zeros((3, 1))}, "damaged"),
        ({}, {"noise": np.array([np.nan])}, "damaged"),
        ({}, {"noise": np.array([{}])}, "not a whole gpbeh model file"),
    ],
)
def test_inconsistent_files_are_refused(saved, header, arrays, message):
    with np.load(saved) as content:
        parts = dict(content) | arrays
    parts["header"] = np.frombuffer(
        json.dumps(json.loads(parts["header"].tobytes()) | header).encode(), np.uint8
    )
    np.savez(saved, **parts)
    with pytest.raises(ValueError, match=message):
        gb.load(saved)


def test_an_interrupted_save_leaves_the_old_file_alone(saved, monkeypatch):
    def interrupted(stream, **arrays):
        stream.write(b"half")
        raise KeyboardInterrupt

    before, model = saved.read_bytes(), gb.load(saved)
    monkeypatch.setattr(np, "savez", interrupted)
    with pytest.raises(KeyboardInterrupt):
        gb.save(model, saved)
    assert (list(saved.parent.iterdir()), saved.read_bytes()) == ([saved], before)
    with pytest.raises(ValueError, match="does not exist"):
        gb.save(model, saved.parent / "missing" / "model.npz")
