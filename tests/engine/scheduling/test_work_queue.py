"""The work queue against a pool that runs on a simulated clock."""

import heapq
import itertools

import numpy as np
import pytest

from sbou_dist.api.study_loading import build_design
from sbou_dist.cube.result_block import ResultBlock
from sbou_dist.engine.execution.batch import Batch, SliceResult, run_slices
from sbou_dist.engine.scheduling.pending_results import PendingResults
from sbou_dist.engine.scheduling.progress import Progress
from sbou_dist.engine.scheduling.work_queue import WorkQueue
from tests.engine.toy_study import make_experiment


def simulate_schedule(costs, replications, slot_count):
    """Return the slot utilization, the batch durations and the run count of each result."""
    design = build_design(make_experiment(grid={"n": range(len(costs))}, replications=replications))
    run_counts = np.zeros((len(costs), replications), dtype=np.uint8)
    queue = WorkQueue(PendingResults(design, design.definition, run_counts.copy()))
    for simulation in range(len(costs)):
        queue.enqueue_range(simulation, range(replications))
    now, running, durations, batch_ids = 0.0, [], [], itertools.count()
    while queue.unfinished_counts.any():
        while len(running) < slot_count and (batch := queue.pop_batch(slot_count)):
            elapsed, results, remaining = 0.0, [], []
            for item in batch.slices:
                cost = costs[item.simulation]
                max_count = int((batch.seconds - elapsed) // cost) + 1
                if count := max(0, min(len(item.replications), max_count)):
                    block = ResultBlock(
                        item.cell_indices, item.replications[:count], run_counts, {}
                    )
                    results.append(SliceResult(item.simulation, block, count * cost))
                if count < len(item.replications):
                    remaining.append(item.select_range(count))
                elapsed += count * cost
            durations.append(elapsed)
            heapq.heappush(running, (now + elapsed + 0.005, next(batch_ids), results, remaining))
        now, _, results, remaining = heapq.heappop(running)
        queue.requeue_batch(Batch(remaining))
        for result in results:
            queue.record_result(result)
            run_counts[result.simulation, result.block.replications] += 1
    return sum(durations) / (now * slot_count), durations, run_counts


@pytest.mark.parametrize(("slot_count", "replications"), [(2, 100), (256, 5000)])
def test_uneven_costs_give_high_utilization_and_short_batches(slot_count, replications):
    costs = np.random.default_rng(0).permutation(np.geomspace(0.001, 0.5, 40))
    utilization, durations, run_counts = simulate_schedule(costs, replications, slot_count)
    assert (run_counts == 1).all()
    assert utilization > 0.95
    assert max(durations) < 4.5 and np.mean(durations) > 0.4


def test_cheap_replications_are_grouped_in_few_batches():
    _, durations, run_counts = simulate_schedule([1e-5] * 1000, 1000, 2)
    assert (run_counts == 1).all() and len(durations) < 50


def test_timed_out_batch_returns_remaining_slices():
    design = build_design(make_experiment())
    slices = [design.create_slice(cells, np.arange(4)) for cells in design.simulations]
    result = run_slices(design.study, Batch(slices, seconds=0))
    assert [r.block.replications.tolist() for r in result.results] == [[0]]
    remaining = [item.replications.tolist() for item in result.remaining_slices]
    assert remaining == [[1, 2, 3], [0, 1, 2, 3]]


def test_progress_formats_as_one_line():
    line = "1,200 of 5,000 results, 3 failed, 2 workers, 1 min 05 s so far, about 2 h 01 min left"
    assert str(Progress(1200, 5000, 3, 2, 65, 7260)) == line
