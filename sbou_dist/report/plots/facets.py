"""Assignment of dimensions to plot roles, and the grid of panels with its legend."""

import math
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from itertools import product
from typing import cast

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sbou_dist.cube.definition import SCENARIO
from sbou_dist.errors import InputError
from sbou_dist.io.escaping import strip_control_characters
from sbou_dist.messages import format_count, format_option
from sbou_dist.query.options import split_names
from sbou_dist.query.view import CubeView
from sbou_dist.report.display_names import DisplayNames
from sbou_dist.report.options import PlotOptions
from sbou_dist.report.plots.style import COLOURS, MARKERS, create_figure

_MAX_PANELS = 60
_MAX_CURVES = 24
_MAX_TITLE_COLUMNS = 4
_MAX_UNWRAPPED_COLUMNS = 4
_LINE_STYLES = ("-", "--", ":")

Position = dict[str, int]
"""An index along each of some dimensions."""


@dataclass(frozen=True)
class PlotContext:
    """The settings of a plot other than its dimensions. `axes` are the caller's, if any."""

    names: DisplayNames
    axes: Sequence[Axes] | None = None
    contour: float | None = None


@dataclass(frozen=True)
class Drawing:
    figure: Figure
    notes: list[str]


@dataclass(frozen=True)
class PlotMapping:
    """The dimensions assigned to each role of a plot."""

    x: list[str]
    y: list[str]
    hue: list[str]
    rows: list[str]
    columns: list[str]

    @classmethod
    def from_options(cls, options: PlotOptions) -> PlotMapping:
        return cls(*(split_names(getattr(options, role.name)) for role in fields(cls)))

    @property
    def dimensions(self) -> list[str]:
        return self.x + self.y + self.hue + self.rows + self.columns

    def list_unassigned(self, view: CubeView) -> list[str]:
        """List the dimensions that vary in `view` and have no role."""
        return [name for name in view.varying_dimensions if name not in self.dimensions]

    def validate_roles(self, view: CubeView, kind: str, unsupported: Sequence[str]) -> None:
        for name in self.dimensions:
            view.require_dimension(name)
            if self.dimensions.count(name) > 1:
                raise InputError(f"the dimension {name} is assigned twice in the plot")
        for role in unsupported:
            if getattr(self, role):
                raise InputError(f"a {kind} plot does not accept {format_option(role)}")

    def assign_dimensions(self, role: str, names: Sequence[str]) -> PlotMapping:
        return replace(self, **{role: [*getattr(self, role), *names]})

    def assign_estimator(self, view: CubeView, role: str) -> PlotMapping:
        """Assign `estimator` to `role` if it has none, so that estimators are not averaged."""
        if "estimator" not in self.list_unassigned(view):
            return self
        role = "columns" if role == "hue" and self.hue else role
        return self.assign_dimensions(role, ["estimator"])

    def assign_panels(self, view: CubeView) -> PlotMapping:
        """Fill empty `columns` and `rows` with an unassigned dimension of at most 5 values each."""
        mapping = self
        for role in ("columns", "rows"):
            if not getattr(mapping, role):
                names = [name for name in mapping.list_unassigned(view) if view.sizes[name] <= 5]
                mapping = mapping.assign_dimensions(role, names[:1])
        return mapping


def _list_positions(view: CubeView, names: Sequence[str]) -> list[Position]:
    combinations = product(*(range(view.sizes[name]) for name in names))
    return [dict(zip(names, combination, strict=True)) for combination in combinations]


def format_labels(view: CubeView, dimension: str, names: DisplayNames) -> list[str]:
    """Return the display text of each value of `dimension`, abbreviated to 40 characters."""
    labels = (names.format_value(dimension, value) for value in view.coords[dimension])
    texts = map(strip_control_characters, labels)
    return [text if len(text) <= 40 else f"{text[:19]}…{text[-19:]}" for text in texts]


def _format_entry(view: CubeView, name: str, index: int, names: DisplayNames) -> str:
    label = format_labels(view, name, names)[index]
    columns = names.format_scenarios(view.auxiliary) if name == SCENARIO else {}
    if 0 < len(columns) <= _MAX_TITLE_COLUMNS and not isinstance(view.coords[name][index], str):
        pairs = (f"{names.format_name(n)} = {texts[index]}" for n, texts in columns.items())
        if label == str(view.coords[name][index]):  # A number says less than the values.
            return strip_control_characters(", ".join(pairs))
    return label if name == "estimator" else f"{names.format_name(name)} = {label}"


def _format_position(view: CubeView, position: Position, names: DisplayNames) -> str:
    return ", ".join(_format_entry(view, name, index, names) for name, index in position.items())


def iter_curves(
    view: CubeView, hue: Sequence[str], names: DisplayNames
) -> Iterator[tuple[Position, dict]]:
    """Yield each curve's position and style. Markers and dashes are redundant with colour."""
    positions = _list_positions(view, hue)
    if len(positions) > _MAX_CURVES:
        raise InputError(
            f"{len(positions)} curves are too many for one figure (limit {_MAX_CURVES}): "
            f"select fewer values of {', '.join(hue)} with {format_option('where')}"
        )
    for index, position in enumerate(positions):
        style = {
            "color": COLOURS[index % len(COLOURS)],
            "marker": MARKERS[index % len(MARKERS)],
            "linestyle": _LINE_STYLES[index % len(_LINE_STYLES)],
            "label": _format_position(view, position, names),
        }
        yield position, style


class FacetGrid:
    """A figure with one panel per position. Iteration yields each panel's axes and position."""

    def __init__(
        self,
        view: CubeView,
        mapping: PlotMapping,
        context: PlotContext,
        panel_size: tuple[float, float] = (2.6, 2.1),
    ) -> None:
        dimensions = mapping.rows + mapping.columns
        self.positions = _list_positions(view, dimensions)
        if (panel_count := len(self.positions)) > _MAX_PANELS:
            raise InputError(
                f"{panel_count} panels are too many for one figure (limit {_MAX_PANELS}): "
                f"select fewer values of {', '.join(dimensions)} with {format_option('where')}"
            )
        self._has_created_figure = context.axes is None
        if context.axes is None:
            column_count = len(_list_positions(view, mapping.columns))
            if not mapping.rows and column_count > _MAX_UNWRAPPED_COLUMNS:
                column_count = math.ceil(math.sqrt(column_count))
            self.axes = _create_panels(panel_count, column_count, panel_size)
            self._left_axes, self._bottom_axes = (
                self.axes[::column_count],
                self.axes[-column_count:],
            )
        elif len(context.axes) == panel_count:
            self.axes = self._left_axes = self._bottom_axes = list(context.axes)
        else:
            source = f" for the values of {', '.join(dimensions)}" if dimensions else ""
            raise InputError(
                f"the plot has {format_count(panel_count, 'panel')}{source}, but "
                f"{format_option('ax')} has {len(context.axes)}: pass one Axes for each panel, or "
                f"change the panels with {format_option('where')} or {format_option('columns')}"
            )
        self.figure = cast(Figure, self.axes[0].get_figure(root=True))
        for axes, position in self:
            if title := _format_position(view, position, context.names):
                axes.set_title(textwrap.fill(title, int(12 * panel_size[0])), parse_math=False)

    def __iter__(self) -> Iterator[tuple[Axes, Position]]:
        return zip(self.axes, self.positions, strict=True)

    def label_figure(self, x: str, y: str, notes: list[str], handles: Sequence = ()) -> Drawing:
        """Add the axis labels `x` and `y`, and a legend with one entry for each of `handles`."""
        for axes in self._bottom_axes:
            axes.set_xlabel(textwrap.fill(x, 40), parse_math=False)
            axes.tick_params(labelbottom=True)
        for axes in self._left_axes:
            axes.set_ylabel(textwrap.fill(y, 32), parse_math=False)
        labels = [handle.get_label() for handle in handles]
        # Matplotlib names an artist without a label "_child0" and so on.
        if any(label and not label.startswith("_child") for label in labels):
            placeholders = ["-"] * len(labels)  # `legend` would drop a label that starts with _
            if self._has_created_figure:
                width = _measure_line_width(self.figure) * 3 // 4
                column_count = max(1, width // (max(map(len, labels)) + 8))
                legend = self.figure.legend(
                    handles, placeholders, loc="outside upper center", ncols=column_count
                )
            else:
                legend = self.axes[0].legend(handles, placeholders)
            for legend_text, label in zip(legend.get_texts(), labels, strict=True):
                legend_text.set_text(label)
        return Drawing(self.figure, notes)


def _create_panels(count: int, column_count: int, panel_size: tuple[float, float]) -> list[Axes]:
    row_count = math.ceil(count / column_count)
    width, height = panel_size[0] * column_count + 0.7, panel_size[1] * row_count + 1.2
    figure = create_figure(max(width, 5.6), max(height, 4.2))
    grid = figure.subplots(row_count, column_count, sharex=True, sharey=True, squeeze=False)
    for unused_axes in grid.flat[count:]:
        unused_axes.remove()
    return list(grid.flat[:count])


def _measure_line_width(figure: Figure) -> int:
    """Return the number of characters of small text that fit across `figure`."""
    return int(figure.get_figwidth() * 17)


def draw_notes(figure: Figure, notes: Sequence[str]) -> None:
    text = textwrap.fill(strip_control_characters(" ".join(notes)), _measure_line_width(figure))
    figure.supxlabel(text, x=0.01, ha="left", fontsize=7, color="0.3")
