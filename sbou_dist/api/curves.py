"""Quadratic-variation PCA of a file or an in-memory panel."""

import inspect
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from sbou_dist.io.options import ReadKeywords, ReadOptions
from sbou_dist.io.panel_reader import read_panel
from sbou_dist.messages import format_suggestion
from sbou_dist.panel.curves.options import CurveOptions
from sbou_dist.panel.curves.pipeline import CurveAnalysis, analyse_curves
from sbou_dist.report.html.curves import OUTPUT_FILES, write_report


def fit_curves(
    source: Any,
    out: str | Path | None = None,
    *,
    factors: int | None = None,
    volatile: int | None = None,
    kind: str = CurveOptions.kind,
    maturities: Sequence[float] | None = None,
    maturity_unit: str | None = None,
    max_factors: int = CurveOptions.max_factors,
    criterion: str = CurveOptions.criterion,
    rule: str = CurveOptions.rule,
    variation: str = CurveOptions.variation,
    frequencies: int | None = None,
    center: bool = CurveOptions.center,
    clock: str = CurveOptions.clock,
    phi: Any = None,
    max_missing: float = CurveOptions.max_missing,
    interpolate: bool = CurveOptions.interpolate,
    lags: Sequence[int] | None = None,
    **reading: Unpack[ReadKeywords],
) -> CurveAnalysis:
    """Rank the factors of curves or of a path by quadratic variation, as `sbou qvpca` does.

    Parameters
    ----------
    source : path, DataFrame, xarray object or ndarray
        Any input of `read_panel`. Rows are times; columns are maturities or series.
    out : str or Path, optional
        The output directory for the tables, the plots, summary.json and report.html.
    factors : int, optional
        The number of factors of curves. By default `criterion` selects it.
    volatile : int, optional
        The dimension of the volatility space. By default `rule` selects it.
    kind : {"auto", "curves", "path"}, default "auto"
        Curves are first reduced to their variance factors; a path keeps every column. "auto"
        selects curves for an ndarray, for headers that are maturities, and if `factors` or
        `maturities` requires it.
    maturities : sequence of float, optional
        One per column. By default they are parsed from the headers.
    maturity_unit : {"years", "hundredths", "months", "weeks", "days"}, optional
        The unit of the numbers in the headers, if they state none or a misleading one.
    max_factors : int, default 8
        The maximum number of factors that `criterion` may select.
    criterion : {"auto", "ic1", "ic2", "ic3", "pc1", "pc2", "pc3"}, default "auto"
        Bai and Ng's information criterion for the number of factors; see `QVPCA` for "auto".
    rule : {"two_frequency", "paper"}, default "two_frequency"
        The rule that separates drift from volatility; see `QVPCA`.
    variation : {"realised", "filtered", "fourier"}, default "realised"
        The estimate of quadratic variation. "filtered" excludes the steps with a jump.
    frequencies : int, optional
        The highest frequency M of the Fourier estimate; by default all that the steps resolve.
    center : bool, default False
        Whether to subtract the mean curve.
    clock : {"auto", "rows", "times"}, default "auto"
        "rows" uses equal steps and "times" the index. "auto" is "rows" for dates, else "times".
    phi : path, DataFrame, xarray object or ndarray, optional
        A known parametrisation to subtract, with the times and headers of `source`.
    max_missing : float, default 0.05
        Columns with a larger proportion of missing values are dropped, then incomplete rows.
    interpolate : bool, default False
        Whether to first interpolate missing values linearly across maturities.
    lags : sequence of int, optional
        The lags of the dynamic distance. By default 5, 10, ..., 250, adapted to the row count.
    **reading
        Keywords of `read_panel`, applied to `source` and `phi`.

    Returns
    -------
    CurveAnalysis

    Raises
    ------
    InputError
        If an option or the data is invalid, or writing to `out` would replace an input or a file
        that this function did not write.
    """
    if unknown := reading.keys() - ReadKeywords.__annotations__.keys():
        *keywords, _ = inspect.signature(fit_curves).parameters
        keywords += ReadKeywords.__annotations__
        raise TypeError(
            f"fit_curves() got an unexpected keyword argument {min(unknown)!r}; "
            f"{format_suggestion(min(unknown), keywords)}"
        )
    options = CurveOptions(
        n_factors=factors,
        n_volatile=volatile,
        max_factors=max_factors,
        criterion=criterion,
        rule=rule,
        variation=variation,
        frequencies=frequencies,
        center=center,
        kind=kind,
        maturities=maturities,
        maturity_unit=maturity_unit,
        clock=clock,
        max_missing=max_missing,
        interpolate=interpolate,
        lags=lags,
    )
    return run_curve_analysis(source, phi, out, options, ReadOptions(**reading))


def run_curve_analysis(
    source: Any, phi: Any, out: str | Path | None, options: CurveOptions, reading: ReadOptions
) -> CurveAnalysis:
    """Read `source` and `phi`, analyse them, and write the report if `out` is not None."""
    output_directory = None if out is None else OUTPUT_FILES.check_directory(out, (source, phi))
    if options.kind == "auto" and isinstance(source, np.ndarray):
        options = replace(options, kind="curves")
    panel = read_panel(source, **vars(reading))
    phi_panel = None if phi is None else read_panel(phi, **vars(reading))
    analysis = analyse_curves(panel, phi_panel, options)
    if output_directory is not None:
        suffix = f" of {Path(source).name}" if isinstance(source, str | os.PathLike) else ""
        write_report(analysis, output_directory, f"Quadratic-variation PCA{suffix}")
    return analysis
