"""The sentences that summarize a fit for the user, in one section for each kind of groups."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from sbou_dist.inference.sequential_test import MIN_P_VALUE
from sbou_dist.messages import format_count, format_name_list, format_option
from sbou_dist.panel.clustering.drift.summary import describe_group_evidence
from sbou_dist.panel.clustering.grouping import Grouping
from sbou_dist.panel.clustering.innovations import InnovationFit
from sbou_dist.panel.clustering.pipeline import GroupFit, compute_agreement

_STABILITY_RATINGS = {0.75: "stable", 0.4: "partly stable", -math.inf: "not stable"}
_AGREEMENT_RATINGS = {0.9: "much the same", 0.4: "partly the same", -math.inf: "different"}
_NEAR_BEST = 0.98
_MIN_FORECAST_DIFFERENCE = 0.001


@dataclass(frozen=True)
class Section:
    """One kind of groups. `meaning` says what the series of one group do."""

    title: str
    meaning: str
    sentences: list[str]
    grouping: Grouping

    @property
    def heading(self) -> str:
        return f"{self.title} (series that {self.meaning})"


def build_sections(fit: GroupFit) -> list[Section]:
    """Return a section for each kind of groups, those with evidence first."""
    innovations, drift = fit.innovation_fit, fit.drift_fit
    sentences = describe_innovation_evidence(innovations) + _describe_stability(fit, innovations)
    meaning = "are hit by the same shocks at the same time"
    sections = [Section("Groups in the innovations", meaning, sentences, innovations)]
    has_evidence = {innovations.estimator: innovations.has_evidence and innovations.k > 1}
    if drift is not None:
        sentences = describe_group_evidence(drift) + _describe_stability(fit, drift)
        meaning = "drive each other's later changes"
        sections.insert(0, Section("Groups in the drift", meaning, sentences, drift))
        has_evidence[drift.estimator] = drift.has_evidence and drift.k > 1
    sections.sort(
        key=lambda s: (not has_evidence[s.grouping.estimator], s.grouping is not fit.selected_fit)
    )
    if (baseline := fit.selected_fit) is fit.baseline_fit:
        source = "the innovations" if drift is None else "the drift"
        origin = "was given" if fit.options.k else f"comes from {source}"
        sentences = [f"k = {baseline.k} {origin}.", *_describe_stability(fit, baseline)]
        meaning = "have correlated levels"
        sections.insert(0, Section("Groups of the baseline", meaning, sentences, baseline))
    return sections


def describe_innovation_evidence(fit: InnovationFit) -> list[str]:
    """State the test's result and the choice of k."""
    relation = "≤" if fit.p_value <= MIN_P_VALUE else "="
    test = f"p {relation} {fit.p_value:.2g} in the test of at most one common factor"
    evidence = f"evidence of groups in the innovations ({test})"
    if fit.options.k is not None:
        verdict = "There is" if fit.has_evidence else "There is no clear"
        return [f"{verdict} {evidence}.", f"k = {fit.k} was given."]
    if not fit.has_evidence:
        return [f"There is no {evidence}, so k = 1."]
    if fit.max_k == 1:
        return [f"There is {evidence}, but {format_option('max_k', 1)} allows no split."]
    if fit.k == 1:
        return [f"The innovations depart from one factor ({test}), but too little to form groups."]
    return [f"There is {evidence}.", _describe_group_count(fit)]


def _describe_group_count(fit: InnovationFit) -> str:
    scores = fit.modularities
    alternatives = [k for k in scores if k != fit.k and scores[k] > _NEAR_BEST * scores[fit.k]]
    sentence = f"The best split has k = {fit.k}"
    if alternatives:
        sentence += f", though k = {' or '.join(map(str, alternatives))} is nearly as good"
    if fit.k == fit.max_k < fit.scores.shape[1] // 2:
        sentence += f". That is the largest k tried: raise it with {format_option('max_k')}"
    return f"{sentence}."


def describe_forecast_errors(fit: GroupFit) -> list[str]:
    """State whether the drift's network predicts rows that it was not fitted to."""
    if fit.drift_fit is None:
        return []
    if (errors := fit.forecast_errors) is None:
        return ["The panel is too short to check forecasts on held-out rows."]
    verdict = "about as well as"
    if abs(errors.network - 1) > max(2 * errors.network_standard_error, _MIN_FORECAST_DIFFERENCE):
        verdict = "better than" if errors.network < 1 else "worse than"
    return [
        f"On the last {errors.step_count:,} steps, held out, the drift's network forecasts one "
        f"step ahead {verdict} independent AR(1) models: its mean squared error is "
        f"{errors.network:.3f} times theirs (standard error {errors.network_standard_error:.3f}), "
        f"and a plain VAR(1)'s {errors.var:.3f} times."
    ]


def describe_comparisons(fit: GroupFit) -> list[str]:
    """Compare the kinds of groups with each other and with the baseline."""
    drift, innovations, baseline, sentences = (
        fit.drift_fit,
        fit.innovation_fit,
        fit.baseline_fit,
        [],
    )
    if drift is not None and min(drift.k, innovations.k) > 1:
        comparison = _describe_similarity(drift, innovations)
        sentences.append(f"The drift and the innovations have {comparison}.")
    if fit.k == 1 < innovations.k:
        sentences.append(
            f"The labels and k = 1 are those of {fit.selected_fit.estimator}. For the innovations' "
            f"groups in their place, use {format_option('estimator', innovations.estimator)}."
        )
    if baseline is not None and baseline is not (selected := fit.selected_fit) and fit.k > 1:
        sentence = f"The correlation baseline and {selected.estimator} find "
        sentence += f"{_describe_similarity(selected, baseline)}."
        if baseline.stability is not None:
            sentence += f" The baseline's stability is {baseline.stability.mean_ari:z.2f}."
        sentences.append(sentence)
    return sentences


def describe_agreement(user_labels: pd.Series, agreement: pd.DataFrame) -> list[str]:
    scores = [
        f"{estimator} "
        + " and ".join(
            f"{row.ari:z.2f} with {format_count(row.k, 'group')}" for row in rows.itertuples()
        )
        for estimator, rows in agreement.groupby("estimator", sort=False)
    ]
    sentences = [f"Agreement with your labels (adjusted Rand index): {'; '.join(scores)}."]
    if len(unlabelled_names := user_labels.index[user_labels.isna()]):
        sentences.append(f"Your labels do not cover {format_name_list(unlabelled_names, 4)}.")
    return sentences


def _get_rating(ari: float, ratings: dict[float, str]) -> str:
    return next(rating for min_ari, rating in ratings.items() if ari >= min_ari)


def _describe_similarity(first: Grouping, second: Grouping) -> str:
    ari = compute_agreement(first, second)
    return f"{_get_rating(ari, _AGREEMENT_RATINGS)} groups (adjusted Rand index {ari:z.2f})"


def _describe_stability(fit: GroupFit, grouping: Grouping) -> list[str]:
    if (stability := grouping.stability) is None:
        message = "Stability is unknown: the halves of the panel cannot be fitted."
        return [message] if grouping.k > 1 and fit.options.resamples else []
    ari, stable_count = stability.mean_ari, np.count_nonzero(stability.by_series >= 0.8)
    return [
        f"The groups are {_get_rating(ari, _STABILITY_RATINGS)}: fits to two random halves of the "
        f"time span agree at {ari:z.2f} (adjusted Rand index: 1 is the same, 0 is chance), and "
        f"{stable_count} of {len(stability.by_series)} series keep their group in at least 80% of "
        "these fits." + (" With half the data, this errs low." if ari < 0.75 else "")
    ]
