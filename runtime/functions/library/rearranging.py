"""Functions that only move or repeat items, each as one index map."""

from __future__ import annotations

from typing import Any

import numpy as np

from tostatic.kernels.index import Index, maximum, product
from tostatic.runtime.functions import checks, conversion, layout
from tostatic.runtime.functions.registry import NoLowering, implements
from tostatic.runtime.ir.program import AXES
from tostatic.runtime.staging.context import current_context
from tostatic.runtime.staging.values import from_index

from .operands import (
    in_order,
    integer,
    listed,
    make,
    operand,
    remapped,
    reshaped,
    size_from,
    with_rank,
)


@implements(np.flip)
def flip(m: Any, axis: Any = None) -> Any:
    array = operand(m)
    axes = conversion.to_axes(axis, array.ndim)
    return layout.flipped(array, axes) if array.ndim else array[()]


@implements(np.flipud)
def flipud(m: Any) -> Any:
    if operand(m).ndim < 1:
        raise ValueError("Input must be >= 1-d.")
    return flip(m, 0)


@implements(np.fliplr)
def fliplr(m: Any) -> Any:
    if operand(m).ndim < 2:
        raise ValueError("Input must be >= 2-d.")
    return flip(m, 1)


@implements(np.rot90)
def rot90(m: Any, k: Any = 1, axes: Any = (0, 1)) -> Any:
    array, plane = operand(m), [integer(axis, "`axes`") for axis in axes]
    if len(plane) != 2:
        raise ValueError("len(axes) must be 2.")
    if not all(-array.ndim <= axis < array.ndim for axis in plane):
        raise ValueError(f"Axes={axes} out of range for array of ndim={array.ndim}.")
    first, second = (axis % array.ndim for axis in plane)
    if first == second:
        raise ValueError("Axes must be different.")
    turns = conversion.constant(k, "the number of turns") % 4
    if turns not in range(4):
        raise NoLowering
    mirrored = flip(array, [(), (second,), (first, second), (first,)][int(turns)])
    return mirrored.swapaxes(first, second) if turns % 2 else mirrored


@implements(np.matrix_transpose, np.linalg.matrix_transpose)
def matrix_transpose(x: Any, /) -> Any:
    array = operand(x)
    if array.ndim < 2:
        raise ValueError(f"Input array must be at least 2-dimensional, but it is {array.ndim}")
    return array.swapaxes(-1, -2)


@implements(np.rollaxis)
def rollaxis(a: Any, axis: Any, start: Any = 0) -> Any:
    source, target = conversion.to_axis(axis, a.ndim), integer(start, "`start`")
    if not -a.ndim <= target <= a.ndim:
        raise np.exceptions.AxisError(f"'start' arg requires {-a.ndim} <= start < {a.ndim + 1}")
    target += a.ndim if target < 0 else 0
    return np.moveaxis(a, source, target - (source < target))


@implements(np.roll)
def roll(a: Any, shift: Any, axis: Any = None) -> Any:
    array = operand(a)
    if axis is None:
        return reshaped(roll(array.ravel(), shift, 0), array.sizes)
    if operand(shift).dtype.kind not in "iu" or operand(shift).ndim > 1:
        raise NoLowering
    shifts, axes = listed(shift), [conversion.to_axis(each, array.ndim) for each in listed(axis)]
    totals: list[Index] = [0] * array.ndim
    for k in range(*np.broadcast_shapes(len(shifts), len(axes))):
        totals[axes[k % len(axes)]] += conversion.to_index(shifts[k % len(shifts)])
    map = [
        position if 0 in (total, size) else (position - total % size) % size
        for position, total, size in zip(AXES, totals, array.sizes, strict=False)
    ]
    return in_order(remapped(array, array.sizes, map), layout.memory_order(array))


@implements(np.tile)
def tile(A: Any, reps: Any) -> Any:
    counts = conversion.to_shape(tuple(listed(reps)))
    array = with_rank(operand(A), len(counts))
    counts = (1,) * (array.ndim - len(counts)) + counts
    if all(count == 1 for count in counts):
        return array.copy(order="K")
    shape = [count * size for count, size in zip(counts, array.sizes, strict=True)]
    return remapped(array, shape, [x % n for x, n in zip(AXES, array.sizes, strict=False)])


@implements(np.repeat)
def repeat(a: Any, repeats: Any, axis: Any = None) -> Any:
    array, counts = operand(a), operand(repeats)
    if isinstance(repeats, list | tuple) and not repeats:  # as an array, it would hold floats
        counts = counts.astype(np.intp)
    if not np.can_cast(counts.dtype, np.intp) or counts.ndim > 1:
        raise NoLowering
    if axis is None or array.ndim == 0:
        array, axis = array.ravel(), axis or 0
    axis = conversion.to_axis(axis, array.ndim)
    length, identity = array.sizes[axis], AXES[: array.ndim]
    if counts.ndim == 0 or counts.sizes == (1,):
        single = counts[0] if counts.ndim else repeats
        count = size_from(single, "negative dimensions are not allowed")
        shape = layout.replaced(array.sizes, axis, length * count)
        return remapped(array, shape, layout.replaced(identity, axis, AXES[axis] // count))
    counts = operand(layout.broadcast_to(counts, (length,)), np.intp)
    checks.require(np.all(counts >= 0), ValueError, "repeats may not contain negative values.")
    known = current_context().evaluator.known(counts.read())
    (total,) = conversion.to_shape(np.sum(counts) if known is None else int(known.sum()))
    # An item's source position is the number of runs that end before it.
    endings = make(np.zeros, from_index(total + 1), np.intp)
    np.add.at(endings, np.cumsum(counts), 1)
    return np.take(array, np.cumsum(endings)[:-1], axis)


@implements(np.resize)
def resize(a: Any, new_shape: Any) -> Any:
    flat, shape = operand(a).ravel(), conversion.to_shape(new_shape)
    period = maximum(flat.sizes[0], 1)
    if period != flat.sizes[0]:  # an empty array gives zeros
        flat = np.concatenate([flat, make(np.zeros, 1, flat.dtype)])
    return reshaped(remapped(flat, (product(shape),), (AXES[0] % period,)), shape)


def _register_shift(function: Any, direction: int) -> None:
    @implements(function)
    def shift(x: Any, axes: Any = None) -> Any:
        array = operand(x)
        chosen = list(range(array.ndim)) if axes is None else listed(axes)
        halves = [array.shape[integer(axis, "`axes`")] // 2 * direction for axis in chosen]
        if not halves:
            raise NoLowering
        return roll(array, halves, chosen)


_register_shift(np.fft.fftshift, 1)
_register_shift(np.fft.ifftshift, -1)
