"""Python's operators on sequences, sets, dicts and their views, where those hold traced values.

The operands' types are known to suit the operator. Each function gives NotImplemented where it has
nothing to add to Python's own operator.
"""

from __future__ import annotations

import collections
import operator
from typing import Any

import numpy as np

from tostatic.kernels.index import minimum
from tostatic.runtime.functions.library.splitting import Pieces
from tostatic.runtime.staging.values import (
    COMPARISONS,
    Rows,
    Scalar,
    Staged,
    from_index,
)
from tostatic.runtime.tensor.tensor import Tensor
from tostatic.translator.tracing import rows
from tostatic.translator.tracing.markers import Variant
from tostatic.translator.tracing.paths import Accumulator, Variables
from tostatic.translator.tracing.trace import current_trace

from . import (
    arithmetic,
    container_methods,
    dictionaries,
    hash_dicts,
    hash_sets,
    list_methods,
    lists,
)
from .comprehensions import any_of, mapped
from .conditions import Truth, choose, convert_all, convert_any, convert_not, truth
from .loops import for_each
from .operand_types import ITEMS, KEYS, refusal
from .protocols import adopt, concretely, python_type
from .ranges import make_range, to_index

_ORDERED = (list, tuple, collections.deque)
_SET_METHODS = {
    "and_": "intersection",
    "or_": "union",
    "sub": "difference",
    "xor": "symmetric_difference",
}


def _is(value: Any, *kinds: type) -> bool:
    return issubclass(python_type(value), kinds)


def is_traced(value: Any) -> bool:
    """Whether `value` is or contains a traced value, which Python would hash or compare wrongly."""
    if python_type(value) is not type(value) or isinstance(value, Rows | Variant | Tensor):
        return True
    return isinstance(value, (*_ORDERED, ITEMS)) and any(map(is_traced, value))


def _all(iterable: Any, test: Any) -> Truth:
    fails = any_of(mapped(iterable, lambda x: convert_not(test(x))))
    return convert_not(fails)


def _negated_for_ne(name: str, equal: Any) -> Truth:
    return truth(equal) if name == "eq" else convert_not(equal)


def binary(name: str, left: Any, right: Any) -> Any:
    """Apply a binary operator or a comparison, of which one operand at least is a container."""
    for operate in (_on_sequences, _on_sets, _on_dicts, _on_ranges):
        result = operate(name, left, right)
        if result is not NotImplemented:
            return result
    return NotImplemented


def inplace(name: str, target: Any, operand: Any) -> Any:
    """Apply an in-place operator and return `target`; NotImplemented if it would not mutate."""
    # NumPy's reflected operators come before a sequence's own, even the in-place ones.
    is_numpy = issubclass(python_type(operand), np.ndarray | np.generic | Tensor)
    if isinstance(target, list | collections.deque) and name == "add" and not is_numpy:
        container_methods.call_method(target, "extend", (operand,), {})
    elif isinstance(target, list | collections.deque) and name == "mul" and _is_count(operand):
        repeated = _repeated(adopt([*target]), operand)
        container_methods.call_method(target, "clear", (), {})
        container_methods.call_method(target, "extend", (repeated,), {})
    elif _is(target, set) and name in _SET_METHODS and _is(operand, set, frozenset):
        method = "update" if name == "or_" else f"{_SET_METHODS[name]}_update"
        container_methods.call_method(target, method, (operand,), {})
    elif _is(target, dict) and name == "or_":
        container_methods.call_method(target, "update", (operand,), {})
    else:
        return NotImplemented
    return target


def _is_count(value: Any) -> bool:
    return _is(value, int, np.integer)


def _on_sequences(name: str, left: Any, right: Any) -> Any:
    for sequence, count in ((left, right), (right, left)):
        if name == "mul" and _is(sequence, *_ORDERED, bytes) and _is_count(count):
            return _repeated(sequence, count)
    if not any(_is(left, kind) and _is(right, kind) for kind in _ORDERED):
        return NotImplemented
    left, right = _listed(left), _listed(right)
    if name in COMPARISONS:
        return _compare_sequences(name, left, right)
    return _extended(left, right) if rows.is_queue(left) else adopt(left + right)


def _listed(sequence: Any) -> Any:
    return container_methods.to_list(sequence) if isinstance(sequence, Pieces) else sequence


def _extended(queue: Any, items: Any) -> Any:
    """Return a new deque of `queue` and then `items`, with the same `maxlen`."""
    made = current_trace().new(collections.deque(queue, queue.maxlen))
    container_methods.call_method(made, "extend", (adopt([*items]),), {})
    return made


def _repeated(sequence: Any, count: Any) -> Any:
    sequence = _listed(sequence)
    if rows.is_queue(sequence):
        return _extended(
            collections.deque((), sequence.maxlen), _repeated(adopt([*sequence]), count)
        )
    if type(sequence) is list:
        by_data = isinstance(count, Scalar) and dictionaries.comes_from_data(count)
        if by_data or python_type(count) is int:
            if packed := lists.repeated(sequence, to_index(count), by_data):
                return adopt(packed)
    return adopt(sequence * concretely(count, f"repeating a {python_type(sequence).__name__}"))


def _compare_sequences(name: str, left: Any, right: Any) -> Any:
    if rows.has_rows(left) or rows.has_rows(right):
        if name in ("eq", "ne"):
            return _negated_for_ne(name, list_methods.are_equal(left, right))
        return _order_by_position(name, left, right)
    left, right = [*left], [*right]
    if name in ("eq", "ne"):
        tests = [
            lambda a=a, b=b: arithmetic.is_same(a, b) for a, b in zip(left, right, strict=False)
        ]
        return _negated_for_ne(name, len(left) == len(right) and convert_all(True, *tests))
    if not left or not right:
        return getattr(operator, name)(len(left), len(right))
    return choose(
        arithmetic.is_same(left[0], right[0]),
        lambda: _compare_sequences(name, left[1:], right[1:]),
        lambda: arithmetic.binary(name, left[0], right[0]),
    )


def _order_by_position(name: str, left: Any, right: Any) -> Any:
    """Compare two lists lexicographically in a staged loop."""
    lengths = rows.length(left), rows.length(right)
    holds = Accumulator(arithmetic.binary(name, *map(from_index, lengths)))
    differs = Accumulator(False)

    def visit(position: Any) -> None:
        pair = [lists.get_item(items, to_index(position)) for items in (left, right)]
        differs.set(convert_not(arithmetic.is_same(*pair)))
        choose(differs.value, lambda: holds.set(arithmetic.binary(name, *pair)), lambda: None)

    for_each(make_range(from_index(minimum(*lengths))), visit, Variables(), lambda: differs.value)
    return holds.value


def _on_sets(name: str, left: Any, right: Any) -> Any:
    are_sets = [_is(each, set, frozenset, KEYS, ITEMS) for each in (left, right)]
    has_view = _is(left, KEYS, ITEMS) or _is(right, KEYS, ITEMS)
    if not any(are_sets) or not (is_traced(left) or is_traced(right)):
        return NotImplemented
    if name in COMPARISONS and all(are_sets):
        return _compare_sets(name, left, right)
    # A view takes any iterable, but on its left an array's own operator comes first.
    takes_both = all(are_sets) or (has_view and not isinstance(left, Staged | Tensor))
    if name not in _SET_METHODS or not takes_both:
        return NotImplemented
    result = getattr(hash_sets.as_hashed(left), _SET_METHODS[name])(right)
    return hash_sets.converted(result, _is(left, frozenset) and not has_view)


def _compare_sets(name: str, left: Any, right: Any) -> Truth:
    part, whole = (right, left) if name in ("gt", "ge") else (left, right)
    # The values among a dict's items need not be hashable.
    searched = whole if _is(whole, ITEMS) or not is_traced(part) else hash_sets.as_hashed(whole)
    holds = convert_all(
        arithmetic.binary(
            "eq" if name == "ne" else name,
            container_methods.length(left),
            container_methods.length(right),
        ),
        lambda: _all(hash_sets.in_any_order(part), lambda x: arithmetic.compare("in", x, searched)),
    )
    return convert_not(holds) if name == "ne" else truth(holds)


def _on_dicts(name: str, left: Any, right: Any) -> Any:
    if not (_is(left, dict) and _is(right, dict)):
        return NotImplemented
    if isinstance(left, dict) and isinstance(right, dict):
        return (
            _negated_for_ne(name, _equal_dicts(left, right))
            if name in COMPARISONS
            else NotImplemented
        )
    tables = [hash_dicts.as_hashed(each) for each in (left, right)]
    if name in COMPARISONS:
        return _negated_for_ne(name, tables[0]._equals(tables[1]))
    if _is(left, collections.OrderedDict) or _is(right, collections.OrderedDict):
        raise refusal(name, left, right)
    with_default = [each for each in (left, right) if _is(each, collections.defaultdict)]
    merged = (hash_dicts.HashedDefaultDict if with_default else hash_dicts.HashedDict)({})
    merged.default_factory = with_default[0].default_factory if with_default else None
    for table in tables:
        merged.update(table)
    return merged


def _equal_dicts(left: dict[Any, Any], right: dict[Any, Any]) -> Any:
    is_ordered = all(isinstance(each, collections.OrderedDict) for each in (left, right))
    keys = dict.keys(left)
    if [*left] != [*right] if is_ordered else keys != dict.keys(right):
        return False
    return _compare_sequences("eq", dict.values(left), [dict.__getitem__(right, k) for k in keys])


def _on_ranges(name: str, left: Any, right: Any) -> Any:
    if not (_is(left, range) and _is(right, range)) or type(left) is type(right) is range:
        return NotImplemented
    count = container_methods.length(left)

    def agree(least: int, part: str) -> Any:
        parts = getattr(left, part), getattr(right, part)
        return convert_any(count < least, lambda: arithmetic.is_same(*parts))

    equal = convert_all(
        arithmetic.is_same(count, container_methods.length(right)),
        lambda: agree(1, "start"),
        lambda: agree(2, "step"),
    )
    return _negated_for_ne(name, equal)
