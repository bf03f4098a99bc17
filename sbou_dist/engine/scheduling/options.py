"""The options of `plan` and `run`. None of them changes the value of a result."""

import math
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from sbou_dist.engine.scheduling.progress import ProgressCallback
from sbou_dist.errors import InputError
from sbou_dist.messages import format_option
from sbou_dist.options import declare_option

PathLike = str | os.PathLike[str]
Shard = str | tuple[int, int]
Selection = Mapping[str, Any] | Sequence[str] | str
_FilePath = str | Path | None
_STR = str | None  # The command-line type of options that accept more types in Python.

MAX_WORKERS = 1024
_SECONDS_PER_UNIT = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}


def _parse_shard(shard: Shard | None) -> tuple[int, int]:
    if shard is None:
        return 1, 1
    text = shard if isinstance(shard, str) else "/".join(map(str, shard))
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        option = format_option("shard", text)
        raise InputError(f"{option} must be I/N with I from 1 to N, such as 1/4")
    return int(match[1]), int(match[2])


def parse_time_limit(limit: float | str | None, keyword: str = "time_limit") -> float:
    """Convert a number, "90s", "45m", "1h30m" or "1:30:00" to seconds, and None to infinity."""
    if limit is None or limit == math.inf:
        return math.inf
    text = re.sub(r"^(\d+):(\d\d):(\d\d)$", r"\1h\2m\3s", str(limit).replace(" ", ""))
    term = r"(\d+(?:\.\d*)?|\.\d+)(min|[smhd]|$)"
    seconds = sum(float(n) * _SECONDS_PER_UNIT[unit] for n, unit in re.findall(term, text))
    if not re.fullmatch(f"(?:{term})+", text) or seconds <= 0:
        option = format_option(keyword, limit)
        raise InputError(f"{option} must be a duration such as 90s, 45m or 1:30:00")
    return seconds


@dataclass(frozen=True, kw_only=True)
class PlanOptions:
    """The options that select the results to compute, for both `plan` and `run`."""

    PILOT_SECONDS: ClassVar[float] = 8.0

    store: PathLike | None = declare_option(
        None, "The store's directory or s3:// URL. Default: ./<file stem>.zarr", cli_type=_STR
    )
    replications: int | None = declare_option(None, "Overrides the file's replication count.")
    shard: Shard | None = declare_option(
        None, "Only every Nth replication, from the Ith.", cli_type=_STR, metavar="I/N"
    )
    accept_code_change: bool = declare_option(
        False, "Keep the results of edited code if a recomputed sample equals them."
    )
    recompute: Selection | None = declare_option(
        None,
        "Discard these results and compute them again: all, or a clause such as estimator=bayes.",
        cli_type=list[str] | None,
        metavar="SELECTION",
    )
    code_from: Any = declare_option(  # An ExperimentSource, whose import would load NumPy.
        None,
        "To extend a store with user code: the experiment file that names this code.",
        cli_type=_STR,
        flag="--experiment",
        metavar="FILE",
    )

    def __post_init__(self) -> None:
        _parse_shard(self.shard)

    @property
    def parsed_shard(self) -> tuple[int, int]:
        """The 1-based shard number and the shard count."""
        return _parse_shard(self.shard)


@dataclass(frozen=True, kw_only=True)
class RunOptions(PlanOptions):
    workers: int | None = declare_option(None, "Local worker processes. Default: one per core.")
    time_limit: float | str | None = declare_option(
        None, "Stop after a duration, such as 90s, 45m or 1:30:00.", cli_type=_STR
    )
    replication_timeout: float | str | None = declare_option(
        None, "Fail a replication that takes longer, such as 30s or 10m.", cli_type=_STR
    )
    retry_failed: bool = declare_option(False, "Run failed replications again.")
    keep_going: bool = declare_option(False, "Continue even if the first replications all fail.")
    serial: bool = declare_option(False, "Run in this process, for debuggers.")
    dashboard: bool = declare_option(False, "Serve Dask's dashboard on loopback.")
    scheduler: _FilePath = declare_option(
        None, "A running Dask scheduler's address or scheduler file.", cli_type=_STR
    )
    cluster: _FilePath = declare_option(None, "TOML file of a cluster to start.", cli_type=_STR)
    tls_ca_file: _FilePath = declare_option(None, "The scheduler's CA certificate.", cli_type=_STR)
    tls_cert: _FilePath = declare_option(None, "The client's certificate.", cli_type=_STR)
    tls_key: _FilePath = declare_option(None, "The client's private key.", cli_type=_STR)
    client: Any = None  # A distributed.Client. That annotation would import Dask.
    progress: bool | ProgressCallback = True

    def __post_init__(self) -> None:
        parse_time_limit(self.time_limit)
        parse_time_limit(self.replication_timeout, "replication_timeout")
        super().__post_init__()
        count = self.workers
        if count is not None and not (isinstance(count, int) and 1 <= count <= MAX_WORKERS):
            option = format_option("workers", count)
            raise InputError(f"{option} must be an integer from 1 to {MAX_WORKERS}")
        if sum([self.serial, self.is_remote, count is not None or self.dashboard]) > 1:
            template = "give only one of {} or {} (local workers), {}, and {}, {} or a client"
            keywords = ("workers", "dashboard", "serial", "scheduler", "cluster")
            raise InputError(template.format(*map(format_option, keywords)))

    @property
    def is_remote(self) -> bool:
        tls = (self.tls_ca_file, self.tls_cert, self.tls_key)
        return any(value is not None for value in (self.client, self.scheduler, self.cluster, *tls))
