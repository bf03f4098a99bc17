import numpy as np
import pytest

from sbou_dist import subspace_distance
from sbou_dist.qvpca.dynamics import compute_dynamic_distance


@pytest.mark.parametrize("center", [False, True])
@pytest.mark.parametrize("min_scale", [1, 1e-4, 1e-9])
@pytest.mark.parametrize("n", [90, 400])
def test_dynamic_distance_with_many_maturities_matches_full_svd(n, min_scale, center):
    rng, maturities, lags = np.random.default_rng(0), np.arange(120.0), [1, 7, 40]
    factors = rng.normal(size=(n, 3)) * [1, min_scale**0.5, min_scale]
    curves = factors @ rng.normal(size=(3, 120)) + min_scale * rng.normal(size=(n, 120))

    def compute_manifold(rows):
        return np.linalg.svd(rows - rows.mean(axis=0) if center else rows)[2][:3]

    expected = [
        subspace_distance(compute_manifold(curves), compute_manifold(curves[:-lag]), maturities)
        for lag in lags
    ]
    assert compute_dynamic_distance(curves, maturities, 3, lags, center) == pytest.approx(
        expected, abs=1e-6
    )
