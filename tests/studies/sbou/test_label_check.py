import warnings

import numpy as np
import pytest

from sbou_dist import InputError
from sbou_dist.studies.sbou.truth import draw_truth
from tests.studies.sbou.replications import Streams, compute_outcomes, make_cell


def build_block_matrix(labels, within=0.1, between=0.0):
    matrix = np.where(np.equal.outer(labels, labels), within, between)
    np.fill_diagonal(matrix, 2)
    return matrix


def test_unsorted_drift_matrix_is_scored_against_its_labels():
    labels = np.array(list("bacabcbcacab"))
    model = {"d": 12, "k": 3, "T": 2000, "drift_matrix": build_block_matrix(labels, 0.5)}
    scores = compute_outcomes([0], estimator="bayes_select", labels=list(labels), **model)
    assert scores["accuracy"] == scores["k_correct"] == 1
    with pytest.raises(InputError, match=r"blocks of drift_matrix are not .* set labels"):
        make_cell(**model)
    make_cell("mle", **model)  # returns no labels


@pytest.mark.parametrize(
    "labels",
    [[0, 1, 0, 1], [0] * 14 + [1] * 6, [1] + [0] * 9 + [1] * 9 + [0], [0] * 4 + [1] * 4 + [2] * 4],
    ids=["interleaved", "unequal sizes", "one swap", "another k"],
)
@pytest.mark.parametrize(("within", "between"), [(0.1, 0), (0.02, 0.08), (-0.05, 0.05)])
def test_deterministic_blocks_that_contradict_the_default_are_refused(labels, within, between):
    with pytest.raises(InputError, match="set labels"):
        make_cell(d=len(labels), drift_matrix=build_block_matrix(labels, within, between))


@pytest.mark.parametrize("graph", [{}, {"weight_low": -1}, {"B": 0.5, "b_within": 0.02}])
def test_random_blocks_are_accepted_only_when_sorted(graph):
    for seed in range(5):
        drift = draw_truth(make_cell(d=48, k=3, **graph), Streams(seed)).drift
        order = np.random.default_rng(seed).permutation(48)
        with warnings.catch_warnings(action="error"):
            make_cell(d=48, k=3, drift_matrix=drift)
        with pytest.raises(InputError, match="set labels"):
            make_cell(d=48, k=3, drift_matrix=drift[order][:, order])


def test_matrix_without_clear_blocks_gives_a_warning():
    with pytest.warns(UserWarning, match="drift_matrix does not confirm .* set labels"):
        make_cell(d=10, drift_matrix=2 * np.eye(10) + np.eye(10, k=1))


def test_noise_covariance_is_checked_only_without_a_network():
    model = {"d": 8, "noise_covariance": build_block_matrix([0, 1] * 4, 1)}
    make_cell(**model)
    with pytest.raises(InputError, match="blocks of noise_covariance"):
        make_cell(psi2=0, **model)


def test_block_graph_follows_labels():
    cell = make_cell(d=6, labels=[7, 3, 3, 7, 3, 7], B=0, b_within=1)
    truth = draw_truth(cell, Streams(0))
    assert truth.labels.tolist() == [1, 0, 0, 1, 0, 1]
    assert ((truth.drift != 0) == np.equal.outer(truth.labels, truth.labels)).all()
