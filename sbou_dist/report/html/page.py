"""Self-contained HTML pages, built from blocks in which all text is escaped."""

import gzip
from base64 import b64encode
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from importlib.metadata import distribution
from numbers import Integral, Real
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
lazy import pandas as pd

from sbou_dist.version import __version__
lazy from sbou_dist.report.plots.style import COLOURS


def _format_value(value: Any) -> str:
    if value is None or value != value:
        return "–"
    if isinstance(value, Real) and not isinstance(value, Integral):
        return f"{value:.4g}"
    return str(value)


def compress_bytes(content: bytes) -> str:
    """Encode `content` for `decompressBytes` of page.js."""
    return b64encode(gzip.compress(content, compresslevel=4, mtime=0)).decode()


@cache
def _load_plotly() -> dict[str, str]:
    """Return plotly.js, compressed, and its licence notice, without importing `plotly`."""
    package = distribution("plotly")
    bundle = package.locate_file("plotly/package_data/plotly.min.js").read_text(encoding="utf-8")
    banner = bundle[: bundle.index("*/")].replace("*", "").strip("/\n ")
    notice = f"{banner}\n\n{package.read_text('licenses/LICENSE.txt')}"
    return {"bundle": compress_bytes(bundle.encode()), "notice": notice}


@cache
def _get_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("sbou_dist.report.html"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["format_value"] = _format_value
    environment.globals["version"] = __version__
    return environment


def _get_macros() -> Any:
    return _get_environment().get_template("blocks.html").module


def render_page(
    title: str, blocks: Iterable[Markup], template: str = "page.html", **context: Any
) -> str:
    """Render a page that loads no external resource. Another `template` must extend page.html."""
    context |= {"title": title, "blocks": blocks, "plotly": _load_plotly(), "colours": COLOURS}
    return _get_environment().get_template(template).render(context)


def render_heading(text: str) -> Markup:
    return _get_macros().render_heading(text)


def render_paragraph(text: str) -> Markup:
    return _get_macros().render_paragraph(text)


def render_warning(text: str) -> Markup:
    return _get_macros().render_warning(text)


def render_list(items: Iterable[str]) -> Markup:
    return _get_macros().render_list(items)


def render_definitions(values: Mapping[str, Any]) -> Markup:
    """Render names and their values in two columns."""
    return _get_macros().render_definitions(values)


def render_details(summary: str, text: str) -> Markup:
    """Render preformatted `text` in a collapsed section."""
    return _get_macros().render_details(summary, text)


def render_table(header: Sequence[Any], rows: Iterable[Sequence[Any]], caption: str = "") -> Markup:
    """Render floats with four significant digits; pass strings for another format."""
    return _get_macros().render_table(header, rows, caption)


def render_frame(frame: pd.DataFrame, caption: str = "", *, index: bool = False) -> Markup:
    header = [name or "" for name in frame.index.names] if index else []
    return render_table([*header, *frame.columns], frame.itertuples(index=index), caption)


def render_edge_explorer(heatmap_caption: str) -> Markup:
    """Render the elements that network.js fills."""
    return _get_macros().render_edge_explorer(heatmap_caption)


def render_charts(charts: Mapping[str, Mapping[str, Any]], caption: str) -> Markup:
    """Render Plotly figures under their titles, as panels that stack in a narrow window."""
    return _get_macros().render_charts(charts, caption)
