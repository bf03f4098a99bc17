"""Quadratic-variation PCA as a scikit-learn transformer."""

import warnings
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from sbou_dist.errors import InputError, require_choice
from sbou_dist.panel.curves.axes import CLOCKS, resolve_times, validate_times
from sbou_dist.panel.curves.diagnostics import generate_warnings
from sbou_dist.panel.curves.maturities import resolve_maturities
from sbou_dist.panel.curves.options import CurveOptions
from sbou_dist.qvpca import dynamics
from sbou_dist.qvpca.decomposition import MIN_TIMES, decompose_values
from sbou_dist.qvpca.dynamics import Regression, RunningComponents
from sbou_dist.qvpca.options import DecompositionOptions, get_decomposition_fields

# float32 curves are converted one block at a time, which avoids a copy of twice their size.
_FLOAT_DTYPES = (np.float64, np.float32)


class QVPCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Principal components ranked by quadratic variation, of curves or of a multivariate path.

    Rows are times, oldest first. The factors come in the order volatile, pure drift, noise.

    Parameters
    ----------
    n_factors : int, optional
        Number of factors of curves. By default `criterion` chooses, up to `max_factors`.
    n_volatile : int, optional
        Dimension of the volatility space. By default `rule` chooses.
    kind : {"auto", "curves", "path"}
        Curves are first reduced to their variance factors; a path keeps every column. "auto"
        selects curves, unless the columns have names that are not maturities.
    maturities : array of shape (n_columns,), optional
        By default they are read from the headers; an array's maturities are 0, 1, 2, ...
    maturity_unit : {"years", "hundredths", "months", "weeks", "days"}, optional
        The unit of the numbers in the headers, if they state none or a misleading one.
    max_factors : int, default 8
        The maximum number of factors that `criterion` may select.
    criterion : {"auto", "ic1", "ic2", "ic3", "pc1", "pc2", "pc3"}
        Bai and Ng's information criterion for the number of factors. "auto" is "ic2", unless that
        selects its limit: then the fewest factors that explain 99.8% of the variance without noise.
    rule : {"two_frequency", "paper"}
        "two_frequency" compares the variation at one and at two steps, and is scale-invariant.
        "paper" rotates by the eigenvectors of the quadratic variation, and counts the
        eigenvalues of the Fourier estimate that reach n^(-1/3).
    variation : {"realised", "filtered", "fourier"}
        The estimate of quadratic variation. "filtered" excludes the steps with a jump.
    frequencies : int, optional
        The Fourier estimate's highest frequency M; by default all that the steps resolve.
    center : bool
        Whether to subtract the mean row. The paper does not.
    clock : {"auto", "rows", "times"}
        How a frame's index is converted to times. "auto" counts dates as one step each, and uses
        numbers and times of day unchanged.

    Attributes
    ----------
    n_factors_, n_volatile_, n_drift_, n_noise_ : int
        The number of factors, in total and in each role.
    components_ : array of shape (n_factors_, n_columns)
        The loadings. Factors of curves have mean square 1; loadings of a path have norm 1.
    volatility_space_, drift_space_ : array
        The rows of `components_` that belong to the volatile and to the drift factors.
    quadratic_variation_, share_, cumulative_share_ : array of shape (n_factors_,)
        The quadratic variation of each factor, its proportion of the total, and the running sum.
    cumulative_share_by_variance_ : array of shape (n_factors_,)
        The shares of the variance factors, or of a path's columns, for comparison.
    share_in_data_ : array of shape (n_factors_,)
        The shares with each factor weighted by the squared norm of its loading.
    mean_ : array of shape (n_columns,)
        The mean row if `center` is true, else zero.
    maturities_ : array of shape (n_columns,), or None for a path
    decomposition_ : Decomposition
        All of the above, with the criterion's values and the rule's evidence.
    """

    def __init__(
        self,
        n_factors: int | None = None,
        *,
        n_volatile: int | None = None,
        kind: str = CurveOptions.kind,
        maturities: Any = None,
        maturity_unit: str | None = None,
        max_factors: int = CurveOptions.max_factors,
        criterion: str = CurveOptions.criterion,
        rule: str = CurveOptions.rule,
        variation: str = CurveOptions.variation,
        frequencies: int | None = None,
        center: bool = CurveOptions.center,
        clock: str = CurveOptions.clock,
    ) -> None:
        self.n_factors = n_factors
        self.n_volatile = n_volatile
        self.kind = kind
        self.maturities = maturities
        self.maturity_unit = maturity_unit
        self.max_factors = max_factors
        self.criterion = criterion
        self.rule = rule
        self.variation = variation
        self.frequencies = frequencies
        self.center = center
        self.clock = clock

    def fit(self, X: Any, y: None = None, *, times: Any = None, phi: Any = None) -> Self:
        """Estimate the factors and their roles.

        Parameters
        ----------
        X : array or DataFrame of shape (n_times, n_columns)
            Complete data, oldest first.
        y : None
            Ignored.
        times : array of shape (n_times,), optional
            Strictly increasing times. By default from a frame's index, else evenly spaced.
        phi : array of shape (n_columns,) or (n_times, n_columns), optional
            A known parametrisation to subtract. If given, the other methods require it too.

        Returns
        -------
        self

        Raises
        ------
        InputError
            If a parameter is invalid or inconsistent with `X`, or `X` is constant.

        Warns
        -----
        UserWarning
            If the estimated dimensions may be unreliable.
        """
        options = DecompositionOptions(**get_decomposition_fields(self))
        require_choice("clock", self.clock, CLOCKS)
        values = validate_data(self, X, dtype=_FLOAT_DTYPES, ensure_min_samples=MIN_TIMES)
        index, headers = X.axes if isinstance(X, pd.DataFrame) else map(pd.RangeIndex, values.shape)
        grid, _ = resolve_maturities(list(headers), index.name, self)
        if times is None:
            times = resolve_times(index, self.clock)
        if phi is not None:
            values = values - _validate_phi(phi, values.shape)
        result = decompose_values(values, validate_times(times, len(values)), grid, options)
        for message in generate_warnings(result):
            warnings.warn(message, stacklevel=2)
        self.decomposition_, self._has_phi = result, phi is not None
        self.n_factors_ = self._n_features_out = result.dimension
        self.n_volatile_, self.n_drift_ = result.volatile_count, result.drift_count
        self.n_noise_, self.maturities_ = result.noise_count, grid
        self.components_, self.mean_ = result.basis.loadings, result.basis.mean
        self.volatility_space_, self.drift_space_ = result.volatility_space, result.drift_space
        self.quadratic_variation_, self.share_ = result.variation, result.share
        self.cumulative_share_, self.share_in_data_ = result.cumulative_share, result.share_in_data
        self.cumulative_share_by_variance_ = result.cumulative_share_by_variance
        return self

    def transform(self, X: Any, *, phi: Any = None) -> np.ndarray:
        """Compute the factors of each row.

        Parameters
        ----------
        X : array or DataFrame of shape (n_times, n_columns)
        phi : array, optional
            As in `fit`, for the rows of `X`.

        Returns
        -------
        ndarray of shape (n_times, n_factors_)

        Raises
        ------
        InputError
            If `phi` has the wrong shape, or is omitted although `fit` received it.
        """
        return self._compute_factors(X, phi)

    def fit_transform(
        self, X: Any, y: None = None, *, times: Any = None, phi: Any = None
    ) -> np.ndarray:
        """Fit to `X` and compute its factors.

        Parameters
        ----------
        X, y, times, phi
            As in `fit`.

        Returns
        -------
        ndarray of shape (n_times, n_factors_)
        """
        return self.fit(X, times=times, phi=phi)._compute_factors(X, phi)

    def inverse_transform(self, X: Any, *, phi: Any = None) -> np.ndarray:
        """Reconstruct the curves or the path from factors.

        Parameters
        ----------
        X : array of shape (n_times, n_factors_)
        phi : array, optional
            As in `transform`. It is added to the result.

        Returns
        -------
        ndarray of shape (n_times, n_columns)

        Raises
        ------
        InputError
            If `X` does not have `n_factors_` columns, or `phi` is invalid.
        """
        check_is_fitted(self)
        factors = check_array(X, dtype=np.float64)
        if factors.shape[1] != self.n_factors_:
            raise InputError(f"X has {factors.shape[1]} factors, but the fit has {self.n_factors_}")
        values = self.mean_ + factors @ self.components_
        uses_phi = self._has_phi or phi is not None
        return values + _validate_phi(phi, values.shape) if uses_phi else values

    def dynamic_distance(
        self, X: Any, lags: Sequence[int] | None = None, *, phi: Any = None
    ) -> pd.Series:
        """Compute the distance (7.2) between the manifolds of `X` with and without its last curves.

        Both manifolds have `n_factors_` dimensions.

        Parameters
        ----------
        X : array or DataFrame of shape (n_times, n_columns)
        lags : sequence of int, optional
            The numbers of curves to omit. By default 5, 10, ..., 250, adapted to n_times.
        phi : array, optional
            As in `transform`.

        Returns
        -------
        Series
            The distances, indexed by lag.

        Raises
        ------
        InputError
            If the fit is of a path, or a lag is negative or leaves too few curves.
        """
        values, k = self._prepare_values(X, phi), self.n_factors_
        if self.maturities_ is None:
            raise InputError("the dynamic distance is for curves, and this fit is of a path")
        lags = dynamics.get_default_lags(len(values), k) if lags is None else list(lags)
        result = dynamics.compute_dynamic_distance(values, self.maturities_, k, lags, self.center)
        return pd.Series(result, pd.Index(lags, name="lag"), name="distance")

    def running_components(
        self, X: Any, points: int = 500, *, phi: Any = None
    ) -> RunningComponents:
        """Compute the principal components of `X` up to each of several rows (Proposition 3.1).

        For curves, the directions are combinations of the factors.

        Parameters
        ----------
        X : array or DataFrame of shape (n_times, n_columns)
            The data that was fitted.
        points : int, default 500
            The maximum number of evenly spaced rows.
        phi : array, optional
            As in `transform`.

        Returns
        -------
        RunningComponents

        Raises
        ------
        InputError
            If `points` is not positive, or jumps were filtered and `X` has another length.
        """
        values, result = self._prepare_values(X, phi), self.decomposition_
        is_path = self.maturities_ is None
        path = values - self.mean_ if is_path else result.basis.compute_factors(values)
        if result.step_mask is not None and len(result.step_mask) != len(path) - 1:
            raise InputError("with variation='filtered', X must be the data that was fitted")
        return dynamics.compute_running_components(path, points, result.step_mask)

    def regress(self, X: Any, y: Any, *, intercept: bool = False, phi: Any = None) -> Regression:
        """Split the series `y` into a volatile part, a drift and a residual (Corollary 5.1).

        Parameters
        ----------
        X : array or DataFrame of shape (n_times, n_columns)
            The data whose factors are the regressors.
        y : array of shape (n_times,) or (n_times, n_series)
        intercept : bool, default False
            Whether to fit an intercept, which counts as drift.
        phi : array, optional
            As in `transform`.

        Returns
        -------
        Regression

        Raises
        ------
        InputError
            If `X` and `y` differ in length.
        """
        factors = self._compute_factors(X, phi)
        series = check_array(y, dtype=np.float64, ensure_2d=False, input_name="y")
        if len(series) != len(factors):
            raise InputError(f"y has {len(series)} times, but X has {len(factors)}")
        return dynamics.regress_series(series, factors, self.decomposition_, intercept)

    def _compute_factors(self, X: Any, phi: Any) -> np.ndarray:
        values = self._prepare_values(X, phi)  # raises NotFittedError, so it must come first
        return self.decomposition_.basis.compute_factors(values)

    def _prepare_values(self, X: Any, phi: Any) -> np.ndarray:
        check_is_fitted(self, "decomposition_")
        values = validate_data(self, X, dtype=_FLOAT_DTYPES, reset=False)
        uses_phi = self._has_phi or phi is not None
        return values - _validate_phi(phi, values.shape) if uses_phi else values


def _validate_phi(phi: Any, shape: tuple[int, ...]) -> np.ndarray:
    if phi is None:
        raise InputError("`fit` received phi, so pass phi for these rows too")
    values = check_array(phi, dtype=np.float64, ensure_2d=False, input_name="phi")
    if values.shape not in (shape, shape[1:]):
        raise InputError(f"phi has the shape {values.shape}, but must have {shape} or {shape[1:]}")
    return values
