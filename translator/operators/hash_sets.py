"""A set or a frozenset whose members come from the data."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tostatic.runtime.base.nests import Collection, Nest, Opaque
from tostatic.runtime.functions.checks import refuse_unless
from tostatic.runtime.ir.program import INT64
from tostatic.runtime.staging.host import Result, call_on_host
from tostatic.runtime.staging.packing import Packer
from tostatic.translator.tracing import rows
from tostatic.translator.tracing.branches import dispatch
from tostatic.translator.tracing.places import own_attribute_names
from tostatic.translator.tracing.trace import current_trace
from tostatic.translator.tracing.user_code import traced_class

from . import lists
from .comprehensions import collect, mapped
from .conditions import choose, convert_all
from .hash_tables import STAND_INS, HashTable, append_to, item_at, throw
from .loops import convert_for
from .protocols import adopt, python_type


@traced_class
class HashedFrozenSet(HashTable):
    """A staged frozenset: a hash table with a log of changes, from which Python's order follows."""

    __slots__ = ("_changes", "_is_replayable")
    stands_for: type = frozenset

    def __init__(self, members: Iterable[Any] = ()) -> None:
        super().__init__()
        self._is_replayable: Any = not members
        """Whether replaying `_changes` reproduces the iteration order of Python's own set."""
        self._changes: list[Any] = adopt([])
        """Each key that was added or removed, in order."""
        for member in members:
            self._add(member)

    def __iter__(self) -> Any:
        refuse_unless(
            self._is_replayable
            if type(self._is_replayable) is bool
            else self._is_replayable.read(),
            "the order of this set depends on the data, and on the sets that it was made from",
            "loop over `sorted(members)`",
        )
        result = Result(INT64, (rows.length(self._keys),))
        (order,) = call_on_host(
            "set_order", _order_in_a_set, (self._keys, self._changes), {}, [result], is_pure=True
        )
        members = collect("list", mapped(order, lambda position: item_at(self._keys, position)))
        return self._iterator(functools.partial(item_at, members), "Set")

    def _forget_order(self) -> None:
        self._assign("_is_replayable", False)

    def _remove_at(self, position: Any) -> None:
        append_to(self._changes, item_at(self._keys, position))
        self._swap_out(position)

    def _add_key(self, key: Any) -> None:
        append_to(self._changes, key)
        super()._add_key(key)

    def _add(self, key: Any) -> None:
        self._branch(key, lambda position: None, lambda: self._add_key(key))

    def _add_all(self, *iterables: Any) -> None:
        for iterable in iterables:
            if issubclass(python_type(iterable), set | frozenset | dict):
                self._forget_order()  # Python makes room for all of these at once
            convert_for(in_any_order(iterable), functools.partial(dispatch, self._add))

    def _select(self, others: Sequence[Any], wanted: bool) -> Any:
        """Return the members for which `(member in other) == wanted` for all of `others`."""
        chosen, tables = type(self)(), [*map(as_hashed, others)]
        chosen._forget_order()

        def visit(member: Any) -> None:
            tests = [lambda x=table: (x._find(member) >= 0) == wanted for table in tables]
            choose(convert_all(True, *tests), lambda: chosen._add(member), lambda: None)

        convert_for(self._members(), visit)
        return chosen

    def intersection(self, *others: Any) -> Any:
        return self._select(others, True)

    def difference(self, *others: Any) -> Any:
        return self._select(others, False)

    def union(self, *others: Any) -> Any:
        joined = self.copy()
        joined._add_all(*others)
        return joined

    def symmetric_difference(self, other: Any, /) -> Any:
        other = as_hashed(other)
        return self.difference(other).union(other.difference(self))

    def issubset(self, other: Any, /) -> Any:
        return self.difference(other).__len__() == 0

    def issuperset(self, other: Any, /) -> Any:
        return as_hashed(other).issubset(self)

    def isdisjoint(self, other: Any, /) -> Any:
        return self.intersection(other).__len__() == 0

    def copy(self) -> Any:
        made = super().copy()
        made._forget_order()
        return made

    __copy__ = copy

    def _members(self) -> Any:
        return adopt([*self._keys])

    def nest(self, packer: Packer) -> Nest:
        keys = (packer.list(self._keys),)
        if self.stands_for is set:
            return Collection("set", keys)
        return Opaque(frozenset, keys, "a `frozenset`")


@traced_class
class HashedSet(HashedFrozenSet):
    """A staged mutable set."""

    __slots__ = ()
    stands_for = set

    def add(self, key: Any, /) -> None:
        self._add(key)

    def update(self, *iterables: Any) -> None:
        self._add_all(*iterables)

    def discard(self, key: Any, /) -> None:
        self._branch(key, self._remove_at, lambda: None)

    def remove(self, key: Any, /) -> None:
        self._branch(key, self._remove_at, lambda: throw(KeyError(key)))

    def intersection_update(self, *others: Any) -> None:
        _copy_members(self, self.intersection(*others))

    def difference_update(self, *others: Any) -> None:
        _copy_members(self, self.difference(*others))

    def symmetric_difference_update(self, other: Any, /) -> None:
        _copy_members(self, self.symmetric_difference(other))

    def clear(self) -> None:
        _copy_members(self, HashedSet())


def _copy_members(target: HashedFrozenSet, source: HashedFrozenSet) -> None:
    for name in HashTable.__slots__:
        lists.replace(getattr(target, name), [*getattr(source, name)])
    target._forget_order()


def converted(members: HashedFrozenSet, is_frozen: bool) -> Any:
    """Convert a new staged set to a frozenset or the reverse, keeping its iteration order."""
    kind = HashedFrozenSet if is_frozen else HashedSet
    made = current_trace().new(object.__new__(kind))
    for name in own_attribute_names(members):
        setattr(made, name, getattr(members, name))
    return made


def in_any_order(iterable: Any) -> Any:
    """An iterable's items for a use that ignores their order, which spares a set's host op."""
    return iterable._members() if isinstance(iterable, HashedFrozenSet) else iterable


def as_hashed(members: Any) -> HashedFrozenSet:
    """Return a staged set as it is, or a staged set of the items of any other iterable."""
    if isinstance(members, HashedFrozenSet):
        return members
    made = HashedSet()
    made.update(members)
    return made


def _order_in_a_set(members: list[Any], changes: list[Any]) -> tuple[Any]:
    """Find Python's iteration order of a set by replaying its changes, on which that depends."""
    replayed: set[Any] = set()
    for key in changes:
        (replayed.remove if key in replayed else replayed.add)(key)
    positions = {member: position for position, member in enumerate(members)}
    # A NaN is found only by its identity, and Python orders it by its address.
    found = [positions.pop(member) for member in replayed if member in positions]
    return (np.array([*found, *positions.values()], np.int64),)


STAND_INS[set] = HashedSet
