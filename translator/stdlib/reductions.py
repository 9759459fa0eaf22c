"""Built-ins that consume an iterable: `sum`, `min`, `max`, `any`, `all`, `sorted` and `reduce`."""

from __future__ import annotations

import functools
import heapq
import math
import operator
from collections.abc import Callable
from typing import Any

from tostatic.kernels import index
from tostatic.runtime import functions
from tostatic.runtime.ops import elementwise
from tostatic.runtime.staging.values import Scalar, from_index
from tostatic.translator.operators import hash_sets, list_methods
from tostatic.translator.operators.arithmetic import binary
from tostatic.translator.operators.callee_table import handles
from tostatic.translator.operators.calls import convert_call
from tostatic.translator.operators.comprehensions import Accumulator, any_of, collect, mapped
from tostatic.translator.operators.conditions import Truth, choose, convert_not, negation, truth
from tostatic.translator.operators.container_methods import to_list
from tostatic.translator.operators.iterables import iterate
from tostatic.translator.operators.loops import for_each
from tostatic.translator.operators.protocols import adopt, concretely, python_type
from tostatic.translator.operators.subscripts import Items
from tostatic.translator.operators.text import may_vary
from tostatic.translator.tracing import abstract_values, rows
from tostatic.translator.tracing.branches import dispatch
from tostatic.translator.tracing.markers import Variant
from tostatic.translator.tracing.merging import Merger
from tostatic.translator.tracing.paths import Variables
from tostatic.translator.tracing.trace import current_trace

_EMPTY = object()
_LONGEST_SORTING_NETWORK = 12


def _fold(step: Callable[[Any, Any], Any], iterable: Any, initial: Any = _EMPTY) -> Any:
    """Trace `reduce(step, iterable, initial)`, which is `_EMPTY` if there was no value."""
    state = Accumulator(initial)

    def body(item: Any) -> None:
        state.set(
            dispatch(lambda so_far: item if so_far is _EMPTY else step(so_far, item), state.value)
        )

    for_each(iterable, body, Variables())
    return state.value


def _or_else(result: Any, otherwise: Callable[[], Any]) -> Any:
    """Return the result of `_fold`, or `otherwise()` on the paths where it had no item."""
    return dispatch(lambda value: otherwise() if value is _EMPTY else value, result)


handles(operator.countOf)(list_methods.count_of)
handles(operator.indexOf)(list_methods.index_of)


@handles(sum)
def total(iterable: Any, /, start: Any = 0) -> Any:
    if isinstance(start, str):
        raise TypeError("sum() can't sum strings [use ''.join(seq) instead]")
    if type(iterable) in (list, tuple) and not may_vary((iterable, start)):
        return adopt(sum(iterable, start))
    return _fold(functools.partial(binary, "add"), hash_sets.in_any_order(iterable), start)


@handles(math.prod)
def _product(iterable: Any, /, *, start: Any = 1) -> Any:
    return _fold(functools.partial(binary, "mul"), iterable, start)


@handles(functools.reduce)
def _reduce(function: Any, iterable: Any, initial: Any = _EMPTY, /) -> Any:
    def fail() -> Any:
        raise TypeError("reduce() of empty iterable with no initial value")

    return _or_else(_fold(convert_call(function), iterable, initial), fail)


handles(any)(any_of)


@handles(all)
def _all_of(iterable: Any, /) -> Truth:
    return negation(any_of(mapped(iterable, convert_not)))


def _pick(condition: Truth, first: Any, second: Any) -> Any:
    """Stage `first if condition else second`, with no branch where both are numbers of one type."""
    if (
        not isinstance(condition, bool)
        and not isinstance(first, Variant)
        and not isinstance(second, Variant)
    ):
        trace = current_trace()
        united = abstract_values.unite_leaves(*map(Merger(trace).describe, (first, second)))
        # The gradient of `where` would visit the number that was not picked.
        if isinstance(united, abstract_values.Number) and not (
            trace.tape.is_live and united.dtype.kind == "f"
        ):
            sides = (rows.as_variable(each, united.dtype) for each in (first, second))
            return Scalar(trace.emit(elementwise.where, condition.read(), *sides), united.weak)
    return choose(condition, lambda: first, lambda: second)


def _extreme(name: str, /, *args: Any, key: Any = None, default: Any = _EMPTY) -> Any:
    """Trace `max` or `min`, as `name` says."""
    if not args or (len(args) > 1 and default is not _EMPTY):
        raise TypeError(f"{name} expects one iterable, or several values and no default")
    comparison = "gt" if name == "max" else "lt"

    def better(best: Any, item: Any) -> Any:
        if python_type(best) is python_type(item) is int and Scalar in (type(best), type(item)):
            if all(isinstance(each, Scalar) or abs(each) < 2**63 for each in (best, item)):
                bound = index.maximum if name == "max" else index.minimum
                return from_index(bound(functions.to_index(best), functions.to_index(item)))
        return _pick(truth(binary(comparison, item, best)), item, best)

    def better_pair(best: Any, pair: Any) -> Any:
        return _pick(truth(binary(comparison, pair[0], best[0])), pair, best)

    def empty() -> Any:
        if default is _EMPTY:
            raise ValueError(f"{name}() of an empty iterable")
        return default

    items = args[0] if len(args) == 1 else args
    if key is None:
        return _or_else(_fold(better, hash_sets.in_any_order(items)), empty)
    best = _fold(better_pair, mapped(items, lambda item: (convert_call(key)(item), item)))
    return dispatch(lambda pair: empty() if pair is _EMPTY else pair[1], best)


handles(max)(functools.partial(_extreme, "max"))
handles(min)(functools.partial(_extreme, "min"))


@handles(sorted)
def sorted_list(iterable: Any, /, *, key: Any = None, reverse: Any = False) -> Any:
    """Trace `sorted`: by `argsort` for many staged keys, and by a network for a few."""
    if key is None:
        iterable = hash_sets.in_any_order(iterable)
    items, reverse = to_list(iterable), concretely(reverse, "`reverse`")
    sorted((), reverse=reverse)  # raises where this version of Python takes only an int
    keys = items if key is None else collect("list", mapped(items, convert_call(key)))
    if (rows.has_rows(keys) or len(keys) > _LONGEST_SORTING_NETWORK) and may_vary(keys):
        if packed := list_methods.sorted_rows(items, keys, reverse):
            return adopt([packed])
    items, keys = [*iterate(items)], [*iterate(keys)]
    pairs: list[Any] = [*zip(keys, items, strict=True)]
    if may_vary(keys) and len(items) <= _LONGEST_SORTING_NETWORK:
        return adopt([item for _, item in _sorting_network(pairs, reverse)])
    order = functools.cmp_to_key(_compare_keys)
    return adopt([item for _, item in sorted(pairs, key=order, reverse=reverse)])


def _first_in_order(reverse: bool, n: Any, iterable: Any, key: Any = None) -> Any:
    ordered = sorted_list(iterable, key=key, reverse=reverse)
    return Items(ordered)[: _extreme("max", n, 0)]


handles(heapq.nsmallest)(functools.partial(_first_in_order, False))
handles(heapq.nlargest)(functools.partial(_first_in_order, True))


def _compare_keys(first: Any, second: Any) -> int:
    return -1 if truth(binary("lt", first[0], second[0])) else 0


def _sorting_network(pairs: list[Any], reverse: bool) -> list[Any]:
    """Sort by a fixed network that exchanges only neighbours, and so is stable."""
    for key, _ in pairs:
        list_methods.require_no_nan(key)
    for end in range(1, len(pairs)):
        for right in range(end, 0, -1):
            first, second = pairs[right - 1 : right + 1]
            out_of_order = binary(
                "lt", *((first[0], second[0]) if reverse else (second[0], first[0]))
            )
            pairs[right - 1 : right + 1] = _pick(
                truth(out_of_order), (second, first), (first, second)
            )
    return pairs
