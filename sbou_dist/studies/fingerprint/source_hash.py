"""Hashes of all user source that a function can reach, found without running any of it.

A reference that cannot be resolved to single definitions, such as a module in a variable or an
argument of `getattr`, includes the whole module.
"""

import ast
import sys
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from sbou_dist.studies.fingerprint.source_module import (
    Import,
    SourceModule,
    find_user_module,
    split_import,
)
from sbou_dist.studies.fingerprint.specialization import specialize_function
from sbou_dist.studies.fingerprint.syntax import (
    dump_syntax,
    find_free_names,
    get_root_name,
    hash_text,
    list_identifiers,
)

type Reference = tuple[str, ...]
"""A dotted name, such as ("methods", "estimate_mean")."""

_EFFECTS_LABEL = "top-level statements"
_REFLECTIVE_BUILTINS = {"globals", "eval", "exec"}
_DYNAMIC_IMPORTS = {"import_module", "__import__"}
_REFLECTIVE_ATTRIBUTES = {"modules", "__subclasses__", "__init_subclass__", "__globals__"}


def list_references(node: ast.AST) -> Iterator[Reference]:
    """Yield each dotted name in `node`, at its full length."""
    attributes, base = [], node
    while isinstance(base, ast.Attribute):
        attributes.append(base.attr)
        base = base.value
    if isinstance(base, ast.Name):
        yield (base.id, *reversed(attributes))
    else:
        for child in ast.iter_child_nodes(base):
            yield from list_references(child)


class SourceIndex:
    """Parses each file once. Definitions in `main_file` are labelled without their module."""

    def __init__(self, main_file: Path | None) -> None:
        self.main_file = main_file
        self._modules: dict[Path, SourceModule] = {}
        script = getattr(sys.modules.get("__main__"), "__file__", None)
        self.script = Path(script).resolve() if script else None

    def get_module(self, path: Path) -> SourceModule:
        if path not in self._modules:
            self._modules[path] = SourceModule(path, is_script=path == self.script)
        return self._modules[path]

    def make_label(self, module: SourceModule, name: str) -> str:
        path = module.path
        prefix = path.parent.name if path.stem == "__init__" else path.stem
        return name if path == self.main_file else f"{prefix}.{name}"

    def find_submodule(self, package: Path, name: str) -> SourceModule | None:
        for path in (package / name / "__init__.py", package / f"{name}.py", package / name):
            if path.exists() and name.isidentifier():
                return self.get_module(path)
        return None

    def find_modules(self, name: str, level: int, importer: Path | None) -> list[SourceModule]:
        """Return the user modules that importing `name` executes, from the outermost package."""
        directories = [path.parent for path in (importer, self.main_file) if path]
        parts = name.split(".") if name else []
        if level and importer and level <= len(importer.parents):
            package = importer.parents[level - 1]
            location = package / "__init__.py" if (package / "__init__.py").exists() else package
        elif parts and (module_path := find_user_module(parts.pop(0), directories)):
            location = module_path
        else:
            return []
        modules = [self.get_module(location)]
        for part in parts:
            directory = get_package_directory(modules[-1])
            if not directory or not (submodule := self.find_submodule(directory, part)):
                return []
            modules.append(submodule)
        return modules


def get_package_directory(module: SourceModule) -> Path | None:
    if module.path.is_dir():
        return module.path
    return module.path.parent if module.path.stem == "__init__" else None


class SourceCollector:
    """Collects the syntax trees that one component can reach, by label."""

    def __init__(self, index: SourceIndex) -> None:
        self._index = index
        self.nodes: dict[str, list[ast.AST]] = defaultdict(list)
        self.modules: set[SourceModule] = set()
        self._queue: deque[tuple[SourceModule, Reference]] = deque()
        self._visited: set[tuple[object, ...]] = set()

    def compute_hashes(self) -> dict[str, str]:
        return {
            label: hash_text("".join(dict.fromkeys(map(dump_syntax, nodes))))
            for label, nodes in sorted(self.nodes.items())
        }

    def _is_first_visit(self, *key: object) -> bool:
        is_new = key not in self._visited
        self._visited.add(key)
        return is_new

    def add_entry_point(self, module: SourceModule, name: str, estimator: str | None) -> None:
        """Add the function `name`, without the code of estimators other than `estimator`."""
        self.add_effects(module)
        match module.definitions.get(name):
            case [ast.FunctionDef() as function] if estimator is not None:
                node = specialize_function(function, estimator, module.find_table)
                self.add_node(self._index.make_label(module, name), node, module)
            case _:
                self.add_reference(module, (name,))

    def add_effects(self, module: SourceModule) -> None:
        """Add what importing `module` executes, other than its definitions."""
        if not self._is_first_visit("effects", module):
            return
        label = self._index.make_label(module, _EFFECTS_LABEL)
        for statement in module.effects:
            self.add_node(label, statement, module)
        for name, statements in module.definitions.items():
            if any(self._may_register(module, statement) for statement in statements):
                self.add_reference(module, (name,))
        for statement in module.imports if module.path != self._index.script else ():
            for imported in self._find_imported_modules(statement, module.path):
                self.add_effects(imported)

    def _may_register(self, module: SourceModule, statement: ast.stmt) -> bool:
        """Return whether `statement` has a decorator from another user module."""
        roots = map(get_root_name, getattr(statement, "decorator_list", ()))
        bindings = (s for root in roots for s in module.definitions.get(root or "", ()))
        imports = (s for s in bindings if isinstance(s, ast.Import | ast.ImportFrom))
        return any(self._find_imported_modules(s, module.path) for s in imports)

    def _find_imported_modules(
        self, statement: Import, importer: Path | None
    ) -> list[SourceModule]:
        name = statement.names[0].name
        if isinstance(statement, ast.Import):
            return self._index.find_modules(name, 0, importer)
        package, level = statement.module or "", statement.level
        submodules = self._index.find_modules(f"{package}.{name}".lstrip("."), level, importer)
        return submodules or self._index.find_modules(package, level, importer)

    def add_reference(self, module: SourceModule, reference: Reference) -> None:
        """Add what the dotted name `reference` denotes in `module`: all of it, if that is empty."""
        if not self._is_first_visit("reference", module, reference):
            return
        # A queue, because a chain of references can be longer than the recursion limit.
        self._queue.append((module, reference))
        if len(self._queue) == 1:
            while self._queue:
                self._resolve_reference(*self._queue[0])
                self._queue.popleft()

    def _resolve_reference(self, module: SourceModule, reference: Reference) -> None:
        self.add_effects(module)
        directory = get_package_directory(module)
        if not reference or reference[0] == "__dict__":
            members = [path.stem for path in sorted(directory.glob("*.py"))] if directory else []
            for name in [*module.definitions, *members]:
                self.add_reference(module, (name,))
            return
        name, attributes = reference[0], reference[1:]
        if (
            directory
            and name != "__init__"
            and (module_path := self._index.find_submodule(directory, name))
        ):
            self.add_reference(module_path, attributes)
        for statement in module.definitions.get(name, ()):
            self._add_statement(self._index.make_label(module, name), statement, module)
        for bound_name, statement in (pair for s in module.imports for pair in split_import(s)):
            if bound_name in (name, "*"):
                self._follow_import(statement, reference, module.path)
            if bound_name == "*" and name not in module.definitions:
                self._add_statement(self._index.make_label(module, "*"), statement, module)
        if name not in module.definitions and "__getattr__" in module.definitions:
            self.add_reference(module, ())

    def _add_statement(self, label: str, statement: ast.stmt, module: SourceModule) -> None:
        if self._is_first_visit("statement", label, module, dump_syntax(statement)):
            self.add_node(label, statement, module)

    def _follow_import(
        self, statement: Import, reference: Reference, importer: Path | None
    ) -> None:
        alias = statement.names[0]
        if isinstance(statement, ast.Import):
            modules = self._index.find_modules(alias.name, 0, importer)
            target, member = -1 if alias.asname else 0, reference[1:]
        else:
            modules = self._index.find_modules(statement.module or "", statement.level, importer)
            target, member = -1, reference if alias.name == "*" else (alias.name, *reference[1:])
        for module in modules:
            self.add_effects(module)
        if modules:
            self.add_reference(modules[target], member)

    def add_node(self, label: str, node: ast.AST, module: SourceModule | None) -> None:
        """Add `node` and what it references. Without `module`, only its imports are followed."""
        self.nodes[label].append(node)
        self.modules.update([module] if module else [])
        references, importer = (
            list(dict.fromkeys(list_references(node))),
            module.path if module else None,
        )
        imports = (n for n in ast.walk(node) if isinstance(n, ast.Import | ast.ImportFrom))
        for name, statement in (pair for n in imports for pair in split_import(n)):
            for reference in _select_references(references, [name]):
                self._follow_import(statement, reference, importer)
        identifiers = list_identifiers(node)
        if identifiers & _DYNAMIC_IMPORTS:
            self._add_named_modules(node, importer)
        if module is not None:
            names = find_free_names(node)
            for reference in _select_references(references, names):
                self.add_reference(module, reference)
            if names & _REFLECTIVE_BUILTINS or identifiers & _REFLECTIVE_ATTRIBUTES:
                self.add_reference(module, ())

    def _add_named_modules(self, node: ast.AST, importer: Path | None) -> None:
        """Add each user module whose name, or whose package's name, is a string in `node`."""
        for constant in (n.value for n in ast.walk(node) if isinstance(n, ast.Constant)):
            name = constant.rstrip(".") if isinstance(constant, str) else ""
            if all(map(str.isidentifier, name.split("."))):
                for module in self._index.find_modules(name, 0, importer)[-1:]:
                    self.add_reference(module, ())


def _select_references(references: Sequence[Reference], names: Iterable[str]) -> list[Reference]:
    roots = set(names)
    return [reference for reference in references if reference[0] in roots]
