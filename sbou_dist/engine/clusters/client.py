"""Connection to remote workers through a client, a running scheduler or a cluster file."""

import inspect
import json
import logging
import re
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from pathlib import Path

import dask
from dask.utils import parse_timedelta
from distributed import Client, Security
from distributed.utils import silence_logging_cmgr

from sbou_dist.engine.clusters import openssl_workaround
from sbou_dist.engine.clusters.version_check import VersionCheckedClient
from sbou_dist.errors import InputError
from sbou_dist.messages import format_option
lazy from sbou_dist.engine.clusters.config import KubernetesSettings, SshSettings, read_cluster_file
lazy from sbou_dist.engine.clusters.job_queue import QueueLauncher
lazy from sbou_dist.engine.clusters.job_supervisor import open_supervised_cluster
lazy from sbou_dist.engine.clusters.kubernetes import open_kubernetes_cluster
lazy from sbou_dist.engine.clusters.ssh import SshLauncher

_ADDRESS_PATTERN = re.compile(r"\w+://.+|[^/\\]+:\d+")


@contextmanager
def connect_client(
    *,
    client: Client | None = None,
    scheduler: str | Path | None = None,
    cluster: str | Path | None = None,
    tls_ca_file: str | Path | None = None,
    tls_cert: str | Path | None = None,
    tls_key: str | Path | None = None,
) -> Iterator[VersionCheckedClient]:
    """Yield a version-checked client, which may have no workers yet.

    Everything started or opened here is released on exit. A caller's `client` and `scheduler`
    keep running.
    """
    tls_paths = {"tls_ca_file": tls_ca_file, "tls_client_cert": tls_cert, "tls_client_key": tls_key}
    credentials = {name: str(path) for name, path in tls_paths.items() if path is not None}
    scheduler_option, cluster_option = format_option("scheduler"), format_option("cluster")
    if sum(target is not None for target in (client, scheduler, cluster)) != 1:
        raise InputError(f"give only one of a client, {scheduler_option} and {cluster_option}")
    if credentials and scheduler is None:
        raise InputError(
            f"{_format_tls_options()} require {scheduler_option}; {cluster_option} generates keys"
        )

    openssl_workaround.patch_tls_streams()
    with ExitStack() as stack:
        if client is None:
            # Dask logs a traceback for each lost connection, which the run reports in one line.
            stack.enter_context(silence_logging_cmgr(logging.CRITICAL))
            if cluster is None:
                client = stack.enter_context(closing(_create_client(str(scheduler), credentials)))
            else:
                client = stack.enter_context(_open_cluster(Path(cluster)))
        if cluster is None and str(getattr(client.scheduler, "address", "")).startswith("tls:"):
            # Sent as source, because a user's scheduler need not have this package.
            script = f"{inspect.getsource(openssl_workaround)}\npatch_tls_streams()"
            client.run_on_scheduler(exec, script, {})
        yield VersionCheckedClient(client)


def _format_tls_options() -> str:
    return "{}, {} and {}".format(*map(format_option, ("tls_ca_file", "tls_cert", "tls_key")))


def _open_cluster(path: Path) -> AbstractContextManager[Client]:
    settings = read_cluster_file(path)
    try:  # resolves the lazy imports, whose libraries are optional
        if isinstance(settings, KubernetesSettings):
            return open_kubernetes_cluster(settings)
        if isinstance(settings, SshSettings):
            return open_supervised_cluster(SshLauncher(settings))
        return open_supervised_cluster(QueueLauncher(settings))
    except ModuleNotFoundError as error:
        extra = "kubernetes" if settings.kind == "kubernetes" else "cluster"
        message = f'kind = "{settings.kind}" needs {error.name}: install sbou-dist[{extra}]'
        raise InputError(message) from error


def _create_client(scheduler: str, credentials: dict[str, str]) -> Client:
    address = scheduler if _ADDRESS_PATTERN.fullmatch(scheduler) else _read_address(Path(scheduler))
    security = Security(**credentials)  # Dask's configuration may also name the files
    if "://" not in address and security.get_tls_config_for_role("client")["cert"]:
        address = f"tls://{address}"
    is_encrypted = address.startswith(("tls://", "wss://"))
    if is_encrypted:
        _check_credentials(security)
    elif credentials:
        raise InputError(f"{_format_tls_options()} need a tls:// scheduler; got {address}")
    try:
        return Client(address, security=security, set_as_default=False)
    except (OSError, ValueError) as error:
        hint = "it trusts this certificate" if is_encrypted else "it does not expect TLS"
        raise InputError(
            f"cannot connect to the scheduler at {address}: {error.__cause__ or error}. "
            f"Check that it is running there and that {hint}."
        ) from error


def _read_address(path: Path) -> str:
    """Read a scheduler file, waiting up to Dask's connect timeout for it to be written."""
    timeout_seconds = parse_timedelta(dask.config.get("distributed.comm.timeouts.connect"))
    deadline = time.monotonic() + timeout_seconds
    while True:
        try:
            return str(json.loads(path.read_bytes())["address"])
        except (OSError, ValueError, KeyError, TypeError) as error:
            if (path.exists() and path.stat().st_size > 0) or time.monotonic() > deadline:
                raise InputError(
                    f"{format_option('scheduler', str(path))} is neither an address, such as "
                    "tls://host:8786, nor a file written by `dask scheduler --scheduler-file`"
                ) from error
        time.sleep(0.2)


def _check_credentials(security: Security) -> None:
    try:
        context = security.get_connection_args("client")["ssl_context"]
    except OSError as error:
        raise InputError(f"cannot load the files of {_format_tls_options()}: {error}") from error
    if context is None:
        raise InputError(f"a tls:// scheduler needs {_format_tls_options()}")
