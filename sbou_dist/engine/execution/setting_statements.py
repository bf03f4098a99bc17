"""The top-level statements of user modules that configure a library, for replay on workers.

Examples are `mpmath.mp.dps = 50` and `torch.set_default_dtype(torch.float64)`. Other calls are
never replayed, because they may write files or start a run.
"""

import ast
import linecache
import pickle
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import cloudpickle

from sbou_dist.engine.user_modules import is_user_module

_SETTER = re.compile(
    r"(^|\.)(set_\w+|seterr\w*|set(locale|recursionlimit)|(enable|disable|use)(_\w+)?"
    r"|config\.(update|set))$"
)
# Thread counts stay at one. Credentials, standard streams and import paths belong to one machine.
_EXCLUDED = re.compile(r"thread|AWS_|^(sys\.(std|path|argv|modules)|dask\.|sbou_dist\.)", re.I)


@dataclass(frozen=True)
class SettingStatement:
    """A statement, the imports that it needs, and the pickled values of its other names."""

    source: str
    imports: str
    pickled_values: bytes

    def execute(self) -> None:
        exec(f"{self.imports}\n{self.source}", pickle.loads(self.pickled_values))


def _get_root_name(node: ast.expr) -> str | None:
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return node.id if isinstance(node, ast.Name) else None


def _get_setting_target(node: ast.stmt) -> ast.expr | None:
    match node:
        case ast.Expr(ast.Call(function)) if _SETTER.search(ast.unparse(function)):
            return function
        case ast.Assign([ast.Attribute() | ast.Subscript() as target]):
            return target
    return None


def _list_imports(tree: ast.Module) -> Iterator[tuple[str, str, str]]:
    """Yield the bound name, the module's name and the statement of each top-level import."""
    for node in tree.body:
        if isinstance(node, ast.Import):
            for alias in node.names:
                name = alias.asname or alias.name.partition(".")[0]
                yield name, alias.name, f"import {ast.unparse(alias)}"
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            for alias in node.names:
                statement = f"from {node.module} import {ast.unparse(alias)}"
                yield alias.asname or alias.name, node.module, statement


def _scan_module(namespace: dict[str, Any], visited: set[str]) -> Iterator[SettingStatement]:
    file = str(namespace.get("__file__"))
    if file in visited:
        return
    visited.add(file)
    try:
        tree = ast.parse("".join(linecache.getlines(file)))
    except SyntaxError:
        return
    imports: dict[str, str] = {}
    for name, module, statement in _list_imports(tree):
        if not is_user_module(module):
            imports[name] = f"{imports.get(name, '')}{statement}\n"
        elif module in sys.modules:  # a user module may be imported only for its settings
            yield from _scan_module(vars(sys.modules[module]), visited)
    for node in tree.body:
        target = _get_setting_target(node)
        if (
            target
            and _get_root_name(target) in imports
            and not _EXCLUDED.search(ast.unparse(target))
        ):
            names = sorted({item.id for item in ast.walk(node) if isinstance(item, ast.Name)})
            values = {n: namespace[n] for n in names if n in namespace and n not in imports}
            with suppress(pickle.PicklingError, TypeError):  # such a value cannot reach a worker
                statements = "".join(imports.get(name, "") for name in names)
                yield SettingStatement(ast.unparse(node), statements, cloudpickle.dumps(values))


def find_setting_statements(namespaces: Sequence[dict[str, Any]]) -> list[SettingStatement]:
    """Return the statements of the modules with `namespaces`, each after those of its imports."""
    visited: set[str] = set()
    return [item for namespace in namespaces for item in _scan_module(namespace, visited)]
