"""Stacking arrays together."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tostatic.runtime.functions.registry import NoLowering, implements
from tostatic.runtime.staging.values import Array, Rows

from .operands import make, operand, with_rank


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
"""Subscripts that add an item's missing axes, by kind of stacking and then by the item's rank."""


def _widened(items: Any, stacking: str) -> list[Any]:
    """Give each item the axes that it lacks for this kind of `stacking`."""

    def subscript(rank: int) -> tuple[Any, ...]:
        return _NEW_AXES[stacking][rank] if rank < len(_NEW_AXES[stacking]) else (...,)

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
