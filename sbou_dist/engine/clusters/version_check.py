"""Verification, inside every task, that a worker has the driver's code and library versions.

No plugin is left on a shared scheduler, and a worker that joins late cannot miss the check.
"""

import hashlib
import operator
import pickle
import re
import socket
import sys
from collections.abc import Callable
from functools import cache, partial
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import cloudpickle
from dask.task_spec import Task
from distributed import Client, Future
from distributed.comm import get_address_host

from sbou_dist.engine.clusters.openssl_workaround import patch_tls_streams
from sbou_dist.errors import InputError
from sbou_dist.messages import format_name_list
from sbou_dist.version import __version__

CHECKED_LIBRARIES = ("distributed", "numba", "numpy", "scikit-learn", "scipy")
# Python 3.15 may append a hint to the message.
_MISSING_MODULE = re.compile(r"^ModuleNotFoundError: (No module named '(\w+)').*\Z", re.MULTILINE)
_REMEDY = "Install the driver's packages on every worker, restart the workers and run again."


class VersionCheckedClient:
    """Submits tasks that run only on workers with the driver's code and numerical libraries."""

    def __init__(self, client: Client) -> None:
        self.client = client
        # Checking one worker per host detects most mismatches before a store is created.
        workers_by_host = {get_address_host(worker): worker for worker in client.nthreads()}
        self._check_workers(list(workers_by_host.values()))

    def _check_workers(self, workers: list[str] | None) -> None:
        # The package is imported first. If a submodule's import fails, Python 3.15's `traceback`
        # imports the parent again, which can raise inside Dask's handler and drop the response.
        script = f"import sbou_dist, {__name__} as m; m.require_versions({collect_versions()!r})"
        responses = self.client.run(exec, script, {}, workers=workers, on_error="return")
        # Any other error means that the worker has just disconnected.
        errors = {key: value for key, value in responses.items() if isinstance(value, ImportError)}
        if errors:
            names = format_name_list(sorted(errors), 1, quote=False)
            raise InputError(f"cannot use worker {names}: {errors[min(errors)]}. {_REMEDY}")

    def submit(self, function: Callable[..., Any], *arguments: Any, key: str) -> Future:
        """Submit `function(*arguments)`. On an incompatible worker the task raises ImportError."""
        call = partial(_run_checked, collect_versions(), cloudpickle.dumps((function, arguments)))
        # Dask sees only standard library objects. The scheduler therefore does not need this
        # package, and a worker that lacks it fails the task with a plain ImportError.
        load_call = Task(None, pickle.loads, pickle.dumps(call))
        return self.client.submit(operator.call, load_call, key=key)

    def raise_if_incompatible(self, error: BaseException) -> None:
        """Raise InputError if a task's `error` shows that its worker is incompatible."""
        if isinstance(error, ImportError):
            self._check_workers(None)  # names the worker, if it is still connected
            raise InputError(f"a worker cannot run this study: {error}. {_REMEDY}") from error

    def raise_if_module_missing(self, traceback: str) -> None:
        """Raise InputError if `traceback` ends with a missing module that the driver has."""
        match = _MISSING_MODULE.search(traceback)
        if match and find_spec(match[2]) is not None:
            self.raise_if_incompatible(ImportError(match[1]))


@cache
def collect_versions() -> dict[str, str]:
    """Return the versions that determine the results of this process.

    Cached, so that a worker running old code does not report the hash of files upgraded since.
    """
    source_hash = hashlib.sha256()
    for path in sorted(Path(__file__).parents[2].rglob("*.py"), key=Path.as_posix):
        source_hash.update(path.read_text(encoding="utf-8").encode())
    return {
        "Python": "{}.{}".format(*sys.version_info),
        "sbou-dist": f"{__version__} (sources {source_hash.hexdigest()[:8]})",
        **{name: metadata.version(name) for name in CHECKED_LIBRARIES},
    }


def require_versions(expected: dict[str, str]) -> None:
    """Raise ImportError if the versions of this process differ from `expected`."""
    if (actual := collect_versions()) != expected:
        differences = ", and ".join(
            f"{name} {actual.get(name)} where the driver has {version}"
            for name, version in expected.items()
            if actual.get(name) != version
        )
        raise ImportError(f"{socket.gethostname()} has {differences}")


def _run_checked(expected_versions: dict[str, str], pickled_call: bytes) -> Any:
    require_versions(expected_versions)
    patch_tls_streams()
    function, arguments = pickle.loads(pickled_call)
    return function(*arguments)
