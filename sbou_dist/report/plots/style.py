"""The Matplotlib style of all figures, and their creation and encoding."""

from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axis import Axis
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.ticker import NullFormatter, StrMethodFormatter

from sbou_dist.errors import InputError
from sbou_dist.io.atomic_write import open_atomic_path

# The Okabe-Ito palette, which is distinguishable under the common types of colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
MARKERS = ("o", "s", "^", "D", "v", "P", "X")
SEQUENTIAL_COLORMAP = "viridis"
DIVERGING_COLORMAP = "RdBu_r"

_RC_PARAMS: dict[Any, Any] = {
    # Dollar signs and backslashes in user-defined names must not be parsed as math.
    "text.parse_math": False,
    "text.usetex": False,
    "axes.formatter.use_mathtext": False,
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": "medium",
    "font.size": 9,
    "image.cmap": SEQUENTIAL_COLORMAP,
    "legend.frameon": False,
    "lines.linewidth": 1.4,
    "lines.markersize": 4,
    "pdf.fonttype": 42,  # journals reject Type 3 fonts
    "svg.hashsalt": "sbou",
}


@contextmanager
def use_plot_style() -> Iterator[None]:
    """Apply the style to figures built in this context, or under `@use_plot_style()`."""
    with matplotlib.rc_context(_RC_PARAMS):
        yield


class _NotebookFigure(Figure):
    def _repr_png_(self) -> bytes:
        """Render for Jupyter, which displays a plain `Figure` only after pyplot has been used."""
        return encode_figure(self, "png", dpi=110)


def create_figure(width: float = 6.4, height: float = 4.0) -> Figure:
    """Create a figure, sized in inches, that needs no display and is not registered with pyplot."""
    return _NotebookFigure(figsize=(width, height), layout="constrained")


def set_plain_ticks(axis: Axis) -> None:
    """Label a logarithmic `axis` without mathtext, which is disabled. Set the scale first."""
    axis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axis.set_minor_formatter(NullFormatter())


def set_time_ticks(axis: Axis, times: Any) -> None:
    """Give `axis` 3 to 7 concise date labels, if `times` are datetimes."""
    if times.dtype.kind == "M":
        locator = AutoDateLocator(minticks=3, maxticks=7)
        axis.set_major_locator(locator)
        axis.set_major_formatter(ConciseDateFormatter(locator, show_offset=False))


@use_plot_style()
def encode_figure(figure: Figure, format: str, dpi: int = 200) -> bytes:
    buffer = BytesIO()
    figure.savefig(buffer, format=format, dpi=dpi)
    return buffer.getvalue()


def infer_figure_format(path: str | Path) -> str:
    format = Path(path).suffix.removeprefix(".").lower()
    if format not in ("png", "pdf", "svg"):
        raise InputError(f"cannot save a figure as {path}: the name must end in .png, .pdf or .svg")
    return format


def save_figure(figure: Figure, path: str | Path) -> None:
    """Save `figure` as PNG, PDF or SVG, according to the extension of `path`."""
    content = encode_figure(figure, infer_figure_format(path))
    with open_atomic_path(path) as temporary_path:
        temporary_path.write_bytes(content)
