"""Splits a few long reductions into many short ones, so that they can fill the device.

    for column: total = sum(x[row, column] for row); rest

becomes

    for chunk, column: partials[chunk, column] = sum(x[row, column] for row in chunk)
    for column: total = sum(partials[chunk, column] for chunk); rest
"""

from __future__ import annotations

from dataclasses import replace

from tostatic.kernels import ir
from tostatic.kernels.index import at_least, minimum

from . import uses
from .flattening import with_offsets
from .rewriting import INT64, Temporaries, position_in
from .teams import runs_down_columns

_FEW_ROWS, _ROW_CHUNK = 64, 2048
_FEW_COLUMNS, _COLUMN_CHUNK = 2048, 512
_FEWEST_CHUNKS = 16


def split_reduction(outer: ir.Statement, temporaries: Temporaries) -> list[ir.Statement] | None:
    if not isinstance(outer, ir.Loop):
        return None
    place = next((at for at, x in enumerate(outer.body) if not isinstance(x, ir.Let)), None)
    if place is None or outer.ordered or outer.private or not outer.axes:
        return None
    before, inner, after = outer.body[:place], outer.body[place], outer.body[place + 1 :]
    if not isinstance(inner, ir.Loop) or inner.ordered or not inner.axes:
        return None
    if not inner.reductions or any(uses.loops_in(after)):
        return None
    if uses.loaded_in(before) & uses.stored_in([inner]):  # `before` runs in both kernels
        return None
    if not uses.defined_in([outer]).isdisjoint(uses.locals_in([inner.axes[0].extent])):
        return None
    columns = runs_down_columns(outer)
    few, length = (_FEW_COLUMNS, _COLUMN_CHUNK) if columns else (_FEW_ROWS, _ROW_CHUNK)
    count = uses.iterations(outer)
    if not isinstance(count, int) or count > few:
        return None
    if at_least(_FEWEST_CHUNKS * length, inner.axes[0].extent):
        return None
    return _split(outer, before, inner, after, length, temporaries)


def _split(
    outer: ir.Loop,
    before: list[ir.Statement],
    inner: ir.Loop,
    after: list[ir.Statement],
    length: int,
    temporaries: Temporaries,
) -> list[ir.Statement]:
    axis, count = inner.axes[0], uses.iterations(outer)
    chunks = (axis.extent + (length - 1)) // length
    chunk = ir.Local("chunk", INT64, 0, chunks - 1)
    step = ir.Local("step", INT64, 0, length - 1)
    offset = position_in(outer.axes)
    allocations: list[ir.Statement] = []
    stores: list[ir.Statement] = []
    loads: list[ir.Statement] = []
    finish: list[ir.Statement] = []

    def partials(local: ir.Local) -> ir.Buffer:
        buffer = temporaries.allocate(allocations, local.dtype, chunks * count)
        stores.append(ir.Store(buffer, chunk * count + offset, local))
        return buffer

    first, second = [], []
    for reduction in inner.reductions:
        partial = ir.Local("partial", reduction.target.dtype)
        loaded = ir.Local("partial", reduction.target.dtype)
        loads.append(ir.Let(loaded, ir.Load(partials(partial), chunk * count + offset)))
        within = best = None
        if reduction.position is not None:
            within, best, found = (ir.Local("position", INT64) for _ in range(3))
            finish.append(ir.Let(found, ir.Load(partials(within), best * count + offset)))
            finish.append(ir.Let(reduction.position, ir.IndexValue(best * length + found)))
        first.append(replace(reduction, target=partial, position=within))
        second.append(replace(reduction, value=loaded, position=best))

    counter = chunk * length + step
    body = [ir.Let(axis.counter, ir.IndexValue(counter))]
    steps = ir.Axis(step, minimum(length, axis.extent - chunk * length))
    part = replace(
        inner,
        axes=[steps, *inner.axes[1:]],
        body=[*body, *with_offsets(inner.body, {axis.counter: counter})],
        reductions=first,
    )
    over_chunks = ir.Axis(chunk, chunks)
    return [
        *allocations,
        ir.Loop([over_chunks, *outer.axes], [*before, part, *stores], lines=outer.lines),
        replace(outer, body=[*before, ir.Loop([over_chunks], loads, second), *finish, *after]),
    ]
