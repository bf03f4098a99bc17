"""Captions of tables and figures: the quantity, constants, sample sizes and averaging."""

from collections.abc import Iterable, Sequence

import numpy as np

from sbou_dist.cube.definition import SCENARIO
from sbou_dist.cube.labels import format_coordinate
from sbou_dist.messages import format_count, format_name_list
from sbou_dist.query.aggregation import Summary
from sbou_dist.query.measures import Measure
from sbou_dist.report.display_names import ORIGINAL_NAMES, DisplayNames


def format_quantity(summary: Summary, names: DisplayNames = ORIGINAL_NAMES) -> str:
    """Name the summarized quantity, such as "mean accuracy (%)" or "bias of slope"."""
    metric, statistic = names.format_name(summary.measure.metric), summary.measure.statistic
    title = names.texts.get(statistic.name, statistic.title)
    name = f"{title}{'' if statistic.name in ('mean', 'median') else ' of'} {metric}".strip()
    is_percent = summary.is_proportion or statistic.unit == "percent"
    if summary.baseline is not None:
        return f"difference in {name}{' (points)' if is_percent else ''}"
    return f"{name}{' (%)' if is_percent else ''}"


def format_constants(
    coords: dict[str, list], exclude: Sequence[str] = (), names: DisplayNames = ORIGINAL_NAMES
) -> str:
    """List the dimensions that have one value, such as "d = 50, k = 2"."""
    constants = [
        name for name, values in coords.items() if len(values) == 1 and name not in exclude
    ]
    return ", ".join(names.format_pair(name, coords[name][0]) for name in constants)


def collect_constants(summary: Summary) -> dict[str, list]:
    """Return the coordinates of `summary`, with each scenario column that has one value."""
    columns = {
        n: set(values) for n, (axis, values) in summary.auxiliary.items() if axis == SCENARIO
    }
    return summary.coords | {
        name: list(values) for name, values in columns.items() if len(values) == 1
    }


def _describe_measure(measure: Measure, names: DisplayNames) -> Iterable[str]:
    sources = measure.resolve_sources()
    texts = {key: names.format_name(format_coordinate(source)) for key, source in sources.items()}
    required_inputs, level = measure.statistic.required_inputs, 100 * measure.inputs.level
    if "truth" in texts:
        yield f"The true value is {texts['truth']}."
    interval = f"Each replication's {level:g}% interval"
    if "lower" in texts:
        yield f"{interval} is from {texts['lower']} to {texts['upper']}."
    elif "interval" in required_inputs or "null_value" in texts:
        law = f"t with {texts['df']} degrees of freedom" if "df" in texts else "normal"
        yield f"{interval} is {law}, with standard error {texts['se']}."
    if "test" in required_inputs:
        test = f"the null value {texts['null_value']}" if "null_value" in texts else ""
        title = names.texts.get(measure.statistic.name, measure.statistic.title)
        subject = f"tests {test}" if test else f"reads {texts['values']} as a p-value"
        yield f"The {title} {subject} at the {100 - level:g}% level."
    if baseline := measure.baseline:
        yield f"Precision is relative to {names.format_pair(baseline.dimension, baseline.value)}."


def describe_inputs(
    summaries: Sequence[Summary], names: DisplayNames = ORIGINAL_NAMES
) -> list[str]:
    """State the truth, level, null value and baseline that the statistics depend on."""
    sentences = [
        text for summary in summaries for text in _describe_measure(summary.measure, names)
    ]
    for summary in summaries:
        is_undefined = (summary.n > 0) & np.isnan(summary.estimate)
        if summary.measure.statistic.name == "relative_bias" and is_undefined.any():
            sentences.append("Relative bias is undefined where the true value is 0.")
    return list(dict.fromkeys(sentences))


def describe_unmatched(
    summaries: Sequence[Summary], names: DisplayNames = ORIGINAL_NAMES
) -> Iterable[str]:
    """Yield, for each metric of a comparison, the cells that only the baseline lacks."""
    for metric, summary in {summary.measure.metric: summary for summary in summaries}.items():
        if count := int(np.sum(summary.unmatched_count)):
            axes = list(enumerate(summary.coords.items()))
            cells = [
                ", ".join(names.format_pair(n, v[index[i]]) for i, (n, v) in axes if len(v) > 1)
                for index in np.argwhere(summary.unmatched_count)[:4]
            ]
            listing = "; ".join(cells[:3] + ["and others"] * (len(cells) > 3))
            yield (
                f"Left out {format_count(count, 'cell')} where the baseline has no "
                f"{names.format_name(metric)}{f': {listing}' if listing else ''}."
            )


def _format_values(dimension: str, values: list, names: DisplayNames) -> str:
    labels = (names.format_value(dimension, value) for value in values)
    return format_name_list(labels, quote=False) if len(values) <= 8 else f"{len(values)} values"


def describe_averaging(
    summaries: Sequence[Summary], names: DisplayNames = ORIGINAL_NAMES
) -> list[str]:
    if not (coords := summaries[0].averaged_coords):
        return []
    dimensions = "; ".join(
        f"{names.format_name(name)} ({_format_values(name, values, names)})"
        for name, values in coords.items()
    )
    sentences = [f"Averaged with equal weight over {dimensions}."]
    grid_size = np.prod([len(values) for values in coords.values()])
    cell_counts = _flatten_arrays(summary.cell_count for summary in summaries)
    has_cells = cell_counts > 0
    if summaries[0].is_sparse and SCENARIO in coords:
        sentences.append("Each average covers the scenarios that have its values.")
    elif (cell_counts[has_cells] < grid_size).any():
        sentences.append(
            f"Some averages cover only {cell_counts[has_cells].min()} of these {grid_size} cells: "
            "the others are excluded or do not produce the metric."
        )
    if (has_cells & (_flatten_arrays(summary.n for summary in summaries) == 0)).any():
        sentences.append("An average is left blank while one of its cells has no result.")
    return sentences


def describe_counts(summaries: Sequence[Summary]) -> str:
    """State the range of n over the cells, and the numbers of failed and pending replications."""
    n = _flatten_arrays(summary.n[summary.cell_count > 0] for summary in summaries)
    if not n.size:
        return "No cell has a result."
    min_n, max_n = n.min(), max(summary.max_n.max() for summary in summaries)
    clauses = [f"n = {min_n}{f' to {max_n}' if max_n > min_n else ''} per cell"]
    if (n == 1).any():
        clauses.append("no standard error where n = 1")
    # The measures of one table share their replications, so their counts are not added.
    if failed_count := max(summary.failed_count.sum() for summary in summaries):
        clauses.append(f"{failed_count} failed in all")
    if pending_count := max(summary.pending_count.sum() for summary in summaries):
        clauses.append(f"{pending_count} pending in all")
    return f"{'; '.join(clauses)}."


def describe_differences(
    summaries: Sequence[Summary], names: DisplayNames = ORIGINAL_NAMES
) -> Iterable[str]:
    """Yield each measure's RMS difference, with the value expected from Monte Carlo error."""
    for summary in summaries:
        errors = summary.mcse[~np.isnan(summary.estimate)]
        if errors.size:
            # An entry without a standard error makes this NaN; omitting it would bias it down.
            noise = np.hypot.reduce(errors) / errors.size**0.5
            rms, noun = summary.compute_rms(), "averages" if summary.averaged_coords else "cells"
            points = f" ({100 * rms:.2f} points)" if summary.is_proportion else ""
            quantity = names.format_name(summary.measure.label)
            yield (
                f"RMS difference in {quantity}: {rms:.3g}{points} over {errors.size} "
                f"of {np.count_nonzero(summary.cell_count)} {noun}"
                + ("." if np.isnan(noise) else f"; Monte Carlo error alone would give {noise:.3g}.")
            )


def describe_records(summaries: Sequence[Summary]) -> list[str]:
    """State what the records of `summaries` do not show: the inputs and the averaging."""
    return [*describe_inputs(summaries), *describe_averaging(summaries)]


def describe_figure(
    summary: Summary, plotted_dimensions: Sequence[str], names: DisplayNames = ORIGINAL_NAMES
) -> list[str]:
    constants = format_constants(collect_constants(summary), plotted_dimensions, names)
    sentences = [*describe_inputs([summary], names), describe_counts([summary])]
    sentences += describe_averaging([summary], names)
    return [f"At {constants}.", *sentences] if constants else sentences


def _flatten_arrays(arrays: Iterable[np.ndarray]) -> np.ndarray:
    return np.concatenate(list(arrays), axis=None)
