"""`[a, *b]` becomes `_ts.new([a, *_ts.iterate(b)])`.

The tracer learns which containers the function made itself, and sees each iteration that `*`, `**`
and `yield from` imply.
"""

from __future__ import annotations

import gast

from tostatic.translator.syntax.rewriting import Pass
from tostatic.translator.syntax.tree import Node, prepend, temporary


class Displays(Pass):
    instruments = True

    def visit_List(self, node: Node) -> Node:
        self.generic_visit(node)
        return self._wrap("new", node) if isinstance(node.ctx, gast.Load) else node

    def visit_Set(self, node: Node) -> Node:
        return self._wrap("new", self.generic_visit(node))

    def visit_Dict(self, node: Node) -> Node:
        self.generic_visit(node)
        for position, key in enumerate(node.keys):
            if key is None:
                node.values[position] = self._wrap("mapping", node.values[position])
        return self._wrap("new", node)

    def visit_Call(self, node: Node) -> Node:
        """`zip(*items)` is given the items whole, since it can do without their number."""
        callees = getattr(node.func, "args", ()) if isinstance(node.func, gast.Call) else ()
        is_zip = [getattr(callee, "id", None) for callee in callees] == ["zip"]
        if is_zip and [type(argument) for argument in node.args] == [gast.Starred]:
            node.args = [node.func, node.args[0].value]
            node.func = self.quote("_ts.call_starred", at=node)
        return self.generic_visit(node)

    def visit_Starred(self, node: Node) -> Node:
        self.generic_visit(node)
        node.value = self._wrap("iterate", node.value)
        return node

    visit_YieldFrom = visit_Starred

    def visit_keyword(self, node: Node) -> Node:
        self.generic_visit(node)
        if node.arg is None:
            node.value = self._wrap("mapping", node.value)
        return node

    def visit_FunctionDef(self, node: Node) -> Node:
        self.generic_visit(node)
        if node.args.kwarg is None:
            return node
        new = self._wrap("new", temporary(node.args.kwarg.id, node))
        if isinstance(node, gast.Lambda):
            node.body = self.quote("(NEW, BODY)[1]", NEW=new, BODY=node.body, at=node.body)
        else:
            prepend(node, self.statements("NEW", NEW=new, at=node))
        return node

    visit_Lambda = visit_FunctionDef

    def _wrap(self, operator: str, value: Node) -> Node:
        return self.quote(f"_ts.{operator}(VALUE)", VALUE=value, at=value)
