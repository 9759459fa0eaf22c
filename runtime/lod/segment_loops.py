"""The loop that reduces runs of rows, for the `segment_reduce` op and for sparse tables alike."""

from __future__ import annotations

from collections.abc import Callable

from tostatic.kernels import ir
from tostatic.kernels.index import Index, maximum, minimum
from tostatic.runtime.ir.program import INT64
from tostatic.runtime.ops import structure
from tostatic.runtime.ops.elementwise import ELEMENTWISE

Body = list[ir.Statement]


def let(body: Body, dtype: ir.DType, value: ir.Value) -> ir.Local:
    local = ir.Local("t", dtype)
    body.append(ir.Let(local, value))
    return local


def load(body: Body, buffer: ir.Buffer, offset: Index) -> ir.Local:
    return let(body, buffer.dtype, ir.Load(buffer, offset))


def apply(body: Body, name: str, *operands: ir.Operand) -> ir.Local:
    function = ELEMENTWISE[name].scalar_function(*(operand.dtype for operand in operands))
    return let(body, function.result, ir.Apply(function, operands))


def loop(extent: Index, fill: Callable[[Body, ir.Local], None], ordered: bool = False) -> ir.Loop:
    counter, body = ir.Local("i", INT64, 0, extent - 1), Body()
    fill(body, counter)
    return ir.Loop([ir.Axis(counter, extent)], body, ordered=ordered)


def segment_loop(
    result: ir.Region,
    source: ir.Buffer,
    starts: ir.Buffer,
    ends: ir.Buffer,
    limit: Index,
    combine: str,
    pick: Callable[[Body, Index], Index] = lambda body, position: position,
) -> ir.Loop:
    """Row `s` of `result` folds the rows `pick(k)` of `source`, for `k` from `starts[s]` to `ends[s]`.

    The bounds are clipped to `limit`. Segments are independent, and each is folded in order, so
    the result is the same for any number of threads.
    """
    (count, width), target = result.shape, result.buffer
    initial = ir.Constant.of(structure.identity(ELEMENTWISE[combine], target.dtype), target.dtype)

    def segment(body: Body, number: ir.Local) -> None:
        def clipped(buffer: ir.Buffer) -> ir.Local:
            bound = minimum(maximum(load(body, buffer, number), 0), limit)
            return let(body, INT64, ir.IndexValue(bound))

        def clear(body: Body, column: ir.Local) -> None:
            body.append(ir.Store(target, number * width + column, initial))

        def add_row(body: Body, step: ir.Local) -> None:
            row = pick(body, start + step)

            def add_item(body: Body, column: ir.Local) -> None:
                total = load(body, target, number * width + column)
                total = apply(body, combine, total, load(body, source, row * width + column))
                body.append(ir.Store(target, number * width + column, total))

            body.append(loop(width, add_item))

        start = clipped(starts)
        length = let(body, INT64, ir.IndexValue(maximum(clipped(ends) - start, 0)))
        body += [loop(width, clear), loop(length, add_row, ordered=True)]

    return loop(count, segment)
