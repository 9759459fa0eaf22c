"""Fusion of the loops inside a kernel, once unrolling has left them over the same range.

    for i:                                          for i:
        for j: weights[j] = f(x[i], x[j])               for j:
        weights[i] = 0                        ->            weight = 0 if j == i else f(x[i], x[j])
        for j: total += weights[j] * x[j]                   total += weight * x[j]

A processor then does the cheap work of one loop while it waits for the divisions of another.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tostatic.kernels import ir
from tostatic.kernels.analysis import (
    accesses_in,
    assigned_in,
    defined_in,
    free_locals,
    has_loops,
    results_of,
    written_in,
)
from tostatic.kernels.builder import Body, compare, compute, let
from tostatic.kernels.index import Index, at_least, stride_of, symbols_in
from tostatic.kernels.transforms import bind, map_branches

_MOST_STATEMENTS = 300
_MOST_REDUCTIONS = 12
"""Each reduction has a block of its own in the first-level cache."""


def fuse_inner_loops(kernel: ir.Loop) -> Body:
    """Fuses loops that pass values in private buffers, and drops the buffers no longer read."""
    if not any(isinstance(x, ir.Loop) and x.private for x in ir.walk([kernel])):
        return [kernel]
    return [_fused_inside(kernel)]


def _fused_inside(loop: ir.Loop) -> ir.Loop:
    body: Body = []
    for statement in loop.body:
        if isinstance(statement, ir.Loop):
            statement = _fused_inside(statement)
        if not _joins_earlier_loop(statement, body, loop.private):
            body.append(statement)
    body = _forwarded(body)
    read = {x.buffer for x in accesses_in(body) if isinstance(x, ir.Load)}
    unread = set(loop.private) - read
    private = [buffer for buffer in loop.private if buffer in read]
    return replace(loop, body=_without_stores(body, unread), private=private)


def _is_row(statement: ir.Statement) -> bool:
    return (
        isinstance(statement, ir.Loop)
        and len(statement.axes) == 1
        and not (statement.ordered or statement.private or has_loops(statement.body))
    )


def _joins_earlier_loop(statement: ir.Statement, body: Body, private: Sequence[ir.Buffer]) -> bool:
    """Merges a statement into the last loop of `body`, if it can be moved there."""
    if not (isinstance(statement, ir.Store) or _is_row(statement)):
        return False
    position = len(body) - 1
    while position >= 0 and isinstance(body[position], ir.Let | ir.Store):
        position -= 1
    if position < 0 or not isinstance(row := body[position], ir.Loop) or not _is_row(row):
        return False
    # What lies between goes before the fused loop if it can, and otherwise after it.
    early, late = Body(), Body()
    for between in body[position + 1 :]:
        (early if _commutes([row, *late], between) else late).append(between)
    needs_total = not set(results_of(row)).isdisjoint(free_locals([statement]))
    if needs_total or not _commutes(late, statement):
        return False
    if isinstance(statement, ir.Store):
        fused = _with_store_folded_in(row, statement) if statement.buffer in private else None
    else:
        assert isinstance(statement, ir.Loop)
        fused = _fused(row, statement, private)
    if fused is not None:
        body[position:] = [*early, fused, *late]
    return fused is not None


def _buffers(statements: Sequence[ir.Statement]) -> set[ir.Buffer]:
    return {access.buffer for access in accesses_in(statements)}


def _commutes(earlier: Sequence[ir.Statement], later: ir.Statement) -> bool:
    """Whether `later` may run before `earlier`, given that neither assigns an outer local."""
    return (
        defined_in(earlier).isdisjoint(free_locals([later]))
        and written_in(earlier).isdisjoint(_buffers([later]))
        and written_in([later]).isdisjoint(_buffers(earlier))
    )


def _with_store_folded_in(row: ir.Loop, store: ir.Store) -> ir.Loop | None:
    """Folds a later `store` of one item into the loop that fills the row, or returns None.

    The loop then selects the stored value at that item's position.
    """
    (axis,) = row.axes
    match [x for x in accesses_in(row.body) if x.buffer is store.buffer]:
        case [ir.Store(buffer, offset, value) as own] if (
            own in row.body and buffer.dtype.kind != "c"
        ):
            place = store.offset - offset + axis.counter
        case _:
            return None
    if stride_of(offset, axis.counter) != 1 or symbols_in([place]) & defined_in([row]):
        return None
    if not (at_least(place, 0) and at_least(axis.extent - 1, place)):
        return None
    body = [x for x in row.body if x is not own]
    is_hit = let(body, compare("equal", axis.counter, let(body, ir.IndexValue(place))))
    chosen = compute("{0} ? {1} : {2}", buffer.dtype, is_hit, store.value, value, into=body)
    return replace(row, body=[*body, ir.Store(buffer, offset, chosen)])


def _fused(first: ir.Loop, second: ir.Loop, private: Sequence[ir.Buffer]) -> ir.Loop | None:
    """One loop for two over the same range, if the second reads a private buffer of the first."""
    (axis,), (other,) = first.axes, second.axes
    if axis.extent != other.extent or len(first.body) + len(second.body) > _MOST_STATEMENTS:
        return None
    if len(first.reductions) + len(second.reductions) > _MOST_REDUCTIONS:
        return None
    if written_in(first.body).isdisjoint(_buffers(second.body).intersection(private)):
        return None
    second = bind(second, {other.counter: axis.counter})
    body, varying = first.body + second.body, defined_in(first.body + second.body)
    for buffer in written_in(body) & _buffers(first.body) & _buffers(second.body):
        # What an iteration of either loop stores, no other iteration touches.
        touched = {access.offset for access in accesses_in(body) if access.buffer is buffer}
        if not any(touched <= _stored(loop, buffer) for loop in (first, second)):
            return None
        if symbols_in(touched) & varying:
            return None
    return replace(first, body=_forwarded(body), reductions=first.reductions + second.reductions)


def _stored(loop: ir.Loop, buffer: ir.Buffer) -> set[Index]:
    return {x.offset for x in loop.body if isinstance(x, ir.Store) and x.buffer is buffer}


def _forwarded(statements: Sequence[ir.Statement]) -> Body:
    """Store forwarding: replaces a load from a private buffer by the value just stored there."""
    assigned, result = assigned_in(statements), Body()
    known: dict[ir.Buffer, dict[Index, ir.Operand]] = {}
    for statement in statements:
        match statement:
            case ir.Let(_, ir.Load(buffer, offset)) if offset in known.get(buffer, ()):
                statement = replace(statement, value=known[buffer][offset])
            case ir.Store(buffer, offset, value) if buffer.role == "private":
                earlier = known.get(buffer, {}).items()
                known[buffer] = {x: y for x, y in earlier if isinstance(x - offset, int)}
                known[buffer][offset] = value
                if value in assigned or symbols_in([offset]) & assigned:
                    del known[buffer]
            case ir.Loop() | ir.If():
                for buffer in written_in([statement]):
                    known.pop(buffer, None)
        result.append(statement)
    return result


def _without_stores(statements: Sequence[ir.Statement], buffers: set[ir.Buffer]) -> Body:
    kept: Body = []
    for each in statements:
        if isinstance(each, ir.Loop):
            kept.append(replace(each, body=_without_stores(each.body, buffers)))
        elif isinstance(each, ir.If):
            kept.append(map_branches(each, lambda side: _without_stores(side, buffers)))
        elif not (isinstance(each, ir.Store) and each.buffer in buffers):
            kept.append(each)
    return kept
