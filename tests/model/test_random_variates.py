import numpy as np
import pytest
from scipy import stats

from sbou_dist.kernels.rng import GENERATORS, WORDS, apply_box_muller, generate_words
from sbou_dist.model.random_variates import VariateGenerator


def make_variates(seed=0) -> VariateGenerator:
    return VariateGenerator(np.random.default_rng(seed))


def test_every_generator_matches_numpy_sfc64():
    """NumPy tests its SFC64 against the known-answer vectors of the generator's author."""
    references = [np.random.SFC64(seed) for seed in range(GENERATORS)]
    state = (
        np.array([generator.state["state"]["state"] for generator in references]).T.ravel().copy()
    )
    words = np.empty((50, WORDS), np.uint64)
    for row in words:
        generate_words(state, row)
    expected = np.array(
        [generator.random_raw(words.size // GENERATORS) for generator in references]
    ).T
    assert np.array_equal(words.reshape(-1, GENERATORS), expected)


def test_box_muller_matches_float64_reference():
    rng = np.random.default_rng(1)
    for _ in range(200):
        # Shifted bits reach the far tail, which uniform bits almost never do.
        bits = rng.integers(-(2**31), 2**31, 2 * WORDS).astype(np.int32)
        bits[: WORDS // 2] >>= rng.integers(0, 32, WORDS // 2).astype(np.int32)
        out = np.empty(2 * WORDS, np.float32)
        apply_box_muller(bits, np.float32(1), out)
        uniform = np.minimum(
            ((bits[:WORDS] & 0x7FFFFFFF).astype("f4") + np.float32(0.5)) / 2**31, 1
        )
        radius = np.sqrt(-2 * np.log(uniform.astype(float))) * np.where(bits[:WORDS] < 0, -1, 1)
        angle = bits[WORDS:] * np.pi / 2**32
        assert np.allclose(out, np.r_[radius * np.sin(angle), radius * np.cos(angle)], atol=3e-6)


def is_standard_normal(sample):
    """Run a χ² test whose outer bins start at 4.5 standard deviations."""
    edges = np.r_[-np.inf, np.linspace(-4.5, 4.5, 37), np.inf]
    expected = len(sample) * np.diff(stats.norm.cdf(edges))
    return stats.chisquare(np.histogram(sample, edges)[0], expected).pvalue > 1e-4


def test_normal_variates_match_distribution_including_tails():
    sample = make_variates().draw_normal(8_000_000)
    assert is_standard_normal(sample)
    assert not is_standard_normal(sample * 1.003)
    assert not is_standard_normal(np.clip(sample, -4.4, 4.4))


def compute_max_autocorrelation(sample, lags=2048):
    """Return the largest absolute autocorrelation, in standard errors."""
    centred = (sample - sample.mean()) / sample.std()
    spectrum = np.abs(np.fft.rfft(centred.astype(float))) ** 2
    return np.abs(np.fft.irfft(spectrum)[1:lags]).max() / np.sqrt(len(sample))


def test_normals_and_their_squares_are_uncorrelated_across_generators_and_pairs():
    sample = make_variates(1).draw_normal(2**20)
    assert compute_max_autocorrelation(sample) < 5
    assert compute_max_autocorrelation(sample**2) < 5
    shared_radius = sample.reshape(-1, 2, WORDS).copy()
    shared_radius[:, 1] *= np.sqrt(np.abs(shared_radius[:, 0]))
    assert compute_max_autocorrelation(shared_radius.ravel() ** 2) > 5


@pytest.mark.parametrize("mean", [1 / 24, 0.7, 6.0])
def test_subordinator_increments_match_scipy_distributions(mean):
    count = 200_000
    gamma = make_variates(2).draw_sqrt_gamma(count, mean).astype(float) ** 2
    inverse_gaussian = make_variates(3).draw_sqrt_inverse_gaussian(count, mean).astype(float) ** 2
    for sample, distribution in [
        (gamma, stats.gamma(mean)),
        (inverse_gaussian, stats.invgauss(1 / mean, scale=mean**2)),
    ]:
        edges = np.r_[
            0, distribution.ppf(np.r_[np.linspace(0.1, 0.9, 9), 0.97, 0.99, 0.999]), np.inf
        ]
        expected = count * np.diff(distribution.cdf(edges))
        assert stats.chisquare(np.histogram(sample, edges)[0], expected).pvalue > 1e-4
        assert stats.chisquare(np.histogram(sample * 3, edges)[0], expected).pvalue < 1e-4
