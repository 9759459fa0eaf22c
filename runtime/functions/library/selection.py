"""Picking items by index or by condition."""

from __future__ import annotations

from typing import Any

import numpy as np

from tostatic.kernels.index import contiguous_strides, product
from tostatic.runtime.functions import checks, conversion, layout
from tostatic.runtime.functions.registry import NoLowering, implements, method
from tostatic.runtime.ir.program import AXES
from tostatic.runtime.staging.values import Rows, from_index

from .operands import along, gathered, make, miniature, operand, positions, weak_operand


def _subscript_along(array: Any, indices: Any, axis: Any) -> tuple[Any, ...]:
    axis = conversion.to_axis(axis, array.ndim)
    if indices.dtype.kind not in "iu":
        raise IndexError("`indices` must be an integer array")
    if indices.ndim != array.ndim:
        raise ValueError("`indices` and `arr` must have the same number of dimensions")
    return tuple(
        indices if k == axis else along(positions((size,), AXES[0]), k, array.ndim)
        for k, size in enumerate(array.sizes)
    )


@implements(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Any:
    array = operand(arr).ravel() if axis is None else operand(arr)
    return array[_subscript_along(array, operand(indices), 0 if axis is None else axis)]


@implements(np.put_along_axis)
def put_along_axis(arr: Any, indices: Any, values: Any, axis: Any) -> None:
    if axis is None:
        raise NoLowering
    arr[_subscript_along(arr, operand(indices), axis)] = values


@implements(np.select)
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    conditions = [operand(condition) for condition in condlist]
    choices = [weak_operand(choice) for choice in (*choicelist, default)]
    # NumPy checks the counts and the casts, and shows the dtype.
    *models, default_model = map(miniature, choices)
    dtype = np.select([miniature(each) for each in conditions], models, default_model).dtype
    *typed, chosen = (operand(choice, dtype) for choice in choices)
    for condition, choice in zip(reversed(conditions), reversed(typed), strict=True):
        chosen = np.where(condition, choice, chosen)
    return chosen.copy()


@implements(np.flatnonzero)
def flatnonzero(a: Any) -> Any:
    return np.nonzero(operand(a).ravel())[0]


@implements(np.argwhere)
def argwhere(a: Any) -> Any:
    array = operand(a)
    if array.ndim == 0:
        return flatnonzero(array)[:, None][:, :0]
    return np.stack(np.nonzero(array)).T


@implements(np.extract)
def extract(condition: Any, arr: Any) -> Any:
    return np.take(operand(arr).ravel(), flatnonzero(condition))


@implements(np.compress)
def compress(condition: Any, a: Any, axis: Any = None, out: Any = None) -> Any:
    if operand(condition).ndim != 1:
        raise ValueError("condition must be a 1-d array")
    return np.take(operand(a), flatnonzero(condition), axis, out)


@method("compress")
def _compress_method(a: Any, condition: Any, axis: Any = None, out: Any = None) -> Any:
    return compress(condition, a, axis, out)


@method("choose")
@implements(np.choose)
def choose(a: Any, choices: Any, *, mode: Any = "raise") -> Any:
    chosen = operand(a)
    if not isinstance(choices, list | tuple) or any(isinstance(x, Rows) for x in choices):
        raise NoLowering
    if mode != "raise" or not np.can_cast(chosen.dtype, np.intp) or not choices:
        raise NoLowering
    options = [weak_operand(choice) for choice in choices]
    dtype = np.choose(0, [miniature(option) for option in options]).dtype
    first, *others = (operand(option, dtype) for option in options)
    result = np.where(chosen == 0, first, first)
    for position, option in enumerate(others, 1):
        result = np.where(chosen == position, option, result)
    is_valid = np.all((chosen >= 0) & (chosen < len(options))) | (result.size == 0)
    checks.require(is_valid, ValueError, "invalid entry in choice array")
    return result.copy() if result.ndim else result[()]


def _has_fixed_length(array: Any) -> bool:
    return bool(array.ndim) and isinstance(array.sizes[0], int)


@implements(np.lexsort)
def lexsort(keys: Any) -> Any:
    if isinstance(keys, list) and any(isinstance(key, Rows) for key in keys):
        raise NoLowering
    if not isinstance(keys, list | tuple) and not _has_fixed_length(operand(keys)):
        raise NoLowering
    columns = [operand(key) for key in keys]
    if not columns or any(column.ndim != 1 for column in columns):
        raise NoLowering
    order: Any = np.argsort(columns[0], kind="stable")
    for column in columns[1:]:
        complaint = "all keys need to be the same shape"
        checks.require_equal(column.sizes[0], order.sizes[0], ValueError, complaint)
        order = gathered(order, np.argsort(gathered(column, order), kind="stable"))
    return order


@implements(np.count_nonzero)
def count_nonzero(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    count = np.sum(operand(a, bool), axis, np.intp, keepdims=keepdims)
    # Before NumPy 2.3, the count of all items is a Python int.
    is_int = axis is None and not count.ndim and not hasattr(np.count_nonzero(0), "dtype")
    return count.item() if is_int else count


@implements(np.unravel_index)
def unravel_index(indices: Any, shape: Any, order: str = "C") -> tuple[Any, ...]:
    flat, sizes = operand(indices), conversion.to_shape(shape)
    if flat.dtype.kind not in "iu" or order not in ("C", "F") or not sizes:
        raise NoLowering
    flat, total = operand(flat, np.intp), from_index(product(sizes))
    complaint = "index is out of bounds for array with size {}"
    checks.require(np.all((flat >= 0) & (flat < total)), ValueError, complaint, total)
    strides = contiguous_strides(sizes) if order == "C" else contiguous_strides(sizes[::-1])[::-1]
    return tuple(
        flat // from_index(stride) % from_index(size)
        for size, stride in zip(sizes, strides, strict=True)
    )


@implements(np.ravel_multi_index)
def ravel_multi_index(multi_index: Any, dims: Any, mode: Any = "raise", order: str = "C") -> Any:
    coordinates, sizes = [operand(each) for each in multi_index], conversion.to_shape(dims)
    if (mode, order, len(coordinates)) != ("raise", "C", len(sizes)) or not sizes:
        raise NoLowering
    if any(coordinate.dtype.kind != "i" for coordinate in coordinates):
        raise NoLowering
    shape = layout.broadcast_shapes(*(coordinate.sizes for coordinate in coordinates))
    flat, is_valid = positions(shape, 0), make(np.array, True)
    for coordinate, size in zip(coordinates, map(from_index, sizes), strict=True):
        wide = operand(coordinate, np.intp)
        flat, is_valid = flat * size + wide, is_valid & (wide >= 0) & (wide < size)
    checks.require(np.all(is_valid), ValueError, "invalid entry in coordinates array")
    return flat
