"""Lists, tuples, dicts, sets and deques: their constructors and methods."""

from __future__ import annotations

import collections
import functools
from types import (
    BuiltinMethodType,
    MappingProxyType,
    MethodDescriptorType,
    MethodType,
    MethodWrapperType,
    SimpleNamespace,
    WrapperDescriptorType,
)
from typing import Any

from tostatic.runtime.ir.view import View
from tostatic.runtime.staging.host import call_on_host
from tostatic.runtime.staging.storage import AliasingError
from tostatic.runtime.staging.values import Array, Rows, Scalar, from_index
from tostatic.translator.operators import hash_sets
from tostatic.translator.operators.callee_table import Handler, handles, on_each_option, rule
from tostatic.translator.operators.comprehensions import collect, mapped
from tostatic.translator.operators.container_methods import (
    call_method,
    dict_entries,
    length,
    new_container,
    to_dict,
    to_list,
)
from tostatic.translator.operators.iterables import indexed, iterate, own_iterator
from tostatic.translator.operators.members import StandInMethod
from tostatic.translator.operators.protocols import (
    adopt,
    as_key,
    concretely,
    untensored,
)
from tostatic.translator.tracing.branches import dispatch
from tostatic.translator.tracing.facades import Facade
from tostatic.translator.tracing.lazy_dicts import LazyDict
from tostatic.translator.tracing.markers import AppendOnlyList, Variant
from tostatic.translator.tracing.objects import is_plain_object
from tostatic.translator.tracing.parts import Items, take_apart
from tostatic.translator.tracing.places import MUTABLE_CONTAINERS
from tostatic.translator.tracing.trace import current_trace

handles(len, variants=True)(
    lambda value, /: value.count() if isinstance(value, LazyDict) else dispatch(length, value)
)
handles(list)(to_list)
handles(dict)(to_dict)


@handles(tuple)
def to_tuple(iterable: Any = ()) -> tuple[Any, ...]:
    if type(iterable) is tuple:
        return iterable
    iterable = own_iterator(iterable)
    source = indexed(iterable)
    if source is not None and isinstance(count := from_index(source.extent or 0), Scalar):
        count.concrete("the length of this tuple", "use a list or an array, which may have any")
    return tuple(iterate(iterable))


handles(collections.OrderedDict)(
    lambda *a, **k: adopt(collections.OrderedDict(dict_entries(*a, **k)))
)
handles(set)(lambda iterable=(): collect("set", iterable))
handles(SimpleNamespace, variants=True)(
    lambda **parts: current_trace().new(SimpleNamespace(**parts))
)


@handles(frozenset)
def _frozenset(iterable: Any = (), /) -> Any:
    members = collect("set", iterable)
    return frozenset(members) if type(members) is set else hash_sets.converted(members, True)


@handles(collections.defaultdict)
def _defaultdict(factory: Any = None, /, *args: Any, **kwargs: Any) -> Any:
    return new_container(collections.defaultdict(factory, dict_entries(*args, **kwargs)))


@handles(collections.deque)
def _deque(iterable: Any = (), maxlen: Any = None) -> Any:
    queue = current_trace().new(collections.deque((), concretely(maxlen, "`maxlen`")))
    call_method(queue, "extend", (to_list(iterable),), {})
    return queue


def _from_keys(keys: Any, value: Any = None, /) -> Any:
    return collect("dict", mapped(keys, lambda key: (key, value)))


def _note_handed_over(item: Any) -> None:
    """Record an object given to the caller's list, so that it is built only once per call.

    An object made in a loop is left out, since it is a different one in each iteration.
    """
    trace = current_trace()
    if isinstance(item, Array):
        born = item.born if item.window == View.whole(item.storage.type.shape) else 0
    else:
        born = trace.birth(item) if is_plain_object(item) else 0
    if born and not trace.exporting and all(born < loop.first_start for loop in trace.loops):
        trace.handed_over[id(item)] = item


def _is_numbers(item: Any) -> bool:
    """Whether `item` is a number or a plain tuple of numbers, which has no identity to keep."""
    if type(item) is tuple:
        return bool(item) and all(map(_is_numbers, item))
    return isinstance(item, Scalar) or type(item) in (bool, int, float)


def _append_to_callers_list(owner: AppendOnlyList, name: str, value: Any) -> None:
    """Append to the caller's list at run time, so that its length needs no guard."""
    value = to_list(value) if name == "extend" else [value]
    if owner.buffer is not None and name == "append" and _is_numbers(value[0]):
        call_method(owner.buffer, "append", value, {})
        return
    pending = [*value]
    while pending:
        _note_handed_over(pending[-1])
        item = untensored(pending.pop())
        if isinstance(item, Rows):
            current_trace().logged += (column.array.storage for column in item.columns)
        elif isinstance(item, Array):
            current_trace().logged.append(item.storage)
        elif isinstance(item, tuple):
            pending += item
        elif isinstance(item, Facade):
            pending += item.parts
        elif isinstance(item, Variant):
            pending += item.options.values()
        elif is_plain_object(item) and current_trace().captures.find(item) is None:
            if current_trace().birth(item) < current_trace().path_start:
                raise AliasingError(
                    "an object that may still change is appended to the caller's list"
                )
            current_trace().frozen[id(item)] = item
            for part in take_apart(item)[1]:
                pending += part if type(part) is Items else [part]
    call_on_host("list.extend", list.extend, (owner, value), {})


@rule
def _container_methods(callee: Any) -> Handler | None:
    if isinstance(callee, StandInMethod) and isinstance(callee.owner, AppendOnlyList):
        if callee.name not in ("append", "extend"):
            raise AliasingError("the caller's list is both appended to and read")
        return functools.partial(_append_to_callers_list, callee.owner, callee.name)
    if isinstance(callee, BuiltinMethodType) and type(callee.__self__) is MappingProxyType:
        return lambda *args: callee(*map(as_key, args[:1]), *args[1:])
    kinds = (tuple, frozenset, *MUTABLE_CONTAINERS)
    if (
        isinstance(callee, MethodDescriptorType | WrapperDescriptorType)
        and callee.__objclass__ in kinds
    ):
        return lambda owner, *args, **kwargs: dispatch(
            call_method, owner, callee.__name__, args, kwargs
        )
    if isinstance(callee, BuiltinMethodType | MethodWrapperType) and isinstance(
        callee.__self__, kinds
    ):
        return lambda *args, **kwargs: call_method(callee.__self__, callee.__name__, args, kwargs)
    if isinstance(callee, BuiltinMethodType) and callee.__name__ == "fromkeys":
        if callee.__self__ is dict:
            return on_each_option(_from_keys)
        return lambda keys, value=None: adopt(callee([*map(as_key, iterate(keys))], value))
    if isinstance(callee, MethodType) and callee.__name__ in ("_replace", "_asdict", "_make"):
        if callee.__func__.__globals__.get("__name__") == "collections":
            return lambda *args, **kwargs: adopt(callee(*map(to_tuple, args), **kwargs))
    return None
