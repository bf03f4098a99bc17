"""The entry points on a worker, and its supervisors, one for each run."""

import threading
import time
from contextlib import suppress
from dataclasses import replace

lazy from distributed import get_worker

from sbou_dist.engine.execution.batch import Batch, BatchResult, Straggler
from sbou_dist.engine.execution.supervisor import Supervisor

LARGE_PAYLOAD_BYTES = 100_000
_IDLE_SECONDS = 30.0

_supervisors: dict[str, Supervisor] = {}
_lock = threading.Lock()
_thread_state = threading.local()


def _is_task_cancelled() -> bool:
    """Return whether Dask has released this thread's task, as it does when the driver dies."""
    task = getattr(_thread_state, "task", None)
    return task is not None and task.state == "cancelled"


def _close_when_idle(run_id: str, supervisor: Supervisor, idle_seconds: float) -> None:
    while True:
        time.sleep(idle_seconds / 4)
        with _lock:
            is_idle = time.monotonic() - supervisor.last_use_time > idle_seconds
            if is_idle and not supervisor.is_busy:
                del _supervisors[run_id]
                break
    supervisor.close()


def get_supervisor(run_id: str, payload: bytes, idle_seconds: float) -> Supervisor:
    """Return the supervisor of `run_id`, which is closed after `idle_seconds` without use."""
    with _lock:
        if run_id not in _supervisors:
            _supervisors[run_id] = Supervisor(payload, _is_task_cancelled)
            arguments = (run_id, _supervisors[run_id], idle_seconds)
            threading.Thread(target=_close_when_idle, args=arguments, daemon=True).start()
        _supervisors[run_id].last_use_time = time.monotonic()
        return _supervisors[run_id]


def poll_straggler(run_id: str, straggler: Straggler) -> BatchResult | None:
    return _supervisors[run_id].poll_straggler(straggler)


def close_supervisor(run_id: str) -> None:
    with suppress(KeyError):
        _supervisors[run_id].close()


class BatchTask:
    """A batch and its study, as sent to a Dask worker.

    A large payload is omitted at first. A worker that has no supervisor for `run_id` then returns
    None from `run`, and the driver resubmits the batch with the payload.
    """

    def __init__(self, run_id: str, payload: bytes | None, batch: Batch) -> None:
        self.run_id, self.payload, self.batch = run_id, payload, batch

    def run(self) -> BatchResult | None:
        if self.payload is not None:
            supervisor = get_supervisor(self.run_id, self.payload, _IDLE_SECONDS)
        else:
            with _lock:
                if self.run_id not in _supervisors:
                    return None
                supervisor = _supervisors[self.run_id]
                supervisor.last_use_time = time.monotonic()
        worker = get_worker()
        _thread_state.task = worker.state.tasks.get(worker.get_current_task())
        try:
            result = supervisor.run_batch(self.batch)
        finally:
            _thread_state.task = None
        if result.straggler is None:
            return result
        return replace(result, straggler=replace(result.straggler, worker=worker.address))
