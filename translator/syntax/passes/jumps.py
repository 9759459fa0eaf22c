"""Removes `break`, `continue` and early `return`, which cannot cross a closure.

Where one branch of an `if` always jumps, the statements after it move into the other:

    if done:                if done:
        return x                return x
    return step(x)          else:
                                return step(x)

Elsewhere the jump sets a flag, which stops loops and guards the statements that it skips.

Each `if` and loop is left with `needed`, the variables that must survive it on the user's own
control flow. With flags in place of jumps, an analysis would also follow paths that cannot happen.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

import gast

from tostatic.translator.syntax.base_pass import Pass
from tostatic.translator.syntax.flow import (
    JUMPS,
    LOOPS,
    blocks_of,
    escaping_jumps,
    falls_through,
    is_endless,
)
from tostatic.translator.syntax.liveness import NOTHING, Liveness, Names
from tostatic.translator.syntax.passes.usage import mark_truth_only
from tostatic.translator.syntax.scopes import user_functions, walk_scope
from tostatic.translator.syntax.tree import (
    Node,
    conjunction,
    constant,
    disjunction,
    mark,
    marked,
    parameters_of,
    place,
    variable,
)

RETURN_VALUE = "return_value"
"""The stem of the generated variable that holds a result until the function ends."""

_STEMS = {gast.Break: "stopped", gast.Continue: "skipped", gast.Return: "returned"}


@dataclass
class _Loop:
    """The flag variables of one loop, by the kind of jump that sets each."""

    flags: dict[Node, str] = field(default_factory=dict)


class _Position(NamedTuple):
    """The context of a block, which decides how its jumps are removed."""

    loop: _Loop
    returns_directly: bool
    """Whether a `return` here may stay one."""
    is_last: bool
    """Whether nothing but cleanup runs between the block and the end of the iteration."""
    protected: bool = False
    """Whether a `try` or `with` in this function may stop an exception."""


class Jumps(Pass):
    """Replaces `break`, `continue` and early `return` by nesting or by flags."""

    def run(self) -> None:
        for function in user_functions(self.unit.root):
            self._liveness = Liveness(function)
            self._function = _Loop()
            self._value: str | None = None
            self._mark_maybe_unbound(function)
            position = _Position(self._function, returns_directly=True, is_last=True)
            function.body = self._block(function.body, position)

    def _mark_maybe_unbound(self, function: Node) -> None:
        nodes = list(walk_scope(function.body))
        names = [node for node in nodes if isinstance(node, gast.Name)]
        doubtful = set(self._liveness.at_entry) - {item.id for item in parameters_of(function)}
        doubtful |= {node.id for node in names if isinstance(node.ctx, gast.Del)}
        doubtful |= {x.name.id for x in nodes if isinstance(x, gast.ExceptHandler) and x.name}
        for node in names:
            if node.id in doubtful and node.id in function.variables:
                mark(node, "maybe_unbound")

    def _block(self, block: list[Node], position: _Position) -> list[Node]:
        """Remove the jumps from a block. The result is empty if all that it does is `continue`."""
        result: list[Node] = []
        rest = list(block)
        while rest:
            statement = rest.pop(0)
            if marked(statement, "native"):
                self._inner_blocks(statement, position._replace(protected=True))
                result.append(statement)
                continue
            if isinstance(statement, JUMPS):
                return result + self._jump(statement, position)
            statement.needed = self._liveness.needed(statement)
            if isinstance(statement, LOOPS):
                rest[:0] = self._detach_else(statement)
            jumps = escaping_jumps([statement])
            if not jumps:
                result += self._compound(statement, position._replace(returns_directly=False))
            elif isinstance(statement, gast.If) and self._absorbs(statement, rest):
                if position.returns_directly:
                    mark(statement, "returns")
                return result + self._compound(statement, position)
            elif position.returns_directly and self._keeps_returns(statement, rest):
                result += self._compound(statement, position)
            elif position.returns_directly:
                return result + self._return_through_flag(statement, rest, position)
            else:
                return result + self._guard_rest(statement, rest, position)
        return result

    def _needed_after(self, statements: list[Node]) -> Names:
        jumping = (self._liveness.jumping[statement] for statement in statements)
        return self._liveness.after[statements[-1]].union(*jumping)

    def _absorbs(self, statement: Node, rest: list[Node]) -> bool:
        """Moves `rest` into the only branch that can reach it, unless both can."""
        reaching = [block for block in blocks_of(statement) if falls_through(block)]
        if rest and len(reaching) == 2:
            return False
        statement.needed = self._needed_after([statement, *rest])
        for block in reaching:
            block += rest
        return True

    def _keeps_returns(self, statement: Node, rest: list[Node]) -> bool:
        """Whether each block of a `try` or `with` that may return also ends the function."""
        if not isinstance(statement, (gast.Try, gast.With)) or getattr(statement, "handlers", None):
            return False
        open_ended = [x for x in blocks_of(statement) if escaping_jumps(x) and falls_through(x)]
        if getattr(statement, "orelse", None) and any(x is statement.body for x in open_ended):
            return False
        return not open_ended or not rest

    def _return_through_flag(
        self, statement: Node, rest: list[Node], position: _Position
    ) -> list[Node]:
        """Rewrites a statement that may return: it sets a flag, and an `if` after it returns."""
        at = statement
        names = {"FLAG": self._flag(gast.Return, position, at), "VALUE": self._return_value(at)}
        result = self.statements("FLAG = False; VALUE = _ts.UNDEFINED", at=at, **names)
        completes = falls_through([statement])
        needed = self._needed_after([statement, *rest])
        result += self._compound(statement, position._replace(returns_directly=False))
        leave = self.statements("return VALUE", at=at, **names)
        if not completes:
            return result + leave
        check = self._if(names["FLAG"], leave, self._block(rest, position), needed)
        return [*result, mark(check, "returns")]

    def _guard_rest(self, statement: Node, rest: list[Node], position: _Position) -> list[Node]:
        """Rewrites a statement that may jump, and puts `rest` under a test of its flags."""
        if not rest or not falls_through([statement]):
            return self._compound(statement, position)
        test = self._no_jump(escaping_jumps([statement]), position, rest[0])
        needed = self._needed_after([statement, *rest])
        result = self._compound(statement, position._replace(is_last=False))
        body = self._block(rest, position)
        return [*result, self._if(test, body, [], needed)] if body else result

    def _jump(self, jump: Node, position: _Position) -> list[Node]:
        kind = type(jump)
        if kind is gast.Return and position.returns_directly:
            return [jump]
        if kind is gast.Continue and position.is_last:
            return []
        result = self.statements("FLAG = True", FLAG=self._flag(kind, position, jump), at=jump)
        if kind is gast.Return:
            target, value = self._return_value(jump), jump.value or constant(None, jump)
            result[:0] = self.statements("TARGET = VALUE", TARGET=target, VALUE=value, at=jump)
        return result

    def _detach_else(self, loop: Node) -> list[Node]:
        """The `else` block of `loop`, as statements to put after it."""
        loop.state = _Loop()
        orelse: list[Node] = loop.orelse
        loop.orelse = []
        if not orelse or gast.Break not in escaping_jumps(loop.body):
            return orelse
        test = self._no_jump({gast.Break}, _Position(loop.state, False, False), loop)
        check = self._if(test, orelse, [], NOTHING)
        self._liveness.after[check] = self._liveness.after[loop]
        self._liveness.jumping[check] = self._liveness.jumping[loop]
        return [check]

    def _compound(self, statement: Node, position: _Position) -> list[Node]:
        if isinstance(statement, LOOPS):
            return self._loop(statement, position)
        if isinstance(statement, (gast.Try, gast.With)):
            return self._protecting(statement, position)
        self._inner_blocks(statement, position)
        return [statement]

    def _inner_blocks(self, statement: Node, position: _Position) -> None:
        for block in blocks_of(statement):
            block[:] = self._filled(block, position)

    def _filled(self, block: list[Node], position: _Position) -> list[Node]:
        if not block:
            return []
        return self._block(block, position) or [place(gast.Pass(), block[0])]

    def _loop(self, loop: Node, position: _Position) -> list[Node]:
        inside = position._replace(loop=loop.state, returns_directly=False, is_last=True)
        stops = escaping_jumps(loop.body) - {gast.Continue}
        loop.body = self._filled(loop.body, inside)
        if gast.Continue in loop.state.flags:
            loop.body[:0] = self._clear({gast.Continue}, inside, loop)
        if stops and isinstance(loop, gast.For):
            loop.stop = self._any_jump(stops, inside, loop)
        elif stops:
            tests = [self._no_jump(stops, inside, loop.test)]
            tests += [] if is_endless(loop) else [loop.test]
            loop.test = mark_truth_only(conjunction(tests, loop.test))
        return [*self._clear(stops & {gast.Break}, inside, loop), loop]

    def _protecting(self, statement: Node, position: _Position) -> list[Node]:
        """Removes the jumps from a `try` or `with` statement."""
        inside = position._replace(protected=True)
        statement.read_after_error = self._liveness.jumping[statement.body[0]]
        jumps = set() if position.returns_directly else escaping_jumps([statement])
        skips_else = jumps and getattr(statement, "orelse", None) and escaping_jumps(statement.body)
        if skips_else:
            test = self._no_jump(skips_else, position, statement.orelse[0])
            needed = self._liveness.needed(statement).union(
                *map(self._liveness.needed, statement.body + statement.orelse)
            )
            self._inner_blocks(statement, inside._replace(is_last=False))
            statement.orelse = [self._if(test, statement.orelse, [], needed)]
        else:
            self._inner_blocks(statement, inside)
        has_cleanup = isinstance(statement, gast.With) or statement.finalbody
        if isinstance(statement, gast.With) and jumps and len(statement.items) > 1:
            # One manager may swallow what the next one raises on the way out.
            for item in reversed(statement.items[1:]):
                inner = place(gast.With([item], statement.body, None), statement)
                statement.body = self._cancelling(inner, jumps, position)
            del statement.items[1:]
        if jumps and has_cleanup and position.protected:
            return self._cancelling(statement, jumps, position)
        return [statement]

    def _cancelling(self, statement: Node, jumps: set[Node], position: _Position) -> list[Node]:
        """Make an exception from cleanup code cancel the jump that was under way.

        It takes a `finally`: the tracer runs that for exceptions raised at run time too.
        """
        if position.is_last and gast.Continue not in position.loop.flags:
            jumps = jumps - {gast.Continue}
        text = "KEPT = False\ntry:\n BODY\n KEPT = FLAG\nfinally:\n FLAG = KEPT"
        body = [statement]
        for flag in self._flags(jumps, position, statement):
            kept = variable(self.unit.fresh("completed_jump"), statement)
            body = self.statements(text, BODY=body, FLAG=flag, KEPT=kept, at=statement)
        return body

    def _flag(self, kind: Node, position: _Position, at: Node) -> Node:
        flags = (self._function if kind is gast.Return else position.loop).flags
        if kind not in flags:
            flags[kind] = self.unit.fresh(_STEMS[kind])
        return variable(flags[kind], at)

    def _flags(self, kinds: set[Node], position: _Position, at: Node) -> list[Node]:
        return [self._flag(kind, position, at) for kind in JUMPS if kind in kinds]

    def _return_value(self, at: Node) -> Node:
        self._value = self._value or self.unit.fresh(RETURN_VALUE)
        return variable(self._value, at)

    def _clear(self, kinds: set[Node], position: _Position, at: Node) -> list[Node]:
        flags = self._flags(kinds, position, at)
        return [self.statements("FLAG = False", FLAG=flag, at=at)[0] for flag in flags]

    def _any_jump(self, kinds: set[Node], position: _Position, at: Node) -> Node:
        return mark_truth_only(disjunction(self._flags(kinds, position, at), at))

    def _no_jump(self, kinds: set[Node], position: _Position, at: Node) -> Node:
        return self.quote("not JUMPED", JUMPED=self._any_jump(kinds, position, at), at=at)

    def _if(self, test: Node, body: list[Node], orelse: list[Node], needed: Names) -> Node:
        node = place(gast.If(test, body, orelse), test)
        node.needed = needed
        return node
