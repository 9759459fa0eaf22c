"""`np.searchsorted`, and the binary search that `interp`, `digitize` and `isin` share with it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tostatic.kernels.index import at_least, minimum
from tostatic.runtime.base.numpy_release import numpy_is_before
from tostatic.runtime.functions import checks
from tostatic.runtime.functions.control_flow import chosen, repeated
from tostatic.runtime.functions.registry import NoLowering, implements
from tostatic.runtime.ir.program import AXES
from tostatic.runtime.staging.values import Array, from_index

from .operands import (
    common_dtype,
    gathered,
    operand,
    positions,
    remapped,
)

_RUN = 32
"""The number of consecutive sorted keys that share the bounds of their search."""
_MANY_KEYS, _FEW_ITEMS = 4096, 16
"""Thresholds of keys and items below which testing the keys for order does not pay."""


def _sorts_before(left: Any, right: Any) -> Any:
    if left.dtype.kind != "f":
        return left < right
    return ~(left >= right) & (left == left)


def _precedes(item: Any, keys: Any, side: str) -> Any:
    if side == "left":
        return _sorts_before(item, keys)
    return (item <= keys) | np.isnan(keys) if keys.dtype.kind == "f" else item <= keys


def _count_leading(items: Array, keys: Array, side: str, first: Any, candidates: Any) -> Any:
    """Count by bisection how many of the sorted `items` precede each key.

    The count is one of `candidates` numbers from `first` on. Every key takes the same number of
    steps, so there is no branch.
    """

    def narrowed(first: Any, candidates: Any) -> tuple[Any, Any]:
        middle = first + candidates // 2
        passed = _precedes(gathered(items, middle - 1), keys, side)
        return np.where(passed, middle, first), candidates - candidates // 2

    if not isinstance(candidates, int):
        return repeated(lambda _, candidates: candidates > 1, narrowed, first, candidates)[0]
    while candidates > 1:
        first, candidates = narrowed(first, candidates)
    return first


def _searched_everywhere(items: Array, keys: Array, side: str) -> Any:
    first, candidates = positions(keys.sizes, 0), from_index(items.sizes[0] + 1)
    return _count_leading(items, keys, side, first, candidates)


def _searched_nearby(items: Array, keys: Array, side: str) -> Any:
    """Search for increasing keys, using the places of every `_RUN`th key to bound the others."""
    (count,) = keys.sizes
    marks = remapped(keys, (count // _RUN + 2,), (minimum(AXES[0] * _RUN, count - 1),))
    places = _searched_everywhere(items, marks, side)
    width = np.max(places[1:] - places[:-1], initial=0)
    starts = np.minimum(places, from_index(items.sizes[0]) - width)
    first = remapped(starts, (count,), (AXES[0] // _RUN,))
    return _count_leading(items, keys, side, first, width + 1)


def _bisected(items: Array, precedes: Callable[[Any], Any]) -> Any:
    """Search for one key by NumPy's own steps, so that unsorted items give its answer too."""

    def halved(low: Any, high: Any) -> tuple[Any, Any]:
        middle = np.maximum(np.minimum((low + high) >> 1, high - 1), 0)
        passed = precedes(gathered(items, middle)) & (low < high)
        return np.where(passed, middle + 1, low), np.where(passed | (low == high), high, middle)

    def advanced(low: Any, high: Any) -> tuple[Any, Any]:
        """Bisect as NumPy 2.5 does: the range shrinks equally whichever way the test goes."""
        half = (high - low) >> 1
        step = np.minimum(np.maximum(half, 1), high - low)
        passed = precedes(gathered(items, np.minimum(low + half, from_index(size - 1))))
        return np.where(passed, low + step, low), np.where(passed, high, high - step)

    (size,) = items.sizes
    narrowed = halved if numpy_is_before(2, 5) else advanced
    if not isinstance(size, int):
        return repeated(np.less, narrowed, 0, from_index(size))[0]
    low, high = operand(0), operand(size)
    for _ in range((2 * size - 1).bit_length() if size else 0):
        low, high = narrowed(low, high)
    return low


def _comparable(items: Any, keys: Any) -> tuple[Any, Any]:
    dtype = common_dtype(operand(items), operand(keys))
    return operand(items, dtype), operand(keys, dtype)


def places_among(items: Any, keys: Any, side: str = "left") -> Any:
    """Stage `np.searchsorted` in a vector of real `items` that is known to be sorted."""
    items, keys = _comparable(items, keys)
    if keys.ndim:
        return _searched_everywhere(items, keys, side).copy()
    return _bisected(items, lambda item: _precedes(item, keys, side))[()]


def places_of_points(items: Any, keys: Any, side: str) -> Any:
    """Stage `places_among` with a fast path for sorted keys, such as the points of a grid."""
    items, keys = _comparable(items, keys)
    if (
        keys.ndim != 1
        or at_least(_MANY_KEYS - 1, keys.sizes[0])
        or at_least(_FEW_ITEMS, items.sizes[0])
    ):
        return places_among(items, keys, side)
    return chosen(
        _is_sorted(keys) & (from_index(keys.sizes[0]) >= _MANY_KEYS),
        lambda: _searched_nearby(items, keys, side),
        lambda: _searched_everywhere(items, keys, side),
    )


def _is_sorted(items: Any) -> Any:
    return ~np.any(_sorts_before(items[1:], items[:-1]))


def require_sorted(items: Any, function: str) -> None:
    """Refuse unsorted items, in which NumPy's answer for one key depends on the keys before it."""
    producer = items.read().producer
    if producer is None or producer.type != "sort":
        checks.refuse_unless(
            _is_sorted(items),
            f"`{function}` was given points that do not increase, for which it has no meaning",
            "sort them first",
        )


def _in_sorted_order(items: Any, sorter: Any) -> Any:
    if sorter.ndim != 1 or sorter.dtype.kind != "i":
        raise NoLowering
    checks.require_equal(
        sorter.sizes[0], items.sizes[0], ValueError, "sorter.size must equal a.size"
    )
    is_valid = np.all((sorter >= 0) & (operand(sorter, np.intp) < items.shape[0]))
    checks.require(is_valid, ValueError, "Sorter index out of range.")
    return items[sorter]


@implements(np.searchsorted)
def searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> Any:
    items, keys = operand(a), operand(v)
    dtype = common_dtype(items, keys)
    if items.ndim != 1 or dtype.kind == "c" or side not in ("left", "right"):
        raise NoLowering
    if sorter is not None:
        items = _in_sorted_order(items, operand(sorter))
    if keys.ndim:
        require_sorted(operand(items, dtype), "np.searchsorted")
    return places_of_points(items, keys, side)
