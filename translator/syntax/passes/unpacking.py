"""`a, *b = value` becomes `a, b = _ts.unpack(value, 2, 1)`, one level at a time."""

from __future__ import annotations

import gast

from tostatic.translator.syntax.base_pass import Pass
from tostatic.translator.syntax.tree import Node, clone, place, temporary, tuple_of

TARGET_LISTS = (gast.Tuple, gast.List)


def split_target(rewrite: Pass, target: Node, value: Node) -> tuple[list[Node], Node]:
    """The parts of a target list without their star, and the call that gives their values."""
    stars = [index for index, part in enumerate(target.elts) if isinstance(part, gast.Starred)]
    parts = [part.value if isinstance(part, gast.Starred) else part for part in target.elts]
    star = stars[0] if stars else None
    text = "_ts.unpack(VALUE, COUNT, STAR)"
    return parts, rewrite.quote(text, VALUE=value, COUNT=len(parts), STAR=star, at=target)


class Unpacking(Pass):
    """Turns unpacking assignments into calls of `unpack`."""

    instruments = True

    def visit_Assign(self, node: Node) -> Node:
        self.generic_visit(node)
        if not any(isinstance(target, TARGET_LISTS) for target in node.targets):
            return node
        if len(node.targets) == 1:
            return self._assignments(node.targets[0], node.value)
        store, load = self._holder(node)
        result = self._assignments(store, node.value)
        for target in node.targets:
            result += self._assignments(target, clone(load))
        return result

    def visit_For(self, node: Node) -> Node:
        self.generic_visit(node)
        if isinstance(node.target, TARGET_LISTS):
            store, load = self._holder(node.target)
            node.body[:0] = self._assignments(node.target, load)
            node.target = store
        return node

    def visit_With(self, node: Node) -> Node:
        first, *others = node.items
        if others:  # a later manager may use what an earlier target binds
            node.items, node.body = [first], [place(gast.With(others, node.body, None), node)]
        self.generic_visit(node)
        if isinstance(first.optional_vars, TARGET_LISTS):
            store, load = self._holder(first.optional_vars)
            node.body[:0] = self._assignments(first.optional_vars, load)
            first.optional_vars = store
        return node

    def visit_ListComp(self, node: Node) -> Node:
        self.generic_visit(node)
        clauses = []
        for clause in node.generators:
            clauses.append(clause)
            if isinstance(clause.target, TARGET_LISTS):
                store, load = self._holder(clause.target)
                for target, value in self._steps(clause.target, load):
                    clauses.append(gast.comprehension(target, tuple_of([value], value), [], 0))
                clause.target, clause.ifs, clauses[-1].ifs = store, [], clause.ifs
        node.generators = clauses
        return node

    visit_SetComp = visit_DictComp = visit_GeneratorExp = visit_ListComp

    def _holder(self, at: Node) -> tuple[Node, Node]:
        """A new temporary variable, as a target and as a value."""
        load = temporary(self.unit.fresh("packed"), at)
        store = clone(load)
        store.ctx = gast.Store()
        return store, load

    def _assignments(self, target: Node, value: Node) -> list[Node]:
        steps = self._steps(target, value)
        return [place(gast.Assign([part], source, None), target) for part, source in steps]

    def _steps(self, target: Node, value: Node) -> list[tuple[Node, Node]]:
        """The assignments, as pairs of target and value, that unpack one level each."""
        if not isinstance(target, TARGET_LISTS):
            return [(target, value)]
        parts, unpacked = split_target(self, target, value)
        steps = [(place(gast.Tuple(parts, gast.Store()), target), unpacked)]
        if any(isinstance(part, TARGET_LISTS) for part in parts):
            # Holding every part keeps the stores in order from left to right.
            for position, part in enumerate(list(parts)):
                parts[position], load = self._holder(part)
                steps += self._steps(part, load)
        return steps
