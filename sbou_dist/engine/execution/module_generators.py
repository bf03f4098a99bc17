"""Detection of draws from generator objects that outlive a replication.

Such a generator restarts in each process, so that workers and shards repeat the same draws. Only
a change of its state is an error, because a study may hold a generator that it never draws from.
"""

import pickle
import random
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice
from types import BuiltinMethodType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from sbou_dist.engine.execution.serialization import get_global_generators, list_code_names
from sbou_dist.engine.study import Study
from sbou_dist.engine.user_modules import is_user_file, is_user_module
from sbou_dist.errors import InputError
from sbou_dist.messages import format_name_list

_GENERATOR_TYPES = (
    *(np.random.Generator, np.random.RandomState, np.random.BitGenerator),
    *(np.random.SeedSequence, random.Random),
)
_SCALAR_TYPES = {int, float, str, bytes, bool, type(None), np.ndarray}
_MAX_CONTAINER_ITEMS, _MAX_VISITED_OBJECTS = 200, 20_000


def _list_function_references(function: FunctionType) -> Iterator[tuple[str, Any]]:
    code, scope = function.__code__, function.__globals__
    if is_user_file(code.co_filename):
        for name in list_code_names(code):
            yield name, scope.get(name, sys.modules.get(name))  # or a module imported locally
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # the variable is not assigned yet
            yield name, cell.cell_contents
    defaults = function.__defaults__ or ()
    names = code.co_varnames[: code.co_argcount]
    named = zip(reversed(names), reversed(defaults), strict=False)
    for name, value in (*named, *(function.__kwdefaults__ or {}).items()):
        yield f"{function.__name__}({name}=...)", value


def _list_references(path: str, item: Any) -> Iterator[tuple[str, Any]]:
    """Yield the objects that `item` references, each with the expression that names it."""
    kind = type(item)  # `isinstance` would evaluate proxies
    if kind is FunctionType:
        yield from _list_function_references(item)
    elif kind in (MethodType, BuiltinMethodType):
        yield from ((path, item.__self__), (path, getattr(item, "__func__", None)))
        return
    elif issubclass(kind, partial):
        yield from ((path, item.func), (f"{path}.args", item.args), (path, item.keywords))
    elif issubclass(kind, dict | frozendict):
        for key, value in list(islice(item.items(), _MAX_CONTAINER_ITEMS)):
            yield f"{path}[{key!r}]", value
    elif issubclass(kind, list | tuple):
        yield from ((f"{path}[{i}]", v) for i, v in enumerate(islice(item, _MAX_CONTAINER_ITEMS)))
    elif issubclass(kind, ModuleType):
        if not is_user_module(item.__name__):
            return
    elif issubclass(kind, type):
        if not is_user_module(item.__module__):
            return
        yield from ((base.__name__, base) for base in item.__bases__)
    else:
        yield kind.__name__, kind
    attributes: dict[str, Any] = {}
    with suppress(AttributeError):
        attributes |= object.__getattribute__(item, "__dict__")
    for slot in vars(kind).get("__slots__", ()):
        with suppress(AttributeError):
            attributes[slot] = object.__getattribute__(item, slot)
    for name, value in attributes.items():
        if name in ("__call__", "__init__", "__wrapped__") or not str(name).startswith("__"):
            yield f"{path}.{name}", value


def _find_generators(study: Study) -> list[tuple[str, Any]]:
    """Search breadth-first, so that each generator gets its shortest name."""
    generators, queue = [], deque[tuple[str, Any]]([("study", study)])
    visited = {id(item): item for item in get_global_generators()}
    while queue and len(visited) < _MAX_VISITED_OBJECTS:
        path, item = queue.popleft()
        if type(item) in _SCALAR_TYPES or id(item) in visited:
            continue
        visited[id(item)] = item
        if not issubclass(type(item), _GENERATOR_TYPES):
            queue.extend(_list_references(path, item))
        elif not isinstance(item, random.SystemRandom):  # which has no state
            generators.append((path, item))
    return generators


@contextmanager
def reject_module_generators(study: Study) -> Iterator[None]:
    """Raise InputError on exit if a generator that `study` references has changed its state."""
    states = [(name, item, pickle.dumps(item)) for name, item in _find_generators(study)]
    yield
    if names := [name for name, item, state in states if pickle.dumps(item) != state]:
        raise InputError(
            f"the study draws from {format_name_list(names, quote=False)}, a random generator that "
            "is created outside the function. It restarts in each worker, shard and resumed run, "
            "which repeats its draws. Draw from the argument rng, or pass rng as random_state"
        )
