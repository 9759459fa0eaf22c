"""Stacking arrays together and splitting them apart."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from tostatic.kernels.index import minimum
from tostatic.runtime.functions import checks, conversion
from tostatic.runtime.functions.registry import NoLowering, implements
from tostatic.runtime.staging.values import Array, Rows, Staged

from .operands import integer, make, operand, part, with_rank


def _at_least_3d(array: Any) -> Any:
    return array if array.ndim >= 3 else with_rank(array, 2)[:, :, None]


def _each(widen: Callable[[Any], Any], values: tuple[Any, ...]) -> Any:
    arrays = tuple(widen(operand(value)) for value in values)
    return arrays[0] if len(arrays) == 1 else arrays


@implements(np.atleast_1d)
def atleast_1d(*arys: Any) -> Any:
    return _each(lambda array: with_rank(array, 1), arys)


@implements(np.atleast_2d)
def atleast_2d(*arys: Any) -> Any:
    return _each(lambda array: with_rank(array, 2), arys)


@implements(np.atleast_3d)
def atleast_3d(*arys: Any) -> Any:
    return _each(_at_least_3d, arys)


_NEW_AXES: dict[str, tuple[tuple[Any, ...], ...]] = {
    "vector": ((None,),),
    "row": ((None, None), (None, slice(None))),
    "column": ((None, None), (slice(None), None)),
    "slab": ((None, None, None), (None, slice(None), None), (slice(None), slice(None), None)),
}
"""For each way of stacking, by an item's rank, the subscript that gives it the axes it lacks."""


def _widened(items: Any, form: str) -> list[Any]:
    def subscript(rank: int) -> tuple[Any, ...]:
        return _NEW_AXES[form][rank] if rank < len(_NEW_AXES[form]) else (...,)

    def widen(item: Any) -> Any:
        if isinstance(item, Rows):
            return Rows(item.array[(slice(None), *subscript(item.array.ndim - 1))], "array")
        array = operand(item)
        return array[subscript(array.ndim)]

    if isinstance(items, Array) and items.ndim and not isinstance(items.sizes[0], int):
        items = [Rows(items, "array")]
    if not hasattr(items, "__getitem__"):
        raise TypeError(
            'arrays to stack must be passed as a "sequence" type such as list or tuple.'
        )
    return [widen(item) for item in items]


@implements(np.vstack)
def vstack(tup: Any, *, dtype: Any = None, casting: str = "same_kind") -> Any:
    return make(np.concatenate, _widened(tup, "row"), 0, dtype=dtype, casting=casting)


@implements(np.hstack)
def hstack(tup: Any, *, dtype: Any = None, casting: str = "same_kind") -> Any:
    items = _widened(tup, "vector")
    ranks = [item.array.ndim - 1 if isinstance(item, Rows) else item.ndim for item in items]
    return make(np.concatenate, items, 0 if ranks[:1] == [1] else 1, dtype=dtype, casting=casting)


@implements(np.dstack)
def dstack(tup: Any) -> Any:
    return make(np.concatenate, _widened(tup, "slab"), 2)


@implements(np.column_stack)
def column_stack(tup: Any) -> Any:
    return make(np.concatenate, _widened(tup, "column"), 1)


@implements(np.append)
def append(arr: Any, values: Any, axis: Any = None) -> Any:
    first, second = operand(arr), operand(values)
    if axis is None:
        first, second, axis = first.ravel(), second.ravel(), 0
    return np.concatenate((first, second), axis)


@implements(np.block)
def block(arrays: Any) -> Any:
    def leaves(node: Any, depth: int) -> list[tuple[int, Any]]:
        if isinstance(node, tuple | Rows) or (type(node) is list and not node):
            raise NoLowering
        if type(node) is not list:
            return [(depth, operand(node))]
        return [leaf for child in node for leaf in leaves(child, depth + 1)]

    def joined(node: Any, axis: int) -> Any:
        if axis == 0:
            return with_rank(operand(node), rank)
        return np.concatenate([joined(child, axis + 1) for child in node], axis)

    found = leaves(arrays, 0)
    depth = found[0][0]
    if any(other != depth for other, _ in found):
        raise ValueError("List depths are mismatched")
    rank = max(depth, *(array.ndim for _, array in found))
    return joined(arrays, -depth) if depth else found[0][1].copy()


@implements(np.unstack)
def unstack(x: Any, /, *, axis: Any = 0) -> tuple[Any, ...]:
    if x.ndim == 0:
        raise ValueError("Input array must be at least 1-d.")
    return tuple(np.moveaxis(operand(x), axis, 0))


def _is_count(sections: Any) -> bool:
    return sections.ndim == 0 if isinstance(sections, Staged) else not hasattr(sections, "__len__")


def _split_axis(array: Array, axis: Any) -> int:
    position = integer(axis, "the axis of a split")
    if not -array.ndim <= position < array.ndim:
        raise IndexError("tuple index out of range")
    return position % array.ndim


@implements(np.array_split)
def array_split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> list[Any]:
    array = operand(ary)
    axis = _split_axis(array, axis)
    if not _is_count(indices_or_sections):
        cuts = [None, *indices_or_sections, None]
        before = (slice(None),) * axis
        return [array[(*before, slice(*ends))] for ends in itertools.pairwise(cuts)]
    count = int(conversion.constant(indices_or_sections, "the number of sections"))
    if count <= 0:
        raise ValueError("number sections must be larger than 0.")
    size, longer = array.sizes[axis] // count, array.sizes[axis] % count
    starts = [k * size + minimum(k, longer) for k in range(count + 1)]
    return [part(array, axis, start, stop - start) for start, stop in itertools.pairwise(starts)]


@implements(np.split)
def split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> list[Any]:
    if not _is_count(indices_or_sections):
        return array_split(ary, indices_or_sections, axis)
    array = operand(ary)
    axis = _split_axis(array, axis)
    count = conversion.constant(indices_or_sections, "the number of sections")
    if count == 0:
        raise ZeroDivisionError("integer modulo by zero")
    if count < 0:
        raise ValueError("number sections must be larger than 0.")
    if count != int(count):
        raise NoLowering
    size = array.sizes[axis] // int(count)
    complaint = "array split does not result in an equal division"
    checks.require_equal(size * int(count), array.sizes[axis], ValueError, complaint)
    return [part(array, axis, k * size, size) for k in range(int(count))]


def _split_of_rank(name: str, rank: int, ary: Any, sections: Any, axis: int) -> list[Any]:
    array = operand(ary)
    if array.ndim < rank:
        raise ValueError(f"{name} only works on arrays of {rank} or more dimensions")
    return split(array, sections, min(axis, array.ndim - 1))


@implements(np.hsplit)
def hsplit(ary: Any, indices_or_sections: Any) -> list[Any]:
    return _split_of_rank("hsplit", 1, ary, indices_or_sections, axis=1)


@implements(np.vsplit)
def vsplit(ary: Any, indices_or_sections: Any) -> list[Any]:
    return _split_of_rank("vsplit", 2, ary, indices_or_sections, axis=0)


@implements(np.dsplit)
def dsplit(ary: Any, indices_or_sections: Any) -> list[Any]:
    return _split_of_rank("dsplit", 3, ary, indices_or_sections, axis=2)
