"""A comprehension becomes a call, with one function for each of its parts.

    [f(v) for v in x if v]

    _ts.comprehension(
        "list", x, (("for", None, lambda item: (item,)), ("if", lambda v: v)), lambda v: f(v)
    )

Each function gets its own copy of the variables, so a comprehension in which something captures or
assigns a variable stays native.
"""

from __future__ import annotations

import ast

import gast

from tostatic.translator.syntax.base_pass import Pass
from tostatic.translator.syntax.passes.unpacking import TARGET_LISTS, split_target
from tostatic.translator.syntax.scopes import (
    bound_names,
    captured_names,
    inner_parts,
    local_names,
    referenced_names,
    walrus_targets,
)
from tostatic.translator.syntax.tree import Node, constant, lambda_of, temporary, tuple_of

_KINDS = {
    gast.ListComp: "list",
    gast.SetComp: "set",
    gast.DictComp: "dict",
    gast.GeneratorExp: "generator",
}


class Comprehensions(Pass):
    """Turns comprehensions and generator expressions into calls of `comprehension`."""

    instruments = True

    def visit_ListComp(self, node: Node) -> Node:
        convertible = _is_convertible(node)
        is_table = isinstance(node, gast.ListComp) and _makes_a_list(node.elt)
        self.generic_visit(node)
        if not convertible:
            return self._native(node)
        names: list[str] = []
        clauses: list[Node] = []
        for clause in node.generators:
            items = self._function(clause.iter, names) if clauses else None
            bind = self._binder(clause.target, names)
            clauses.append(self.quote("('for', ITEMS, BIND)", ITEMS=items, BIND=bind, at=node))
            for test in clause.ifs:
                function = self._function(test, names)
                clauses.append(self.quote("('if', TEST)", TEST=function, at=test))
        is_dict = isinstance(node, gast.DictComp)
        element = tuple_of([node.key, node.value], node.key) if is_dict else node.elt
        return self.quote(
            "_ts.comprehension(KIND, FIRST, CLAUSES, ELEMENT)",
            KIND=constant("table" if is_table else _KINDS[type(node)], node),
            FIRST=node.generators[0].iter,
            CLAUSES=tuple_of(clauses, node),
            ELEMENT=self._function(element, names),
            at=node,
        )

    visit_SetComp = visit_DictComp = visit_GeneratorExp = visit_ListComp

    def _function(self, body: Node, names: list[str]) -> Node:
        """A function of the bound `names`. One bound twice, like `_`, has its later value."""
        parameters = [
            self.unit.fresh("shadowed") if name in names[position + 1 :] else name
            for position, name in enumerate(names)
        ]
        return lambda_of(body, parameters)

    def _binder(self, target: Node, names: list[str]) -> Node:
        """A function from an item to the values of the names in `target`, which join `names`."""
        values: list[Node] = []
        levels: list[tuple[list[str], Node]] = []

        def bind(part: Node, holder: str) -> None:
            if not isinstance(part, TARGET_LISTS):
                names.append(part.id)
                values.append(temporary(holder, target))
                return
            parts, unpacked = split_target(self, part, temporary(holder, target))
            holders = [self.unit.fresh("part") for _ in parts]
            levels.append((holders, unpacked))
            for inner, inner_holder in zip(parts, holders, strict=True):
                bind(inner, inner_holder)

        item = self.unit.fresh("item")
        bind(target, item)
        body = tuple_of(values, target)
        for holders, unpacked in reversed(levels):
            body = self.quote(
                "REST(*PARTS)", REST=lambda_of(body, holders), PARTS=unpacked, at=body
            )
        return lambda_of(body, [item])

    def _native(self, node: Node) -> Node:
        for clause in node.generators:
            clause.iter = self.quote("_ts.iterate(ITEMS)", ITEMS=clause.iter, at=clause.iter)
            clause.ifs = [self.quote("_ts.python_test(TEST)", TEST=x, at=x) for x in clause.ifs]
        return self.quote("_ts.new(VALUE)", VALUE=node, at=node)


def _makes_a_list(node: Node) -> bool:
    """Whether an expression's value, if it is a list, is a new one with no other name."""
    if isinstance(node, gast.BinOp) and isinstance(node.op, (gast.Add, gast.Mult)):
        return _makes_a_list(node.left) or _makes_a_list(node.right)
    return isinstance(node, (gast.List, gast.ListComp))


def _is_convertible(node: Node) -> bool:
    """Whether each part of a comprehension may get its own copy of the loop variables."""
    parts = inner_parts(node)
    unbound = local_names(node)
    if walrus_targets(parts) or captured_names(parts) & unbound:
        return False
    for position, clause in enumerate(node.generators):
        if any(isinstance(x, (gast.Attribute, gast.Subscript)) for x in ast.walk(clause.target)):
            return False
        if position and referenced_names([clause.iter]) & unbound:
            return False
        unbound -= bound_names([clause.target])
        if referenced_names(clause.ifs) & unbound:
            return False
    return True
