"""Schema of the cluster file, a TOML file with the kind of cluster and its options."""

import re
import sys
from pathlib import Path
from typing import Annotated, Any, Literal

from dask.utils import parse_bytes
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from sbou_dist.engine.config_files import format_field_error, read_toml, select_field_error
from sbou_dist.errors import InputError
from sbou_dist.messages import format_choices

_MAX_JOBS = 10_000


def _validate_size(text: str) -> str:
    if parse_bytes(text) < 100e6:
        raise ValueError('must be a size with its unit, such as "4GB", and at least 100MB')
    return text


def _validate_path(text: str) -> str:
    # Queue directives have no portable quoting.
    path = Path(text).expanduser().as_posix()
    if not re.fullmatch(r"([A-Za-z]:/)?[\w.+/@-]*", path):
        raise ValueError("must be a path of letters, digits and . _ - + / @")
    return path


_Count = Annotated[int, Field(ge=1, le=_MAX_JOBS)]
_MemorySize = Annotated[str, AfterValidator(_validate_size)]


class _BaseSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True)


class LauncherSettings(_BaseSettings):
    """Options of the cluster kinds whose scheduler runs in the driver process."""

    python: str = sys.executable
    host: str | None = None
    interface: str | None = None
    port: Annotated[int, Field(ge=0, le=65535)] = 0
    dashboard: bool = False
    log_directory: Annotated[str, AfterValidator(_validate_path)] = "sbou-logs"


class QueueSettings(LauncherSettings):
    """Options of a batch queue. Undeclared keys are passed to dask-jobqueue."""

    model_config = ConfigDict(extra="allow")

    kind: Literal["slurm", "pbs", "sge", "lsf"]
    jobs: _Count
    cores: _Count
    memory: _MemorySize
    walltime: Annotated[str | None, BeforeValidator(str)] = None  # or minutes, or a TOML time
    job_name: str = "sbou"
    job_script_prologue: list[str] | None = None
    job_extra_directives: list[str] | None = None
    job_directives_skip: list[str] | None = None
    worker_extra_args: list[str] = []


class SshSettings(LauncherSettings):
    kind: Literal["ssh"]
    hosts: Annotated[list[str], Field(min_length=1, max_length=_MAX_JOBS)]
    cores: _Count | None = None
    ssh_options: list[str] = []


def _validate_pod(pod: dict[str, Any]) -> dict[str, Any]:
    for key in ("containers", "volumes"):
        entries = pod.get(key, [])
        if not isinstance(entries, list) or not all(
            isinstance(entry, dict) and "name" in entry for entry in entries
        ):
            raise ValueError(f"must give each of its {key} as a [[pod.{key}]] table with a name")
    return pod


class KubernetesSettings(_BaseSettings):
    kind: Literal["kubernetes"]
    image: str
    pods: _Count
    cores: _Count = 1
    memory: _MemorySize = "2GB"
    namespace: str | None = None
    context: str | None = None
    pod: Annotated[dict[str, Any], AfterValidator(_validate_pod)] = {}
    start_seconds: Annotated[int, Field(ge=1)] = 600


Settings = QueueSettings | SshSettings | KubernetesSettings
_SETTINGS_BY_KIND: dict[str, type[Settings]] = {
    **dict.fromkeys(("slurm", "pbs", "sge", "lsf"), QueueSettings),
    "ssh": SshSettings,
    "kubernetes": KubernetesSettings,
}


def read_cluster_file(path: Path) -> Settings:
    """Parse and validate a cluster file, or raise InputError."""
    fields = read_toml(path, "cluster")
    kind = fields["kind"] = str(fields.get("kind", "")).lower()
    if kind not in _SETTINGS_BY_KIND:
        choices = format_choices(_SETTINGS_BY_KIND)
        raise InputError(f"{path}: kind must be one of {choices}; got {kind!r}")
    model = _SETTINGS_BY_KIND[kind]
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        message = format_field_error(select_field_error(error), sorted(model.model_fields))
        raise InputError(f'{path} (kind = "{kind}"): {message}') from None
