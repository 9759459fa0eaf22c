"""The index map of a reshape, and NumPy's rule for when a reshape needs no copy."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

import numpy as np

from tostatic.kernels.index import Index, Shape, contiguous_strides, dot, product
from tostatic.runtime.ir.program import AXES
from tostatic.runtime.staging.values import Array

from .bounds import same
from .layout import copied, is_contiguous, perhaps_view, reindexed


def _groups(old: Shape, new: Shape) -> Iterator[tuple[list[int], range]]:
    """Yield the shortest runs of old and new axes with equal products, skipping old unit axes."""
    moving = [axis for axis, size in enumerate(old) if size != 1]
    run: list[int] = []
    start = 0
    for axis in moving:
        run.append(axis)
        if axis == moving[-1]:
            yield run, range(start, len(new))
            return
        before, after = product(old[: axis + 1]), product(old[axis + 1 :])
        for end in range(start + 1, len(new)):
            if product(new[end:]) == after or product(new[:end]) == before:
                yield run, range(start, end)
                run, start = [], end
                break


def _strides_without_copy(array: Array, shape: Shape) -> tuple[bool, Shape | None]:
    """Return whether NumPy's reshape is certain to give a view, and that view's strides."""
    if is_contiguous(array):
        return True, contiguous_strides(shape)
    old, strides = array.sizes, array.window.strides
    groups = list(_groups(old, shape))
    if strides is None:
        return all(len(run) == 1 for run, _ in groups), None
    result: list[Index] = []
    for run, axes in groups:
        for outer, inner in zip(run, run[1:], strict=False):
            if not same(strides[outer], strides[inner] * old[inner]):
                return False, None
        dense = contiguous_strides([shape[axis] for axis in axes])
        result += [stride * strides[run[-1]] for stride in dense]
    return True, tuple(result)


def regrouped(array: Array, shape: Shape) -> Array:
    """Reshape in C order as a view, even where NumPy would have to copy."""
    positions: list[Index] = [0] * array.ndim
    if shape == array.sizes:
        positions = list(AXES[: array.ndim])
    elif 0 not in shape and 0 not in array.sizes:
        for run, axes in _groups(array.sizes, shape):
            moving = [axis for axis in axes if shape[axis] != 1]
            dense = contiguous_strides([shape[axis] for axis in moving])
            flat = dot([AXES[axis] for axis in moving], dense)
            sizes = [array.sizes[axis] for axis in run]
            for axis, size, stride in zip(run, sizes, contiguous_strides(sizes), strict=True):
                positions[axis] = flat // stride if axis == run[0] else flat // stride % size
    view = reindexed(array, shape, positions)
    view.window = dataclasses.replace(view.window, strides=_strides_without_copy(array, shape)[1])
    return view


def flattened(array: Array) -> Array:
    return regrouped(array, (product(array.sizes),))


def keeps_memory(array: Array, shape: Shape) -> bool | None:
    """Whether NumPy's reshape gives a view; None if that is not known until run time."""
    if _strides_without_copy(array, shape)[0]:
        return True
    strides = array.window.strides
    static = strides is not None and all(
        isinstance(index, int) for index in (*array.sizes, *strides, *shape)
    )
    return False if static else None


def reshaped(array: Array, shape: Shape, is_view: bool | None) -> Array:
    """Reshape in C order: a view, a copy, or if `is_view` is None a copy that may alias `array`."""
    view = regrouped(array, shape)
    if is_view:
        return view
    copy = copied(view, "C")
    if is_view is False:
        return copy
    if len(shape) > 1:
        # the strides of a view are unknown
        copy.window = dataclasses.replace(copy.window, strides=None)
    return perhaps_view(copy, array)


class Flat(Array):
    """Staged `array.flat`. Reading from it copies, and a value written to it is cycled."""

    def __init__(self, array: Array) -> None:
        super().__init__(array.storage, flattened(array).window, array.writeable)

    @property
    def python_type(self) -> type:
        return np.flatiter
