"""Resolution of metric and statistic names, and loading of the samples that they require."""

import re
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np

from sbou_dist.cube.labels import make_unknown_name_error, parse_number
from sbou_dist.cube.schema import STALE, STATUS, Status, mask_incomplete
from sbou_dist.errors import InputError
from sbou_dist.messages import format_command, format_option
from sbou_dist.query.baselines import BaselineValue, resolve_baseline_value
from sbou_dist.query.options import MeasureInputs, Names, Query, split_names
from sbou_dist.query.selection import is_unset
from sbou_dist.query.statistics import STATISTICS, Sample, Statistic, resolve_statistic
from sbou_dist.query.view import BlockSelection, CubeView, split_metric_name

# The inputs that may be a number or a parameter. The others must be metrics.
_VALUE_INPUTS = ("truth", "null_value", "df")
_MAX_DERIVED_METRICS = 200
_P_VALUE_NAME = re.compile(r"(.*[\W_])?p(?P<suffix>[\W_]?val(ue)?s?)?([\W_].*)?", re.IGNORECASE)


@dataclass(frozen=True)
class Measure:
    """A statistic of a metric, with its other inputs."""

    metric: str
    statistic: Statistic
    inputs: MeasureInputs
    baseline: BaselineValue | None = None

    @property
    def label(self) -> str:
        name = self.statistic.name
        return self.metric if name == "mean" else f"{name} of {self.metric}"

    def resolve_sources(self) -> dict[str, Any]:
        """Map each `Sample` array that the statistic requires to its metric, parameter or value."""
        inputs, name, keys = self.inputs, self.statistic.name, self.statistic.required_inputs
        sources: dict[str, Any] = {}
        if "interval" in keys or ("test" in keys and not self._reads_p_value()):
            if not inputs.has_interval:
                se, lower, upper = map(format_option, ("se", "lower", "upper"))
                remedy = f"pass {se}, or {lower} and {upper}"
                hint = "; for a metric that is a p-value, use rejection" if "test" in keys else ""
                raise InputError(f"{name} requires an interval: {remedy}{hint}")
            if inputs.lower or inputs.upper:
                sources = {"lower": inputs.lower, "upper": inputs.upper}
            else:
                sources = {"se": inputs.se} | ({} if inputs.df is None else {"df": inputs.df})
            if "test" in keys:
                default = inputs.truth if name == "rejection" else 0
                sources["null_value"] = default if inputs.null_value is None else inputs.null_value
        sources |= {key: getattr(inputs, key) for key in ("truth", "se") if key in keys}
        for key, source in sources.items():
            if source is None:
                expected = "a number, parameter or metric" if key in _VALUE_INPUTS else "a metric"
                raise InputError(f"{name} requires {format_option(key)}, {expected}")
        return {"values": self.metric} | sources

    def _reads_p_value(self) -> bool:
        if self.inputs.has_interval or self.inputs.null_value is not None:
            return False
        return self.statistic.name == "rejection" or bool(_P_VALUE_NAME.fullmatch(self.metric))


def resolve_outputs(view: CubeView, metric: Names, with_arrays: bool = False) -> list[str]:
    """Return the named outputs: by default the first metric with results.

    "all" is every metric, and `with_arrays` also every array and text.
    """
    if not view.metrics and not view.arrays:
        command = format_command("status")
        raise InputError(f"{view.name} has no results yet; {command} shows its progress")
    names = list(dict.fromkeys(split_names(metric))) or [view.find_default_metric()]
    if names == ["all"] and "all" not in view.metrics:
        return [*view.metrics, *(view.arrays if with_arrays or not view.metrics else ())]
    for name in names:
        if name not in view.arrays and not view.get_metric(name):
            raise make_unknown_name_error("a metric", name, [*view.metrics, *view.arrays])
    return names


def _expand_output(view: CubeView, name: str) -> list[str]:
    """Return a metric for each element of an array, or an indicator for each value of a text."""
    if (spec := view.arrays.get(name)) is None:
        return [name]
    if spec.is_text:
        texts: set[str] = set()
        for block in view.iter_blocks(variable_count=8):
            status = view.read_block(STATUS, block)
            texts.update(view.read_block(name, block)[status == Status.DONE].tolist())
        selectors = [f"={text}" for text in sorted(texts - {""})]
    else:
        indices = islice(np.ndindex(spec.shape), _MAX_DERIVED_METRICS + 1)
        selectors = ["".join(f"[{i}]" for i in index) for index in indices]
    if not selectors:
        raise InputError(f"{name} has no value in the selection")
    if len(selectors) > _MAX_DERIVED_METRICS:
        noun = "values" if spec.is_text else "elements"
        raise InputError(
            f"{name} has more than {_MAX_DERIVED_METRICS} {noun}: name some, "
            f"such as {name}{selectors[0]}, or reduce it with xarray"
        )
    return [name + selector for selector in selectors]


def _select_elements(view: CubeView, inputs: MeasureInputs, metric: str) -> MeasureInputs:
    """For an element of an array, use the same element of each input that is an array."""
    selector = split_metric_name(metric)[1]
    sources = {key: source for key, source in vars(inputs).items() if source in view.arrays}
    return replace(inputs, **{key: source + selector for key, source in sources.items()})


def resolve_measures(view: CubeView, query: Query) -> list[Measure]:
    """Return every requested statistic of the first metric, then of the second, and so on."""
    names = dict.fromkeys(split_names(query.statistic) or ["mean"])
    statistics = [resolve_statistic(name) for name in names]
    outputs = resolve_outputs(view, query.metric)
    metrics = list(dict.fromkeys(m for name in outputs for m in _expand_output(view, name)))
    relative = [statistic for statistic in statistics if "baseline" in statistic.required_inputs]
    if query.baseline and not relative:
        raise InputError(
            f"{format_option('baseline')} applies only to relative_precision; "
            f"{format_command('compare')} gives differences from a baseline"
        )
    baseline = resolve_baseline_value(view, query.baseline) if relative else None
    measures = [
        Measure(
            name,
            statistic,
            _select_elements(view, query.inputs, name),
            baseline if statistic in relative else None,
        )
        for name in metrics
        for statistic in statistics
    ]
    if "relative_bias" in names and parse_number(query.inputs.truth) == 0:
        raise InputError(f"relative_bias divides by {format_option('truth')}, which is 0")
    untestable = {measure.metric: measure for measure in measures if _tests_p_value(view, measure)}
    # "all" means the metrics to which the statistics apply, if there are any.
    if untestable and (split_names(query.metric) != ["all"] or len(untestable) == len(metrics)):
        raise _make_p_value_error(next(iter(untestable.values())))
    return [measure for measure in measures if measure.metric not in untestable]


@np.errstate(all="ignore")
def _resembles_p_value(view: CubeView, measure: Measure) -> bool:
    """Test for values within 0 to 1, with a p-value's name or an interval of another quantity."""
    is_suspect = bool(_P_VALUE_NAME.fullmatch(measure.metric))
    for block in view.iter_blocks():
        sample = load_sample(view, measure, block)[0]
        if ((sample.values < 0) | (sample.values > 1)).any():
            return False
        if sample.se is None:
            is_unrelated = (sample.values < sample.lower) | (sample.values > sample.upper)
        else:
            sd, se = (STATISTICS[name].compute_result(sample)[0] for name in ("sd", "model_se"))
            is_unrelated = (sample.n >= 20) & (sd > 0) & ((se > 2 * sd) | (sd > 2 * se))
        is_suspect |= bool(is_unrelated.any())
    return is_suspect


def _tests_p_value(view: CubeView, measure: Measure) -> bool:
    """Detect a test's interval around a p-value. `null_value` declares an estimate."""
    if "test" not in measure.statistic.required_inputs or not measure.inputs.has_interval:
        return False
    if (match := _P_VALUE_NAME.fullmatch(measure.metric)) and match["suffix"]:
        return True
    return measure.inputs.null_value is None and _resembles_p_value(view, measure)


def _make_p_value_error(measure: Measure) -> InputError:
    se, lower, upper, null = map(format_option, ("se", "lower", "upper", "null_value"))
    return InputError(
        f"{measure.statistic.name} with an interval tests an estimate, but {measure.metric} "
        f"appears to be a p-value. For a p-value, use rejection without {se}, {lower} and "
        f"{upper}. For an estimate, name its metric and pass {null}"
    )


def load_sample(
    view: CubeView, measure: Measure, block: BlockSelection
) -> tuple[Sample, np.ndarray]:
    """Return the results and the status of `block`, with one row for each cell."""
    status = view.read_block(STATUS, block)  # before the values, because a run may be writing
    shape = (-1, status.shape[-1])
    arrays = {
        key: mask_incomplete(_read_input(view, key, source, block), status).reshape(shape)
        for key, source in measure.resolve_sources().items()
    }
    if baseline := measure.baseline:
        baseline_view = view.repeat_source_index(baseline.dimension, baseline.source_index)
        baseline_status = baseline_view.read_block(STATUS, block)
        values = baseline_view.read_block(measure.metric, block)
        arrays["baseline"] = mask_incomplete(values, baseline_status).reshape(shape)
        status = np.where(status == Status.DONE.value, baseline_status, status)
    status = status.reshape(shape)
    if "df" in arrays and (arrays["df"] <= 0).any():
        raise InputError(f"{format_option('df')} must be positive; got {np.nanmin(arrays['df']):g}")
    if len(arrays) > 1:
        missing_mask = np.any([np.isnan(array) for array in arrays.values()], axis=0)
        for array in arrays.values():
            array[missing_mask] = np.nan
    if view.stored_cube and view.stored_cube.list_chunks(STALE):
        # A replication that was done before the study had this metric is pending for it.
        is_stale = view.read_block(STALE, block).reshape(shape) & (status == Status.DONE.value)
        status = np.where(is_stale & np.isnan(arrays["values"]), Status.PENDING.value, status)
    return Sample(**arrays, level=measure.inputs.level), status


def _read_input(view: CubeView, key: str, source: Any, block: BlockSelection) -> np.ndarray:
    if view.get_metric(source):
        return view.read_block(source, block).astype(float, copy=False)
    if key not in _VALUE_INPUTS:
        raise make_unknown_name_error("a metric", source, view.metrics)
    dimension, entries = view.auxiliary.get(source) or (source, view.coords.get(source, []))
    if dimension in view.dimensions:
        values = [np.nan if is_unset(v) else parse_number(v) for v in entries[block[dimension]]]
    else:
        values = [parse_number(view.fixed_values.get(source, source))]
    if None in values:
        if dimension in view.dimensions or source in view.fixed_values:
            raise InputError(f"{format_option(key)} must be numeric; the parameter {source} is not")
        names = [*view.dimensions, *view.auxiliary, *view.fixed_values, *view.metrics]
        raise make_unknown_name_error("a number, parameter or metric", source, names)
    return np.array(values, float).reshape([-1 if name == dimension else 1 for name in view.coords])
