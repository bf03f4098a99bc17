"""The top-level statements of a user's file, indexed by the names that they define."""

import ast
import sys
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

from sbou_dist.engine.user_modules import is_user_file
from sbou_dist.studies.fingerprint.syntax import (
    SCOPE_NODES,
    dump_syntax,
    find_free_names,
    find_mutated_names,
    get_root_name,
    hash_text,
    walk_scope,
)

type Import = ast.Import | ast.ImportFrom

# For each imported file: the spec of its module, which a reload replaces, and its first hash.
_imported_hashes: dict[Path, tuple[ModuleSpec, str]] = {}


def find_user_module(name: str, directories: list[Path]) -> Path | None:
    """Return the file of a user module, or the directory of a namespace package. Run no code."""
    search_path, location = [*map(str, directories), *sys.path], None
    parts = name.split(".")
    for count, part in enumerate(parts, start=1):
        if (module := sys.modules.get(".".join(parts[:count]))) is not None:
            origin, members = vars(module).get("__file__"), vars(module).get("__path__")
        elif spec := PathFinder.find_spec(part, search_path):
            origin, members = spec.origin, spec.submodule_search_locations
        else:
            return None
        search_path = list(members or ())
        location = origin or next(iter(search_path), None)
        if location is None or not is_user_file(location):
            return None
    path = Path(str(location)).resolve()
    return path if path.suffix == ".py" or path.is_dir() else None


def split_import(statement: Import) -> Iterator[tuple[str, Import]]:
    """Yield each name that `statement` binds, with a statement that imports only that name."""
    for alias in statement.names:
        if isinstance(statement, ast.Import):
            yield alias.asname or alias.name.partition(".")[0], ast.Import([alias])
        else:
            single = ast.ImportFrom(statement.module, [alias], statement.level)
            yield alias.asname or alias.name, single


def _is_main_guard(statement: ast.stmt) -> bool:
    tests = ("__name__ == '__main__'", "'__main__' == __name__")
    return isinstance(statement, ast.If) and ast.unparse(statement.test) in tests


def _flatten_blocks(node: ast.AST) -> Iterator[ast.stmt]:
    for child in ast.iter_child_nodes(node):
        is_compound = hasattr(child, "body") or isinstance(child, ast.Match)
        if is_compound and not isinstance(child, (*SCOPE_NODES, ast.expr)):
            yield from _flatten_blocks(child)
        elif isinstance(child, ast.stmt):
            yield child


class SourceModule:
    """A parsed file. `definitions` has the statements that bind or modify each global name.

    `effects` are the other statements that run on import, which can affect any function. A script
    also holds the code that runs the experiment, so it has no effects, and its blocks are split.
    """

    def __init__(self, path: Path, is_script: bool) -> None:
        self.path = path
        self.definitions: dict[str, list[ast.stmt]] = defaultdict(list)
        self.effects: list[ast.stmt] = []
        self.imports: list[Import] = []
        try:
            tree = ast.parse(b"" if path.is_dir() else path.read_bytes())
        except OSError, SyntaxError, ValueError:  # Importing it reports the error.
            tree = ast.parse("")
        self._tree = tree
        statements: list[ast.stmt] = []
        for statement in _flatten_blocks(tree) if is_script else tree.body:
            is_guard = isinstance(statement, ast.If) and _is_main_guard(statement)
            statements += getattr(statement, "orelse", []) if is_guard else [statement]
        for statement in statements:
            self._add_bindings(statement)
        for statement in statements:
            self._add_modifications(statement, is_script)

    def _add_bindings(self, statement: ast.stmt) -> None:
        for node in walk_scope(statement):
            if isinstance(node, ast.Import | ast.ImportFrom):
                for name, single in split_import(node):
                    self.imports.append(single)
                    self._add_definition(name, single if node is statement else statement)
            elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
                self._add_definition(node.name, statement)
            elif isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
                self._add_definition(node.id, statement)

    def _add_definition(self, name: str, statement: ast.stmt) -> None:
        if statement not in self.definitions[name]:
            self.definitions[name].append(statement)

    def _add_modifications(self, statement: ast.stmt, is_script: bool) -> None:
        """Record `statement` under each variable that it modifies, or else as an effect."""
        targets: list[ast.expr]
        for node in walk_scope(statement):
            match node:
                case ast.Attribute(ctx=ast.Store()) | ast.Subscript(ctx=ast.Store()):
                    targets, is_effect = [node], True
                case ast.Expr(value=ast.Call() as call):
                    targets, is_effect = [call], True
                case ast.Assign(value=ast.Call() as call) | ast.AnnAssign(value=ast.Call() as call):
                    targets, is_effect = [call], False
                case ast.FunctionDef() | ast.ClassDef():
                    targets, is_effect = list(node.decorator_list), False
                case _:
                    continue
            for target in targets:
                for name in self._find_modified_variables(target, isinstance(node, ast.Assign)):
                    self._add_definition(name, statement)
            if is_effect and not is_script and statement not in self.effects:
                self.effects.append(statement)

    def _find_modified_variables(self, target: ast.expr, is_assigned: bool) -> set[str]:
        """Return the globals that a store to `target`, or a call of it, can modify."""
        root = get_root_name(target) or ""
        callee = target.func if isinstance(target, ast.Call) else target
        if not isinstance(callee, ast.Name):  # a method, as in `@dispatcher.register`
            return {root} if not is_assigned and self._is_defined_locally(root) else set()
        functions = (s for s in self.definitions.get(root, ()) if isinstance(s, ast.FunctionDef))
        names = (find_mutated_names(f) & find_free_names(f) for f in functions)
        return set().union(*names)

    def _is_defined_locally(self, name: str) -> bool:
        statements = self.definitions.get(name, ())
        return any(not isinstance(s, ast.Import | ast.ImportFrom) for s in statements)

    @cached_property
    def is_outdated(self) -> bool:
        """Whether the file has changed since its module, which is what runs, was first hashed."""
        name = self.path.parent.name if self.path.stem == "__init__" else self.path.stem
        modules = (m for key, m in list(sys.modules.items()) if key.rpartition(".")[2] == name)
        specs = filter(None, (getattr(module, "__spec__", None) for module in modules))
        for spec in (s for s in specs if s.origin and Path(s.origin).resolve() == self.path):
            digest = hash_text(dump_syntax(self._tree))
            if _imported_hashes.get(self.path, (None, ""))[0] is not spec:
                _imported_hashes[self.path] = spec, digest
            return _imported_hashes[self.path][1] != digest
        return False

    def find_table(self, name: str) -> ast.Dict | None:
        match self.definitions.get(name):
            case [ast.Assign(value=value) | ast.AnnAssign(value=value)]:
                match value:
                    case ast.Dict() as table:
                        return table
                    case ast.Call(ast.Name("frozendict"), [ast.Dict() as table], []):
                        return table
                    case ast.Call(ast.Name("dict" | "frozendict"), [], keywords):
                        keys = [ast.Constant(k.arg) if k.arg else None for k in keywords]
                        return ast.Dict(list(keys), [keyword.value for keyword in keywords])
        return None
