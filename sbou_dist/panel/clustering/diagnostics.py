"""Diagnostics of each series of a preprocessed panel, which need no fitted drift."""

import numpy as np
import pandas as pd

from sbou_dist.messages import format_name_list, format_option
from sbou_dist.panel.preprocessing.pipeline import PreprocessedPanel
from sbou_dist.panel.preprocessing.selection import MIN_SERIES
from sbou_dist.panel.preprocessing.time_axis import TimeAxis

_ADF_LAGS = 4
_MIN_ADF_VALUES = 25
_MAX_RETURN_AUTOCORRELATION = 0.1
_MAX_COLLINEARITY_ROWS = 1000
_MAX_NULL_EIGENVALUE = 1e-3


def compute_adf_statistic(series: np.ndarray) -> float:
    """Return the augmented Dickey-Fuller statistic with a constant, or NaN for too few values.

    Gaps are closed up, which keeps the asymptotic null distribution (Ryan and Giles, 1998).
    """
    series = series[~np.isnan(series)]
    if len(series) < _MIN_ADF_VALUES:
        return np.nan
    lagged = np.lib.stride_tricks.sliding_window_view(np.diff(series), _ADF_LAGS + 1)
    table = np.column_stack([series[_ADF_LAGS:-1], lagged])
    table -= table.mean(axis=0)
    gram = table.T @ table
    inverse = np.linalg.pinv(gram[:-1, :-1])
    slopes = inverse @ gram[:-1, -1]
    variance = (gram[-1, -1] - slopes @ gram[:-1, -1]) / (len(table) - _ADF_LAGS - 2)
    return slopes[0] / np.sqrt(variance * inverse[0, 0]) if variance * inverse[0, 0] > 0 else np.nan


def estimate_decay_rates(values: np.ndarray, time_axis: TimeAxis) -> np.ndarray:
    """Approximate each series' rate of mean reversion by E[ΔY²/Δ] / (2 Var Y)."""
    spacings = np.diff(time_axis.times)
    is_nominal = spacings <= 1.5 * time_axis.step
    rates = np.zeros(values.shape[1])
    for i, series in enumerate(values.T):
        squares = np.diff(series)[is_nominal] ** 2
        observed = ~np.isnan(squares)
        if observed.any() and (variance := np.nanvar(series)) > 0:
            duration = spacings[is_nominal][observed].sum()
            rates[i] = squares[observed].sum() / duration / (2 * variance)
    return rates


def compute_diagnostics(panel: PreprocessedPanel) -> pd.DataFrame:
    """Return each series' missing proportion and unit-root test, which is NA if not possible."""
    values = panel.values.to_numpy()
    statistics = np.array([compute_adf_statistic(series) for series in values.T])
    critical_values = -2.86154 - 2.8903 / panel.values.count().to_numpy()  # MacKinnon (2010), 5%
    columns = {
        "missing_share": np.isnan(values).mean(axis=0),
        "dickey_fuller": statistics,
        "may_have_unit_root": pd.arrays.BooleanArray(
            statistics > critical_values, np.isnan(statistics)
        ),
    }
    return pd.DataFrame(columns, panel.values.columns.rename("series"))


def mask_returns(panel: PreprocessedPanel) -> np.ndarray:
    """Mark the series with nearly no autocorrelation, if they are the majority."""
    decays = estimate_decay_rates(panel.values.to_numpy(), panel.time_axis) * panel.time_axis.step
    bounds = _MAX_RETURN_AUTOCORRELATION + 1 / np.sqrt(panel.values.count().to_numpy())
    is_white_noise = 1 - decays < bounds
    return is_white_noise & (is_white_noise.mean() > 0.5)


def describe_collinearity(panel: PreprocessedPanel) -> list[str]:
    """Warn if a few factors explain all increments, up to rounding."""
    increments = panel.values.diff().dropna().iloc[-_MAX_COLLINEARITY_ROWS:]
    increments = increments.loc[:, increments.std() > 0]
    if min(increments.shape) < MIN_SERIES:
        return []
    standardized = (increments - increments.mean()) / increments.std()
    eigenvalues = np.linalg.svdvals(standardized.to_numpy()) ** 2 / len(increments)
    rank, d = np.count_nonzero(eigenvalues > _MAX_NULL_EIGENVALUE), increments.shape[1]
    if 2 * rank >= min(increments.shape):
        return []
    return [
        f"{d - rank:,} of {d:,} series are collinear with the others, as the points of a smooth "
        "curve are. Such a panel has factors rather than groups: use `sbou qvpca` (in Python, "
        "`fit_curves`)."
    ]


def collect_warnings(panel: PreprocessedPanel, diagnostics: pd.DataFrame) -> list[str]:
    """Warn of series that have a unit root or no memory, since neither has a useful drift."""
    d, warnings = len(diagnostics), []
    if len(names := diagnostics.index[diagnostics["may_have_unit_root"].fillna(False)]):
        warnings.append(
            f"{len(names)} of {d} series may have a unit root ({format_name_list(names, 4)}). "
            "They do not clearly revert to a mean, so their drift and its errors are unreliable. "
            "The groups in the innovations are not affected."
        )
    if count := mask_returns(panel).sum():
        warnings.append(
            f"{count} of {d} series look like returns or differences: a value says next to "
            "nothing about the next. For the drift, fit the undifferenced levels, such as log "
            "prices. The groups in the innovations suit returns as they are: select them with "
            f"{format_option('estimator', 'innovations')}."
        )
    return warnings


def compute_autocorrelation(panel: PreprocessedPanel, name: str, max_lag: int) -> np.ndarray:
    """Return the autocorrelation at 0 to `max_lag` nominal steps, from pairs at that distance."""
    times, step, series = panel.time_axis.times, panel.time_axis.step, panel.values[name].to_numpy()
    centred = series - np.nanmean(series)
    covariances = np.full(max_lag + 1, np.nan)
    for lag in np.unique(np.linspace(0, max_lag, 120).astype(int)):
        window_starts = times + max(lag - 0.5, 0) * step
        rows = np.minimum(np.searchsorted(times, window_starts), len(times) - 1)
        is_in_window = (times[rows] >= window_starts) & (times[rows] < window_starts + step)
        products = (centred * centred[rows])[is_in_window]
        if np.count_nonzero(~np.isnan(products)) > 10:
            covariances[lag] = np.nanmean(products)
    return covariances / covariances[0]
