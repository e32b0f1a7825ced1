import numpy as np
import pytest
import torch
from reference import definite

from gpbeh.core.linalg import cholesky_in_place

SIZES = [5, 150, 700]


@pytest.mark.parametrize("size", SIZES)
def test_the_factor_comes_from_the_upper_triangle_alone(size):
    upper = np.where(np.tri(size, k=-1), np.nan, matrix := definite(size, seed=size))
    found = cholesky_in_place(torch.tensor(upper, device="cpu"))
    np.testing.assert_allclose(found, np.linalg.cholesky(matrix), atol=1e-10)


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("entry", [1e6, np.nan])
def test_a_matrix_that_is_not_definite_is_refused(size, entry):
    matrix = definite(size, seed=size)
    matrix[1, 3] = entry
    with pytest.raises(torch.linalg.LinAlgError):
        cholesky_in_place(torch.tensor(matrix, device="cpu"))
