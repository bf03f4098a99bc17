"""The files that `sbou fit` writes: the report, the summary and the tables."""

import json
from pathlib import Path

import pandas as pd
import pyarrow.csv

from sbou_dist.io.atomic_write import OutputFiles, open_atomic_path, write_text
from sbou_dist.io.escaping import escape_latex, escape_spreadsheet_cell, write_csv
from sbou_dist.panel.clustering.result import ClusteringResult
from sbou_dist.report.html.clustering import render_report

_DRIFT_FILES = ("drift.csv", "standard_errors.csv", "edges.csv")
_CSV_FILES = ("labels.csv", "innovation_labels.csv", "series.csv", *_DRIFT_FILES)
_RESIDUAL_FILES = ("residuals.csv", "noise_covariance.csv")
_MAX_COVARIANCE_SERIES = 1000
OUTPUT_FILES = OutputFiles(
    "fit", summary_key="evidence_of_groups", files=(*_CSV_FILES, *_RESIDUAL_FILES, "groups.tex")
)
# Not `report.tables.latex`, which has no column that wraps a long list of names.
_GROUPS_TABULAR = r"""\begin{tabular}{rrp{0.7\linewidth}}
\hline
Group & Size & Series \\
\hline
%s\hline
\end{tabular}
"""


def write_outputs(result: ClusteringResult, output_directory: Path) -> None:
    """Write the files of `result`, and remove those of an earlier fit that it lacks."""
    report, summary = render_report(result), json.dumps(result.to_record(), indent=2)
    write_text(summary + "\n", output_directory / "summary.json")
    tables = {
        "labels.csv": result.labels.to_frame(),
        "innovation_labels.csv": result.innovation_labels.to_frame(),
        "series.csv": result.build_series_table(),
    }
    if (drift_fit := result.fit.drift_fit) is not None:
        tables["drift.csv"] = drift_fit.drift.rename_axis("target")
        tables["standard_errors.csv"] = drift_fit.standard_errors.rename_axis("target")
        tables["edges.csv"] = drift_fit.build_edge_table()
    for name in _CSV_FILES:
        if name in tables:
            write_csv(tables[name], output_directory / name, index=name != "edges.csv")
        else:
            (output_directory / name).unlink(missing_ok=True)
    residuals_path, covariance_path = (output_directory / name for name in _RESIDUAL_FILES)
    residuals = (innovation_fit := result.fit.innovation_fit).residuals
    _write_large_table(residuals.rename_axis(residuals.index.name or "time"), residuals_path)
    if residuals.shape[1] <= _MAX_COVARIANCE_SERIES:
        _write_large_table(
            innovation_fit.compute_covariance().rename_axis("series"), covariance_path
        )
    else:
        covariance_path.unlink(missing_ok=True)
    write_text(_render_latex_groups(result), output_directory / "groups.tex")
    write_text(report, output_directory / "report.html")


def _write_large_table(table: pd.DataFrame, path: Path) -> None:
    """Write numbers through Arrow, which is ten times as fast as pandas."""
    index = pyarrow.array(map(escape_spreadsheet_cell, table.index.astype(str)))
    columns = [pyarrow.array(x, from_pandas=True) for x in table.to_numpy().T]
    names = [escape_spreadsheet_cell(name) for name in (table.index.name, *table.columns)]
    with open_atomic_path(path) as temporary_path:
        pyarrow.csv.write_csv(pyarrow.table([index, *columns], names), temporary_path)


def _render_latex_groups(result: ClusteringResult) -> str:
    return _GROUPS_TABULAR % "".join(
        f"{group} & {len(names)} & {', '.join(map(escape_latex, names))} \\\\\n"
        for group, names in result.list_groups().items()
    )
