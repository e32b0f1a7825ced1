import matplotlib.pyplot as plt
import numpy as np
import pytest

import gpbeh as gb

plt.switch_backend("agg")


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help="where every verb runs unless a test says otherwise")


def pytest_configure(config):
    for verb in (getattr(gb, name) for name in gb.__all__):
        if "device" in (getattr(verb, "__kwdefaults__", None) or {}):
            verb.__kwdefaults__["device"] = config.getoption("--device")


@pytest.fixture(autouse=True)
def no_open_figures():
    """pyplot's list of figures is global, so what one test left open would show in the next."""
    plt.close("all")


@pytest.fixture
def damaged(tmp_path):
    """Return a function that saves a model with the first row of one entry missing, and gives the path."""

    def save(model, name):
        gb.save(model, path := tmp_path / "damaged.npz")
        arrays = dict(np.load(path))
        np.savez(path, **arrays | {name: arrays[name][1:]})
        return path

    return save
