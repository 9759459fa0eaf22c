"""Outer-loop vectorisation, for a nest whose inner loops would jump through memory.

    for j:                          for tile:
        total = 0                       for lane: totals[lane] = 0
        for i: total += a[i, j]   ->    for i:
        b[j] = total                        for lane: totals[lane] += a[i, tile * W + lane]
                                        for lane: b[tile * W + lane] = totals[lane]

The values of each `j` are combined in an order that does not depend on the width of a tile.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from tostatic.kernels.analysis import (
    access_of,
    assigned_in,
    defined_in,
    free_locals,
    has_loops,
    results_of,
    written_in,
)
from tostatic.kernels.builder import INT64, new_axis, strips_of
from tostatic.kernels.cost import CPU
from tostatic.kernels.index import Index, at_least, product, stride_of, substitute, symbols_in
from tostatic.kernels.ir import (
    Axis,
    Buffer,
    If,
    Let,
    Load,
    Local,
    Loop,
    Reduction,
    Statement,
    Store,
    walk,
)
from tostatic.kernels.transforms import bind, copied, map_branches

from .reductions import accumulated_in_blocks, over_partials, partial_of

_NARROWEST_TILE, _WIDEST_TILE = CPU.vector_bytes, 8 * CPU.vector_bytes
"""In lanes. The narrowest tile fills a vector even with items of one byte."""
_TILE_BYTES = 3 * CPU.first_level_cache_bytes // 8
"""The room for a tile's private arrays, which share the cache with its inputs."""
_TILE_WITH_PRIVATE_BUFFERS = 32
_LONGEST_SHORT_ROW = 15
_LONGEST_WINDOW = 256


def vectorize_outer_loops(statements: Sequence[Statement]) -> list[Statement]:
    """Makes an outer axis the innermost one, in tiles, in each nest where that pays."""
    tiled: list[Statement] = []
    for statement in statements:
        if isinstance(statement, If):
            statement = map_branches(statement, vectorize_outer_loops)
        elif isinstance(statement, Loop):
            axis = _axis_for_lanes(statement)
            if axis and not _is_better_inside(statement, axis):
                statement = _tiled(statement, axis)
            else:
                statement = replace(statement, body=vectorize_outer_loops(statement.body))
        tiled.append(statement)
    return tiled


def _varying_with(counter: Local, loop: Loop) -> set[Local]:
    """The locals of the loop's body that may differ where only `counter` does."""
    varying, written = {counter} | assigned_in(loop.body), written_in(loop.body)
    for statement in walk(loop.body):
        if isinstance(statement, Loop):
            varying.update(results_of(statement))
        elif isinstance(statement, Let):
            is_stored = isinstance(statement.value, Load) and statement.value.buffer in written
            if is_stored or not varying.isdisjoint(free_locals([statement])):
                varying.add(statement.target)
    return varying - {counter}


def _strided_accesses(loop: Loop, counter: Local, inner: Loop) -> int:
    """The number of accesses of `inner` that are neither adjacent nor repeated along `counter`."""
    computed = _varying_with(counter, inner if inner.axes[-1].counter is counter else loop)
    return sum(
        stride_of(access.offset, counter) not in (-1, 0, 1)
        or not computed.isdisjoint(symbols_in([access.offset]))
        for access in map(access_of, walk(inner.body))
        if access and access.buffer not in loop.private
    )


def _innermost_in(loop: Loop) -> list[Loop]:
    return [x for x in walk(loop.body) if isinstance(x, Loop) and x.axes and not has_loops(x.body)]


def _is_better_inside(loop: Loop, axis: Axis) -> bool:
    """Whether a loop further in has lanes that jump less than those along `axis` would."""
    for middle in loop.body:
        if isinstance(middle, Loop) and (other := _axis_for_lanes(middle)):
            nested = _innermost_in(middle)
            ours = sum(_strided_accesses(loop, axis.counter, x) for x in nested)
            theirs = sum(_strided_accesses(middle, other.counter, x) for x in nested)
            if theirs < ours and not at_least(_LONGEST_SHORT_ROW, other.extent):
                return True
    return False


def _axis_for_lanes(loop: Loop) -> Axis | None:
    """The axis of `loop` that vectorises better than its inner loops do, if there is one."""
    inner = [x for x in walk(loop.body) if isinstance(x, Loop)]
    innermost = _innermost_in(loop)
    if loop.ordered or not innermost or any(x.position for x in loop.reductions):
        return None
    sizes = [axis.extent for x in inner for axis in x.axes]
    sizes += [size for buffer in loop.private for size in buffer.shape]
    if symbols_in(sizes) & defined_in([loop]) or any(x.private for x in inner):
        return None
    best = None
    fewest = sum(_strided_accesses(loop, x.axes[-1].counter, x) + x.ordered for x in innermost)
    for axis in reversed(loop.axes):
        jumps = sum(_strided_accesses(loop, axis.counter, x) for x in innermost)
        if jumps < fewest and not at_least(3, axis.extent):
            best, fewest = axis, jumps
    if best is None and loop.axes and _has_only_short_rows(loop, innermost):
        return loop.axes[-1]
    if best is None and loop.axes and _is_sliding_window(loop, innermost):
        return loop.axes[-1]
    return best


def _is_sliding_window(loop: Loop, innermost: Sequence[Loop]) -> bool:
    """Whether, as in a convolution, a long outer axis reads adjacent items like the inner ones."""
    last = loop.axes[-1]
    return (
        not at_least(_NARROWEST_TILE - 1, last.extent)
        and not loop.private
        and all(x.reductions and not _strided_accesses(loop, last.counter, x) for x in innermost)
        and all(
            at_least(_LONGEST_WINDOW, x.axes[-1].extent) or _has_window(x, last.counter)
            for x in innermost
        )
    )


def _has_window(inner: Loop, counter: Local) -> bool:
    """Whether `inner` reads one array along both axes, so that a tile's items stay in the cache."""
    return any(
        all(stride_of(access.offset, x) in (-1, 1) for x in (counter, inner.axes[-1].counter))
        for access in filter(None, map(access_of, inner.body))
    )


def _has_only_short_rows(loop: Loop, innermost: Sequence[Loop]) -> bool:
    """Whether jumping from row to row costs less than reducing a poorly filled vector in each."""
    return (
        not at_least(_NARROWEST_TILE - 1, loop.axes[-1].extent)
        and all(at_least(_LONGEST_SHORT_ROW, inner.axes[-1].extent) for inner in innermost)
        and any(_is_costly_to_fold(x) for inner in innermost for x in inner.reductions)
    )


def _is_costly_to_fold(reduction: Reduction) -> bool:
    return reduction.position is not None or reduction.target.dtype.kind == "f"


def _tile_width(loop: Loop, extent: Index) -> int:
    """The lanes in a tile. Wide tiles read long runs, and narrow ones keep more threads busy."""
    if not isinstance(extent, int):
        return _TILE_WITH_PRIVATE_BUFFERS if loop.private else _WIDEST_TILE // 2
    width = _TILE_WITH_PRIVATE_BUFFERS if loop.private else _NARROWEST_TILE
    while not loop.private and width < _WIDEST_TILE and 4 * width <= extent:
        width *= 2
    return min(width, extent)


def _tiled(loop: Loop, axis: Axis) -> Loop:
    """Vectorises along `axis`, in tiles whose private arrays fit the first-level cache."""
    narrower = width = _tile_width(loop, axis.extent)
    tiled, lane_loops = _in_tiles(loop, axis, width)
    lane_bytes = sum(buffer.dtype.itemsize for buffer in tiled.private)
    while not loop.private and narrower * lane_bytes > _TILE_BYTES and narrower > _NARROWEST_TILE:
        narrower //= 2
    if narrower != width:
        tiled, lane_loops = _in_tiles(loop, axis, narrower)
    return replace(tiled, body=_with_own_locals(tiled.body, lane_loops))


def in_tiles_of(loop: Loop, axis: Axis, width: int) -> Loop:
    """Vectorises along `axis`, in tiles of `width` lanes."""
    tiled, lane_loops = _in_tiles(loop, axis, width)
    return replace(tiled, body=_with_own_locals(tiled.body, lane_loops))


def _in_tiles(loop: Loop, axis: Axis, width: int) -> tuple[Loop, list[Loop]]:
    """The tiled loop and its lane loops, which still share their counter and their locals."""
    outer = [other for other in loop.axes if other is not axis]
    start: Index = 0
    length: Index = width
    if axis.extent != width:
        tiles, start, length = strips_of(axis.extent, width)
        outer.append(tiles)
    lanes = new_axis(length)
    one = bind(replace(loop, axes=[axis]), {axis.counter: start + lanes.counter})
    spreader = _Spreader(lanes, width, one)
    body = spreader.spread(_accumulating(one.body, spreader))
    partials = list(map(partial_of, one.reductions))
    if partials:
        body.append(spreader.lane_loop([]))
        spreader.lane_loops[-1].reductions = partials
    spreader.pass_values_between_lane_loops()
    totals = over_partials(loop.reductions, partials)
    return Loop(outer, body, totals, spreader.private), spreader.lane_loops


def _with_own_locals(body: Sequence[Statement], lane_loops: Sequence[Loop]) -> list[Statement]:
    """Copies the body of a tile so that each lane loop defines its own counter and locals.

    Index arithmetic sorts terms and proves bounds by the age of symbols. So every integer of the
    body is renewed, oldest first, and a lane's counter stays older than those of the inner loops.
    """
    shared: dict[Local, Local] = {}
    renamed: dict[Statement, dict[Local, Local]] = {loop: {} for loop in lane_loops}
    owners: dict[Local, list[dict[Local, Local]]] = {}
    for loop in lane_loops:
        for local in defined_in([loop]).difference(results_of(loop)):
            owners.setdefault(local, []).append(renamed[loop])
    integers = {x for x in defined_in(body) if x.dtype == INT64}
    integers.difference_update(*map(results_of, lane_loops))
    for local in sorted(integers, key=lambda local: local.order):
        for table in owners.get(local, [shared]):
            bounds = (x and _renamed(x, shared | table) for x in (local.lower, local.upper))
            table[local] = Local(local.name, INT64, *bounds)

    def copy(statement: Statement) -> Statement:
        if isinstance(statement, Loop) and statement not in renamed:
            axes = [Axis(shared[x.counter], _renamed(x.extent, shared)) for x in statement.axes]
            return replace(statement, axes=axes, body=list(map(copy, statement.body)))
        return copied(statement, shared | renamed.get(statement, {}), kept=results_of(statement))

    return list(map(copy, body))


def _renamed(index: Index, names: dict[Local, Local]) -> Index:
    used = symbols_in([index])
    return substitute(index, {old: new for old, new in names.items() if old in used})


def _accumulating(statements: Sequence[Statement], spreader: _Spreader) -> Iterator[Statement]:
    """Lowers inner reductions, and hoists strided loads so that they are gathered only once."""
    for statement in statements:
        if isinstance(statement, Loop):
            body = list(_accumulating(statement.body, spreader))
            changing = defined_in([statement, *body]) | assigned_in(body)
            runs = all(at_least(axis.extent, 1) for axis in statement.axes)
            lifted = [x for x in body if runs and spreader.is_scattered_load(x, changing)]
            yield from lifted
            body = [x for x in body if x not in lifted]
            yield from accumulated_in_blocks(replace(statement, body=body))
        else:
            yield statement


class _Spreader:
    """Moves the loop over lanes inside the other loops of a body."""

    def __init__(self, lanes: Axis, width: int, one: Loop) -> None:
        self.lanes, self.width = lanes, width
        self.varying = {lanes.counter}
        self.written = written_in(one.body)
        self.lane_loops: list[Loop] = []
        self.widened = {
            old: Buffer(old.name, old.dtype, "private", (product(old.shape) * width,))
            for old in one.private
        }
        self.private = list(self.widened.values())

    def spread(self, statements: Iterable[Statement]) -> list[Statement]:
        spread: list[Statement] = []
        waiting: list[Statement] = []
        for statement in statements:
            if isinstance(statement, Loop):
                spread += [self.lane_loop(waiting)] if waiting else []
                spread.append(Loop(statement.axes, self.spread(statement.body), ordered=True))
                waiting = []
            elif self._is_uniform(statement):
                spread.append(statement)
            else:
                self.varying |= defined_in([statement])
                waiting.append(statement)
        return spread + ([self.lane_loop(waiting)] if waiting else [])

    def is_scattered_load(self, statement: Statement, changing: set[Local]) -> bool:
        return (
            isinstance(statement, Let)
            and not statement.mutable
            and isinstance(load := statement.value, Load)
            and load.buffer not in self.written
            and changing.isdisjoint(symbols_in([load.offset]))
            and stride_of(load.offset, self.lanes.counter) not in (0, 1)
        )

    def _is_uniform(self, statement: Statement) -> bool:
        if not isinstance(statement, Let) or statement.mutable:
            return False
        if isinstance(statement.value, Load) and statement.value.buffer in self.written:
            return False
        return self.varying.isdisjoint(free_locals([statement]))

    def lane_loop(self, body: list[Statement]) -> Loop:
        """A loop over the lanes, in which each private buffer has an item for each lane."""
        for statement in walk(body):
            access = access_of(statement)
            if access is None or access.buffer not in self.widened:
                continue
            buffer = self.widened[access.buffer]
            offset = access.offset * self.width + self.lanes.counter
            if isinstance(statement, Store):
                statement.buffer, statement.offset = buffer, offset
            elif isinstance(statement, Let):
                statement.value = Load(buffer, offset)
        self.lane_loops.append(Loop([self.lanes], body))
        return self.lane_loops[-1]

    def pass_values_between_lane_loops(self) -> None:
        """Scalar expansion: a local that one lane loop takes from another goes through an array."""
        lane = self.lanes.counter
        taken = [[x for x in free_locals([loop]) if x in self.varying] for loop in self.lane_loops]
        arrays = {
            local: Buffer(local.name, local.dtype, "private", (self.width,))
            for locals_ in taken
            for local in locals_
        }
        for loop, needed in zip(self.lane_loops, taken, strict=True):
            assigned = assigned_in(loop.body)
            changed = assigned | defined_in(loop.body)
            loads = [Let(x, Load(arrays[x], lane), mutable=x in assigned) for x in needed]
            stores = [Store(array, lane, x) for x, array in arrays.items() if x in changed]
            loop.body = [*loads, *loop.body, *stores]
        self.private += arrays.values()
