"""Tells the tracer which handlers, `finally` blocks and context managers are in force.

try:                    guard = _ts.Finally()
    body                try:
except Error:               with guard.body():
    handler                     try:
finally:                            with _ts.catching(lambda: (Error,)):
    cleanup                             body
                                except _ts.SIGNALS:
                                    raise
                                except Error:
                                    handler
                        finally:
                            with guard.cleanup():
                                cleanup
"""

from __future__ import annotations

import gast

from tostatic.translator.syntax.rewriting import Pass
from tostatic.translator.syntax.tree import Node, clone, temporary, tuple_of

_CATCHING = """
try:
    with _ts.catching(lambda: TYPES):
        BODY
except _ts.SIGNALS:
    raise
"""
_FINALLY = """
GUARD = _ts.Finally()
try:
    with GUARD.body():
        BODY
finally:
    with GUARD.cleanup():
        CLEANUP
"""


class Exceptions(Pass):
    instruments = True

    def visit_withitem(self, node: Node) -> Node:
        self.generic_visit(node)
        manager = node.context_expr
        node.context_expr = self.quote("_ts.context(MANAGER)", MANAGER=manager, at=manager)
        return node

    def visit_Try(self, node: Node) -> list[Node]:
        self.generic_visit(node)
        body: list[Node] = node.body
        if node.handlers:
            types = tuple_of([x for handler in node.handlers for x in self._types(handler)], node)
            body = self.statements(_CATCHING, TYPES=types, BODY=body, at=node)
            body[0].handlers += node.handlers
            body[0].orelse = node.orelse
        if node.finalbody:
            guard = temporary(self.unit.fresh("guard"), node)
            body = self.statements(
                _FINALLY, GUARD=guard, BODY=body, CLEANUP=node.finalbody, at=node
            )
        return body

    def _types(self, handler: Node) -> list[Node]:
        if handler.type is None:
            return [self.quote("_ts.builtins.BaseException", at=handler)]
        types = clone(handler.type)
        return list(types.elts) if isinstance(types, gast.Tuple) else [types]
