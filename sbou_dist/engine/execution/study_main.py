"""Entry point of a study process, which runs batches in its main thread.

Its arguments are the file descriptors of the connection, the monitor's state and the stack dump.
"""

import errno
import faulthandler
import gc
import mmap
import os
import pickle
import signal
import sys
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection

import psutil

from sbou_dist.engine.execution.batch import BatchMonitor, run_slices
from sbou_dist.engine.execution.subprocesses import exit_with_parent
from sbou_dist.errors import InputError

_MIN_LEAKED_BYTES = 2**25


def _is_out_of_memory(error: BaseException) -> bool:
    return any(
        isinstance(cause, MemoryError) or getattr(cause, "errno", None) == errno.ENOMEM
        for cause in (error, error.__cause__, error.__context__)
    )


class _LeakMonitor(BatchMonitor):
    """Attributes a failed allocation to the process, if earlier replications have enlarged it."""

    def __init__(self, state: memoryview) -> None:
        super().__init__(state)
        self._process = psutil.Process()
        self._initial_bytes = self._process.memory_info().vms
        self.is_cold_start, self.is_exhausted = True, False

    def should_retry(self, error: BaseException) -> bool:
        is_first = self.is_cold_start and self.state[self.INDEX] == 0
        if not is_first and _is_out_of_memory(error):
            leaked_bytes = self._process.memory_info().vms - self._initial_bytes
            self.is_exhausted = leaked_bytes > _MIN_LEAKED_BYTES
        return self.is_exhausted


def _serve_batches(connection: Connection, state: memoryview) -> None:
    """Answer each batch with its result and whether the process is exhausted, until None."""
    study = pickle.loads(connection.recv_bytes())
    gc.freeze()
    monitor = _LeakMonitor(state)
    while (batch := pickle.loads(connection.recv_bytes())) is not None:
        result = run_slices(study, batch, monitor.is_cold_start, monitor)
        state[monitor.INDEX], monitor.is_cold_start = -1, False
        connection.send_bytes(pickle.dumps((result, monitor.is_exhausted)))


def _run_process(connection_descriptor: int, state_descriptor: int, stack_descriptor: int) -> None:
    exit_with_parent()
    os.dup2(2, 1)  # standard output is for results, so a study's output goes to standard error
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    os.set_inheritable(connection_descriptor, False)
    faulthandler.enable(stack_descriptor, all_threads=False)
    faulthandler.register(signal.SIGUSR1, stack_descriptor, all_threads=False)
    connection = Connection(connection_descriptor)
    try:
        _serve_batches(connection, memoryview(mmap.mmap(state_descriptor, 0)).cast("q"))
    except MemoryError:
        os._exit(errno.ENOMEM)  # the supervisor retries, as after any crash
    except Exception as error:
        # Other classes may not exist in the worker, which does not load the study.
        text = "".join(traceback.format_exception_only(error)).strip()
        kinds = [kind for kind in (InputError, ImportError) if isinstance(error, kind)]
        reply = kinds[0](str(error)) if kinds else RuntimeError(text)
        with suppress(OSError):
            connection.send_bytes(pickle.dumps((reply, True)))


if __name__ == "__main__":
    _run_process(*map(int, sys.argv[1:]))
