"""Dispatch of summaries to the renderer of a table format."""

import logging
import re
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from sbou_dist.errors import InputError, require_choice
from sbou_dist.io.escaping import strip_control_characters
from sbou_dist.query.aggregation import Summary
from sbou_dist.report.captions import describe_records
from sbou_dist.report.display_names import DisplayNames
from sbou_dist.report.options import EntryOptions, Labelling, TableLayout
from sbou_dist.report.tables.latex import render_latex
from sbou_dist.report.tables.model import Table
from sbou_dist.report.tables.notebook import NotebookText
from sbou_dist.report.tables.pivot import build_table
from sbou_dist.report.tables.records import Records, build_records
from sbou_dist.report.tables.text import render_markdown, render_text

_FORMATS = {".txt": "text", ".csv": "csv", ".json": "json", ".md": "markdown", ".tex": "latex"}
RECORD_FORMATS = ("csv", "json")
_UNSUPPORTED_SUFFIX = re.compile(r"\.(xlsx?|ods|docx|html|pdf|png|svg|parquet|nc)")


def infer_format(path: Path | None) -> str:
    suffix = path.suffix.lower() if path else ".txt"
    if _UNSUPPORTED_SUFFIX.fullmatch(suffix):
        raise InputError(f"a table cannot be written as {suffix}: use one of {', '.join(_FORMATS)}")
    return _FORMATS.get(suffix, "text")


def require_format(format: str) -> None:
    require_choice("format", format, _FORMATS.values())


def render_records(records: Records, format: str, notes: Sequence[str]) -> str:
    """Render `records` as CSV or JSON, and log the `notes`, for which they have no field."""
    for message in notes:
        logging.getLogger(__name__).warning(strip_control_characters(message))
    return records.to_csv() if format == "csv" else records.to_json()


def render_layout(table: Table, format: str, layout: TableLayout, labelling: Labelling) -> str:
    """Render `table` as text, Markdown or LaTeX."""
    if labelling.caption:
        # The generated title names the quantity and the constants, so it becomes the first note.
        table = replace(table, title=labelling.caption, caption=[f"{table.title}.", *table.caption])
    if format == "latex":
        return render_latex(replace(table, label=labelling.label), layout.across, layout.standalone)
    width = shutil.get_terminal_size().columns
    text = NotebookText(
        render_markdown(table) if format == "markdown" else render_text(table, width)
    )
    text.table = table
    return text


def render_table(
    summaries: Sequence[Summary],
    layout: TableLayout,
    entry_options: EntryOptions,
    format: str,
    labelling: Labelling,
    names: DisplayNames,
    footer: Sequence[str] = (),
) -> str:
    if format in RECORD_FORMATS:
        notes = [*describe_records(summaries), *footer]
        return render_records(build_records(summaries), format, notes)
    table = replace(build_table(summaries, layout, entry_options, names), footer=footer)
    return render_layout(table, format, layout, labelling)
