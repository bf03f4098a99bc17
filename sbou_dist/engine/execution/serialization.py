"""Pickling of a study with the user's code by value, so that workers need no user files."""

import functools
import io
import linecache
import marshal
import pickle
import random
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from types import CodeType, FunctionType, LazyImportType, ModuleType
from typing import Any

import cloudpickle
import numpy as np

from sbou_dist.engine.execution.settings import ProcessSettings, capture_settings
from sbou_dist.engine.study import Study
from sbou_dist.engine.user_modules import is_user_file, is_user_module
from sbou_dist.errors import InputError

_CACHE_WRAPPER_TYPE = type(functools.cache(abs))


def get_global_generators() -> tuple[Any, ...]:
    """Return the objects behind the functions of `np.random` and `random`."""
    instances = (np.random.normal.__self__, random.gauss.__self__)  # type: ignore[attr-defined]
    return (*instances, np.random.get_bit_generator())


def list_code_names(code: CodeType) -> list[str]:
    """Return the global and attribute names in `code` and in the code nested in it."""
    nested = (list_code_names(item) for item in code.co_consts if isinstance(item, CodeType))
    return list(dict.fromkeys([*code.co_names, *(name for names in nested for name in names)]))


def _get_global_generator(index: int) -> Any:
    return get_global_generators()[index]


def _restore_code(marshalled_code: bytes, source_lines: list[str]) -> CodeType:
    code = marshal.loads(marshalled_code)
    if source_lines and not linecache.getlines(code.co_filename):
        linecache.cache[code.co_filename] = (0, None, source_lines, code.co_filename)
    return code


def _restore_cached_function(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


class _FailedImport:
    """Replaces a lazy import that fails on the driver, and likewise fails only when it is used."""

    def __init__(self, message: str) -> None:
        self._message = message

    def __call__(self, *_: object, **__: object) -> None:
        raise ImportError(self._message)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        raise ImportError(self._message)


def _resolve_lazy_import(proxy: Any) -> Any:
    try:
        return proxy.resolve()
    except ImportError as error:
        return _FailedImport(str(error))


def _find_submodules(function: FunctionType) -> Iterator[str]:
    """Yield the library submodules that `function` reaches as attributes of a global package.

    cloudpickle misses those of a `lazy import`, and those that only nested code uses.
    """
    scope, names = function.__globals__, set(list_code_names(function.__code__))
    for name in scope.keys() & names:
        if isinstance(scope[name], LazyImportType):
            with suppress(ImportError):
                scope[name] = scope[name].resolve()
        if isinstance(package := scope[name], ModuleType) and "__path__" in vars(package):
            prefix = f"{package.__name__}."
            for module in [*sys.modules, *sys.lazy_modules]:  # type: ignore[attr-defined]
                if module.startswith(prefix) and names >= set(module[len(prefix) :].split(".")):
                    with suppress(ImportError):  # `lazy from` also lists names that are no modules
                        import_module(module)
                        if not is_user_module(module):
                            yield module


class _SourcePickler(cloudpickle.Pickler):
    """Preserves file names and source lines, so that tracebacks show the user's code.

    It collects the user's functions and classes in `definitions`, the global namespaces of the
    user's code in `namespaces`, and the names of libraries in `packages` and `submodules`.
    """

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.registered_modules: list[ModuleType] = []
        self.definitions: dict[int, Any] = {}
        self.namespaces: dict[int, dict[str, Any]] = {}
        self.packages: set[str] = set()
        self.submodules: set[str] = set()
        self._generator_indices = {id(item): i for i, item in enumerate(get_global_generators())}

    def reducer_override(self, item: Any) -> Any:
        if type(item) is LazyImportType:
            return next, (iter([_resolve_lazy_import(item)]),)
        if id(item) in self._generator_indices:
            # By reference, because a copy in a SciPy distribution would never be seeded.
            return _get_global_generator, (self._generator_indices[id(item)],)
        if isinstance(item, CodeType):
            return _restore_code, (marshal.dumps(item), linecache.getlines(item.co_filename))
        if type(item) is _CACHE_WRAPPER_TYPE and is_user_module(item.__module__):
            self.definitions[id(item)] = item
            return _restore_cached_function, (item.__wrapped__, item.cache_parameters())
        if isinstance(item, FunctionType | type | ModuleType):
            self._register_definition(item)
        return super().reducer_override(item)

    def _register_definition(self, item: FunctionType | type | ModuleType) -> None:
        name = item.__name__ if isinstance(item, ModuleType) else item.__module__
        self.packages.add(str(name).partition(".")[0])
        if isinstance(item, FunctionType) and is_user_file(item.__code__.co_filename):
            self.submodules.update(_find_submodules(item))
            self.namespaces[id(item.__globals__)] = item.__globals__
        if not is_user_module(name):
            return
        if isinstance(item, ModuleType):
            self.namespaces[id(vars(item))] = vars(item)
        else:
            self.definitions[id(item)] = item
        is_new = name not in {"__main__", *cloudpickle.list_registry_pickle_by_value()}
        if is_new and name in sys.modules:
            cloudpickle.register_pickle_by_value(sys.modules[name])
            self.registered_modules.append(sys.modules[name])


@contextmanager
def _open_pickler(buffer: io.BytesIO) -> Iterator[_SourcePickler]:
    pickler = _SourcePickler(buffer)
    try:
        yield pickler
    finally:
        for module in pickler.registered_modules:
            cloudpickle.unregister_pickle_by_value(module)


def _load_with_settings(settings: ProcessSettings, modules: list[str], pickled_value: bytes) -> Any:
    settings.apply_before_imports()
    for module in modules:
        import_module(module)
    value = pickle.loads(pickled_value)
    settings.apply_after_imports()
    return value


class _Payload:
    """Unpickles to `_load_with_settings(*arguments)`."""

    def __init__(self, *arguments: Any) -> None:
        self._arguments = arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return _load_with_settings, self._arguments


def _serialize_with_settings(value: Any) -> tuple[bytes, list[Any]]:
    """Return the payload of `value`, and the user's functions and classes that it contains."""
    with _open_pickler(buffer := io.BytesIO()) as pickler:
        pickler.dump(value)
        settings = capture_settings(list(pickler.namespaces.values()), pickler.packages)
    payload = _Payload(settings, sorted(pickler.submodules), buffer.getvalue())
    return pickle.dumps(payload), list(pickler.definitions.values())


def serialize_study(study: Study) -> bytes:
    """Pickle `study` with the user's code that it references and the settings of this process."""
    try:
        return _serialize_with_settings(study)[0]
    except Exception as error:
        raise InputError(
            f"{study.name} cannot be sent to workers: {error}. Open files, acquire locks and enter "
            "contexts such as np.errstate inside the function, not as globals or decorators"
        ) from None


def serialize_definitions(root: Any) -> tuple[bytes, list[Any]]:
    """Return a payload of the list of user functions and classes that `root` uses, and the list."""
    definitions = _serialize_with_settings(root)[1]
    return _serialize_with_settings(definitions)[0], definitions
