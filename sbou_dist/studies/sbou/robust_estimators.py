"""The path estimators `robust`, for a fixed k, and `robust_select`, which selects k and tests."""

import numpy as np
from numpy.random import Generator
lazy from scipy.linalg import expm

from sbou_dist.engine.study import Metric
from sbou_dist.studies.sbou.bayes_estimators import (
    MEMBERSHIP_METRICS,
    SELECTION_METRICS,
    score_membership,
    score_unknown_k,
)
from sbou_dist.studies.sbou.estimator import Estimate, Estimator, EstimatorOptions, ObservedPath
from sbou_dist.studies.sbou.metrics import COVERAGE_METRICS, compute_coverage, make_loss
from sbou_dist.studies.sbou.truth import Truth
lazy from sbou_dist.inference.bayes.fit import BayesFit, fit_bayes
lazy from sbou_dist.inference.robust.estimation import RobustDrift, estimate_robust_drift
lazy from sbou_dist.inference.robust.verdict import decide_groups, screen_edges


def _fit_fixed_k(path: ObservedPath, options: EstimatorOptions, rng: Generator) -> Estimate:
    robust = estimate_robust_drift(path.values, path.times)
    return _to_estimate(robust, fit_bayes(robust.moments, options.k, rng), options.euler_step)


def _fit_unknown_k(path: ObservedPath, options: EstimatorOptions, rng: Generator) -> Estimate:
    robust = estimate_robust_drift(path.values, path.times)
    verdict = decide_groups(robust.moments, None, rng, max_groups=options.max_groups)
    fit = verdict.fit
    return _to_estimate(robust, fit, options.euler_step, fit.k, p_value=verdict.p_value)


def _to_estimate(
    robust: RobustDrift, fit: BayesFit, euler_step: float, k: int | None = None, **details: float
) -> Estimate:
    drift, standard_errors = robust.drift, robust.standard_errors
    if euler_step:
        # `robust.drift` is the Q of exp(−Qh), and Euler steps have the transition I − Qh.
        transition = expm(-euler_step * drift)
        drift = (np.eye(len(drift)) - transition) / euler_step
        factors = np.sqrt(np.abs(np.diag(transition)))
        standard_errors = standard_errors * np.outer(factors, factors)
    has_groups = k is not None and k > 1
    support = screen_edges(robust, fit.edge_probability, has_groups) > 0.5
    diagnostics = {"standard_errors": standard_errors, "lag": robust.adjustments.lag}
    all_details = {"membership": fit.membership, **diagnostics, **details}
    return Estimate(fit.labels, drift, support, k, all_details)


def _score_drift(estimate: Estimate, truth: Truth) -> dict[str, float]:
    assert estimate.drift is not None and estimate.support is not None
    return compute_coverage(estimate.drift, estimate.details["standard_errors"], truth) | {
        "false_edges": float(np.count_nonzero(estimate.support & (truth.drift == 0))),
        "instrument_lag": float(estimate.details["lag"]),
    }


def _score_fixed_k(estimate: Estimate, truth: Truth) -> dict[str, float]:
    return _score_drift(estimate, truth) | score_membership(estimate, truth)


def _score_unknown_k(estimate: Estimate, truth: Truth) -> dict[str, float]:
    return _score_drift(estimate, truth) | score_unknown_k(estimate, truth)


_METRICS = (
    *COVERAGE_METRICS,
    *MEMBERSHIP_METRICS,
    make_loss("false_edges", "number of reported edges that do not exist"),
    Metric("instrument_lag", "lag of the instrument that the data selected"),
)
ROBUST = Estimator(_fit_fixed_k, _score_fixed_k, _METRICS, needs_variation=False, reads_path=True)
ROBUST_SELECT = Estimator(
    _fit_unknown_k,
    _score_unknown_k,
    _METRICS + SELECTION_METRICS,
    needs_variation=False,
    reads_path=True,
    option_names=("max_groups",),
)
