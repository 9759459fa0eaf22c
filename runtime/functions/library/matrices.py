"""Diagonals and triangles."""

from __future__ import annotations

from typing import Any

import numpy as np

from tostatic.kernels.index import Index, maximum, minimum, product
from tostatic.runtime.base.errors import TranslationError
from tostatic.runtime.base.numpy_release import numpy_is_before
from tostatic.runtime.functions import bounds, checks, conversion, layout
from tostatic.runtime.functions.registry import NoLowering, implements
from tostatic.runtime.ir.program import AXES
from tostatic.runtime.staging.values import Array, from_index

from .operands import flag, in_order, make, numbers, operand, positions, remapped, size_from

_NEGATIVE = "negative dimensions are not allowed"
_FARTHEST_UNCLAMPED = 2**20
"""The largest offset of a diagonal whose square is sure not to overflow a count of items."""


def _above_diagonal(rows: Index, columns: Index) -> Any:
    """Return, for each item of a matrix, the offset of its diagonal."""
    return positions((rows, columns), AXES[1] - AXES[0])


@implements(np.eye)
def eye(
    N: Any, M: Any = None, k: Any = 0, dtype: Any = float, order: str = "C", *, device: Any = None
) -> Any:
    if order not in ("C", "F") or device not in (None, "cpu"):
        raise NoLowering
    rows = size_from(N, _NEGATIVE)
    columns = rows if M is None else size_from(M, _NEGATIVE)
    chosen = _above_diagonal(rows, columns) == from_index(conversion.to_index(k))
    matrix = operand(chosen, np.dtype(dtype))
    return in_order(matrix, (1, 0)) if order == "F" else matrix


@implements(np.identity)
def identity(n: Any, dtype: Any = None) -> Any:
    return eye(n, dtype=dtype)


@implements(np.tri)
def tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Any:
    if any(operand(value).dtype.kind not in "iu" for value in (N, N if M is None else M, k)):
        raise NoLowering
    rows, columns = (maximum(conversion.to_index(n), 0) for n in (N, N if M is None else M))
    chosen = _above_diagonal(rows, columns) <= from_index(conversion.to_index(k))
    return operand(chosen, np.dtype(dtype))


def _diagonal_below(k: Any) -> Any:
    """Stage `k - 1` for the offset of a diagonal, as a Python int, since an unsigned one wraps."""
    return from_index(conversion.to_index(k)) - 1 if operand(k).dtype.kind in "iu" else k - 1


def _lower_mask(array: Array, k: Any) -> Any:
    if array.ndim == 0:
        raise TypeError("tri() missing 1 required positional argument: 'N'")
    return tri(*array.shape[-2:], k=k, dtype=bool)  # type: ignore[misc]


@implements(np.tril)
def tril(m: Any, k: Any = 0) -> Any:
    array = operand(m)
    return np.where(_lower_mask(array, k), array, array.dtype.type(0))


@implements(np.triu)
def triu(m: Any, k: Any = 0) -> Any:
    array = operand(m)
    below = _diagonal_below(k) if numpy_is_before(2, 5) else k - 1  # NumPy now lets it wrap
    return np.where(_lower_mask(array, below), array.dtype.type(0), array)


def _true_positions(mask: Any, count: Index) -> tuple[Any, Any]:
    """Stage `np.nonzero` of a matrix whose `count` of true items follows from its shape."""
    found = remapped(np.flatnonzero(mask), (count,), AXES[:1])  # type: ignore[arg-type]
    width = operand(from_index(maximum(mask.sizes[1], 1)))
    return found // width, found % width


def _lower_count(rows: Index, columns: Index, k: Index) -> Index:
    """Count the items on or below diagonal `k`."""

    def triangle(side: Index) -> Index:
        side = maximum(side, 0)
        return side * (side + 1) // 2

    if not bounds.within(k, -_FARTHEST_UNCLAMPED, _FARTHEST_UNCLAMPED):
        k = maximum(minimum(k, columns), -rows)
    whole = triangle(rows + k) - triangle(k) - triangle(rows + k - columns) + triangle(k - columns)
    return maximum(whole, 0)


@implements(np.tril_indices)
def tril_indices(n: Any, k: Any = 0, m: Any = None) -> tuple[Any, Any]:
    mask = tri(n, m, k, bool)
    return _true_positions(mask, _lower_count(mask.sizes[0], mask.sizes[1], conversion.to_index(k)))


@implements(np.triu_indices)
def triu_indices(n: Any, k: Any = 0, m: Any = None) -> tuple[Any, Any]:
    mask = ~tri(n, m, _diagonal_below(k), bool)
    count = _lower_count(mask.sizes[1], mask.sizes[0], -conversion.to_index(k))
    return _true_positions(mask, count)


def _matrix_shape(arr: Any) -> tuple[Any, ...]:
    if arr.ndim != 2:
        raise ValueError("input array must be 2-d")
    return tuple(arr.shape)


@implements(np.tril_indices_from)
def tril_indices_from(arr: Any, k: Any = 0) -> tuple[Any, Any]:
    rows, columns = _matrix_shape(arr)
    return tril_indices(rows, k, columns)


@implements(np.triu_indices_from)
def triu_indices_from(arr: Any, k: Any = 0) -> tuple[Any, Any]:
    rows, columns = _matrix_shape(arr)
    return triu_indices(rows, k, columns)


def _require_cube(array: Array) -> None:
    for size in array.sizes[1:]:
        complaint = "All dimensions of input must be of equal length"
        checks.require_equal(size, array.sizes[0], ValueError, complaint)


@implements(np.diag_indices)
def diag_indices(n: Any, ndim: Any = 2) -> tuple[Any, ...]:
    return (make(np.arange, n),) * int(conversion.constant(ndim, "the number of axes"))


@implements(np.diag_indices_from)
def diag_indices_from(arr: Any) -> tuple[Any, ...]:
    if arr.ndim < 2:
        raise ValueError("input array must be at least 2-d")
    _require_cube(arr)
    return diag_indices(arr.shape[0], arr.ndim)


def _diagonal(array: Array, offset: Index, first: int, second: int, writeable: bool) -> Any:
    row, column = maximum(-offset, 0), maximum(offset, 0)
    length = maximum(minimum(array.sizes[first] - row, array.sizes[second] - column), 0)
    others = [axis for axis in range(array.ndim) if axis not in (first, second)]
    map: dict[int, Index] = dict(zip(others, AXES, strict=False))
    map[first], map[second] = AXES[len(others)] + row, AXES[len(others)] + column
    shape = (*(array.sizes[axis] for axis in others), length)
    return layout.reindexed(array, shape, tuple(map[k] for k in range(array.ndim)), writeable)


@implements(np.diagonal)
def diagonal(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Any:
    array = operand(a)
    if array.ndim < 2:
        raise ValueError("diag requires an array of at least two dimensions")
    first, second = (conversion.to_axis(axis, array.ndim) for axis in (axis1, axis2))
    if first == second:
        raise ValueError("axis1 and axis2 cannot be the same")
    return _diagonal(array, conversion.to_index(offset), first, second, writeable=False)


@implements(np.linalg.diagonal)
def last_diagonal(x: Any, /, *, offset: Any = 0) -> Any:
    return diagonal(x, offset, -2, -1)


@implements(np.trace)
def trace(
    a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1, dtype: Any = None, out: Any = None
) -> Any:
    return np.sum(diagonal(a, offset, axis1, axis2), axis=-1, dtype=dtype, out=out)


@implements(np.linalg.trace)
def last_trace(x: Any, /, *, offset: Any = 0, dtype: Any = None) -> Any:
    return trace(x, offset, -2, -1, dtype)


@implements(np.diag)
def diag(v: Any, k: Any = 0) -> Any:
    array = operand(v)
    if array.ndim == 2:
        return diagonal(array, k)
    if array.ndim != 1:
        raise ValueError("Input must be 1- or 2-d.")
    offset = conversion.to_index(k)
    side = array.sizes[0] + maximum(offset, -offset)
    matrix = make(np.zeros, numbers((side, side)), array.dtype)
    ends = (AXES[0] + maximum(-offset, 0), AXES[0] + maximum(offset, 0))
    layout.reindexed(matrix, array.sizes, ends).write(array.read())
    return matrix


@implements(np.diagflat)
def diagflat(v: Any, k: Any = 0) -> Any:
    return diag(operand(v).ravel(), k)


@implements(np.fill_diagonal)
def fill_diagonal(a: Any, val: Any, wrap: Any = False) -> None:
    if a.ndim < 2:
        raise ValueError("array must be at least 2-d")
    if flag(wrap, "`wrap`"):
        raise NoLowering
    conversion.destination(a)
    if a.ndim > 2:
        _require_cube(a)
    length = minimum(a.sizes[0], a.sizes[1])
    target = layout.reindexed(a, (length,), (AXES[0],) * a.ndim)
    if operand(val).ndim == 0:
        target[...] = val
        return
    values: Any = conversion.as_array(val, a.dtype)
    if values.storage is a.storage:
        raise TranslationError(
            "`np.fill_diagonal` would read these values while it overwrites their array",
            "pass a copy of the values",
        )
    # As with `flat`, too few values are cycled, and empty values write nothing.
    count = product(values.sizes)
    written = minimum(length, count * length) if count != length else length
    position = AXES[0] if count == length else AXES[0] % count
    layout.sliced(target, 0, 0, written)[...] = remapped(values.ravel(), (written,), (position,))
