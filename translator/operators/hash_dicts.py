"""A dict or a defaultdict whose keys come from the data, and its views."""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable
from typing import Any

from tostatic.runtime.base.errors import TranslationError
from tostatic.runtime.base.nests import Collection, Nest, Opaque
from tostatic.runtime.staging.packing import Packer
from tostatic.translator.tracing.paths import Accumulator, Variables
from tostatic.translator.tracing.places import contents_of
from tostatic.translator.tracing.trace import current_trace
from tostatic.translator.tracing.user_code import traced_class

from . import lists
from .arithmetic import binary, compare
from .calls import convert_call
from .comprehensions import collect
from .conditions import choose, convert_not, truth
from .hash_tables import (
    FIRST_SIZE,
    STAND_INS,
    HashTable,
    append_to,
    item_at,
    length_of,
    refusing,
    throw,
)
from .iterables import Cursor, unpack
from .loops import convert_for, for_each
from .members import load_attribute
from .operand_types import ITEMS, KEYS, VALUES
from .protocols import adopt, python_type
from .ranges import make_range, to_index

_MISSING = object()
_REMOVED = -2
"""The link of a dict's entry that has been removed, but still has its place in the lists."""


@traced_class
class HashedDict(HashTable):
    """A staged dict, whose values are in a list parallel to its keys.

    Removing a key only marks its entry, which keeps the order of the others and takes constant
    time. The marked entries are dropped once they outnumber the rest, or the table grows.
    """

    __slots__ = ("_removed", "_values", "default_factory")
    stands_for: type = dict

    def __init__(self, entries: dict[Any, Any]) -> None:
        super().__init__()
        self._values: list[Any] = adopt([])
        self._removed: Any = 0
        """The number of marked entries."""
        self.default_factory = getattr(entries, "default_factory", None)
        for key, value in entries.items():
            self[key] = value

    def _has_no_marks(self) -> bool:
        return type(self._removed) is int and not self._removed

    def _present(self, read: Callable[[Any], Any]) -> list[Any]:
        """Make a list of `read(position)` for each entry that has not been removed."""
        kept: list[Any] = adopt([])

        def visit(k: Any) -> None:
            is_present = item_at(self._links, k) != _REMOVED
            choose(is_present, lambda: append_to(kept, read(k)), lambda: None)

        convert_for(make_range(length_of(self._keys)), visit)
        return kept

    def _relink(self) -> None:
        if not self._has_no_marks():
            # A key that is being added has no link yet.
            append_to(self._links, item_at(self._heads, 0))
            parts = (self._keys, self._values)
            kept = [self._present(functools.partial(item_at, part)) for part in parts]
            for part, contents in zip(parts, kept, strict=True):
                lists.replace(part, contents)
            self._assign("_removed", 0)
        super()._relink()

    def _remove_at(self, position: Any) -> Any:
        value = item_at(self._values, position)
        self._redirect(position, item_at(self._links, position))
        lists.set_item(self._links, to_index(position), _REMOVED)
        self._assign("_removed", self._removed + 1)
        choose(self._removed > self.__len__() + FIRST_SIZE, self._relink, lambda: None)
        return value

    def _entries(self, read: Callable[[Any], Any]) -> Cursor:
        """Iterate over `read(position)` for each entry, in the order of insertion."""
        if self._has_no_marks():
            return self._iterator(read, "dictionary")
        positions = self._present(lambda k: k)
        return self._iterator(lambda k: read(item_at(positions, k)), "dictionary")

    def __len__(self) -> Any:
        return length_of(self._keys) - self._removed

    def _add(self, key: Any, value: Any) -> Any:
        append_to(self._values, value)
        self._add_key(key)
        return value

    def _value(self, key: Any, missing: Callable[[], Any]) -> Any:
        return self._branch(key, lambda position: item_at(self._values, position), missing)

    def __getitem__(self, key: Any) -> Any:
        if self.default_factory is None:
            return self._value(key, lambda: throw(KeyError(key)))
        return self._value(key, lambda: self._add(key, convert_call(self.default_factory)()))

    def __setitem__(self, key: Any, value: Any) -> None:
        def add() -> None:
            self._add(key, value)

        self._branch(key, lambda k: lists.set_item(self._values, to_index(k), value), add)

    def __delitem__(self, key: Any) -> None:
        self.pop(key)

    def __iter__(self) -> Any:
        return self._entries(functools.partial(item_at, self._keys))

    def get(self, key: Any, default: Any = None, /) -> Any:
        return self._value(key, lambda: default)

    def setdefault(self, key: Any, default: Any = None, /) -> Any:
        return self._value(key, lambda: self._add(key, default))

    def pop(self, key: Any, default: Any = _MISSING, /) -> Any:
        def missing() -> Any:
            return throw(KeyError(key)) if default is _MISSING else default

        return self._branch(key, self._remove_at, missing)

    def update(self, source: Any = (), /, **entries: Any) -> None:
        if hasattr(python_type(source), "keys"):
            source = convert_call(load_attribute(source, "items"))()
        for pairs in (source, [*entries.items()]):
            convert_for(pairs, lambda pair: self.__setitem__(*unpack(pair, 2, None)))

    def _equals(self, other: HashedDict) -> Any:
        equal = Accumulator(truth(self.__len__() == other.__len__()))

        def compare_entry(k: Any) -> None:
            def same_value(position: Any) -> Any:
                return truth(
                    binary("eq", item_at(self._values, k), item_at(other._values, position))
                )

            equal.set(other._branch(item_at(self._keys, k), same_value, lambda: False))

        def compare_all() -> None:
            positions = self._entries(lambda k: k)
            for_each(positions, compare_entry, Variables(), lambda: convert_not(equal.value))

        choose(equal.value, compare_all, lambda: None)
        return equal.value

    def keys(self) -> Any:
        return _Keys(self)

    def values(self) -> Any:
        return _Values(self)

    def items(self) -> Any:
        return _Items(self)

    def nest(self, packer: Packer) -> Nest:
        parts = [self._keys, self._values]
        if not self._has_no_marks():
            parts = [self._present(functools.partial(item_at, part)) for part in parts]
        keys, items, factory = packer.pack((*parts, self.default_factory))
        if type(self) is HashedDefaultDict:
            return Collection("dict", (keys, items), Opaque(_with_default, (factory,)))
        return Collection("dict", (keys, items))


def _with_default(factory: Any) -> Any:
    return functools.partial(collections.defaultdict, factory)


@traced_class
class HashedDefaultDict(HashedDict):
    """A staged `collections.defaultdict`."""

    __slots__ = ()
    stands_for = collections.defaultdict


@traced_class
class _View:
    """A view of a staged dict, which reads each entry when a loop reaches it."""

    __slots__ = ("_owner",)

    def __init__(self, owner: HashedDict) -> None:
        current_trace().new(self)
        self._owner = owner

    def _at(self, position: Any) -> Any:
        raise NotImplementedError

    def __len__(self) -> Any:
        return self._owner.__len__()

    def __iter__(self) -> Any:
        return self._owner._entries(self._at)

    def nest(self, packer: Packer) -> Nest:
        refusing("returning a view of it")(self._owner)


@traced_class
class _Keys(_View):
    """The result of `keys()` on a staged dict."""

    __slots__ = ()
    stands_for = KEYS

    def _at(self, position: Any) -> Any:
        return item_at(self._owner._keys, position)

    def __contains__(self, key: Any) -> Any:
        return self._owner.__contains__(key)


@traced_class
class _Values(_View):
    """The result of `values()` on a staged dict."""

    __slots__ = ()
    stands_for = VALUES

    def _at(self, position: Any) -> Any:
        return item_at(self._owner._values, position)


@traced_class
class _Items(_View):
    """The result of `items()` on a staged dict."""

    __slots__ = ()
    stands_for = ITEMS

    def _at(self, position: Any) -> Any:
        return item_at(self._owner._keys, position), item_at(self._owner._values, position)

    def __contains__(self, item: Any) -> Any:
        return isinstance(item, tuple) and compare("in", item, collect("list", self))


def as_hashed(table: Any) -> HashedDict:
    """Return a staged dict as it is, or a staged copy of an ordinary one."""
    if isinstance(table, HashedDict):
        return table
    if not isinstance(table, dict):
        raise TranslationError("this mapping cannot be an operand", "make a `dict` of its items")
    return HashedDict(contents_of(table))


STAND_INS.update({dict: HashedDict, collections.defaultdict: HashedDefaultDict})
