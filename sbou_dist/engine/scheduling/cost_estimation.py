"""Estimation of the cost of a run from a short pilot on one local worker."""

import contextlib
import html
import math
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import psutil

from sbou_dist.cube.provenance import create_run_record, get_processor_id
from sbou_dist.cube.store import StoredCube
from sbou_dist.engine.execution.batch import Batch, ReplicationSlice, SliceResult
from sbou_dist.engine.execution.executors import Pool
from sbou_dist.engine.execution.local_cluster import open_local_pool, start_local_workers
from sbou_dist.engine.scheduling.cost_model import estimate_relative_costs
from sbou_dist.engine.scheduling.design import Design
from sbou_dist.engine.scheduling.options import PlanOptions
from sbou_dist.engine.scheduling.pending_results import PendingResults
from sbou_dist.engine.scheduling.preflight import check_draws, check_imports, check_target
from sbou_dist.engine.scheduling.progress import format_duration
from sbou_dist.engine.scheduling.signals import SignalHandler
from sbou_dist.engine.scheduling.store_update import count_missing_results, inspect_store
from sbou_dist.engine.scheduling.verification import needs_verification, verify_store
from sbou_dist.errors import RunStopped

_SAMPLE_SECONDS = 0.02
_MAX_REPEAT_SECONDS = 60.0
_METADATA_BYTES = 50_000


@dataclass(frozen=True)
class Plan:
    """The estimated cost of a run. A result is one replication of one cell.

    Attributes
    ----------
    cells, excluded_cells : int
        Number of included and of excluded cells.
    simulations : int
        Number of groups of cells that are computed from the same data.
    replications : int
        Replications per cell.
    results, results_left : int
        Number of results in the experiment or shard, and of those that a run would compute.
    core_hours : float
        Estimated CPU time for `results_left`.
    worker_memory : int
        Peak resident memory of the pilot's worker, in bytes.
    disk : int
        Upper bound on the size of the store, in bytes.
    sampled_simulations : int
        Number of simulations that the pilot timed.
    upper_bound : bool
        Whether `results_left` and `core_hours` are upper bounds, because of `target_mcse`.
    failure : str or None
        The first traceback of the pilot.
    """

    cells: int
    excluded_cells: int
    simulations: int
    replications: int
    results: int
    results_left: int
    core_hours: float = 0.0
    worker_memory: int = 0
    disk: int = 0
    sampled_simulations: int = 0
    upper_bound: bool = False
    failure: str | None = None

    def describe_fields(self) -> dict[str, str]:
        """Return the plan as labelled lines of text."""
        excluded = f" ({self.excluded_cells:,} more excluded)" if self.excluded_cells else ""
        fields = {
            "cells": f"{self.cells:,}{excluded}, served by {self.simulations:,} simulations",
            "replications": f"{self.replications:,}",
            "work left": f"{self.results_left:,} of {self.results:,} results",
        }
        if not self.results_left:
            return fields
        duration = format_duration(3600 * self.core_hours)
        qualifier = "at most about" if self.upper_bound else "about"
        hours = f"{self.core_hours:,.0f}" if self.core_hours >= 100 else f"{self.core_hours:.2g}"
        return fields | {
            "time": f"{qualifier} {hours} core-hours ({duration} on one core)",
            "memory": f"about {_format_bytes(self.worker_memory)} a worker",
            "disk": f"at most about {_format_bytes(self.disk)}",
            "pilot": f"{self.sampled_simulations:,} simulations, on one core of this machine",
        }

    def _repr_html_(self) -> str:
        rows = "".join(
            f'<tr><th scope="row">{name}</th><td>{html.escape(text)}</td></tr>'
            for name, text in self.describe_fields().items()
        )
        failure = (
            f"<p>A replication of the pilot failed:</p><pre>{html.escape(self.failure or '')}</pre>"
        )
        return f"<table>{rows}</table>{failure if self.failure else ''}"


def _format_bytes(count: int) -> str:
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.{int(count < 1e7)}f} MB"


def _count_values(values: np.ndarray) -> int:
    """Return the size of the numbers or texts that are not missing, in units of 8 bytes."""
    if values.dtype == object:
        return sum(1 + len(text.encode()) // 8 for text in values.flat)
    return int(np.count_nonzero(~np.isnan(values))) if values.ndim == 2 else 0


class _Pilot:
    """Times simulations. A new measurement replaces the old one, which may include compilation."""

    def __init__(self, pending: PendingResults, pool: Pool, get_pid: Callable[[], int]) -> None:
        self._pending, self._pool, self._get_pid = pending, pool, get_pid
        self.seconds = np.full(len(pending.design.simulations), np.nan)
        self.value_count = self.result_count = self.peak_memory = 0
        self.failure: str | None = None
        self.definition = pending.definition  # It gains the outputs of the pilot.

    def time_simulations(self, simulations: Iterable[int], budget_seconds: float) -> None:
        """Time `simulations` in order, at least one, until `budget_seconds` have elapsed."""
        deadline = time.monotonic() + budget_seconds
        all_replications = range(self._pending.design.definition.replications)
        for simulation in simulations:
            seconds = self.seconds[simulation]
            count = int(np.clip(_SAMPLE_SECONDS / seconds, 1, 1000)) if seconds > 0 else 1
            missing, _ = self._pending.find_missing(simulation, all_replications)
            for result in self._run_slice(self._pending.create_slice(simulation, missing[-count:])):
                self._record_result(result)
            if time.monotonic() > deadline:
                return

    def _run_slice(self, replication_slice: ReplicationSlice) -> list[SliceResult]:
        for loss_count in range(3):
            self._pool.submit(Batch([replication_slice], 1.0, loss_count))
            while not (completed := list(self._pool.collect(0.02))):
                with contextlib.suppress(psutil.Error):
                    worker = psutil.Process(self._get_pid())
                    processes = [worker, *worker.children(recursive=True)]
                    memory = sum(process.memory_info().rss for process in processes)
                    self.peak_memory = max(self.peak_memory, memory)
            if completed[0].result is not None:
                return completed[0].result.results
        raise RunStopped("the pilot's worker was lost three times; it may need more memory")

    def _record_result(self, result: SliceResult) -> None:
        block = result.block
        self.seconds[result.simulation] = result.seconds / len(block.replications)
        self.value_count += sum(map(_count_values, block.values.values()))
        self.definition = self.definition.add_outputs(block.values)
        self.definition.check_size()
        self.result_count += int(np.count_nonzero(block.status))
        failures = (record.full_text for record in block.records if record.kind == "failure")
        self.failure = self.failure or next(failures, None)


def _run_pilot(
    pilot: _Pilot, order: list[int], costs: np.ndarray, sizes: Sequence[int], seconds: float
) -> None:
    """Time the costliest and the largest simulation, for peak memory, and then those in `order`."""
    costliest = max(order, key=lambda simulation: costs[simulation])
    largest = max(order, key=lambda simulation: (sizes[simulation], costs[simulation]))
    pilot.time_simulations(dict.fromkeys([costliest, largest]), math.inf)
    if pilot.seconds[costliest] < _MAX_REPEAT_SECONDS:
        pilot.time_simulations(dict.fromkeys([costliest, *order]), 0.6 * seconds)
        sampled = [i for i in order if pilot.seconds[i] < _MAX_REPEAT_SECONDS]
        sampled.sort(key=lambda i: -pilot.seconds[i] / costs[i])
        pilot.time_simulations(sampled, 0.4 * seconds)


def make_plan(
    design: Design, cube: StoredCube | None, options: PlanOptions, seconds: float
) -> Plan:
    """Count the results that a run would compute, and estimate their cost in about `seconds`."""
    definition, shard = design.definition, options.parsed_shard
    update = inspect_store(design, cube, options) if cube else None
    check_imports(design)
    check_target(update.definition if update else definition, shard)
    pending, missing_counts, results_left = count_missing_results(update, design, shard)
    cells, replications = sum(map(len, design.simulations)), range(definition.replications)
    sizes = (cells, definition.cell_count - cells, len(design.simulations), len(replications))
    results = cells * len(replications[shard[0] - 1 :: shard[1]])
    if not results_left and not (update and update.unverified_changes):
        return Plan(*sizes, results, 0)
    with start_local_workers(1) as workers:
        check_draws(design)
        with open_local_pool(workers, design.payload) as pool:
            if update and needs_verification(update, results_left):
                record = create_run_record(shard="1/1", processor=get_processor_id())
                # A count of at most 1 limits the sample to its minimum, as one worker computes it.
                count = min(results_left, 1)
                update = verify_store(update, count, record, pool, SignalHandler(), math.inf).update
                pending, missing_counts, results_left = count_missing_results(update, design, shard)
            if not results_left:
                return Plan(*sizes, results, 0)
            costs = estimate_relative_costs(design)
            # A random order samples the grid evenly, however few simulations the pilot reaches.
            order = np.random.default_rng(0).permutation(np.flatnonzero(missing_counts)).tolist()
            pilot = _Pilot(pending, pool, lambda: workers.processes[0].pid)
            cell_lists = (list(map(design.get_cell, i.tolist())) for i in design.simulations)
            memory_sizes = list(map(design.study.estimate_memory, cell_lists))
            _run_pilot(pilot, order, costs, memory_sizes, seconds)
    measured = ~np.isnan(pilot.seconds)
    rate = pilot.seconds[measured].sum() / costs[measured].sum()
    # The pilot may miss the cells with the largest arrays, so each result is counted as padded.
    values_per_result = pilot.value_count / pilot.result_count + pilot.definition.array_value_count
    return Plan(
        *sizes,
        results=results,
        results_left=results_left,
        core_hours=float(np.where(measured, pilot.seconds, rate * costs) @ missing_counts / 3600),
        worker_memory=pilot.peak_memory,
        disk=math.ceil(8 * results * values_per_result) + _METADATA_BYTES,
        sampled_simulations=int(measured.sum()),
        upper_bound=definition.target_mcse is not None,
        failure=pilot.failure,
    )
