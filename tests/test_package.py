"""Properties of the package as a whole."""

import ast
import io
import subprocess
import sys
from pathlib import Path

import gpytorch
import numpy as np
import pytest
import torch
from reference import cross_coupled, hammerstein
from state_space import Plant, cubic

import gpbeh as gb
from gpbeh import progress
from gpbeh.kernels import RBF, Coregional, Decay, Hammerstein, Linear, Matern, Polynomial, RankOne, Volterra

ROOT = Path(__file__).parent.parent
LAYERS = [
    "errors",
    "files",
    "memory",
    "progress",
    "tensors",
    "executors",
    "data",
    "kernels",
    "core",
    "dynamics",
    "methods",
    "bayes",
    "control",
    "report",
    "archive",
    "cli",
]


def test_importing_is_light():
    script = "import sys, gpbeh, gpbeh.cli; gpbeh.Record([1], [2]); "
    script += "print({'torch', 'numba', 'pandas', 'matplotlib'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


COMPILING = """
import gpbeh as gb
from numba.core import event
with event.install_recorder("numba:compile") as compiled:
    data = gb.examples.valve(150)
    for model in (gb.fit(data, lag=1), gb.fit(data, order=1, effort="quick"), gb.identify(data)):
        model.update(data).predict(data, 2, paths=2), model.stepper(data).predict(data.u[0])
print(len(compiled.buffer))
"""


def test_a_second_run_compiles_nothing():
    runs = [subprocess.check_output([sys.executable, "-W", "ignore", "-c", COMPILING]) for _ in range(2)]
    assert int(runs[1]) == 0


def test_every_public_name_is_documented():
    assert all(getattr(gb, name).__doc__ for name in gb.__all__)


def test_each_layer_imports_only_from_those_before_it():
    for file in (ROOT / "gpbeh").rglob("[a-z]*.py"):
        parts = file.relative_to(ROOT / "gpbeh").with_suffix("").parts
        for node in ast.walk(ast.parse(file.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.level == len(parts) and node.module:
                assert LAYERS.index(node.module.split(".")[0]) < LAYERS.index(parts[0]), (
                    f"{file}: {node.module}"
                )


def test_a_missing_extra_names_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "control", None)
    with pytest.raises(ImportError, match="pip install control"):
        gb.to_control(gb.fit(hammerstein(30, noise=0.1), lag=1))


@pytest.mark.filterwarnings("ignore::gpbeh.ExtrapolationWarning", "ignore::gpbeh.SamplingWarning")
def test_no_tensor_is_made_on_the_default_device(tmp_path, monkeypatch):
    """With `meta` as the default, any tensor that ignored `device=` would have no values."""
    own, data = gpytorch.kernels.RQKernel(), cross_coupled(50)
    rich = (
        Coregional(Matern()) + Decay(Hammerstein()) + Volterra("y", degree=2) + RankOne(torch.sin, "y") + own
    )

    def results():
        exact = gb.interpolate(hammerstein(40), kernel=Polynomial("u") + Linear("y"), lag=2).update(
            hammerstein(9, seed=1)
        )
        found = [exact.error_bound(hammerstein(9), 5.0), *exact.volterra(2)]
        for model in (
            gb.fit(data, objective="one-step"),
            gb.fit(data, kernel=rich, lag=1),
            gb.fit(cross_coupled(3100), kernel=Polynomial(), lag=1),
        ):
            gb.save(model.update(data[:20]), tmp_path / "model.npz")
            model = gb.load(tmp_path / "model.npz", code=[torch.sin, own], device="cpu")
            found += [
                model.predict(data, 2, paths=3).paths,
                model.predict(data).std,
                model.error_identity(data).norm_increase,
            ]
            found.append(model.stepper(data).predict(data.u[0]).std)
            found.append(model.distribution(data[:12]).mean.cpu().numpy())
        for kernel in (None, Linear()):
            gb.save(
                gb.identify(Plant().record(13_000, snr=20)[0], kernel=kernel, lag=5), tmp_path / "model.npz"
            )
            system, test = gb.load(tmp_path / "model.npz"), Plant().record(30, 1, 20)[0]
            found += [
                system.predict(test, 2, paths=3).paths,
                system.predict(test).std,
                system.membership(test).tolerance,
                system.update(test).stepper(test).predict(test.u[0]).std,
            ]
        gb.save(gb.fit(hammerstein(90, noise=0.1), effort="quick"), tmp_path / "model.npz")
        found.append(gb.load(tmp_path / "model.npz").predict(hammerstein(20), 2, paths=3).paths)
        with monkeypatch.context() as patch:
            patch.setattr("gpbeh.core.factorise.DENSE_SITES", 10)
            found.append(gb.fit(data, kernel=RBF(), lag=1, exact=True).predict(data).mean)
        ranking = gb.compare(hammerstein(30, noise=0.1), kernels=[Linear(), RBF(ard=False)], lags=[1])
        draws = gb.sample(hammerstein(30, noise=0.1), kernel=Linear(), lag=1, chains=1, draws=3, warmup=3)
        found += [ranking.average().predict(hammerstein(9), 2, paths=3).paths, draws.log_likelihood()]
        linear = gb.fit(data, kernel=Polynomial("u") + Linear("y"), lag=1)
        for model, method in ((linear, "additive"), (linear, "published"), (gb.fit(data, lag=1), "additive")):
            found.append(gb.decompose(model, data, method=method, pairs=True).contributions["pump"])
        lemma, test = (
            gb.behaviour(Plant(cubic).record(99)[0], kernel=Polynomial(degree=3), lag=4),
            Plant(cubic).record(8)[0],
        )
        found += [lemma.projection, lemma.predict(test.u[4:], test[:4]), lemma.membership(test).distance]
        return np.concatenate([each.ravel() for each in found])

    expected = results()
    with torch.device("meta"):
        np.testing.assert_allclose(results(), expected, atol=1e-6)


@pytest.mark.parametrize(("terminal", "shown"), [(True, True), (False, False)])
def test_progress_shows_only_on_a_terminal(terminal, shown, monkeypatch):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setitem(sys.modules, "ipykernel", sys)  # to have imported it is not to be in a notebook
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    gb.fit(hammerstein(40, noise=0.1), kernel=RBF(), lag=1)
    assert ("fitting" in stream.getvalue()) == shown
