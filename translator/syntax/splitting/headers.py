"""Moves what a `for` header computes into statements of its own, ahead of the loop.

    for i in range(len(table)):     ->      _operand = len(table)
                                            for i in range(_operand):

The loop can then be a region even though `table` cannot enter one. Only the bounds of a `range`
and the columns of data frames move. Any other iterable might be a file or a generator, which a
variable would keep open after its loop.
"""

from __future__ import annotations

import ast
from collections.abc import Sequence

import gast

from tostatic.translator.syntax.base_pass import Unit
from tostatic.translator.syntax.flow import blocks_of
from tostatic.translator.syntax.tree import Node

_ADAPTERS = ("enumerate", "zip", "reversed")


class Headers:
    """Rewrites the `for` headers of one function, and remembers the statements that it adds."""

    def __init__(self, unit: Unit) -> None:
        self._unit = unit
        self.moved: dict[Node, str] = {}
        """Each new statement, and the variable that it assigns."""

    def simplify(self, block: Sequence[Node]) -> list[Node]:
        """The block with the operands of each `for` header, at any depth, moved ahead of it."""
        simple = []
        for node in block:
            for nested in blocks_of(node):
                nested[:] = self.simplify(nested)
            if isinstance(node, gast.For):
                simple += self._operands(node)
            simple.append(node)
        return simple

    def _operands(self, loop: Node) -> list[Node]:
        """Take the operands that may move out of a loop's header, and return their statements."""
        if _takes_a_column(loop.iter):
            statement, loop.iter = self._move(loop.iter)
            return [statement]
        call = loop.iter
        name = getattr(call.func, "id", None) if isinstance(call, gast.Call) else None
        if name not in ("range", *_ADAPTERS) or any(
            isinstance(each, (gast.Starred, gast.NamedExpr)) for each in ast.walk(call)
        ):
            return []
        computed = [x for x in call.args if not isinstance(x, (gast.Name, gast.Constant))]
        if not computed or not (name == "range" or all(map(_takes_a_column, computed))):
            return []
        statements = []
        # The names before the last computed operand move too, so that they are still read first.
        for k in range(call.args.index(computed[-1]) + 1):
            if not isinstance(call.args[k], gast.Constant):
                statement, call.args[k] = self._move(call.args[k])
                statements.append(statement)
        return statements

    def _move(self, operand: Node) -> tuple[Node, Node]:
        """A statement that assigns `operand` to a new variable, and a read of that variable."""
        name = self._unit.fresh("_operand")
        target, read = (
            gast.copy_location(gast.Name(name, context(), None, None), operand)
            for context in (gast.Store, gast.Load)
        )
        statement = gast.copy_location(gast.Assign([target], operand, None), operand)
        self.moved[statement] = name
        return statement, read


def may_be_refused(statement: Node) -> bool:
    """Whether a moved operand has more in it than arithmetic and `len`."""
    return any(
        isinstance(x, gast.Attribute | gast.Subscript)
        or (isinstance(x, gast.Call) and getattr(x.func, "id", None) != "len")
        for x in ast.walk(statement)
    )


def _takes_a_column(node: Node) -> bool:
    """Whether an expression ends in `.values` or `.to_numpy()`."""
    if isinstance(node, gast.Call):
        return getattr(node.func, "attr", None) == "to_numpy"
    return getattr(node, "attr", None) == "values"
