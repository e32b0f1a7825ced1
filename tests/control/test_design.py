import numpy as np
import pytest
from loops import RIGS
from numpy.testing import assert_allclose
from predictive import training

import gpbeh as gb

pytestmark = pytest.mark.filterwarnings("ignore::gpbeh.ExtrapolationWarning")

RIG = RIGS["Hammerstein"]


def test_a_designed_input_shrinks_the_variance_more_than_random_ones():
    model, test = gb.fit(training(RIG, 50, 50), lag=2), training(RIG, 51, 500)
    random = np.random.default_rng(0)
    inputs = [gb.design(model, 60, u_bounds=RIG.bounds), *(RIG.steps(60, random) for _ in range(5))]
    designed, *others = (model.update(RIG.measured(u, random)).covariance(test).mean() for u in inputs)
    assert designed < np.median(others)


@pytest.mark.parametrize("fit", [gb.identify, lambda data: gb.fit(data, order=2, effort="quick")])
def test_a_design_keeps_its_limits(fit):
    model, limits = (
        fit(training(RIG, 50, 300)),
        {"u_bounds": (-1.5, 1.8), "rate": 1.0, "y_bounds": (None, 1.5)},
    )
    u = gb.design(model, 80, **limits)
    assert u.shape == (80, 1) and u.min() >= -1.5 and u.max() <= 1.8 and np.ptp(u) > 1
    assert np.abs(np.diff(u[:, 0], prepend=0.15)).max() <= 1.0
    assert RIG.run(RIG.start, np.append(np.full(50, 0.15), u))[0].max() < 1.55
    np.testing.assert_array_equal(u, gb.design(model, 80, **limits))


def test_a_prbs_has_a_flat_spectrum_and_holds_its_bits():
    assert_allclose(np.abs(np.fft.rfft(gb.signals.prbs(255)[:, 0]))[1:], 16)
    u = gb.signals.prbs(1000, low=[0, 2], high=[1, 5], hold=4, channels=2, seed=1)
    assert set(u[:, 1]) == {2, 5} and (u[::4] == u[3::4]).all() and abs(np.corrcoef(u.T)[0, 1]) < 0.15


def test_a_multisine_fills_its_band_evenly():
    u = gb.signals.multisine(200, low=1, high=3, band=(0.1, 0.3), channels=2)
    sizes = np.abs(np.fft.rfft(u - u.mean(axis=0), axis=0))
    for size, lines in zip(sizes.T, (np.arange(10, 31, 2), np.arange(11, 31, 2)), strict=True):
        assert_allclose(size / size.max(), np.isin(np.arange(101), lines), atol=1e-12)
    assert (u.min(), u.max()) == (1, 3)


def test_a_chirp_sweeps_its_band():
    crossings = np.diff(np.sign(gb.signals.chirp(10_000, band=(0.1, 0.4))[:, 0])) != 0
    assert_allclose(crossings.reshape(11, -1).mean(axis=1)[[0, 5, 10]], [0.107, 0.2, 0.376], atol=0.004)
    with pytest.raises(ValueError, match="Nyquist"):
        gb.signals.chirp(100, band=(1, 50))
