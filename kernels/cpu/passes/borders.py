"""Prepares the small writes of a time loop, such as its boundary conditions, to be deferred.

Each of them would otherwise flush the batch of waiting kernels at every step.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace

from tostatic.kernels.analysis import (
    defined_in,
    footprint,
    is_straight_line,
    mentioned_in,
    operands_of,
    written_in,
)
from tostatic.kernels.builder import Body
from tostatic.kernels.index import Symbol, product, stride_of
from tostatic.kernels.ir import If, KernelFunction, Loop, Statement, Store, While, walk
from tostatic.kernels.transforms import bind, map_branches

from .outlining import outline_kernel


def with_small_writes_apart(
    statements: Sequence[Statement], is_large: Callable[[Statement], bool]
) -> Body:
    """Gives the small writes kernels of their own, in each loop that has a large kernel."""
    body = Body()
    for statement in statements:
        if isinstance(statement, If):
            statement = map_branches(statement, lambda x: with_small_writes_apart(x, is_large))
        elif type(statement) is While and any(map(is_large, walk(statement.body))):
            inner = with_small_writes_apart(statement.body, is_large)
            inner = [
                part
                for each in _with_stores_outlined(inner, statement.lines)
                for part in _with_row_stores_split_off(each)
            ]
            statement = replace(statement, body=inner)
        body.append(statement)
    return body


def _with_stores_outlined(body: Body, lines: tuple[tuple[str, int], ...]) -> Body:
    """Outlines scalar stores, with the loads that they depend on, into kernels that can wait.

    A wave simulation has such stores where it adds a source or records a probe at one point.
    """
    if not any(isinstance(x, Store) for x in body):
        return body
    written = {y for x in walk(body) for y in footprint(x).writes}
    result = Body()
    for is_scalar, group in itertools.groupby(body, is_straight_line):
        run, inside = list(group), Body()
        loaded: set[Symbol] = set()
        for statement in run if is_scalar else ():
            found = footprint(statement)
            if found.writes or not written.isdisjoint(found.reads) or found.uses & loaded:
                inside.append(statement)
                loaded.update(found.defines)
        if inside and loaded.isdisjoint(mentioned_in([x for x in body if x not in inside])):
            run = [
                *(x for x in run if x not in inside),
                *outline_kernel(Loop([], inside, lines=lines)),
            ]
        result += run
    return result


def _with_row_stores_split_off(kernel: Statement) -> Body:
    """Loop fission, for a loop that writes both down a column and along a row.

    On a square grid the two have the same extent, so fusion may have joined them. The stores along
    a row become a kernel of their own, if they share no values with the rest.
    """
    match kernel:
        case KernelFunction(body=[Loop(axes=[axis], ordered=False, private=[]) as loop]):
            stores = [x for x in loop.body if isinstance(x, Store)]
        case _:
            return [kernel]
    along = {
        x.buffer
        for x in stores
        if stride_of(x.offset, axis.counter) == 1 and product(x.buffer.shape[1:]) != 1
    }
    if not along or along == written_in(loop.body):
        return [kernel]
    moved, needed = Body(), set[Symbol]()
    for statement in reversed(loop.body):
        found = footprint(statement)
        if is_straight_line(statement) and (along & {*found.buffers} or needed & {*found.defines}):
            moved.insert(0, statement)
            needed |= found.uses | {*found.defines}
    rest = [x for x in loop.body if x not in moved]
    ours, theirs = ([*map(footprint, walk(x))] for x in (moved, rest))
    touched = [{buffer for x in each for buffer in x.buffers} for each in (ours, theirs)]
    shared = needed - {axis.counter, *kernel.scalars}
    if touched[0] & touched[1] & written_in(loop.body):
        return [kernel]
    if shared & {*mentioned_in(rest), *operands_of(loop), *defined_in(rest)}:
        return [kernel]
    border = bind(Loop([axis], moved, lines=loop.lines), {})
    return [*outline_kernel(border), *outline_kernel(replace(loop, body=rest))]
