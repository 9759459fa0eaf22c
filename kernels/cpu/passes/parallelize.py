"""Parallelisation: divides one axis of each large kernel among threads."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tostatic.kernels.analysis import has_loops, results_of
from tostatic.kernels.builder import INT64, new_axis
from tostatic.kernels.cost import CPU, WORK_WORTH_SHARING
from tostatic.kernels.index import Index, at_least
from tostatic.kernels.ir import (
    Axis,
    IndexValue,
    KernelFunction,
    Let,
    Local,
    Loop,
    Operand,
    ParallelRegion,
    Statement,
)
from tostatic.kernels.transforms import bind

from .reductions import accumulated, partial_of

_ENOUGH_TO_SHARE = 32
"""An axis of this length has enough iterations to balance the threads."""
_VECTOR_GRANULE = max(CPU.cache_line_bytes, CPU.vector_bytes)
"""In items. Threads that split the innermost axis get whole cache lines and whole vectors."""


def parallelize(function: KernelFunction) -> KernelFunction:
    """Makes a kernel's loop cover one part of an axis, and adds the `ParallelRegion` to run it."""
    if function.parallel:
        return function
    (loop,) = function.body
    assert isinstance(loop, Loop)
    if loop.ordered or not loop.axes or at_least(WORK_WORTH_SHARING - 1, function.work):
        return function
    loop, number = _with_axis_to_share(loop)
    return _shared(function, loop, number, loop.axes[number].extent, 1)


def shared_by_rows(function: KernelFunction, rows: Index, scale: Index) -> KernelFunction:
    """Divides a kernel's first axis, into parts of whole `rows` of `scale` iterations each."""
    (loop,) = function.body
    assert isinstance(loop, Loop)
    return _shared(function, loop, 0, rows, scale)


def in_one_piece(function: KernelFunction) -> KernelFunction:
    """Gives a kernel without results a `ParallelRegion` of a single row."""
    begin, count, parts = (Local(name, INT64, 0) for name in ("begin", "count", "parts"))
    return replace(function, parallel=ParallelRegion(1, 1, begin, count, [], new_axis(parts), []))


def _shared(
    function: KernelFunction, loop: Loop, number: int, rows: Index, scale: Index
) -> KernelFunction:
    axis = loop.axes[number]
    begin, count = Local("begin", INT64, 0), Local("count", INT64, 0)
    share = new_axis(scale * count)
    part = bind(loop, {axis.counter: scale * begin + share.counter})
    part.axes.insert(number, share)
    part.reductions = list(map(partial_of, part.reductions))
    partials = results_of(part)
    body: list[Statement] = [part]
    for position in [x.position for x in part.reductions if x.position is not None]:
        partials[partials.index(position)] = absolute = Local("position", INT64)
        body.append(Let(absolute, IndexValue(scale * begin + position)))
    is_innermost = axis is loop.axes[-1] and not has_loops(loop.body)
    granule = _VECTOR_GRANULE if is_innermost and at_least(_VECTOR_GRANULE - 1, scale) else 1
    parts = new_axis(Local("parts", INT64, 1))
    combine = _combination(loop, partials, parts)
    region = ParallelRegion(rows, granule, begin, count, partials, parts, combine)
    return replace(function, body=body, parallel=region)


def _with_axis_to_share(loop: Loop) -> tuple[Loop, int]:
    """An equivalent loop, with short outer axes joined, and the number of the axis to divide."""
    while True:
        first, *rest = loop.axes
        if not rest or at_least(first.extent, _ENOUGH_TO_SHARE):
            return loop, 0
        second = rest[0]
        if len(rest) == 1 and not has_loops(loop.body):
            few_long_rows = at_least(_ENOUGH_TO_SHARE // 4, first.extent)
            return loop, int(few_long_rows)
        joined = new_axis(first.extent * second.extent)
        outer, inner = joined.counter // second.extent, joined.counter % second.extent
        loop = bind(loop, {first.counter: outer, second.counter: inner})
        loop.axes.insert(0, joined)


def _combination(loop: Loop, partials: Sequence[Local], parts: Axis) -> list[Statement]:
    """Reduces the results of the parts in their order, whichever threads computed them."""
    if not partials:
        return []
    values = dict(zip(results_of(loop), partials, strict=True))
    reductions = [replace(x, value=values[x.target]) for x in loop.reductions]
    places: list[Operand | None] = [x.position and values[x.position] for x in loop.reductions]
    return accumulated(Loop([parts], [], reductions, ordered=True), places)
