import numpy as np
from scipy.signal import lfilter

from gpbeh.dynamics.loop.loop import Runs
from gpbeh.methods.simulation_error.prefilter import Prefilter


def test_blocks_filter_as_one_and_never_span_a_gap_or_two_runs():
    errors = lfilter([1], [1, -0.8], np.random.default_rng(0).standard_normal((4000, 2)), axis=0)
    errors[50, 1] = np.nan
    prefilter = Prefilter.of(errors, Runs.of(np.array([0, 3000]), 2000), whitens=True)
    np.testing.assert_allclose(prefilter.memory, 0.8 / 1.1, atol=0.03)

    pairs = zip(prefilter.memory, errors.T, strict=True)
    expected = np.column_stack([np.convolve(column, [1, -memory])[:-1] for memory, column in pairs])
    expected[[0, 2000]], expected[50:52, 1] = 0.0, 0.0
    values, before = errors[:, :, None].copy(), 0.0
    for rows in (slice(0, 51), slice(51, 700), slice(700, 4000)):
        before = prefilter.apply(values[rows], rows, before)
    np.testing.assert_allclose(values[:, :, 0], expected)
