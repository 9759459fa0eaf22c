"""Builds a scatter as a sort of its updates by destination, and a segmented reduction.

The sort depends only on the destinations, so a loop can reuse it. One thread applies the updates of
an element in their order. Where they can be reassociated, it takes each whole chunk of a long
segment as one total, which a team has computed. The grouping is fixed, so results repeat exactly.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tostatic.kernels import ir
from tostatic.kernels.analysis import locals_in, needed_for, position_in, size_of
from tostatic.kernels.builder import INT64, Temporaries, arithmetic, compare, let, new_axis
from tostatic.kernels.cuda.dialect import identity_of
from tostatic.kernels.index import Index, at_least, contiguous_strides, maximum, minimum
from tostatic.kernels.transforms import bind

from .scans import serial_scan, where

CHUNK = 256
_MOST_TOTALS = 1024
"""The most chunk totals that one thread adds. More are summed in chunks themselves."""
_GREATER = ir.ScalarFunction("maximum", (INT64, INT64), INT64, "({0} > {1} ? {0} : {1})")


@dataclass(frozen=True)
class Updates:
    """The updates of a scatter, each of which stores `item` at `target[key + shift]`.

    There is one at each point of `axes` and `columns`, computed by `lets`. The `key` is the same
    for all columns, and the `shift` for all points of `axes`. With `combine`, the item is combined
    with the old value.
    """

    axes: list[ir.Axis]
    columns: list[ir.Axis]
    lets: list[ir.Statement]
    target: ir.Buffer
    key: Index
    shift: Index
    item: ir.Operand
    combine: ir.ScalarFunction | None
    lines: tuple[tuple[str, int], ...]

    def kernel(self, along: ir.Axis, body: list[ir.Statement]) -> ir.Loop:
        """A kernel over `along` and the columns, which are innermost so that accesses coalesce."""
        return replace(bind(ir.Loop([along, *self.columns], body), {}), lines=self.lines)

    def in_column(self, position: Index) -> Index:
        return position * size_of(self.columns) + position_in(self.columns)


@dataclass(frozen=True)
class Segments:
    """Sorted updates: `order[i]` is the i-th of them, and its segment begins at `starts[i]`."""

    keys: ir.Buffer
    order: ir.Buffer
    starts: ir.Buffer


def sort_places(updates: Updates, temporaries: Temporaries) -> tuple[list[ir.Statement], Segments]:
    """The statements that sort the updates by destination and find the segments' starts."""
    size, result = size_of(updates.axes), list[ir.Statement]()
    keys, order, starts = (temporaries.allocate(result, INT64, size) for _ in range(3))
    body = needed_for(updates.lets, locals_in([updates.key]))
    body.append(ir.Store(keys, position_in(updates.axes), let(body, ir.IndexValue(updates.key))))
    result.append(replace(bind(ir.Loop(updates.axes, body), {}), lines=updates.lines))
    result.append(ir.Sort(order, keys, 1, size, positions=True, lines=updates.lines))

    along, lets = new_axis(size), list[ir.Statement]()
    key, previous = (
        let(lets, ir.Load(keys, let(lets, ir.Load(order, position))))
        for position in (along.counter, maximum(along.counter - 1, 0))
    )
    is_first = let(lets, compare("not_equal", key, previous))
    own_start = let(lets, where(is_first, along.counter, ir.Constant.of(0, INT64)))
    scan, body, start = serial_scan(along, lets, own_start, _GREATER)
    body.append(ir.Store(starts, along.counter, start))
    return [*result, replace(scan, lines=updates.lines)], Segments(keys, order, starts)


def apply_updates(
    updates: Updates, segments: Segments, temporaries: Temporaries
) -> list[ir.Statement]:
    """The statements that reduce each segment, whose last thread stores the result."""
    size, result = size_of(updates.axes), list[ir.Statement]()
    levels = _gather(updates, segments, temporaries, result) if updates.combine else []
    along, body, then = new_axis(size), list[ir.Statement](), list[ir.Statement]()
    end = along.counter + 1
    following = let(body, ir.Load(segments.starts, minimum(end, size - 1)))
    is_final = let(body, compare("equal", let(body, ir.IndexValue(size - end)), 0))
    next_start = let(body, where(is_final, let(body, ir.IndexValue(size)), following))
    body.append(ir.If(let(body, compare("greater", next_start, along.counter)), then))

    source = _position(then, ir.Load(segments.order, along.counter))
    place = let(then, ir.Load(segments.keys, source)) + updates.shift
    if updates.combine is None:
        then += [*_update_numbered(updates, source), ir.Store(updates.target, place, updates.item)]
    else:
        total = let(then, let(then, ir.Load(updates.target, place)), mutable=True)
        start = _position(then, ir.Load(segments.starts, along.counter))
        _fold(updates, levels, total, start, end, then)
        then.append(ir.Store(updates.target, place, total))
    return [*result, updates.kernel(along, body)]


def _update_numbered(updates: Updates, number: ir.Local) -> list[ir.Statement]:
    statements: list[ir.Statement] = []
    strides = contiguous_strides([each.extent for each in updates.axes])
    for place, (each, stride) in enumerate(zip(updates.axes, strides, strict=True)):
        counter = number // stride % each.extent if place else number // stride
        statements.append(ir.Let(each.counter, ir.IndexValue(counter)))
    return [*statements, *updates.lets]


def _gather(
    updates: Updates, segments: Segments, temporaries: Temporaries, into: list[ir.Statement]
) -> list[ir.Buffer]:
    """Buffers of the items in sorted order, and of one or two levels of chunk totals."""
    size, dtype, columns = size_of(updates.axes), updates.item.dtype, size_of(updates.columns)
    levels = [temporaries.allocate(into, dtype, size * columns)]

    def item_at(position: Index, body: list[ir.Statement]) -> ir.Operand:
        if len(levels) > 1:
            return let(body, ir.Load(levels[-1], updates.in_column(position)))
        body += _update_numbered(updates, _position(body, ir.Load(segments.order, position)))
        body.append(ir.Store(levels[0], updates.in_column(position), updates.item))
        return updates.item

    combine = _within_chunks(updates)
    if combine is None or (identity := identity_of(combine)) is None:
        along, body = new_axis(size), list[ir.Statement]()
        item_at(along.counter, body)
        into.append(updates.kernel(along, body))
        return levels
    for _ in range(1 if at_least(_MOST_TOTALS * CHUNK, size) else 2):
        # Only whole chunks have a use for their total, but every item has to be gathered.
        chunk = new_axis((size + (CHUNK - 1) * (len(levels) == 1)) // CHUNK)
        step, body = new_axis(minimum(CHUNK, size - chunk.counter * CHUNK)), []
        item = item_at(chunk.counter * CHUNK + step.counter, body)
        total = ir.Reduction(ir.Local("total", dtype), combine, identity, item)
        levels.append(temporaries.allocate(into, dtype, chunk.extent * columns))
        store = ir.Store(levels[-1], updates.in_column(chunk.counter), total.target)
        into.append(updates.kernel(chunk, [ir.Loop([step], body, [total]), store]))
        size = size // CHUNK
    return levels


def _within_chunks(updates: Updates) -> ir.ScalarFunction | None:
    """The function that totals the items of a chunk, if there is one."""
    combine, dtype = updates.combine, updates.item.dtype
    if combine is None or combine.result != dtype:
        return None
    return (
        arithmetic("add", dtype) if combine.name == "subtract" and dtype.char in "fd" else combine
    )


def _fold(
    updates: Updates,
    levels: Sequence[ir.Buffer],
    total: ir.Local,
    start: Index,
    end: Index,
    into: list[ir.Statement],
) -> None:
    """Combines `levels[0][start:end]` into `total`, taking whole chunks from the next level."""

    def in_order(first: Index, last: Index) -> None:
        assert updates.combine is not None
        step, body = new_axis(last - first), list[ir.Statement]()
        item = let(body, ir.Load(levels[0], updates.in_column(first + step.counter)))
        body.append(ir.Assign(total, let(body, ir.Apply(updates.combine, (total, item)))))
        into.append(ir.Loop([step], body, ordered=True))

    if len(levels) == 1:
        in_order(start, end)
        return
    first_chunk = (start + (CHUNK - 1)) // CHUNK
    end_chunk = maximum(first_chunk, end // CHUNK)
    in_order(start, minimum(first_chunk * CHUNK, end))
    _fold(updates, levels[1:], total, first_chunk, end_chunk, into)
    in_order(minimum(end_chunk * CHUNK, end), end)


def _position(into: list[ir.Statement], load: ir.Load) -> ir.Local:
    local = ir.Local("position", INT64, 0)
    into.append(ir.Let(local, load))
    return local
