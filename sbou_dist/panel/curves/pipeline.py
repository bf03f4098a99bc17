"""The analysis of a panel of curves: axes, missing values, decomposition and result tables."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from sbou_dist.errors import InputError
from sbou_dist.messages import format_option
from sbou_dist.panel.curves.axes import resolve_times
from sbou_dist.panel.curves.diagnostics import describe_factor_choice, generate_warnings
from sbou_dist.panel.curves.maturities import resolve_maturities
from sbou_dist.panel.curves.missing_values import find_complete_subset, interpolate_curves
from sbou_dist.panel.curves.options import CurveOptions
from sbou_dist.qvpca.chunking import split_rows
from sbou_dist.qvpca.decomposition import Decomposition, EigenvalueEvidence, decompose_values
from sbou_dist.qvpca.dynamics import compute_dynamic_distance, get_default_lags
from sbou_dist.qvpca.options import get_decomposition_fields


@dataclass(frozen=True)
class CurveAnalysis:
    """The result of `fit_curves`.

    Attributes
    ----------
    summary : dict
        The contents of summary.json.
    shares : DataFrame
        One row per factor: its role, its quadratic variation and its shares.
    variance_explained : ndarray
        The proportion of the panel's variance about its mean that the first 1, 2, ... ordinary
        principal components explain. It is also the last column of `shares`.
    factors : DataFrame
        One row per time, with the columns Z1, Z2, ...
    loadings : DataFrame
        One row per column of the panel: its maturity, its mean if centred, and its loadings.
    dynamic_distance : Series or None
        Equation (7.2), indexed by lag. None for a path, or if there are no lags.
    notes : list of str
        What was inferred, interpolated or dropped.
    warnings : list of str
        Reasons why the estimated dimensions may be unreliable.
    panel : DataFrame
        The values that were decomposed, after subtracting φ.
    maturities : ndarray or None
        None for a path.
    dropped_columns : list of str
        The columns whose missing proportion exceeds `max_missing`.
    options : CurveOptions
    decomposition : Decomposition
    """

    panel: pd.DataFrame
    maturities: np.ndarray | None
    options: CurveOptions
    decomposition: Decomposition
    dynamic_distance: pd.Series | None
    dropped_columns: list[str]
    notes: list[str]

    @property
    def warnings(self) -> list[str]:
        return list(generate_warnings(self.decomposition))

    @property
    def factor_names(self) -> list[str]:
        return [f"Z{i + 1}" for i in range(self.decomposition.dimension)]

    @cached_property
    def factors(self) -> pd.DataFrame:
        values = self.decomposition.basis.compute_factors(self.panel.to_numpy())
        return pd.DataFrame(values, self.panel.index, self.factor_names, copy=False)

    @property
    def loadings(self) -> pd.DataFrame:
        basis = self.decomposition.basis
        table = pd.DataFrame(basis.loadings.T, self.panel.columns, self.factor_names)
        if self.options.center:
            table.insert(0, "mean", basis.mean)
        if self.maturities is not None:
            table.insert(0, "maturity", self.maturities)
        return table.rename_axis("column")

    @cached_property
    def variance_explained(self) -> np.ndarray:
        values = self.panel.to_numpy()
        mean = values.mean(axis=0, dtype=np.float64)
        blocks = (values[rows] - mean for rows in split_rows(values))
        if len(values) < len(mean):  # one block, whose smaller Gram matrix has the same spectrum
            blocks = (block.T for block in blocks)
        eigenvalues = np.linalg.eigvalsh(sum(block.T @ block for block in blocks))[::-1]
        totals = np.cumsum(np.maximum(eigenvalues, 0))
        # A path may have more series than times.
        counts = np.minimum(np.arange(self.decomposition.dimension), len(totals) - 1)
        return totals[counts] / totals[-1]

    @property
    def shares(self) -> pd.DataFrame:
        result = self.decomposition
        columns: dict[str, Any] = {"role": result.roles, "quadratic_variation": result.variation}
        columns |= {"share": result.share, "cumulative_share": result.cumulative_share}
        if self.maturities is not None:
            columns["cumulative_share_by_variance"] = result.cumulative_share_by_variance
            columns["share_in_data"] = result.share_in_data
        columns["cumulative_variance_explained"] = self.variance_explained
        return pd.DataFrame(columns, pd.Index(self.factor_names, name="factor"))

    @property
    def summary(self) -> dict[str, Any]:
        result, distance = self.decomposition, self.dynamic_distance
        evidence, criterion = result.evidence, result.reduction.criterion
        rule: dict[str, Any]
        if isinstance(evidence, EigenvalueEvidence):
            rule = {"eigenvalues": evidence.eigenvalues.tolist(), "cut": evidence.threshold}
        else:
            rule = {"roughness": evidence.roughness.tolist(), "cut": evidence.cut}
            rule["block"] = evidence.block_length
        distances = None if distance is None else distance.reset_index().to_dict("list")
        return {
            "kind": "path" if self.maturities is None else "curves",
            "factors": result.dimension,
            "volatile": result.volatile_count,
            "drift": result.drift_count,
            "noise": result.noise_count,
            **self.shares.to_dict("list"),
            "times": len(self.panel),
            "start": _serialise_time(self.panel.index[0]),
            "end": _serialise_time(self.panel.index[-1]),
            "columns": list(self.panel.columns),
            "maturities": None if self.maturities is None else self.maturities.tolist(),
            "columns_left_out": self.dropped_columns,
            "residual": result.reduction.residual,
            "criterion": None if criterion is None else _serialise_floats(criterion),
            "factors_at_limit": result.reduction.is_at_limit,
            "factors_by_variance": result.reduction.is_chosen_by_variance,
            "rule": rule,
            "jumps": None if result.step_mask is None else int(np.sum(~result.step_mask)),
            "dynamic_distance": distances,
            "options": get_decomposition_fields(self.options),
            "notes": self.notes,
            "warnings": self.warnings,
        }


def analyse_curves(
    panel: pd.DataFrame, phi: pd.DataFrame | None, options: CurveOptions
) -> CurveAnalysis:
    """Decompose `panel` minus `phi`. Both are results of `read_panel`."""
    headers, lags = list(panel.columns), options.lags
    grid, source = resolve_maturities(headers, panel.index.name, options)
    messages = [*panel.attrs.get("notes", []), source]
    if grid is None and (options.interpolate or lags is not None):
        option_names = f"{format_option('interpolate')} and {format_option('lags')}"
        raise InputError(f"{option_names} are for curves. {source}")
    times = resolve_times(panel.index, options.clock)
    if grid is not None and options.interpolate:
        n_valid, panel = panel.count().sum(), interpolate_curves(panel, grid)
        messages.append(f"Interpolated {panel.count().sum() - n_valid:,} values across maturities.")

    row_mask, column_mask, drop_messages = find_complete_subset(panel, options.max_missing)
    messages += drop_messages
    dropped_columns = list(panel.columns[~column_mask])
    if drop_messages:
        panel, times = panel.loc[row_mask, column_mask], times[row_mask]
        grid = None if grid is None else grid[column_mask]
    if phi is not None:
        panel = panel - _align_phi(phi, panel)

    values = panel.to_numpy()
    result, distance = decompose_values(values, times, grid, options), None
    if result.reduction.is_chosen_by_variance:
        messages.append(describe_factor_choice(result.reduction, options.criterion))
    if result.step_mask is not None:
        messages.append(f"Steps left out as jumps: {np.sum(~result.step_mask):,}.")
    lags = get_default_lags(len(values), result.dimension) if lags is None else lags
    if grid is not None and len(lags):
        distances = compute_dynamic_distance(values, grid, result.dimension, lags, options.center)
        distance = pd.Series(distances, pd.Index(lags, name="lag"), name="distance").sort_index()
    return CurveAnalysis(panel, grid, options, result, distance, dropped_columns, messages)


def _align_phi(phi: pd.DataFrame, panel: pd.DataFrame) -> pd.DataFrame:
    aligned = phi.reindex_like(panel)
    if len(missing_indices := np.argwhere(aligned.isna())):
        row, column = missing_indices[0]
        raise InputError(
            f"{format_option('phi')} has no value for {panel.columns[column]!r} at "
            f"{_serialise_time(panel.index[row])}: it must have the times and headers of the curves"
        )
    return aligned


def _serialise_time(time: Any) -> str | float:
    if isinstance(time, pd.Timestamp):
        return time.isoformat().removesuffix("T00:00:00")
    return float(time)


def _serialise_floats(values: np.ndarray) -> list[float | None]:
    """Replace non-finite values, which JSON lacks, by None."""
    return [value if np.isfinite(value) else None for value in values.tolist()]
