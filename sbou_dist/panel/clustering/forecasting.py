"""Forecasts from the drift's network, and their hold-out error beside two plain autoregressions."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from sbou_dist.errors import InputError
from sbou_dist.inference.innovations.residuals import fit_autoregression, raise_coefficient
from sbou_dist.panel.clustering.drift.fit import DriftFit, fit_drift
from sbou_dist.panel.preprocessing.pipeline import PreprocessedPanel

HOLDOUT_FRACTION = 0.2
_BATCH_COUNT = 10
_MIN_HOLDOUT_STEPS = 3 * _BATCH_COUNT


@dataclass(frozen=True)
class ForecastErrors:
    """One-step errors on the last rows of a panel, of models that were fitted to the others.

    Attributes
    ----------
    network, var : float
        The mean squared error of the drift's network and of a least-squares VAR(1), relative to
        that of each series' own AR(1), and averaged over the series.
    network_standard_error : float
        The standard error of `network`, from the means of ten batches of steps.
    step_count : int
        The number of steps that were held out.
    """

    network: float
    var: float
    network_standard_error: float
    step_count: int


@dataclass(frozen=True)
class _Regression:
    """Pairs of rows one nominal step apart. Only `targets` hold NaN."""

    states: np.ndarray
    targets: np.ndarray

    def fit_own_terms(self, cross_terms: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
        """Return each series' own coefficient and intercept, given the other series' effects."""
        targets = np.ma.masked_invalid(self.targets - cross_terms)
        states = np.ma.array(self.states, mask=targets.mask)
        centred = states - states.mean(axis=0)
        slopes = ((centred * targets).sum(axis=0) / (centred**2).sum(axis=0)).filled(0)
        return slopes, (targets - slopes * states).mean(axis=0).filled(0)


@dataclass(frozen=True)
class _NetworkModel:
    """E[Y(t + Δ)] = intercepts + slopes Y(t), plus `effects` Y(t) among the series at `columns`."""

    intercepts: np.ndarray
    slopes: np.ndarray
    columns: np.ndarray
    effects: np.ndarray

    def predict(self, states: np.ndarray) -> np.ndarray:
        predictions = self.intercepts + self.slopes * states
        predictions[:, self.columns] += states[:, self.columns] @ self.effects.T
        return predictions


def forecast_values(
    panel: PreprocessedPanel, drift_fit: DriftFit | None, step_count: int
) -> np.ndarray:
    """Return the next `step_count` rows of `panel.values`; without a drift, by AR(1) alone."""
    row_count = len(panel.values)
    states = _fill_states(panel, row_count)
    regression = _pair_rows(panel, states, 0, row_count)
    model, rows = _fit_network(regression, panel.values.columns, drift_fit), [states[-1:]]
    for _ in range(step_count):
        rows.append(model.predict(rows[-1]))
    return np.vstack(rows[1:])


def measure_forecast_errors(panel: PreprocessedPanel, drift_fit: DriftFit) -> ForecastErrors | None:
    """Refit the drift without the last rows. Return None if either part is too short."""
    row_count = len(panel.values)
    split = round((1 - HOLDOUT_FRACTION) * row_count)
    options = replace(drift_fit.options, k=drift_fit.k, resamples=0)
    try:
        training_fit = fit_drift(panel.truncate_rows(split), options)
    except InputError:
        return None
    panel = replace(panel, values=panel.values[training_fit.names])
    states = _fill_states(panel, split)
    training = _pair_rows(panel, states, 0, split)
    holdout = _pair_rows(panel, states, split - 1, row_count)
    predictions = [
        _fit_network(training, training_fit.names, None).predict(holdout.states),
        _fit_network(training, training_fit.names, training_fit).predict(holdout.states),
        _predict_by_least_squares(training, holdout.states),
    ]
    squares = (np.array(predictions) - holdout.targets) ** 2
    is_scored = np.count_nonzero(squares[0] > 0, axis=0) >= _MIN_HOLDOUT_STEPS
    if not is_scored.any():
        return None
    # Each series has the same weight, and the sum of its AR(1) losses is 1.
    losses = np.nansum(
        squares[..., is_scored] / np.nansum(squares[0][:, is_scored], axis=0), axis=2
    )
    losses /= is_scored.sum()
    batch_sums = [batch.sum() for batch in np.array_split(losses[1] - losses[0], _BATCH_COUNT)]
    standard_error = np.std(batch_sums, ddof=1) * np.sqrt(_BATCH_COUNT)
    network, var = losses[1:].sum(axis=1).tolist()
    return ForecastErrors(network, var, float(standard_error), len(holdout.states))


def _fill_states(panel: PreprocessedPanel, training_rows: int) -> np.ndarray:
    """Replace each missing value by its series' AR(1) forecast from the last observed one."""
    states, times = panel.values.to_numpy(copy=True), panel.time_axis.times / panel.time_axis.step
    for series in states.T:
        if (is_missing := np.isnan(series)).any():
            mean = np.nanmean(series[:training_rows])
            coefficient = fit_autoregression(series[:training_rows], times[:training_rows])
            rows = np.maximum.accumulate(np.where(is_missing, 0, np.arange(len(series))))
            deviations = np.nan_to_num(series[rows] - mean)
            series[:] = mean + raise_coefficient(coefficient, times - times[rows]) * deviations
    return states


def _pair_rows(panel: PreprocessedPanel, states: np.ndarray, start: int, stop: int) -> _Regression:
    spacings = np.diff(panel.time_axis.times[start:stop]) / panel.time_axis.step
    rows = start + np.flatnonzero(np.abs(spacings - 1) <= 0.5)
    return _Regression(states[rows], panel.values.to_numpy()[rows + 1])


def _fit_network(regression: _Regression, names: pd.Index, fit: DriftFit | None) -> _NetworkModel:
    """Take the other series' effects from the drift, along its edges alone.

    Setting the other entries to 0 would be wrong for correlated series. So the drift's prediction
    is projected on the series that have an edge. Without edges the model is an AR(1).
    """
    columns = np.empty(0, int) if fit is None else names.get_indexer(fit.names)
    effects, cross_terms = np.zeros((len(columns),) * 2), np.zeros(regression.states.shape)
    if fit is not None:
        states = regression.states[:, columns]
        scales = np.maximum(states.std(axis=0), np.finfo(float).tiny)
        covariance = np.cov(states / scales, rowvar=False)
        products = fit.compute_transition() * scales @ covariance
        for target, is_source in enumerate(fit.mask_edges() | np.eye(len(columns), dtype=bool)):
            block = covariance[np.ix_(is_source, is_source)]
            effects[target, is_source] = np.linalg.lstsq(block, products[target, is_source])[0]
        effects /= scales
        np.fill_diagonal(effects, 0)
        cross_terms[:, columns] = states @ effects.T
    slopes, intercepts = regression.fit_own_terms(cross_terms)
    return _NetworkModel(intercepts, slopes, columns, effects)


def _predict_by_least_squares(training: _Regression, states: np.ndarray) -> np.ndarray:
    """Regress each series on all of them, over the rows in which it is observed."""
    scales = np.maximum(training.states.std(axis=0), np.finfo(float).tiny)
    design, new_design = (np.c_[x / scales, np.ones(len(x))] for x in (training.states, states))
    gram, cross = design.T @ design, design.T @ np.nan_to_num(training.targets)
    # A ridge of one step's variance, for a regressor that is missing wherever the target is not.
    gram += np.diag(np.append(np.diff(design[:, :-1], axis=0).var(axis=0), 0) + 1e-9)
    slopes = np.linalg.solve(gram, cross)
    for column, is_missing in enumerate(np.isnan(training.targets.T)):
        if len(omitted := design[is_missing]):
            slopes[:, column] = np.linalg.solve(gram - omitted.T @ omitted, cross[:, column])
    return new_design @ slopes
