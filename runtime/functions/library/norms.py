"""Vector and matrix norms, other than those that need singular values."""

from __future__ import annotations

from typing import Any

import numpy as np

from tostatic.runtime.functions import conversion
from tostatic.runtime.functions.registry import NoLowering, implements

from .operands import flag, inexact, merged_last, operand, with_unit_axes
from .products import sum_of_products


def _squared_magnitudes(x: Any) -> Any:
    return x.real * x.real + x.imag * x.imag if x.dtype.kind == "c" else x * x


def _vector_norm(x: Any, order: Any, axis: int) -> Any:
    if isinstance(order, str):
        raise ValueError(f"Invalid norm order '{order}' for vectors")
    if order is None or order == 2:
        return np.sqrt(np.sum(_squared_magnitudes(x), axis))
    if order == 0:
        return np.sum((x != 0).astype(x.real.dtype), axis)
    magnitudes = np.abs(x)
    if order == np.inf:
        return np.max(magnitudes, axis, initial=0)
    if order == -np.inf:
        return np.min(magnitudes, axis)
    if order == 1:
        return np.sum(magnitudes, axis)
    magnitudes **= order
    return np.sum(magnitudes, axis) ** np.reciprocal(order, dtype=magnitudes.dtype)


def _matrix_norm(x: Any, order: Any, rows: int, columns: int) -> Any:
    if rows == columns:
        raise ValueError("Duplicate axes given.")
    if order in (None, "fro", "f"):
        return np.sqrt(np.sum(_squared_magnitudes(x), (rows, columns)))
    if order in (2, -2, "nuc"):
        raise NoLowering
    if order not in (1, -1, np.inf, -np.inf):
        raise ValueError("Invalid norm order for matrices.")
    totals = np.sum(np.abs(x), rows if abs(order) == 1 else columns, keepdims=True)
    if order > 0:
        return np.max(totals, (rows, columns), initial=0)
    return np.min(totals, (rows, columns))


@implements(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
    array = inexact(operand(x))
    order = conversion.constant(ord, "the order of a norm")
    if axis is None:
        axes = tuple(range(array.ndim))
    else:
        listed = axis if isinstance(axis, tuple) else (int(axis),)
        axes = tuple(conversion.to_axis(each, array.ndim) for each in listed)
    if axis is None and (order is None or (order, array.ndim) in (("fro", 2), ("f", 2), (2, 1))):
        if array.dtype.kind == "c":
            norms = np.sqrt(np.sum(_squared_magnitudes(array)))
        else:
            norms = np.sqrt(sum_of_products(array, array, None))
    elif len(axes) == 1:
        norms = _vector_norm(array, order, *axes)
    elif len(axes) == 2:
        norms = _matrix_norm(array, order, *axes)
    else:
        raise ValueError("Improper number of dimensions to norm.")
    return with_unit_axes(norms, array.sizes, axes) if flag(keepdims, "`keepdims`") else norms


@implements(np.linalg.vector_norm)
def vector_norm(x: Any, /, *, axis: Any = None, keepdims: Any = False, ord: Any = 2) -> Any:
    array = operand(x)
    axes = conversion.to_axes(axis, array.ndim)
    norms = norm(merged_last(array, axes), ord, -1)
    return with_unit_axes(norms, array.sizes, axes) if flag(keepdims, "`keepdims`") else norms


@implements(np.linalg.matrix_norm)
def matrix_norm(x: Any, /, *, keepdims: Any = False, ord: Any = "fro") -> Any:
    return norm(x, ord, (-2, -1), keepdims)
