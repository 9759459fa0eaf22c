"""Views whose items may overlap: `as_strided`, sliding windows and `broadcast_arrays`."""

from __future__ import annotations

from typing import Any

import numpy as np

from tostatic.kernels.index import Index, contiguous_strides, dot, maximum, minimum, product
from tostatic.runtime.functions import checks, conversion, layout, regrouping
from tostatic.runtime.functions.registry import NoLowering, implements
from tostatic.runtime.ir.program import AXES
from tostatic.runtime.staging.values import Array, from_index

from .operands import flag, listed, numbers, operand, size_from


def _overlapping(view: Array, original: Array) -> Array:
    view.writeable = original.writeable and conversion.OVERLAPPING
    return view


@implements(np.lib.stride_tricks.as_strided)
def as_strided(
    x: Any, shape: Any = None, strides: Any = None, subok: Any = False, writeable: Any = True
) -> Any:
    array: Any = operand(x)
    sizes = array.sizes if shape is None else conversion.to_shape(shape)
    if shape is not None and strides is None and layout.is_contiguous(array):
        # NumPy's array interface gives no strides for such an array, so they follow the new shape.
        strides = numbers([step * array.itemsize for step in contiguous_strides(sizes)])
    distances = conversion.to_indices(array.strides if strides is None else strides)
    if len(distances) != len(sizes):
        raise ValueError("mismatch in length of strides and shape")
    dense = layout.transposed(array, layout.memory_order(array))
    if not layout.is_contiguous(dense):
        raise NoLowering(
            "`as_strided` of an array with gaps could reach memory that is not the array's",
            "pass `np.ascontiguousarray(x)`, and take the strides from that",
        )
    steps = [distance // array.itemsize for distance in distances]
    reaches = [(size - 1) * step for size, step in zip(sizes, steps, strict=True)]
    inside = checks.all_of(
        *(checks.is_equal(distance % array.itemsize, 0) for distance in distances),
        checks.is_at_least(sum(minimum(reach, 0) for reach in reaches), 0),
        checks.is_at_least(product(array.sizes) - 1, sum(maximum(reach, 0) for reach in reaches)),
    )
    checks.refuse_unless(
        checks.any_of(inside, checks.is_equal(product(sizes), 0)),
        "these strides reach memory outside the array, or between its items",
        "check the shape, and give the strides in bytes",
    )
    position = dot(AXES[: len(sizes)], steps)
    view = layout.reindexed(regrouping.flattened(dense), sizes, (position,), writeable=False)
    return _overlapping(view, array) if flag(writeable, "`writeable`") else view


@implements(np.broadcast_shapes)
def broadcast_shapes(*args: Any) -> tuple[Any, ...]:
    return numbers(layout.broadcast_shapes(*map(conversion.to_shape, args)))


@implements(np.broadcast_arrays)
def broadcast_arrays(*args: Any, subok: Any = False) -> tuple[Any, ...]:
    arrays = [operand(value) for value in args]
    shape = layout.broadcast_shapes((), *(array.sizes for array in arrays))
    return tuple(
        x if x.sizes == shape else _overlapping(layout.stretched(x, shape), x) for x in arrays
    )


@implements(np.lib.stride_tricks.sliding_window_view)
def sliding_window_view(
    x: Any, window_shape: Any, axis: Any = None, *, subok: Any = False, writeable: Any = False
) -> Any:
    array = operand(x)
    complaint = "`window_shape` cannot contain negative values"
    windows = [size_from(size, complaint) for size in listed(window_shape)]
    axes = range(array.ndim) if axis is None else listed(axis)
    if len(windows) != len(axes):
        raise ValueError("Must provide matching length window_shape and axis")
    sizes, map = list(array.sizes), list[Index](AXES[: array.ndim])
    for k, (each, window) in enumerate(zip(axes, windows, strict=True)):
        position = conversion.to_axis(each, array.ndim)
        complaint = "window shape cannot be larger than input array shape"
        checks.require_at_least(sizes[position], window, ValueError, complaint)
        (sizes[position],) = conversion.to_shape(from_index(sizes[position] - window + 1))
        map[position] += AXES[array.ndim + k]
    view = layout.reindexed(array, (*sizes, *windows), tuple(map), writeable=False)
    return _overlapping(view, array) if flag(writeable, "`writeable`") else view
