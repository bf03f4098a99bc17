"""Rendering of tables in LaTeX with booktabs."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import batched
from string import ascii_uppercase

from sbou_dist.io.escaping import GREEK_NAMES, escape_latex
from sbou_dist.report.tables.model import UNPREFIXED_DIMENSIONS, Entry, Panel, Table

_LINES_PER_PAGE = 40
_MAX_WIDTH = 150  # characters; scaling a wider table to the page makes the font too small
_MAX_UNSCALED_WIDTH = 70

_ANNOTATED_ENTRY = r"\begin{tabular}[t]{@{}r@{}}%s\\[-3pt]\scriptsize %s\end{tabular}"
_SCALED_TABULAR = r"""\setlength{\tabcolsep}{3pt}
\providecommand{\resizebox}[3]{#3}%% without graphicx, the table keeps its size
\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%%
%s}"""
_FLOAT_TEMPLATE = r"""\begin{table}[htbp]
\centering\small
\caption{%s}%s
\smallskip
%s
\par\smallskip
\parbox{\linewidth}{\footnotesize %s}
\end{table}
"""
_DOCUMENT_TEMPLATE = r"""\documentclass{article}
\usepackage[margin=2cm]{geometry}
\usepackage{booktabs,graphicx}
\pagestyle{empty}
\begin{document}
%s\end{document}
"""


def render_latex(table: Table, panels_per_row: int, standalone: bool) -> str:
    """Render one float for each page that `table` requires."""
    panels_per_row = min(panels_per_row, len(table.panels)) or 1
    panels = [
        replace(panel, title=f"Panel {ascii_uppercase[index]}: {panel.title}")
        if panel.title and len(table.panels) <= len(ascii_uppercase)
        else panel
        for index, panel in enumerate(table.panels)
    ]
    table = replace(table, panels=panels)
    subtables = table.split_columns(lambda t: panels_per_row * _estimate_width(t) <= _MAX_WIDTH)
    pages = [(t, page) for t in subtables for page in _paginate_panels(t, panels_per_row)]
    floats = [_render_float(*page, panels_per_row, index) for index, page in enumerate(pages)]
    text = "\\clearpage\n".join(floats) or escape_latex(" ".join(table.caption)) + "\n"
    if standalone:
        return _DOCUMENT_TEMPLATE % text
    return f"% Needs \\usepackage{{booktabs,graphicx}}\n{text}"


def _estimate_width(table: Table) -> int:
    """Estimate the width of one panel in characters."""
    rows = [[*table.row_names, *(key[-1] if key else "" for key in table.columns)]]
    for panel in table.panels:
        for key, entries in zip(panel.rows, panel.entries, strict=True):
            texts = (max(f"{e.value} {e.error}".strip(), e.annotation, key=len) for e in entries)
            rows.append([*key, *texts])
    return sum(max(map(len, column)) + 2 for column in zip(*rows, strict=True))


def _paginate_panels(table: Table, panels_per_row: int) -> Iterator[list[list[Panel]]]:
    """Yield each page as a list of panel rows, splitting panels that exceed a page."""
    page: list[list[Panel]] = []
    line_count = 0
    for panels in batched(table.panels, panels_per_row, strict=False):
        for start in range(0, max(len(panel.rows) for panel in panels), _LINES_PER_PAGE):
            rows = slice(start, start + _LINES_PER_PAGE)
            panel_row = [Panel(p.title, p.rows[rows], p.entries[rows]) for p in panels]
            height = 1 + max(len(panel.rows) for panel in panel_row)
            if page and line_count + height > _LINES_PER_PAGE:
                yield page
                page, line_count = [], 0
            page.append(panel_row)
            line_count += height
    yield page


def _render_float(table: Table, page: list[list[Panel]], panels_per_row: int, index: int) -> str:
    alignment = "l" * len(table.row_names) + "r" * len(table.columns)
    lines = [r"\begin{tabular}{" + r"@{\qquad}".join([alignment] * panels_per_row) + "}"]
    lines += [r"\toprule", *_render_header(table, panels_per_row)]
    for panels in page:
        lines += _render_panel_row(panels, len(alignment), panels_per_row)
    tabular = "\n".join([*lines, r"\bottomrule", r"\end{tabular}"])
    if panels_per_row * _estimate_width(table) > _MAX_UNSCALED_WIDTH:
        tabular = _SCALED_TABULAR % tabular
    title = escape_latex(table.title + (" (continued)" if index else ""))
    label = rf"\label{{{table.label}}}" if table.label and not index else ""
    footnote = escape_latex(" ".join([*table.caption, *table.footer]))
    return _FLOAT_TEMPLATE % (title, label, tabular, footnote)


def _render_symbol(name: str) -> str:
    """Render a single letter or a Greek name in math mode, such as T, theta or psi1."""
    match = re.fullmatch(r"([A-Za-z]+)(\d*)", name)
    if not match or not (len(match[1]) == 1 or match[1] in GREEK_NAMES):
        return escape_latex(name)
    letter = match[1] if len(match[1]) == 1 else f"\\{match[1]}"
    return f"${letter}{f'_{{{match[2]}}}' if match[2] else ''}$"


def _render_row(cells: list[str]) -> str:
    return " & ".join(cells) + r" \\"


def _render_header(table: Table, panels_per_row: int) -> list[str]:
    names = [_render_symbol(name) for name in table.row_names]
    if not table.column_names:
        return [_render_row([*names, ""] * panels_per_row), r"\midrule"] if names else []
    lines = []
    for depth, name in enumerate(table.column_names):
        is_last = depth == len(table.column_names) - 1
        prefix = "" if name in UNPREFIXED_DIMENSIONS else f"{_render_symbol(name)} = "
        if is_last and prefix and names and depth:
            # As in the papers, the innermost dimension is named once, after the last row name.
            names[-1], prefix = f"{names[-1]} / {_render_symbol(name)}", ""
        cells: list[str] = []
        rules, column = "", 1
        for _ in range(panels_per_row):
            cells += names if is_last else [""] * len(names)
            column += len(names)
            for label, count in table.list_spans(depth):
                heading = prefix + escape_latex(label)
                cells.append(heading if is_last else rf"\multicolumn{{{count}}}{{c}}{{{heading}}}")
                rules += rf"\cmidrule(lr){{{column}-{column + count - 1}}}"
                column += count
        lines += [_render_row(cells), r"\midrule" if is_last else rules]
    return lines


def _render_panel_row(panels: list[Panel], column_count: int, panels_per_row: int) -> list[str]:
    lines = []
    if panels[0].title:
        titles = [rf"\textit{{{escape_latex(panel.title)}}}" for panel in panels]
        cells = [rf"\multicolumn{{{column_count}}}{{l}}{{{title}}}" for title in titles]
        lines += [r"\addlinespace", _render_row(cells)]
    labels = [panel.row_labels for panel in panels]
    for index in range(max(map(len, labels))):
        cells = []
        for panel, keys in zip(panels, labels, strict=True):
            if index < len(keys):
                cells += map(escape_latex, keys[index])
                cells += map(_render_entry, panel.entries[index])
            else:
                cells += [""] * column_count
        if index and len(labels[0][0]) > 1 and cells[0]:
            lines.append(r"\addlinespace[2pt]")
        lines.append(_render_row(cells + [""] * (column_count * panels_per_row - len(cells))))
    return lines


def _render_entry(entry: Entry) -> str:
    value = escape_latex(entry.value).replace("-", "$-$").replace("–", "--")
    text = rf"\textbf{{{value}}}" if entry.is_marked else value
    text += f" ({escape_latex(entry.error).replace('-', '$-$')})" if entry.error else ""
    return _ANNOTATED_ENTRY % (text, entry.annotation) if entry.annotation else text
