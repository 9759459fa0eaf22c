"""Which scalars and which memory statements use."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import TypeAlias

from tostatic.kernels import ir
from tostatic.kernels.index import Index, product, symbols_in

Storage: TypeAlias = ir.Buffer | int
"""Memory that nothing else overlaps: a buffer, or the slot that arena buffers share."""


def storage_of(buffer: ir.Buffer) -> Storage:
    return buffer.slot if buffer.role == "arena" else buffer


def iterations(loop: ir.Loop) -> Index:
    return product(axis.extent for axis in loop.axes)


def loops_in(statements: Sequence[ir.Statement]) -> Iterator[ir.Loop]:
    return (statement for statement in ir.walk(statements) if isinstance(statement, ir.Loop))


def locals_in(parts: Iterable[Index | ir.Value | ir.Region | None]) -> list[ir.Local]:
    found: list[ir.Local] = []
    for part in parts:
        match part:
            case None | int() | ir.Constant():
                pass
            case ir.Apply():
                found += locals_in(part.operands)
            case ir.Load():
                found += locals_in([part.offset])
            case ir.IndexValue():
                found += locals_in([part.index])
            case ir.Region():
                found += locals_in(part.shape)
            case _:
                symbols = sorted(symbols_in([part]), key=lambda symbol: symbol.order)
                found += [symbol for symbol in symbols if isinstance(symbol, ir.Local)]
    return found


def read_by(statement: ir.Statement) -> list[ir.Local]:
    """The locals that the statement itself reads, leaving out those nested in it."""
    match statement:
        case ir.Let() | ir.Assign():
            return locals_in([statement.value])
        case ir.Store():
            return locals_in([statement.offset, statement.value])
        case ir.Loop():
            extents = [axis.extent for axis in statement.axes]
            sizes = [size for buffer in statement.private for size in buffer.shape]
            values = [reduction.value for reduction in statement.reductions]
            return locals_in([*extents, *sizes, *values])
        case ir.If():
            return locals_in([statement.condition])
        case ir.While():
            return locals_in([statement.count, statement.proceed])
        case ir.Allocate():
            return locals_in([statement.size])
        case ir.Swap():
            return []
        case ir.MatrixProduct():
            left, right = statement.left, statement.right
            shape = (*statement.batch, statement.rows, statement.inner, statement.columns)
            return locals_in([*shape, left.offset, *left.strides, right.offset, *right.strides])
        case ir.Sort():
            return locals_in([statement.rows, statement.length])
        case ir.Nonzero():
            return locals_in([statement.size, statement.count])
        case ir.HostCall():
            regions = [result for result in statement.results if isinstance(result, ir.Region)]
            return locals_in([*statement.arguments, *regions])


def results_of(statement: ir.Statement) -> list[ir.Local]:
    """The locals that the statement brings into the scope of those after it."""
    match statement:
        case ir.Let():
            return [statement.target]
        case ir.Loop():
            pairs = [(reduction.target, reduction.position) for reduction in statement.reductions]
            return [local for pair in pairs for local in pair if local is not None]
        case ir.HostCall():
            return [result for result in statement.results if isinstance(result, ir.Local)]
    return []


def defined_in(statements: Sequence[ir.Statement]) -> set[ir.Local]:
    found: set[ir.Local] = set()
    for statement in ir.walk(statements):
        found.update(results_of(statement))
        if isinstance(statement, ir.Loop):
            found.update(axis.counter for axis in statement.axes)
        elif isinstance(statement, ir.While):
            found.add(statement.counter)
    return found


def assigned_in(statements: Sequence[ir.Statement]) -> list[ir.Local]:
    return [each.target for each in ir.walk(statements) if isinstance(each, ir.Assign)]


def mentioned_in(statements: Sequence[ir.Statement]) -> list[ir.Local]:
    """One entry for each use and for each assignment."""
    read = [local for statement in ir.walk(statements) for local in read_by(statement)]
    return read + assigned_in(statements)


def access_of(statement: ir.Statement) -> ir.Load | ir.Store | None:
    if isinstance(statement, ir.Let) and isinstance(statement.value, ir.Load):
        return statement.value
    return statement if isinstance(statement, ir.Store) else None


def accesses_in(statements: Sequence[ir.Statement]) -> list[ir.Load | ir.Store]:
    return [access for each in ir.walk(statements) if (access := access_of(each)) is not None]


def loaded_in(statements: Sequence[ir.Statement]) -> set[Storage]:
    accesses = accesses_in(statements)
    return {storage_of(access.buffer) for access in accesses if isinstance(access, ir.Load)}


def stored_in(statements: Sequence[ir.Statement]) -> set[Storage]:
    accesses = accesses_in(statements)
    return {storage_of(access.buffer) for access in accesses if isinstance(access, ir.Store)}


def swapped_in(statements: Sequence[ir.Statement]) -> dict[int, ir.Buffer]:
    """For each slot that is swapped, one of its buffers."""
    swaps = (each for each in ir.walk(statements) if isinstance(each, ir.Swap))
    return {buffer.slot: buffer for swap in swaps for buffer in (swap.first, swap.second)}


def written_inputs(schedule: ir.Schedule) -> set[ir.Buffer]:
    written: set[ir.Buffer] = set()
    for statement in ir.walk(schedule.body):
        if isinstance(statement, ir.Store):
            written.add(statement.buffer)
        elif isinstance(statement, ir.MatrixProduct | ir.Sort | ir.Nonzero):
            written.add(statement.result)
    return {buffer for buffer in written if buffer.role == "input"}
