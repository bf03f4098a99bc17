"""The `sbou fit` command."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from sbou_dist.cli.option_groups import expand_option_groups
from sbou_dist.io.options import ReadOptions
from sbou_dist.panel.fit_options import FitOptions
lazy from sbou_dist.api.clustering import run_clustering

commands = Typer()


@commands.command()
@expand_option_groups
def fit(
    file: Annotated[Path, Argument(help="CSV, TSV, xlsx, Parquet, NetCDF, Zarr or npy.")],
    *,
    out: Annotated[Path | None, Option(help="The directory for the tables and the report.")] = None,
    labels: Annotated[Path | None, Option(help="A table of labels to compare with.")] = None,
    label_column: Annotated[str | None, Option(help="The column of --labels to use.")] = None,
    coordinates: Annotated[Path | None, Option(help="Each series' lat and lon, for a map.")] = None,
    label_encoding: Annotated[
        str, Option(help="The text encoding of --labels and --coordinates.")
    ] = ReadOptions.encoding,
    options: FitOptions,
    read_options: ReadOptions,
) -> None:
    """Find the groups in a panel of your own series."""
    metadata = (labels, label_column, coordinates, label_encoding)
    print(run_clustering(file, out, options, read_options, *metadata))
    hint = f"Wrote {out / 'report.html'} and its tables." if out else "Add --out DIR for a report."
    print(f"\n{hint}", file=sys.stderr)
