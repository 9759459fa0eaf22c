"""Marks expressions by how their value is used, while the tree still shows it."""

from __future__ import annotations

import gast

from tostatic.translator.syntax.base_pass import Pass
from tostatic.translator.syntax.tree import Node, appended_to, mark

_CONSUMING_BUILTINS = frozenset("all any dict frozenset list max min set sorted sum tuple".split())
_CONSUMING_METHODS = frozenset("extend fromiter fsum join prod".split())


def mark_truth_only(test: Node) -> Node:
    """Mark the `and` and `or` of a test, whose values need not be kept, and return the test."""
    if isinstance(test, gast.BoolOp):
        mark(test, "truth_only")
        for operand in test.values:
            mark_truth_only(operand)
    return test


class Usage(Pass):
    """Sets the marks that record how an expression's value is used."""

    def run(self) -> None:
        nodes = list(gast.walk(self.unit.root))
        consumers = _CONSUMING_BUILTINS - self.unit.free
        for node in nodes:
            if isinstance(node, gast.Name) and not isinstance(node.ctx, gast.Load):
                consumers -= {node.id}
            elif isinstance(node, gast.FunctionDef):
                consumers -= {node.name}
        for node in nodes:
            if isinstance(node, (gast.If, gast.While, gast.Assert, gast.IfExp)):
                mark_truth_only(node.test)
            elif isinstance(node, gast.UnaryOp) and isinstance(node.op, gast.Not):
                mark_truth_only(node.operand)
            elif isinstance(node, gast.comprehension):
                for test in node.ifs:
                    mark_truth_only(test)
            elif isinstance(node, gast.Starred):
                mark(node.value, "immediate")
            elif isinstance(node, gast.Call) and node.args:
                if receiver := appended_to(node.func):
                    mark(receiver, "receiver")
                is_builtin = getattr(node.func, "id", None) in consumers
                if is_builtin or getattr(node.func, "attr", None) in _CONSUMING_METHODS:
                    mark(node.args[0], "immediate")
