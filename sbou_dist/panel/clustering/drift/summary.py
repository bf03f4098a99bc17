"""The sentences and the entries of summary.json that describe the drift's groups."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from sbou_dist.inference.bayes.testing import MIN_SERIES
from sbou_dist.inference.sequential_test import MIN_P_VALUE
from sbou_dist.messages import format_count, format_option
from sbou_dist.panel.clustering.drift.fit import DriftFit

# Smaller departures are allowed for too, but not mentioned. Gaussian noise has 0.3% clipped.
_MIN_VOLATILITY_RATIO = 1.3
_MIN_CLIPPED_FRACTION = 0.006
_MIN_COARSE_DECAY = 0.2


def describe_group_evidence(fit: DriftFit) -> list[str]:
    """State the test's result, the choice of k, and what the estimate allows for."""
    return [_describe_evidence(fit), _describe_group_count(fit), *_describe_adjustments(fit)]


def build_drift_record(fit: DriftFit | None) -> dict[str, Any]:
    """Return the same keys whether or not the drift was estimated."""
    return {
        "p_value": fit and fit.p_value,
        "evidence_of_groups": fit and fit.has_evidence,
        "evidence_for_k": fit and {str(k): value for k, value in fit.partition.evidence.items()},
        "continuum": fit and fit.is_continuum,
        "plateau": fit and fit.partition.plateau and asdict(fit.partition.plateau),
        "steps": fit and int(fit.estimate.is_observed.any(axis=1).sum()),
        "drift_increments": fit and fit.increment_count,
        "drift_adjustments": fit and _build_adjustment_record(fit),
        "edges": fit and len(fit.build_edge_table()),
    }


def _build_adjustment_record(fit: DriftFit) -> dict[str, Any] | None:
    if fit.estimate.robust is None:
        return None
    record = asdict(fit.estimate.robust.adjustments)
    for kind in ("persistent", "unresolved"):
        record[f"{kind}_series"] = list(map(str, fit.names[record.pop(f"is_{kind}")]))
    return record


def _describe_evidence(fit: DriftFit) -> str:
    if len(fit.names) < MIN_SERIES and not fit.has_evidence:
        return f"The drift's {len(fit.names)} series are too few to test for groups."
    relation = "≤" if fit.p_value <= MIN_P_VALUE else "="
    test = f"p {relation} {fit.p_value:.2g} in the test of no groups"
    evidence = f"evidence of groups in the drift ({test})"
    if fit.k == 1 and fit.has_evidence:
        return f"The drift shows structure ({test}), but the series were not split into groups."
    if fit.k == 1:
        explanation = "There may be none, or the panel may be too short to show them."
        return f"There is no {evidence}. {explanation}"
    if not fit.has_evidence:
        return f"There is no clear {evidence}. The split into {fit.k} groups below may be noise."
    if fit.is_continuum:
        return (
            f"The drift's network is clustered ({test}), but not in sharp blocks: it varies "
            "gradually, as among series along a ring or across a map. The groups are one way to "
            "cut it, so no membership probabilities are given."
        )
    if fit.warnings:
        return f"There is {evidence}, as far as the model holds: see the warnings."
    return f"There is {evidence}."


def _describe_group_count(fit: DriftFit) -> str:
    evidence, plateau, k = fit.partition.evidence, fit.partition.plateau, fit.partition.k
    if fit.k < k:
        return f"Of the {k} groups that were fitted, only {fit.k} hold any series."
    if fit.is_k_given:
        return f"k = {k} was given."
    if plateau and plateau.k is None:
        return f"No split has groups of {plateau.sizes[0]} series or more, so k = {k} is plain K̂₁."
    if plateau:
        return (
            f"The plateau rule, which takes groups for granted, gives k = {k} (plateau share "
            f"{plateau.share:.2f}, switches {plateau.switches})."
        )
    if k == 1:
        return "No split is clearly better than a single group, so k = 1."
    alternatives = " or ".join(str(n) for n in evidence if n != k and evidence[n] > evidence[k] - 3)
    sentence = f"The best fit has k = {k}"
    sentence += f", though k = {alternatives} fits nearly as well." if alternatives else "."
    if k == max(evidence):
        sentence += f" That is the largest k tried: raise it with {format_option('max_k')}."
    return sentence


def _describe_adjustments(fit: DriftFit) -> Iterator[str]:
    if fit.estimate.robust is None:
        return
    adjustments = fit.estimate.robust.adjustments
    if adjustments.lag:
        sentence = (
            "The noise is autocorrelated, as in averaged, smoothed or noisily measured data, so "
            f"the drift uses the state {format_count(adjustments.lag, 'row')} earlier as an "
            "instrument."
        )
        if adjustments.grouping_lag < adjustments.lag:
            sentence += f" Groups and edges use the more precise lag {adjustments.grouping_lag}."
        yield sentence
    if adjustments.volatility_ratio > _MIN_VOLATILITY_RATIO:
        yield (
            f"The common volatility changes by a factor of {adjustments.volatility_ratio:.1f}, so "
            "the drift gives calm steps more weight."
        )
    if adjustments.clipped_fraction > _MIN_CLIPPED_FRACTION:
        yield (
            f"The noise has jumps or heavy tails: {adjustments.clipped_fraction:.1%} of the "
            "residuals were clipped at three standard deviations."
        )
    if (decay := fit.diagnostics["decay_per_step"].median()) > _MIN_COARSE_DECAY:
        yield (
            f"The sampling is coarse (median decay of {decay:.2g} per step), so the drift is the "
            "logarithm of the transition, which separates direct from indirect effects."
        )
    if adjustments.factor_count:
        factors = format_count(adjustments.factor_count, "latent factor")
        yield f"Removed the effect of {factors}, which would look like edges or groups."
    if not (adjustments.has_network or fit.has_evidence):
        yield (
            "Noise and common factors alone could explain the drift off its diagonal, so edges are "
            "withheld unless they are significant one by one."
        )
    elif (count := adjustments.is_persistent.sum()) > 1:
        yield (
            f"Among the {count} series that may be random walks, edges are withheld unless they "
            "are significant one by one."
        )
