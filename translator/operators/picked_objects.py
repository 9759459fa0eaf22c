"""Attributes, calls and identity of an object that a rolled loop picks from a list."""

from __future__ import annotations

from collections.abc import Callable
from types import FunctionType, MemberDescriptorType, MethodType
from typing import Any

from tostatic.runtime import functions
from tostatic.runtime.base.errors import TranslationError
from tostatic.runtime.staging.values import Scalar
from tostatic.translator.tracing.abstract_values import of_number
from tostatic.translator.tracing.objects import NAMESPACES, is_plain_object
from tostatic.translator.tracing.places import MUTABLE_CONTAINERS
from tostatic.translator.tracing.strategy import Request, Retry
from tostatic.translator.tracing.trace import current_trace

from . import lists
from .picks import Picked, pick
from .protocols import class_attribute
from .ranges import to_index


def is_picked_object(value: Any) -> bool:
    """Whether `value` was picked from a list of objects, and not of arrays or containers."""
    if not isinstance(value, Picked):
        return False
    return is_plain_object(value.items[0]) and not isinstance(value.items[0], MUTABLE_CONTAINERS)


def _class_of(value: Any) -> type:
    return type(value.items[0] if type(value) is Picked else value)


def overrides(value: Any, *names: str) -> bool:
    """Whether the class of an object, picked or not, defines any of these special methods."""
    return any(class_attribute(_class_of(value), name)[0] is not object for name in names)


def special_method(picked: Picked, name: str) -> Callable[..., Any] | None:
    found = class_attribute(type(picked.items[0]), name)[1]
    return MethodType(found, picked) if isinstance(found, FunctionType) else None


def getter(picked: Picked, name: str) -> property | None:
    """The property of this name, which can be traced once for all the objects."""
    found = class_attribute(type(picked.items[0]), name)[1]
    return found if type(found) is property and not overrides(picked, "__getattribute__") else None


def cell(picked: Picked, name: str, writes: bool) -> tuple[list[Any], Any] | None:
    """The column of an attribute that the objects store, and the picked one's position in it."""
    trace, first = current_trace(), picked.items[0]
    found, requested = class_attribute(type(first), name)[1], trace.strategy.columns
    if hasattr(type(found), "__set__") and not isinstance(found, MemberDescriptorType):
        return None
    hook = "__setattr__" if writes else "__getattribute__"
    if requested is None or (type(first) not in NAMESPACES and overrides(picked, hook)):
        return None
    columns = trace.captures.columns
    rows = [row for row in map(columns.row_of, picked.items) if row is not None]
    if len(rows) < len(picked.items) or len({table for table, _ in rows}) > 1:
        return None
    if located := columns.cell(first, name):
        return located[0], to_index(pick([row for _, row in rows], picked.position))
    table = rows[0][0]
    is_wanted = table.first_is_number(name) if writes else table.first_is_float(name)
    if is_wanted and name not in requested:
        raise Retry(Request.ATTRIBUTE_COLUMNS, name)
    return None


def store_in_column(column: list[Any], position: Any, value: Any) -> None:
    """Write one object's attribute, in the list that holds it for all the objects."""
    if not (isinstance(value, Scalar) or of_number(value)):
        raise TranslationError(
            "an attribute that is a number in a list of like objects is given another type",
            "let it stay a number",
        )
    lists.set_item(column, position, value)


def identical(left: Any, right: Any, expected: bool) -> Any:
    """Evaluate `(left is right) == expected`, where one of them at least is a picked object."""
    trace, sides = current_trace(), (left, right)
    picked = next(side for side in sides if isinstance(side, Picked))
    objects = {id(x): x for side in sides if type(side) is Picked for x in side.items}
    objects.update((id(side), side) for side in sides if type(side) is not Picked)
    if not trace.frozen.keys().isdisjoint(objects):
        picked.give_up()
    sources = [f"id({x.source})" for x in map(trace.captures.find, objects.values()) if x]
    if sources:
        distinct = f"len({{{', '.join(sources)}}}) == {len(sources)}"
        trace.guards.require(distinct, "the objects that it compares are distinct")
    numbers = {key: number for number, key in enumerate(objects)}
    first, second = (
        pick([numbers[id(x)] for x in side.items], side.position)
        if type(side) is Picked
        else numbers[id(side)]
        for side in sides
    )
    if type(first) is type(second) is int:
        return (first == second) == expected
    return functions.binary("eq" if expected else "ne", first, second)


def are_comparable(left: Any, right: Any) -> bool:
    """Whether one operand is a picked object, and the other is of the same class."""
    if not (is_picked_object(left) or is_picked_object(right)):
        return False
    return _class_of(left) is _class_of(right)
