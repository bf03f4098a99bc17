import numpy as np
import pytest

from benchmarks.support import PUBLISHED_RATES, count_correct
from sbou_dist.errors import InputError
from sbou_dist.inference.group_count import (
    GroupCount,
    compute_pseudo_likelihood_ratio,
    count_groups,
)
from sbou_dist.inference.plateau import find_longest_plateau, plateau_rule


def simulate_support(sizes, seed=0, p_in=0.6, p_out=0.03):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    probabilities = np.where(labels[:, None] == labels, p_in, p_out)
    return np.random.default_rng(seed).random(probabilities.shape) < probabilities


def count_seeded_groups(support, **options):
    return count_groups(support, np.random.default_rng(0), **options)


def compute_edge_probability(adjacency, labels, i, j):
    degrees = adjacency.sum(axis=1)
    source_mask, target_mask = labels == labels[i], labels == labels[j]
    total = degrees[source_mask].sum() * degrees[target_mask].sum()
    if labels[i] == labels[j]:
        total -= (degrees[source_mask] ** 2).sum()
    return adjacency[np.ix_(source_mask, target_mask)].sum() * degrees[i] * degrees[j] / total


@pytest.mark.parametrize("p_out", [0, 0.1])
@pytest.mark.parametrize("seed", range(4))
def test_pseudo_likelihood_ratio_matches_pairwise_definition(seed, p_out):
    support = np.triu(simulate_support([8, 10, 12], seed, 0.8, p_out), 1)
    adjacency = (support | support.T).astype(float)
    labels = np.repeat([0, 1, 2], [8, 10, 12])
    refined_labels = labels.copy()
    refined_labels[8 : 9 + seed] = 3
    expected = sum(
        (compute_edge_probability(adjacency, refined_labels, i, j) / coarse - 1) ** 2 / 2
        for i, j in np.argwhere(~np.eye(30, dtype=bool))
        if (coarse := compute_edge_probability(adjacency, labels, i, j)) > 0
    )
    assert compute_pseudo_likelihood_ratio(adjacency, labels, refined_labels) == pytest.approx(
        expected
    )


@pytest.mark.parametrize("sizes", [[120], [40, 60], [30, 30, 40], [30] * 5], ids=str)
def test_count_groups_recovers_well_separated_groups(sizes):
    assert [count_seeded_groups(simulate_support(sizes, seed)).k2 for seed in range(3)] == [
        len(sizes)
    ] * 3


@pytest.mark.parametrize(
    ("proportions", "rho", "rate", "sample_count"),
    # Ten samples cannot distinguish a low rate from 0.
    [(*design, 10) for design in PUBLISHED_RATES if design[2] > 0.9]
    + [pytest.param(*design, 200, marks=pytest.mark.slow) for design in PUBLISHED_RATES],
)
def test_count_groups_reaches_published_success_rates(proportions, rho, rate, sample_count):
    # A published rate of 100% in 200 samples is compatible with 99.5%.
    rate = min(rate, 0.995)
    assert count_correct(proportions, rho, sample_count) >= rate - 3 * np.sqrt(
        rate * (1 - rate) / sample_count
    )


def test_count_groups_ignores_direction_diagonal_and_isolated_nodes():
    support = simulate_support([20, 25])
    expected = count_seeded_groups(support)
    for equivalent in (support.T, support | np.eye(45, dtype=bool), np.pad(support, (3, 7))):
        np.testing.assert_array_equal(count_seeded_groups(equivalent).ratios, expected.ratios)


@pytest.mark.parametrize(
    "support", [np.zeros((30, 30)), np.eye(30), np.ones((30, 30)), np.ones((1, 1)), np.ones((2, 2))]
)
def test_count_groups_returns_one_for_unstructured_graphs(support):
    result = count_seeded_groups(support)
    assert (result.k1, result.k2) == (1, 1)
    assert plateau_rule(support, np.random.default_rng(0)).k is None


def test_count_groups_counts_disjoint_cliques():
    result = count_seeded_groups(np.kron(np.eye(3), np.ones((10, 10))))
    assert (result.k1, result.k2) == (3, 3)


def test_count_groups_is_defined_for_small_random_graphs():
    rng = np.random.default_rng(1)
    for _ in range(150):
        d = rng.integers(1, 14)
        with np.errstate(all="raise", under="ignore"):
            result = count_seeded_groups(rng.random((d, d)) < rng.random() ** 3)
        assert 1 <= result.k2 <= result.k1 <= min(d, 10)
        assert (result.ratios >= 0).all()


def test_plateau_is_constant_for_well_separated_groups():
    result = plateau_rule(simulate_support([20, 20, 20]), np.random.default_rng(0))
    assert (result.k, result.switches, result.share, result.path) == (3, 0, 1.0, (3,) * 6)


def test_plateau_is_undefined_when_no_partition_meets_min_size():
    rng = np.random.default_rng(0)
    for result in (
        plateau_rule(simulate_support([20, 20]), rng, [21, 22]),
        plateau_rule(simulate_support([9, 9]), rng),
    ):
        assert (result.k, result.switches, result.share, set(result.path)) == (None, 0, 0, {None})


@pytest.mark.parametrize(
    ("min_sizes", "path", "k", "switches", "run_length"),
    [
        ([50, 20, 9, 5], (4, 3, 3, 3, 3, 2), 3, 2, 4),
        ([50, 20, 7, 1], (3, 3, 3, 2, 2, 2), 2, 1, 3),
        ([50, 1, 1, 6], (4, 4, None, None, None, None), 4, 1, 2),
    ],
)
def test_plateau_selects_longest_run_of_path(min_sizes, path, k, switches, run_length):
    ratios = np.array([0.01, 0.5, 0.3, 0.1])
    result = find_longest_plateau(GroupCount(1, 1, ratios, np.array(min_sizes), 0.2), 4)
    assert (result.path, result.k, result.switches, result.share) == (
        path,
        k,
        switches,
        run_length / 6,
    )


def test_group_count_errors_name_invalid_argument():
    rng = np.random.default_rng(0)
    with pytest.raises(InputError, match="square"):
        count_seeded_groups(np.ones((3, 4)))
    with pytest.raises(InputError, match="drift != 0"):
        count_seeded_groups(rng.normal(size=(4, 4)))
    with pytest.raises(InputError, match="max_groups"):
        count_seeded_groups(np.eye(3), max_groups=0)
    for sizes in ([], [6, 5], [0, 1], [2.5]):
        with pytest.raises(InputError, match="sizes"):
            plateau_rule(np.eye(3), rng, sizes)
