"""`len`, `list`, `dict` and the methods of built-in containers, on traced values."""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any

from tostatic.runtime.functions.checks import require_at_least
from tostatic.runtime.functions.library.splitting import Pieces
from tostatic.runtime.staging.values import Array, Deferred, Rows, from_index
from tostatic.translator.tracing import rows
from tostatic.translator.tracing.branches import dispatch
from tostatic.translator.tracing.markers import Variant
from tostatic.translator.tracing.places import MUTABLE_CONTAINERS, container_base
from tostatic.translator.tracing.trace import current_trace

from . import (
    container_operators,
    dictionaries,
    hash_dicts,
    hash_sets,
    hash_tables,
    list_methods,
    lists,
    subscripts,
)
from .calls import convert_call
from .comprehensions import collect, mapped
from .iterables import mapping, unpack
from .protocols import (
    adopt,
    as_key,
    concretely,
    python_type,
    require_understood,
    untensored,
    user_method,
)
from .ranges import StagedRange, to_index

_READERS = frozenset(
    "__contains__ __iter__ __len__ copy count difference get index intersection isdisjoint "
    "issubset issuperset items keys most_common symmetric_difference union values".split()
)
_TAKE_A_KEY = frozenset(
    "__contains__ __delitem__ add discard get move_to_end pop remove setdefault".split()
)
_KEEP_ROWS = frozenset(("append", "clear", "copy", "extend"))
_SHORTEST_LIST_OF_ROWS = 65


def length(value: Any) -> Any:
    """Evaluate `len(value)`, which may be staged."""
    if method := user_method(value, "__len__"):
        return dispatch(_checked_length, method())
    value = untensored(value)
    if isinstance(value, Array) and value.ndim:
        return value.shape[0]
    if isinstance(value, StagedRange):
        return value.size()
    if isinstance(value, Pieces):
        return from_index(value.length)
    if rows.has_rows(value):
        return from_index(rows.length(value))
    require_understood(value, "measured with `len`")
    return len(value.concrete("`len`") if isinstance(value, Deferred) else value)


def _checked_length(count: Any) -> Any:
    """Convert the result of `__len__` to a Python int, as `len` does."""
    if python_type(count) is int and not isinstance(count, int):
        return count  # a check would cost every use of a staged table
    require_at_least(to_index(count), 0, ValueError, "__len__() should return >= 0")
    return from_index(to_index(count))


def to_list(iterable: Any = ()) -> list[Any]:
    """Evaluate `list(iterable)`. The items of a long array stay together, as `Rows`."""
    trace = current_trace()
    if type(iterable) in (list, tuple):
        return trace.new([*iterable])  # type: ignore[no-any-return]
    if isinstance(iterable, Array) and iterable.ndim:
        size = iterable.sizes[0]
        if isinstance(size, int) and size < _SHORTEST_LIST_OF_ROWS:
            return trace.new([*iterable])  # type: ignore[no-any-return]
        trace.has_rows = True
        numbers = iterable.ndim == 1
        packed = (
            Rows(iterable.copy(), "numpy") if numbers else Rows(iterable, "array", origin=object())
        )
        return trace.new([packed])  # type: ignore[no-any-return]
    return collect("list", iterable)  # type: ignore[no-any-return]


def new_container(container: Any) -> Any:
    """Bring a new dict or set into the trace, and return it or its staged replacement."""
    return hash_tables.track(adopt(container))


def dict_entries(source: Any = (), /, **keywords: Any) -> dict[Any, Any]:
    """The entries of `dict(source, **keywords)`, as a plain dict with constant keys."""
    if hasattr(python_type(source), "keys"):
        return {**mapping(source), **keywords}
    return {**collect("dict", mapped(source, lambda pair: unpack(pair, 2, None))), **keywords}


def to_dict(source: Any = (), /, **keywords: Any) -> Any:
    """Evaluate `dict(source, **keywords)`, whose keys may come from the data."""
    if isinstance(source, hash_dicts.HashedDict):
        source = source.items()
    if not hasattr(python_type(source), "keys"):
        source = collect("dict", mapped(source, lambda pair: unpack(pair, 2, None)))
    if not isinstance(source, hash_dicts.HashedDict):
        return new_container(dict_entries(source, **keywords))
    source.update(**keywords)
    return source


def call_method(owner: Any, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Trace a built-in method of a container, journalling any change."""
    if isinstance(owner, hash_tables.HashTable):
        return getattr(owner, name)(*args, **kwargs)
    if name == "__getitem__":
        return dispatch(subscripts.get_builtin_item, owner, *args)
    if args and type(args[0]) is Variant and isinstance(owner, dict | set):
        return dispatch(lambda first: call_method(owner, name, (first, *args[1:]), kwargs), args[0])
    if name == "__setitem__":
        return subscripts.set_builtin_item(owner, *args)
    if not kwargs and (method := list_methods.find(owner, name, args)):
        return method(owner, *args)
    if isinstance(owner, list | tuple | deque) and name in ("count", "index") and len(args) == 1:
        return (list_methods.count_of if name == "count" else list_methods.index_of)(owner, *args)
    if name == "get" and args and dictionaries.is_keyed_by_data(owner, args[0]):
        return dictionaries.look_up(owner, args[0], lambda: args[1] if args[1:] else None)
    if isinstance(owner, list) and name == "pop":
        return lists.pop(owner, *map(to_index, args))
    if isinstance(owner, list) and name == "sort":
        return lists.replace(owner, convert_call(sorted)(owner, **kwargs))
    args = _arguments(owner, name, args)
    if isinstance(owner, dict | set | frozenset) and any(
        isinstance(x, hash_tables.HashTable) for x in args[: 1 if isinstance(owner, dict) else None]
    ):
        if name not in _READERS:
            hash_tables.require_hashed(owner)
        table = hash_sets.converted(hash_sets.as_hashed(owner), isinstance(owner, frozenset))
        return getattr(table, name)(*args)
    if isinstance(owner, frozenset):
        return getattr(frozenset, name)(owner, *args, **kwargs)
    if name not in _READERS and not isinstance(owner, tuple):
        current_trace().change(owner)
    if name not in _KEEP_ROWS and rows.has_rows(owner):
        lists.replace(owner, rows.expanded(owner, f"`list.{name}`"))
    base = tuple if isinstance(owner, tuple) else container_base(owner)
    result = getattr(base, name)(owner, *args, **kwargs)
    is_new = name not in ("get", "pop", "popleft", "setdefault") and result is not owner
    if is_new and isinstance(result, MUTABLE_CONTAINERS):
        return hash_tables.track(current_trace().new(result))
    return result


def _arguments(owner: Any, name: str, args: Sequence[Any]) -> Sequence[Any]:
    """Convert a method's arguments to what Python's own method can take."""
    if not args:
        return args
    if isinstance(owner, dict | set | frozenset) and name in _TAKE_A_KEY:
        hash_tables.note_key(owner, args[0])
        return (as_key(args[0]), *args[1:])
    if isinstance(owner, dict) and name in ("update", "__init__", "__ior__"):
        return (
            to_dict(args[0]) if container_operators.is_traced(args[0]) else dict_entries(args[0]),
        )
    if isinstance(owner, set | frozenset):
        return [x if isinstance(x, hash_sets.HashedFrozenSet) else collect("set", x) for x in args]
    if name in ("extend", "extendleft", "__init__", "__iadd__"):
        items = to_list(args[0])
        return (items if isinstance(owner, list) else rows.expanded(items, "this"), *args[1:])
    if name in ("insert", "rotate"):
        return (concretely(args[0], f"`{name}`"), *args[1:])
    return args
