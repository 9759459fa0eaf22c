"""Liveness analysis: a backward pass that finds the variables which may still be read."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import NamedTuple

import gast

from tostatic.translator.syntax.flow import JUMPS, LOOPS, escaping_jumps, is_endless
from tostatic.translator.syntax.scopes import (
    SCOPES,
    bound_names,
    free_names,
    outer_parts,
    referenced_names,
    walrus_targets,
)
from tostatic.translator.syntax.tree import Node

Names = frozenset[str]
NOTHING: Names = frozenset()


class Exits(NamedTuple):
    """The live variables at the target of each exit from a block."""

    on_break: Names = NOTHING
    on_continue: Names = NOTHING
    on_return: Names = NOTHING
    on_raise: Names = NOTHING

    def of(self, jump: Node) -> Names:
        if jump is gast.Return:
            return self.on_return
        return self.on_break if jump is gast.Break else self.on_continue


class Liveness:
    """The live variables at each point of one function, captured variables aside."""

    def __init__(self, function: Node) -> None:
        self.after: dict[Node, Names] = {}
        """The variables live after each statement or lazy expression."""
        self.jumping: dict[Node, Names] = {}
        """The variables live at the targets of the jumps and exceptions that leave a statement."""
        self.entering: dict[Node, Names] = {}
        """The variables live on entry to the blocks of an `if` or a loop."""
        self.carried: dict[Node, Names] = {}
        """The variables live between one iteration of a loop and the next."""
        self.raising: dict[Node, Names] = {}
        """The variables live at the target of an exception that leaves a statement."""
        self._raising = NOTHING
        self.at_entry = self._block(function.body, NOTHING, Exits())

    @staticmethod
    def on_entry(block: Sequence[Node]) -> Names:
        """The variables that `block` may read before it assigns them."""
        return Liveness(gast.Module(list(block), [])).at_entry

    def needed(self, node: Node) -> Names:
        """The variables whose values must survive `node`."""
        return self.after[node] | self.jumping.get(node, NOTHING) | self.carried.get(node, NOTHING)

    def _block(self, block: Sequence[Node], live: Names, exits: Exits) -> Names:
        live |= exits.on_raise
        for statement in reversed(block):
            self.after[statement], self.raising[statement] = live, exits.on_raise
            targets = map(exits.of, escaping_jumps([statement]))
            self.jumping[statement] = exits.on_raise.union(*targets)
            live = self._statement(statement, live, exits) | exits.on_raise
        return live

    def _statement(self, node: Node, live: Names, exits: Exits) -> Names:
        """The variables live before a statement, given those that are `live` after it."""
        if isinstance(node, gast.If):
            if_true = self._block(node.body, live, exits)
            if_false = self._block(node.orelse, live, exits)
            self.entering[node] = if_true | if_false
            self._raising = exits.on_raise
            return self._test(node.test, if_true, if_false)
        if isinstance(node, LOOPS):
            return self._loop(node, live, exits)
        if isinstance(node, gast.Try):
            return self._try(node, live, exits)
        if isinstance(node, gast.Match):
            return self._match(node, live, exits)
        if isinstance(node, gast.With):
            # A manager may swallow an exception, so any point of the body may skip to the end.
            raising = exits.on_raise | live
            live = self._block(node.body, live, exits._replace(on_raise=raising))
            self._raising = raising
            return self._expressions(node.items, live)
        self._raising = exits.on_raise
        return self._simple_statement(node, live, exits)

    def _simple_statement(self, node: Node, live: Names, exits: Exits) -> Names:
        """Like `_statement`, for a statement that holds no block."""
        if isinstance(node, JUMPS):
            live = exits.of(type(node))
        elif isinstance(node, gast.Raise):
            live = exits.on_raise
        elif isinstance(node, gast.Assert):
            failing = self._expressions([node.msg], exits.on_raise)
            return self._test(node.test, live, failing)
        elif isinstance(node, gast.Assign):
            return self._expressions([node.value, *node.targets], live)
        elif isinstance(node, gast.AugAssign) and isinstance(node.target, gast.Name):
            return self._expression(node.value, live) | {node.target.id}
        elif isinstance(node, (gast.FunctionDef, gast.ClassDef)):
            live -= {node.name}
        elif isinstance(node, (gast.Import, gast.ImportFrom)):
            return live - bound_names([node])
        return self._expression(node, live)

    def _loop(self, node: Node, live: Names, exits: Exits) -> Names:
        """Like `_statement` for a loop, whose body is analysed until its head stops changing."""
        exhausted = self._block(node.orelse, live, exits)
        head = NOTHING
        while True:
            body = self._block(node.body, head, exits._replace(on_break=live, on_continue=head))
            self._raising = exits.on_raise
            if isinstance(node, gast.For):
                body = self._expression(node.target, body)
                found = self._expressions([getattr(node, "stop", None)], body | exhausted)
            else:
                found = self._test(node.test, body, NOTHING if is_endless(node) else exhausted)
            found |= exits.on_raise
            if found <= head:
                break
            head |= found
        self.entering[node] = body
        self.carried[node] = head
        if isinstance(node, gast.For):
            return self._expression(node.iter, head)
        # An operator may evaluate the test at the end of the iteration before.
        self.carried[node] |= (body | exhausted) & walrus_targets([node.test])
        return head

    def _match(self, node: Node, live: Names, exits: Exits) -> Names:
        """A pattern that fails may have bound any of its names, so none counts as assigned."""
        onward = live
        for case in node.cases:
            onward |= self._block(case.body, live, exits)
            onward |= referenced_names(filter(None, [case.pattern, case.guard]))
        self._raising = exits.on_raise
        return self._expression(node.subject, onward)

    def _try(self, node: Node, live: Names, exits: Exits) -> Names:
        if node.finalbody:
            onward = [live, *exits]
            live, *inner = [self._block(node.finalbody, names, exits) for names in onward]
            # The block serves every way out, so what is recorded in it must cover them all.
            self._block(node.finalbody, NOTHING.union(*onward), exits)
            exits = Exits(*inner)
        raising = exits.on_raise
        for handler in reversed(node.handlers):
            handling = self._expressions([handler.name], self._block(handler.body, live, exits))
            self._raising = exits.on_raise
            raising = self._expressions([handler.type], handling | raising)
        live = self._block(node.orelse, live, exits)
        return self._block(node.body, live, exits._replace(on_raise=raising))

    def _expressions(self, nodes: Sequence[Node], live: Names) -> Names:
        for node in reversed(nodes):
            if node is not None:
                live = self._expression(node, live)
        return live

    def _expression(self, node: Node, live: Names) -> Names:
        if isinstance(node, gast.Name):
            return live - {node.id} if isinstance(node.ctx, gast.Store) else live | {node.id}
        if isinstance(node, gast.NamedExpr):
            return self._expression(node.value, live - {node.target.id})
        if isinstance(node, (gast.BoolOp, gast.IfExp)):
            return self._test(node, live, live)
        if isinstance(node, SCOPES):
            return self._expressions(outer_parts(node), live | free_names(node))
        if isinstance(node, gast.Dict):
            pairs = zip(node.keys, node.values, strict=True)
            return self._expressions([part for pair in pairs for part in pair], live)
        return self._expressions(list(ast.iter_child_nodes(node)), live)

    def _test(self, node: Node, if_true: Names, if_false: Names) -> Names:
        """Analyse a condition through its short circuits: `a and (b := f())` binds `b` if true."""
        if isinstance(node, gast.UnaryOp) and isinstance(node.op, gast.Not):
            return self._test(node.operand, if_false, if_true)
        live = if_true | if_false | self._raising
        if isinstance(node, gast.IfExp):
            self.after[node] = live
            branches = [self._test(part, if_true, if_false) for part in (node.body, node.orelse)]
            return self._test(node.test, *branches)
        if not isinstance(node, gast.BoolOp):
            return self._expression(node, live)
        self.after[node] = live
        onward = self._test(node.values[-1], if_true, if_false)
        for position in reversed(range(len(node.values) - 1)):
            if position:
                self.after[node] |= onward  # one lazy operand may bind what the next one reads
            if isinstance(node.op, gast.And):
                onward = self._test(node.values[position], onward, if_false)
            else:
                onward = self._test(node.values[position], if_true, onward)
        return onward
