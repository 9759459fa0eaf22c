"""Helpers with which the library's lowerings convert arguments and lay out results.

Staged values are typed `Any` here because their operators and methods are NumPy's, found at run
time.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tostatic.kernels.index import Index, Shape, product
from tostatic.kernels.ir import DType
from tostatic.runtime import functions
from tostatic.runtime.functions import checks, conversion, layout, variables
from tostatic.runtime.ir.program import AXES
from tostatic.runtime.ops import structure
from tostatic.runtime.staging.context import current_context
from tostatic.runtime.staging.values import Array, Scalar, Staged, from_index, snapshot

OMITTED: Any = object()
"""Default for parameters where NumPy distinguishes None from an omitted argument."""


def operand(value: Any, dtype: Any = None) -> Any:
    """Stage `np.asarray(value, dtype)`."""
    array = conversion.as_array(value)
    return array if dtype is None else conversion.as_array(array, dtype)


def make(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Stage a call that NumPy's dispatch would not pass to us, such as an array creation."""
    return functions.call(function, args, kwargs)


def is_python_number(value: Any) -> bool:
    return type(value) in (bool, int, float, complex) or (isinstance(value, Scalar) and value.weak)


def weak_operand(value: Any) -> Any:
    """Convert like `operand`, but leave a Python number weak for type promotion."""
    return value if is_python_number(value) else operand(value)


def integer(value: Any, purpose: str) -> int:
    """Return the value of an int option that must be known while tracing."""
    return int(conversion.constant(from_index(conversion.to_index(value)), purpose))


def flag(value: Any, purpose: str) -> bool:
    return bool(conversion.constant(value, purpose))


def size_from(value: Any, complaint: str) -> Index:
    """Convert a user's dimension to an index, raising `ValueError(complaint)` if negative."""
    size = conversion.to_index(value)
    checks.require_at_least(size, 0, ValueError, complaint, size)
    return conversion.to_shape(from_index(size))[0]


def numbers(sizes: Sequence[Index]) -> tuple[Any, ...]:
    """Convert index expressions to Python ints, staged where they are not constant."""
    return tuple(from_index(size) for size in sizes)


def positions(shape: Sequence[Index], expression: Index) -> Any:
    """Make an int64 array whose items are `expression` evaluated over `AXES`."""
    return Array.new(variables.positions(expression, tuple(shape)))


def remapped(array: Array, shape: Sequence[Index], map: Sequence[Index]) -> Any:
    """Make an array whose item at `AXES` is `array[map]`. The map need not be linear."""
    context = current_context()
    return Array.new(context.emit(structure.view, array.read(), map=tuple(map), shape=tuple(shape)))


def gathered(array: Array, *indices: Any) -> Any:
    """Stage an unchecked `array[indices]`, for valid int64 indices of one shape."""
    variables = [operand(index).read() for index in indices]
    return Array.new(current_context().emit(structure.gather, array.read(), *variables))


def part(array: Array, axis: int, start: Index, size: Index) -> Any:
    """Slice `size` items from `start` along `axis`, without a bounds check."""
    return layout.sliced(array, axis, start, size)


def reshaped(array: Any, sizes: Sequence[Index]) -> Any:
    return array.reshape(numbers(sizes))


def with_rank(array: Array, rank: int) -> Any:
    """Prepend axes of size 1 until the array has at least `rank` axes."""
    missing = rank - array.ndim
    if missing <= 0:
        return array
    return layout.reindexed(array, (1,) * missing + array.sizes, AXES[missing:rank])


def merged_last(array: Array, axes: Sequence[int]) -> Any:
    """Move `axes` to the end and flatten them into one."""
    kept = [axis for axis in range(array.ndim) if axis not in axes]
    sizes = [*(array.sizes[axis] for axis in kept), product(array.sizes[axis] for axis in axes)]
    return reshaped(layout.transposed(array, (*kept, *axes)), sizes)


def in_order(array: Array, order: Sequence[int]) -> Any:
    """Copy an array so that its axes lie in memory in `order`, slowest first."""
    return Array.new(snapshot(layout.transposed(array, tuple(order)).read()), tuple(order))


def order_of(array: np.ndarray[Any, Any]) -> tuple[int, ...]:
    """Return the memory order of a concrete array's axes, slowest first."""
    if array.flags.c_contiguous:
        return tuple(range(array.ndim))
    return tuple(sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis])))


def miniature(value: Any) -> Any:
    """Make a small concrete example of a staged value, for asking NumPy about result types.

    It holds ones, and has the same type, rank and layout, with at most two items on any axis.
    """
    if isinstance(value, Scalar):
        return value.present(np.ones((), value.dtype))
    if not isinstance(value, Array):
        return value
    order = layout.memory_order(value)
    ones = np.ones([1 if value.sizes[axis] == 1 else 2 for axis in order], value.dtype)
    return ones.transpose(np.argsort(order).tolist())


def common_dtype(*values: Any) -> DType:
    return np.result_type(*map(miniature, values))


def inexact(array: Any) -> Any:
    """Cast bool and integer arrays to float64, and leave the others unchanged."""
    return array if array.dtype.kind in "fc" else array.astype(np.float64)


def along(vector: Array, axis: int, rank: int) -> Any:
    """View a vector as an array of `rank` axes, all of size 1 except `axis`."""
    return layout.reindexed(
        vector, layout.replaced((1,) * rank, axis, vector.sizes[0]), (AXES[axis],)
    )


def with_unit_axes(reduced: Any, sizes: Shape, axes: Sequence[int]) -> Any:
    """Restore the reduced `axes` with size 1, as `keepdims` does for an input of `sizes`."""
    return reshaped(reduced, [1 if axis in axes else size for axis, size in enumerate(sizes)])


def listed(value: Any) -> list[Any]:
    """Convert an int or a sequence of ints to a list."""
    is_scalar = value.ndim == 0 if isinstance(value, Staged) else not np.iterable(value)
    return [value] if is_scalar else list(value)
