"""Test hosts: private network and mount namespaces, whose processes are killed on exit."""

import os
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import psutil

from tests.infrastructure import skip_missing_dependency

TOOLS_DIRECTORY = Path(os.environ.get("SBOU_TEST_TOOLS", "~/.cache/sbou-test-tools")).expanduser()
DEPLOY_DIRECTORY = Path(__file__).parents[3] / "deploy"
PATH = os.pathsep.join(
    [
        str(Path(sys.executable).parent),
        os.environ["PATH"],
        "/usr/sbin",
        str(TOOLS_DIRECTORY / "conda" / "bin"),
    ]
)
SBOU_COMMAND = (sys.executable, "-m", "sbou_dist")
TIMEOUT_SECONDS = 240  # reached only by a failing test


def require_programs(*programs, modules=()):
    missing = [name for name in programs if shutil.which(name, path=PATH) is None]
    missing += [name for name in modules if find_spec(name) is None]
    if missing:
        skip_missing_dependency(", ".join(missing))


def write_program(directory, name, script):
    """Write a shell script, and return a PATH on which it precedes any program of that name."""
    directory.mkdir(exist_ok=True)
    (directory / name).write_text(f"#!/bin/sh\n{script}\n")
    (directory / name).chmod(0o755)
    return f"{directory}{os.pathsep}{PATH}"


def wait_until(condition, description, *processes):
    """Return the first true value of `condition`. Fail if one of `processes` exits first."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (value := condition()):
        for process in processes:
            assert process.poll() is None, f"ended before {description}:\n{process.output}"
        assert time.monotonic() < deadline, f"timed out waiting for {description}"
        time.sleep(0.2)
    return value


class Process(subprocess.Popen):
    """A background process that writes to a file."""

    def __init__(self, command, log_path, **options):
        self.log_path = log_path
        with log_path.open("wb") as file:
            super().__init__(command, stdin=subprocess.DEVNULL, stdout=file, stderr=file, **options)

    @property
    def output(self):
        return self.log_path.read_text(errors="replace")

    def expect_exit(self, exit_code):
        """Wait for the process to exit with `exit_code`, and return its output."""
        with suppress(subprocess.TimeoutExpired):
            self.wait(TIMEOUT_SECONDS)
        assert self.returncode == exit_code, f"exit code {self.returncode}:\n{self.output}"
        return self.output


class Host:
    """A machine whose only network is its loopback, until it is linked to another."""

    def __init__(self, directory):
        require_programs("unshare", "nsenter", "ip")
        unshare_command = ["unshare", "--net", "--mount"]
        if subprocess.run([*unshare_command, "true"], capture_output=True).returncode:
            skip_missing_dependency("permission to create network namespaces (root)")
        self.directory = directory
        self.environment = {
            name: value
            for name, value in os.environ.items()
            if not name.lower().endswith("_proxy") and not name.startswith(("AWS_", "KUBE"))
        } | {"PATH": PATH}
        self._child_processes = []
        # The namespaces last until this process's stdin closes, as it does if pytest is killed.
        self._namespace_owner = subprocess.Popen(
            [*unshare_command, "sh", "-c", "echo; exec cat"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self._namespace_owner.stdout.readline()
        self._network_namespace = _get_network_namespace(self._namespace_owner.pid)
        assert self._network_namespace not in (None, _get_network_namespace(os.getpid()))
        self.run("ip", "link", "set", "lo", "up")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        while processes := self.list_processes():
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            time.sleep(0.05)
        self._namespace_owner.communicate()
        for process in self._child_processes:
            process.wait()

    def _wrap_command(self, command, cwd):
        nsenter_command = ["nsenter", f"--target={self._namespace_owner.pid}", "--net", "--mount"]
        return [*nsenter_command, "env", f"--chdir={cwd or self.directory}", *map(str, command)]

    def run(self, *command, check=True, cwd=None, **variables):
        result = subprocess.run(
            self._wrap_command(command, cwd),
            env=self.environment | variables,
            capture_output=True,
            text=True,
            timeout=TIMEOUT_SECONDS,
        )
        assert not (check and result.returncode), result.stdout + result.stderr
        return result

    def start(self, *command, cwd=None, **variables):
        log_path = self.directory / f"{self._namespace_owner.pid}-{len(self._child_processes)}.log"
        process = Process(
            self._wrap_command(command, cwd), log_path, env=self.environment | variables
        )
        self._child_processes.append(process)
        return process

    def list_processes(self):
        """Return the processes started in this host, and their descendants."""
        return [
            process
            for process in psutil.process_iter()
            if process.pid != self._namespace_owner.pid
            and _get_network_namespace(process.pid) == self._network_namespace
        ]

    def list_python_processes(self):
        matches = []
        for process in self.list_processes():
            with suppress(psutil.NoSuchProcess):
                if "python" in process.exe():
                    matches.append(process)
        return matches

    def list_listeners(self):
        """Return the (address, port) of each listening TCP socket."""
        lines = self.run("ss", "--no-header", "--listening", "--tcp", "--numeric").stdout
        pairs = (line.split()[3].rpartition(":") for line in lines.splitlines())
        return {(address, int(port)) for address, _, port in pairs}

    def wait_for_port(self, port, *processes):
        wait_until(
            lambda: port in {p for _, p in self.list_listeners()}, f"port {port}", *processes
        )

    def link_to(self, peer, name, address, peer_address):
        """Connect two hosts by a veth pair whose interfaces are both called `name`."""
        peer_options = ("peer", "name", name, "netns", peer._namespace_owner.pid)
        self.run("ip", "link", "add", name, "type", "veth", *peer_options)
        for host, host_address in ((self, address), (peer, peer_address)):
            host.run("ip", "address", "add", f"{host_address}/24", "dev", name)
            host.run("ip", "link", "set", name, "up")

    def hide_directory(self, directory):
        self.run("mount", "-t", "tmpfs", "tmpfs", directory)

    def replace_file(self, path, text):
        """Override a system file in this host's mount namespace only."""
        override_path = self.directory / f"{self._namespace_owner.pid}-{Path(path).name}"
        override_path.write_text(text)
        self.run("mount", "--bind", override_path, path)


def _get_network_namespace(pid):
    with suppress(OSError):
        return Path(f"/proc/{pid}/ns/net").readlink()
    return None
