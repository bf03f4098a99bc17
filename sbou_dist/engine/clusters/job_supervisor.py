"""A scheduler in the driver process, and supervision of the jobs that provide its workers."""

import asyncio
import itertools
import logging
import re
import time
from collections.abc import Coroutine, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import dask
from distributed import Client, Scheduler, SchedulerPlugin, Security, SpecCluster

from sbou_dist.engine.clusters.config import LauncherSettings
from sbou_dist.engine.clusters.file_limit import raise_file_limit
from sbou_dist.engine.clusters.launcher import CommandError, JobState, JobStatus, Launcher
from sbou_dist.engine.clusters.process_config import build_scheduler_config
from sbou_dist.engine.clusters.tls import LOOPBACK_HTTP_ADDRESS, create_security, export_pem
from sbou_dist.errors import InputError

# The delays in seconds before each retry. After the last retry the operation has failed.
_SUBMIT_DELAYS = (1, 2, 4, 8, 16, 32, 64, 128)
_RESTART_DELAYS = (1, 4)  # after a job that ended without a worker
_CANCEL_DELAYS = (1, 4)
_MAX_CONCURRENT_REQUESTS = 8  # limits the controller's load; sshd drops logins above 10
_MIN_POLL_SECONDS, _MAX_POLL_SECONDS = 1.0, 30.0
_QUERY_TIMEOUT_SECONDS = 1800.0

logger = logging.getLogger(__name__)


@dataclass
class _Job:
    name: str
    has_joined: bool = False
    final_status: asyncio.Future[JobStatus] = field(default_factory=asyncio.Future)


class JobSupervisor(SchedulerPlugin):
    """Replaces jobs that end, which Dask's cluster classes do not. Runs on the scheduler's loop."""

    def __init__(self, launcher: Launcher, scheduler: Scheduler, client: Client) -> None:
        self.failure: Exception | None = None
        self._launcher, self._scheduler, self._client = launcher, scheduler, client
        self._jobs: dict[str, _Job] = {}
        self._job_counter = itertools.count(1)
        self._slot_count = len(launcher.job_slots)
        self._request_semaphore = asyncio.Semaphore(_MAX_CONCURRENT_REQUESTS)
        self._tasks: set[asyncio.Task[Any]] = set()
        self._submissions: set[asyncio.Task[_Job]] = set()
        self._warnings: set[str] = set()

    def add_worker(self, scheduler: Scheduler, worker: str) -> None:
        if job := self._jobs.get(_get_job_name(scheduler.workers[worker].name)):
            job.has_joined = True

    async def start_jobs(self) -> None:
        """Submit one job, so that invalid settings are rejected once, then the others in tasks."""
        self._scheduler.add_plugin(self)
        first_slot, *remaining_slots = self._launcher.job_slots
        submission = asyncio.create_task(self._submit_with_backoff(first_slot, is_first=True))
        self._tasks.add(submission)
        self._start_task(self._maintain_slot(first_slot, await submission))
        for slot in remaining_slots:
            self._start_task(self._maintain_slot(slot))
        self._start_task(self._monitor_jobs())

    async def stop_jobs(self) -> None:
        for task in self._tasks:
            task.cancel()
        # A pending submission must return its job ID first.
        await asyncio.gather(*self._tasks, *self._submissions, return_exceptions=True)
        await asyncio.gather(*map(self._stop_job, list(self._jobs)))

    def _start_task(self, coroutine: Coroutine[Any, Any, None]) -> None:
        async def close_client_on_error(task: asyncio.Task[None]) -> None:
            try:
                await task
            except Exception as error:
                self.failure = self.failure or error
                await asyncio.to_thread(self._client.close)

        task = asyncio.create_task(coroutine)
        self._tasks |= {task, asyncio.create_task(close_client_on_error(task))}

    def _warn_once(self, message: str) -> None:
        if message not in self._warnings:
            self._warnings.add(message)
            logger.warning("%s", message)

    async def _maintain_slot(self, slot: str, job: _Job | None = None) -> None:
        """Keep one job in `slot`, until its submission or its start fails repeatedly."""
        delays = iter(_RESTART_DELAYS)
        while True:
            try:
                job = job or await self._submit_with_backoff(slot)
            except CommandError as error:
                reason = str(error)
                break
            status = await job.final_status
            reason = self._describe_failure(job.name, status)
            await self._stop_job(job.name)
            if job.has_joined:
                delays = iter(_RESTART_DELAYS)
            elif (delay := next(delays, None)) is None:
                break
            else:
                await asyncio.sleep(delay)
            job = None
        self._slot_count -= 1
        if not self._slot_count:
            raise InputError(f"no worker is left. The last attempt was {slot}: {reason}")
        logger.warning("Continuing without %s: %s", slot, reason)

    def _describe_failure(self, name: str, status: JobStatus) -> str:
        if status.state is JobState.FAILED:
            return f"the queue cannot start it: {status.detail}"
        return f"its workers never joined. {_summarize_log(self._launcher.list_log_files(name))}"

    async def _submit_with_backoff(self, slot: str, is_first: bool = False) -> _Job:
        """Once the queue has accepted the settings, any rejection may be temporary."""
        for delay in _SUBMIT_DELAYS:
            try:
                return await self._submit_job(slot, is_first)
            except CommandError as error:
                if is_first and not error.is_transient:
                    raise
                self._warn_once(f"Retrying the submission for about four minutes: {error}")
            await asyncio.sleep(delay)
        return await self._submit_job(slot, is_first)

    async def _submit_job(self, slot: str, is_first: bool) -> _Job:
        async def start_and_record(job: _Job) -> _Job:
            await self._launcher.start_job(job.name, slot)
            return self._jobs.setdefault(job.name, job)

        async with self._request_semaphore:
            task = asyncio.create_task(start_and_record(_Job(f"job{next(self._job_counter)}")))
            self._submissions.add(task)
            await asyncio.wait([task])  # unlike `await task`, this does not propagate cancellation
            self._submissions.discard(task)
            job = task.result()
            if not is_first:  # an unresponsive first host must not delay the others
                await self._launcher.wait_until_accepted(job.name)
            return job

    async def _stop_job(self, name: str) -> None:
        for delay in (*_CANCEL_DELAYS, None):
            try:
                async with self._request_semaphore:
                    await self._launcher.stop_job(name)
                break
            except CommandError as error:
                if delay is None:
                    logger.warning("%s", error)
                await asyncio.sleep(delay or 0)
        del self._jobs[name]

    async def _monitor_jobs(self) -> None:
        delay, last_response_time = _MIN_POLL_SECONDS, time.monotonic()
        while True:
            await asyncio.sleep(delay)
            connected = {_get_job_name(worker.name) for worker in self._scheduler.workers.values()}
            idle_jobs = {
                name: job
                for name, job in self._jobs.items()
                if name not in connected and not job.final_status.done()
            }
            # Back off, because jobs may be queued for hours and sites limit the polling rate.
            delay = min(1.2 * delay, _MAX_POLL_SECONDS) if idle_jobs else _MIN_POLL_SECONDS
            try:
                statuses = await self._launcher.query_jobs(list(idle_jobs))
            except CommandError as error:  # does not imply that any job has ended
                if not connected and time.monotonic() - last_response_time > _QUERY_TIMEOUT_SECONDS:
                    raise
                self._warn_once(f"Cannot list the jobs: {error}")
                continue
            last_response_time = time.monotonic()
            for name, status in statuses.items():
                if status.state is JobState.HELD:
                    self._warn_once(f"A job is held until someone releases it: {status.detail}")
                elif status.state is not JobState.ACTIVE:
                    idle_jobs[name].final_status.set_result(status)
                    delay = _MIN_POLL_SECONDS


def _get_job_name(worker_name: object) -> str:
    return str(worker_name).partition("-")[0]


def _summarize_log(log_files: Sequence[Path]) -> str:
    """Return the end of the first non-empty log, and its first exception, which is the cause."""
    for path in log_files:
        if lines := path.read_text(errors="replace").strip().splitlines():
            errors = [line for line in lines[:-5] if re.match(r"[\w.]+(Error|Exception): ", line)]
            excerpt = [errors[0], "...", *lines[-5:]] if errors else lines[-5:]
            return f"{path} says:\n  " + "\n  ".join(excerpt)
    return "It wrote no output: check that log_directory is on a file system that the nodes share."


@contextmanager
def open_supervised_cluster(launcher: Launcher) -> Iterator[Client]:
    """Start a scheduler and the jobs of `launcher`, yield a client, and stop them all on exit."""
    raise_file_limit(launcher.worker_count)
    security, settings = create_security(), launcher.settings
    with ExitStack() as stack:
        stack.enter_context(dask.config.set(build_scheduler_config(settings.dashboard)))
        cluster = stack.enter_context(_start_scheduler(settings, security))
        client = Client(cluster, security=security, set_as_default=False)
        stack.callback(client.close)
        supervisor = JobSupervisor(launcher, cluster.scheduler, client)
        try:
            Path(settings.log_directory).mkdir(parents=True, exist_ok=True)
            pem = export_pem(security)
            stack.enter_context(launcher.provision_credentials(cluster.scheduler_address, pem))
        except OSError as error:
            raise InputError(f"cannot write to log_directory or its parent: {error}") from error
        stack.callback(cluster.sync, supervisor.stop_jobs)
        cluster.sync(supervisor.start_jobs)
        if settings.dashboard:
            logger.warning("Dashboard: http://127.0.0.1:%d", cluster.scheduler.http_server.port)
        try:
            yield client
        finally:
            if supervisor.failure is not None:  # the root cause of any error from the closed client
                raise supervisor.failure


def _start_scheduler(settings: LauncherSettings, security: Security) -> SpecCluster:
    options = {
        "host": settings.host,
        "interface": None if settings.host else settings.interface,
        "port": settings.port,
        "protocol": "tls",
        "security": security,
        "dashboard": settings.dashboard,
        "dashboard_address": LOOPBACK_HTTP_ADDRESS,
    }
    try:
        return SpecCluster(scheduler={"cls": Scheduler, "options": options}, security=security)
    except RuntimeError as error:
        message = f"cannot start the scheduler; check host, interface and port: {error.__cause__}"
        raise InputError(message) from error
