"""Loading of a user's function from a reference of the form "file.py:name"."""

import hashlib
import linecache
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle

from sbou_dist.engine.execution.global_generators import preserve_global_generators
from sbou_dist.errors import InputError
from sbou_dist.messages import format_suggestion
from sbou_dist.studies import trusted_code


def is_reference(name: str) -> bool:
    return ":" in name or name.endswith(".py")


def _execute_file(path: Path) -> ModuleType:
    """Execute the source, never cached bytecode, so that the hashed code is the code that runs."""
    module = ModuleType(f"_sbou_user_{hashlib.sha256(bytes(path)).hexdigest()[:12]}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    cloudpickle.register_pickle_by_value(module)  # joblib's processes cannot import it
    linecache.cache.pop(str(path), None)
    directory = str(path.parent)
    sys.path.insert(0, directory)
    try:
        with preserve_global_generators():  # a seed at the top of the file is not the caller's
            exec(compile(path.read_bytes(), path, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        frames = error.__traceback__.tb_next if error.__traceback__ else None
        text = "".join(traceback.format_exception(type(error), error, frames)).rstrip()
        raise InputError(f"{path.name} fails when it is imported:\n{text}") from None
    finally:
        # Function-local imports still need the directory. At the end it shadows no other module.
        sys.path.remove(directory)
        if directory not in sys.path:
            sys.path.append(directory)
    return module


class ModuleLoader:
    """Loads functions from files relative to `directory`, executing each file once."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._modules: dict[Path, ModuleType] = {}

    def load_function(self, field: str, reference: str) -> Callable[..., Any]:
        """Return the function that `reference`, the value of the experiment's `field`, names."""
        setting = f'{field} = "{reference}"'
        file, _, name = reference.rpartition(":")
        if not file.endswith(".py") or not name:
            raise InputError(f'{setting} must have the form "file.py:function"')
        path = self._resolve_file(file)
        if not path.is_file():
            remedy = "Paths are relative to the experiment file's directory"
            raise InputError(f"{setting}: there is no file {path}. {remedy}")
        if path not in self._modules:
            self._modules[path] = _execute_file(path)
        functions = {key: item for key, item in vars(self._modules[path]).items() if callable(item)}
        if name not in functions:
            remedy = format_suggestion(name, functions)
            raise InputError(f"{setting}: {file} has no function {name}: {remedy}")
        trusted_code.record_trust(path, name)
        return functions[name]

    def is_trusted(self, reference: str) -> bool:
        """Return whether this user has loaded `reference` before, from the file as it is now."""
        file, _, name = reference.rpartition(":")
        return file.endswith(".py") and trusted_code.is_trusted(self._resolve_file(file), name)

    def _resolve_file(self, file: str) -> Path:
        return (self._directory / Path(file).expanduser()).resolve()
