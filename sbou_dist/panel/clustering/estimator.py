"""The scikit-learn interface to the clustering of a panel."""

import os
import warnings
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from sbou_dist.errors import InputError
from sbou_dist.io.cell_parsing import format_name
from sbou_dist.io.panel_reader import read_panel
from sbou_dist.io.sources import convert_xarray_to_frame
from sbou_dist.panel.clustering.forecasting import ForecastErrors
from sbou_dist.panel.clustering.grouping import NO_GROUP
from sbou_dist.panel.clustering.pipeline import find_groups
from sbou_dist.panel.fit_options import FitOptions


class SBOUClustering(ClusterMixin, BaseEstimator):
    """Cluster the series of a panel by its Ornstein-Uhlenbeck drift and by its innovations.

    As in `FeatureAgglomeration`, rows are observations and the columns are labelled.

    Parameters
    ----------
    n_clusters : int, optional
        The number of groups. By default it is selected from the data.
    estimator : {"bayes", "innovations", "spectral", "correlation"}, default "bayes"
        The method behind `labels_`. Where the rows are too few for the drift, "innovations"
        replaces the methods that need it, with a warning.
    max_k : int, optional
        The largest number of groups to consider.
    transform : {"none", "log", "diff", "logdiff"}, default "none"
        The transform of each series: its logarithm, its differences, or those of its logarithm.
    clock : {"auto", "calendar", "rows"}, default "auto"
        How time is counted. "rows" makes every row one step. "auto" counts trading days if the
        dates skip weekends and the series do not move over them, and is "calendar" otherwise.
    periods : str or sequence, default "auto"
        The seasonal periods to remove: "auto", "none", or a list such as "day,year" or [24].
    seasonal : {"auto", "mstl", "harmonic"}, default "auto"
        The method of seasonal adjustment.
    threshold : {"adaptive", "power", "none"}, default "adaptive"
        The jump filter.
    scale : bool, default True
        Whether to scale the series to equal noise variance.
    keep_spikes : bool, default False
        Whether to keep isolated outliers, which are otherwise treated as missing.
    dt : float, optional
        The time between rows, for a panel without dates.
    resamples : int, default 0
        The number of split-half resamples that measure stability.
    random_state : int, numpy.random.Generator, numpy.random.RandomState or None, default 0
        The seed of the random starts and resamples.

    Attributes
    ----------
    labels_ : numpy.ndarray
        The group of each column, from 0; −1 for a dropped column.
    groups_ : pandas.Series
        `labels_`, indexed by column name.
    n_clusters_ : int
        The number of groups; 1 if the data show none.
    p_value_ : float
        The p-value of the test that the drift has no groups; with "innovations", that they have
        none.
    innovation_labels_, innovation_groups_, innovation_n_clusters_, innovation_p_value_
        The same for the groups in the innovations, whatever the estimator.
    drift_, standard_errors_ : pandas.DataFrame or None
        Q in dY = −QY dt + dL and its standard errors. Entry (i, j) is the effect of j on i. None
        if the rows are too few for the drift.
    edges_ : pandas.DataFrame or None
        A row for each edge with probability above 0.5.
    residuals_ : pandas.DataFrame
        The innovation of each series at each time, in the units of the transformed data.
    noise_covariance_ : pandas.DataFrame
        The covariance of the innovations per unit time.
    forecast_errors_ : ForecastErrors or None
        The hold-out error of the network and of a VAR(1), relative to independent AR(1) models.
    result_ : GroupFit
        The complete fit, with warnings, stability and the preprocessed panel.
    n_features_in_ : int
        The number of series.
    feature_names_in_ : numpy.ndarray
        The column names, if they are all strings.
    """

    def __init__(
        self,
        n_clusters: int | None = FitOptions.k,
        *,
        estimator: str = FitOptions.estimator,
        max_k: int | None = FitOptions.max_k,
        transform: str = FitOptions.transform,
        clock: str = FitOptions.clock,
        periods: str | Sequence[str | float] = FitOptions.periods,
        seasonal: str = FitOptions.seasonal,
        threshold: str = FitOptions.threshold,
        scale: bool = FitOptions.scale,
        keep_spikes: bool = FitOptions.keep_spikes,
        dt: float | None = FitOptions.dt,
        resamples: int = 0,
        random_state: Any = FitOptions.seed,
    ) -> None:
        self.n_clusters = n_clusters
        self.estimator = estimator
        self.max_k = max_k
        self.transform = transform
        self.clock = clock
        self.periods = periods
        self.seasonal = seasonal
        self.threshold = threshold
        self.scale = scale
        self.keep_spikes = keep_spikes
        self.dt = dt
        self.resamples = resamples
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None, times: Any = None) -> Self:
        """Cluster the columns of `X`.

        Parameters
        ----------
        X : array, pandas.DataFrame, xarray.DataArray or path
            A row for each time and a column for each series, with NaN for missing values.
        y : None
            Ignored.
        times : array-like, optional
            The time of each row, if `X` does not hold the times.

        Returns
        -------
        SBOUClustering
            The fitted estimator.

        Raises
        ------
        InputError
            If a parameter is invalid, or `X` has too few usable rows or series.

        Warns
        -----
        UserWarning
            For each warning that `sbou fit` prints.
        """
        parameters = self.get_params()
        k, seed = parameters.pop("n_clusters"), _to_seed(parameters.pop("random_state"))
        options = FitOptions(k=k, seed=seed, **parameters)
        panel, columns = _read_input(X, times)
        result = self.result_ = find_groups(panel, options)

        for message in result.warnings:
            warnings.warn(message, stacklevel=2)
        self._user_names = {format_name(column): column for column in columns}
        self.groups_ = self._align_labels(result.labels, columns)
        self.labels_ = self.groups_.to_numpy()
        self.n_clusters_, self.p_value_ = result.k, result.p_value
        innovation_fit, drift_fit = result.innovation_fit, result.drift_fit
        self.innovation_groups_ = self._align_labels(innovation_fit.labels, columns)
        self.innovation_labels_ = self.innovation_groups_.to_numpy()
        self.innovation_n_clusters_ = innovation_fit.k
        self.innovation_p_value_ = innovation_fit.p_value
        self.residuals_ = innovation_fit.residuals.rename(columns=self._user_names)
        self.drift_ = self.standard_errors_ = self.edges_ = None
        if drift_fit is not None:
            self.drift_ = self._rename_matrix(drift_fit.drift)
            self.standard_errors_ = self._rename_matrix(drift_fit.standard_errors)
            self.edges_ = edges = drift_fit.build_edge_table()
            for endpoint in ("source", "target"):
                edges[endpoint] = edges[endpoint].map(self._user_names)
        self.n_features_in_ = len(columns)
        if hasattr(self, "feature_names_in_"):
            delattr(self, "feature_names_in_")
        if all(isinstance(column, str) for column in columns):
            self.feature_names_in_ = columns.to_numpy(object)
        return self

    @property
    def noise_covariance_(self) -> pd.DataFrame:
        return self._rename_matrix(self.result_.innovation_fit.compute_covariance())

    @property
    def forecast_errors_(self) -> ForecastErrors | None:
        return self.result_.forecast_errors

    def forecast(self, steps: int = 1) -> pd.DataFrame:
        """Forecast the times that follow the fitted panel.

        Each series follows its own AR(1), plus the drift along the edges that lead into it.

        Parameters
        ----------
        steps : int, default 1
            The number of nominal steps to forecast.

        Returns
        -------
        pandas.DataFrame
            A row for each step and a column for each column of `X`, in its units and with its
            seasonal cycles. A dropped series, such as a constant one, has NaN.

        Raises
        ------
        InputError
            If `steps` is not a positive integer.
        """
        check_is_fitted(self, "result_")
        table = self.result_.forecast(steps).reindex(columns=list(self._user_names))
        return table.set_axis(self.groups_.index, axis=1)

    def _align_labels(self, labels: pd.Series, columns: pd.Index) -> pd.Series:
        return labels.reindex(list(self._user_names), fill_value=NO_GROUP).set_axis(columns)

    def _rename_matrix(self, matrix: pd.DataFrame) -> pd.DataFrame:
        return matrix.rename(index=self._user_names, columns=self._user_names)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


def _to_seed(random_state: Any) -> Any:
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31))
    if random_state is None or isinstance(random_state, np.random.RandomState):
        return int(check_random_state(random_state).randint(2**31 - 1))
    return random_state


def _read_input(data: Any, times: Any) -> tuple[pd.DataFrame, pd.Index]:
    """Return the panel and the caller's original column labels, empty columns included."""
    if isinstance(data, str | os.PathLike):
        data = read_panel(data)
    elif hasattr(data, "dims"):
        data = convert_xarray_to_frame(data, None)
    elif not isinstance(data, pd.DataFrame):
        if np.ndim(data) != 2:
            raise InputError(f"X must have two dimensions (time, series); got {np.ndim(data)}.")
        data = pd.DataFrame(data, copy=False)
        times = np.arange(len(data)) if times is None else times
    if times is not None:
        if len(times) != len(data):
            raise InputError(f"times has {len(times)} entries, but X has {len(data)} rows.")
        data = data.set_axis(pd.Index(times, name="step"))
    panel, is_empty = read_panel(data), data.isna().all().to_numpy()
    columns = data.columns[data.columns.map(format_name).isin(panel.columns) | is_empty]
    is_wide = set(panel.columns) <= set(columns.map(format_name))
    return panel, columns if is_wide else panel.columns
