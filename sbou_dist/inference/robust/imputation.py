"""Imputation of missing states, so that one missing cell does not cost the other series a step.

An imputed value depends on no later row. It then approximates the conditional mean of the state,
and its error is uncorrelated with the instruments. Imputed values are never used as responses.
"""

import numpy as np

_MIN_RIDGE = 1e-6


def impute_states(values: np.ndarray, spacings: np.ndarray) -> np.ndarray:
    """Return the centred `values` (n + 1, d) without NaN. `spacings` (n,) are in nominal steps.

    A missing state is its regression on the observed states of its row, plus the decayed residual
    of the same regression in the previous row.
    """
    is_missing = np.isnan(values)
    if not is_missing.any():
        return values
    states = np.where(is_missing, 0, values)
    precision = _estimate_precision(states, ~is_missing)
    persistence = _estimate_persistence(states, is_missing, precision)
    previous_mask, gain = np.zeros(values.shape[1], bool), precision[:0]
    for row in np.flatnonzero(is_missing.any(axis=1)):
        mask = is_missing[row]
        if (mask != previous_mask).any():
            previous_mask, gain = mask, np.linalg.solve(precision[mask][:, mask], precision[mask])
        residual = persistence[mask] ** spacings[row - 1] * (gain @ states[row - 1]) if row else 0
        states[row, mask] = residual - gain @ states[row]
    return states


def _estimate_precision(states: np.ndarray, is_observed: np.ndarray) -> np.ndarray:
    """Invert the pairwise-complete covariance, with a ridge that exceeds its sampling error."""
    indicators = is_observed.astype(float)
    squares = (states**2).T @ indicators
    correlation = states.T @ states / np.sqrt(np.maximum(squares * squares.T, 1e-300))
    ridge = max(-2 * np.linalg.eigvalsh(correlation)[0], _MIN_RIDGE)
    deviations = np.sqrt(np.diag(squares) / indicators.sum(axis=0))
    return np.linalg.inv(correlation + ridge * np.eye(len(squares))) / np.outer(
        deviations, deviations
    )


def _estimate_persistence(
    states: np.ndarray, is_missing: np.ndarray, precision: np.ndarray
) -> np.ndarray:
    """Return the lag-1 autocorrelation of each series' regression residual, within [0, 1]."""
    is_pair = ~(is_missing[1:] | is_missing[:-1])
    # Increments without the missing cells, which would otherwise look like fast noise.
    increments = (np.diff(states, axis=0) * is_pair) @ precision
    squares = np.einsum("ti,ti,ti->i", increments, increments, is_pair) / is_pair.sum(axis=0)
    return np.clip(1 - squares / (2 * np.diag(precision)), 0, 1)
