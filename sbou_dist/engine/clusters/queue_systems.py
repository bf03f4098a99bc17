"""The commands, directives and output formats of Slurm, PBS, SGE and LSF."""

import math
import re
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

from dask.utils import parse_bytes

from sbou_dist.engine.clusters.launcher import JobState, JobStatus
from sbou_dist.errors import InputError

# On import, dask-jobqueue would make Ctrl-C exit with code 0, and fail outside the main thread.
with patch("signal.signal"):
    from dask_jobqueue.lsf import LSFJob
    from dask_jobqueue.pbs import PBSJob
    from dask_jobqueue.sge import SGEJob
    from dask_jobqueue.slurm import SLURMJob

_WALLTIME_PATTERN = re.compile(r"(?:(\d+)-)?(\d+):(\d\d?):(\d\d?)")


@dataclass(frozen=True)
class JobId:
    """`server` is Slurm's cluster or PBS's server, if the submission named one."""

    number: str
    server: str | None = None


class QueueSystem(ABC):
    job_class: Any
    """The dask-jobqueue class that generates the job script."""
    id_patterns: tuple[str, ...]
    """Lines of the submission's output that hold the job ID, in order of priority."""
    account_key = "account"

    def parse_job_id(self, output: str) -> JobId | None:
        """Match whole lines, because sites print banners and balances around the reply."""
        for pattern in self.id_patterns:
            if matches := list(re.finditer(rf"^\s*{pattern}\s*$", output, re.MULTILINE)):
                return JobId(*matches[-1].groups())
        return None

    def translate_options(self, options: dict[str, Any]) -> dict[str, Any]:
        """Return the keys of a cluster file as the keywords of `job_class`."""
        options = dict(options)
        if "account" in options:
            options.setdefault(self.account_key, options.pop("account"))
        if match := _WALLTIME_PATTERN.fullmatch(options.get("walltime", "")):
            days, hours, minutes, seconds = map(int, match.groups("0"))
            options["walltime"] = self.format_walltime(24 * days + hours, minutes, seconds)
        return options

    def format_walltime(self, hours: int, minutes: int, seconds: int) -> str:
        return f"{hours:02}:{minutes:02}:{seconds:02}"

    def validate_header(self, header: str, core_count: int) -> None:  # noqa: B027
        """Raise InputError if the directives in `header` do not reserve `core_count` cores."""

    def build_list_command(self, user: str, server: str | None) -> list[str]:
        """Return a command that starts a line with the number of each job of `user`."""
        return ["qstat", "-u", user]

    def build_cancel_command(self, job_id: JobId) -> list[str]:
        return [self.job_class.cancel_command, ".".join(filter(None, vars(job_id).values()))]

    def build_diagnosis_command(self, job_id: JobId) -> list[str] | None:
        """Return a command that prints the cause of a failed state, if the listing omits it."""
        return None

    @abstractmethod
    def parse_status(self, columns: list[str]) -> JobStatus:
        """Return the status in one line of the listing."""


class _Slurm(QueueSystem):
    job_class = SLURMJob
    id_patterns = (r"Submitted batch job (\d+)(?: on cluster (\S+))?", r"(\d+)(?:;(\S+))?")
    # The job's own request exceeds a limit, so it cannot start when other jobs end.
    _LIMIT_REASON = re.compile(r"PartitionTimeLimit|PartitionConfig|MaxMemPerLimit|\w+PerJob\w*")
    _FATAL_REASON = re.compile(r"BadConstraints|DependencyNeverSatisfied|.* requeued held")

    def build_list_command(self, user: str, server: str | None) -> list[str]:
        options = ["--all", "--noheader", "--format=%i %T %P %r", *self._select_cluster(server)]
        return ["squeue", *options, "--user", user]

    def build_cancel_command(self, job_id: JobId) -> list[str]:
        return ["scancel", *self._select_cluster(job_id.server), job_id.number]

    def parse_status(self, columns: list[str]) -> JobStatus:
        if columns[1:2] != ["PENDING"]:
            return JobStatus(JobState.ACTIVE)
        reason = " ".join(columns[3:])
        # With several partitions, the reason may apply to only one of them.
        exceeds_limit = self._LIMIT_REASON.fullmatch(reason) and "," not in columns[2]
        if exceeds_limit or self._FATAL_REASON.fullmatch(reason):
            return JobStatus(JobState.FAILED, f"reason {reason}")
        state = JobState.HELD if reason.startswith("JobHeld") else JobState.ACTIVE
        return JobStatus(state, f"reason {reason}")

    @staticmethod
    def _select_cluster(name: str | None) -> list[str]:
        return [f"--clusters={name}"] if name else []


class _Pbs(QueueSystem):
    job_class = PBSJob
    id_patterns = (r"(\d+)\.([A-Za-z]\S*)", r"(\d+)(?:\.(\S+))?")

    def parse_status(self, columns: list[str]) -> JobStatus:
        code = "".join(columns[-2:-1])
        states = {"C": JobState.ENDED, "F": JobState.ENDED, "H": JobState.HELD}
        return JobStatus(states.get(code, JobState.ACTIVE), f"state {code}")


class _Sge(QueueSystem):
    job_class = SGEJob
    id_patterns = (r"Your job (\d+) .* has been submitted", r"(\d+)")
    account_key = "project"

    def translate_options(self, options: dict[str, Any]) -> dict[str, Any]:
        # Requests count per slot. Unlike h_vmem, mem_free does not limit the address space.
        slot_mebibytes = math.ceil(parse_bytes(options["memory"]) / options["cores"] / 2**20)
        # A queue runs scripts in its own shell, often csh, whatever their first line says.
        defaults = {
            "resource_spec": f"mem_free={slot_mebibytes}M",
            "shebang": "#!/bin/bash\n#$ -S /bin/bash",
        }
        return defaults | super().translate_options(options)

    def validate_header(self, header: str, core_count: int) -> None:
        if core_count > 1 and not re.search(r"\s-pe\s", header):
            raise InputError(
                f'kind = "sge" with cores = {core_count} needs a parallel environment, as in '
                f'job_extra_directives = ["-pe smp {core_count}"]; `qconf -spl` lists their names'
            )

    def build_diagnosis_command(self, job_id: JobId) -> list[str]:
        return ["qstat", "-j", job_id.number]

    def parse_status(self, columns: list[str]) -> JobStatus:
        code = "".join(columns[4:5])
        state = JobState.HELD if "h" in code else JobState.ACTIVE
        return JobStatus(JobState.FAILED if "E" in code else state, f"state {code}")


class _Lsf(QueueSystem):
    job_class = LSFJob
    id_patterns = (r"Job <(\d+)>.*",)
    account_key = "project"

    def format_walltime(self, hours: int, minutes: int, seconds: int) -> str:
        return "{:02}:{:02}".format(*divmod(60 * hours + minutes + math.ceil(seconds / 60), 60))

    def build_list_command(self, user: str, server: str | None) -> list[str]:
        return ["bjobs", "-u", user]

    def parse_status(self, columns: list[str]) -> JobStatus:
        code = "".join(columns[2:3])
        states = dict.fromkeys(("DONE", "EXIT", "ZOMBI"), JobState.ENDED) | {"PSUSP": JobState.HELD}
        return JobStatus(states.get(code, JobState.ACTIVE), f"state {code}")


QUEUE_SYSTEMS = {"slurm": _Slurm(), "pbs": _Pbs(), "sge": _Sge(), "lsf": _Lsf()}
