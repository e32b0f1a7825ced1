"""Seeded properties over random plants, and over mangled kernels, tables and model files."""

import io
import json
import warnings
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gpbeh as gb

pytestmark = pytest.mark.filterwarnings("ignore::gpbeh.ExtrapolationWarning")

KERNELS = [
    "rbf",
    "matern(nu=1.5)+linear(y)",
    "polynomial(u, degree=2)+linear(y)",
    "hammerstein+linear(y)",
    "coregional(rbf)",
]
VERBS = {
    "one-step": lambda data: gb.fit(data, lag=1),
    "state space": lambda data: gb.fit(data, order=2, projection=0, effort="quick"),
    "automatic": lambda data: gb.fit(data, effort="quick"),
    "subspace": lambda data: gb.identify(data, lag=3),
}
MODEL_FILES = sorted((Path(__file__).parent / "models").glob("*/[A-Z]*.npz"))


def plant(seed, *lengths):
    """Return experiments on a random stable plant with up to two inputs and outputs."""
    random = np.random.default_rng(seed)
    inputs, outputs = random.integers(1, 3, 2)
    gains, poles, records = random.uniform(0.5, 1.5, (inputs, outputs)), random.uniform(0.3, 0.8, outputs), []
    for rows in lengths:
        u, y = random.uniform(-1, 1, (rows, inputs)), np.zeros((rows, outputs))
        for t in range(1, rows):
            y[t] = poles * y[t - 1] + np.tanh(2 * u[t - 1]) @ gains
        records.append(gb.Record(u, y + 0.05 * random.standard_normal(y.shape)))
    return records


def outcome(model, test):
    return model.simulate(test.u[5:], past=test[:5], paths=0).mean, model.predict(test, start=5).std


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("verb", VERBS)
def test_units_offsets_and_the_order_of_experiments_do_not_matter(verb, seed):
    *train, test = plant(seed, 60, 90, 40, 20)
    random, inputs = np.random.default_rng(seed), test.u.shape[1]
    scale = 10 ** random.uniform(-6, 6, len(test.names))
    offset = scale * random.uniform(-100, 100, len(scale))

    def converted(data):
        return gb.Record(*np.hsplit(data.signals * scale + offset, [inputs]))

    mean, std = outcome(VERBS[verb](train), test)
    other, its_std = outcome(VERBS[verb]([converted(each) for each in train[::-1]]), converted(test))
    assert_allclose((other - offset[inputs:]) / scale[inputs:], mean, atol=1e-3)
    assert_allclose(
        its_std / scale[inputs:], std, rtol=0.1 if verb == "automatic" else 1e-2
    )  # its band is drawn


@pytest.mark.parametrize("seed", range(10))
def test_sigma_is_positive_semi_definite_shrinks_with_data_and_survives_saving(seed, tmp_path):
    first, *more, test = plant(seed, 25, 8, 15, 12)
    if seed < len(KERNELS):
        model = gb.fit(first, kernel=KERNELS[seed], lag=1)
    else:
        model = gb.interpolate(first[:6], kernel=KERNELS[seed % 2], lag=1)
    before = model.joint_covariance(test)
    for data in more:
        after = (model := model.update(data)).joint_covariance(test)
        assert min(np.linalg.eigvalsh(each).min() for each in (after, before - after)) > -1e-7 * before.max()
        assert np.trace(after) < np.trace(before)
        before = after
    gb.save(model, tmp_path / "model.npz")
    assert_allclose(outcome(gb.load(tmp_path / "model.npz"), test), outcome(model, test), atol=1e-6)


def mangled(text, random, alphabet):
    letters = list(str(text))
    for _ in range(random.integers(1, 4)):
        at = random.integers(len(letters) + 1)
        letters[at : at + random.integers(3)] = random.choice(list(alphabet), random.integers(3))
    return "".join(letters)


def refusals(calls):
    """Return how many calls raise a ValueError of one line. The rest must succeed."""
    count = 0
    for call in calls:
        try:
            with warnings.catch_warnings(action="ignore"):
                call()
        except ValueError as error:
            assert str(error) and "\n" not in str(error)
            count += 1
    return count


def test_mangled_kernels_give_clear_errors():
    random, (data,) = np.random.default_rng(0), plant(0, 6)
    texts = [*KERNELS, "rbf(u, lengthscale=[1, 2], variance=2.5)*volterra(degree=2)", "decay(rbf(ard=false))"]
    texts = [mangled(random.choice(texts), random, "()[]+*,=.-_ 019eux'\"\\\n\0é") for _ in range(1500)]
    assert (
        1000 < refusals(lambda text=text: gb.interpolate(data, kernel=text, lag=1) for text in texts) < 1500
    )


def test_mangled_tables_give_clear_errors(tmp_path):
    random, path = np.random.default_rng(0), tmp_path / "log.csv"
    table = pd.DataFrame({"pump": np.arange(8) / 4, "level": np.arange(8.0) ** 2})
    clocks = [np.arange(8) / 10, pd.date_range("2024-01-13", periods=8, freq="h")]
    texts = [table.set_index(clock).to_csv(index_label="time") for clock in clocks]
    texts += [table.to_csv(sep=";", decimal=","), table.to_csv(index=False)]

    def read():
        path.write_text(mangled(random.choice(texts), random, ',;.:/-e09 \t\n"#a\0'), "utf-8")
        gb.read(path, u="pump", y="level", resample=bool(random.random() < 0.2))

    assert 1000 < refusals([read] * 2000) < 2000


def places(value):
    """Yield each container inside a header, with each of its keys."""
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else []:
        yield value, key
        yield from places(value[key])


@pytest.mark.parametrize("file", MODEL_FILES, ids=lambda file: file.stem)
def test_mangled_model_files_give_clear_errors(file, tmp_path):
    random, whole, path = np.random.default_rng(0), dict(np.load(file)), tmp_path / "model.npz"
    test = gb.Record(*np.random.default_rng(1).uniform(-1, 1, (2, 20, 2)))

    def load():
        arrays, header = dict(whole), json.loads(whole["header"].tobytes())
        if random.random() < 0.5:
            container, key = (found := list(places(header)))[random.integers(len(found))]
            container[key] = [None, -1, 0, 3, 10**12, "x", [], {}][random.integers(8)]
            arrays["header"] = np.frombuffer(json.dumps(header).encode(), np.uint8)
        else:
            old = arrays[name := random.choice(list(arrays))]
            changes = old[1:], old[..., 1:], old.ravel(), old[None], old.astype(str), old.astype(np.float32)
            arrays[name] = changes[random.integers(len(changes))]
        np.savez(path, **arrays)
        gb.load(path).predict(test, 2, paths=2)

    assert refusals([load] * 100) > 40


def test_a_file_that_claims_a_huge_array_or_holds_a_pickle_is_refused(tmp_path):
    class Touch:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    np.savez(tmp_path / "pickle.npz", **dict(np.load(MODEL_FILES[0])) | {"weights": np.array([Touch()])})
    claim = io.BytesIO()
    np.lib.format.write_array_header_1_0(claim, {"descr": "<f8", "fortran_order": False, "shape": (10**12,)})
    with zipfile.ZipFile(tmp_path / "huge.npz", "w") as archive:
        archive.writestr("header.npy", claim.getvalue())
    np.savez_compressed(tmp_path / "bomb.npz", header=np.zeros(10**7, np.uint8))
    for name in ("pickle", "huge", "bomb"):
        with pytest.raises(ValueError, match="not a whole gpbeh model"):
            gb.load(tmp_path / f"{name}.npz")
    assert not (tmp_path / "ran").exists()
