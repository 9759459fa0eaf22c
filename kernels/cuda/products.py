"""Turns small matrix products into kernels of our own.

A call of cuBLAS through CuPy takes the host longer than such a product takes the device, and it can
neither share a launch nor be part of a graph.
"""

from __future__ import annotations

from tostatic.kernels import ir
from tostatic.kernels.index import dot, product

from .rewriting import Temporaries, arithmetic, axis, let, position_in

_MOST_MULTIPLICATIONS = 2**20


def inline_small_product(call: ir.Statement, _: Temporaries) -> list[ir.Statement] | None:
    if not isinstance(call, ir.MatrixProduct) or call.result.dtype.kind != "f":
        return None
    shape, dtype = (*call.batch, call.rows, call.columns), call.result.dtype
    work = product(shape) * call.inner
    if not isinstance(work, int) or not 0 < work <= _MOST_MULTIPLICATIONS:
        return None
    axes, inner = [*map(axis, shape)], axis(call.inner)
    *batch, row, column = (0 if each.extent == 1 else each.counter for each in axes)
    axes = [each for each in axes if each.extent != 1]
    step: list[ir.Statement] = []
    factors = tuple(
        let(step, ir.Load(matrices.buffer, matrices.offset + dot(subscripts, matrices.strides)))
        for matrices, subscripts in (
            (call.left, (*batch, row, inner.counter)),
            (call.right, (*batch, inner.counter, column)),
        )
    )
    term = let(step, ir.Apply(arithmetic("multiply", dtype), factors))
    total = ir.Local("total", dtype)
    reduction = ir.Reduction(total, arithmetic("add", dtype), ir.Constant.of(0, dtype), term)
    store = ir.Store(call.result, position_in(axes), total)
    return [ir.Loop(axes, [ir.Loop([inner], step, [reduction]), store])]
