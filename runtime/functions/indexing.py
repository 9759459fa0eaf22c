"""Basic and advanced indexing: resolving a subscript, and reading through it."""

from __future__ import annotations

import weakref
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tostatic.kernels.index import Index, Shape, product
from tostatic.runtime.ir.program import AXES, BOOL, INT64, Variable
from tostatic.runtime.ops import structure
from tostatic.runtime.staging.context import current_context
from tostatic.runtime.staging.values import Array, Scalar, snapshot

from .casting import is_weak, scalar
from .checks import is_equal, require_equal
from .conversion import SEQUENCES, as_array, to_index, unwrapped
from .layout import (
    Layout,
    broadcast_shapes,
    common_layout,
    copied,
    expanded,
    layout_like,
    reindexed,
    stretched,
)
from .registry import NoLowering
from .regrouping import Flat, flattened
from .subscripts import (
    checked_position,
    checked_positions,
    run_of,
    true_coordinates,
    true_positions,
)
from .unrecorded import obeys_no_grad
from .variables import positions

_NOT_AN_INDEX = (
    "only integers, slices (`:`), ellipsis (`...`), numpy.newaxis (`None`) and integer or "
    "boolean arrays are valid indices"
)


class Pick(NamedTuple):
    """An index array or a mask, with its first axis in the view and in the original array."""

    indices: Array
    axis: int
    original_axis: int


@dataclass
class Selection:
    """A resolved subscript: the `view` from basic indexing, and the advanced indices on it."""

    view: Array
    picks: list[Pick]
    place: int
    """Number of the view's other axes that precede the advanced ones in the result."""
    is_element: bool
    """Whether integers index every axis, so that reading gives a scalar."""
    copies: bool
    """Whether any index is an array, 0-d included, so that reading gives a copy."""

    def lone_mask(self) -> Pick | None:
        is_lone = len(self.picks) == 1 and self.picks[0].indices.dtype == BOOL
        return self.picks[0] if is_lone else None


def _entry(item: Any) -> Any:
    """Normalise one item of a subscript to None, Ellipsis, a slice, an Array or an Index."""
    item = unwrapped(item)
    if item is None or item is Ellipsis or isinstance(item, slice):
        return item
    if isinstance(item, bool | np.bool_) or (isinstance(item, Scalar) and item.dtype == BOOL):
        return as_array(item)
    if isinstance(item, (Array, np.ndarray, range, *SEQUENCES)):
        try:
            array = as_array(item)
        except NoLowering:
            raise IndexError(_NOT_AN_INDEX) from None
        if 0 in array.sizes and not isinstance(item, Array | np.ndarray):
            return as_array(array, INT64)
        if array.dtype.kind not in "biu":
            raise IndexError("arrays used as indices must be of integer (or boolean) type")
        return array
    try:
        return to_index(item, clamps=True)
    except TypeError:
        raise IndexError(_NOT_AN_INDEX) from None


def _axes_taken(entry: Any) -> int:
    if entry is None or entry is Ellipsis:
        return 0
    return entry.ndim if isinstance(entry, Array) and entry.dtype == BOOL else 1


def selection_of(array: Array, key: Any) -> Selection:
    """Resolve `array[key]`, applying its integers, slices and new axes."""
    entries = [_entry(item) for item in (key if isinstance(key, tuple) else (key,))]
    ellipses = sum(entry is Ellipsis for entry in entries)
    if ellipses > 1:
        raise IndexError("an index can only have a single ellipsis ('...')")
    taken = sum(map(_axes_taken, entries))
    if taken > array.ndim:
        raise IndexError(
            f"too many indices for array: array is {array.ndim}-dimensional, "
            f"but {taken} were indexed"
        )
    shape: list[Index] = []
    places: list[Index] = []
    picks: list[Pick] = []
    advanced: list[tuple[int, int]] = []  # the number of the entry, and the view's axes before it

    def keep(count: int) -> None:
        for _ in range(count):
            shape.append(array.sizes[len(places)])
            places.append(AXES[len(shape) - 1])

    for number, entry in enumerate(entries):
        axis = len(places)
        if entry is None:
            shape.append(1)
        elif entry is Ellipsis:
            keep(array.ndim - taken)
        elif isinstance(entry, slice):
            run = run_of(entry, array.sizes[axis])
            places.append(run.start + run.step * AXES[len(shape)])
            shape.append(run.size)
        else:
            advanced.append((number, len(shape)))
            if isinstance(entry, Array) and entry.dtype == BOOL and not entry.ndim:
                picks.append(Pick(expanded(entry, [0]), len(shape), axis))
                shape.append(1)
            elif isinstance(entry, Array) and entry.ndim:
                indices = _fitted_mask(entry, array, axis) if entry.dtype == BOOL else entry
                picks.append(Pick(indices, len(shape), axis))
                keep(_axes_taken(entry))
            else:
                index = to_index(entry, clamps=True) if isinstance(entry, Array) else entry
                places.append(checked_position(index, array.sizes[axis], axis))
    keep(array.ndim - len(places))
    adjacent = bool(advanced) and advanced[-1][0] - advanced[0][0] == len(advanced) - 1
    return Selection(
        reindexed(array, shape, places),
        picks,
        place=advanced[0][1] if adjacent else 0,
        is_element=not shape and not ellipses,
        copies=any(isinstance(entry, Array) for entry in entries),
    )


def _fitted_mask(mask: Array, array: Array, first: int) -> Array:
    template = (
        "boolean index did not match indexed array along axis {}; size of axis is {} "
        "but size of corresponding boolean axis is {}"
    )
    for axis, size in enumerate(mask.sizes, first):
        require_equal(size, array.sizes[axis], IndexError, template, axis, array.sizes[axis], size)
    return reindexed(mask, array.sizes[first : first + mask.ndim], AXES[: mask.ndim])


class Picked(NamedTuple):
    """The elements that advanced indexing selects, of `shape` and visited in `layout`."""

    shape: Shape
    layout: Layout
    subscripts: list[Variable | int]
    """For each axis of the view, its index array, or the axis of iteration that runs along it."""


def picked_by(selection: Selection, writing: bool) -> Picked:
    """Check and broadcast the advanced indices of a selection."""
    view = selection.view
    arrays: dict[int, Array] = {}
    for pick in selection.picks:
        is_mask = pick.indices.dtype == BOOL
        arrays.update(
            enumerate(true_coordinates(pick.indices) if is_mask else [pick.indices], pick.axis)
        )
    common = broadcast_shapes(*(array.sizes for array in arrays.values()), kind=IndexError)
    for indices, axis, original_axis in selection.picks:
        if indices.dtype != BOOL:
            unused = indices.sizes != common and is_equal(product(common), 0)
            arrays[axis] = checked_positions(indices, view.sizes[axis], original_axis, unused)
    others = [axis for axis in range(view.ndim) if axis not in arrays]
    place, rank = selection.place, len(common)
    sizes = [view.sizes[axis] for axis in others]
    shape = (*sizes[:place], *common, *sizes[place:])
    result_axis = {axis: k if k < place else k + rank for k, axis in enumerate(others)}
    # NumPy lays the picked axes out first. Repeated indices are written in C order.
    inner = layout_like(view)
    outer = Layout(tuple(range(rank)))
    if not writing and not others:
        outer = common_layout(list(arrays.values()), common)
    order = [place + axis for axis in outer.order]
    order += [result_axis[axis] for axis in inner.order if axis in result_axis]
    layout = Layout.of(order, shape, outer.certain and (inner.certain or len(others) < 2))
    subscripts: list[Variable | int] = []
    for axis in range(view.ndim):
        if axis in arrays:
            spread = reindexed(stretched(arrays[axis], common), shape, AXES[place : place + rank])
            subscripts.append(layout.read(spread))
        else:
            subscripts.append(layout.order.index(result_axis[axis]))
    return Picked(shape, layout, subscripts)


def subscript_variables(picked: Picked) -> list[Variable]:
    """Return an int64 index array for each axis of the view, as `gather` and `scatter` take."""
    walked = picked.layout.arrange(picked.shape)
    return [positions(AXES[x], walked) if isinstance(x, int) else x for x in picked.subscripts]


MASKED: weakref.WeakKeyDictionary[Variable, tuple[Variable, Variable]]
MASKED = weakref.WeakKeyDictionary()
"""The mask and the source of each result of `source[mask]` where both have one shape."""


@obeys_no_grad()
def get_item(value: Any, key: Any) -> Any:
    if is_weak(value):
        raise TypeError(f"'{value.python_type.__name__}' object is not subscriptable")
    selection = selection_of(as_array(value), key)
    view, context = selection.view, current_context()
    if selection.is_element:
        return scalar(view.read())
    if not selection.picks:
        return copied(view) if selection.copies or isinstance(value, Flat) else view
    mask = selection.lone_mask()
    if mask is not None and mask.indices.ndim == view.ndim:
        chosen = context.emit(
            structure.gather, flattened(view).read(), true_positions(mask.indices)
        )
        MASKED[chosen] = (mask.indices.read(), snapshot(view.read()))
        return Array.new(chosen)
    picked = picked_by(selection, writing=False)
    gathered = context.emit(structure.gather, view.read(), *subscript_variables(picked))
    return picked.layout.new(gathered)
