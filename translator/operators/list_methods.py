"""The methods of lists and deques, where a length, a position or an order depends on the data."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tostatic.kernels.index import maximum
from tostatic.runtime import functions
from tostatic.runtime.base.trees import flatten
from tostatic.runtime.functions.bounds import proves
from tostatic.runtime.functions.checks import refuse_unless
from tostatic.runtime.functions.variables import bounded
from tostatic.runtime.staging.values import Rows, Scalar, Staged, from_index
from tostatic.translator.tracing import abstract_values, records, rows
from tostatic.translator.tracing.paths import Variables
from tostatic.translator.tracing.trace import current_trace

from . import lists
from .comprehensions import Accumulator, collect
from .conditions import Truth, choose, convert_not, truth
from .loops import for_each
from .protocols import untensored
from .ranges import make_range, to_index


def find(owner: Any, name: str, args: Sequence[Any]) -> Callable[..., Any] | None:
    """Return the staged version of a list or deque method, or None if Python's own will do."""
    is_queue = rows.is_queue(owner)
    if not (is_queue or isinstance(owner, list)) or not hasattr(owner, name):
        return None
    takes_position = name in ("insert", "pop", "__delitem__") and not is_queue
    if takes_position and args and isinstance(args[0], Scalar):
        return _METHODS[name]
    if name == "remove" and len(args) == 1:
        return _remove
    if is_queue and name in _QUEUE_METHODS:
        return _QUEUE_METHODS[name] if rows.has_rows(owner) or "extend" in name else None
    if not rows.has_rows(owner):
        return None
    if name in ("__delitem__", "__setitem__") and type(args[0]) is slice:
        return _splice if args[0].step is None else None
    return _METHODS.get(name)


def count_of(items: Any, wanted: Any, /) -> Any:
    """Count the items that equal `wanted`."""
    from .arithmetic import binary, is_same

    count = Accumulator(0)

    def visit(item: Any) -> None:
        count.set(binary("add", count.value, is_same(item, wanted)))

    for_each(items, visit, Variables())
    return count.value


def index_of(items: Any, wanted: Any, /) -> Any:
    """Find the position of the first item that equals `wanted`, or raise ValueError."""
    from .arithmetic import binary, is_same

    passed, found = Accumulator(0), Accumulator(False)

    def visit(item: Any) -> None:
        found.set(is_same(item, wanted))
        passed.set(binary("add", passed.value, 1))

    def fail() -> None:
        raise ValueError("the value is not in the list")

    for_each(items, visit, Variables(), lambda: found.value)
    choose(found.value, lambda: None, fail)
    return binary("sub", passed.value, 1)


def are_equal(left: list[Any], right: list[Any]) -> Truth:
    """Compare two staged lists for equality, in a loop that stops at the first difference."""
    from .arithmetic import is_same

    equal = Accumulator(from_index(rows.length(left)) == from_index(rows.length(right)))

    def compare(position: Any) -> None:
        pair = (lists.get_item(items, to_index(position)) for items in (left, right))
        equal.set(is_same(*pair))

    def compare_all() -> None:
        positions = make_range(from_index(rows.length(left)))
        for_each(positions, compare, Variables(), lambda: convert_not(equal.value))

    choose(equal.value, compare_all, lambda: None)
    return truth(left is right or equal.value)


def _delete(items: Any, position: Any) -> None:
    lists.pop(items, to_index(position))


def _splice(items: Any, key: slice, new: Any = ()) -> None:
    lists.splice(items, key, collect("list", new))


def _remove(items: Any, wanted: Any) -> None:
    _delete(items, index_of(items, wanted))


def _extend(queue: Any, iterable: Any, at_end: bool) -> None:
    added = [*iterable] if type(iterable) in (list, tuple) else collect("list", iterable)
    items = [*queue, *added] if at_end else [*lists.backwards(added), *queue]
    if rows.has_rows(items):
        lists.keep_newest(queue, items, at_end)
    else:
        lists.replace(queue, items if at_end else items[: queue.maxlen])


def _rotate(queue: Any, steps: Any = 1) -> None:
    packed = lists.as_rows(queue)
    if packed is None:
        raise rows.mixed_items_error()
    # As a join of two slices, this moves only the items that wrap around.
    steps, count = to_index(steps), packed.count
    is_to_the_right = proves(steps, 0)
    moved = (steps if is_to_the_right else -steps) % maximum(count, 1)
    moved = moved if isinstance(moved, int) else bounded(moved, 0, count)
    cut = from_index(count - moved if is_to_the_right else moved)
    halves = [packed.map(lambda x: x[cut:]), packed.map(lambda x: x[:cut])]
    lists.replace(queue, [lists.as_rows(halves)])


_METHODS: dict[str, Callable[..., Any]] = {
    "__delitem__": _delete,
    "insert": lambda items, position, value: lists.insert(items, to_index(position), value),
    "pop": lambda items, position=-1: lists.pop(items, to_index(position)),
    "reverse": lambda items: lists.replace(items, lists.backwards(items)),
}
_QUEUE_METHODS: dict[str, Callable[..., Any]] = {
    "append": lambda queue, item: _extend(queue, [item], at_end=True),
    "appendleft": lambda queue, item: _extend(queue, [item], at_end=False),
    "extend": lambda queue, items: _extend(queue, items, at_end=True),
    "extendleft": lambda queue, items: _extend(queue, items, at_end=False),
    "popleft": lambda queue: lists.pop(queue, 0),
    "rotate": _rotate,
}


def sorted_rows(items: list[Any], their_keys: list[Any], reverse: bool) -> Rows | None:
    """Sort as Python does, stably. Return None unless the keys are reals or tuples of reals."""
    keys = lists.as_rows(their_keys, scalars_only=True)
    if keys is None or not _is_ordered_by_columns(keys):
        return None
    packed = lists.as_rows(items, scalars_only=not rows.has_rows(items))
    if packed is None:
        return None
    step = -1 if reverse else 1
    order = functions.call(np.arange, (from_index(packed.count),), {})[::step]
    for column in reversed(keys.columns):
        values = column.array[order]
        require_no_nan(values)
        order = order[functions.call(np.argsort, (values,), {"kind": "stable"})]
    current_trace().has_rows = True
    return packed.map(lambda column: column[order[::step]])


def require_no_nan(key: Any) -> None:
    """Refuse a NaN in a sort key, whose place depends on the details of Python's algorithm."""
    for part in map(untensored, flatten(key)):
        if isinstance(part, Staged) and part.dtype.kind == "f":
            is_ordered = functions.call(np.all, (functions.binary("eq", part, part),), {}).read()
        else:
            is_ordered = not (isinstance(part, float | np.floating) and np.isnan(part))
        refuse_unless(is_ordered, "`sorted` is given a NaN", "use `np.sort`, which puts NaN last")


def _is_ordered_by_columns(keys: Rows) -> bool:
    abstract_key = records.abstract_item(keys)
    return all(
        isinstance(each, abstract_values.Composite)
        or (isinstance(each, abstract_values.Number) and each.dtype.kind != "c")
        for each in abstract_values.walk(abstract_key)
    )
