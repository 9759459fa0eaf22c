"""Vectorises a kernel over all pairs of short rows, such as a matrix of distances, across the rows.

    for i, j:                                     for tile:
        for k: total += f(x[i, k], y[j, k])  ->       for k, lane: rows[k, lane] = y[j(lane), k]
                                                      for i:
                                                          for k, lane: totals[lane] += f(...)

The transposed tile stays in the first-level cache, and no sum crosses the lanes of a vector.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tostatic.kernels import ir
from tostatic.kernels.analysis import (
    accesses_in,
    defined_in,
    has_loops,
    loops_in,
    size_of,
    written_in,
)
from tostatic.kernels.builder import Body, load, loop
from tostatic.kernels.cost import CPU, estimate_size, work_of_one_item
from tostatic.kernels.index import Index, at_least, minimum, stride_of, substitute, symbols_in

from .axes import unrolled_by
from .outer_vectorize import in_tiles_of
from .reductions import over_partials, partial_of

_WIDTHS = (256, 128, 64, 32)
"""The widths of a tile, of which the widest that fits the cache and gives four tiles is used."""
_TILE_BYTES = CPU.first_level_cache_bytes // 2
_MOST_UNROLLED_WORK = 320
_LONGEST_ROW = 32
"""The longest row that is tiled. A longer one is faster as vectors along the row."""
_FEWEST_READS = 8
"""The number of times that a row must be read for a copy of it to pay."""


def tile_pairs(statements: Sequence[ir.Statement]) -> Body:
    """Tiles each kernel among the statements that compares all pairs of short rows."""
    return [_tiled(each) if isinstance(each, ir.Loop) else each for each in statements]


def _tiled(kernel: ir.Loop) -> ir.Loop:
    if not kernel.axes or not has_loops(kernel.body):
        return kernel
    loops = [*loops_in([kernel])]
    if any(x.ordered or x.private for x in loops) or any(x.position for x in kernel.reductions):
        return kernel
    extents = symbols_in(axis.extent for each in loops for axis in each.axes)
    if extents & defined_in([kernel]) or any(isinstance(x, ir.If) for x in ir.walk(kernel.body)):
        return kernel
    *others, lanes = kernel.axes
    nest = kernel
    if others:
        inner = ir.Loop(others, kernel.body, list(map(partial_of, kernel.reductions)))
        nest = ir.Loop([lanes], [inner], over_partials(kernel.reductions, inner.reductions))
    rows = _Rows(nest)
    body = rows.redirected(nest.body, [])
    if not rows.copies or rows.jumps:
        return kernel
    row_bytes = sum(estimate_size(x.shape) * x.dtype.itemsize for x in rows.copies.values())
    widths = (
        x for x in _WIDTHS if x * row_bytes <= _TILE_BYTES and not at_least(4 * x - 1, lanes.extent)
    )
    if (width := next(widths, None)) is None:
        return kernel
    nest = replace(nest, body=rows.copying + _unrolled(body), private=list(rows.copies.values()))
    return in_tiles_of(nest, lanes, width)


def _unrolled(statements: Sequence[ir.Statement]) -> Body:
    """Unrolls the loops along rows, since each of their steps loads and stores the totals."""
    result: Body = []
    for each in statements:
        if not isinstance(each, ir.Loop):
            result.append(each)
        elif has_loops(each.body):
            result.append(replace(each, body=_unrolled(each.body)))
        elif len(each.axes) > 1 or any(x.position for x in each.reductions):
            result.append(each)
        else:
            most = _MOST_UNROLLED_WORK // work_of_one_item(each)
            factors = [x for x in range(2, min(most, 16) + 1) if each.axes[0].extent % x == 0]
            result += unrolled_by(each, factors[-1]) if factors else [each]
    return result


class _Rows:
    """Gives each iteration of a loop private copies of the rows that it reads again and again."""

    def __init__(self, nest: ir.Loop) -> None:
        self.lane = nest.axes[0].counter
        self.inside, self.written = defined_in(nest.body), written_in(nest.body)
        self.copies: dict[ir.Load, ir.Buffer] = {}
        """The copies, by the first item of their rows."""
        self.copying: Body = []
        self.jumps = False
        """Whether an inner loop has an access that would not be contiguous across the lanes."""

    def redirected(self, statements: Sequence[ir.Statement], around: list[ir.Axis]) -> Body:
        """The statements, reading the copies. `around` has the axes of the loops around them."""
        result: Body = []
        for each in statements:
            if isinstance(each, ir.Loop):
                each = replace(each, body=self.redirected(each.body, around + each.axes))
            elif around and (accesses := accesses_in([each])):
                if stride_of(accesses[0].offset, self.lane) in (0, 1):
                    counters = {axis.counter for axis in around}
                    self.jumps |= bool(symbols_in([accesses[0].offset]) & self.inside - counters)
                elif isinstance(each, ir.Let) and (copy := self._copy(accesses[0], around)):
                    each = replace(each, value=ir.Load(copy, around[-1].counter))
                else:
                    self.jumps = True
            result.append(each)
        return result

    def _copy(self, access: ir.Load | ir.Store, around: list[ir.Axis]) -> ir.Buffer | None:
        *others, along = around
        start: Index = substitute(access.offset, {along.counter: 0})
        if (
            access.buffer in self.written
            or not isinstance(along.extent, int)
            or along.extent > _LONGEST_ROW
            or stride_of(access.offset, along.counter) != 1
            or symbols_in([start]) & self.inside
            or estimate_size(axis.extent for axis in others) < _FEWEST_READS
        ):
            return None
        first = ir.Load(access.buffer, start)
        if first not in self.copies:
            self.copies[first] = copy = ir.Buffer(
                "row", first.buffer.dtype, "private", (along.extent,)
            )

            def fill(into: Body, column: ir.Local) -> None:
                into.append(ir.Store(copy, column, load(into, first.buffer, start + column)))

            # A loop that never runs need not have its subscripts in range.
            self.copying.append(loop(along.extent * minimum(size_of(others), 1), fill))
        return self.copies[first] if self.copies[first].shape == (along.extent,) else None
