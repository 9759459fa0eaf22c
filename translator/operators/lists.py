"""Indexing Python lists by run-time positions, and lists whose length is a run-time value."""

from __future__ import annotations

import collections
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tostatic.kernels.index import Index, at_least, maximum
from tostatic.runtime import functions
from tostatic.runtime.ir.program import INT64, Variable
from tostatic.runtime.ops import elementwise, structure
from tostatic.runtime.ops.structure import Failure
from tostatic.runtime.staging.values import Array, Rows, Scalar, from_index, snapshot
from tostatic.translator.tracing import abstract_values, records, rows
from tostatic.translator.tracing.branches import branch
from tostatic.translator.tracing.merging import Merger
from tostatic.translator.tracing.places import container_base, fill
from tostatic.translator.tracing.strategy import Request, Retry
from tostatic.translator.tracing.trace import current_trace

from .protocols import adopt, concretely, python_type
from .ranges import unknowns_in

_LONGEST_SWITCH = 64
"""The most items of a list that is indexed at run time by branching on the position."""
_LONGEST_LOOP_UNROLLED_FOR_AN_INDEX = 32
_MOST_COPIES_UNROLLED_AGAIN = 8
_LONGEST_REPEATED_LIST = 1_000
"""Above this length, `[x] * n` is stored as an array."""


def as_rows(
    items: Sequence[Any],
    numbers_only: bool = False,
    also: Sequence[Any] = (),
    scalars_only: bool = False,
) -> Rows | None:
    """Pack the items into one `Rows` that could hold `also` too; None unless they are alike.

    `scalars_only` admits None and tuples as well as numbers, and numbers of several types.
    """
    everything = [*items, *also]
    if not everything:
        return None
    is_packed = len(everything) == 1 and isinstance(everything[0], Rows)
    merger = Merger(current_trace(), by_value=not (numbers_only or scalars_only))
    row = abstract_values.abstract_row([merger.describe_row(item) for item in everything])
    if (
        row is None
        or (numbers_only and not isinstance(row, abstract_values.Number))
        or (scalars_only and not records.holds_only_scalars(row))
    ):
        return None
    if is_packed:
        return everything[0]  # type: ignore[no-any-return]
    packing = records.Packing()
    return _from_columns(row, packing.columns(items, row), packing)


def _from_columns(
    row: abstract_values.AbstractValue, columns: Sequence[Variable], packing: records.Packing
) -> Rows:
    arrays = [Array.new(snapshot(column)) for column in columns]
    packed = records.from_columns(row, arrays, packing.repeats())
    for column in packed.columns:
        for source in packing.arrays if column.kind == "array" else ():
            column.array.storage.may_alias(source.storage)
    return packed


def repeated(items: Sequence[Any], count: Index, by_data: bool = False) -> list[Any] | None:
    """Stage `items * count` as `Rows` if it is long or of run-time length; else return None."""
    if by_data and (len(items) != 1 or rows.has_rows(items)):
        packed = as_rows(items, scalars_only=True)
        times = from_index(maximum(count, 0))
        return [packed.map(lambda x: functions.call(np.tile, (x, times), {}))] if packed else None
    is_short = isinstance(count, int) and count <= _LONGEST_REPEATED_LIST
    if type(items) is not list or len(items) != 1 or is_short or rows.has_rows(items):
        return None
    packed = as_rows(items, scalars_only=True)
    if packed is None:
        return None
    times = from_index(maximum(count, 0))
    return [packed.map(lambda column: functions.call(np.broadcast_to, (column, times), {}).copy())]


def checked_position(position: Index, length: Index, message: str) -> Index:
    """Check a list index against `length`, and make it non-negative."""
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
    unknowns = unknowns_in(position)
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


def _is_unrolled_enough(items: Sequence[Any]) -> bool:
    """Whether to stop unrolling for a list of numbers, since copies multiply in nested loops."""
    is_nested = current_trace().unrolled_copies > _MOST_COPIES_UNROLLED_AGAIN
    return is_nested and all(isinstance(x, Scalar | int | float | np.number) for x in items)


def _follows_from_counters(position: Index) -> bool:
    """Whether unrolling enclosing loops, of any length, might make the position a constant."""
    trace = current_trace()
    counted = (loop.parameters for loop in trace.loops if loop.count is not None)
    unknowns = unknowns_in(position)
    return all(x.type == (INT64, ()) for x in unknowns) and unknowns <= set().union(*counted)


def _concrete(position: Index) -> int:
    fix = "use an array in place of the list, or a list of at most 64 items"
    return int(Scalar(position, weak=True).concrete("indexing this list", fix))


def get_item(items: Sequence[Any], position: Index) -> Any:
    """Trace `items[position]` for a list, tuple or deque. The position may be staged."""
    from . import picks

    if isinstance(position, int) and not rows.has_rows(items):
        return items[position]
    name = next((x.__name__ for x in (tuple, collections.deque) if isinstance(items, x)), "list")
    trace, owner, items = current_trace(), items, [*items]
    if id(owner) in trace.possible_tables and trace.strategy.tables is None:
        raise Retry(Request.NESTED_LISTS_AS_ARRAYS)
    if not rows.has_rows(items):
        if picks.loop_of(position) and _follows_from_counters(position) and picks.are_alike(owner):
            position = checked_position(position, len(items), f"{name} index out of range")
            return picks.pick(items, position)
        if not _is_unrolled_enough(items):
            _prefer_unrolling(position)
        packed = as_rows(items, scalars_only=True)
        if not items:
            raise IndexError(f"{name} index out of range")
        if packed is None and not _can_switch(items, position):
            return items[_concrete(position)]
    elif isinstance(position, int) and _is_plain_up_to(items, position):
        return items[position]
    else:
        packed = as_rows(items)
    position = checked_position(position, rows.length(items), f"{name} index out of range")
    if packed is None:
        return _switch(items, position)
    item = packed.item(from_index(position))
    has_own_rows = not packed.repeats or trace.deferred.is_table(owner)
    if type(item) is list and type(owner) is list and has_own_rows:
        trace.taken_rows[id(item)] = (item, owner, packed, position)
    return item


def _is_plain_up_to(items: Sequence[Any], position: int) -> bool:
    """Whether no `Rows` lies between `position` and the end that it counts from."""
    passed = [*items][: position + 1] if position >= 0 else [*items][position:]
    return not any(isinstance(item, Rows) for item in passed)


def _can_switch(items: Sequence[Any], position: Index) -> bool:
    """Whether to index by a branch per item: there are few, and unrolling loops is no better."""
    trace = current_trace()
    in_counted_loop = any(loop.count is not None for loop in trace.loops)
    may_unroll = in_counted_loop and _follows_from_counters(position)
    alike = all(isinstance(item, Array) for item in items) and _are_alike(items)
    return 0 < len(items) <= _LONGEST_SWITCH and (alike or not may_unroll or trace.strategy.exact)


def _are_alike(arrays: Sequence[Array]) -> bool:
    return len({(array.dtype, array.ndim) for array in arrays}) == 1


def _switch(items: Sequence[Any], position: Index) -> Any:
    """Stage `items[position]` as a binary search of branches."""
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
    if rows.is_queue(items):
        raise TypeError("sequence index must be integer, not 'slice'")
    packed = None
    if rows.has_rows(items):
        packed = as_rows(items)
    elif type(items) is list and _has_unknown_bound(key):
        packed = as_rows(items, scalars_only=True)
    if packed is None:
        plain = rows.expanded(items, "slicing this list") if rows.has_rows(items) else items
        return adopt(plain[concretely(key, "slicing a list")])
    part = [packed.map(lambda column: column[key])]
    return adopt(type(items)(part) if python_type(items) is tuple else part)  # type: ignore[call-arg]


def _has_unknown_bound(key: slice) -> bool:
    unknowns = current_trace().evaluator.unknowns
    bounds = [x for x in (key.start, key.stop, key.step) if isinstance(x, Scalar)]
    for bound in bounds:
        _prefer_unrolling(functions.to_index(bound))
    return any(unknowns(bound.read()) for bound in bounds)


def set_item(items: list[Any], position: Index, value: Any) -> None:
    """Trace `items[position] = value`. A staged position packs the list into `Rows`."""
    from .tables import write_through

    if write_through(items, position, value):
        return
    is_plain = not rows.has_rows(items)
    if isinstance(position, int) and (is_plain or _is_plain_up_to(items, position)):
        current_trace().change(items)
        list.__setitem__(items, position, value)
        return
    if is_plain and not _is_unrolled_enough([*items, value]):
        _prefer_unrolling(position)
    packed = as_rows(
        items, also=[value], scalars_only=is_plain and _follows_from_counters(position)
    )
    if packed is None:
        expanded = rows.expanded(items, "assigning to an item of this list")
        expanded[position if isinstance(position, int) else _concrete(position)] = value
        replace(items, expanded)
        return
    position = checked_position(position, rows.length(items), "list assignment index out of range")
    packing, row = records.Packing(), records.abstract_item(packed)
    packing.note(packed)
    columns = []
    for column, cell in zip(packed.columns, packing.cells(value, row), strict=True):
        # The old rows may still be another list's, or an item that was taken out earlier.
        updated = Array.new(column.array.read())
        functions.set_item(updated, from_index(position), cell)
        columns.append(updated.read())
    replace(items, [_from_columns(row, columns, packing)])


def _packed(items: Sequence[Any]) -> Rows:
    packed = as_rows(items)
    if packed is None:
        raise rows.mixed_items_error()
    return packed


def _part(packed: Rows, start: Index | None, stop: Index | None) -> Rows:
    key = slice(*(None if bound is None else from_index(bound) for bound in (start, stop)))
    return packed.map(lambda column: column[key])


def pop(items: Any, position: Index = -1) -> Any:
    is_plain = not rows.has_rows(items)
    base: Any = container_base(items)
    if not base.__len__(items):
        raise IndexError(f"pop from empty {base.__name__}")
    if isinstance(position, int) and (is_plain or _is_plain_up_to(items, position)):
        current_trace().change(items)
        item = base.__getitem__(items, position)
        base.__delitem__(items, position)
        return item
    if is_plain:
        _prefer_unrolling(position)
    packed = _packed(items)
    message = "pop from empty list" if position in (0, -1) else "pop index out of range"
    taken = checked_position(position, packed.count, message)
    before = [] if position == 0 else [_part(packed, None, -1 if position == -1 else taken)]
    after = [] if position == -1 else [_part(packed, 1 if position == 0 else taken + 1, None)]
    replace(items, before + after)
    return packed.item(from_index(taken))


def insert(items: Any, position: Index, value: Any) -> None:
    if not items or position == 0:
        replace(items, [value, *items])
    elif isinstance(position, int) and not rows.has_rows(items):
        replace(items, [*[*items][:position], value, *[*items][position:]])
    else:
        if not rows.has_rows(items):
            _prefer_unrolling(position)
        packed = _packed(items)
        replace(items, [_part(packed, None, position), value, _part(packed, position, None)])


def splice(items: list[Any], key: slice, new: list[Any]) -> None:
    """Stage `items[key] = new`, for a slice with no step."""
    packed = _packed(items)
    before = packed.map(lambda column: column[: 0 if key.start is None else key.start])
    end = before.count + packed.map(lambda column: column[key]).count
    replace(items, [before, *new, _part(packed, end, None)])


def backwards(items: Sequence[Any]) -> list[Any]:
    """The items in reverse order, including those inside `Rows`."""
    flipped: Callable[[Array], Array] = lambda column: column[::-1]  # noqa: E731
    return [x.map(flipped) if isinstance(x, Rows) else x for x in [*items][::-1]]


def keep_newest(queue: Any, items: list[Any], at_end: bool) -> None:
    """Set a deque's contents, dropping from the opposite end what exceeds its `maxlen`."""
    limit = queue.maxlen
    if limit is None or at_least(limit, rows.length(items)):
        replace(queue, items if limit is None or len(items) <= limit else [_packed(items)])
    elif limit:
        replace(queue, [_part(_packed(items), *((-limit, None) if at_end else (None, limit)))])


def replace(items: Any, contents: list[Any]) -> None:
    """Replace all the contents of a list or deque, in a way that the journal can undo."""
    current_trace().change(items)
    fill(items, contents)
