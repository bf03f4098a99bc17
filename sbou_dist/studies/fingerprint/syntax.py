"""Queries on syntax trees. Stores record hashes of `dump_syntax`, so its output must not change."""

import ast
import hashlib
import symtable
from collections.abc import Iterable, Iterator
from typing import Any

type FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

SCOPE_NODES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)
_MUTATING_METHODS = {
    *("add", "append", "appendleft", "clear", "discard", "extend", "fill", "insert", "pop"),
    *("popitem", "remove", "setdefault", "sort", "update"),
}
_CLOCKS = {"time", "monotonic", "perf_counter", "process_time", "thread_time", "now", "timeit"} | {
    "default_timer",
    "timer",
}
_SEEDING_CALLS = {"default_rng", "RandomState", "Random", "seed", "PCG64", "MT19937", "Philox"}


def hash_text(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]


def dump_syntax(node: Any) -> str:
    """Serialize like `ast.dump`, but without docstrings and equally in every Python version."""
    if isinstance(node, list):
        return f"[{','.join(filter(None, map(dump_syntax, node)))}]"
    if not isinstance(node, ast.AST):
        return ascii(node)
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
        return ""
    # A field that a newer Python adds must not affect the hash while it has its default value.
    fields = (
        f"{name}={dump_syntax(item)}"
        for name, item in sorted(ast.iter_fields(node))
        if item not in (None, []) and name != "is_lazy"
    )
    return f"{type(node).__name__}({','.join(fields)})"


def find_free_names(node: ast.AST) -> set[str]:
    """Return the names that `node` looks up in enclosing scopes."""
    try:
        tables = [symtable.symtable(ast.unparse(node), "<fingerprint>", "exec")]
    except SyntaxError:  # `nonlocal` outside its enclosing function
        return {child.id for child in ast.walk(node) if isinstance(child, ast.Name)}
    names = set()
    for table in tables:
        tables += table.get_children()
        # A class body falls back to the global of the same name, as in `scale = scale`.
        is_class = table.get_type() is symtable.SymbolTableType.CLASS
        symbols = (s for s in table.get_symbols() if s.is_global() or is_class)
        names |= {s.get_name() for s in symbols if s.is_referenced() or s.is_declared_global()}
    return names


def walk_scope(node: ast.AST) -> Iterator[ast.AST]:
    """Yield `node` and its descendants, except those inside functions and classes."""
    yield node
    if not isinstance(node, SCOPE_NODES):
        for child in ast.iter_child_nodes(node):
            yield from walk_scope(child)


def get_root_name(node: ast.AST) -> str | None:
    """Return "a" for an expression such as `a.b[0].c()`."""
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Call):
        node = node.func if isinstance(node, ast.Call) else node.value
    return node.id if isinstance(node, ast.Name) else None


def list_identifiers(node: ast.AST) -> set[str]:
    """Return the names of all variables, attributes and imports in `node`."""
    fields = {ast.Name: "id", ast.Attribute: "attr", ast.alias: "name", ast.FunctionDef: "name"}
    return {getattr(n, fields[type(n)]) for n in ast.walk(node) if type(n) in fields}


def find_mutated_names(node: ast.AST) -> set[str]:
    """Return the outer variables that `node` visibly rebinds or modifies in place."""
    names: set[str | None] = set()
    for child in ast.walk(node):
        match child:
            case ast.Global() | ast.Nonlocal():
                names.update(child.names)
            case (
                ast.Attribute(ctx=ast.Store() | ast.Del())
                | ast.Subscript(ctx=ast.Store() | ast.Del())
            ):
                names.add(get_root_name(child))
            case ast.Call(func=ast.Attribute(attr=method)) if method in _MUTATING_METHODS:
                names.add(get_root_name(child))
    return set(filter(None, names))


def find_returned_keys(node: ast.AST) -> set[str]:
    """Return the keys of the dicts that the functions in `node` build and return.

    A key that is not a string literal is represented by the hash of its expression.
    """
    values = [
        n.value if isinstance(n, ast.Return) else n.body
        for n in ast.walk(node)
        if isinstance(n, ast.Return | ast.Lambda)
    ]
    values = [operand for value in values for operand in _list_dict_operands(value)]
    return_names = {value.id for value in values if isinstance(value, ast.Name)}
    keys: list[ast.expr | None] = []
    for child in ast.walk(node):
        match child:
            case (
                ast.Assign(targets=[ast.Name(name), *_])
                | ast.AugAssign(target=ast.Name(name))
                | ast.AnnAssign(target=ast.Name(name))
            ) if name in return_names:
                values += _list_dict_operands(child.value)
            case ast.Subscript(value=ast.Name(name), ctx=ast.Store()) if name in return_names:
                if any(
                    isinstance(n, ast.Constant) and type(n.value) is str
                    for n in ast.walk(child.slice)
                ):
                    keys.append(child.slice)
            case ast.Call(func=ast.Attribute(ast.Name(name), "update")) if name in return_names:
                values += [ast.Call(ast.Name("dict"), [], child.keywords), *child.args]
    for value in values:
        match value:
            case ast.Dict():
                keys += value.keys
            case ast.DictComp():
                keys.append(ast.Tuple([value.key, *(item.iter for item in value.generators)]))
            case ast.Call(func=ast.Name("dict" | "frozendict")):
                keys += [ast.Constant(keyword.arg) for keyword in value.keywords if keyword.arg]
    return {
        str(key.value) if isinstance(key, ast.Constant) else f"<{hash_text(dump_syntax(key))}>"
        for key in filter(None, keys)
    }


def _list_dict_operands(value: ast.expr | None) -> list[ast.expr]:
    """Return the expressions whose items can end up in `value`, as in `{**a} | (b if c else d)`."""
    match value:
        case None:
            return []
        case ast.BinOp(left, ast.BitOr(), right) | ast.IfExp(body=left, orelse=right):
            return _list_dict_operands(left) + _list_dict_operands(right)
        case ast.Dict(keys, items):
            unpacked = [item for key, item in zip(keys, items, strict=True) if key is None]
            return [value, *(operand for item in unpacked for operand in _list_dict_operands(item))]
    return [value]


def _get_callee_name(call: ast.Call) -> str:
    return getattr(call.func, "attr", getattr(call.func, "id", ""))


def _list_calls(nodes: Iterable[ast.AST]) -> list[ast.Call]:
    return [child for node in nodes for child in ast.walk(node) if isinstance(child, ast.Call)]


def has_clock_call(nodes: Iterable[ast.AST]) -> bool:
    return any(_get_callee_name(call).removesuffix("_ns") in _CLOCKS for call in _list_calls(nodes))


def find_generator_call(nodes: Iterable[ast.AST], has_seed: bool) -> str:
    """Return the text of a call such as "default_rng(1)", with or without a seed, or ""."""
    for call in _list_calls(nodes):
        seeds = [k.value for k in call.keywords if k.arg in ("seed", "random_state")]
        is_constructor = _get_callee_name(call) in _SEEDING_CALLS
        seeds += call.args if is_constructor else []
        is_seeded = any(ast.unparse(seed) != "None" for seed in seeds)
        if is_seeded if has_seed else is_constructor and not is_seeded:
            return ast.unparse(call)
    return ""


def ignores_first_argument(function: FunctionNode) -> bool:
    """Return whether `function` never reads its first argument, or overwrites it first."""
    parameters = [*function.args.posonlyargs, *function.args.args]
    if not parameters:
        return False
    body = function.body if isinstance(function.body, list) else [function.body]
    for statement in body:
        names = (n for n in ast.walk(statement) if isinstance(n, ast.Name))
        contexts = {type(name.ctx) for name in names if name.id == parameters[0].arg}
        if contexts:
            return ast.Load not in contexts
    return True
