"""Estimators of the drift's support and, from it, of the groups, k and the block model."""

import numpy as np
from numpy.random import Generator

from sbou_dist.engine.study import Metric
from sbou_dist.studies.sbou.estimator import Estimate, Estimator, EstimatorOptions
from sbou_dist.studies.sbou.metrics import (
    compute_relative_error,
    make_loss,
    make_proportion,
    make_success_rate,
)
from sbou_dist.studies.sbou.truth import Truth
lazy from sbou_dist.inference.adjacency import build_adjacency
lazy from sbou_dist.inference.block_parameters import estimate_block_model
lazy from sbou_dist.inference.deviance import SparseDrift
lazy from sbou_dist.inference.group_count import count_groups
lazy from sbou_dist.inference.lasso import adaptive_lasso
lazy from sbou_dist.inference.moments import Moments
lazy from sbou_dist.inference.plateau import find_longest_plateau, get_default_max_groups
lazy from sbou_dist.inference.spectral import spectral_labels
lazy from sbou_dist.inference.support import recover_support


def _fit_support(moments: Moments, options: EstimatorOptions, rng: Generator) -> Estimate:
    fit = recover_support(moments, options.penalty, options.support_covariance, standardise=False)
    return _estimate_groups(fit, options, rng)


def _fit_lasso(moments: Moments, options: EstimatorOptions, rng: Generator) -> Estimate:
    fit = adaptive_lasso(moments, options.penalty, options.support_covariance)
    return _estimate_groups(fit, options, rng)


def _estimate_groups(fit: SparseDrift, options: EstimatorOptions, rng: Generator) -> Estimate:
    """Estimate the labels for `options.k`, and the number of groups independently of it."""
    label_rng, count_rng = rng.spawn(2)
    labels = spectral_labels(fit.drift, options.k, label_rng)
    count = count_groups(fit.support, count_rng, options.max_groups)
    plateau = find_longest_plateau(count, get_default_max_groups(len(labels)))
    return Estimate(labels, fit.drift, fit.support, count.k2, {"k1": count.k1, "plateau": plateau})


def _score_support(estimate: Estimate, truth: Truth) -> dict[str, float]:
    assert estimate.support is not None and estimate.labels is not None
    k, plateau = truth.labels.max() + 1, estimate.details["plateau"]
    scores = {
        "k1_correct": float(estimate.details["k1"] == k),
        "plateau_correct": float(plateau.k == k),
        "plateau_share": plateau.share,
        "plateau_switches": float(plateau.switches),
    }
    if (edges := build_adjacency(estimate.support)).any():
        scores["edge_precision"] = float(np.mean(truth.adjacency[edges] != 0))
    model = truth.block_model
    if model is not None and (true_probability := model.compute_edge_probabilities()).any():
        probability = estimate_block_model(estimate.support, estimate.labels).edge_probability
        scores["edge_probability_error"] = compute_relative_error(probability, true_probability)
    return scores


_METRICS = (
    make_success_rate("edge_precision", "share of the edges found that are real"),
    make_success_rate("k1_correct", "whether K̂₁ of Ma, Su and Zhang is right"),
    make_success_rate("plateau_correct", "whether Appendix F's k is right"),
    make_proportion("plateau_share", "share of the minimum sizes on the longest plateau"),
    Metric("plateau_switches", "changes of k along the minimum sizes"),
    make_loss(
        "edge_probability_error", "relative Frobenius error of Lemma C.4's edge probabilities"
    ),
)
_OPTION_NAMES = ("penalty", "support_covariance", "max_groups")
SUPPORT = Estimator(_fit_support, _score_support, _METRICS, option_names=_OPTION_NAMES)
LASSO = Estimator(_fit_lasso, _score_support, _METRICS, option_names=_OPTION_NAMES)
