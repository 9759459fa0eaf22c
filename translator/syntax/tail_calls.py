"""Turns a function that returns calls of itself into a loop, which can end on the data.

def gcd(a, b):                  def gcd(a, b):
    if b == 0:                      while True:
        return a                        if b == 0:
    return gcd(b, a % b)                    return a
                                        a, b = b, a % b
                                        continue

The iterations are counted, so that an endless recursion still raises `RecursionError`. The limit is
an added keyword parameter, since conversions are cached and Python's limit may change.
"""

from __future__ import annotations

import ast
import copy
from types import CodeType

LIMIT = "_ts_limit"

_LOOP = f"""
_ts_depth = 0
while True:
    _ts_depth += 1
    if _ts_depth > {LIMIT}:
        raise RecursionError("the recursion is deeper than the recursion limit")
    return
"""


def looping(function: ast.AST, code: CodeType) -> ast.FunctionDef | None:
    """The loop variant of a tail-recursive function.

    None if it has no tail call of itself, or if a closure could keep the variables of one call.
    """
    if not isinstance(function, ast.FunctionDef) or code.co_cellvars:
        return None
    if function.args.vararg or function.args.kwarg or function.name in code.co_varnames:
        return None
    function = copy.deepcopy(function)
    jumping = _Jumping(function)
    body = jumping.block(function.body)
    if not jumping.has_jumps:
        return None
    function.body = ast.parse(_LOOP).body
    for node in (each for statement in function.body for each in ast.walk(statement)):
        ast.copy_location(node, function)
    loop = function.body[-1]
    assert isinstance(loop, ast.While)
    loop.body[-1:-1] = body
    function.args.kwonlyargs.append(ast.copy_location(ast.arg(LIMIT), function))
    function.args.kw_defaults.append(None)
    return function


class _Jumping:
    """Replaces tail calls by assignments to the parameters and a `continue`."""

    def __init__(self, function: ast.FunctionDef) -> None:
        self._name, parameters = function.name, function.args
        self._positional = [each.arg for each in (*parameters.posonlyargs, *parameters.args)]
        self._all = [*self._positional, *(each.arg for each in parameters.kwonlyargs)]
        self.has_jumps = False

    def block(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        """Rewrite a block, entering only `if`: in a loop or `try`, `continue` would misbehave."""
        return [each for statement in statements for each in self._statement(statement)]

    def _statement(self, node: ast.stmt) -> list[ast.stmt]:
        if isinstance(node, ast.Return) and isinstance(choice := node.value, ast.IfExp):
            sides = (ast.copy_location(ast.Return(x), x) for x in (choice.body, choice.orelse))
            node = ast.copy_location(ast.If(choice.test, [next(sides)], [next(sides)]), node)
        if isinstance(node, ast.If):
            node.body, node.orelse = self.block(node.body), self.block(node.orelse)
        elif isinstance(node, ast.Return) and isinstance(node.value, ast.Call):
            return self._jump(node.value) or [node]
        return [node]

    def _jump(self, call: ast.Call) -> list[ast.stmt] | None:
        names = [*self._positional[: len(call.args)], *(str(each.arg) for each in call.keywords)]
        values = [*call.args, *(each.value for each in call.keywords)]
        if (
            getattr(call.func, "id", None) != self._name
            or sorted(names) != sorted(self._all)
            or len(values) != len(names)
            or any(isinstance(each, ast.Starred) for each in values)
        ):
            return None
        self.has_jumps = True
        targets = ast.Tuple([ast.Name(name, ast.Store()) for name in names], ast.Store())
        steps = ast.Assign([targets], ast.Tuple(values, ast.Load())), ast.Continue()
        return [ast.fix_missing_locations(ast.copy_location(each, call)) for each in steps]
