"""Distinguishes the user's own files and modules from installed libraries."""

import functools
import site
import sys
import sysconfig
from pathlib import Path


@functools.cache
def is_user_file(file: str) -> bool:
    path, package = Path(file).resolve(), str(Path(__file__).parents[1])
    libraries = [sysconfig.get_path("stdlib"), *site.getsitepackages(), package]
    is_installed = "site-packages" in path.parts or "dist-packages" in path.parts
    return not is_installed and not any(path.is_relative_to(Path(p).resolve()) for p in libraries)


def is_user_module(name: str | None) -> bool:
    if name == "__main__" or name not in sys.modules:
        return True
    file = getattr(sys.modules[name], "__file__", None)
    return file is not None and file.endswith(".py") and is_user_file(file)
