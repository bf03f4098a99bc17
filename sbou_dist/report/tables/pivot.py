"""Pivoting of summaries into the rows, columns and panels of a `Table`."""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import product

import numpy as np

from sbou_dist.cube.definition import SCENARIO
from sbou_dist.cube.labels import make_unknown_name_error
from sbou_dist.errors import InputError
from sbou_dist.messages import format_option
from sbou_dist.query.aggregation import Summary
from sbou_dist.query.view import CubeView
from sbou_dist.report import captions
from sbou_dist.report.display_names import ORIGINAL_NAMES, DisplayNames
from sbou_dist.report.options import EntryOptions, TableLayout
from sbou_dist.report.rounding import NumberFormat
from sbou_dist.report.tables.model import UNPREFIXED_DIMENSIONS, Entry, Panel, Table


def resolve_dimensions(layout: TableLayout, view: CubeView) -> list[str] | None:
    """Validate `layout`, and return the dimensions that it does not average, or None for all."""
    dimensions = view.dimensions
    panels, rows, columns = layout.split_dimensions()
    names = panels + rows + columns
    valid_names = [*dimensions, *_name_measure_dimensions(dimensions)]
    for name in names:
        if name not in valid_names:
            raise make_unknown_name_error("a dimension", name, [*valid_names, *view.auxiliary])
        if names.count(name) > 1:
            raise InputError(f"{name} is assigned twice among the rows, columns and panels")
    if set(dimensions).isdisjoint(rows + columns):
        return None
    return [name for name in names if name in dimensions]


def _name_measure_dimensions(dimensions: Collection[str]) -> list[str]:
    return [f"{name}_" if name in dimensions else name for name in ("metric", "statistic")]


class _SummaryGrid:
    """Summaries as one array of entries, with `metric` and `statistic` as two more dimensions."""

    def __init__(
        self,
        summaries: Sequence[Summary],
        decimals: int | None,
        options: EntryOptions,
        names: DisplayNames,
    ) -> None:
        self.names = names
        self.summaries, self.options, self.coords = summaries, options, summaries[0].coords
        metrics = list(dict.fromkeys(summary.measure.metric for summary in summaries))
        statistics = list(dict.fromkeys(summary.measure.statistic.name for summary in summaries))
        axes = dict(zip(_name_measure_dimensions(self.coords), (metrics, statistics), strict=True))
        self.labels = {
            name: [names.format_value(name, value) for value in values]
            for name, values in (axes | self.coords).items()
        }
        self.formats = [NumberFormat.from_summary(summary, decimals) for summary in summaries]
        self.nonempty_summaries = [s for s in summaries if s.cell_count.any()] or summaries
        self.is_comparison = summaries[0].baseline is not None
        self.n_counts = Counter(n for s in summaries for n in s.n[s.cell_count > 0].tolist())
        self.modal_n = max(self.n_counts, key=lambda n: (self.n_counts[n], n), default=0)

    def assign_dimensions(self, layout: TableLayout) -> tuple[list[str], list[str], list[str]]:
        """Extend the panels, rows and columns of `layout` with the other dimensions that vary."""
        panels, rows, columns = layout.split_dimensions()
        assigned = panels + rows + columns
        names = [name for name, v in self.labels.items() if len(v) > 1 and name not in assigned]
        measures = [name for name in names if name not in self.coords]
        axes = [name for name in names if name in self.coords]
        if not columns and not measures and axes:
            size = len(self.labels[axes[-1]])
            if axes[-1] == "estimator" or (len(axes) > 1 and size <= 8):
                columns.append(axes.pop())
        if math.prod(len(self.labels[name]) for name in measures + columns) > 8:
            return panels, rows + axes + measures, columns
        return panels, rows + axes, columns + measures

    def resolve_best_over(self, columns: list[str]) -> str | None:
        best, best_over = self.options.best, self.options.best_over
        if best_over is not None:
            if best_over not in self.coords:
                raise make_unknown_name_error("a dimension of the table", best_over, self.coords)
            if not best and not any(summary.best for summary in self.summaries):
                raise InputError(
                    f"{format_option('best_over')} requires {format_option('best')} "
                    "(max, min or zero), because the metric and the statistic define no best value"
                )
            return best_over
        if len(self.labels.get("estimator", ())) > 1:
            return "estimator"
        names = [name for name, values in self.coords.items() if len(values) > 1]
        names.sort(key=lambda name: columns.index(name) if name in columns else -1)
        return names[-1] if best and names else None

    def build_entries(self, best_over: str | None) -> np.ndarray:
        """Return an array with an `Entry` at each index, or None where there is no cell."""
        entries = []
        for summary, number_format in zip(self.summaries, self.formats, strict=True):
            if self.is_comparison:
                bounds = summary.compute_interval()
                mark_mask = (bounds[0] > 0) | (bounds[1] < 0)
            else:
                criterion = self.options.best or summary.best
                mark_mask = _compute_best_mask(summary, number_format, criterion, best_over)
            for index in np.ndindex(summary.n.shape):
                estimate = summary.estimate.item(index)
                value, error = number_format.format_pair(estimate, summary.mcse.item(index))
                if self.is_comparison and error:
                    error = ", ".join(number_format.format_value(b.item(index)) for b in bounds)
                n, failed_count = summary.n[index], summary.failed_count[index]
                annotations = [f"n={n}"] if n != self.modal_n else []
                annotations += [f"{failed_count} failed"] if failed_count else []
                value = "–" if math.isnan(estimate) else value
                error = error if self.options.mcse else ""
                entry = Entry(value, error, ", ".join(annotations), bool(mark_mask[index]))
                entries.append(entry if summary.cell_count[index] else None)
        return np.array(entries, dtype=object).reshape(list(map(len, self.labels.values())))

    def format_title(self, assigned_names: list[str]) -> str:
        names = [
            captions.format_quantity(summary, self.names) for summary in self.nonempty_summaries
        ]
        title = "; ".join(names) if len(names) <= 4 else f"{names[0]} and {len(names) - 1} more"
        metrics = {summary.measure.metric for summary in self.nonempty_summaries}
        if len(names) > 4 and len(metrics) == 1:
            title = f"performance measures of {self.names.format_name(metrics.pop())}"
        constants = captions.format_constants(
            captions.collect_constants(self.summaries[0]), assigned_names, self.names
        )
        return f"{title[:1].upper()}{title[1:]}{f' at {constants}' if constants else ''}"

    def build_caption(self) -> list[str]:
        sentences = ["Monte Carlo standard errors in brackets."] if self.options.mcse else []
        if self.is_comparison:
            level = f"{100 * self.summaries[0].measure.inputs.level:g}%"
            sentences = [f"{level} intervals in brackets; those that exclude 0 are marked."]
        for summary, number_format in zip(self.summaries, self.formats, strict=True):
            if not self.options.mcse and np.isfinite(summary.mcse).any():
                suffix = (
                    f" for {captions.format_quantity(summary, self.names)}"
                    if self.summaries[1:]
                    else ""
                )
                max_error = number_format.format_value(np.nanmax(summary.mcse))
                sentences.append(f"The largest Monte Carlo standard error{suffix} is {max_error}.")
        quantities = (captions.format_quantity(s, self.names) for s in self.nonempty_summaries)
        names = [name for name in quantities if name.endswith(" (%)")]
        if names and len(self.nonempty_summaries) > 4:
            sentences.append(f"In percent: {', '.join(names).replace(' (%)', '')}.")
        sentences += captions.describe_inputs(self.summaries, self.names)
        sentences.append(captions.describe_counts(self.summaries))
        if len(self.n_counts) > 1:
            sentences.append(f"An entry shows its n unless that is {self.modal_n}.")
        return sentences + captions.describe_averaging(self.summaries, self.names)


def _compute_best_mask(
    summary: Summary, number_format: NumberFormat, criterion: str | None, dimension: str | None
) -> np.ndarray:
    """Flag the best entries along `dimension`. Entries that are equal after rounding tie."""
    if dimension is None or criterion in (None, "none"):
        return np.zeros(summary.estimate.shape, bool)
    texts = map(number_format.format_value, summary.estimate.flat)
    values = np.array([float(text) for text in texts]).reshape(summary.estimate.shape)
    target = summary.measure.inputs.level * number_format.scale if criterion == "level" else 0
    loss = {"max": -values, "min": values}.get(str(criterion), np.abs(values - target).round(12))
    axis = list(summary.coords).index(dimension)
    has_alternatives = (~np.isnan(loss)).sum(axis, keepdims=True) > 1
    return has_alternatives & (loss == np.fmin.reduce(loss, axis, keepdims=True))


def _add_scenario_columns(
    grid: _SummaryGrid, row_names: list[str], row_keys: list[tuple[str, ...]]
) -> tuple[list[str], list[tuple[str, ...]]]:
    """Show the columns that distinguish the scenarios beside their labels."""
    columns = grid.names.format_scenarios(grid.summaries[0].auxiliary)
    if SCENARIO not in row_names or not columns:
        return row_names, row_keys
    stop = row_names.index(SCENARIO) + 1
    texts = dict(zip(grid.labels[SCENARIO], zip(*columns.values(), strict=True), strict=True))
    keys = [(*key[:stop], *texts[key[stop - 1]], *key[stop:]) for key in row_keys]
    return [*row_names[:stop], *columns, *row_names[stop:]], keys


def build_table(
    summaries: Sequence[Summary],
    layout: TableLayout,
    options: EntryOptions,
    display_names: DisplayNames = ORIGINAL_NAMES,
) -> Table:
    """Pivot `summaries`, which must be ordered by metric and then by statistic."""
    grid = _SummaryGrid(summaries, layout.decimals, options, display_names)
    rename = display_names.format_name
    panel_names, row_names, column_names = groups = grid.assign_dimensions(layout)
    names = panel_names + row_names + column_names
    best_over = grid.resolve_best_over(column_names)
    axes = [list(grid.labels).index(name) for name in names]
    entries = np.moveaxis(grid.build_entries(best_over), axes, range(len(axes)))
    keys = [list(product(*(grid.labels[name] for name in group))) for group in groups]
    panel_keys, row_keys, column_keys = keys
    row_names, row_keys = _add_scenario_columns(grid, row_names, row_keys)
    entries = entries.reshape(list(map(len, keys)))
    has_entry = entries.astype(bool)
    column_indices = np.flatnonzero(has_entry.any(axis=(0, 1)))
    panels = []
    for p in np.flatnonzero(has_entry.any(axis=(1, 2))):
        row_indices = np.flatnonzero(has_entry[p].any(axis=1))
        title = ", ".join(
            f"{rename(n)} = {v}" for n, v in zip(panel_names, panel_keys[p], strict=True)
        )
        body = [[entries[p, i, j] or Entry() for j in column_indices] for i in row_indices]
        panels.append(Panel(title, [row_keys[i] for i in row_indices], body))
    caption = grid.build_caption()
    if not grid.is_comparison and any(entry.is_marked for entry in entries[has_entry]):
        caption.append(f"The best {rename(str(best_over))} is marked.")
    columns = [column_keys[j] for j in column_indices]
    row_names = list(map(rename, row_names))
    column_names = [
        name if name in UNPREFIXED_DIMENSIONS else rename(name) for name in column_names
    ]
    return Table(grid.format_title(names), row_names, column_names, columns, panels, caption)
