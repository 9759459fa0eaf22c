"""Stream compaction: finds the true items of a mask by a block scan that gives each its rank.

The loop that counts them, to size the result, also leaves the count of each chunk for the scan.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tostatic.kernels import analysis, ir
from tostatic.kernels.analysis import footprint
from tostatic.kernels.builder import BOOL, INT64, Temporaries, arithmetic, let, new_axis
from tostatic.kernels.cuda.dialect import ChunkLoop
from tostatic.kernels.transforms import bind

from .rules import map_blocks
from .scan_chunks import ALONG_MEMORY, Chunks, Scan

_COUNT = ir.ScalarFunction("cast", (BOOL,), INT64, "((ts_i64){0})")


def spread_masks(schedule: ir.Schedule) -> ir.Schedule:
    """Replaces each `Nonzero` with a block scan of its mask."""
    temporaries = Temporaries(schedule.slots)

    def visit(statements: Sequence[ir.Statement]) -> list[ir.Statement]:
        result: list[ir.Statement] = []
        for statement in statements:
            if isinstance(statement, ir.Nonzero):
                _append_search(statement, result, temporaries)
            else:
                result.append(map_blocks(statement, visit))
        return result

    body = visit(schedule.body)
    return replace(schedule, body=body, slots=temporaries.slots)


def _append_search(call: ir.Nonzero, into: list[ir.Statement], temporaries: Temporaries) -> None:
    along, rank, lets = new_axis(call.size), ir.Local("rank", INT64), list[ir.Statement]()
    is_true = let(lets, ir.Load(call.mask, along.counter))
    item = let(lets, ir.Apply(_COUNT, (is_true,)))
    store = ir.If(is_true, [ir.Store(call.result, rank - 1, along.counter)])
    scan = Scan(
        along, lets, item, arithmetic("add", INT64), ir.Constant.of(0, INT64), rank, [store]
    )
    if ALONG_MEMORY.is_needless(1, call.size):
        into.append(ir.Loop([], scan.whole(), lines=call.lines))
        return
    counting = _counting_loop(call, into)
    rows = ir.Loop([], [], lines=counting[0].lines if counting else call.lines)
    chunks = Chunks(rows, scan, ALONG_MEMORY, temporaries)
    if counting is None:
        into += [*chunks.setup, chunks.summing_kernel()]
    else:
        place = into.index(counting[0])
        joined = _joined(into[place - 1], *counting, call) if place else None
        start = place if joined is None else place - 1
        into[start : place + 1] = [*chunks.setup, _in_chunks(*(joined or counting), chunks)]
    into.append(chunks.scanning_kernel())


def _counting_loop(
    call: ir.Nonzero, before: Sequence[ir.Statement]
) -> tuple[ir.Loop, ir.Reduction] | None:
    """The latest loop that counts the mask's true items, if it is unchanged since, and its sum."""
    storage, sizes = analysis.storage_of(call.mask), analysis.locals_in([call.size])
    for statement in reversed(before):
        if isinstance(statement, ir.Loop) and (count := _count_in(statement, call)):
            return statement, count
        writes = (buffer for each in ir.walk([statement]) for buffer in footprint(each).writes)
        if storage in map(analysis.storage_of, writes) or set(sizes) & {
            *analysis.assigned_in([statement])
        }:
            break
    return None


def _is_itemwise(loop: ir.Loop, call: ir.Nonzero) -> bool:
    """Whether the loop has one plain iteration for each item of the mask."""
    return (
        not (loop.ordered or loop.private or any(each.position for each in loop.reductions))
        and [each.extent for each in loop.axes] == [call.size]
        and all(type(each) in (ir.Let, ir.Store) for each in loop.body)
    )


def _stored_item(loop: ir.Loop, call: ir.Nonzero) -> ir.Operand | None:
    """The value that each iteration stores in its own item of the mask, if it stores no other."""
    storage = analysis.storage_of(call.mask)
    stores = [
        x for x in loop.body if isinstance(x, ir.Store) and storage in analysis.stored_in([x])
    ]
    places = [(each.buffer, each.offset) for each in stores]
    return stores[0].value if places == [(call.mask, loop.axes[0].counter)] else None


def _joined(
    writing: ir.Statement, counting: ir.Loop, count: ir.Reduction, call: ir.Nonzero
) -> tuple[ir.Loop, ir.Reduction] | None:
    """Fuses the loops that write a mask and count it, which are apart if it has several axes."""
    if counting.reductions != [count] or analysis.stored_in([counting]):
        return None
    if not (isinstance(writing, ir.Loop) and _is_itemwise(writing, call)):
        return None
    if (item := _stored_item(writing, call)) is None:
        return None
    body = [*writing.body]
    count = replace(count, value=let(body, ir.Apply(_COUNT, (item,))))
    return replace(writing, body=body, reductions=[*writing.reductions, count]), count


def _count_in(loop: ir.Loop, call: ir.Nonzero) -> ir.Reduction | None:
    """The reduction of `loop` that counts the mask's true items, if it has one."""
    if not _is_itemwise(loop, call):
        return None
    values = {each.target: each.value for each in loop.body if isinstance(each, ir.Let)}
    items = [_stored_item(loop, call)]
    if analysis.storage_of(call.mask) not in analysis.stored_in([loop]):
        element = ir.Load(call.mask, loop.axes[0].counter)
        items = [local for local, value in values.items() if value == element]
    for reduction in loop.reductions:
        value = values.get(reduction.value) if isinstance(reduction.value, ir.Local) else None
        if reduction.combine.name == "add" and isinstance(value, ir.Apply):
            is_count = (value.function.name, value.function.result) == ("cast", INT64)
            if is_count and value.operands[0] in items:
                return reduction
    return None


def _in_chunks(loop: ir.Loop, count: ir.Reduction, chunks: Chunks) -> ir.Loop:
    """Rewrites the counting loop to also store the count of each chunk."""
    chunk = new_axis(chunks.count)
    partials = {x: replace(x, target=ir.Local("partial", x.target.dtype)) for x in loop.reductions}
    part = replace(chunks.over(chunk, loop.axes[0], loop.body), reductions=[*partials.values()])
    totals = [replace(each, value=partial.target) for each, partial in partials.items()]
    body: list[ir.Statement] = [part, chunks.store_total(chunk, partials[count].target)]
    kernel = bind(ir.Loop([chunk], body, totals), {})
    assert isinstance(copy := kernel.body[0], ir.Loop)
    kernel.body[0] = ChunkLoop(copy.axes, copy.body, copy.reductions)
    return replace(kernel, lines=loop.lines)
