"""The interface between the job supervisor and one kind of cluster."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

from sbou_dist.engine.clusters.config import LauncherSettings
from sbou_dist.errors import InputError


class CommandError(InputError):
    """A queue's command has failed. With `is_transient`, its controller did not respond."""

    def __init__(self, message: str, is_transient: bool = False) -> None:
        super().__init__(message)
        self.is_transient = is_transient


class JobState(Enum):
    ACTIVE = auto()  # pending or running
    HELD = auto()
    FAILED = auto()  # still in the queue, but it will never start
    ENDED = auto()


@dataclass(frozen=True)
class JobStatus:
    """`detail` is the queue's own description of the state."""

    state: JobState
    detail: str = ""


class Launcher(ABC):
    """Starts and stops the jobs of one kind of cluster. The caller assigns each job's name."""

    settings: LauncherSettings
    job_slots: Sequence[str]
    """One label for each job that should be running."""
    worker_count: int
    """The number of workers in all jobs, or a lower bound."""

    @abstractmethod
    def provision_credentials(self, address: str, pem: str) -> AbstractContextManager[None]:
        """Provide the scheduler's `address` and the key to jobs started inside the context."""

    @abstractmethod
    async def start_job(self, name: str, job_slot: str) -> None:
        """Start a job whose workers are named `name` or `name`-N, or raise InputError."""

    async def wait_until_accepted(self, name: str) -> None:  # noqa: B027
        """Wait while the request of `start_job` still occupies the server."""

    @abstractmethod
    async def query_jobs(self, names: Sequence[str]) -> dict[str, JobStatus]:
        """Return the status of each job in `names`, or raise CommandError."""

    @abstractmethod
    async def stop_job(self, name: str) -> None:
        """End the job if it has not ended. Raise a transient CommandError if that is unknown."""

    @abstractmethod
    def list_log_files(self, name: str) -> Sequence[Path]:
        """Return the files that hold the job's output."""
