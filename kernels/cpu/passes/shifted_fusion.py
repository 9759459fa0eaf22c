"""Shifted fusion: joins loops over one row whose ranges differ by a few items at the ends.

    for j < n: t[j] = 4 * u[j]                  for the items at both ends: the loops, in turn
    for j < n - 1: t[j + 1] -= u[j]       ->    for j < n - 2:
    for j < n - 1: t[j] -= u[j + 1]                 t[j + 1] = 4 * u[j + 1] - u[j] - u[j + 2]

Each loop is shifted so that every dependence has distance zero. Items then do not depend on each
other, and the values that one loop stores for the next stay in registers.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from tostatic.kernels.analysis import accesses_in, defined_in, is_straight_line
from tostatic.kernels.builder import BOOL, INT64, Body, compute, let, new_axis
from tostatic.kernels.index import Index, at_least, maximum, minimum, stride_of, symbols_in
from tostatic.kernels.ir import Buffer, If, IndexValue, Let, Load, Local, Loop, Statement, Store
from tostatic.kernels.transforms import bind

_SHORTEST = 32
_MOST_AT_AN_END = 4
"""The most iterations by which two fused loops may differ at either end."""
_MOST_STATEMENTS = 120


class _Shifted(NamedTuple):
    """A loop whose iteration `j` has the position `start + j`."""

    loop: Loop
    start: int

    @property
    def end(self) -> Index:
        return self.start + self.loop.axes[0].extent

    def at(self, position: Index) -> Body:
        return bind(self.loop, {self.loop.axes[0].counter: position - self.start}).body


def fuse_shifted_rows(kernel: Loop) -> list[Statement]:
    """Fuses each run of neighbouring row loops, at any depth of a kernel."""
    return [replace(kernel, body=_visit(kernel.body))]


def _visit(statements: Sequence[Statement]) -> Body:
    body, group = Body(), list[_Shifted]()
    for statement in statements:
        if isinstance(statement, Loop) and _is_plain_row(statement):
            if (start := _start_in(group, statement)) is None:
                body += _fused(group)
                group, start = [], 0
            group.append(_Shifted(statement, start))
            continue
        body += _fused(group)
        group = []
        body += fuse_shifted_rows(statement) if isinstance(statement, Loop) else [statement]
    return body + _fused(group)


def _is_plain_row(loop: Loop) -> bool:
    if len(loop.axes) != 1 or loop.ordered or loop.reductions or loop.private or loop.accumulators:
        return False
    is_straight = all(map(is_straight_line, loop.body))
    return is_straight and not at_least(_SHORTEST - 1, loop.axes[0].extent)


def _first_offset(loop: Loop, offset: Index) -> Index | None:
    """The offset in the first iteration, if it then advances by one."""
    counter = loop.axes[0].counter
    if stride_of(offset, counter) != 1 or defined_in(loop.body) & symbols_in([offset]):
        return None
    return offset - counter


def _start_in(group: Sequence[_Shifted], loop: Loop) -> int | None:
    """The shift that gives a loop's dependences on the group distance zero, if there is one."""
    if sum(len(x.loop.body) for x in group) + len(loop.body) > _MOST_STATEMENTS:
        return None
    starts: set[Index] = set()
    for earlier in group:
        for first in accesses_in(earlier.loop.body):
            for second in accesses_in(loop.body):
                if first.buffer is second.buffer and Store in (type(first), type(second)):
                    ours = _first_offset(earlier.loop, first.offset)
                    theirs = _first_offset(loop, second.offset)
                    if ours is None or theirs is None:
                        return None
                    starts.add(earlier.start + theirs - ours)
    start = starts.pop() if len(starts) == 1 else None
    if not isinstance(start, int):
        return None
    new = _Shifted(loop, start)
    gaps = [gap for x in group for gap in (x.start - new.start, x.end - new.end)]
    is_near = all(at_least(_MOST_AT_AN_END, x) and at_least(x, -_MOST_AT_AN_END) for x in gaps)
    return start if is_near else None


def _fused(group: Sequence[_Shifted]) -> Body:
    """One loop over the positions that a whole group covers, after a short one for both ends."""
    if len(group) < 2:
        return [x.loop for x in group]
    lowest, first = min(x.start for x in group), max(x.start for x in group)
    highest, end = (functools.reduce(f, (x.end for x in group)) for f in (maximum, minimum))
    middle = new_axis(maximum(end - first, 0))
    ends, at_ends = new_axis(highest - lowest - middle.extent), Body()
    skipped = let(at_ends, IndexValue(middle.extent))
    code = f"{{0}} + {lowest} + ({{0}} < {first - lowest} ? 0 : {{1}})"
    position = compute(code, INT64, ends.counter, skipped, into=at_ends)
    for each in group:
        code = f"({{0}} >= {each.start}) & ({{0}} < {{1}})"
        inside = compute(code, BOOL, position, let(at_ends, IndexValue(each.end)), into=at_ends)
        bounded = Local("position", INT64, each.start, each.end - 1)
        at_ends.append(If(inside, [Let(bounded, position), *each.at(bounded)]))
    joined = [statement for each in group for statement in each.at(first + middle.counter)]
    return [Loop([ends], at_ends, ordered=True), Loop([middle], _with_stores_forwarded(joined))]


def _with_stores_forwarded(statements: Body) -> Body:
    """Replaces loads of what the iteration has just stored, and drops the overwritten stores."""
    body, latest = Body(), dict[Buffer, Store]()
    for statement in statements:
        if isinstance(statement, Let) and isinstance(load := statement.value, Load):
            store = latest.get(load.buffer)
            if store and store.offset == load.offset:
                statement = Let(statement.target, store.value)
            else:
                latest.pop(load.buffer, None)
        elif isinstance(statement, Store):
            store = latest.get(statement.buffer)
            if store and store.offset == statement.offset:
                body.remove(store)
            latest[statement.buffer] = statement
        body.append(statement)
    return body
