"""Marks the statements that cannot move into a closure, and so stay Python control flow.

Those are the statements of a class body, those that hold a `yield`, and those that hold a jump out
of a `finally` block, which discards the exception in flight. A jump whose target is native is
native too, and so is every statement that it leaves.
"""

from __future__ import annotations

import gast

from tostatic.translator.syntax.base_pass import Pass
from tostatic.translator.syntax.flow import blocks_of, escaping_jumps
from tostatic.translator.syntax.scopes import has_yield, walk_scope
from tostatic.translator.syntax.tree import Node, mark


class NativeStatements(Pass):
    """Marks as `native` the statements that stay Python control flow."""

    def visit_FunctionDef(self, node: Node) -> Node:
        if _is_pinned(node.body):
            _mark_block(node.body)
        return self.generic_visit(node)

    def visit_ClassDef(self, node: Node) -> Node:
        for inner in walk_scope(node.body):
            if isinstance(inner, gast.stmt):
                mark(inner, "native")
        return self.generic_visit(node)


def _is_pinned(block: list[Node]) -> bool:
    """Whether a block holds a `yield`, or a jump out of a `finally`."""
    tries = (node for node in walk_scope(block) if isinstance(node, gast.Try))
    return has_yield(block) or any(escaping_jumps(node.finalbody) for node in tries)


def _mark_block(block: list[Node]) -> None:
    """Mark the jumps out of a block as native, given that everything around it is."""
    for statement in block:
        if escaping_jumps([statement]) or _is_pinned([statement]):
            mark(statement, "native")
            for inner in blocks_of(statement):
                _mark_block(inner)
