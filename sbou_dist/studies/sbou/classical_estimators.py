"""The paper's estimators: Algorithm 1, the correlation baseline and the drift MLE."""

import numpy as np
from numpy.random import Generator, default_rng

from sbou_dist.studies.sbou.estimator import Estimate, Estimator, EstimatorOptions, Partition
from sbou_dist.studies.sbou.metrics import (
    COVERAGE_METRICS,
    compute_coverage,
    compute_relative_error,
    make_loss,
    make_proportion,
)
from sbou_dist.studies.sbou.truth import Truth
lazy from sbou_dist.inference import spectral
lazy from sbou_dist.inference.drift import drift_intervals, estimate_drift, estimate_drift_float32
lazy from sbou_dist.inference.group_count import count_groups
lazy from sbou_dist.inference.kmeans import fit_kmeans
lazy from sbou_dist.inference.moments import Moments
lazy from sbou_dist.inference.plateau import find_longest_plateau, get_default_max_groups
lazy from sbou_dist.inference.scores import compute_misclustered_proportion
lazy from sbou_dist.inference.support import recover_support


def _fit_spectral(moments: Moments, options: EstimatorOptions, rng: Generator) -> Estimate:
    drift = estimate_drift_float32(moments)
    embedding = spectral.spectral_embedding(drift, options.k)
    return Estimate(fit_kmeans(embedding, options.k, rng), drift, details={"embedding": embedding})


def _score_spectral(estimate: Estimate, truth: Truth) -> dict[str, float]:
    labels, embedding = estimate.labels, estimate.details["embedding"]
    assert labels is not None
    return {"misclustered": compute_misclustered_proportion(truth.labels, labels, embedding)}


def _cluster_spectral(moments: Moments, options: EstimatorOptions, rng: Generator) -> np.ndarray:
    """Run Algorithm 1 on a panel's drift, which is solved in float64."""
    return spectral.spectral_labels(estimate_drift(moments), options.k, rng)


def _partition_spectral(moments: Moments, k: int | None, max_k: int | None, seed: int) -> Partition:
    """Take the edges from the AIC support, and k from the plateau rule or else from K̂₁."""
    support = recover_support(moments, "aic").support
    evidence, plateau = {}, None
    if k is None:
        max_k = max_k or max(get_default_max_groups(moments.dimension), 2)
        count = count_groups(support, default_rng(seed), max_k)
        plateau = find_longest_plateau(count, max_k)
        evidence = {i: float(r) for i, r in enumerate(count.ratios, 1) if np.isfinite(r)}
        k = plateau.k or count.k1
    labels = _cluster_spectral(moments, EstimatorOptions(k=k), default_rng(seed))
    return Partition(labels, k, support, evidence=evidence, plateau=plateau)


def _cluster_correlation(moments: Moments, options: EstimatorOptions, rng: Generator) -> np.ndarray:
    return spectral.cluster_correlations(moments, options.k, rng, options.correlation_starts)


def _fit_correlation(moments: Moments, options: EstimatorOptions, rng: Generator) -> Estimate:
    return Estimate(_cluster_correlation(moments, options, rng))


def _fit_mle(moments: Moments, options: EstimatorOptions, rng: Generator) -> Estimate:
    intervals = drift_intervals(moments)
    return Estimate(drift=intervals.uncorrected, details={"intervals": intervals})


def _score_mle(estimate: Estimate, truth: Truth) -> dict[str, float]:
    intervals, covariance = estimate.details["intervals"], truth.noise.get_brownian_covariance()
    scores = compute_coverage(intervals.drift, intervals.standard_errors, truth)
    scores["noise_error"] = compute_relative_error(intervals.noise_covariance, covariance)
    if truth.block_model is not None and estimate.drift is not None:
        network = estimate.drift - np.diag(np.diag(estimate.drift))
        error = network + network.T - truth.block_model.compute_population_network(truth.psi2)
        scores["population_error"] = np.abs(np.linalg.eigvalsh(error)).max()
    return scores


_MLE_METRICS = (
    *COVERAGE_METRICS,
    make_loss("noise_error", "Frobenius norm of the error of Σ, relative to Σ's"),
    make_loss(
        "population_error", "spectral norm of Ψ̂ + Ψ̂ᵀ less the population matrix of Lemma 4.1"
    ),
)
SPECTRAL = Estimator(
    _fit_spectral,
    _score_spectral,
    (make_proportion("misclustered", "share of series misclustered by Definition 5", best="min"),),
    needs_variation=False,
    cluster_panel=_cluster_spectral,
    partition_panel=_partition_spectral,
)
CORRELATION = Estimator(
    _fit_correlation,
    needs_variation=False,
    cluster_panel=_cluster_correlation,
    option_names=("correlation_starts",),
)
MLE = Estimator(_fit_mle, _score_mle, _MLE_METRICS, returns_labels=False)
