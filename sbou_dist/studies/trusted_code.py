"""A per-user record of the functions that the user's own experiments have named.

A store may name any file. It can therefore load a function only if this user has already loaded the
same function from the same path, and the file's content has not changed since.
"""

import hashlib
from contextlib import suppress
from pathlib import Path

import platformdirs


def _get_record_path(path: Path, function: str) -> Path:
    key = hashlib.sha256(bytes(path) + b":" + function.encode()).hexdigest()
    return platformdirs.user_state_path("sbou_dist") / "trusted_code" / key


def _hash_file(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).digest()


def record_trust(path: Path, function: str) -> None:
    with suppress(OSError):  # without a record, the user names the code again
        (record := _get_record_path(path, function)).parent.mkdir(parents=True, exist_ok=True)
        record.write_bytes(_hash_file(path))


def is_trusted(path: Path, function: str) -> bool:
    with suppress(OSError):
        return _get_record_path(path, function).read_bytes() == _hash_file(path)
    return False
