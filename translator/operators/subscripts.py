"""Subscripts: reading, writing and deleting `value[key]`."""

from __future__ import annotations

import collections
import enum
from typing import Any

import numpy as np

from tostatic.runtime import functions
from tostatic.runtime.functions.library import INDEX_OBJECTS
from tostatic.runtime.functions.library.splitting import Pieces
from tostatic.runtime.staging.values import Deferred, Scalar, Staged, from_index
from tostatic.runtime.tensor.tensor import Tensor
from tostatic.translator.tracing import facades, rows
from tostatic.translator.tracing.branches import dispatch
from tostatic.translator.tracing.budget import OPERATION
from tostatic.translator.tracing.devices import is_cupy_index_object
from tostatic.translator.tracing.lazy_dicts import LazyDict
from tostatic.translator.tracing.places import MUTABLE_CONTAINERS, container_base
from tostatic.translator.tracing.trace import current_trace

from . import characters, dictionaries, entries, hash_tables, list_methods, lists
from .array_calls import array_operand
from .iterables import iterate
from .protocols import adopt, as_key, concretely, require_understood, user_method
from .ranges import StagedRange, to_index

_LONGEST_UNROLLED_TEXT = 8


class Items:
    """Wraps an object so that converted code's subscripts of it are traced."""

    def __init__(self, owner: Any) -> None:
        self._owner = owner

    def __getitem__(self, key: Any) -> Any:
        if isinstance(self._owner, LazyDict):
            return entries.get_item(self._owner, key)
        return _with_plain_key(get_item, self._owner, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        if isinstance(self._owner, LazyDict):
            entries.set_item(self._owner, key, value)
        else:
            _with_plain_key(lambda owner, key: set_item(owner, key, value), self._owner, key)

    def __delitem__(self, key: Any) -> None:
        _with_plain_key(delete_item, self._owner, key)


def item_to_append_to(owner: Any, key: Any) -> Any:
    """Evaluate `owner[key]`, where the result is only the receiver of `append` or `extend`."""
    if isinstance(owner, LazyDict):
        return entries.get_item(owner, key, appends=True)
    return Items(owner)[key]


def _with_plain_key(function: Any, owner: Any, key: Any) -> Any:
    """Call `function(owner, key)` for each option of the `Variant`s among them."""
    current_trace().budget.spend(OPERATION)
    if getattr(type(key), "stands_for", None) is tuple:
        key.refuse()
    if type(key) is tuple:
        return dispatch(lambda owner, *parts: function(owner, parts), owner, *key)
    return dispatch(function, owner, key)


def get_item(owner: Any, key: Any) -> Any:
    method = user_method(owner, "__getitem__")
    return method(key) if method else get_builtin_item(owner, key)


def get_builtin_item(owner: Any, key: Any) -> Any:
    """Trace `owner[key]`, ignoring any `__getitem__` of the user's."""
    if isinstance(owner, Tensor):
        return owner[array_operand(key)]
    if isinstance(owner, Staged):
        return functions.get_item(owner, array_operand(key, tensors=False))
    if dictionaries.is_keyed_by_data(owner, key):
        return dictionaries.look_up(owner, key, lambda: _missing_by_data(owner, key))
    if coded := characters.keyed_by_codes(owner, key):
        code = characters.code_of(key)
        return dictionaries.look_up(coded, code, lambda: _missing_by_data(owner, key))
    if isinstance(owner, dict):
        hash_tables.note_key(owner, key)
        return _look_up(owner, as_key(key))
    if isinstance(owner, list | tuple | collections.deque):
        if isinstance(key, slice):
            return lists.get_slice(owner, key)
        return lists.get_item(owner, to_index(key))
    if isinstance(owner, Pieces):
        if isinstance(key, slice):
            return owner[key]
        message = "list index out of range"
        return owner.item(lists.checked_position(to_index(key), owner.length, message))
    if id(owner) in INDEX_OBJECTS:
        return INDEX_OBJECTS[id(owner)](key)
    if is_cupy_index_object(owner):
        return current_trace().inputs.devices.subscript(owner, key)
    if owner is np.s_ or owner is np.index_exp:
        return owner[key]
    if isinstance(owner, range) and isinstance(key, Scalar):
        position = lists.checked_position(
            to_index(key), len(owner), "range object index out of range"
        )
        return from_index(owner.start + position * owner.step)
    if type(owner) is str and isinstance(key, Scalar) and _stays_staged(owner, key):
        position = lists.checked_position(to_index(key), len(owner), "string index out of range")
        return characters.at(owner, position)
    if type(owner) is bytes and _needs_run(key):
        return facades.lifted(owner)[key]
    if isinstance(owner, StagedRange | Deferred):
        owner = owner.concrete("indexing this")
    require_understood(owner, "indexed")
    item = owner[concretely(key, f"indexing a {type(owner).__name__}")]
    return (
        current_trace().captures.fixed(item, "an enum member")
        if isinstance(item, enum.Enum)
        else adopt(item)
    )


def _needs_run(key: Any) -> bool:
    """Whether an index or a slice of constant bytes is known only when the function runs."""
    trace = current_trace()
    parts = (key.start, key.stop, key.step) if type(key) is slice else (key,)
    staged = [part for part in parts if isinstance(part, Scalar)]
    if trace.strategy.unroll or not trace.strategy.stages_constants:
        return any(map(dictionaries.comes_from_data, staged))
    return any(trace.evaluator.unknowns(part.read()) for part in staged)


def _stays_staged(text: str, position: Scalar) -> bool:
    """Whether to stage a character, rather than unroll the loops to get a constant one."""
    if dictionaries.comes_from_data(position):
        return True
    trace = current_trace()
    is_long = len(text) > _LONGEST_UNROLLED_TEXT and not trace.strategy.unroll
    return is_long and bool(trace.evaluator.unknowns(position.read()))


def _look_up(owner: dict[Any, Any], key: Any) -> Any:
    from .calls import convert_call

    if not dict.__contains__(owner, key):
        if method := user_method(owner, "__missing__"):
            return method(key)
        if isinstance(owner, collections.defaultdict) and owner.default_factory is not None:
            set_builtin_item(owner, key, convert_call(owner.default_factory)())
    return dict.__getitem__(owner, key)


def _missing_by_data(owner: dict[Any, Any], key: Scalar) -> Any:
    if method := user_method(owner, "__missing__"):
        return method(key)
    if isinstance(owner, collections.defaultdict) and owner.default_factory is not None:
        hash_tables.note_key(owner, key)
        raise dictionaries.new_key_error()
    raise KeyError(key)


def set_item(owner: Any, key: Any, value: Any) -> None:
    method = user_method(owner, "__setitem__")
    method(key, value) if method else set_builtin_item(owner, key, value)


def set_builtin_item(owner: Any, key: Any, value: Any) -> None:
    """Trace `owner[key] = value`, ignoring any `__setitem__` of the user's."""
    hash_tables.note_key(owner, key)
    if isinstance(owner, Staged | Tensor):
        tensors = isinstance(owner, Tensor)
        key = array_operand(key, tensors)
        dispatch(lambda item: owner.__setitem__(key, array_operand(item, tensors)), value)
    elif isinstance(owner, list) and not isinstance(key, slice):
        lists.set_item(owner, to_index(key), value)
    elif dictionaries.is_keyed_by_data(owner, key):
        dictionaries.replace(owner, key, lambda known: _change(owner, "__setitem__", known, value))
    elif method := list_methods.find(owner, "__setitem__", (key,)):
        method(owner, key, value)
    else:
        value = [*iterate(value)] if isinstance(owner, list) else value
        _change(owner, "__setitem__", key, value)


def delete_item(owner: Any, key: Any) -> None:
    method = user_method(owner, "__delitem__")
    method(key) if method else _change(owner, "__delitem__", key)


def _change(owner: Any, name: str, key: Any, *value: Any) -> None:
    require_understood(owner, "written to")
    if not isinstance(owner, MUTABLE_CONTAINERS) or isinstance(owner, set):
        if isinstance(owner, Staged) and not value:
            raise ValueError("cannot delete array elements")
        if hasattr(type(owner), "__setitem__") and not isinstance(owner, bytearray):
            getattr(owner, name)(key, *value)
            return
        raise TypeError(f"{type(owner).__name__!r} object does not support item assignment")
    if not value and (method := list_methods.find(owner, name, (key,))):
        method(owner, key)
        return
    key = as_key(key) if isinstance(owner, dict) else concretely(key, "indexing a list")
    current_trace().change(owner)
    if rows.has_rows(owner):
        lists.replace(owner, rows.expanded(owner, "changing part of this list"))
    getattr(container_base(owner), name)(owner, key, *value)
