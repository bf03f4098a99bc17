"""Interpolation and removal of missing values in a panel of curves."""

import numpy as np
import pandas as pd

from sbou_dist.errors import InputError
from sbou_dist.messages import format_name_list, format_option
from sbou_dist.qvpca.decomposition import MIN_TIMES


def interpolate_curves(panel: pd.DataFrame, maturities: np.ndarray) -> pd.DataFrame:
    """Interpolate each curve linearly across maturities, without extrapolating."""
    order = np.argsort(maturities)
    grid, values = maturities[order], panel.to_numpy()[:, order]
    for row in np.flatnonzero(np.isnan(values).any(axis=1)):
        mask = ~np.isnan(values[row])
        values[row] = np.interp(grid, grid[mask], values[row, mask], left=np.nan, right=np.nan)
    return pd.DataFrame(values[:, np.argsort(order)], panel.index, panel.columns)


def find_complete_subset(
    panel: pd.DataFrame, max_missing: float
) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """Return masks of the rows and columns to retain, and messages about the dropped ones.

    Columns whose missing proportion exceeds `max_missing` are dropped first, then incomplete rows.
    Dropping a row only merges two steps, so the quadratic variation remains consistent.
    """
    option, start, end = map(format_option, ("max_missing", "start", "end"))
    if not 0 <= max_missing <= 1:
        raise InputError(f"{option} must be a proportion from 0 to 1; got {max_missing}")
    is_missing = panel.isna().to_numpy()
    proportions = is_missing.mean(axis=0)
    column_mask = proportions <= max_missing
    row_mask = ~is_missing[:, column_mask].any(axis=1)
    row_count, complete_count = len(panel), row_mask.sum()
    interpolate = format_option("interpolate", True)
    remedy = f"Change {option}, choose {start} and {end}, or pass {interpolate}."
    if column_mask.sum() < min(2, len(column_mask)):
        raise InputError(
            f"{np.sum(~column_mask)} of the {len(column_mask)} columns are missing at more than "
            f"{100 * max_missing:g}% of the times. {remedy}"
        )
    if complete_count < min(MIN_TIMES, row_count):
        raise InputError(f"only {complete_count} of the {row_count:,} times are complete. {remedy}")
    messages = []
    if not column_mask.all():
        low, high = (f"{value:.0%}" for value in np.sort(proportions[~column_mask])[[0, -1]])
        messages.append(
            f"Left out {format_name_list(panel.columns[~column_mask])}: missing at "
            f"{low if low == high else f'{low} to {high}'} of the times. {remedy}"
        )
    if dropped_count := row_count - complete_count:
        messages.append(f"Left out {dropped_count:,} of {row_count:,} times, which lack a value.")
    return row_mask, column_mask, messages
