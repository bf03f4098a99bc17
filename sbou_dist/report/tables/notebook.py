"""Rendering of tables as HTML, which notebooks display in place of their text."""

from html import escape

from sbou_dist.report.tables.model import Entry, Table
from sbou_dist.report.tables.text import format_heading


class NotebookText(str):
    """The text of a table, which a notebook displays as `table`."""

    table: Table

    def _repr_html_(self) -> str:
        return render_html(self.table)


def _render_entry(entry: Entry) -> str:
    value = f"<b>{escape(entry.value)}</b>" if entry.is_marked else escape(entry.value)
    parts = [value, entry.error and f"({escape(entry.error)})", escape(entry.annotation)]
    return f"<td>{' '.join(filter(None, parts))}</td>"


def _render_heading(text: str, span: int = 1, alignment: str = "left") -> str:
    return f'<th colspan="{span}" style="text-align: {alignment}">{escape(text)}</th>'


def render_html(table: Table) -> str:
    header = []
    for depth, name in enumerate(table.column_names):
        cells = [_render_heading("") for _ in table.row_names]
        for label, count in table.list_spans(depth):
            alignment = "center" if count > 1 else "right"
            cells.append(_render_heading(format_heading(name, label), count, alignment))
        header.append(cells)
    header = header or [[_render_heading("")] * (len(table.row_names) + 1)]
    header[-1][: len(table.row_names)] = map(_render_heading, table.row_names)
    body = []
    for panel in table.panels:
        if panel.title:
            body.append([_render_heading(panel.title, len(table.row_names) + len(table.columns))])
        for key, entries in zip(panel.row_labels, panel.entries, strict=True):
            body.append([*map(_render_heading, key), *map(_render_entry, entries)])
    head, rows = ("\n".join(f"<tr>{''.join(r)}</tr>" for r in part) for part in (header, body))
    notes = escape(" ".join([*table.caption, *table.footer]))
    # The classes stop MathJax from typesetting names that contain dollar signs.
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><table>\n<caption>{escape(table.title)}'
        f"</caption>\n<thead>{head}</thead>\n<tbody>{rows}</tbody>\n</table><p>{notes}</p></div>"
    )
