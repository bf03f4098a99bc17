"""Text and JSON output of `sbou status`, `sbou plan` and `sbou replay`."""

import json
import math
import textwrap
from dataclasses import asdict
from typing import Any

lazy import xarray as xr

from sbou_dist.cube.definition import format_cell
from sbou_dist.messages import format_count
lazy from sbou_dist.cube.status_report import Problem, StoreStatus
lazy from sbou_dist.engine.scheduling.cost_estimation import Plan

_MAX_MESSAGES = 5


def format_json(record: Any) -> str:
    return json.dumps(asdict(record), indent=2)


def _format_fields(fields: dict[str, Any]) -> list[str]:
    width = max(map(len, fields), default=0)
    return [f"{name:<{width}}  {value}" for name, value in fields.items()]


def _format_problems(title: str, problems: list[Problem]) -> list[str]:
    lines = ["", title] if problems else []
    for problem in problems[:_MAX_MESSAGES]:
        example = f"replication {problem.replication} of {format_cell(problem.cell)}"
        lines += [f"  {problem.count:,} × {problem.message}", f"    first in {example}"]
        if problem is problems[0] and "\n" in problem.text:
            lines.append(textwrap.indent(problem.text, "      "))
    if omitted := problems[_MAX_MESSAGES:]:
        lines.append(f"  and {len(omitted):,} other messages, which --format json lists")
    return lines


def format_status(status: StoreStatus) -> str:
    counts = {
        "done": status.done,
        "failed": status.failed,
        "pending": status.pending,
        "excluded": status.excluded,
        "not needed": status.not_needed,
        "done but lacking a newer metric": status.outdated,
    }
    range_end = "" if status.least_n == status.most_n else f" to {status.most_n:,}"
    fields = {
        "store": f"{status.store} ({'complete' if status.complete else 'not complete'})",
        "study": status.study,
        "size": f"{format_count(status.cells, 'cell')} × {status.replications:,} replications",
        "results": ", ".join(f"{n:,} {name}" for name, n in counts.items() if n or name == "done"),
        "n a cell": f"{status.least_n:,}{range_end}",
    }
    if runs := status.runs:
        fields["runs"] = f"{len(runs)}, the last started {runs[-1]['started'][:19]} UTC"
    lines = _format_fields(fields) + _format_problems("Failures", status.failures)
    lines += _format_problems("Warnings", status.warnings)
    if status.damaged:
        lines += ["", "Damaged or missing files, which `sbou run` restores"]
    for chunk in status.damaged:
        interval = f"replications {chunk.first_replication} to {chunk.last_replication}"
        extent = f"{interval} of" if chunk.cells else "metadata only"
        lines += [f"  {chunk.file}: {extent}", *(f"    {cell}" for cell in chunk.cells)]
    return "\n".join(lines)


def format_plan(plan: Plan) -> str:
    failure = ["", "A replication of the pilot failed:", plan.failure] if plan.failure else []
    return "\n".join(_format_fields(plan.describe_fields()) + failure)


def format_replay(dataset: xr.Dataset) -> str:
    attributes = dataset.attrs
    cell, state = format_cell(json.loads(attributes["cell"])), attributes["stored_status"]
    lines = [f"Replication {attributes['replication']} of {cell} ({state} in the store)"]
    lines += [f"Note: {attributes['changes']}."] if attributes["changes"] else []
    fields = {}
    for name, array in dataset.data_vars.items():
        if "stored" not in array.attrs:
            sizes = " × ".join(f"{size} {axis}" for axis, size in array.sizes.items())
            fields[str(name)] = sizes or f"{array.item()!r:.60}"
        elif isinstance(stored := array.attrs["stored"], float) and math.isnan(stored):
            fields[str(name)] = repr(array.item())
        else:
            comparison = "as stored" if stored == array.item() else f"stored: {stored!r}"
            fields[str(name)] = f"{array.item()!r} ({comparison})"
    return "\n".join([*lines, "", *_format_fields(fields), attributes["failure"]]).rstrip()
