"""The limit on open files, of which a scheduler and a group of nannies need several per worker."""

lazy import resource

lazy import psutil

from sbou_dist.errors import InputError
from sbou_dist.messages import format_count

_FILES_PER_WORKER = 4  # the task stream, heartbeats, result transfers, and the nanny or a pipe
_RESERVED_FILES = 48  # the store, imports, the client and queue commands
_MIN_SOFT_LIMIT = 2**16  # not the hard limit, because some programs loop over all descriptors


def raise_file_limit(worker_count: int = 0) -> None:
    """Raise this process's soft limit. Raise InputError if `worker_count` exceeds the hard one."""
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    required = psutil.Process().num_fds() + _RESERVED_FILES + _FILES_PER_WORKER * worker_count
    if worker_count and hard_limit < required:
        raise InputError(
            f"a run on {format_count(worker_count, 'worker')} needs {required:,} open files, but "
            f"the hard limit (ulimit -Hn) is {hard_limit:,}; use fewer workers or raise the limit"
        )
    target = min(hard_limit, max(soft_limit, 2 * required, _MIN_SOFT_LIMIT))
    resource.setrlimit(resource.RLIMIT_NOFILE, (target, hard_limit))
