"""Workers as jobs of Slurm, PBS, SGE or LSF, whose scripts dask-jobqueue generates."""

import asyncio
import getpass
import inspect
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from sbou_dist.engine.clusters.config import QueueSettings
from sbou_dist.engine.clusters.launcher import CommandError, JobState, JobStatus, Launcher
from sbou_dist.engine.clusters.queue_systems import QUEUE_SYSTEMS, JobId
from sbou_dist.engine.clusters.tls import DASK_MODULE, build_tls_arguments, open_private_file
from sbou_dist.errors import InputError
from sbou_dist.messages import format_suggestion

_RESERVED_OPTIONS = {"scheduler", "name", "processes", "nanny", "protocol", "security"}
_DRIVER_OPTIONS = {"kind", "jobs", "host", "port", "dashboard"}
_COMMAND_TIMEOUT_SECONDS = 300
# A user's defaults for these commands would hide jobs or change the columns.
_FILTER_VARIABLES = ("SQUEUE_", "SCANCEL_", "LSB_BJOBS_")
_LSF_NO_JOBS_MESSAGE = "No unfinished job found"  # bjobs may print it with a non-zero exit code
_TRANSIENT_ERROR = re.compile(
    r"timed out|temporarily|try again|not responding|connection (refused|reset)|is down"
    r"|(unable to|cannot|could not) (contact|connect|send)|zero bytes were transmitted",
    re.IGNORECASE,
)


async def _run_command(command: list[str], standard_input: str = "") -> str:
    """Return the standard output, or raise CommandError with everything that `command` printed."""
    try:
        result = await asyncio.to_thread(
            subprocess.run,
            command,
            input=standard_input,
            capture_output=True,
            errors="replace",
            env={k: v for k, v in os.environ.items() if not k.startswith(_FILTER_VARIABLES)},
            timeout=_COMMAND_TIMEOUT_SECONDS,
            process_group=0,  # Ctrl-C must not end a submission before it prints the job ID
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise CommandError(f"{command[0]} failed: {error}", is_transient=True) from error
    if result.returncode and _LSF_NO_JOBS_MESSAGE not in result.stderr:
        output = f"{result.stdout.strip()}\n{result.stderr.strip()}".strip() or "no output"
        is_transient = _TRANSIENT_ERROR.search(result.stderr or result.stdout) is not None
        message = f"{command[0]} failed with exit code {result.returncode}: {output}"
        raise CommandError(message, is_transient)
    return result.stdout


class QueueLauncher(Launcher):
    settings: QueueSettings

    def __init__(self, settings: QueueSettings) -> None:
        self.settings, self.worker_count = settings, settings.jobs * settings.cores
        self.job_slots = [f"job {n} of {settings.jobs}" for n in range(1, settings.jobs + 1)]
        self._system = QUEUE_SYSTEMS[settings.kind]
        self._options = self._build_job_options()
        self._address = self._pem_file = ""
        self._job_ids: dict[str, JobId] = {}

    def _build_job_options(self) -> dict[str, Any]:
        job_class = self._system.job_class
        valid_keys = {*_DRIVER_OPTIONS, "account"} | {
            name
            for signature in map(inspect.signature, (job_class.__base__, job_class))
            for name, parameter in signature.parameters.items()
            if name not in _RESERVED_OPTIONS and parameter.kind is not parameter.VAR_KEYWORD
        }
        options = self.settings.model_dump(exclude=_DRIVER_OPTIONS, exclude_none=True)
        for key, value in options.items():
            if key not in valid_keys:
                suggestion = format_suggestion(key, sorted(valid_keys))
                raise InputError(f'unknown key {key} (kind = "{self.settings.kind}"): {suggestion}')
            entries = value if isinstance(value, list) else [value]
            if key != "job_script_prologue" and any("\n" in str(entry) for entry in entries):
                raise InputError(f"{key} must be one line; commands go in job_script_prologue")
        # dask-jobqueue inserts these into the script without quoting.
        options["python"] = shlex.quote(str(Path(options["python"]).expanduser()))
        if "interface" in options:
            options["interface"] = shlex.quote(options["interface"])
        options.setdefault("worker_command", f"{DASK_MODULE} worker")
        return self._system.translate_options(options)

    def create_job(self, name: str) -> Any:
        """Return an unsubmitted dask-jobqueue job with one worker process per core."""
        cores = self.settings.cores
        arguments = [*self.settings.worker_extra_args, "--nworkers", str(cores)]
        arguments += build_tls_arguments(self._pem_file)
        options = self._options | {"worker_extra_args": list(map(shlex.quote, arguments))}
        try:
            job = self._system.job_class(self._address, name, processes=cores, **options)
        except (LookupError, TypeError, ValueError) as error:
            raise InputError(f"the cluster file gives no valid job script: {error}") from error
        self._system.validate_header(job.job_header, cores)
        return job

    @contextmanager
    def provision_credentials(self, address: str, pem: str) -> Iterator[None]:
        # The key is not in the job script, because queues may store and display scripts.
        shared_directory = Path(self.settings.log_directory).resolve().parent
        with open_private_file(pem, shared_directory) as self._pem_file:
            self._address = address
            yield

    async def start_job(self, name: str, job_slot: str) -> None:
        job = self.create_job(name)
        for program in (job.submit_command, self._system.build_list_command("", None)[0]):
            if shutil.which(program) is None:
                raise InputError(f"{program} is not on PATH: run this where you submit jobs")
        if getattr(job, "use_stdin", False):  # bsub reads directives only from standard input
            output = await _run_command([job.submit_command], job.job_script())
        else:
            with job.job_file() as script_file:
                output = await _run_command([job.submit_command, script_file])
        if (job_id := self._system.parse_job_id(output)) is None:
            raise InputError(
                f"{job.submit_command} printed no job ID, so check the queue for a job to cancel. "
                f"Its output was: {output.strip() or 'empty'}"
            )
        self._job_ids[name] = job_id

    async def query_jobs(self, names: Sequence[str]) -> dict[str, JobStatus]:
        job_ids = {name: self._job_ids[name] for name in names}
        listed: dict[JobId, JobStatus] = {}
        for server in {job_id.server for job_id in job_ids.values()}:
            listing = await _run_command(self._system.build_list_command(getpass.getuser(), server))
            for line in re.finditer(r"^ *(\d+).*", listing, re.MULTILINE):
                listed[JobId(line[1], server)] = self._system.parse_status(line[0].split())
        return {
            name: await self._add_diagnosis(job_id, listed.get(job_id, JobStatus(JobState.ENDED)))
            for name, job_id in job_ids.items()
        }

    async def _add_diagnosis(self, job_id: JobId, status: JobStatus) -> JobStatus:
        command = self._system.build_diagnosis_command(job_id)
        if status.state is not JobState.FAILED or command is None:
            return status
        lines = [status.detail]
        with suppress(CommandError):
            lines += re.findall(r"^error reason.*", await _run_command(command), re.MULTILINE)
        return JobStatus(status.state, "; ".join(" ".join(line.split()) for line in lines))

    async def stop_job(self, name: str) -> None:
        job_id = self._job_ids[name]
        try:
            await _run_command(self._system.build_cancel_command(job_id))
        except CommandError as error:
            if error.is_transient:  # any other error means that the job has already ended
                raise CommandError(f"cannot cancel job {job_id.number}: {error}", True) from error

    def list_log_files(self, name: str) -> Sequence[Path]:
        id_pattern = re.compile(rf"(?<!\d){self._job_ids[name].number}(?!\d)")
        paths = Path(self.settings.log_directory).iterdir()
        return sorted(path for path in paths if id_pattern.search(path.name))
