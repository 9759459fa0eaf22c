"""Estimates running time, in additions of float32 items within a vector."""

from __future__ import annotations

from collections.abc import Sequence

from tostatic.kernels.index import Index, Symbol, maximum, stride_of, substitute, symbols_in
from tostatic.kernels.ir import Apply, If, Let, Local, Loop, Statement, Store

from .rewriting import access_of, defined_in

WORK_WORTH_SHARING = 2**17
"""The least that `parallel` in pool.c splits."""

_SCALAR_PENALTY = 8
_LOOP_START, _REDUCTION_END = 50, 200
_GUESSED_EXTENT = 64


def work_of(kernel: Loop) -> Index:
    """An index over locals from outside the kernel."""
    return _work([kernel], defined_in([kernel]), None)


def work_of_one_item(loop: Loop) -> int:
    """For a loop with none inside it."""
    work = _work(loop.body, set(), loop.axes[-1].counter)
    assert isinstance(work, int)
    return work


def _bounded(extent: Index, hidden: set[Local]) -> Index:
    if hidden.isdisjoint(symbols_in([extent])):
        return extent
    while unknown := symbols_in([extent]) & hidden:
        latest: Symbol = max(unknown, key=lambda symbol: symbol.order)
        guess = _GUESSED_EXTENT if latest.upper is None else latest.upper // 2
        extent = substitute(extent, {latest: guess})
    return maximum(extent, 1)


def _work(statements: Sequence[Statement], hidden: set[Local], counter: Local | None) -> Index:
    total: Index = 0
    for statement in statements:
        if access := access_of(statement):
            adjacent = counter is None or stride_of(access.offset, counter) in (0, 1)
            cost = access.buffer.dtype.itemsize * (3 if isinstance(access, Store) else 2) // 4
            total += max(cost, 1 if adjacent else _SCALAR_PENALTY)
        elif isinstance(statement, Let) and isinstance(statement.value, Apply):
            function = statement.value.function
            total += function.cost * (2 if function.result.itemsize >= 8 else 1)
        elif isinstance(statement, If):
            total += _SCALAR_PENALTY * _work(statement.then + statement.otherwise, hidden, counter)
        elif isinstance(statement, Loop):
            last = statement.axes[-1].counter if statement.axes else counter
            work = _work(statement.body, hidden, last) + 3 * len(statement.reductions)
            if statement.ordered:
                work *= _SCALAR_PENALTY
            for axis in statement.axes:
                work *= _bounded(axis.extent, hidden)
            total += work + _LOOP_START + _REDUCTION_END * len(statement.reductions)
    return total
