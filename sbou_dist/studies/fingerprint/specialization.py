"""Partial evaluation of a study function for one estimator, which removes the others' code.

Only dispatch that is decidable from the syntax is removed. Any other code stays in the tree.
"""

import ast
import copy
from collections import Counter
from collections.abc import Callable

from sbou_dist.cube.components import ESTIMATOR
from sbou_dist.studies.fingerprint.syntax import FunctionNode, find_free_names

type TableLookup = Callable[[str], ast.Dict | None]
"""Returns the dict display that is the only value of a global variable, if there is one."""


def _is_estimator(node: ast.AST) -> bool:
    return isinstance(node, ast.Name) and node.id == ESTIMATOR


def _is_inert(node: ast.AST) -> bool:
    """Return whether evaluating `node` has no effect, such as a draw from the generator."""
    return isinstance(node, ast.Name | ast.Attribute | ast.Lambda | ast.Constant)


class _Specializer(ast.NodeTransformer):
    def __init__(self, estimator: str, find_table: TableLookup) -> None:
        self._estimator, self._find_table = estimator, find_table

    def _evaluate_test(self, test: ast.expr) -> bool | None:
        match test:
            case ast.Compare(left, [ast.Eq() | ast.NotEq() as op], [ast.Constant(value)]):
                values, is_negated = [value], isinstance(op, ast.NotEq)
            case ast.Compare(
                left,
                [ast.In() | ast.NotIn() as op],
                [ast.Tuple(items) | ast.List(items) | ast.Set(items)],
            ) if all(isinstance(item, ast.Constant) for item in items):
                values, is_negated = list(map(ast.literal_eval, items)), isinstance(op, ast.NotIn)
            case _:
                return None
        return (self._estimator in values) != is_negated if _is_estimator(left) else None

    def _evaluate_pattern(self, pattern: ast.pattern) -> bool | None:
        match pattern:
            case ast.MatchValue(ast.Constant(value)):
                return value == self._estimator
            case ast.MatchOr(patterns):
                results = list(map(self._evaluate_pattern, patterns))
                return None if None in results else any(results)
            case ast.MatchAs(pattern=None, name=None):
                return True
        return None

    def _visit_block(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        block = ast.Module(statements, [])
        self.generic_visit(block)
        return block.body

    def generic_visit(self, node: ast.AST) -> ast.AST:
        has_block = isinstance(body := getattr(node, "body", None), list) and bool(body)
        super().generic_visit(node)
        if has_block and isinstance(body, list):
            ends = [i for i, item in enumerate(body) if isinstance(item, ast.Return | ast.Raise)]
            del body[ends[0] + 1 if ends else len(body) :]
            if not body and not isinstance(node, ast.Module):
                body.append(ast.Pass())
        return node

    def visit_If(self, node: ast.If) -> ast.AST | list[ast.stmt]:
        if (is_true := self._evaluate_test(node.test)) is None:
            return self.generic_visit(node)
        return self._visit_block(node.body if is_true else node.orelse)

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        if (is_true := self._evaluate_test(node.test)) is None:
            return self.generic_visit(node)
        return self.visit(node.body if is_true else node.orelse)

    def visit_Match(self, node: ast.Match) -> ast.AST | list[ast.stmt]:
        results = [None if c.guard else self._evaluate_pattern(c.pattern) for c in node.cases]
        if not _is_estimator(node.subject) or None in results:
            return self.generic_visit(node)
        return self._visit_block(node.cases[results.index(True)].body) if any(results) else []

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        if not _is_estimator(node.slice) or not isinstance(node.ctx, ast.Load):
            return self.generic_visit(node)
        table = None
        match node.value:
            case ast.Call(ast.Name("globals"), []) if self._estimator.isidentifier():
                return ast.Name(self._estimator)
            case ast.Dict(values=values) if all(map(_is_inert, values)):
                table = node.value
            case ast.Name(name):
                table = self._find_table(name)
        if table is not None and all(isinstance(key, ast.Constant) for key in table.keys):
            keys = [key.value for key in table.keys if isinstance(key, ast.Constant)]
            if value := dict(zip(keys, table.values, strict=True)).get(self._estimator):
                return copy.deepcopy(value)
        return self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        match node:
            case ast.Call(ast.Name("getattr"), [target, name]):
                if _is_estimator(name) and self._estimator.isidentifier():
                    return ast.Attribute(self.visit(target), self._estimator)
        return self.generic_visit(node)


def _extract_local_tables(function: FunctionNode) -> dict[str, ast.Dict]:
    """Remove and return each `table = {...}` that is used only as `table[estimator]`."""
    nodes, tables = list(ast.walk(function)), {}
    counts = Counter(node.id for node in nodes if isinstance(node, ast.Name))
    lookups = (n.value for n in nodes if isinstance(n, ast.Subscript) and _is_estimator(n.slice))
    counts.subtract(node.id for node in lookups if isinstance(node, ast.Name))
    body = function.body if isinstance(function.body, list) else []
    for statement in list(body):
        match statement:
            case ast.Assign([ast.Name(name)], ast.Dict(keys, values) as table):
                is_literal = all(isinstance(key, ast.Constant) for key in keys)
                if counts[name] == 1 and is_literal and all(map(_is_inert, values)):
                    tables[name] = table
                    body.remove(statement)
    return tables


def specialize_function(
    function: FunctionNode, estimator: str, find_table: TableLookup
) -> FunctionNode:
    """Return `function` without the branches and table entries of other estimators."""
    nodes = list(ast.walk(function))
    bound = [node.arg for node in nodes if isinstance(node, ast.arg)]
    bound += [n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)]
    parameters = [parameter.arg for parameter in (*function.args.args, *function.args.kwonlyargs)]
    if ESTIMATOR not in parameters or bound.count(ESTIMATOR) > 1:
        return function
    result = copy.deepcopy(function)
    local_tables = _extract_local_tables(result)

    def find_visible_table(name: str) -> ast.Dict | None:
        if name in bound:
            return local_tables.get(name)
        table = find_table(name)
        # In the function, a local variable would shadow a global that the table refers to.
        is_shadowed = table is not None and not find_free_names(table).isdisjoint(bound)
        return None if is_shadowed else table

    _Specializer(estimator, find_visible_table).generic_visit(result)
    return ast.fix_missing_locations(result)
