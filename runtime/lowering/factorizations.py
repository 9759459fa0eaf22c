"""Lowers the linear algebra of small matrices to kernels that take one matrix an iteration.

Whether a matrix at the edge of singularity makes NumPy raise depends on how its LAPACK rounds. So
where a pivot is lost in rounding, or is not a number, the CPU back end has NumPy compute the op
again. A GPU cannot ask without leaving its kernel, and keeps its own result. To differ seldom, the
loops follow OpenBLAS: from each item they subtract one sum of fused products, and they then
multiply by the reciprocal of the pivot.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tostatic.kernels import ir
from tostatic.kernels.index import Index, product
from tostatic.runtime.ir.program import BOOL, FLOAT64, INT64, Block, Operation, Variable
from tostatic.runtime.ops import elementwise, linear_algebra
from tostatic.runtime.ops.table import Primitive

from .computing import define
from .emission import emit_block
from .environment import Environment, Factors, Frame
from .expressions import Element, whole
from .statement_writer import StatementWriter

_FUSED = ir.ScalarFunction("fma", (FLOAT64,) * 3, FLOAT64, "TS_LIBM_f64(fma)({0}, {1}, {2})")
_ZERO, _SMALLEST_NORMAL = (ir.Constant.of(x, FLOAT64) for x in (0, np.finfo(FLOAT64).tiny))
_FALSE = ir.Constant.of(False, BOOL)
_LOST_IN_ROUNDING = ir.Constant.of(2.0**-33, FLOAT64)
"""The ratio of a pivot to the items that it comes from, below which it may be 0 in LAPACK."""


@dataclass
class _Matrix:
    """Matrix `number` of a stack in memory. Indexing it writes a load or a store."""

    code: StatementWriter
    stack: ir.Region
    number: Index

    def _offset(self, row: Index, column: Index) -> Index:
        rows, columns = self.stack.shape[-2:]
        return (self.number * rows + row) * columns + column

    def __getitem__(self, place: tuple[Index, Index]) -> ir.Local:
        return self.code.load(self.stack.buffer, self._offset(*place))

    def __setitem__(self, place: tuple[Index, Index], value: ir.Operand) -> None:
        self.code.store(self.stack.buffer, self._offset(*place), value)

    def exchange(self, first_row: Index, second_row: Index, column: Index) -> None:
        first, second = (first_row, column), (second_row, column)
        self[first], self[second] = self[second], self[first]


def _writer(environment: Environment, order: Index) -> StatementWriter:
    """A writer for the kernel on matrices of this order.

    On a GPU, constant trip counts show that the work suits one block, and let NVRTC unroll.
    """
    return StatementWriter(order if environment.target.is_gpu else None)


def _factorize(
    environment: Environment,
    stack: ir.Region,
    finish_column: Callable[[_Matrix, ir.Local], ir.Local],
) -> ir.Local:
    """Emits a kernel that factorises each matrix in place, column by column.

    `finish_column` returns whether its pivot is doubtful, and the result is whether any is.
    """
    *batch, order, _ = stack.shape
    code, number = _writer(environment, order), _counter(product(batch))
    doubt = code.variable(_FALSE)
    with code.loop(order) as j:
        found = finish_column(_Matrix(code, stack, number), j)
        code.assign(doubt, code.apply("logical_or", doubt, found))
    is_doubtful = ir.Local("doubtful", BOOL)
    either = elementwise.logical_or.scalar_function(BOOL, BOOL)
    reduction = ir.Reduction(is_doubtful, either, _FALSE, code.snapshot(doubt))
    axes = [ir.Axis(number, product(batch))]
    environment.emit(ir.Loop(axes, code.statements, [reduction]))
    return is_doubtful


def _counter(count: Index) -> ir.Local:
    return ir.Local("i", INT64, 0, count - 1)


def _is_lost(code: StatementWriter, size: ir.Local, scale: ir.Local) -> ir.Local:
    """Whether `size` is negligible beside `scale`, or either is NaN."""
    bound = code.apply("multiply", scale, _LOST_IN_ROUNDING)
    return code.apply("logical_not", code.apply("greater", size, bound))


def _defer_to_numpy(
    environment: Environment, op: Operation, is_doubtful: ir.Local, to: ir.Region
) -> None:
    """On the CPU, overwrite the result with NumPy's if a pivot was doubtful."""
    if environment.target.is_gpu:
        return
    with environment.inside(Frame(Block())) as frame:
        operands: list[ir.Operand | ir.Region] = [*map(environment.copy, op.inputs)]
        handler = environment.handler(functools.partial, _evaluated, op.primitive)
        environment.emit(ir.HostCall(handler, operands, [to]))
    environment.emit(ir.If(is_doubtful, emit_block(frame.steps, frame.created)))


def _evaluated(primitive: Primitive, *operands: Any) -> tuple[Any]:
    with np.errstate(all="ignore"):
        return (np.ascontiguousarray(primitive.evaluate(*operands)),)


def _minus_products(
    code: StatementWriter,
    item: ir.Operand,
    count: Index,
    factors: Callable[[Index], tuple[ir.Operand, ir.Operand]],
) -> ir.Local:
    """Subtracts from `item` the sum of the products of `factors(k)`, for `k` in `range(count)`."""
    total = code.variable(ir.Constant.of(0, item.dtype))
    with code.loop(count) as k:
        if item.dtype == FLOAT64:
            code.assign(total, code.call(_FUSED, *factors(k), total))
        else:
            code.assign(total, code.apply("add", total, code.apply("multiply", *factors(k))))
    return code.apply("subtract", item, total)


def _pivot_size(code: StatementWriter, item: ir.Local) -> ir.Local:
    """The magnitude by which LAPACK chooses pivots: for a complex number, `|re| + |im|`."""
    if item.dtype == FLOAT64:
        return code.apply("absolute", item)
    parts = (code.apply("absolute", code.apply(part, item)) for part in ("real", "imag"))
    return code.apply("add", *parts)


def _eliminate(code: StatementWriter, a: _Matrix, j: ir.Local, order: Index) -> ir.Local:
    """Finish column `j` of an LU factorisation. Returns the row that was exchanged with row `j`."""
    with code.loop(j) as i:
        a[i, j] = _minus_products(code, a[i, j], i, lambda k: (a[i, k], a[k, j]))
    with code.loop(order - j) as step:
        row = j + step
        a[row, j] = _minus_products(code, a[row, j], j, lambda k: (a[row, k], a[k, j]))

    best, largest = code.variable(j), code.variable(_pivot_size(code, a[j, j]))
    with code.loop(order - j - 1) as step:
        size = _pivot_size(code, a[j + 1 + step, j])
        is_larger = code.apply("greater", size, largest)
        code.assign(best, code.apply("where", is_larger, code.index(j + 1 + step), best))
        code.assign(largest, code.apply("where", is_larger, size, largest))
    chosen = code.snapshot(best)
    chosen.lower, chosen.upper = 0, order - 1
    with code.loop(order) as column:
        a.exchange(j, chosen, column)

    # Under a pivot of zero or NaN, the column stays as it is.
    pivot, is_normal = a[j, j], code.apply("greater_equal", largest, _SMALLEST_NORMAL)
    with code.when(is_normal):
        reciprocal = code.apply("reciprocal", pivot)
        with code.loop(order - j - 1) as step:
            a[j + 1 + step, j] = code.apply("multiply", a[j + 1 + step, j], reciprocal)
    is_subnormal = code.apply("greater", code.apply("greater", largest, _ZERO), is_normal)
    with code.when(is_subnormal), code.loop(order - j - 1) as step:
        a[j + 1 + step, j] = code.apply("divide", a[j + 1 + step, j], pivot)
    return chosen


def _lu_factors(environment: Environment, matrices: Variable) -> Factors:
    """Factorise `matrices`, unless an earlier op on them has."""
    for frame in environment.frames:
        if matrices in frame.factors:
            return frame.factors[matrices]
    triangles = environment.copy(matrices)
    *batch, order, _ = triangles.shape
    pivot_rows = environment.allocate("pivots", INT64, (*batch, order, 1))

    def finish_column(a: _Matrix, j: ir.Local) -> ir.Local:
        code = a.code
        _Matrix(code, pivot_rows, a.number)[j, 0] = _eliminate(code, a, j, order)
        size = _pivot_size(code, a[j, j])
        scale = code.variable(size)
        with code.loop(j) as i:
            code.assign(scale, code.apply("maximum", scale, _pivot_size(code, a[i, j])))
        return _is_lost(code, size, scale)

    factors = Factors(triangles, pivot_rows, _factorize(environment, triangles, finish_column))
    environment.frame.factors[matrices] = factors
    return factors


def lower_solve(environment: Environment, op: Operation) -> None:
    (matrices, sides), (output,) = op.inputs, op.outputs
    solution, (factors, pivots, is_doubtful) = (
        environment.copy(sides),
        _lu_factors(environment, matrices),
    )
    *batch, order, columns = solution.shape
    code, number, column = _writer(environment, order), _counter(product(batch)), _counter(columns)
    a, x = _Matrix(code, factors, number), _Matrix(code, solution, number)
    with code.loop(order) as i:
        chosen = _Matrix(code, pivots, number)[i, 0]
        chosen.lower, chosen.upper = 0, order - 1
        x.exchange(i, chosen, column)
        x[i, column] = _minus_products(code, x[i, column], i, lambda k: (a[i, k], x[k, column]))
    with code.loop(order) as done:
        row = order - 1 - done
        rest = _minus_products(
            code, x[row, column], done, lambda k: (a[row, row + 1 + k], x[row + 1 + k, column])
        )
        x[row, column] = code.apply("divide", rest, a[row, row])
    axes = [ir.Axis(number, product(batch)), ir.Axis(column, columns)]
    environment.emit(ir.Loop(axes, code.statements))
    _defer_to_numpy(environment, op, is_doubtful, solution)
    environment.bind(output, whole(solution))


def _sign(code: StatementWriter, a: _Matrix, pivots: _Matrix, order: Index) -> ir.Local:
    """The determinant over its magnitude, or 0 if a pivot is 0."""
    zero, one = (ir.Constant.of(x, a.stack.buffer.dtype) for x in (0, 1))
    sign, is_singular = code.variable(one), code.variable(_FALSE)
    with code.loop(order) as i:
        pivot = a[i, i]
        if pivot.dtype == FLOAT64:
            is_negative = code.apply("less", pivot, zero)
            unit = code.apply("where", is_negative, ir.Constant.of(-1, FLOAT64), one)
        else:
            unit = code.apply("sign", pivot)
        stayed = code.apply("equal", pivots[i, 0], i)
        unit = code.apply("where", stayed, unit, code.apply("negative", unit))
        code.assign(sign, code.apply("multiply", sign, unit))
        is_zero = code.apply("equal", pivot, zero)
        code.assign(is_singular, code.apply("logical_or", is_singular, is_zero))
    return code.apply("where", is_singular, zero, sign)


def _log_magnitude(code: StatementWriter, a: _Matrix, sign: ir.Local, order: Index) -> ir.Local:
    total = code.variable(_ZERO)
    with code.loop(order) as i:
        term = code.apply("log", code.apply("absolute", a[i, i]))
        code.assign(total, code.apply("add", total, term))
    is_singular = code.apply("equal", sign, ir.Constant.of(0, sign.dtype))
    return code.apply("where", is_singular, ir.Constant.of(-np.inf, FLOAT64), total)


def lower_determinant(environment: Environment, op: Operation) -> None:
    """Lowers `det`, `det_sign` and `log_abs_det`.

    As in NumPy, `det` goes by way of logarithms, so that no partial product overflows.
    """
    (factors, pivots, is_doubtful), (output,) = _lu_factors(environment, op.inputs[0]), op.outputs
    *batch, order, _ = factors.shape
    results = environment.allocate(output.name, output.dtype, tuple(batch) or (1,))
    code, number = _writer(environment, order), _counter(product(batch))
    a = _Matrix(code, factors, number)
    result = sign = _sign(code, a, _Matrix(code, pivots, number), order)
    if op.primitive is not linear_algebra.det_sign:
        result = _log_magnitude(code, a, sign, order)
    if op.primitive is linear_algebra.det:
        result = code.apply("multiply", sign, code.cast(code.apply("exp", result), sign.dtype))
    code.store(results.buffer, number, result)
    environment.emit(ir.Loop([ir.Axis(number, product(batch))], code.statements))
    _defer_to_numpy(environment, op, is_doubtful, results)
    define(environment, output, whole(results) if batch else Element(results, (0,)))


def _cholesky_column(a: _Matrix, j: ir.Local) -> ir.Local:
    """Finish column `j` of a Cholesky factor. Returns whether its pivot is doubtful."""
    code, order, dtype = a.code, a.stack.shape[-1], a.stack.buffer.dtype

    def of_complex(name: str, item: ir.Local) -> ir.Local:
        return item if dtype == FLOAT64 else code.apply(name, item)

    def remainder(i: Index) -> ir.Local:
        return _minus_products(
            code, a[i, j], j, lambda k: (a[i, k], of_complex("conjugate", a[j, k]))
        )

    square = of_complex("real", remainder(j))
    is_doubtful = _is_lost(code, _pivot_size(code, square), _pivot_size(code, a[j, j]))
    # A NaN passes, as it does in NumPy.
    has_no_root = code.apply("less_equal", square, _ZERO)
    root = code.apply("where", has_no_root, _ZERO, code.apply("sqrt", square))
    a[j, j] = code.cast(root, dtype)
    reciprocal = code.cast(code.apply("reciprocal", root), dtype)
    with code.loop(order - j - 1) as step:
        i = j + 1 + step
        a[i, j] = code.apply("multiply", remainder(i), reciprocal)
        a[j, i] = ir.Constant.of(0, dtype)
    return is_doubtful


def lower_cholesky(environment: Environment, op: Operation) -> None:
    factors = environment.copy(op.inputs[0])
    _defer_to_numpy(environment, op, _factorize(environment, factors, _cholesky_column), factors)
    environment.bind(op.outputs[0], whole(factors))
