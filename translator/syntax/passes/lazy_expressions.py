"""Operands that may not run become functions: `a and b` is `_ts.convert_and(a, lambda: b)`.

This covers `and`, `or`, `not`, conditional expressions and `assert`. An operand that holds a `:=`
becomes a def above its statement, since a lambda would bind the name for itself.
"""

from __future__ import annotations

import gast

from tostatic.translator.syntax.base_pass import Pass, Unit
from tostatic.translator.syntax.scopes import has_yield, walrus_targets
from tostatic.translator.syntax.tree import (
    Node,
    lambda_of,
    marked,
    place,
    temporary,
    variable,
)


class LazyExpressions(Pass):
    """Wraps conditionally evaluated operands in functions."""

    def __init__(self, unit: Unit) -> None:
        super().__init__(unit)
        self._hoisted: list[Node] = []

    def visit(self, node: Node) -> Node:
        if not isinstance(node, gast.stmt):
            return super().visit(node)
        enclosing, self._hoisted = self._hoisted, []
        result = super().visit(node)
        hoisted, self._hoisted = self._hoisted, enclosing
        return [*hoisted, result] if hoisted else result

    def visit_UnaryOp(self, node: Node) -> Node:
        self.generic_visit(node)
        if not isinstance(node.op, gast.Not):
            return node
        return self.quote("_ts.convert_not(OPERAND)", OPERAND=node.operand, at=node)

    def visit_BoolOp(self, node: Node) -> Node:
        first, *others = node.values
        if not self._can_defer(others):
            return self._native_operation(self.generic_visit(node))
        is_and = isinstance(node.op, gast.And)
        if marked(node, "truth_only"):
            name = "convert_all" if is_and else "convert_any"
        else:
            name = "convert_and" if is_and else "convert_or"
        return self._call(name, first, others, node)

    def visit_IfExp(self, node: Node) -> Node:
        if self._can_defer([node.body, node.orelse]):
            return self._call("convert_if", node.test, [node.body, node.orelse], node)
        node.test = self._python_test(node.test)
        return self.generic_visit(node)

    def visit_Assert(self, node: Node) -> Node:
        message = [node.msg] if node.msg else []
        if self._can_defer(message):
            return place(gast.Expr(self._call("convert_assert", node.test, message, node)), node)
        node.test = self._python_test(node.test)
        return self.generic_visit(node)

    def _can_defer(self, operands: list[Node]) -> bool:
        if self.in_class_body or has_yield(operands):
            return False  # a closure does not see the variables of a class
        return isinstance(self.scopes[-1], gast.FunctionDef) or not walrus_targets(operands)

    def _call(self, name: str, first: Node, operands: list[Node], node: Node) -> Node:
        arguments = [self.visit(first), *map(self._defer, operands)]
        call = self.quote(f"_ts.{name}(ARGUMENTS)", ARGUMENTS=arguments, at=node)
        return self.with_live(call, getattr(node, "live", ()))

    def _defer(self, operand: Node) -> Node:
        assigned = walrus_targets([operand])
        if not assigned:
            return self.visit(lambda_of(operand))
        name = self.unit.fresh("operand")
        definition = self.define(name, [place(gast.Return(operand), operand)], assigned, operand)
        definition = self.visit(definition)
        self._hoisted.append(definition)
        return temporary(name, operand)

    def _python_test(self, test: Node) -> Node:
        return self.quote("_ts.python_test(TEST)", TEST=test, at=test)

    def _native_operation(self, node: Node) -> Node:
        """An `and` or `or` that stays Python's own, with each test sent through `python_test`."""
        if marked(node, "truth_only"):
            node.values = [self._python_test(operand) for operand in node.values]
            return node
        if self.in_class_body:
            return node  # a temporary would become an attribute of the class
        if isinstance(node.op, gast.And):
            text = "REST if _ts.python_test(HELD := FIRST) else HELD"
        else:
            text = "HELD if _ts.python_test(HELD := FIRST) else REST"
        *others, result = node.values
        for operand in reversed(others):
            held = variable(self.unit.fresh("held"), operand)
            result = self.quote(text, HELD=held, FIRST=operand, REST=result, at=operand)
        return result
