"""Rendering of tables as terminal text and as Markdown."""

import textwrap
from collections.abc import Sequence

from rich.cells import cell_len

from sbou_dist.io.escaping import escape_markdown, strip_control_characters
from sbou_dist.report.tables.model import UNPREFIXED_DIMENSIONS, Entry, Table

_SEPARATOR = "  "


def render_text(table: Table, width: int) -> str:
    """Render `table` for a terminal. Columns that exceed `width` continue in a block below."""
    subtables = table.split_columns(lambda subtable: _TextBlock(subtable).width <= width)
    paragraphs = (table.title, " ".join(table.caption), *table.footer)
    title, *footer = (textwrap.fill(strip_control_characters(text), width) for text in paragraphs)
    blocks = (_TextBlock(subtable).render_block() for subtable in subtables)
    return "\n\n".join([title, *blocks, *footer]) + "\n"


def _align_entries(entries: Sequence[Entry]) -> list[str]:
    """Pad the `entries` of one column so that their estimates, errors and annotations align."""
    padding = " " if any(entry.is_marked for entry in entries) else ""
    values = [entry.value + ("*" if entry.is_marked else padding) for entry in entries]
    errors = [f" ({entry.error})" if entry.error else "" for entry in entries]
    annotations = [f" {entry.annotation}" if entry.annotation else "" for entry in entries]
    widths = [max(map(len, texts)) for texts in (values, errors, annotations)]
    return [
        f"{value:>{widths[0]}}{error:<{widths[1]}}{annotation:<{widths[2]}}"
        for value, error, annotation in zip(values, errors, annotations, strict=True)
    ]


class _TextBlock:
    """The column widths and lines of a table that is not split further."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self.names = [strip_control_characters(name) for name in table.row_names]
        keys = [key for panel in table.panels for key in panel.row_labels]
        self.keys = [[strip_control_characters(text) for text in key] for key in keys]
        self.key_widths = [max(map(cell_len, c)) for c in zip(self.names, *self.keys, strict=True)]
        rows = [row for panel in table.panels for row in panel.entries]
        self.columns = [_align_entries(column) for column in zip(*rows, strict=True)]
        self.widths = [len(column[0]) for column in self.columns]
        self.headings = []
        for depth, name in enumerate(table.column_names):
            spans = [(format_heading(name, text), n) for text, n in table.list_spans(depth)]
            self.headings.append([(strip_control_characters(text), n) for text, n in spans])
        for spans in reversed(self.headings):
            start = 0
            for text, count in spans:
                overflow = cell_len(text) - self._measure_span(start, count)
                start += count
                self.widths[start - 1] += max(overflow, 0)
        self.width = len(_SEPARATOR.join(" " * width for width in self.key_widths + self.widths))

    def _measure_span(self, start: int, count: int) -> int:
        return sum(self.widths[start : start + count]) + len(_SEPARATOR) * (count - 1)

    def _render_line(self, keys: Sequence[str], cells: Sequence[str]) -> str:
        pairs = zip(keys, self.key_widths, strict=True)
        labels = [key + " " * (width - cell_len(key)) for key, width in pairs]
        return _SEPARATOR.join([*labels, *cells]).rstrip()

    def _render_header(self) -> list[str]:
        lines = []
        for spans in self.headings or [[]]:
            is_last = not self.headings or spans is self.headings[-1]
            cells, start = [], 0
            for text, count in spans:
                padding = self._measure_span(start, count) - cell_len(text)
                indent = padding if is_last else padding // 2
                cells.append(" " * indent + text + " " * (padding - indent))
                start += count
            names = self.names if is_last else [""] * len(self.names)
            lines.append(self._render_line(names, cells))
        return [*lines, "-" * self.width] if any(lines) else []

    def render_block(self) -> str:
        rows = zip(self.keys, *self.columns, strict=True)
        lines = self._render_header()
        for index, panel in enumerate(self.table.panels):
            lines += [""] if index else []
            lines += [strip_control_characters(panel.title)] if panel.title else []
            for _ in panel.rows:
                keys, *cells = next(rows)
                cells = list(map(str.rjust, cells, self.widths, strict=True))
                lines.append(self._render_line(keys, cells))
        return "\n".join(lines)


def format_heading(dimension: str, label: str) -> str:
    return label if dimension in UNPREFIXED_DIMENSIONS else f"{dimension}={label}"


def render_markdown(table: Table) -> str:
    headings = (map(format_heading, table.column_names, key, strict=True) for key in table.columns)
    header = [escape_markdown(text) for text in (*table.row_names, *map(", ".join, headings))]
    alignment = [":--"] * len(table.row_names) + ["--:"] * len(table.columns)
    blocks = [f"**{escape_markdown(table.title.strip())}**"]
    for panel in table.panels:
        rows = [header, alignment]
        for key, entries in zip(panel.row_labels, panel.entries, strict=True):
            rows.append([*map(escape_markdown, key), *map(_render_markdown_entry, entries)])
        blocks += [escape_markdown(panel.title)] if panel.title else []
        blocks.append("\n".join(f"| {' | '.join(row)} |" for row in rows))
    return "\n\n".join([*blocks, escape_markdown(" ".join([*table.caption, *table.footer]))]) + "\n"


def _render_markdown_entry(entry: Entry) -> str:
    value = f"**{entry.value}**" if entry.is_marked else entry.value
    return " ".join(filter(None, [value, entry.error and f"({entry.error})", entry.annotation]))
