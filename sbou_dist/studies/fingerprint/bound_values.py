"""What a function's source does not show: its closure, and the values of its globals."""

import ast
import contextlib
import dis
import functools
import hashlib
import inspect
import os
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import CodeType, FunctionType, LazyImportType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from sbou_dist.engine.user_modules import is_user_file, is_user_module
from sbou_dist.studies.fingerprint.syntax import FunctionNode, find_mutated_names

SCALAR_TYPES = (type(None), int, float, complex, str, bytes, range, np.number, np.bool_)
_WRAPPED_ATTRIBUTES = ("__wrapped__", "__func__", "pyfunc", "func", "fget")


def is_user_function(value: Any) -> bool:
    """Return whether `value` is the user's function, and not one that a library generated."""
    if not isinstance(value, FunctionType):
        return False
    file = value.__code__.co_filename
    if file.startswith("<"):  # a prompt, or generated code such as a dataclass's methods
        is_generated = "__create_fn__" in value.__code__.co_qualname
        return (
            not is_generated and not file.startswith("<frozen") and is_user_module(value.__module__)
        )
    return is_user_file(file)


def is_user_class(value: Any) -> bool:
    return isinstance(value, type) and is_user_module(value.__module__)


def get_module_file(namespace: Mapping[str, Any]) -> Path | None:
    """Return the source file of the module with `namespace`. A notebook or a prompt has none."""
    file = namespace.get("__file__")
    is_source = isinstance(file, str) and file.endswith(".py") and Path(file).is_file()
    return Path(str(file)).resolve() if is_source else None


def walk_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from walk_code(constant)


def dump_bytecode(code: CodeType) -> str:
    """Serialize `code` without line numbers. The result depends on the Python version."""

    def normalize_operand(value: Any) -> Any:
        if isinstance(value, frozenset):
            return sorted(map(repr, value))
        return None if isinstance(value, CodeType) else value

    instructions = (op for nested in walk_code(code) for op in dis.get_instructions(nested))
    return repr([(op.opname, normalize_operand(op.argval)) for op in instructions])


@functools.lru_cache(maxsize=32)
def _index_functions(source: str) -> dict[tuple[str, int], list[FunctionNode]]:
    """Return the functions in `source` by their name and first line, as in a code object."""
    functions: dict[tuple[str, int], list[FunctionNode]] = {}
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Lambda):
            functions.setdefault(("<lambda>", node.lineno), []).append(node)
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            line = min(item.lineno for item in (node, *node.decorator_list))
            functions[node.name, line] = [node]
    return functions


def find_function_node(function: FunctionType) -> FunctionNode | None:
    """Return the syntax tree of `function`, or None if its source is unavailable."""
    code = function.__code__
    try:
        functions = _index_functions("".join(inspect.findsource(code)[0]))
    except OSError, SyntaxError, ValueError:
        return None
    nodes = functions.get((code.co_name, code.co_firstlineno), [])
    if len(nodes) > 1:  # Of several lambdas on one line, the innermost that spans the code.
        starts = [(p[0], p[2]) for p in code.co_positions() if p[0] and p[2] is not None and p[3]]
        preceding = [n for n in nodes if starts and (n.lineno, n.col_offset) < min(starts)]
        nodes = sorted(preceding, key=lambda node: node.col_offset)[-1:]
    return nodes[0] if nodes else None


def list_modified_variables(function: FunctionType) -> set[str]:
    """Return the variables that `function` modifies, or without its source those it rebinds."""
    if node := find_function_node(function):
        return find_mutated_names(node)
    instructions = dis.get_instructions(function.__code__)
    return {op.argval for op in instructions if op.opname in ("STORE_GLOBAL", "STORE_DEREF")}


def load_global(namespace: dict[str, Any], name: str) -> Any:
    """Return a global variable, with a lazy import resolved."""
    if isinstance(namespace[name], LazyImportType):
        with contextlib.suppress(Exception):  # The replication that uses it reports the error.
            namespace[name] = namespace[name].resolve()
    return namespace[name]


def list_globals(function: FunctionType) -> dict[str, Any]:
    """Return the global variables that `function` reads."""
    instructions = (
        op for code in walk_code(function.__code__) for op in dis.get_instructions(code)
    )
    names = (op.argval for op in instructions if op.opname in ("LOAD_GLOBAL", "LOAD_NAME"))
    namespace = function.__globals__
    return {n: load_global(namespace, n) for n in names if n in namespace and n[:2] != "__"}


def list_closure(function: FunctionType) -> dict[str, Any]:
    variables = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # The variable is not assigned yet.
            variables[name] = cell.cell_contents
    return variables


def list_members(value: Any) -> tuple[list[Any], list[Any]]:
    """Return the immutable and the mutable members of a container, wrapper, class or instance."""
    if isinstance(value, tuple):
        return [type(value), *value], []
    if isinstance(value, frozendict):
        return list(value.items()), []
    if isinstance(value, frozenset | set):
        items = sorted((item for item in value if isinstance(item, SCALAR_TYPES)), key=repr)
        return (items, []) if isinstance(value, frozenset) else ([], items)
    if isinstance(value, list | dict):
        return [type(value)], list(value.items() if isinstance(value, dict) else value)
    if isinstance(value, functools.partial):
        return [value.func, value.args, frozendict(value.keywords)], []
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__], []
    if isinstance(value, type):
        # The names of private members, which libraries generate, vary with the Python version.
        members = [
            item if name[0] == "_" else (name, item)
            for name, item in vars(value).items()
            if name[0] != "_" or (callable(item) and "annotate" not in name)
        ]
        return ([*value.__bases__, *members], []) if is_user_class(value) else ([], [])
    if is_user_class(type(value)) or isinstance(value, SimpleNamespace):
        return [type(value)], [object.__getstate__(value)]
    # Wrappers such as numba's, functools.cache, np.vectorize and property.
    names = (n for n in _WRAPPED_ATTRIBUTES if inspect.getattr_static(value, n, None) is not None)
    return [getattr(value, name, None) for name in names][:1], []


def compute_state_digest(function: Any) -> str:
    """Hash the data and the loaded bytecode that `function` reaches through variables.

    Variables that its code visibly modifies, such as caches and counters, are omitted.
    """
    digest, pending = hashlib.sha256(), [function]
    visited: dict[int, Any] = {}  # References each object, so that its id cannot be reused.
    variables: list[tuple[str, Any]] = []
    mutated: set[str] = set()
    while pending or variables:
        if not pending:
            # Functions first, so that all their modifications are known before data is hashed.
            name, value = variables.pop(
                next((i for i, v in enumerate(variables) if callable(v[1])), 0)
            )
            pending += [] if name in mutated else [value]
        elif isinstance(value := pending.pop(), (*SCALAR_TYPES, os.PathLike)):
            digest.update(ascii(value).encode())
        elif id(value) not in visited:
            visited[id(value)] = value
            if is_user_function(value):
                digest.update(dump_bytecode(value.__code__).encode())
                mutated |= list_modified_variables(value)
                variables += _list_variables(value)
            elif isinstance(value, np.ndarray) and value.dtype.hasobject:
                pending.append(value.tolist())
            elif isinstance(value, np.ndarray) and not isinstance(value, np.memmap):
                digest.update(value.tobytes())
            elif type(value).__module__.startswith("pandas") and hasattr(value, "to_numpy"):
                pending.append(value.to_numpy())
            else:
                pending += [member for members in list_members(value) for member in members]
    return digest.hexdigest()[:16]


def _list_variables(function: FunctionType) -> list[tuple[str, Any]]:
    """Return the defaults, closure and globals, and the members of user modules that it names."""
    variables = [*list_closure(function).items(), *list_globals(function).items()]
    names = dict.fromkeys(name for code in walk_code(function.__code__) for name in code.co_names)
    for _, module in list(variables):
        if (
            isinstance(module, ModuleType)
            and module.__name__ in sys.modules
            and is_user_module(module.__name__)
        ):
            members = (name for name in names if name in vars(module) and name[:2] != "__")
            variables += [(name, load_global(vars(module), name)) for name in members]
    return [*variables, *list_defaults(function).items()]


def list_defaults(function: FunctionType) -> dict[str, Any]:
    code = function.__code__
    names = reversed(code.co_varnames[: code.co_argcount])
    positional = dict(zip(names, reversed(function.__defaults__ or ()), strict=False))
    return positional | (function.__kwdefaults__ or {})
