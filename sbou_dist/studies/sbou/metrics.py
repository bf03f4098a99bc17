"""The metrics computed from any estimator's labels, drift, support and k."""

from functools import partial

import numpy as np

from sbou_dist.engine.study import Metric
from sbou_dist.studies.sbou.estimator import Estimate
from sbou_dist.studies.sbou.truth import Truth
lazy from sbou_dist.inference.scores import accuracy, compute_adjusted_rand_index

make_proportion = partial(Metric, is_proportion=True)
make_success_rate = partial(make_proportion, best="max")
make_loss = partial(Metric, best="min")

COMMON_METRICS = (
    make_success_rate("accuracy", "share of series in the right group, under the best matching"),
    Metric("ari", "adjusted Rand index", best="max"),
    make_loss("drift_error", "Frobenius norm of the drift's error, relative to the drift's"),
    make_success_rate("ones_rr", "share of the edges that were found"),
    make_success_rate("zeros_rr", "share of the absent edges that were left out"),
    Metric("k_hat", "estimated number of groups"),
    make_success_rate("k_correct", "whether the number of groups is right"),
)
COVERAGE_METRICS = (
    make_proportion("coverage_diagonal", "share of 95% intervals that cover, on the diagonal"),
    make_proportion("coverage_off_diagonal", "share of 95% intervals that cover, off it"),
)
_NORMAL_QUANTILE_975 = 1.959963984540054


def compute_coverage(
    drift: np.ndarray, standard_errors: np.ndarray, truth: Truth
) -> dict[str, float]:
    is_covered = np.abs(drift - truth.drift) <= _NORMAL_QUANTILE_975 * standard_errors
    d, diagonal_count = len(drift), np.trace(is_covered)
    return {
        "coverage_diagonal": diagonal_count / d,
        "coverage_off_diagonal": (is_covered.sum() - diagonal_count) / (d * (d - 1)),
    }


def compute_relative_error(estimate: np.ndarray, truth: np.ndarray) -> float:
    return float(np.linalg.norm(estimate - truth) / np.linalg.norm(truth))


def compute_common_scores(estimate: Estimate, truth: Truth) -> dict[str, float]:
    scores = {}
    if estimate.labels is not None:
        scores["accuracy"] = accuracy(truth.labels, estimate.labels)
        scores["ari"] = compute_adjusted_rand_index(truth.labels, estimate.labels)
    if estimate.drift is not None:
        scores["drift_error"] = compute_relative_error(estimate.drift, truth.drift)
    if estimate.support is not None:
        off_diagonal = ~np.eye(len(truth.drift), dtype=bool)
        is_edge, is_selected = truth.drift[off_diagonal] != 0, estimate.support[off_diagonal]
        if is_edge.any():
            scores["ones_rr"] = float(np.mean(is_selected[is_edge]))
        if not is_edge.all():
            scores["zeros_rr"] = float(np.mean(~is_selected[~is_edge]))
    if estimate.k is not None:
        scores["k_hat"] = float(estimate.k)
        scores["k_correct"] = float(estimate.k == truth.labels.max() + 1)
    return scores
