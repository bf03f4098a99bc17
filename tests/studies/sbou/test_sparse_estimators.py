import numpy as np
import pytest

from sbou_dist.inference.group_count import count_groups
from sbou_dist.inference.plateau import plateau_rule
from sbou_dist.inference.support import recover_support
from tests.studies.sbou.replications import (
    Streams,
    compute_outcomes,
    make_cell,
    simulate_replication,
)

HIGH_SNR = {"d": 45, "k": 3, "T": 1096, "median_entry": 0.3, "psi1_margin": 1.01, "jump_rate": 0}


@pytest.mark.parametrize("estimator", ["support", "lasso"])
def test_high_snr_recovers_edges_groups_and_k(estimator):
    scores = compute_outcomes(range(40), estimator=estimator, penalty=6, b_within=0.7, **HIGH_SNR)
    for metric in ("accuracy", "k_correct"):
        assert scores[metric].mean() > 0.95, metric
    for metric in ("ones_rr", "zeros_rr", "edge_precision"):
        assert scores[metric].mean() > 0.7, metric
    assert scores["edge_probability_error"].mean() < 0.4


@pytest.mark.parametrize("seed", range(8))
def test_group_counts_match_public_functions(seed):
    support = recover_support(simulate_replication(seed, **HIGH_SNR)[1], standardise=False).support
    rngs = [Streams(seed).create_generator("estimator:support").spawn(2)[1] for _ in range(2)]
    count, plateau = count_groups(support, rngs[0]), plateau_rule(support, rngs[1])
    scores = compute_outcomes([seed], estimator="support", **HIGH_SNR)
    assert (scores["k_hat"], scores["k1_correct"]) == (count.k2, count.k1 == 3)
    assert (scores["plateau_correct"], scores["plateau_share"]) == (plateau.k == 3, plateau.share)
    assert scores["plateau_switches"] == plateau.switches


@pytest.mark.parametrize("estimator", ["support", "lasso"])
def test_general_covariance_reduces_error_for_correlated_noise(estimator):
    settings = {"estimator": estimator, "d": 20, "noise_correlation": 0.7, "jump_rate": 0}
    diagonal, general = (
        compute_outcomes(range(5), support_covariance=covariance, **settings)["drift_error"]
        for covariance in ("diagonal", "general")
    )
    assert general.mean() < diagonal.mean()


def test_lasso_retains_large_entries_under_high_penalty():
    """With this penalty, a criterion based on Stein's degrees of freedom selects no edge here."""
    scores = compute_outcomes([6], estimator="lasso", penalty=6, b_within=0.7, **HIGH_SNR)
    assert scores["ones_rr"] > 0.7


def test_empty_support_is_scored():
    scores = compute_outcomes([0], estimator="support", d=20, T=50, penalty=1e9)
    assert (scores["ones_rr"], scores["zeros_rr"], scores["k_hat"]) == (0, 1, 1)
    assert (scores["plateau_correct"], scores["edge_probability_error"]) == (0, 1)
    assert "edge_precision" not in scores


@pytest.mark.parametrize("penalty", ["cv", -1, [2], np.inf])
def test_invalid_penalty_is_rejected(penalty):
    with pytest.raises(ValueError, match="aic, bic or a number"):
        make_cell(penalty=penalty)
