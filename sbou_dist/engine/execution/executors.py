"""Pools that run batches on the workers of a Dask client or in the calling thread."""

import asyncio
import logging
import math
import queue
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Protocol

lazy from distributed import Client, KilledWorker

from sbou_dist.engine.execution.batch import Batch, BatchResult, Straggler, run_slices
from sbou_dist.engine.execution.process_scope import ProcessScope
from sbou_dist.engine.execution.serialization import serialize_study
from sbou_dist.engine.execution.supervisor import Supervisor
from sbou_dist.engine.execution.task import (
    LARGE_PAYLOAD_BYTES,
    BatchTask,
    close_supervisor,
    poll_straggler,
)
from sbou_dist.engine.study import Study
from sbou_dist.errors import InputError, RunStopped
from sbou_dist.messages import format_name_list
lazy from sbou_dist.engine.clusters.version_check import VersionCheckedClient

_SCHEDULER_TIMEOUT_SECONDS = 120.0
_CLOSE_TIMEOUT_SECONDS = 5.0
_PAUSE_POLL_SECONDS, _PAUSE_TIMEOUT_SECONDS = 10.0, 300.0
_STRAGGLER_POLL_SECONDS = 0.5
_INTERRUPTION_ERRORS = (CancelledError, asyncio.CancelledError, ConnectionError)

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class CompletedBatch:
    """A submitted batch and its `result`, which is None if the worker was lost.

    A straggler that continues on its worker completes later, in a batch with `is_straggler`.
    """

    batch: Batch
    result: BatchResult | None
    is_straggler: bool = False


class Pool(Protocol):
    slot_count: int
    """Number of batches that can run concurrently."""
    max_in_flight: int
    """Number of batches to keep submitted."""

    def submit(self, batch: Batch) -> None: ...

    def collect(self, timeout: float) -> Iterator[CompletedBatch]:
        """Yield the completed batches, waiting at most `timeout` seconds for the first."""


class SerialPool:
    """Runs `study` in the calling thread without pickling, so breakpoints and profilers work.

    A batch with a timeout runs in a child process, because a thread cannot be stopped.
    """

    slot_count = max_in_flight = 1

    def __init__(self, study: Study) -> None:
        self._study = study
        self._batches: list[Batch] = []
        self._is_cold_start = True
        self._supervisor: Supervisor | None = None
        self._scope = ProcessScope(has_watchdog=True)

    def submit(self, batch: Batch) -> None:
        self._batches.append(batch)

    def collect(self, timeout: float) -> Iterator[CompletedBatch]:
        batch = self._batches.pop()
        if batch.timeout_seconds < math.inf:
            self._supervisor = self._supervisor or Supervisor(serialize_study(self._study))
            result = self._supervisor.run_batch(batch)
        else:
            with self._scope.include_new_children():
                result = run_slices(self._study, batch, self._is_cold_start)
            self._is_cold_start = False
        yield CompletedBatch(batch, result)

    def close(self) -> None:
        """Kill the processes that replications have left running."""
        if self._supervisor is not None:
            self._supervisor.close()
        self._scope.close()


class DaskPool:
    """Runs batches on Dask workers.

    All network waits happen on the client's event loop, so an unresponsive scheduler cannot block
    the caller. Each `collect` calls `supervise_workers` with whether any task has completed.
    """

    def __init__(
        self,
        client: Client,
        payload: bytes,
        checked_client: VersionCheckedClient | None = None,
        supervise_workers: Callable[[bool], None] = lambda has_progress: None,
    ) -> None:
        self.slot_count = self.max_in_flight = 0
        self._client, self._checked_client = client, checked_client
        self._supervise_workers = supervise_workers
        self._payload, self._run_id = payload, uuid.uuid4().hex
        self._completions: queue.SimpleQueue[tuple[Any, Batch, Any]] = queue.SimpleQueue()
        self._futures: set[Any] = set()
        self._last_response_time = self._last_activity_time = time.monotonic()
        self._pause_message, self._pause_start_time = "", math.inf
        self._is_closed = False
        self._loop = client.loop.asyncio_loop  # type: ignore[union-attr]
        self._poller = asyncio.run_coroutine_threadsafe(self._poll_slot_count(), self._loop)

    def submit(self, batch: Batch, force_payload: bool = False) -> None:
        include_payload = force_payload or len(self._payload) < LARGE_PAYLOAD_BYTES
        task = BatchTask(self._run_id, self._payload if include_payload else None, batch)
        try:
            client = self._checked_client or self._client
            future = client.submit(BatchTask.run, task, key=f"replicate-{uuid.uuid4().hex}")
        except Exception:
            self._check_scheduler()
            raise
        self._futures.add(future)
        asyncio.run_coroutine_threadsafe(self._fetch_outcome(future, batch), self._loop)

    def collect(self, timeout: float) -> Iterator[CompletedBatch]:
        completions = []
        with suppress(queue.Empty):
            completions.append(self._completions.get(timeout=timeout))
            while True:
                completions.append(self._completions.get_nowait())
        # Results first: an error ends the run, and must not discard completed work.
        completions.sort(key=lambda completion: isinstance(completion[2], BaseException))
        for future, batch, outcome in completions:
            if future is not None:
                self._futures.discard(future)
                future.release()
                if outcome is None:
                    self.submit(batch, force_payload=True)
                else:
                    yield CompletedBatch(batch, self._unwrap_outcome(outcome))
            elif outcome is not None:
                yield CompletedBatch(batch, self._unwrap_outcome(outcome), is_straggler=True)
        self._check_scheduler()
        if time.monotonic() - self._pause_start_time > _PAUSE_TIMEOUT_SECONDS:
            raise RunStopped(self._pause_message)
        self._supervise_workers(any(isinstance(value, BatchResult) for *_, value in completions))

    def close(self) -> None:
        """Release all tasks and end their processes, because the client may outlive the pool."""
        self._is_closed = True
        self._poller.cancel()
        for future in self._futures:
            future.release()
        # A worker that this request does not reach ends the processes when they have been idle.
        with suppress(Exception):
            if self._client.status == "running":
                request = self._call_workers(None, close_supervisor)
                asyncio.run_coroutine_threadsafe(request, self._loop).result(_CLOSE_TIMEOUT_SECONDS)

    async def _call_workers(
        self, workers: list[str] | None, function: Callable[..., Any], *arguments: Any
    ) -> dict[str, Any]:
        """Call `function(run_id, *arguments)` outside the workers' task threads."""
        return await self._client.run(
            function, self._run_id, *arguments, workers=workers, on_error="return"
        )

    async def _follow_straggler(self, straggler: Straggler) -> None:
        outcome: Any = None
        while outcome is None and not self._is_closed:
            await asyncio.sleep(_STRAGGLER_POLL_SECONDS)
            try:
                workers = [straggler.worker]
                (outcome,) = (await self._call_workers(workers, poll_straggler, straggler)).values()
            except Exception as error:
                outcome = error
        if not isinstance(outcome, BatchResult | InputError):  # the worker was lost
            outcome = BatchResult([], [], replace(straggler, process_id=None))
        self._completions.put((None, Batch([straggler.slice_]), outcome))

    async def _fetch_outcome(self, future: Any, batch: Batch) -> None:
        try:
            outcome = await self._client.gather(future, asynchronous=True)
        except BaseException as error:
            outcome = error
        self._last_activity_time, self._pause_start_time = time.monotonic(), math.inf
        self._completions.put((future, batch, outcome))
        straggler = outcome.straggler if isinstance(outcome, BatchResult) else None
        if straggler is not None and straggler.process_id is not None:
            await self._follow_straggler(straggler)

    async def _poll_slot_count(self) -> None:
        start_time = time.monotonic()
        while True:
            with suppress(OSError, RuntimeError, AttributeError):
                slot_count = sum((await self._client.nthreads(asynchronous=True)).values())
                self._last_response_time = time.monotonic()
                if slot_count != self.slot_count:
                    self.slot_count, self.max_in_flight = slot_count, 2 * slot_count
                    self._completions.put((None, Batch([]), None))  # unblocks `collect`
                if time.monotonic() - self._last_activity_time > _PAUSE_POLL_SECONDS:
                    await self._detect_paused_workers()
            await asyncio.sleep(min(2.0, 0.05 + (time.monotonic() - start_time) / 20))

    async def _detect_paused_workers(self) -> None:
        """Report the workers of a user's scheduler that Dask has paused, and time the stall."""
        self._last_activity_time = now = time.monotonic()
        workers = (await self._client.scheduler.identity(n_workers=-1))["workers"]  # type: ignore[union-attr]
        paused = [address for address, info in workers.items() if info["status"] == "paused"]
        task_counts = (info["metrics"].get("task_counts", {}) for info in workers.values())
        is_stalled = paused and not any(counts.get("executing") for counts in task_counts)
        self._pause_start_time = min(self._pause_start_time, now) if is_stalled else math.inf
        if paused and not self._pause_message:
            self._pause_message = (
                f"Dask has paused worker {format_name_list(paused, 1, quote=False)} for exceeding "
                "its memory limit; start the workers with a higher --memory-limit, or with 0"
            )
            logger.warning("%s", self._pause_message)

    def _unwrap_outcome(self, outcome: BatchResult | BaseException) -> BatchResult | None:
        """Return the result, or None for a lost worker. Raise for any other task error."""
        if not isinstance(outcome, BaseException):
            for record in (record for result in outcome.results for record in result.block.records):
                if self._checked_client is not None and record.kind == "failure":
                    self._checked_client.raise_if_module_missing(record.text)
            return outcome
        if isinstance(outcome, InputError):
            raise outcome
        self._check_scheduler()
        if self._checked_client is not None:
            self._checked_client.raise_if_incompatible(outcome)
        if isinstance(outcome, (KilledWorker, *_INTERRUPTION_ERRORS)):
            return None
        raise RunStopped(f"a worker could not run the study: {outcome!r}") from outcome

    def _check_scheduler(self) -> None:
        has_timed_out = time.monotonic() - self._last_response_time > _SCHEDULER_TIMEOUT_SECONDS
        # While the client reconnects, it cancels its futures, and their batches are requeued.
        if self._client.status not in ("running", "connecting") or has_timed_out:
            raise RunStopped("the connection to the Dask scheduler was lost")
