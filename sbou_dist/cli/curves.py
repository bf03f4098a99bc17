"""The qvpca command."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

from sbou_dist.cli.option_groups import expand_option_groups
from sbou_dist.errors import InputError
from sbou_dist.io.options import ReadOptions
from sbou_dist.panel.curves.options import CurveOptions
lazy from sbou_dist.api.curves import run_curve_analysis
lazy from sbou_dist.io.escaping import strip_control_characters
lazy from sbou_dist.report.tables.curves import render_share_text

commands = Typer()


@commands.command()
@expand_option_groups
def qvpca(
    file: Annotated[Path, Argument(help="A row for each time, a column for each maturity.")],
    reading: ReadOptions,
    options: CurveOptions,
    phi: Annotated[Path | None, Option(help="Known curves to subtract, in FILE's layout.")] = None,
    out: Annotated[Path | None, Option(help="Directory for tables, plots and the report.")] = None,
) -> None:
    """Rank the factors of curves or of a path by quadratic variation."""
    maturities = _parse_list("--maturities", options.maturities, float, "0.5,1,2")
    lags = _parse_list("--lags", options.lags, int, "5,10,20")
    options = replace(options, maturities=maturities, lags=lags)
    analysis = run_curve_analysis(file, phi, out, options, reading)
    for label, messages in (("note", analysis.notes), ("warning", analysis.warnings)):
        for message in messages:
            print(f"{label}: {strip_control_characters(message)}", file=sys.stderr)
    print(render_share_text(analysis))
    if out is not None:
        print(f"Wrote {out / 'report.html'}, with tables and plots beside it.", file=sys.stderr)


def _parse_list(flag: str, text: Any, item_type: type, example: str) -> list[Any] | None:
    """Parse the comma-separated `text` that Typer stored in a sequence field, or pass None on."""
    try:
        return None if text is None else [item_type(item) for item in text.split(",")]
    except ValueError:
        raise InputError(f"{flag} must be a list such as {example}; got {text!r}") from None
