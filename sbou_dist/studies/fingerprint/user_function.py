"""The components of a user's function, from a file reference or from the function object."""

import ast
import functools
import sys
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from sbou_dist.cube.components import Component
from sbou_dist.studies.fingerprint import bound_values, syntax
from sbou_dist.studies.fingerprint.bound_values import is_user_class, is_user_function
from sbou_dist.studies.fingerprint.source_hash import SourceCollector, SourceIndex, list_references
from sbou_dist.studies.fingerprint.specialization import specialize_function

_SYNTAX_SCHEME = "syntax"


def get_function_name(function: Callable[..., Any]) -> str:
    if isinstance(function, functools.partial):
        return get_function_name(function.func)
    return getattr(function, "__name__", type(function).__name__).strip("<>")


def _unwrap_function(value: Any) -> FunctionType | None:
    """Return the outermost user function in a chain of partials and library decorators."""
    for _ in range(20):
        if is_user_function(value):
            return value
        value = next(iter(bound_values.list_members(value)[0]), None)
    return None


class _ObjectWalker:
    """Finds the source of a function object, and the constants that are bound outside any file.

    Those are the values in closures and partials, and the globals of a script or a notebook.
    Mutable data is left to the state digest, because it may be a cache.
    """

    def __init__(self, index: SourceIndex, collector: SourceCollector, entry_point: Any) -> None:
        self._index, self._collector, self._entry_point = index, collector, entry_point
        self.constants: dict[str, list[str]] = defaultdict(list)
        self.mutated_names: set[str] = set()
        self.uses_bytecode = False
        self._visited: dict[int, Any] = {}

    def add_value(
        self, name: str, value: Any, estimator: str | None, is_constant: bool = True
    ) -> None:
        if isinstance(value, bound_values.SCALAR_TYPES):
            if is_constant:
                scalar = value.item() if isinstance(value, np.generic) else value
                self.constants[name].append(ascii(scalar))
        elif id(value) not in self._visited:
            self._visited[id(value)] = value
            if not is_user_function(value):
                self._add_object(name, value, estimator, is_constant)
            elif is_constant or "<locals>" not in value.__qualname__:
                self._add_function(value, estimator if value is self._entry_point else None)

    def _add_object(self, name: str, value: Any, estimator: str | None, is_constant: bool) -> None:
        if is_user_class(value):
            module = sys.modules.get(value.__module__)
            file = bound_values.get_module_file(vars(module)) if module else None
            if file and "<locals>" not in value.__qualname__:
                reference = tuple(value.__qualname__.split("."))
                self._collector.add_reference(self._index.get_module(file), reference)
                return
            name = value.__name__
        immutable, mutable = bound_values.list_members(value)
        for member in immutable:
            self.add_value(name, member, estimator, is_constant)
        for member in mutable:
            self.add_value(name, member, estimator, is_constant=False)

    def _add_function(self, function: FunctionType, estimator: str | None) -> None:
        name, file = function.__code__.co_name, bound_values.get_module_file(function.__globals__)
        module = self._index.get_module(file) if file else None
        variables = (
            bound_values.list_globals(function) if file in (None, self._index.script) else {}
        )
        node = bound_values.find_function_node(function)
        self.mutated_names |= bound_values.list_modified_variables(function)
        if node is not None and estimator is not None:
            closure = function.__code__.co_freevars
            find_table = (
                module.find_table if module else functools.partial(_find_live_table, function)
            )
            node = specialize_function(
                node, estimator, lambda n: None if n in closure else find_table(n)
            )
            if file in (None, self._index.script):
                names = sorted(syntax.find_free_names(node) & function.__globals__.keys())
                variables = {n: bound_values.load_global(function.__globals__, n) for n in names}
        if module and function.__code__.co_qualname == name and name in module.definitions:
            self._collector.add_entry_point(module, name, estimator)
        elif node is not None:
            self._collector.add_node(name.strip("<>"), node, module)
        else:
            self.uses_bytecode = True
            self.constants[name.strip("<>")].append(bound_values.dump_bytecode(function.__code__))
        variables |= bound_values.list_closure(function) | bound_values.list_defaults(function)
        for variable, value in variables.items():
            if isinstance(value, ModuleType):
                self._add_module(variable, value, node)
            elif variable[:2] != "__":
                self.add_value(variable, value, estimator, variable not in self.mutated_names)

    def _add_module(self, name: str, module: ModuleType, node: ast.AST | None) -> None:
        self.constants[name].append(module.__name__)
        for source in self._index.find_modules(module.__name__, 0, None)[-1:]:
            for reference in list_references(node) if node else [(name,)]:
                if reference[0] == name:
                    self._collector.add_reference(source, reference[1:])


def _find_live_table(function: FunctionType, name: str) -> ast.Dict | None:
    """Return the display of a notebook's global dict, if it holds only global functions."""
    namespace = function.__globals__
    if not isinstance(table := namespace.get(name), dict | frozendict):
        return None
    names = [getattr(item, "__name__", "") for item in table.values()]
    if any(
        namespace.get(n, table) is not item for n, item in zip(names, table.values(), strict=True)
    ):
        return None
    return ast.Dict([ast.Constant(key) for key in table], [ast.Name(n) for n in names])


class UserFunction:
    """A user's function. `location` is its file and its name there, if a reference named it."""

    def __init__(self, function: Callable[..., Any], location: tuple[Path, str] | None) -> None:
        self.function, self._location = function, location
        self._entry_point = _unwrap_function(function)
        namespace = self._entry_point.__globals__ if self._entry_point else {}
        self._index = SourceIndex(
            location[0] if location else bound_values.get_module_file(namespace)
        )

    @functools.cached_property
    def _state(self) -> str:
        return bound_values.compute_state_digest(self.function)

    def _ignores_generator(self) -> bool:
        is_wrapped = self._entry_point is not self.function and not hasattr(
            self.function, "__wrapped__"
        )
        node = self._entry_point and bound_values.find_function_node(self._entry_point)
        return bool(node and not is_wrapped and syntax.ignores_first_argument(node))

    def build_component(
        self, estimator: str | None = None, *, takes_rng: bool = False, has_outputs: bool = False
    ) -> Component:
        """Return the identity of the code that runs for `estimator`, or of all the code.

        `takes_rng` says that the first argument is the random generator, and `has_outputs` that
        the keys of the result are outputs.
        """
        collector = SourceCollector(self._index)
        walker = _ObjectWalker(self._index, collector, self._entry_point)
        if self._location:
            file, name = self._location
            collector.add_entry_point(self._index.get_module(file), name, estimator)
        else:
            walker.add_value(get_function_name(self.function), self.function, estimator)
        hashes = collector.compute_hashes()
        for name in sorted(walker.constants.keys() - walker.mutated_names):
            hashes[name] = syntax.hash_text(hashes.get(name, "") + ",".join(walker.constants[name]))
        nodes = [node for nodes in collector.nodes.values() for node in nodes]
        outputs = set().union(*map(syntax.find_returned_keys, nodes if has_outputs else ()))
        ignores_generator = takes_rng and self._ignores_generator()
        # A file that a reference names is executed again for each run.
        imported = (
            m for m in collector.modules if not self._location or m.path != self._location[0]
        )
        return Component(
            outdated_files=tuple(sorted(m.path.name for m in imported if m.is_outdated)),
            source=hashes,
            scheme=sys.implementation.cache_tag if walker.uses_bytecode else _SYNTAX_SCHEME,
            state=self._state,
            outputs=tuple(sorted(outputs)),
            reads_clock=syntax.has_clock_call(nodes),
            unseeded_call=syntax.find_generator_call(nodes, has_seed=False),
            seeded_call=syntax.find_generator_call(nodes, has_seed=True)
            if ignores_generator
            else "",
        )
