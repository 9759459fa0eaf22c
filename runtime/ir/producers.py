"""Questions about the op that defines a Variable."""

from __future__ import annotations

from tostatic.runtime.ops import structure
from tostatic.runtime.ops.table import Primitive

from .program import Operation, Variable


def constant_value(variable: Variable) -> structure.Array | None:
    """The value of a Variable that a `constant` op defines, and otherwise None."""
    op = made_by(variable, structure.constant)
    return None if op is None else op.attributes["value"]


def made_by(variable: Variable, primitive: Primitive) -> Operation | None:
    """The op that defines a Variable, if it is of this primitive."""
    op = variable.producer
    return op if op is not None and op.primitive is primitive else None


def behind_views(variable: Variable) -> tuple[Variable, list[Operation]]:
    """The array that `variable` is a view of, and the view ops from there to it."""
    views: list[Operation] = []
    while view := made_by(variable, structure.view):
        views.insert(0, view)
        (variable,) = view.inputs
    return variable, views
