"""The sampler, its priors and the evidence, against exhaustive enumeration in low dimension."""

import itertools

import numpy as np
import pytest
from scipy.special import logsumexp

from sbou_dist.inference.bayes.edge_model import EdgeModel
from sbou_dist.inference.bayes.mcmc import (
    build_interpolation_matrix,
    build_pair_table,
    sample_chain,
)
from sbou_dist.inference.bayes.posterior import compute_log_bayes_factor, compute_membership
from sbou_dist.inference.bayes.priors import (
    LOG_DIRECTED_FAMILY_WEIGHTS,
    LOG_FAMILY_WEIGHTS,
    build_partition_prior,
)
from sbou_dist.kernels.gibbs_labels import redraw_labels
from sbou_dist.kernels.label_alignment import compute_aligned_mean


def draw_edge_model(seed, groups, within, between, edge_size):
    rng, d = np.random.default_rng(seed), len(groups)
    edge_mask = rng.random((d, d)) < np.where(groups[:, None] == groups, within, between)
    estimates = edge_size * edge_mask + rng.standard_normal((d, d))
    ratios = np.exp(edge_size * estimates - edge_size**2 / 2)
    return EdgeModel(ratios, np.ones((d, d)), rng.normal(-0.4, 0.1, d))


def compute_entry_log_likelihoods(edges, levels):
    odds = edges.compute_prior_odds()[:, :, None] * np.exp(levels)
    return np.log((1 + odds * edges.ratios[:, :, None]) / (1 + odds))


def enumerate_partitions(d, k):
    return np.array(list(itertools.product(range(k), repeat=d)))


def compute_log_joints(edges, k):
    """Return log p(data, labels) of every labelling, from the definition of the model."""
    prior = build_partition_prior(len(edges.ratios), k)
    entries, joints = compute_entry_log_likelihoods(edges, prior.levels), []
    for labels in enumerate_partitions(len(entries), k):
        one_hot = np.eye(k)[labels]
        directed = np.einsum("ia,ijl,jb->abl", one_hot, entries, one_hot, optimize=False)
        within = [directed[a, a] for a in range(k)]
        between = [directed[a, b] + directed[b, a] for a in range(k) for b in range(a)]
        log_sum = np.logaddexp.reduce
        families = [
            log_sum(sum(within) + i) + log_sum(sum(between) + o) for i, o in prior.by_level[:2]
        ]
        within_prior, between_prior = prior.by_level[2]
        families.append(
            sum(log_sum(w + within_prior) for w in within)
            + sum(log_sum(b + between_prior) for b in between)
        )
        sizes = prior.by_size[:, np.bincount(labels, minlength=k)].sum(1)
        joints.append(log_sum(families + LOG_FAMILY_WEIGHTS) + log_sum(sizes))
    return np.array(joints)


def compute_directed_log_joints(edges, k):
    """The same for a directed block matrix, whose blocks within groups may share a level."""
    prior = build_partition_prior(len(edges.ratios), k)
    entries, joints = compute_entry_log_likelihoods(edges, prior.levels), []
    (within_prior, between_prior), is_within = prior.by_directed_level[0], np.eye(k, dtype=bool)
    log_sum = np.logaddexp.reduce
    for labels in enumerate_partitions(len(entries), k):
        one_hot = np.eye(k)[labels]
        blocks = np.einsum("ia,ijl,jb->abl", one_hot, entries, one_hot, optimize=False)
        shared = log_sum(blocks[is_within].sum(0) + within_prior)
        separate = log_sum(blocks[is_within] + within_prior, axis=1).sum()
        between = log_sum(blocks[~is_within] + between_prior, axis=1).sum()
        sizes = log_sum(prior.by_size[:, np.bincount(labels, minlength=k)].sum(1))
        families = np.add([shared, separate], LOG_DIRECTED_FAMILY_WEIGHTS)
        joints.append(log_sum(families) + between + sizes)
    return np.array(joints)


def compute_coclustering(labels, weights=None):
    return np.average(labels[:, :, None] == labels[:, None, :], axis=0, weights=weights)


@pytest.mark.parametrize(("d", "k"), [(5, 1), (6, 2), (7, 3), (4, 4)])
def test_size_prior_sums_to_one(d, k):
    sizes = np.array([np.bincount(labels, minlength=k) for labels in enumerate_partitions(d, k)])
    assert logsumexp(build_partition_prior(d, k).by_size[:, sizes].sum(2)) == pytest.approx(
        0, abs=1e-9
    )


def test_size_prior_is_finite_in_high_dimension():
    assert np.isfinite(build_partition_prior(3000, 12).by_size).all()


def test_table_interpolates_the_likelihood_at_every_level():
    edges = draw_edge_model(0, np.arange(12) % 2, 0.8, 0.1, 4.0)
    expected = compute_entry_log_likelihoods(edges, build_partition_prior(12, 2).levels)
    expected -= compute_entry_log_likelihoods(edges, np.zeros(1))
    interpolated = build_pair_table(edges).transpose(0, 2, 1) @ build_interpolation_matrix(12)
    np.testing.assert_allclose(interpolated, expected + expected.transpose(1, 0, 2), atol=0.02)


@pytest.mark.parametrize(("d", "k", "within", "between"), [(8, 2, 0.8, 0.1), (6, 3, 0.1, 0.9)])
def test_chain_samples_the_exact_posterior(d, k, within, between):
    edges = draw_edge_model(1, np.arange(d) % k, within, between, 1.5)
    joints = compute_log_joints(edges, k)
    expected = compute_coclustering(enumerate_partitions(d, k), np.exp(joints - joints.max()))
    chain = sample_chain(build_pair_table(edges), np.zeros(d), k, 30_000, np.random.default_rng(0))
    np.testing.assert_allclose(compute_coclustering(chain.labels), expected, atol=0.04)
    # Negative control: a sampler that ignored the data would exceed the tolerance.
    assert np.ptp(expected[~np.eye(d, dtype=bool)]) > 0.2


@pytest.mark.parametrize(("d", "k"), [(7, 2), (6, 3)])
def test_directed_chain_samples_the_exact_posterior(d, k):
    rng, groups = np.random.default_rng(0), np.arange(d) % k
    estimates = 2 * (groups[:, None] + 1 == groups) + rng.standard_normal((d, d))
    edges = EdgeModel(np.exp(2 * estimates - 2), np.ones((d, d)), rng.normal(-0.4, 0.1, d))
    expected, symmetric = (
        compute_coclustering(enumerate_partitions(d, k), np.exp(joints - joints.max()))
        for joints in (compute_directed_log_joints(edges, k), compute_log_joints(edges, k))
    )
    chain = sample_chain(build_pair_table(edges, is_directed=True), np.zeros(d), k, 30_000, rng)
    np.testing.assert_allclose(compute_coclustering(chain.labels), expected, atol=0.04)
    # Negative control: the symmetric posterior exceeds the tolerance.
    assert np.abs(symmetric - expected).max() > 0.1


def test_sweeps_sample_a_general_block_matrix_exactly():
    d, k, rng = 5, 3, np.random.default_rng(2)
    table, weights = rng.normal(0, 0.5, (d, 2, d)), rng.normal(0, 0.5, (k, k, 2))
    table = ((table + table.transpose(2, 1, 0)) * (1 - np.eye(d))[:, None]).astype(np.float32)
    weights = (weights + weights.transpose(1, 0, 2)).astype(np.float32)
    labellings = enumerate_partitions(d, k)
    energies = [
        np.einsum("ijn,inj", weights[labels][:, labels], table) / 2 for labels in labellings
    ]
    expected = np.average(np.eye(k)[labellings], axis=0, weights=np.exp(energies))

    labels, sizes = np.zeros(d, np.int64), np.array([d, 0, 0])
    group_sums = np.einsum("ia,inj->anj", np.eye(k, dtype=np.float32)[labels], table, order="C")
    row_cache, mean, logs = (np.zeros(shape, np.float32) for shape in ((d, d), (d, k), (d, k)))
    size_gain = np.zeros(d, np.float32)
    redraw_labels(
        table, group_sums, weights, size_gain, labels, sizes, row_cache, (mean, logs), 40_000, rng
    )
    np.testing.assert_allclose(mean, expected, atol=0.02)


@pytest.mark.parametrize(("within", "between"), [(0.9, 0.02), (0.6, 0.2), (0.3, 0.3)])
def test_evidence_approximates_exact_bayes_factor(within, between):
    d, rng = 10, np.random.default_rng(0)
    edges = draw_edge_model(3, np.arange(d) % 2, within, between, 3.0)
    null_prior = build_partition_prior(d, 1)
    by_level = compute_entry_log_likelihoods(edges, null_prior.levels).sum((0, 1))
    expected = logsumexp(compute_log_joints(edges, 2)) - logsumexp(
        by_level + null_prior.by_level[0, 0]
    )
    table = build_pair_table(edges)
    chain = sample_chain(table, np.arange(d) % 2, 2, 2000, rng)
    # The estimate deliberately omits the k! label permutations of a mode: ln 2 here.
    actual = compute_log_bayes_factor(table, chain, compute_membership(chain, rng))
    assert actual == pytest.approx(expected, abs=1.5)


def test_alignment_corrects_label_switching():
    rng, labels = np.random.default_rng(0), np.arange(30) % 5
    membership = (0.6 * np.eye(5)[labels] + 0.4 * rng.dirichlet(np.ones(5), 30)).astype(np.float32)
    samples = np.array([membership[:, rng.permutation(5)] for _ in range(20)])
    np.testing.assert_allclose(
        compute_aligned_mean(samples, samples, labels), membership, atol=1e-6
    )
