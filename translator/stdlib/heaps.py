"""`heapq` and `bisect`, as loops that can be staged.

A heap goes through the same states as Python's, since its list and the order of ties are visible.
"""

from __future__ import annotations

import bisect
import heapq
from collections.abc import Callable
from typing import Any

from tostatic.runtime.staging.values import from_index
from tostatic.translator.operators.arithmetic import binary
from tostatic.translator.operators.callee_table import handles
from tostatic.translator.operators.calls import convert_call
from tostatic.translator.operators.comprehensions import Accumulator
from tostatic.translator.operators.conditions import choose, convert_all, convert_not
from tostatic.translator.operators.container_methods import call_method, length
from tostatic.translator.operators.loops import convert_for, convert_while
from tostatic.translator.operators.ranges import make_range, to_index
from tostatic.translator.operators.subscripts import Items


def _less(left: Any, right: Any) -> Any:
    return binary("lt", left, right)


def _require_list(heap: Any) -> Items:
    if not isinstance(heap, list):
        raise TypeError("heap argument must be a list")
    return Items(heap)


def _rise(items: Items, top: Any, start: Any, item: Any) -> None:
    """Sift `item` up from the hole at `start`, while its parents are greater, as far as `top`."""
    hole = Accumulator(start)

    def parent() -> Any:
        return (hole.value - 1) // 2

    def step() -> None:
        items[hole.value] = items[parent()]
        hole.set(parent())

    convert_while(lambda: convert_all(hole.value > top, lambda: _less(item, items[parent()])), step)
    items[hole.value] = item


def _sink(heap: list[Any], top: Any, item: Any) -> None:
    """Move the hole at `top` down to a leaf, and sift `item` up from there."""
    items, hole, end = Items(heap), Accumulator(top), length(heap)

    def step() -> None:
        left = 2 * hole.value + 1
        child = choose(
            left + 1 < end,
            lambda: choose(_less(items[left], items[left + 1]), lambda: left, lambda: left + 1),
            lambda: left,
        )
        items[hole.value] = items[child]
        hole.set(child)

    convert_while(lambda: 2 * hole.value + 1 < end, step)
    _rise(items, top, hole.value, item)


@handles(heapq.heappush)
def _push(heap: Any, item: Any, /) -> None:
    items = _require_list(heap)
    call_method(heap, "append", (item,), {})
    _rise(items, 0, length(heap) - 1, item)


@handles(heapq.heapreplace)
def _replace(heap: Any, item: Any, /) -> Any:
    smallest = _require_list(heap)[0]
    _sink(heap, 0, item)
    return smallest


@handles(heapq.heappop)
def _pop(heap: Any, /) -> Any:
    _require_list(heap)
    last = call_method(heap, "pop", (), {})
    return choose(heap, lambda: _replace(heap, last), lambda: last)


@handles(heapq.heappushpop)
def _push_pop(heap: Any, item: Any, /) -> Any:
    items = _require_list(heap)
    stays = convert_all(heap, lambda: _less(items[0], item))
    return choose(stays, lambda: _replace(heap, item), lambda: item)


@handles(heapq.heapify)
def _heapify(heap: Any, /) -> None:
    items = _require_list(heap)
    convert_for(make_range(length(heap) // 2 - 1, -1, -1), lambda top: _sink(heap, top, items[top]))


def _search(goes_left: Callable[[Any], Any], a: Any, lo: Any, hi: Any, key: Any) -> Any:
    """Find by bisection the first position whose key satisfies `goes_left`."""

    def fail() -> None:
        raise ValueError("lo must be non-negative")

    lo, hi = (None if x is None else from_index(to_index(x)) for x in (lo, hi))
    choose(lo < 0, fail, lambda: None)
    # Python's implementation in C takes -1 for the default of `hi`.
    end = length(a) if hi is None else choose(hi == -1, lambda: length(a), lambda: hi)
    low, high = Accumulator(lo), Accumulator(end)

    def step() -> None:
        middle = (low.value + high.value) // 2
        item = Items(a)[middle]
        item = item if key is None else convert_call(key)(item)
        choose(goes_left(item), lambda: high.set(middle), lambda: low.set(middle + 1))

    convert_while(lambda: low.value < high.value, step)
    return low.value


@handles(bisect.bisect_right)
def _right(a: Any, x: Any, lo: Any = 0, hi: Any = None, *, key: Any = None) -> Any:
    return _search(lambda item: _less(x, item), a, lo, hi, key)


@handles(bisect.bisect_left)
def _left(a: Any, x: Any, lo: Any = 0, hi: Any = None, *, key: Any = None) -> Any:
    return _search(lambda item: convert_not(_less(item, x)), a, lo, hi, key)


def _inserting(search: Callable[..., Any]) -> Callable[..., None]:
    def insert(a: Any, x: Any, lo: Any = 0, hi: Any = None, *, key: Any = None) -> None:
        position = search(a, x if key is None else convert_call(key)(x), lo, hi, key=key)
        call_method(a, "insert", (position, x), {})

    return insert


handles(bisect.insort_right)(_inserting(_right))
handles(bisect.insort_left)(_inserting(_left))
