"""The two estimates of a panel's drift: the robust default, and the paper's."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from sbou_dist.inference.drift import drift_intervals
from sbou_dist.inference.moments import Moments
from sbou_dist.inference.robust.estimation import RobustDrift, estimate_robust_drift
from sbou_dist.inference.robust.regression import find_observed_increments
from sbou_dist.panel.clustering.drift.data import DriftData
from sbou_dist.panel.fit_options import FitOptions
from sbou_dist.panel.preprocessing.pipeline import PreprocessedPanel


@dataclass(frozen=True)
class DriftEstimate:
    """Q and its standard errors in the data's units, and the moments from which groups follow."""

    drift: np.ndarray
    standard_errors: np.ndarray
    transition: np.ndarray
    """A in E[Y(t + Δ) | Y(t)] = A Y(t) + constant, for the nominal step Δ."""
    moments: Moments
    compute_block_moments: Callable[[np.ndarray], Moments]
    is_observed: np.ndarray
    """(n, d): the increments that were passed to the estimator."""
    robust: RobustDrift | None
    """None for the paper's estimate."""


def estimate_panel_drift(
    panel: PreprocessedPanel, data: DriftData, options: FitOptions
) -> DriftEstimate:
    """Use the paper's estimate only if `options` name its estimator or its jump filter."""
    if options.estimator == "spectral" or options.threshold == "power":
        return _estimate_by_likelihood(data)
    values, times = data.values.to_numpy(), data.time_axis.times
    is_observed, harmonics = find_observed_increments(values, times), panel.seasonality.harmonics
    rows = np.flatnonzero(is_observed.any(axis=1))
    clock_ratio = panel.calendar_axis.span / panel.time_axis.span
    robust = estimate_robust_drift(
        values,
        times,
        clip_jumps=options.threshold != "none",
        removed_frequencies=list(harmonics.frequencies * clock_ratio) if harmonics else [],
        information_fraction=panel.seasonality.retained_variance_fraction,
        blocks=[rows[indices] for indices in panel.split_rows(rows)],
    )
    return DriftEstimate(
        robust.drift,
        robust.standard_errors,
        robust.transition,
        robust.moments,
        robust.compute_moments,
        is_observed,
        robust,
    )


def _estimate_by_likelihood(data: DriftData) -> DriftEstimate:
    moments, ratios = data.compute_moments(), data.scales[:, None] / data.scales
    intervals = drift_intervals(moments)
    drift, errors = intervals.drift * ratios, intervals.standard_errors * ratios
    is_observed = np.zeros((len(data.values) - 1, len(drift)), bool)
    is_observed[data.steps.start_rows] = ~data.steps.missing_mask
    transition = np.eye(len(drift)) - data.time_axis.step * drift
    return DriftEstimate(
        drift, errors, transition, moments, data.compute_moments, is_observed, None
    )
