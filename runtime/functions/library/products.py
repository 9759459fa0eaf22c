"""Inner, outer and tensor products."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from tostatic.kernels.index import Index, product
from tostatic.runtime.functions import checks, conversion, layout, ufuncs
from tostatic.runtime.functions.control_flow import repeated
from tostatic.runtime.functions.registry import NoLowering, implements
from tostatic.runtime.ir.program import AXES
from tostatic.runtime.staging.context import current_context
from tostatic.runtime.staging.values import from_index

from .matrices import eye
from .operands import common_dtype, in_order, integer, listed, operand, reshaped, with_rank


@implements(np.outer)
def outer(a: Any, b: Any, out: Any = None) -> Any:
    return np.multiply(operand(a).ravel()[:, None], operand(b).ravel()[None, :], out=out)


@implements(np.linalg.outer)
def outer_of_vectors(x1: Any, x2: Any, /) -> Any:
    left, right = operand(x1), operand(x2)
    if left.ndim != 1 or right.ndim != 1:
        raise ValueError("Input arrays must be one-dimensional")
    return outer(left, right)


def _contracted_axes(axes: Any) -> tuple[list[int], list[int]]:
    """Normalise the `axes` of `tensordot` to a list for each operand."""
    purpose = "the `axes` of tensordot"
    axes = conversion.constant(axes, purpose)
    if not np.iterable(axes):
        count = integer(axes, purpose)
        return list(range(-count, 0)), list(range(count))
    left, right = ([integer(axis, purpose) for axis in listed(side)] for side in axes)
    return left, right


@implements(np.tensordot, np.linalg.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    left, right = operand(a), operand(b)
    left_axes, right_axes = _contracted_axes(axes)
    if len(left_axes) != len(right_axes):
        raise ValueError("shape-mismatch for sum")
    for first, second in zip(left_axes, right_axes, strict=True):
        complaint = "shape-mismatch for sum"
        checks.require_equal(left.sizes[first], right.sizes[second], ValueError, complaint)

    def as_matrix(array: Any, inner: list[int]) -> tuple[Any, list[Any]]:
        inner = [axis % array.ndim for axis in inner]
        free = [axis for axis in range(array.ndim) if axis not in inner]
        sizes = [array.sizes[axis] for axis in free]
        shape = (product(sizes), product(array.sizes[axis] for axis in inner))
        return reshaped(array.transpose(free + inner), shape), sizes

    (rows, row_sizes), (columns, column_sizes) = map(
        as_matrix, (left, right), (left_axes, right_axes)
    )
    return reshaped(rows @ columns.T, row_sizes + column_sizes)


@implements(np.inner)
def inner(a: Any, b: Any, /) -> Any:
    left, right = operand(a), operand(b)
    return np.dot(left, np.swapaxes(right, -1, -2) if left.ndim and right.ndim > 1 else right)


def sum_of_products(left: Any, right: Any, axis: int | None = -1) -> Any:
    """Sum `left * right` over `axis`, rounding float16 only at the end, as a dot product does."""
    dtype = common_dtype(left, right)
    working = np.float32 if dtype == np.float16 else dtype
    total = np.sum(operand(left, working) * operand(right, working), axis, working)
    return total.astype(dtype, copy=False)


def conjugated(array: Any) -> Any:
    return np.conjugate(array) if array.dtype.kind == "c" else array


@implements(np.vdot)
def vdot(a: Any, b: Any, /) -> Any:
    left, right = operand(a).ravel(), operand(b).ravel()
    checks.require_equal(
        left.sizes[0], right.sizes[0], ValueError, "vectors have different lengths"
    )
    return np.dot(conjugated(left), right)


def _core_product(name: str, left: Any, right: Any, ranks: tuple[int, int]) -> None:
    if left.ndim < ranks[0] or right.ndim < ranks[1]:
        raise ValueError(f"{name}: an input operand does not have enough dimensions")
    complaint = f"{name}: Input operand 1 has a mismatch in its core dimension 0"
    checks.require_equal(left.sizes[-1], right.sizes[-ranks[1]], ValueError, complaint)


@implements(np.vecdot, np.linalg.vecdot)
def vecdot(x1: Any, x2: Any, /, out: Any = None, *, axis: Any = -1) -> Any:
    left, right = (x if x.ndim == 0 else np.moveaxis(x, axis, -1) for x in map(operand, (x1, x2)))
    _core_product("vecdot", left, right, (1, 1))
    return ufuncs.deliver(sum_of_products(conjugated(left), right), out)


def matvec(x1: Any, x2: Any, /, out: Any = None) -> Any:
    left, right = operand(x1), operand(x2)
    _core_product("matvec", left, right, (2, 1))
    return ufuncs.deliver(sum_of_products(left, right[..., None, :]), out)


def vecmat(x1: Any, x2: Any, /, out: Any = None) -> Any:
    left, right = operand(x1), operand(x2)
    _core_product("vecmat", left, right, (1, 2))
    return ufuncs.deliver(sum_of_products(conjugated(left)[..., None], right, -2), out)


if hasattr(np, "matvec"):  # from NumPy 2.2
    implements(np.matvec)(matvec)
    implements(np.vecmat)(vecmat)


@implements(np.linalg.matmul)
def matmul(x1: Any, x2: Any, /) -> Any:
    return np.matmul(operand(x1), operand(x2))


@implements(np.linalg.multi_dot)
def multi_dot(arrays: Any, *, out: Any = None) -> Any:
    factors = [operand(array) for array in arrays]
    if len(factors) < 2:
        raise ValueError("Expecting at least two arrays.")
    if len(factors) > 2 and (
        any(factor.ndim != 2 for factor in factors[1:-1])
        or any(factor.ndim not in (1, 2) for factor in factors)
        or len({factor.dtype for factor in factors}) > 1  # promotion would follow the order
    ):
        raise NoLowering
    if len(factors) > 2 and factors[-1].ndim == 1:
        chained = functools.reduce(lambda right, left: np.dot(left, right), reversed(factors))
    else:
        chained = functools.reduce(np.dot, factors)
    return ufuncs.deliver(chained, out, "no")


@implements(np.kron)
def kron(a: Any, b: Any) -> Any:
    left, right = operand(a), operand(b)
    if not left.ndim or not right.ndim:
        return left * right
    rank = max(left.ndim, right.ndim)
    left, right = with_rank(left, rank), with_rank(right, rank)
    blocks = left[(slice(None), None) * rank] * right[(None, slice(None)) * rank]
    return reshaped(blocks, [m * n for m, n in zip(left.sizes, right.sizes, strict=True)])


@implements(np.cross)
def cross(
    a: Any, b: Any, axisa: Any = -1, axisb: Any = -1, axisc: Any = -1, axis: Any = None
) -> Any:
    if axis is not None:
        axisa = axisb = axisc = axis
    left, right = operand(a), operand(b)
    if not left.ndim or not right.ndim:
        raise ValueError("At least one array has zero dimension")
    dtype = common_dtype(left, right)
    left, right = (
        np.moveaxis(operand(left, dtype), axisa, -1),
        np.moveaxis(operand(right, dtype), axisb, -1),
    )
    if (int(left.shape[-1]), int(right.shape[-1])) != (3, 3):
        raise NoLowering  # NumPy deprecates vectors of two items, and says so itself
    components = [
        left[..., j] * right[..., k] - left[..., k] * right[..., j]
        for j, k in ((1, 2), (2, 0), (0, 1))
    ]
    return np.moveaxis(np.stack(components, -1).copy(), -1, axisc)


@implements(np.linalg.cross)
def cross_in_space(x1: Any, x2: Any, /, *, axis: Any = -1) -> Any:
    for vectors in map(operand, (x1, x2)):
        complaint = "Both input arrays must be (arrays of) 3-dimensional vectors"
        checks.require_equal(vectors.sizes[integer(axis, "`axis`")], 3, ValueError, complaint)
    return cross(x1, x2, axis=axis)


def _power_by_loop(matrix: Any, exponent: Index) -> Any:
    """Stage `matrix_power` by repeated squaring, for an exponent that is known only at run time."""
    checks.refuse_unless(
        checks.is_at_least(exponent, 0),
        "the exponent of `matrix_power` is computed at run time, and turned out negative",
        "invert the matrix, and raise that to the opposite power",
    )
    shape = layout.replaced(matrix.sizes, matrix.ndim - 2, matrix.sizes[-1])
    square = layout.reindexed(matrix, shape, AXES[: matrix.ndim])
    identity = layout.broadcast_to(eye(matrix.shape[-1], dtype=matrix.dtype), shape)

    def step(result: Any, power: Any, bits: Any, started: Any) -> tuple[Any, ...]:
        # Multiplying by the identity would turn an infinite item into NaN.
        is_set, extended = bits & 1 == 1, np.where(started, result @ power, power)
        return np.where(is_set, extended, result), power @ power, bits >> 1, started | is_set

    state = (identity, square, from_index(exponent), False)
    return repeated(lambda result, power, bits, started: bits > 0, step, *state)[0]


@implements(np.linalg.matrix_power)
def matrix_power(a: Any, n: Any) -> Any:
    matrix = operand(a)
    if matrix.ndim < 2:
        raise np.linalg.LinAlgError("Array must be at least two-dimensional")
    complaint = "Last 2 dimensions of the array must be square"
    checks.require_equal(matrix.sizes[-2], matrix.sizes[-1], np.linalg.LinAlgError, complaint)
    wanted = conversion.to_index(n)
    if not isinstance(wanted, int) and current_context().evaluator.unknowns(operand(n).read()):
        return _power_by_loop(matrix, wanted)
    exponent = integer(n, "the exponent of matrix_power")
    if exponent == 0:
        identity = layout.broadcast_to(eye(matrix.shape[-1], dtype=matrix.dtype), matrix.sizes)
        return in_order(identity, layout.memory_order(matrix))
    if exponent < 0:
        matrix, exponent = np.linalg.inv(matrix), -exponent
    factors = []
    for bit in range(exponent.bit_length()):
        matrix = matrix @ matrix if bit else matrix
        factors += [matrix] * (exponent >> bit & 1)
    return functools.reduce(np.matmul, factors)
