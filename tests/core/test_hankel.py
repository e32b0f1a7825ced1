import numpy as np
import pytest
import torch

from gpbeh.core.hankel import Windows


def explicit(signal, whole, depth):
    starts = [at for at in range(len(signal) - depth + 1) if whole[at : at + depth].all()]
    return np.array([[1, *signal[at : at + depth].ravel()] for at in starts])


@pytest.mark.parametrize(
    ("rows", "depth", "lost"), [(9, 9, 0), (50, 2, 0.2), (503, 7, 0.05), (60_000, 4, 0.001)]
)
def test_the_shift_structure_gives_the_gram_matrix_of_explicit_windows(rows, depth, lost):
    random = np.random.default_rng(0)
    signal, whole = random.standard_normal((rows, 3)), random.random(rows) >= lost
    windows = explicit(signal, whole, depth)
    found = Windows(torch.tensor(signal), torch.tensor(whole), depth).gram()
    np.testing.assert_allclose(found, windows.T @ windows, atol=1e-12 * rows)


def test_ill_conditioned_windows_keep_the_accuracy_of_qr():
    signal = np.sin(0.3 * np.arange(5000))[:, None] + 1e-10 * np.random.default_rng(0).standard_normal(
        (5000, 1)
    )
    whole = np.ones(5000, bool)
    upper = Windows(torch.tensor(signal), torch.tensor(whole), 6).triangle(torch.arange(6))
    expected = np.linalg.svd(explicit(signal, whole, 6), compute_uv=False)
    np.testing.assert_allclose(torch.linalg.svdvals(upper), expected, rtol=1e-4)
