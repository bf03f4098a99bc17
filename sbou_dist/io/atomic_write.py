"""Atomic file writes, and checks that output files overwrite no unrelated file."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from sbou_dist.errors import InputError
from sbou_dist.messages import format_option


@contextmanager
def open_atomic_path(path: str | Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` on success. A failure keeps the old file."""
    target = Path(path).resolve()
    try:
        if Path(path).exists() and not Path(path).is_file():
            yield Path(path)  # a pipe or device, such as /dev/stdout, must not be replaced
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=target.parent, prefix=".sbou-") as directory:
            temporary_path = Path(directory) / target.name
            yield temporary_path
            temporary_path.replace(target)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from error


def write_text(text: str, path: str | Path) -> None:
    with open_atomic_path(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8", newline="")


@dataclass(frozen=True)
class OutputFiles:
    """The `files` that `command` writes in addition to report.html and summary.json.

    `summary_key` occurs in the summary.json of no other command, so it identifies earlier output.
    """

    command: str
    summary_key: str
    files: tuple[str, ...]

    def check_directory(self, out: str | os.PathLike[str], inputs: Iterable[object]) -> Path:
        """Return `out` as a path, unless writing there would overwrite an input or unrelated file.

        Earlier output of the same command may be overwritten.
        """
        directory, option = Path(out).expanduser(), format_option("out")
        if directory.exists() and not directory.is_dir():
            raise InputError(f"{option} must be a directory, but {directory} is a file.")
        summary = directory / "summary.json"
        paths = [summary, *(directory / name for name in ("report.html", *self.files))]
        existing = [path for path in paths if path.exists()]
        remedy = f"Choose another directory for {option}."
        for path in (Path(x).expanduser() for x in inputs if isinstance(x, str | os.PathLike)):
            if path.exists() and any(map(path.samefile, existing)):
                raise InputError(f"the results would overwrite the input {path}. {remedy}")
        has_key = summary.is_file() and f'"{self.summary_key}":'.encode() in summary.read_bytes()
        if existing and not has_key:
            raise InputError(f"{existing[0]} is not from an earlier {self.command} run. {remedy}")
        return directory
