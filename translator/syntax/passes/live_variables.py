"""Records on each construct that will become closures what they share with the code around them.

`live` lists the variables that it assigns and that may be read afterwards. `shared` holds those
that must not become local to one of its closures.
"""

from __future__ import annotations

import gast

from tostatic.translator.syntax.base_pass import Pass
from tostatic.translator.syntax.flow import LOOPS
from tostatic.translator.syntax.liveness import Liveness
from tostatic.translator.syntax.scopes import (
    bound_names,
    captured_names,
    declared_names,
    referenced_names,
    user_functions,
)
from tostatic.translator.syntax.tree import Node


class LiveVariables(Pass):
    """Annotates each branch, loop and `try` with its live and shared variables."""

    def run(self) -> None:
        for function in user_functions(self.unit.root):
            liveness = Liveness(function)
            always = captured_names(function.body) | declared_names(function, gast.Nonlocal)
            global_names = declared_names(function, gast.Global)
            for node in liveness.after:
                parts = _deferred_parts(node)
                if not parts:
                    continue
                needed = liveness.needed(node)
                node.shared = always.union(needed, liveness.entering.get(node, ()))
                if hasattr(node, "needed"):
                    # Both analyses are sound, but only this one has seen the flags.
                    needed &= node.needed | self.unit.generated
                if isinstance(node, gast.Try):
                    # The clauses may run after the paths through the body have been merged.
                    needed |= referenced_names([*node.finalbody, *node.handlers])
                node.live = sorted(bound_names(parts) & (always | needed) - global_names)
                if isinstance(node, gast.Try):
                    kept = always.union(getattr(node, "read_after_error", node.live))
                    node.dead = [x for x in node.live if x not in kept | self.unit.generated]


def _deferred_parts(node: Node) -> list[Node]:
    """The parts of a construct that will move into closures. Empty for any other node."""
    if isinstance(node, gast.If):
        return [*node.body, *node.orelse]
    if isinstance(node, gast.Try) and node.handlers:
        return [*node.body, *node.handlers, *node.orelse]
    if isinstance(node, LOOPS):
        return [node.target if isinstance(node, gast.For) else node.test, *node.body]
    if isinstance(node, gast.IfExp):
        return [node.body, node.orelse]
    return list(node.values[1:]) if isinstance(node, gast.BoolOp) else []
