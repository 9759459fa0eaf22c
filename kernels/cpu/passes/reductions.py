"""Rewrites loops with reductions into forms that a C compiler vectorises without fast-math.

Integers are accumulated directly, since the compiler may reorder those. Floats are written to a
short buffer by a plain elementwise loop, and a fold from `folds.h` then reduces the buffer. Sums of
such blocks are added with extra precision.

Afterwards, a `Loop` that still has a reduction is a fold: its body is one load with stride 1.
Every other reduction has become assignments to the loop's `accumulators`.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tostatic.kernels.analysis import assigned_in, defined_in, has_loops, iterations, written_in
from tostatic.kernels.builder import BOOL, INT64, arithmetic, compute, new_axis, strips_of
from tostatic.kernels.cost import CPU
from tostatic.kernels.index import Index, at_least, stride_of, substitute, symbols_in
from tostatic.kernels.ir import (
    Apply,
    Axis,
    Buffer,
    Constant,
    If,
    IndexValue,
    Let,
    Load,
    Local,
    Loop,
    Operand,
    Reduction,
    ScalarFunction,
    Statement,
    Store,
    walk,
)
from tostatic.kernels.scalar import suffix
from tostatic.kernels.transforms import bind, map_branches

from .accumulators import Accumulator, is_float_sum

_BLOCK_BYTES = 32 * CPU.vector_bytes
"""The size of a folded block. Each lane of a fold then adds 8 items; each of NumPy's adds 16."""
_FEW = 16
"""The most terms of a float sum that are added with no extra precision."""
_SEARCHED_BLOCK = 1024
"""The items that `any` or `all` reads between two tests of whether it can stop."""


def with_real_sums(loop: Loop) -> list[Statement]:
    """Restates sums of complex and float16 values as sums of float32 or float64 ones."""
    reductions: list[Reduction] = []
    body, after = list(loop.body), list[Statement]()
    for reduction in loop.reductions:
        dtype = reduction.target.dtype
        if reduction.combine.name != "add" or not (dtype.kind == "c" or dtype == np.float16):
            reductions.append(reduction)
            continue
        if dtype.kind == "c":
            real, parts = np.finfo(dtype).dtype, ["{0}.re", "{0}.im"]
            join = f"ts_make_{suffix(dtype)}({{0}}, {{1}})"
        else:
            real, parts, join = np.dtype(np.float32), ["{0}"], "ts_f32_to_f16({0})"
        add = arithmetic("add", real)
        totals = tuple(Local("total", real) for _ in parts)
        for total, part in zip(totals, parts, strict=True):
            value = compute(part, real, reduction.value, into=body)
            reductions.append(Reduction(total, add, Constant.of(0, real), value))
        joining = ScalarFunction("join", (real,) * len(parts), dtype, join)
        after.append(Let(reduction.target, Apply(joining, totals)))
    return [replace(loop, body=body, reductions=reductions), *after]


def partial_of(reduction: Reduction) -> Reduction:
    """A copy of a reduction with new result locals, for one part of the iterations."""
    position = reduction.position and Local("position", INT64)
    return replace(reduction, target=Local("partial", reduction.target.dtype), position=position)


def over_partials(wholes: Sequence[Reduction], parts: Sequence[Reduction]) -> list[Reduction]:
    """The reductions `wholes`, with the results of the matching `parts` as their values."""
    return [replace(whole, value=part.target) for whole, part in zip(wholes, parts, strict=True)]


def accumulated(loop: Loop, places: Sequence[Operand | None] | None = None) -> list[Statement]:
    """Replaces a loop's reductions by accumulators.

    `places` has, for each argmax, the position to report in place of the loop's counter.
    """
    lets = (x for x in walk(loop.body) if isinstance(x, Let))
    accumulator = Accumulator(only_bytes=all(x.target.dtype.itemsize == 1 for x in lets))
    few = at_least(_FEW, iterations(loop))
    for number, reduction in enumerate(loop.reductions):
        counter = loop.axes[-1].counter if loop.axes else Constant.of(0, INT64)
        accumulator.add(reduction, places[number] if places else counter, few)
    plain = replace(loop, body=loop.body + accumulator.step, reductions=[])
    if not loop.ordered:
        plain.accumulators += tuple(accumulator.variables)
    return [*accumulator.start, plain, *accumulator.finish]


def split_last_axis(loop: Loop, size: int) -> tuple[list[Axis], Index, Loop]:
    """Strip-mines the last axis. Returns the outer axes, a block's start, and the block's loop."""
    *outer, last = loop.axes
    start: Index = 0
    length = last.extent
    if not at_least(size, length):
        blocks, start, length = strips_of(length, size)
        outer.append(blocks)
    within = new_axis(length)
    block = bind(replace(loop, axes=[last]), {last.counter: start + within.counter})
    block.axes, block.reductions = [within], list(map(partial_of, block.reductions))
    return outer, start, block


def over_blocks(loop: Loop, outer: Loop, block: Loop) -> list[Statement]:
    """Reduces the results of `block`, which `outer` computes, into those of `loop`."""
    return [replace(outer, reductions=over_partials(loop.reductions, block.reductions))]


def _accumulated_over_blocks(loop: Loop, outer: Loop, start: Index, block: Loop) -> list[Statement]:
    """Accumulates the results of `block` into those of `loop`, positions included."""
    reductions, places = [], list[Operand | None]()
    for whole, part in zip(loop.reductions, block.reductions, strict=True):
        reductions.append(replace(whole, value=part.target))
        places.append(place := part.position and Local("position", INT64))
        if place is not None and part.position is not None:
            outer.body.append(Let(place, IndexValue(start + part.position)))
    statements = accumulated(replace(outer, reductions=reductions, ordered=True), places)
    if _may_stop_early(loop):
        _skip_once_decided(statements)
    return statements


def _may_stop_early(loop: Loop) -> bool:
    """Whether the loop only searches, as `any`, `all` and the `argmax` of a mask do."""
    return (
        bool(loop.reductions)
        and all(x.target.dtype == np.bool_ and "xor" not in x.combine.name for x in loop.reductions)
        and not written_in(loop.body)
        and not assigned_in(loop.body)
        and not at_least(2 * _SEARCHED_BLOCK, iterations(loop))
    )


def _skip_once_decided(statements: Sequence[Statement]) -> None:
    """Skips the remaining blocks once every logical total differs from its identity."""
    (blocks,) = (x for x in statements if isinstance(x, Loop))
    tests: list[Statement] = []
    is_open: Operand = Constant.of(False, BOOL)
    for let in statements[: statements.index(blocks)]:
        assert isinstance(let, Let) and isinstance(let.value, Constant)
        if let.target.dtype != INT64:  # an int64 here is an argmax's position, not a total
            is_open = compute(
                "{0} | ({1} == {2})", BOOL, is_open, let.target, let.value, into=tests
            )
    blocks.body = [*tests, If(is_open, blocks.body)]


def accumulated_in_blocks(loop: Loop) -> list[Statement]:
    """Replaces reductions by accumulators, with extra precision only between blocks of values."""
    if at_least(_FEW, iterations(loop)) or not any(map(is_float_sum, loop.reductions)):
        return accumulated(loop)
    outer, start, block = split_last_axis(loop, _FEW)
    return _accumulated_over_blocks(loop, Loop(outer, accumulated(block)), start, block)


def _suits_a_fold(reduction: Reduction) -> bool:
    dtype = reduction.target.dtype
    if reduction.position is not None and dtype.kind in "biu":
        return True
    return dtype in (np.float32, np.float64)


def _source_in_memory(block: Loop, value: Operand) -> Load | None:
    """The load that `value` comes from, if a fold can read the same items after the loop."""
    counter = block.axes[0].counter
    for statement in block.body:
        if isinstance(statement, Let) and statement.target is value and not statement.mutable:
            load = statement.value
            if (
                isinstance(load, Load)
                and load.buffer.dtype != np.bool_
                and stride_of(load.offset, counter) == 1
                and not symbols_in([load.offset]) & defined_in(block.body)
                and load.buffer not in written_in(block.body)
            ):
                return Load(load.buffer, substitute(load.offset, {counter: 0}))
    return None


def _folded(loop: Loop) -> list[Statement]:
    """Reduces block by block: the values go to a buffer, unless they are in one, for a fold."""
    widest = max(x.target.dtype.itemsize for x in loop.reductions if _suits_a_fold(x))
    size = _BLOCK_BYTES // widest
    extent = loop.axes[-1].extent
    if isinstance(extent, int) and size < extent <= 2 * size:
        size = extent
    outer, start, block = split_last_axis(loop, size)
    (axis,) = block.axes
    folds: list[Statement] = []
    scratch: dict[Operand, Buffer] = {}
    for reduction in filter(_suits_a_fold, block.reductions):
        source = _source_in_memory(block, reduction.value)
        if source is None:
            fresh = Buffer("values", reduction.target.dtype, "private", (size,))
            source = Load(scratch.setdefault(reduction.value, fresh), 0)
        run, item = new_axis(axis.extent), Local("item", reduction.target.dtype)
        load = Let(item, Load(source.buffer, source.offset + run.counter))
        folds.append(Loop([run], [load], [replace(reduction, value=item)]))
    stores = [Store(buffer, axis.counter, value) for value, buffer in scratch.items()]
    others = [reduction for reduction in block.reductions if not _suits_a_fold(reduction)]
    body = accumulated(replace(block, body=[*block.body, *stores], reductions=others)) + folds
    return _accumulated_over_blocks(
        loop, Loop(outer, body, private=list(scratch.values())), start, block
    )


def _widened_byte(loop: Loop, reduction: Reduction) -> Operand | None:
    """The unsigned byte or bool that a 64-bit sum adds, if that is what it adds."""
    if reduction.combine.name == "add" and reduction.target.dtype in (np.int64, np.uint64):
        for statement in loop.body:
            match statement:
                case Let(target, Apply(function, (item,)), False) if target is reduction.value:
                    if function.name == "cast" and item.dtype in (np.bool_, np.uint8):
                        return item
    return None


def _counted_in_blocks(loop: Loop) -> list[Statement]:
    """Sums bytes in uint16, of which more fit a vector, over blocks too short to overflow."""
    narrow = np.dtype(np.uint16)
    items = (_widened_byte(loop, each) for each in loop.reductions)
    has_bytes = any(item and item.dtype == np.uint8 for item in items)
    outer, start, block = split_last_axis(loop, 256 if has_bytes else 4096)
    add = ScalarFunction("add", (narrow, narrow), narrow, "(ts_u16)({0} + {1})")
    reductions, after = [], list[Statement]()
    for each in block.reductions:
        if item := _widened_byte(block, each):
            total, value = Local("total", narrow), compute("{0}", narrow, item, into=block.body)
            after.append(Let(each.target, compute("{0}", each.target.dtype, total, into=after)))
            each = Reduction(total, add, Constant.of(0, narrow), value)
        reductions.append(each)
    body = accumulated(replace(block, reductions=reductions)) + after
    return _accumulated_over_blocks(loop, Loop(outer, body), start, block)


def lower_reductions(statements: Sequence[Statement]) -> list[Statement]:
    """Replaces every reduction in the statements by accumulators or folds."""
    lowered: list[Statement] = []
    for statement in statements:
        if isinstance(statement, If):
            lowered.append(map_branches(statement, lower_reductions))
        elif not isinstance(statement, Loop):
            lowered.append(statement)
        elif (
            statement.ordered
            or statement.private
            or has_loops(statement.body)
            or not statement.axes
        ):
            lowered += accumulated(replace(statement, body=lower_reductions(statement.body)))
        elif any(map(_suits_a_fold, statement.reductions)):
            lowered += _folded(statement)
        elif _may_stop_early(statement):
            outer, start, block = split_last_axis(statement, _SEARCHED_BLOCK)
            blocks = Loop(outer, accumulated(block))
            lowered += _accumulated_over_blocks(statement, blocks, start, block)
        elif any(_widened_byte(statement, x) for x in statement.reductions):
            lowered += _counted_in_blocks(statement)
        else:
            lowered += accumulated(statement)
    return lowered
