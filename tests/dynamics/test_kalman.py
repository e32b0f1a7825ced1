import numpy as np
import torch

from gpbeh.dynamics.kalman import Filter

RANDOM = np.random.default_rng(0)
A, C, SHOCKS, ROOT = (0.4 * RANDOM.standard_normal(shape) for shape in ((4, 4), (2, 4), (4, 3), (4, 4)))
SEEN = RANDOM.random((80, 2)) > 0.1 * (np.arange(80) < 30)[:, None]


def test_whitening_equals_that_of_the_joint_gaussian():
    count, scales = len(SEEN), 1 + np.eye(len(SEEN), 3, -70)
    state, rows = np.hstack([ROOT, np.zeros((4, 3 * count))]), []
    for t in range(count):
        state[:, 4 + 3 * t : 7 + 3 * t] += SHOCKS * scales[t]
        rows += list((C @ state)[SEEN[t]])
        state = A @ state
    lower, y = np.linalg.cholesky(np.array(rows) @ np.array(rows).T), RANDOM.standard_normal((count, 2))
    apart, summed = (Filter(A, C, SHOCKS, np.eye(6)[:, 4:], ROOT) for _ in range(2))
    halves, expected = (slice(9), slice(9, None)), np.linalg.solve(lower, y[SEEN])
    columns = np.vstack([apart.whiten(torch.tensor(y[rows]), scales[rows], SEEN[rows])[0] for rows in halves])
    total = np.vstack([summed.track(y[rows], scales[rows], SEEN[rows]).whitened for rows in halves])
    np.testing.assert_allclose(columns.sum(axis=2)[SEEN], expected, atol=1e-6)
    np.testing.assert_allclose(total[SEEN], expected, atol=1e-6)


def test_the_gradient_equals_finite_differences():
    directions = RANDOM.standard_normal((6, 3))

    def whitened(values):
        return Filter(A, C, SHOCKS, directions, ROOT).whiten(values, np.ones((12, 3)), SEEN[:12])[0]

    values, change, slope = (
        torch.tensor(RANDOM.standard_normal(shape)) for shape in ((12, 3), (12, 3), (12, 2, 3))
    )
    (gradient,) = torch.autograd.grad(whitened(values.requires_grad_()), values, slope)
    torch.testing.assert_close(
        (gradient * change).sum(), ((whitened(values + change) - whitened(values)) * slope).sum()
    )
