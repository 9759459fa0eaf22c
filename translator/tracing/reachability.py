"""Finds the mutable objects that a traced value refers to."""

from __future__ import annotations

from collections.abc import Iterator
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any

from tostatic.runtime.staging.values import Array, Rows
from tostatic.runtime.tensor.tensor import Tensor
from tostatic.translator.syntax import is_converted

from . import places
from .facades import Facade
from .markers import Variant
from .objects import Recipe, is_plain_object
from .places import MUTABLE_CONTAINERS

if TYPE_CHECKING:
    from .trace import Trace


def outliving(result: Any, trace: Trace) -> list[Any]:
    """The mutable objects that the caller gets, in the result or by a write to its own objects."""
    written = [trace.deferred.content(place) for place, _ in trace.deferred.pending()]
    return [*reachable([result, written], trace)]


def reachable(value: Any, trace: Trace, into_shadows: bool = False) -> Iterator[Any]:
    """The mutable objects that `value` refers to, once for each reference.

    The search stops at the caller's objects. With `into_shadows`, it enters their containers.
    """
    pending, seen = [value], {}
    while pending:
        item = pending.pop()
        is_mutable = isinstance(item, Array | Tensor | Facade) or is_plain_object(item)
        if is_mutable:
            yield item
        if id(item) in seen:
            continue
        seen[id(item)] = item
        is_shadow = isinstance(item, (*MUTABLE_CONTAINERS, Facade)) and into_shadows
        if trace.captures.find(item) is not None and not is_shadow:
            continue
        if isinstance(item, tuple):
            pending += item
        elif isinstance(item, Variant):
            pending += item.options.values()
        elif isinstance(item, Tensor):
            pending.append(item._data)
        elif isinstance(item, Facade):
            pending += item.parts
        elif isinstance(item, Rows):
            pending += (column.array for column in item.columns)
        elif isinstance(item, MUTABLE_CONTAINERS):
            contents = places.contents_of(item)
            pending += contents.values() if isinstance(contents, dict) else contents
            pending += (places.own_attribute(item, x) for x in places.own_attribute_names(item))
        elif isinstance(item, MethodType):
            pending.append(item.__self__)
        elif isinstance(item, FunctionType) and is_converted(item.__code__):
            contents = map(places.cell_value, item.__closure__ or ())
            pending += (each for each in contents if each is not item.__globals__)
        elif is_mutable and not isinstance(item, Array):
            pending += Recipe.of(item).parts(item)
