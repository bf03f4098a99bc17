"""Workers started through the system's ssh, so that the user's keys, agent and config apply.

Dask's SSHCluster passes settings on the command line, where every user of the host can read
them. Here the key is sent on standard input, and the workers exit when it closes.
"""

import asyncio
import json
import shlex
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from sbou_dist.engine.clusters import ssh_main
from sbou_dist.engine.clusters.config import SshSettings
from sbou_dist.engine.clusters.launcher import JobState, JobStatus, Launcher
from sbou_dist.errors import InputError

# ssh uses the first value of an option, so the user's ssh_options override these.
_DEFAULT_OPTIONS = ("BatchMode=yes", "ConnectTimeout=20", "ServerAliveInterval=15")
_LOGIN_TIMEOUT_SECONDS, _STOP_TIMEOUT_SECONDS = 60, 10
_LOGIN_MESSAGE = "sbou: logged in"


class SshLauncher(Launcher):
    settings: SshSettings

    def __init__(self, settings: SshSettings) -> None:
        if shutil.which("ssh") is None:
            raise InputError('kind = "ssh" needs the ssh command on PATH')
        self.settings, self.job_slots = settings, settings.hosts
        self.worker_count = len(settings.hosts) * (settings.cores or 1)
        self._credentials: dict[str, str] = {}
        self._sessions: dict[str, subprocess.Popen[bytes]] = {}
        self._log_files: dict[str, Path] = {}

    @contextmanager
    def provision_credentials(self, address: str, pem: str) -> Iterator[None]:
        self._credentials = {"address": address, "pem": pem}
        yield

    async def start_job(self, name: str, job_slot: str) -> None:
        settings, python = self.settings, self.settings.python
        # Quoting prevents expansion, and ssh starts in the home directory.
        python = f".{python[1:]}" if python.startswith("~/") else python
        remote_command = f"echo {_LOGIN_MESSAGE}; {shlex.join([python, '-m', ssh_main.__name__])}"
        options = [*settings.ssh_options, *(f"-o{option}" for option in _DEFAULT_OPTIONS)]
        with tempfile.NamedTemporaryFile(
            prefix=f"ssh-{name}-", suffix=".log", dir=settings.log_directory, delete=False
        ) as log_file:
            session = subprocess.Popen(
                ["ssh", "-T", *options, "--", job_slot, remote_command],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=log_file,
                stderr=log_file,
                start_new_session=True,  # only the driver receives Ctrl-C
            )
        self._sessions[name], self._log_files[name] = session, Path(log_file.name)
        request = {"name": name, "cores": settings.cores, "interface": settings.interface}
        assert session.stdin is not None
        with suppress(BrokenPipeError):  # ssh has already failed; its log has the cause
            session.stdin.write(json.dumps(request | self._credentials).encode() + b"\n")

    async def wait_until_accepted(self, name: str) -> None:
        """Wait for the login, because sshd's MaxStartups limits unauthenticated connections."""
        deadline = time.monotonic() + _LOGIN_TIMEOUT_SECONDS
        while self._sessions[name].poll() is None and time.monotonic() < deadline:
            if _LOGIN_MESSAGE.encode() in self._log_files[name].read_bytes():
                return
            await asyncio.sleep(0.05)

    async def query_jobs(self, names: Sequence[str]) -> dict[str, JobStatus]:
        states = {True: JobState.ACTIVE, False: JobState.ENDED}
        return {name: JobStatus(states[self._sessions[name].poll() is None]) for name in names}

    async def stop_job(self, name: str) -> None:
        session = self._sessions[name]
        assert session.stdin is not None
        session.stdin.close()
        try:
            await asyncio.to_thread(session.wait, timeout=_STOP_TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            session.kill()
            session.wait()

    def list_log_files(self, name: str) -> Sequence[Path]:
        return [self._log_files[name]]
