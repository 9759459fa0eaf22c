"""`a < f() <= c` becomes `a < (middle := f()) and middle <= c`.

Operands still run at most once, from left to right.
"""

from __future__ import annotations

import gast

from tostatic.translator.syntax.base_pass import Pass
from tostatic.translator.syntax.scopes import has_yield, walrus_targets
from tostatic.translator.syntax.tree import (
    Node,
    clone,
    conjunction,
    lambda_of,
    mark,
    place,
    variable,
)


class ChainedComparisons(Pass):
    """Splits chained comparisons into pairs joined by `and`."""

    _in_comprehension = False

    def visit_ListComp(self, node: Node) -> Node:
        # The first iterable belongs to the enclosing scope, but may not hold a `:=` either.
        enclosing, self._in_comprehension = self._in_comprehension, True
        self.generic_visit(node)
        self._in_comprehension = enclosing
        return node

    visit_SetComp = visit_DictComp = visit_GeneratorExp = visit_ListComp

    def visit_Compare(self, node: Node) -> Node:
        self.generic_visit(node)
        if len(node.ops) == 1 or self.in_class_body:
            return node
        in_statement = isinstance(self.scopes[-1], gast.FunctionDef) and not self._in_comprehension
        use_walrus = in_statement or has_yield([node]) or bool(walrus_targets([node]))
        return self._chain(node.left, node.ops, node.comparators, use_walrus, node)

    def _chain(
        self, left: Node, operators: list[Node], operands: list[Node], use_walrus: bool, at: Node
    ) -> Node:
        """The conjunction of pairs. A middle operand is kept by `:=`, or else by a lambda."""

        def compare(first: Node, second: Node) -> Node:
            return place(gast.Compare(first, operators[:1], [second]), at)

        def link(first: Node, second: Node, again: Node) -> Node:
            rest = self._chain(clone(again), operators[1:], operands[1:], use_walrus, at)
            others = rest.values if isinstance(rest, gast.BoolOp) else [rest]
            return conjunction([compare(first, second), *others], at)

        right = operands[0]
        if len(operators) == 1:
            return compare(left, right)
        if isinstance(right, (gast.Name, gast.Constant)):
            return link(left, right, right)
        middle = variable(self.unit.fresh("middle"), right)
        if use_walrus:
            stored = self.quote("(NAME := VALUE)", NAME=middle, VALUE=right, at=right)
            return link(left, stored, middle)
        first = variable(self.unit.fresh("left"), left)
        function = lambda_of(link(first, middle, middle), [first.id, middle.id])
        return mark(place(gast.Call(function, [left, right], []), at), "final")
