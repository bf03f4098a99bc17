"""The single-writer lock of a store in a directory.

On some network file systems, a file lock is unavailable or applies to one machine only. Therefore
each change is a rename through the writer's staging directory, which the next writer removes to
fence it.
A change is on disk when it returns, so the order of changes also holds after a power failure.
"""

import asyncio
import errno
import logging
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

lazy import filelock

from sbou_dist.errors import InputError
from sbou_dist.storage.fencing import FencedWrite, make_lock_held_error, make_lock_lost_error
from sbou_dist.storage.keys import LOCK, LOG

# Lustre without the flock option, NFS without lockd, FUSE, and Cray DVS (the kernel's ENOTSUPP).
_NO_FLOCK_ERRNOS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, 524)

logger = logging.getLogger(__name__)


@contextmanager
def lock_directory(root: Path, store_name: str) -> Iterator[FencedWrite]:
    staging = root / LOG / f"writer-{uuid.uuid4().hex}"

    async def write_key(key: str, content: bytes | None) -> None:
        try:
            await asyncio.to_thread(_replace_file, root / key, staging / uuid.uuid4().hex, content)
        finally:
            if not staging.exists():
                raise make_lock_lost_error(store_name)

    with ExitStack() as stack:
        try:
            is_locked = _acquire_file_lock(root / LOCK, stack)
            staging.mkdir()  # before listing, so that at least one of two writers sees the other
            stack.callback(shutil.rmtree, staging, ignore_errors=True)
            for previous_staging in set(staging.parent.glob("writer-*")) - {staging}:
                # The rename fences at once, while its writer may still be adding files.
                with suppress(FileNotFoundError):
                    previous_staging.rename(staging / previous_staging.name)
                    if not is_locked:
                        logger.warning(
                            "the file system of %s has no file locks; if an earlier run is still "
                            "writing there, it stops at its next write",
                            store_name,
                        )
        except filelock.Timeout:
            raise make_lock_held_error(store_name) from None
        except OSError as error:
            raise InputError(f"cannot write to {store_name}: {error}") from None
        yield write_key


def _acquire_file_lock(path: Path, stack: ExitStack) -> bool:
    """Hold the lock until `stack` closes. Return False if the file system has no locks."""
    try:
        # After a crash, filelock's soft lock can be reclaimed only from the same host.
        stack.enter_context(filelock.FileLock(path, blocking=False, fallback_to_soft=False))
    except OSError as error:
        if error.errno not in _NO_FLOCK_ERRNOS:
            raise
        return False
    return True


def _sync_descriptor(descriptor: int) -> None:
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # the file system cannot sync
            raise


def sync_directory(path: Path) -> None:
    """Write the entries of a directory to disk."""
    # Opening fails on Windows, and for a directory without read permission.
    with suppress(PermissionError):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            _sync_descriptor(descriptor)
        finally:
            os.close(descriptor)


def _create_directory(path: Path) -> None:
    if not path.is_dir():
        _create_directory(path.parent)
        path.mkdir(exist_ok=True)
        sync_directory(path.parent)


def _replace_file(target: Path, staging_file: Path, content: bytes | None) -> None:
    if content is None:
        with suppress(FileNotFoundError):
            target.replace(staging_file).unlink()
            sync_directory(target.parent)
        return
    with staging_file.open("wb") as file:
        file.write(content)
        file.flush()
        _sync_descriptor(file.fileno())
    _create_directory(target.parent)
    staging_file.replace(target)
    sync_directory(target.parent)
