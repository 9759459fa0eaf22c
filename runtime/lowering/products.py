"""Lowers matrix products, to BLAS or to a reduction that can fuse with its neighbours."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tostatic.kernels import ir
from tostatic.kernels.index import Index, Shape, at_least, product, stride_of, symbols_in
from tostatic.runtime.ir.program import AXES, Operation, Variable
from tostatic.runtime.ops import elementwise

from .computing import FLOAT32, convert, fold
from .expressions import Call, Element, Node, at, fetched_in, positions, whole
from .values import Values

_TINY = 256
"""Up to so many multiplications for each matrix, calling BLAS costs more than they do."""
_SHORT, _FEW = 8, 16
"""A matrix this small, like a rotation, is unrolled into the loop over the other one."""


def lower_matmul(values: Values, op: Operation) -> None:
    (left, right), (output,) = op.inputs, op.outputs
    shape = values.indices(output.shape)
    batch, (rows, columns), inner = shape[:-2], shape[-2:], values.index(left.shape[-1])
    if _is_better_reduced(values, left, right, rows, inner, columns):
        _reduce(values, op, (*shape, inner))
        return
    first, second = (
        _as_matrices(values.node(x), values.indices(x.shape)) or _copied(values, x)
        for x in (left, right)
    )
    result = values.allocate(output.name, output.dtype, shape)
    call = ir.MatrixProduct(result.buffer, first, second, batch, rows, inner, columns)
    while call.batch and _stack_last_batch_axis(call):
        pass
    values.emit(call)
    values.frame.products.add(result.buffer)
    values.bind(output, whole(result))


def _stack_last_batch_axis(call: ir.MatrixProduct) -> bool:
    """Evenly spaced matrices that all meet the same one are one tall matrix, which is faster."""
    *outer, between, down, across = call.left.strides
    *right_outer, right_between, right_down, right_across = call.right.strides
    if call.batch[-1] != 1:
        down = between if call.rows == 1 else down
        spaced = between == down * call.rows and across == 1 and at_least(down, call.inner)
        if right_between != 0 or not spaced:
            return False
    call.left = replace(call.left, strides=(*outer, down, across))
    call.right = replace(call.right, strides=(*right_outer, right_down, right_across))
    call.batch, call.rows = call.batch[:-1], call.batch[-1] * call.rows
    return True


def _is_better_reduced(
    values: Values, left: Variable, right: Variable, rows: Index, inner: Index, columns: Index
) -> bool:
    work = product((rows, inner, columns))
    if left.dtype.char not in "fdFD" or inner == 1 or rows == columns == 1:
        return True
    if isinstance(work, int) and work <= _TINY:
        return True
    if any(at_least(_SHORT, inner) and at_least(_FEW, inner * x) for x in (rows, columns)):
        return True
    # A matrix that meets a vector is read once, so copying it for BLAS would double the work.
    return any(
        other == 1 and _as_matrices(values.node(x), values.indices(x.shape)) is None
        for x, other in ((left, columns), (right, rows))
    )


def _reduce(values: Values, op: Operation, shape: Shape) -> None:
    (left, right), (output,) = op.inputs, op.outputs
    *batch, row, column, inner = AXES[: len(shape)]
    dtype = FLOAT32 if output.dtype == np.float16 else output.dtype
    factors = []
    for operand, subscripts, uses in (
        (left, (*batch, row, inner), shape[-2]),
        (right, (*batch, inner, column), shape[-3]),
    ):
        node = values.node(operand)
        if uses != 1 and isinstance(node, Call):
            node = whole(values.in_memory(operand))
        factors.append(convert(at(node, subscripts), output.dtype, dtype))
    multiply, add = elementwise.multiply, elementwise.add
    if dtype == np.bool_:
        multiply, add = elementwise.logical_and, elementwise.logical_or
    item = Call(multiply.scalar_function(dtype, dtype), tuple(factors), op.location)
    fold(values, output, shape, [len(shape) - 1], item, dtype, add)


def _copied(values: Values, operand: Variable) -> ir.Matrices:
    region = values.in_memory(operand)
    matrices = _as_matrices(whole(region), region.shape)
    assert matrices is not None
    return matrices


def _as_matrices(node: Node, shape: Shape) -> ir.Matrices | None:
    if not isinstance(node, Element) or fetched_in(node.subscripts):
        return None
    element = at(node, positions(shape))
    assert isinstance(element, Element)
    offset = element.offset
    strides: list[Index] = []
    for axis in AXES[: len(shape)]:
        stride = stride_of(offset, axis)
        if stride is None:
            return None
        strides.append(stride)
        offset = offset - stride * axis
    if not symbols_in([offset, *strides]).isdisjoint(AXES):
        return None
    (rows, columns), (down, across) = shape[-2:], strides[-2:]
    if (across == 1 or columns == 1) and (rows == 1 or at_least(down, columns)):
        strides[-2:] = (columns if rows == 1 else down), 1
    elif (down == 1 or rows == 1) and (columns == 1 or at_least(across, rows)):
        strides[-2:] = 1, (rows if columns == 1 else across)
    else:
        return None
    return ir.Matrices(node.region.buffer, offset, tuple(strides))
