"""The blocks of a `try` become functions, since an exception at run time is a branch.

try:                    def attempt():
    body                    body
except Error:           def on_error(error):
    handler                 try:
finally:                        raise error
    cleanup                 except Error:
                                handler
                        def cleanup():
                            cleanup
                        with _ts.convert_finally(cleanup):
                            _ts.convert_try(attempt, lambda: (Error,), on_error)
"""

from __future__ import annotations

import gast

from tostatic.translator.syntax.base_pass import Pass
from tostatic.translator.syntax.flow import escaping_jumps
from tostatic.translator.syntax.scopes import bound_names, has_yield, walk_scope
from tostatic.translator.syntax.tree import (
    Node,
    clone,
    constant,
    lambda_of,
    marked,
    place,
    temporary,
    tuple_of,
    variable,
)


class Suppressions(Pass):
    """`with suppress(Error): body` gets a `try` inside, which can catch at run time."""

    def visit_With(self, node: Node) -> list[Node]:
        self.generic_visit(node)
        item = node.items[-1]
        callee = getattr(item.context_expr, "func", None)
        is_named = getattr(callee, "attr", getattr(callee, "id", None)) == "suppress"
        if not is_named or len(node.items) > 1 or self.in_class_body:
            return [node]
        name = self.unit.fresh("manager")
        names = {"MANAGER": variable(name, node), "VALUE": item.context_expr, "BODY": node.body}
        text = "try:\n BODY\nexcept _ts.suppressed(MANAGER):\n pass"
        node.body, item.context_expr = self.statements(text, at=node, **names), variable(name, node)
        return [*self.statements("MANAGER = VALUE", at=node, **names), node]


class Tries(Pass):
    """Turns `try` statements into calls of `convert_try` and `convert_finally`."""

    def visit_Try(self, node: Node) -> list[Node]:
        if self.in_class_body or hasattr(node, "dispatches"):
            return [self.generic_visit(node)]
        cleanup = node.finalbody
        if cleanup and not (has_yield(cleanup) or escaping_jumps(cleanup)):
            node.finalbody = []
            name = self.unit.fresh("cleanup")
            text = "with _ts.convert_finally(CLEANUP):\n BODY"
            body = [node] if node.handlers else node.body
            guarded = self.statements(text, CLEANUP=temporary(name, node), BODY=body, at=node)
            guarded[0].items[0].is_ours = True
            statements = [self.define(name, cleanup, bound_names(cleanup), node), *guarded]
        elif marked(node, "native"):
            return [self.generic_visit(node)]
        else:
            statements = self._with_handlers(node)
        return [self.visit(statement) for statement in statements]

    def _with_handlers(self, node: Node) -> list[Node]:
        """The defs for the blocks of a `try` with no `finally`, and the `convert_try` call."""
        shared = bound_names([node])
        error = self.unit.fresh("error")
        rethrow = self.statements("raise ERROR", ERROR=temporary(error, node), at=node)
        dispatch = place(gast.Try(rethrow, node.handlers, [], []), node)
        dispatch.dispatches = True
        definitions = [
            self.define(self.unit.fresh(stem), block, shared, node, *parameters)
            for stem, block, parameters in (
                ("attempt", node.body, ()),
                ("on_error", [dispatch], (error,)),
                ("otherwise", node.orelse, ()),
            )
            if block
        ]
        body, *others = (temporary(each.name, node) for each in definitions)
        kinds = lambda_of(caught_types(self, node))
        text = "_ts.convert_try(BODY, KINDS, OTHERS)"
        call = self.quote(text, BODY=body, KINDS=kinds, OTHERS=others, at=node)
        if node.dead:
            names = tuple_of([constant(name, node) for name in node.dead], node)
            call.keywords.append(place(gast.keyword("dead", names), node))
        raises = any(isinstance(each, gast.Raise) for each in walk_scope(node.handlers))
        if raises or any(handler.name for handler in node.handlers):
            call.keywords.append(place(gast.keyword("keeps_error", constant(True, node)), node))
        return [*definitions, place(gast.Expr(self.with_live(call, node.live)), node)]


def caught_types(rewrite: Pass, statement: Node) -> Node:
    """A tuple expression of the exception classes that the clauses of a `try` name."""
    types: list[Node] = []
    for handler in statement.handlers:
        named = handler.type or rewrite.quote("_ts.builtins.BaseException", at=handler)
        types += clone(named).elts if isinstance(named, gast.Tuple) else [clone(named)]
    return tuple_of(types, statement)
