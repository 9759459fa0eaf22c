"""Spreads long scans, and the search for true items, over the device.

Each thread takes one chunk. It finds the chunk's total; the totals are scanned in the same way; and
it goes through the chunk again, starting from the total of those before. The grouping is fixed.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from tostatic.kernels import ir
from tostatic.kernels.index import Index, at_least, maximum, minimum

from . import uses
from .flattening import with_offsets
from .rewriting import INT64, Temporaries, arithmetic, axis, compare, let, position_in, size_of

CHUNK = 64
_LONGEST_SERIAL = 4 * CHUNK
_ENOUGH_ROWS = 2**14
_DEEPEST = 3
"""How often a length that is known only at run time is cut into chunks."""
_ASSOCIATIVE = frozenset(
    """add multiply maximum minimum fmax fmin logical_and logical_or logical_xor bitwise_and
    bitwise_or bitwise_xor""".split()
)


@dataclass(frozen=True)
class _Scan:
    """At each point of `rows`: `before`, then along `axis`: `lets`, `result`, and `after`."""

    rows: list[ir.Axis]
    before: list[ir.Statement]
    axis: ir.Axis
    lets: list[ir.Statement]
    item: ir.Operand
    combine: ir.ScalarFunction
    result: ir.Local
    after: list[ir.Statement]


def spread_scan(statement: ir.Statement, temporaries: Temporaries) -> list[ir.Statement] | None:
    if isinstance(statement, ir.Nonzero):
        scan = _true_items(statement)
    elif (found := _recognised(statement)) and not _is_short(found):
        scan = found
    else:
        return None
    lines = statement.lines if isinstance(statement, ir.Loop) else ()
    return [
        replace(each, lines=lines) if isinstance(each, ir.Loop) else each
        for each in _spread(scan, temporaries, depth=0)
    ]


def _true_items(call: ir.Nonzero) -> _Scan:
    along, rank = axis(call.size), ir.Local("rank", INT64)
    lets: list[ir.Statement] = []
    is_true = let(lets, ir.Load(call.mask, along.counter))
    count = ir.ScalarFunction("cast", (is_true.dtype,), INT64, "((ts_i64){0})")
    item = let(lets, ir.Apply(count, (is_true,)))
    store = ir.If(is_true, [ir.Store(call.result, rank - 1, along.counter)])
    return _Scan([], [], along, lets, item, arithmetic("add", INT64), rank, [store])


def _recognised(outer: ir.Statement) -> _Scan | None:
    """The form in which the lowering writes a scan: `running = where(i, combined, item)`."""
    if not isinstance(outer, ir.Loop) or not outer.body:
        return None
    rows, (*before, loop) = ([], [outer]) if outer.ordered else (outer.axes, outer.body)
    if not (isinstance(loop, ir.Loop) and loop.ordered and len(loop.axes) == 1):
        return None
    assigns = [each for each in loop.body if isinstance(each, ir.Assign)]
    if len(assigns) != 1 or any(each.private or each.reductions for each in (outer, loop)):
        return None
    place, running = loop.body.index(assigns[0]), assigns[0].target
    lets, after = loop.body[:place], loop.body[place + 1 :]
    definitions = {each.target: each for each in lets if isinstance(each, ir.Let)}
    if len(definitions) < len(lets) or not all(isinstance(each, ir.Let) for each in before):
        return None

    def call_of(operand: ir.Operand) -> ir.Apply | None:
        found = definitions.get(operand) if isinstance(operand, ir.Local) else None
        return found.value if found and isinstance(found.value, ir.Apply) else None

    result, choice = assigns[0].value, call_of(assigns[0].value)
    if choice is None or choice.function.name != "where" or not isinstance(result, ir.Local):
        return None
    started, combined, item = call_of(choice.operands[0]), *choice.operands[1:]
    step = call_of(combined)
    if started is None or started.function.name != "cast":
        return None
    if started.operands != (loop.axes[0].counter,):
        return None
    if step is None or step.operands != (running, item) or not _can_regroup(step.function):
        return None
    replaced = running, combined, result
    before, lets = (
        [each for each in part if uses.results_of(each)[0] not in replaced]
        for part in (before, lets)
    )
    if not {running, combined}.isdisjoint(uses.mentioned_in([*before, *lets, *after])):
        return None
    if uses.loaded_in([outer]) & uses.stored_in([outer]) or any(uses.loops_in(after)):
        return None
    if not uses.defined_in([outer]).isdisjoint(uses.locals_in([loop.axes[0].extent])):
        return None
    return _Scan(rows, before, loop.axes[0], lets, item, step.function, result, after)


def _can_regroup(combine: ir.ScalarFunction) -> bool:
    """Beyond rounding, a product of floats could overflow in a chunk and not in the whole."""
    if combine.result.kind in "fc" and combine.name == "multiply":
        return False
    return combine.name in _ASSOCIATIVE and (combine.name, combine.result.char) != ("add", "e")


def _is_short(scan: _Scan) -> bool:
    return at_least(_LONGEST_SERIAL, scan.axis.extent) or at_least(size_of(scan.rows), _ENOUGH_ROWS)


def _spread(scan: _Scan, temporaries: Temporaries, depth: int) -> list[ir.Statement]:
    length, dtype = scan.axis.extent, scan.combine.result
    if _is_short(scan) or (depth == _DEEPEST and not isinstance(length, int)):
        return [ir.Loop(scan.rows, _walk(scan, 0, length, None)[0])]
    chunks = axis((length + (CHUNK - 1)) // CHUNK)
    axes, start = [chunks, *scan.rows], chunks.counter * CHUNK
    place, count = position_in(axes), minimum(CHUNK, length - start)
    statements: list[ir.Statement] = []
    totals, scanned = (temporaries.allocate(statements, dtype, size_of(axes)) for _ in range(2))

    body, total = _walk(replace(scan, after=[]), start, count, None)
    statements.append(ir.Loop(axes, [*body, ir.Store(totals, place, total)]))

    along = axis(chunks.extent)
    lets: list[ir.Statement] = []
    item = let(lets, ir.Load(totals, position_in([along, *scan.rows])))
    result = ir.Local("result", dtype)
    store = ir.Store(scanned, position_in([along, *scan.rows]), result)
    of_totals = _Scan(scan.rows, [], along, lets, item, scan.combine, result, [store])
    statements += _spread(of_totals, temporaries, depth + 1)

    previous = maximum(chunks.counter - 1, 0) * size_of(scan.rows) + position_in(scan.rows)
    statements.append(ir.Loop(axes, _walk(scan, start, count, ir.Load(scanned, previous))[0]))
    return statements


def _walk(
    scan: _Scan, start: Index, count: Index, carried: ir.Load | None
) -> tuple[list[ir.Statement], ir.Local]:
    """One thread's pass, and its total. `carried` is the total of what lies before `start`."""
    dtype, step = scan.combine.result, axis(count)
    position = start + step.counter
    outer = [*scan.before]
    initial = ir.Constant.of(0, dtype) if carried is None else let(outer, carried)
    running = let(outer, initial, mutable=True)
    body: list[ir.Statement] = [ir.Let(scan.axis.counter, ir.IndexValue(position))]
    body += with_offsets(scan.lets, {scan.axis.counter: position})
    # The first item passes unchanged, since `combine` need not have an identity.
    started = let(body, compare("greater", scan.axis.counter if carried else step.counter, 0))
    combined = let(body, ir.Apply(scan.combine, (running, scan.item)))
    where = ir.ScalarFunction("where", (started.dtype, dtype, dtype), dtype, "({0} ? {1} : {2})")
    body.append(ir.Let(scan.result, ir.Apply(where, (started, combined, scan.item))))
    body.append(ir.Assign(running, scan.result))
    body += with_offsets(scan.after, {scan.axis.counter: position})
    return [*outer, ir.Loop([step], body, ordered=True)], running
