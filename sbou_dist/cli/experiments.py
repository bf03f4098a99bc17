"""The commands that run, plan, inspect and merge experiments."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from enum import StrEnum
from typing import Annotated

import typer

from sbou_dist.cli.option_groups import expand_option_groups
from sbou_dist.engine.scheduling.options import PlanOptions, RunOptions
from sbou_dist.errors import RunStopped
lazy from sbou_dist.api import stores as store_api
lazy from sbou_dist.api.experiments import plan_experiment, run_experiment
lazy from sbou_dist.api.queries import render_overview
lazy from sbou_dist.api.replay import replay as replay_result
lazy from sbou_dist.cli.formatting import format_json, format_plan, format_replay, format_status

commands = typer.Typer()

ExperimentArgument = Annotated[
    str, typer.Argument(help="An experiment file, a bundled experiment's name, or a store.")
]
StoreArgument = Annotated[str, typer.Argument(help="The store's directory or s3:// URL.")]


class OutputFormat(StrEnum):
    text = "text"
    json = "json"


@contextmanager
def _exit_if_stopped(remedy: str = "") -> Iterator[None]:
    try:
        yield
    except (RunStopped, KeyboardInterrupt) as error:
        print(f"stopped: {str(error) or 'SIGINT'}\n{remedy}".rstrip(), file=sys.stderr)
        raise typer.Exit(1) from None


@commands.command()
@expand_option_groups
def run(
    file: ExperimentArgument,
    options: RunOptions,
    quiet: Annotated[bool, typer.Option("--quiet", help="Show no progress and no table.")] = False,
) -> None:
    """Compute the results that the store lacks, then print the summary."""
    qualifier = " without --recompute" if options.recompute else ""
    with _exit_if_stopped(f"Finished work is saved, and the same command{qualifier} resumes."):
        report = run_experiment(file, replace(options, progress=not quiet))
    print("\n".join(filter(None, [report.first_failure, str(report)])), file=sys.stderr)
    if not quiet:
        print(render_overview(report.store), end="")
    raise typer.Exit(1 if report.failed or report.remaining else 0)


@commands.command()
@expand_option_groups
def plan(
    file: ExperimentArgument,
    options: PlanOptions,
    pilot_seconds: Annotated[
        float, typer.Option(min=0, help="Duration of the pilot.")
    ] = PlanOptions.PILOT_SECONDS,
    format: OutputFormat = OutputFormat.text,
) -> None:
    """Estimate missing results, core-hours, memory and disk from a short pilot."""
    with _exit_if_stopped():
        result = plan_experiment(file, options, pilot_seconds)
    print(format_json(result) if format is OutputFormat.json else format_plan(result))


@commands.command()
def status(store: StoreArgument, format: OutputFormat = OutputFormat.text) -> None:
    """Show result counts, failures, warnings and corrupt chunks."""
    result = store_api.status(store)
    print(format_json(result) if format is OutputFormat.json else format_status(result))
    raise typer.Exit(1 if result.damaged else 0)


@commands.command()
def replay(
    store: StoreArgument,
    where: Annotated[
        list[str] | None, typer.Option(help="Such as d=50. One for each axis with several values.")
    ] = None,
    replication: Annotated[int, typer.Option(help="The replication's index, from 0.")] = 0,
    out: Annotated[str | None, typer.Option(help="A NetCDF file for the arrays.")] = None,
    experiment: Annotated[
        str | None, typer.Option(help="The experiment file that names your code, if there is any.")
    ] = None,
) -> None:
    """Run one replication again, with its graph, path, estimates and any traceback."""
    dataset = replay_result(store, where, replication, experiment=experiment, out=out)
    print(format_replay(dataset))
    raise typer.Exit(1 if dataset.attrs["failure"] else 0)


@commands.command()
def merge(
    out: Annotated[str, typer.Argument(help="The store to create or extend.")],
    stores: Annotated[list[str], typer.Argument(help="The stores to read.")],
    axis: Annotated[
        list[str] | None, typer.Option(help="A fixed parameter that becomes a dimension.")
    ] = None,
    accept_code_change: Annotated[
        bool,
        typer.Option(
            "--accept-code-change",
            help="Merge results of edited code if the shared ones are equal.",
        ),
    ] = False,
) -> None:
    """Merge shards or other stores of one study."""
    result = store_api.merge(out, stores, axes=axis or (), accept_code_change=accept_code_change)
    print(format_status(result))
