import matplotlib
import numpy as np
import pytest

import gpbeh as gb

matplotlib.use("agg")


@pytest.fixture
def damaged(tmp_path):
    """Return a function that saves a model with the first row of one entry missing, and gives the path."""

    def save(model, name):
        gb.save(model, path := tmp_path / "damaged.npz")
        arrays = dict(np.load(path))
        np.savez(path, **arrays | {name: arrays[name][1:]})
        return path

    return save
