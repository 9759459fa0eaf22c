"""Deleting, inserting and overwriting items by position or by mask."""

from __future__ import annotations

from typing import Any

import numpy as np

from tostatic.kernels.index import Index, at_least, maximum, minimum, product
from tostatic.runtime.functions import checks, conversion, layout, regrouping, subscripts, ufuncs
from tostatic.runtime.functions.registry import NoLowering, implements
from tostatic.runtime.ir.program import AXES
from tostatic.runtime.staging.values import Array, from_index

from .operands import make, numbers, operand, part, remapped, with_rank


def _along(arr: Any, axis: Any) -> tuple[Any, int]:
    array = operand(arr)
    if axis is None:
        return array.ravel(), 0
    return array, conversion.to_axis(axis, array.ndim)


def _laid_out_like(result: Any, array: Array) -> Any:
    return layout.copied(result, "F" if layout.is_fortran(array) else "C")


def _is_position(obj: Any) -> bool:
    return not isinstance(obj, slice) and not operand(obj).ndim and operand(obj).dtype.kind in "iu"


def _is_past(position: Index, axis: int) -> Index:
    """Return an index that is 1 from `position` onwards along `axis`, and 0 before it."""
    return minimum(maximum(AXES[axis] - position + 1, 0), 1)


@implements(np.delete)
def delete(arr: Any, obj: Any, axis: Any = None) -> Any:
    array, axis = _along(arr, axis)
    size = array.sizes[axis]
    if _is_position(obj):
        gone = subscripts.checked_position(conversion.to_index(obj), size, axis)
        shape = layout.replaced(array.sizes, axis, maximum(size - 1, 0))
        map = layout.replaced(AXES[: array.ndim], axis, AXES[axis] + _is_past(gone, axis))
        return _laid_out_like(remapped(array, shape, map), array)
    kept = make(np.ones, from_index(size), bool)
    if not isinstance(obj, slice) and operand(obj).dtype == bool:
        complaint = "boolean array argument obj to delete must be one dimensional and match {}"
        mask = operand(obj)
        matches = mask.ndim == 1 and checks.is_equal(mask.sizes[0], size)
        checks.require(matches, ValueError, complaint, size)
    kept[list(obj) if isinstance(obj, tuple) else obj] = False
    result = array[(*[slice(None)] * axis, kept)]
    # NumPy treats an index array of one item like a single position.
    is_simple = isinstance(obj, slice) or product(operand(obj).sizes) == 1
    return _laid_out_like(result, array) if is_simple else result


@implements(np.insert)
def insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Any:
    if not _is_position(obj):
        raise NoLowering
    array, axis = _along(arr, axis)
    size, position = array.sizes[axis], conversion.to_index(obj)
    inside = checks.all_of(checks.is_at_least(position, -size), checks.is_at_least(size, position))
    complaint = "index {} is out of bounds for axis {} with size {}"
    checks.require(inside, IndexError, complaint, position, axis, size)
    start = subscripts.run_of(slice(from_index(position)), size).size
    new = with_rank(conversion.as_array(values, array.dtype), array.ndim)
    new = np.moveaxis(new, 0, axis)
    count = new.sizes[axis]
    result = make(np.empty, numbers(layout.replaced(array.sizes, axis, size + count)), array.dtype)
    rest = maximum(size - start, 0)
    part(result, axis, 0, start)[...] = part(array, axis, 0, start)
    part(result, axis, start, count)[...] = new
    part(result, axis, start + count, rest)[...] = part(array, axis, start, rest)
    return _laid_out_like(result, array)


def _cycled(values: Any, count: Index) -> Any:
    """Repeat `values` cyclically to `count` items. Empty values stay empty: nothing is written."""
    (size,) = values.sizes
    if size == count:
        return values
    written = count if at_least(size, 1) else minimum(count, count * size)
    return remapped(values, (written,), (AXES[0] % maximum(size, 1),))


@implements(np.put)
def put(a: Any, ind: Any, v: Any, mode: Any = "raise") -> None:
    target = conversion.destination(a, "argument 1 must be numpy.ndarray")
    places, values = operand(ind).ravel(), conversion.as_array(v, target.dtype).ravel()
    if mode != "raise" or places.dtype.kind != "i":
        raise NoLowering
    has_room = checks.is_at_least(product(target.sizes), minimum(places.sizes[0], 1))
    checks.require(has_room, IndexError, "cannot replace elements of an empty array")
    values = _cycled(values, places.sizes[0])
    regrouping.flattened(target)[part(places, 0, 0, values.sizes[0])] = values


@implements(np.putmask)
def putmask(a: Any, /, mask: Any, values: Any) -> None:
    target = conversion.destination(a, "putmask: first argument must be an array")
    flat, chosen = regrouping.flattened(target), operand(mask, bool).ravel()
    complaint = "putmask: mask and data must be the same size"
    checks.require_equal(flat.sizes[0], chosen.sizes[0], ValueError, complaint)
    if isinstance(values, Array):
        ufuncs.require_castable(values.dtype, target.dtype, "safe")
    source = _cycled(conversion.as_array(values, target.dtype).ravel(), flat.sizes[0])
    written = part(flat, 0, 0, source.sizes[0])
    written[...] = np.where(part(chosen, 0, 0, source.sizes[0]), source, written)


@implements(np.trim_zeros)
def trim_zeros(filt: Any, trim: Any = "fb") -> Any:
    if not isinstance(filt, Array) or filt.ndim != 1 or trim not in ("f", "b", "fb", "bf"):
        raise NoLowering
    array: Any = filt
    places, is_kept = make(np.arange, array.shape[0]), array != 0
    start = np.min(places, where=is_kept, initial=array.shape[0]) if "f" in trim else None
    stop = np.max(places, where=is_kept, initial=-1) + 1 if "b" in trim else None
    return array[start:stop]
