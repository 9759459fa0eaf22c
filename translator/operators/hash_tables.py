"""The chained hash table, over staged lists, behind dicts and sets whose keys come from the data.

A dict or set starts as Python's own. Once it meets such a key, tracing restarts, and the line that
made the container makes a staged hash table instead: see `hash_dicts` and `hash_sets`.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from tostatic.kernels.index import Index
from tostatic.runtime import functions
from tostatic.runtime.base.errors import TranslationError, user_location
from tostatic.runtime.functions.checks import refuse_unless, require
from tostatic.runtime.staging.partial_evaluation import NeedsValueError
from tostatic.runtime.staging.values import Rows, Scalar, from_index
from tostatic.translator.tracing import rows
from tostatic.translator.tracing.branches import dispatch
from tostatic.translator.tracing.markers import Variant
from tostatic.translator.tracing.merging import has_tag
from tostatic.translator.tracing.paths import Accumulator
from tostatic.translator.tracing.places import Attribute, own_attribute_names
from tostatic.translator.tracing.trace import current_trace
from tostatic.translator.tracing.user_code import traced_class

from . import dictionaries, lists
from .conditions import choose, convert_all, convert_any, convert_not
from .iterables import Cursor, Indexed
from .loops import convert_for, convert_while
from .protocols import adopt, python_type
from .ranges import make_range, to_index

FIRST_SIZE = 64
"""The number of buckets of an empty table."""
_GOLDEN_RATIO = 0.6180339887498949
STAND_INS: dict[type, Callable[[Any], Any]] = {}
"""The staged replacement of each class of dict or set. The module that defines one adds it."""


def track(container: Any) -> Any:
    """Record the creation site of a new dict or set, and return it or its staged replacement."""
    trace, kind = current_trace(), STAND_INS.get(type(container))
    if kind is None or trace.strategy.hashed is None:
        return container
    site = (user_location(), kind)
    if site in trace.strategy.hashed:
        return kind(container)
    trace.container_sites[id(container)] = (container, site)
    return container


def require_hashed(container: Any) -> NoReturn:
    """Retrace with a staged table, or refuse, because data decides which keys a container has."""
    current_trace().prefer_hashing(container)
    raise TranslationError(
        f"the data decides which keys this {type(container).__name__} gains or loses",
        "make it in the function, as a `set` or a `dict`",
    )


def note_key(container: Any, key: Any) -> None:
    """Retrace with a staged table if the `key` about to be used in a container comes from data."""
    trace = current_trace()
    if id(container) in trace.container_sites and _comes_from_data(key):
        trace.prefer_hashing(container)


def _comes_from_data(key: Any) -> bool:
    if isinstance(key, Variant | tuple):
        return any(map(_comes_from_data, key.options.values() if type(key) is Variant else key))
    return isinstance(key, Scalar) and dictionaries.comes_from_data(key)


def _fraction(key: Any, seed: Any = 0.0) -> Any:
    """Hash a key to [0, 1), by way of float64 so that equal numbers hash alike."""
    if _is_some_text(key):
        return seed
    if isinstance(key, Variant):
        return dispatch(_fraction, key, seed)
    if isinstance(key, tuple):
        return functools.reduce(lambda so_far, part: _fraction(part, so_far), key, seed)
    if issubclass(python_type(key), np.ndarray | list | dict):
        raise TypeError(f"unhashable type: {python_type(key).__name__!r}")
    if key is None or isinstance(key, str):
        return seed
    if not isinstance(key, Scalar | int | float | np.generic):
        raise TranslationError(
            f"a {python_type(key).__name__} cannot be a key beside keys that come from the data",
            "use numbers, or tuples of numbers",
        )
    number = functions.as_array(key).real.astype(np.float64)[()]
    return (seed * 977 + number % 1_000_003) * _GOLDEN_RATIO % 1


def _is_some_text(key: Any) -> bool:
    """Whether a key is one of several constant strings."""
    return type(key) is Variant and all(type(each) is str for each in key.options.values())


def _is_same_key(stored: Any, key: Any) -> Any:
    from .arithmetic import binary

    if not (type(key) is str and _is_some_text(stored)):
        is_mixed = python_type(stored) is not python_type(key)
        return binary("eq", *(dictionaries.widened(x) if is_mixed else x for x in (stored, key)))
    # The tag tells this, with no branch for each string.
    numbers = [number for number, text in stored.options.items() if text == key]
    tests = [lambda k=k: Scalar(has_tag(current_trace(), stored, k), weak=True) for k in numbers]
    return convert_any(False, *tests)


def length_of(items: list[Any]) -> Any:
    return from_index(rows.length(items))


def item_at(items: list[Any], position: Any) -> Any:
    """Read an item of one of a table's lists. A refusal names the dict or set, not the list."""
    try:
        return lists.get_item(items, to_index(position))
    except NeedsValueError as error:
        error.cause = error.cause.replace("indexing this list", "looking up this dict or set")
        raise


def append_to(items: list[Any], item: Any) -> None:
    current_trace().change(items)
    items.append(item)


def _no_entries(count: Any) -> Rows:
    current_trace().has_rows = True
    return Rows(functions.call(np.full, (count, -1, np.int64), {}), "python")


def refusing(use: str) -> Callable[..., NoReturn]:
    """Make a method that refuses this use of a staged table."""

    def refuse(self: Any, *args: Any, **kwargs: Any) -> NoReturn:
        raise TranslationError(
            f"this {python_type(self).__name__} has keys that come from the data, "
            f"so {use} cannot be compiled",
            "keep the items in a list or an array as well",
        )

    return refuse


_OPERATORS = ("add", "sub", "and", "or", "xor")


@traced_class
class HashTable:
    """A staged hash table with separate chaining. Keys are in insertion order; chains end at -1."""

    __slots__ = ("_heads", "_keys", "_links")

    def __init__(self) -> None:
        current_trace().new(self)
        self._keys, self._links = adopt([]), adopt([_no_entries(0)])
        self._heads = adopt([_no_entries(FIRST_SIZE)])

    def _bucket(self, key: Any) -> Any:
        # A NaN or an infinity hashes to NaN, whose cast would be undefined.
        fraction = functions.call(np.fmax, (functions.as_array(_fraction(key)), 0.0), {})
        spread = functions.as_array(fraction * 2**30).astype(np.int64)[()]
        return spread % length_of(self._heads)

    def _find(self, key: Any) -> Any:
        """Return the position of a key, or -1."""
        position = Accumulator(item_at(self._heads, self._bucket(key)))

        def differs() -> Any:
            return convert_not(_is_same_key(item_at(self._keys, position.value), key))

        convert_while(
            lambda: convert_all(position.value >= 0, differs),
            lambda: position.set(item_at(self._links, position.value)),
        )
        return position.value

    def _link(self, position: Any, key: Any) -> None:
        bucket = to_index(self._bucket(key))
        append_to(self._links, item_at(self._heads, from_index(bucket)))
        lists.set_item(self._heads, bucket, position)

    def _relink(self) -> None:
        """Rebuild the chains, with four buckets for each key."""
        count = length_of(self._keys)
        lists.replace(self._heads, [_no_entries(4 * count + FIRST_SIZE)])
        lists.replace(self._links, [_no_entries(0)])
        convert_for(make_range(count), lambda k: self._link(k, item_at(self._keys, k)))

    def _add_key(self, key: Any) -> None:
        count = length_of(self._keys)
        append_to(self._keys, key)
        choose(count < length_of(self._heads), lambda: self._link(count, key), self._relink)

    def _iterator(self, read: Callable[[Any], Any], noun: str) -> Cursor:
        """Iterate over `read(k)` for each k below the length, which must not change meanwhile."""
        count, stored = self.__len__(), length_of(self._keys)

        def require_unchanged() -> None:
            require(self.__len__() == count, RuntimeError, f"{noun} changed size during iteration")
            refuse_unless(
                length_of(self._keys) == stored,
                "keys are removed and added while a loop runs over them",
                "loop over a `list` of the keys",
            )

        def item(k: Index) -> Any:
            require_unchanged()
            return read(from_index(k))

        return Cursor(Indexed(to_index(count), item), at_end=require_unchanged)

    def _redirect(self, position: Any, target: Any) -> None:
        """Make the head or the link that leads to `position` lead to `target`."""
        bucket = to_index(self._bucket(item_at(self._keys, position)))
        previous = Accumulator(item_at(self._heads, from_index(bucket)))

        def in_chain() -> None:
            convert_while(
                lambda: item_at(self._links, previous.value) != position,
                lambda: previous.set(item_at(self._links, previous.value)),
            )
            lists.set_item(self._links, to_index(previous.value), target)

        is_first = previous.value == position
        choose(is_first, lambda: lists.set_item(self._heads, bucket, target), in_chain)

    def _swap_out(self, position: Any) -> None:
        """Remove a key in constant time, by moving the last one to its place."""
        last = length_of(self._keys) - 1

        def move_last() -> None:
            self._redirect(last, position)
            for items in (self._keys, self._links):
                lists.set_item(items, to_index(position), item_at(items, last))

        self._redirect(position, item_at(self._links, position))
        choose(position != last, move_last, lambda: None)
        lists.pop(self._keys)
        lists.pop(self._links)

    def _assign(self, name: str, value: Any) -> None:
        trace = current_trace()
        trace.write(Attribute(self, name, trace.birth(self)), value)

    def _branch(self, key: Any, found: Callable[[Any], Any], missing: Callable[[], Any]) -> Any:
        """Stage `found(position)` if the table has the key, and otherwise `missing()`."""
        position = self._find(key)
        return choose(position >= 0, lambda: found(position), missing)

    def copy(self) -> Any:
        made = current_trace().new(object.__new__(type(self)))
        for name in own_attribute_names(self):
            part = getattr(self, name)
            setattr(made, name, adopt([*part]) if type(part) is list else part)
        return made

    __copy__ = copy

    def __len__(self) -> Any:
        return length_of(self._keys)

    def __contains__(self, key: Any) -> Any:
        return self._find(key) >= 0

    def __getattr__(self, name: str) -> Any:
        is_operator = name.strip("_").removeprefix("r").removeprefix("i") in _OPERATORS
        if (name.startswith("_") and not is_operator) or not hasattr(python_type(self), name):
            raise AttributeError(f"{python_type(self).__name__!r} object has no attribute {name!r}")
        refusing(f"`{name}`")(self)


for _name in ("str", "repr", "format"):
    setattr(HashTable, f"__{_name}__", refusing("its text"))


def throw(error: Exception) -> NoReturn:
    raise error
