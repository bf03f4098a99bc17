"""Diagnostics of the fitted drift."""

import numpy as np
import pandas as pd

from sbou_dist.inference.drift import estimate_drift
from sbou_dist.messages import format_name_list, format_option
from sbou_dist.panel.clustering.drift.data import DriftData
from sbou_dist.panel.clustering.drift.estimates import DriftEstimate
from sbou_dist.panel.clustering.drift.steps import Steps

_MAX_RESIDUAL_CORRELATION = 0.2
_MAX_DECAY_PER_STEP = 0.5


def _compute_residual_autocorrelation(steps: Steps, drift: np.ndarray) -> np.ndarray:
    is_adjacent = np.diff(steps.start_rows) == 1
    correlations = np.zeros(len(drift))
    for i, drift_term in enumerate(drift @ steps.states.T):
        residuals = (steps.increments[:, i] + drift_term * steps.spacings) / np.sqrt(steps.spacings)
        residuals = np.where(steps.missing_mask[:, i], 0, residuals - residuals.mean())
        # Winsorized, so that a few jumps do not mask the correlation of the other residuals.
        residuals = residuals.clip(*np.quantile(residuals, [0.005, 0.995]))
        correlations[i] = (residuals[1:] * is_adjacent) @ residuals[:-1] / (residuals @ residuals)
    return correlations


def compute_diagnostics(data: DriftData, estimate: DriftEstimate) -> pd.DataFrame:
    """Return each series' decay per step, and the autocorrelation of its likelihood residuals."""
    drift = estimate_drift(data.compute_moments()) * data.scales[:, None] / data.scales
    columns = {
        "residual_autocorrelation": _compute_residual_autocorrelation(data.steps, drift),
        "decay_per_step": np.diag(estimate.drift) * data.time_axis.step,
    }
    return pd.DataFrame(columns, data.values.columns.rename("series"))


def collect_warnings(
    diagnostics: pd.DataFrame, estimate: DriftEstimate, has_returns: bool
) -> list[str]:
    """Return a warning for each departure from the model that `estimate` does not allow for.

    If `has_returns`, the panel's own warning already explains the fast decay.
    """
    d, step_count, warnings = len(diagnostics), estimate.moments.steps, []
    if estimate.robust is None:
        warnings += _describe_model_violations(diagnostics, step_count)
    else:
        adjustments = estimate.robust.adjustments
        if not adjustments.is_lag_sufficient:
            warnings.append(
                f"The noise is still autocorrelated beyond lag {adjustments.lag}, the longest at "
                "which the states are informative. The drift is then an average over time scales, "
                "and edges are withheld unless they are significant one by one."
            )
        if len(names := diagnostics.index[adjustments.is_unresolved]) and not has_returns:
            warnings.append(
                f"{len(names)} of {d} series lose a whole deviation within one step "
                f"({format_name_list(names, 4)}), or nearly follow from the others, so their "
                "rates are not identified."
            )
    if step_count < 10 * d:
        warnings.append(f"{step_count:,} steps are few for the {d**2:,} entries of the drift.")
    return warnings


def _describe_model_violations(diagnostics: pd.DataFrame, step_count: int) -> list[str]:
    d, violations = len(diagnostics), []
    correlation = diagnostics["residual_autocorrelation"]
    is_correlated = correlation.abs() > max(_MAX_RESIDUAL_CORRELATION, 3 / np.sqrt(step_count))
    if is_correlated.mean() > 0.1:
        violations.append(
            f"The residuals of {is_correlated.sum()} of {d} series are autocorrelated (median "
            f"{correlation[is_correlated].median():.2f} at lag 1), as for averaged or noisy data."
        )
    if len(names := diagnostics.index[diagnostics["decay_per_step"] > _MAX_DECAY_PER_STEP]):
        violations.append(
            f"{len(names)} of {d} series lose over half of a deviation within one step "
            f"({format_name_list(names, 4)})."
        )
    advice = (
        "The paper's estimate of the drift is then biased; the defaults of "
        f"{format_option('estimator')} and {format_option('threshold')} allow for this."
    )
    return [f"{violation} {advice}" for violation in violations]
