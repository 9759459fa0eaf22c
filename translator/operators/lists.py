"""Indexing Python lists by run-time positions, and lists whose length is a run-time value."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tostatic.kernels.index import Index, at_least
from tostatic.runtime import functions
from tostatic.runtime.errors import TranslationError
from tostatic.runtime.ir.program import INT64
from tostatic.runtime.ops import elementwise, structure
from tostatic.runtime.ops.structure import Failure
from tostatic.runtime.staging.values import Array, Rows, Scalar, from_index, snapshot
from tostatic.translator.tracing import forms, rows
from tostatic.translator.tracing.branches import branch
from tostatic.translator.tracing.markers import Variant
from tostatic.translator.tracing.merging import Merger
from tostatic.translator.tracing.trace import current_trace

from .protocols import adopt, concretely

_LONGEST_SWITCH = 64
_LONGEST_LOOP_UNROLLED_FOR_AN_INDEX = 32


def as_rows(
    items: Sequence[Any], numbers_only: bool = False, also: Sequence[Any] = ()
) -> Rows | None:
    """All the items as one `Rows` that could hold `also` too, if they are alike."""
    if len(items) == 1 and isinstance(items[0], Rows) and not also:
        return items[0]
    everything = [*items, *also]
    if not everything or any(isinstance(item, Variant) for item in everything):
        return None
    merger = Merger(current_trace())
    row = forms.row_form([merger.describe_row(item) for item in everything])
    if row is None or (numbers_only and isinstance(row, forms.ArrayForm)):
        return None
    packed = Array.new(snapshot(rows.pack(items, row)))
    for item in items if isinstance(row, forms.ArrayForm) else ():
        packed.storage.may_alias((item.array if isinstance(item, Rows) else item).storage)
    return Rows(packed, rows.kind_of(row))


def checked_position(position: Index, length: Index, message: str) -> Index:
    """Counted from the start, and known to be in range."""
    if at_least(position, 0) and at_least(length, position + 1):
        return position
    if at_least(-1, position) and at_least(position + length, 0):
        return position + length
    trace = current_trace()
    emit, index = trace.emit, trace.builder.index
    if isinstance(position, int):
        wrapped: Index = position + length if position < 0 else position
    else:
        negative = emit(elementwise.less, index(position), index(0))
        wrapped = emit(elementwise.where, negative, index(position + length), index(position))
    above = emit(elementwise.greater_equal, index(wrapped), index(0))
    below = emit(elementwise.less, index(wrapped), index(length))
    trace.check(
        emit(elementwise.logical_and, above, below), Failure.with_message(IndexError, message)
    )
    bounded = emit(structure.bounded, index(wrapped), lower=0, upper=length - 1)
    bounded.lower, bounded.upper = 0, length - 1
    return bounded


def _prefer_unrolling(position: Index) -> None:
    """Raise if short enclosing loops would make the position a constant by unrolling."""
    trace = current_trace()
    unknowns = trace.knowledge.unknowns(trace.builder.index(position))
    short = (
        loop.parameters
        for loop in trace.loops
        if isinstance(loop.count, int) and loop.count <= _LONGEST_LOOP_UNROLLED_FOR_AN_INDEX
    )
    if (
        unknowns
        and all(each.type == (INT64, ()) for each in unknowns)
        and unknowns <= set().union(*short)
    ):
        _concrete(position)


def _concrete(position: Index) -> int:
    fix = "use an array in place of the list, or a list of at most 64 items"
    return int(Scalar(position, weak=True).concrete("indexing this list", fix))


def get_item(items: Sequence[Any], position: Index) -> Any:
    if not rows.has_rows(items):
        if isinstance(position, int):
            return items[position]
        _prefer_unrolling(position)
        packed = as_rows(items, numbers_only=True)
        if packed is None and not _can_switch(items):
            return items[_concrete(position)]
    elif isinstance(position, int) and _is_plain_up_to(items, position):
        return items[position]
    else:
        packed = as_rows(items)
    name = "tuple" if isinstance(items, tuple) else "list"
    position = checked_position(position, rows.length(items), f"{name} index out of range")
    return _switch(items, position) if packed is None else packed.item(from_index(position))


def _is_plain_up_to(items: Sequence[Any], position: int) -> bool:
    passed = items[: position + 1] if position >= 0 else items[position:]
    return not any(isinstance(item, Rows) for item in passed)


def _can_switch(items: Sequence[Any]) -> bool:
    """Worth a branch for each item: there are few, and unrolling loops is no better a way."""
    trace = current_trace()
    in_counted_loop = any(loop.count is not None for loop in trace.loops)
    alike = all(isinstance(item, Array) for item in items) and _are_alike(items)
    return 0 < len(items) <= _LONGEST_SWITCH and (
        alike or not in_counted_loop or trace.strategy.exact
    )


def _are_alike(arrays: Sequence[Array]) -> bool:
    return len({(array.dtype, array.ndim) for array in arrays}) == 1


def _switch(items: Sequence[Any], position: Index) -> Any:
    if len(items) == 1:
        return items[0].item(from_index(position)) if isinstance(items[0], Rows) else items[0]
    trace, half = current_trace(), len(items) // 2
    length, index = rows.length(items[:half]), trace.builder.index
    return branch(
        trace.emit(elementwise.less, index(position), index(length)),
        lambda: _switch(items[:half], position),
        lambda: _switch(items[half:], position - length),
    )


def get_slice(items: Sequence[Any], key: slice) -> Any:
    packed = as_rows(items) if rows.has_rows(items) else None
    if packed is None:
        plain = rows.expanded(items, "slicing this list") if rows.has_rows(items) else items
        return adopt(plain[concretely(key, "slicing a list")])
    return adopt([Rows(packed.array[key], packed.kind)])


def set_item(items: list[Any], position: Index, value: Any) -> None:
    trace = current_trace()
    if not isinstance(position, int) and not rows.has_rows(items):
        _prefer_unrolling(position)
    elif isinstance(position, int) and _is_plain_up_to(items, position):
        trace.change(items)
        list.__setitem__(items, position, value)
        return
    packed = as_rows(items, also=[value])
    if packed is None or (packed.kind == "array" and not rows.has_rows(items)):
        expanded = rows.expanded(items, "assigning to an item of this list")
        expanded[position if isinstance(position, int) else _concrete(position)] = value
        trace.change(items)
        list.__setitem__(items, slice(None), expanded)
        return
    position = checked_position(position, rows.length(items), "list assignment index out of range")
    # The old rows may still be another list's, or an item that was taken out earlier.
    updated = Array.new(packed.array.read())
    functions.set_item(updated, from_index(position), value)
    for alias in (packed.array, value) if packed.kind == "array" else ():
        updated.storage.may_alias(alias.storage)
    _replace(items, Rows(updated, packed.kind))


def pop(items: list[Any], position: Index = -1) -> Any:
    if isinstance(position, int) and _is_plain_up_to(items, position) and items:
        current_trace().change(items)
        return list.pop(items, position)
    packed = as_rows(items)
    if packed is None or position not in (0, -1):
        raise TranslationError(
            "only the first or last item can be popped from a list whose length depends on the data",
            "keep the items in an array, with a count beside it",
        )
    taken = checked_position(position, rows.length(items), "pop from empty list")
    _replace(items, Rows(packed.array[1:] if position == 0 else packed.array[:-1], packed.kind))
    return packed.item(from_index(taken))


def _replace(items: list[Any], packed: Rows) -> None:
    trace = current_trace()
    trace.change(items)
    trace.has_rows = True
    list.__setitem__(items, slice(None), [packed])
