"""The Bayesian estimators: `bayes` for a fixed k; `bayes_select` selects k and tests for groups."""

import numpy as np
from numpy.random import Generator

from sbou_dist.engine.study import Metric
from sbou_dist.studies.sbou.estimator import Estimate, Estimator, EstimatorOptions, Partition
from sbou_dist.studies.sbou.metrics import make_proportion
from sbou_dist.studies.sbou.truth import Truth
lazy from sbou_dist.inference.bayes.fit import BayesFit, fit_bayes
lazy from sbou_dist.inference.bayes.testing import SIGNIFICANCE_LEVEL, group_test
lazy from sbou_dist.inference.moments import Moments
lazy from sbou_dist.inference.robust.verdict import decide_groups
lazy from sbou_dist.inference.scores import compute_correct_label_mask

_CALIBRATION_BIN = (0.85, 0.95)


def _fit_fixed_k(moments: Moments, options: EstimatorOptions, rng: Generator) -> Estimate:
    return _to_estimate(fit_bayes(moments, options.k, rng))


def _fit_unknown_k(moments: Moments, options: EstimatorOptions, rng: Generator) -> Estimate:
    fit = fit_bayes(moments, None, rng, max_groups=options.max_groups)
    return _to_estimate(fit, fit.k, p_value=group_test(moments, rng).p_value)


def _to_estimate(fit: BayesFit, k: int | None = None, **details: float) -> Estimate:
    support = fit.edge_probability > 0.5
    return Estimate(fit.labels, fit.drift, support, k, {"membership": fit.membership, **details})


def score_membership(estimate: Estimate, truth: Truth) -> dict[str, float]:
    membership = estimate.details["membership"]
    is_correct = compute_correct_label_mask(truth.labels, membership.argmax(1))
    confidence = membership.max(1)
    is_in_bin = (confidence >= _CALIBRATION_BIN[0]) & (confidence <= _CALIBRATION_BIN[1])
    # Counts, not proportions: the ratio of their means gives every series the same weight.
    return {
        "confidence": float(confidence.mean()),
        "rated_90": float(is_in_bin.sum()),
        "rated_90_right": float((is_in_bin & is_correct).sum()),
    }


def score_unknown_k(estimate: Estimate, truth: Truth) -> dict[str, float]:
    p_value = estimate.details["p_value"]
    return score_membership(estimate, truth) | {
        "one_group": float(estimate.k == 1),
        "p_value": p_value,
        "rejected": float(p_value <= SIGNIFICANCE_LEVEL),
    }


def _count_searches(moments: Moments) -> int:
    """Return the number of restarts for a panel, whose posterior has many modes of similar mass.

    The number falls with the dimension to limit the run time.
    """
    return min(max(1000 // moments.dimension, 1), 8)


def _cluster_panel(moments: Moments, options: EstimatorOptions, rng: Generator) -> np.ndarray:
    return fit_bayes(moments, options.k, rng, searches=_count_searches(moments)).labels


def _partition_panel(moments: Moments, k: int | None, max_k: int | None, seed: int) -> Partition:
    rng, searches = np.random.default_rng(seed), _count_searches(moments)
    fit, p_value = decide_groups(moments, k, rng, max_groups=max_k, searches=searches)
    membership = fit.membership.max(axis=1)
    return Partition(
        fit.labels, fit.k, fit.edge_probability, membership, fit.evidence, p_value=p_value
    )


MEMBERSHIP_METRICS = (
    make_proportion("confidence", "mean probability given to a series' own label"),
    Metric("rated_90", "number of series whose label is given 85 to 95%"),
    Metric("rated_90_right", "number of those series whose label is right"),
)
SELECTION_METRICS = (
    make_proportion("one_group", "whether the evidence chose k = 1"),
    Metric("p_value", "p-value of the test that there are no groups"),
    make_proportion("rejected", "whether that test rejects at 5%"),
)
BAYES = Estimator(
    _fit_fixed_k,
    score_membership,
    MEMBERSHIP_METRICS,
    cluster_panel=_cluster_panel,
    partition_panel=_partition_panel,
    numerics_version=2,
)
BAYES_SELECT = Estimator(
    _fit_unknown_k,
    score_unknown_k,
    MEMBERSHIP_METRICS + SELECTION_METRICS,
    option_names=("max_groups",),
    numerics_version=2,
)
