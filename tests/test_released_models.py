"""Files that a release wrote must open in every later one, and give the same. Never write them again."""

from pathlib import Path

import numpy as np
import pytest

import gpbeh as gb

FOLDER = Path(__file__).parent / "models"
EXPECTED = dict(np.load(FOLDER / "format-1" / "expected.npz"))
KINDS = [
    "Narx-exact",
    "Narx-coupled",
    "Narx-low-rank",
    "Narx-solved",
    "Interpolant",
    "Mixture",
    "System",
    "Ensemble",
]


@pytest.mark.filterwarnings("ignore::gpbeh.ExtrapolationWarning")
@pytest.mark.parametrize("kind", KINDS)
def test_format_1_opens_whole(kind):
    model, test = gb.load(FOLDER / "format-1" / f"{kind}.npz"), gb.Record(EXPECTED["u"], EXPECTED["y"])
    assert type(model).__name__ == kind.partition("-")[0]
    assert (model.u_names, model.y_names, model.dt) == (("pump", "valve"), ("level", "flow"), 0.5)
    run = model.simulate(test.u[10:], past=test[:10], paths=2000)
    np.testing.assert_allclose(run.mean, EXPECTED[f"{kind}.run"], atol=1e-6)
    np.testing.assert_allclose(run.std, EXPECTED[f"{kind}.std"], rtol=0.2)
    np.testing.assert_allclose(
        model.predict(test, start=10, paths=0).mean, EXPECTED[f"{kind}.step"], atol=1e-6
    )
