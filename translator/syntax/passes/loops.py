"""A loop becomes a call with its body as a function.

for row in rows:        def loop_body(row):
    total += row            total += row
                        _ts.convert_for(rows, loop_body, live=("total",))
"""

from __future__ import annotations

import gast

from tostatic.translator.syntax.base_pass import Pass
from tostatic.translator.syntax.scopes import declared_names, walrus_targets
from tostatic.translator.syntax.tree import Node, lambda_of, marked, place, temporary, variable


class Loops(Pass):
    """Turns loops into calls of `convert_for` and `convert_while`."""

    def visit_While(self, node: Node) -> Node:
        at = node.test
        if marked(node, "native"):
            node.test = self.quote("_ts.python_test(TEST)", TEST=node.test, at=at)
            return self.generic_visit(node)
        definitions = []
        if assigned := walrus_targets([node.test]):
            name = self.unit.fresh("loop_test")
            body = [place(gast.Return(node.test), at)]
            definitions.append(self.define(name, body, node.shared & assigned, at))
            test = temporary(name, at)
        else:
            test = lambda_of(node.test)
        name = self.unit.fresh("loop_body")
        definitions.append(self.define(name, node.body, node.shared, at))
        text = "_ts.convert_while(TEST, BODY)"
        call = self.quote(text, TEST=test, BODY=temporary(name, at), at=at)
        return self._finish(definitions, call, node)

    def visit_For(self, node: Node) -> Node:
        at = node.iter
        if marked(node, "native"):
            node.iter = self.quote("_ts.iterate(ITEMS)", ITEMS=node.iter, at=at)
            return self.generic_visit(node)
        if isinstance(node.target, gast.Name) and not self._outlives(node.target.id, node):
            item = node.target.id
        else:
            item = self.unit.fresh("item")
            node.body.insert(0, place(gast.Assign([node.target], variable(item, at), None), at))
        name = self.unit.fresh("loop_body")
        text = "_ts.convert_for(ITEMS, BODY)"
        call = self.quote(text, ITEMS=node.iter, BODY=temporary(name, at), at=at)
        if hasattr(node, "stop"):
            call.keywords.append(place(gast.keyword("stop", lambda_of(node.stop)), at))
        return self._finish([self.define(name, node.body, node.shared, at, item)], call, node)

    def _outlives(self, name: str, loop: Node) -> bool:
        """Whether a loop's variable is seen outside its body, and so cannot be a parameter."""
        is_global = any(name in declared_names(scope, gast.Global) for scope in self.scopes)
        return is_global or name in loop.shared

    def _finish(self, definitions: list[Node], call: Node, loop: Node) -> list[Node]:
        statement = place(gast.Expr(self.with_live(call, loop.live)), call)
        return [self.visit(node) for node in (*definitions, statement)]
