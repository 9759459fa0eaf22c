"""Builders for gast nodes, and the marks that passes leave on them."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import gast

Node: TypeAlias = Any  # gast builds its classes at import time, so they have no static types

Mark: TypeAlias = Literal[
    "final",  # added by a pass, and not to be rewritten (its children may be)
    "generated",  # a def, lambda or declaration that the user did not write
    "immediate",  # a generator expression that is used up where it stands
    "maybe_unbound",  # a use of a local variable that may have no value
    "native",  # a statement that stays Python control flow
    "receiver",  # the object of `.append(...)` or `.extend(...)`
    "returns",  # an `if` whose branches end the function
    "truth_only",  # an `and` or `or` whose result is only tested
]


def mark(node: Node, label: Mark) -> Node:
    setattr(node, label, True)
    return node


def marked(node: Node, label: Mark) -> bool:
    return label in node.__dict__


def place(node: Node, at: Node) -> Node:
    """Gives `node` the first line of `at`: CPython reports a method call on its last line."""
    node.lineno = node.end_lineno = at.lineno
    node.col_offset = at.col_offset
    node.end_col_offset = at.end_col_offset if at.end_lineno == at.lineno else at.col_offset
    return node


def clone(node: Node) -> Node:
    if isinstance(node, list):
        return [clone(item) for item in node]
    if not isinstance(node, ast.AST):
        return node
    copy = type(node)()
    copy.__dict__.update(node.__dict__)
    for field, value in ast.iter_fields(node):
        setattr(copy, field, clone(value))
    return copy


def variable(name: str, at: Node) -> Node:
    return place(gast.Name(name, gast.Load(), None, None), at)


def temporary(name: str, at: Node) -> Node:
    """A variable that conversion has added, whose reads need no instrumentation."""
    return mark(variable(name, at), "final")


def constant(value: object, at: Node) -> Node:
    return place(gast.Constant(value, None), at)


def tuple_of(items: Sequence[Node], at: Node) -> Node:
    return place(gast.Tuple(list(items), gast.Load()), at)


def conjunction(tests: Sequence[Node], at: Node) -> Node:
    if not tests:
        return constant(True, at)
    return tests[0] if len(tests) == 1 else place(gast.BoolOp(gast.And(), list(tests)), at)


def disjunction(tests: Sequence[Node], at: Node) -> Node:
    return tests[0] if len(tests) == 1 else place(gast.BoolOp(gast.Or(), list(tests)), at)


def signature(names: Sequence[str], at: Node) -> Node:
    parameters = [place(gast.Name(name, gast.Param(), None, None), at) for name in names]
    return gast.arguments(parameters, [], None, [], [], None, [])


def lambda_of(body: Node, parameters: Sequence[str] = ()) -> Node:
    return mark(place(gast.Lambda(signature(parameters, body), body), body), "generated")


def parameters_of(function: Node) -> list[Node]:
    arguments = function.args
    starred = [item for item in (arguments.vararg, arguments.kwarg) if item is not None]
    return [*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs, *starred]


def prepend(scope: Node, statements: Sequence[Node]) -> None:
    """Inserts at the start of a def or class, below its docstring and declarations."""
    start = 0
    for statement in scope.body:
        is_text = isinstance(statement, gast.Expr) and isinstance(statement.value, gast.Constant)
        if not is_text and not isinstance(statement, (gast.Global, gast.Nonlocal)):
            break
        start += 1
    scope.body[start:start] = statements


def appended_to(node: Node) -> Node | None:
    """The receiver, if `node` is the callee of `receiver.append(...)` or `.extend(...)`."""
    if isinstance(node, gast.Attribute) and node.attr in ("append", "extend"):
        return node.value
    return None
