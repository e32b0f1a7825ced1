import numpy as np
import pytest
from reference import cross_coupled

import gpbeh as gb
from gpbeh.dynamics import rollout, vector_math
from gpbeh.dynamics.rollout import compiled_roll_out, torch_roll_out
from gpbeh.kernels import (
    RBF,
    Constant,
    Coregional,
    Decay,
    Hammerstein,
    Linear,
    Matern,
    PerOutput,
    Polynomial,
    Volterra,
)

KERNELS = [
    Linear(),
    RBF() + Linear("y") + Constant(),
    *(Matern(nu=nu) for nu in (0.5, 1.5, 2.5)),
    Polynomial("u", degree=3) + Polynomial("y", degree=1),
    Volterra("u") + Volterra("level", degree=2),
    Decay(Hammerstein()) + Linear(),
    RBF("u") * Matern("y") * Linear("pump") + Linear(),
    PerOutput(RBF(), Linear()),
    Coregional(RBF()) + Coregional(Linear()),
]


@pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: repr(kernel)[:30])
def test_the_two_roll_outs_agree(kernel, monkeypatch):
    monkeypatch.setattr(rollout, "_RECORDED_STEPS", 2)  # with --device cuda, a graph is replayed
    model = gb.fit(cross_coupled(70), kernel=kernel, lag=gb.Lags(u=[1, 1], y=[2, [1]], delay=[1, 0]))
    signals, random = model.channels.scaled(cross_coupled(40, seed=1).signals), np.random.default_rng(0)
    (form, mean), starts = model._dynamics, np.array([2, 5, 20])
    steps = 7 if getattr(kernel, "nu", 1) < 1 else 15  # draws this rough amplify rounding at every step
    for g in (mean, model._draw(4, signals, random)):
        noise = 0.01 * random.standard_normal((len(g.offset), 40, 2))
        job = (
            form,
            g,
            next(model._states(signals, starts, 0, random)),
            starts,
            signals[:, :2],
            noise,
            steps,
            6,
        )
        np.testing.assert_allclose(compiled_roll_out(*job), torch_roll_out(*job), rtol=0, atol=1e-7)


def test_the_vector_functions_are_accurate():
    x = np.random.default_rng(0).uniform(-1, 1, 3000) * np.repeat([1, 30, 300], 1000)
    np.testing.assert_allclose([vector_math.exp(each) for each in x], np.exp(x), rtol=1e-15)
    assert (np.abs([vector_math.cos(each) for each in x] - np.cos(x)) <= 2e-15 * (1 + np.abs(x))).all()
    assert 0 < vector_math.exp(-1e200) < 1e-100
