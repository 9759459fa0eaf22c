"""Matrix products."""

from __future__ import annotations

from typing import Any

import numpy as np

from tostatic.kernels.index import product
from tostatic.kernels.ir import DType
from tostatic.runtime.ir.program import AXES, FLOAT32
from tostatic.runtime.ops import elementwise, structure
from tostatic.runtime.staging.context import current_context
from tostatic.runtime.staging.values import Array

from .assignment import fitted
from .casting import supported_dtype
from .checks import require_equal
from .conversion import as_array, result
from .layout import (
    Layout,
    broadcast_shapes,
    common_layout,
    copied,
    expanded,
    first_along,
    is_contiguous,
    reindexed,
    replaced,
    stretched,
    transposed,
)
from .registry import NoLowering, implements, method
from .regrouping import keeps_memory, regrouped
from .ufuncs import call_ufunc, deliver, resolve_loop
from .variables import apply, cast


def _aligned(left: Array, right: Array) -> Array:
    """Check the inner sizes, and return `right` with the same expression for it as `left`."""
    axis = max(right.ndim - 2, 0)
    inner, other = left.sizes[-1], right.sizes[axis]
    template = "cannot multiply matrices of shapes {} and {}: inner sizes {} and {} differ"
    require_equal(inner, other, ValueError, template, left.sizes, right.sizes, inner, other)
    return reindexed(right, replaced(right.sizes, axis, inner), AXES[: right.ndim])


def _of_vectors(left: Array, right: Array, dtype: DType) -> Any:
    """Stage a dot product of vectors as a sum of products, which fuses with its neighbours.

    NumPy leaves its rounding to BLAS, so `any_order` lets a loop of them become a matrix product.
    """
    wide = FLOAT32 if dtype == np.float16 else dtype
    first, second = (cast(cast(side.read(), dtype), wide) for side in (left, right))
    terms, add = apply("multiply", first, second), elementwise.add
    total = current_context().emit(structure.reduce, terms, axes=(0,), combine=add, any_order=True)
    return result(cast(total, dtype))


def _of_matrices(left: Array, right: Array, dtype: DType) -> Array:
    variables = (cast(side.read(), dtype) for side in (left, right))
    return Array.new(current_context().emit(structure.matmul, *variables))


def _of_stacks(left: Array, right: Array, dtype: DType) -> Array:
    """Stage the product of two matrices or stacks of them, as one product of matrices if it can."""
    rows = (product(left.sizes[:-1]), left.sizes[-1])
    if left.ndim > 2 and right.ndim == 2 and keeps_memory(left, rows):
        whole = _of_matrices(regrouped(left, rows), right, dtype)
        return copied(regrouped(whole, (*left.sizes[:-1], right.sizes[1])), "C")
    batch = broadcast_shapes(left.sizes[:-2], right.sizes[:-2])
    rank = len(batch)
    corners = [first_along(side, [side.ndim - 2, side.ndim - 1]) for side in (left, right)]
    outer = common_layout(corners, batch)
    layout = Layout((*outer.order, rank, rank + 1), outer.certain)
    first, second = (
        transposed(stretched(side, (*batch, *side.sizes[-2:])), layout.order)
        for side in (left, right)
    )
    return layout.new(_of_matrices(first, second, dtype).read())


def _delivered(value: Any, core_rank: int, out: Any, casting: Any) -> Any:
    """Store a product in `out`, to whose batch axes it is broadcast as in an assignment."""
    (target,) = out if isinstance(out, tuple) and len(out) == 1 else (out,)
    if isinstance(target, Array) and target.ndim >= core_rank:
        source = as_array(value)
        shape = (*target.sizes[: target.ndim - core_rank], *source.sizes[source.ndim - core_rank :])
        value = stretched(fitted(source, shape), shape)
    return deliver(value, out, casting)


@implements(np.matmul)
def matmul(
    x1: Any, x2: Any, /, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind"
) -> Any:
    left, right = as_array(x1), as_array(x2)
    if not left.ndim or not right.ndim:
        raise ValueError("matmul: an input operand does not have enough dimensions")
    dtype = resolve_loop(np.matmul, [left, right], [None], dtype, casting)[2]
    right = _aligned(left, right)
    if left.ndim == right.ndim == 1:
        return _delivered(_of_vectors(left, right, dtype), 0, out, casting)
    stack = _of_stacks(
        left if left.ndim > 1 else expanded(left, [0]),
        right if right.ndim > 1 else expanded(right, [1]),
        dtype,
    )
    if 1 in (left.ndim, right.ndim):
        stack = copied(first_along(stack, [stack.ndim - (2 if left.ndim == 1 else 1)]))
    return _delivered(stack, (left.ndim > 1) + (right.ndim > 1), out, casting)


@method("dot")
@implements(np.dot)
def dot(a: Any, b: Any, out: Any = None) -> Any:
    left, right = as_array(a), as_array(b)
    if not left.ndim or not right.ndim:
        if out is not None:
            raise NoLowering("`dot` of a scalar into `out` has no compiled form")
        return call_ufunc(np.multiply, left, right)
    dtype = supported_dtype(np.result_type(left.dtype, right.dtype))
    right = _aligned(left, right)
    if left.ndim == right.ndim == 1:
        value = _of_vectors(left, right, dtype)
    else:
        axis, inner = max(right.ndim - 2, 0), left.sizes[-1]
        right = transposed(right, [axis, *(each for each in range(right.ndim) if each != axis)])
        rows, columns = left.sizes[:-1], right.sizes[1:]
        matrix = _of_matrices(
            regrouped(left, (product(rows), inner)),
            regrouped(right, (inner, product(columns))),
            dtype,
        )
        value = copied(regrouped(matrix, (*rows, *columns)), "C")
    if isinstance(out, Array) and (out.dtype != dtype or is_contiguous(out) is False):
        raise ValueError("output array is not acceptable (must have the right dtype, be C-ordered)")
    delivered = deliver(value, out)
    return delivered if value.ndim else value
