"""Clustering of a user's panel, from the input file to the report."""

import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sbou_dist.errors import InputError, require_choice
from sbou_dist.io.options import ReadKeywords, ReadOptions
from sbou_dist.io.panel_reader import read_panel
from sbou_dist.io.series_metadata import extract_coordinates, extract_labels, read_series_metadata
from sbou_dist.messages import format_option
from sbou_dist.panel.clustering.pipeline import find_groups
from sbou_dist.panel.clustering.result import ClusteringResult
from sbou_dist.panel.fit_options import FitOptions
from sbou_dist.report.html.clustering_files import OUTPUT_FILES, write_outputs


def fit_panel(
    panel: Any,
    out: str | os.PathLike[str] | None = None,
    *,
    labels: Any = None,
    label_column: str | None = None,
    coordinates: Any = None,
    label_encoding: str = ReadOptions.encoding,
    reading: ReadKeywords | None = None,
    k: int | None = FitOptions.k,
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
    resamples: int = FitOptions.resamples,
    seed: int = FitOptions.seed,
) -> ClusteringResult:
    """Find the groups in a panel, as `sbou fit` does.

    Parameters
    ----------
    panel : path, pandas.DataFrame, xarray object or array
        Any input of `read_panel`.
    out : path, optional
        The directory for the report and tables. By default nothing is written.
    labels : path, pandas.DataFrame, pandas.Series or mapping, optional
        Labels to compare the groups with, with a row for each series.
    label_column : str, optional
        The column of `labels` to use.
    coordinates : path or pandas.DataFrame, optional
        The columns lat and lon, or x and y, of each series, for a map.
    label_encoding : str, default "utf-8-sig"
        The text encoding of the files `labels` and `coordinates`.
    reading : dict, optional
        Keywords of `read_panel`, such as `columns` and `exclude`.
    k : int, optional
        The number of groups. By default it is selected from the data.
    estimator : {"bayes", "innovations", "spectral", "correlation"}, default "bayes"
        The method behind `labels`. "bayes" and "spectral", the SBOU paper's, use the drift;
        "correlation" is the baseline. Every fit also has the groups of "innovations", which
        become its `labels` if the rows are too few for the drift.
    max_k : int, optional
        The largest number of groups to consider: by default 10, or d / 10 for "spectral".
    transform : {"none", "log", "diff", "logdiff"}, default "none"
        The transform of each series: its logarithm, its differences, or those of its logarithm.
    clock : {"auto", "calendar", "rows"}, default "auto"
        How time is counted. "rows" makes every row one step. "auto" counts trading days if the
        dates skip weekends and the series do not move over them, and is "calendar" otherwise.
    periods : str or sequence, default "auto"
        The seasonal periods to remove: "auto", "none", or a list such as "day,year", "12h" or
        [24], where a number counts steps.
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
    resamples : int, default 8
        The number of split-half resamples that measure stability.
    seed : int, default 0
        The seed of the random starts and resamples.

    Returns
    -------
    ClusteringResult
        The fit and its comparison with `labels`. Printing it shows the summary.

    Raises
    ------
    InputError
        If an option is invalid, an input cannot be read, the panel has too few usable rows or
        series, or writing to `out` would overwrite a file that is not from an earlier fit.

    Warns
    -----
    UserWarning
        For each warning of the summary.
    """
    options = FitOptions(
        k=k,
        estimator=estimator,
        max_k=max_k,
        transform=transform,
        clock=clock,
        periods=periods,
        seasonal=seasonal,
        threshold=threshold,
        scale=scale,
        keep_spikes=keep_spikes,
        dt=dt,
        resamples=resamples,
        seed=seed,
    )
    for keyword in reading or ():
        require_choice("reading", keyword, ReadKeywords.__annotations__)
    read_options = ReadOptions(**(reading or {}))
    result = run_clustering(
        panel, out, options, read_options, labels, label_column, coordinates, label_encoding
    )
    for message in result.fit.warnings:
        warnings.warn(message, stacklevel=2)
    return result


def run_clustering(
    source: Any,
    out: str | os.PathLike[str] | None,
    options: FitOptions,
    read_options: ReadOptions,
    labels: Any,
    label_column: str | None,
    coordinates: Any,
    label_encoding: str,
) -> ClusteringResult:
    """Read the inputs, fit and write the outputs. The arguments are those of `fit_panel`."""
    inputs = (source, labels, coordinates)
    output_directory = None if out is None else OUTPUT_FILES.check_directory(out, inputs)
    panel = read_panel(source, **vars(read_options))

    user_labels, positions = None, None
    if labels is not None:
        table = read_series_metadata(labels, panel.columns, label_encoding)
        user_labels = extract_labels(table, label_column)
        try:
            positions = extract_coordinates(table) if coordinates is None else None
        except InputError as error:
            panel.attrs["notes"].append(f"Left out the map: in the labels, {error}")
    if coordinates is not None:
        table = read_series_metadata(coordinates, panel.columns, label_encoding)
        if (positions := extract_coordinates(table)) is None:
            raise InputError(
                f"{format_option('coordinates')} needs columns lat and lon, or x and y."
            )

    fit = find_groups(panel, options)
    source_name = Path(source).name if isinstance(source, str | os.PathLike) else "the panel"
    agreement = None if user_labels is None else fit.compare_labels(user_labels)
    result = ClusteringResult(fit, source_name, user_labels, agreement, positions)
    if output_directory is not None:
        write_outputs(result, output_directory)
    return result
