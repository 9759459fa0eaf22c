"""Bounds checks and normalisation of integer subscripts, slices, index arrays and masks."""

from __future__ import annotations

from typing import Any, NamedTuple

from tostatic.kernels.index import Index, contiguous_strides, maximum, minimum, product
from tostatic.runtime.ir.program import INT64, MAXIMUM_SIZE, Variable
from tostatic.runtime.ops import structure
from tostatic.runtime.staging.context import current_context
from tostatic.runtime.staging.values import Array

from .bounds import any_element, interval, is_small, proves, within
from .checks import (
    Condition,
    all_of,
    any_of,
    choose,
    is_at_least,
    is_equal,
    negated,
    require,
)
from .conversion import to_index
from .layout import layout_like
from .regrouping import flattened
from .variables import apply, bounded, cast, integer, reduced

_OUT_OF_BOUNDS = "index {} is out of bounds for axis {} with size {}"
_FAR = 4 * MAXIMUM_SIZE
"""A slice bound past the end of any array, to which larger ones are clamped."""


def checked_position(index: Index, size: Index, axis: int) -> Index:
    """Check an integer subscript against `size`, and make it non-negative."""
    element = any_element(index) if isinstance(index, Variable) else index
    from_start = proves(index, 0) or proves(element, 0)
    from_end = not from_start and proves(-1, index)
    inside = all_of(
        from_start or is_at_least(index, -size),
        from_end or proves(size - 1, element) or is_at_least(size - 1, index),
    )
    require(inside, IndexError, _OUT_OF_BOUNDS, index, axis, size)
    position = index if from_start else index + size if from_end else _wrapped(index, size)
    if isinstance(index, int) or within(position, 0, size - 1):
        return position
    return bounded(position, 0, size - 1)


def _wrapped(index: Index, size: Index) -> Variable:
    return _wrapped_elements(integer(index), size)


def _wrapped_elements(indices: Variable, size: Index) -> Variable:
    negative = apply("less", indices, integer(0))
    return apply("where", negative, apply("add", indices, integer(size)), indices)


def checked_positions(indices: Array, size: Index, axis: int, unused: Condition = False) -> Array:
    """Check an index array, unless it is `unused`, and make it non-negative int64."""
    layout = layout_like(indices)
    variable = cast(layout.read(indices), INT64)
    element = any_element(variable)
    from_start = proves(element, 0)
    if not within(element, -size, size - 1):
        low, high = reduced("minimum", variable), reduced("maximum", variable)
        high_inside = is_at_least(size - 1, high)
        inside = all_of(from_start or is_at_least(low, -size), high_inside)
        culprit = high if from_start else choose(high_inside, low, high)
        require(any_of(inside, unused), IndexError, _OUT_OF_BOUNDS, culprit, axis, size)
    return layout.new(variable if from_start else _wrapped_elements(variable, size))


class Run(NamedTuple):
    """The positions `start + step * k` for `k < size`. If there are none, `start` is arbitrary."""

    start: Index
    step: Index
    size: Index


def run_of(key: slice, size: Index) -> Run:
    """Resolve a slice against an axis of `size`, as `slice.indices` does."""
    start, stop, step = map(_slice_part, (key.start, key.stop, key.step))
    if step is None:
        return _forward(start, stop, 1, size)
    require(negated(is_equal(step, 0)), ValueError, "slice step cannot be zero")
    if proves(step, 0):
        return _forward(start, stop, maximum(step, 1), size)
    if proves(0, step):
        return _backward(start, stop, maximum(-step, 1), size)
    forward = _forward(start, stop, maximum(step, 1), size)
    backward = _backward(start, stop, maximum(-step, 1), size)
    rising = is_at_least(step, 0)
    count = bounded(choose(rising, forward.size, backward.size), 0, size)
    return Run(choose(rising, forward.start, backward.start), step, count)


def _slice_part(part: Any) -> Index | None:
    """Convert a slice's start, stop or step to an index that is small enough not to overflow."""
    if part is None:
        return None
    try:
        index = to_index(part, clamps=True)
    except TypeError:
        message = "slice indices must be integers or None or have an __index__ method"
        raise TypeError(message) from None
    if isinstance(index, int):
        return max(-_FAR, min(index, _FAR))
    low, high = interval(index)
    # Differences of bounds must not overflow, and beyond every size they all mean the same.
    if high > 8 * _FAR and not proves(8 * _FAR, index):
        index = minimum(index, _FAR)
    if low < -8 * _FAR and not proves(index, -8 * _FAR):
        index = maximum(index, -_FAR)
    return index


def _bound(index: Index, size: Index, lower: int | None, upper: Index | None) -> Index:
    """Convert a slice bound to a position, clamped on one side only.

    Overshooting on the other side leaves the slice empty anyway. Without that second clamp,
    `x[1:]` and `x[:-1]` get the same expression for their size.
    """
    if proves(index, 0):
        return index if upper is None else minimum(index, upper)
    if proves(-1, index):
        return index + size if lower is None else maximum(index + size, lower)
    lower, upper = -1 if lower is None else lower, size if upper is None else upper
    return bounded(maximum(minimum(_wrapped(index, size), upper), lower), lower, upper)


def _forward(start: Index | None, stop: Index | None, step: Index, size: Index) -> Run:
    first = 0 if start is None else _bound(start, size, 0, None)
    end = size if stop is None else _bound(stop, size, None, size)
    return Run(first, step, _count(end - first, step, size))


def _backward(start: Index | None, stop: Index | None, step: Index, size: Index) -> Run:
    first = size - 1 if start is None else _bound(start, size, None, size - 1)
    end = -1 if stop is None else _bound(stop, size, -1, None)
    return Run(first, -step, _count(first - end, step, size))


def _count(distance: Index, step: Index, size: Index) -> Index:
    count = (maximum(distance, 0) + step - 1) // step
    if isinstance(count, int) or (is_small(count) and proves(count, 0)):
        return count
    return bounded(count, 0, size)


def true_positions(mask: Array) -> Variable:
    """Return the flat positions at which a bool array is true, as `np.flatnonzero` does."""
    flat = flattened(mask).read()
    total = reduced("add", cast(flat, INT64))
    known = current_context().evaluator.known(total)
    count = bounded(total, 0, product(mask.sizes)) if known is None else int(known)
    return current_context().emit(structure.nonzero, flat, count=count)


def true_coordinates(mask: Array) -> list[Array]:
    """Return the coordinates at which a bool array is true, as `np.nonzero` does."""
    flat = true_positions(mask)
    coordinates = []
    for axis, stride in enumerate(contiguous_strides(mask.sizes)):
        along = flat if stride == 1 else apply("floor_divide", flat, integer(stride))
        coordinates.append(apply("remainder", along, integer(mask.sizes[axis])) if axis else along)
    return [Array.new(along) for along in coordinates]
