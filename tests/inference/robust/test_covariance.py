import numpy as np
import pytest
from statsmodels.stats.sandwich_covariance import S_hac_simple, weights_uniform

from sbou_dist.inference.robust.covariance import (
    compute_entry_variances,
    estimate_kronecker_covariance,
)


@pytest.mark.parametrize("bandwidth", [0, 2])
def test_entry_variances_equal_statsmodels(bandwidth):
    scores, influences = np.random.default_rng(0).standard_normal((2, 300, 3)).cumsum(axis=1)
    terms = np.einsum("ti,tj->tij", scores, influences).reshape(300, 9)
    expected = np.diag(S_hac_simple(terms, bandwidth, weights_uniform)).reshape(3, 3)
    np.testing.assert_allclose(compute_entry_variances(scores, influences, bandwidth), expected)


def test_kronecker_covariance_of_moving_averages():
    rng, row_count = np.random.default_rng(0), 50_000
    roots = rng.standard_normal((2, 3, 3))
    normals = rng.standard_normal((2, row_count + 1, 3))
    scores, influences = (normals[:, 1:] + normals[:, :-1]) @ roots
    covariance = estimate_kronecker_covariance(scores, influences, 1)
    # Each factor has the autocovariances 2 and 1, so the product's long-run variance is 4 + 2.
    expected = 6 * row_count * np.kron(roots[0].T @ roots[0], roots[1].T @ roots[1])
    actual = np.kron(covariance.rows, covariance.columns)
    np.testing.assert_allclose(actual, expected, atol=0.04 * expected.max())
