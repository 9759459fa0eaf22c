"""A set whose members come from the data."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from tostatic.runtime.functions.checks import refuse_unless
from tostatic.runtime.ir.program import INT64
from tostatic.runtime.staging.host import Result, call_on_host
from tostatic.runtime.staging.packing import Maker, Packer
from tostatic.translator.tracing import rows
from tostatic.translator.tracing.branches import dispatch
from tostatic.translator.tracing.ownership import traced_class
from tostatic.translator.tracing.places import Attribute
from tostatic.translator.tracing.trace import current_trace

from .calls import convert_call
from .comprehensions import collect, mapped
from .conditions import choose, convert_all, convert_not
from .hash_tables import STAND_INS, HashTable, append_to, item_at, throw
from .loops import convert_for
from .protocols import adopt, python_type


@traced_class
class HashedSet(HashTable):
    __slots__ = ("_changes", "_is_replayable")
    stands_for = set

    def __init__(self, members: Iterable[Any] = ()) -> None:
        super().__init__()
        self._is_replayable: Any = not members
        """Whether Python's own set was made just by these changes."""
        self._changes: list[Any] = adopt([])
        """Each key that was added or removed, in order."""
        for member in members:
            self.add(member)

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
            "set_order", _order_in_a_set, (self._keys, self._changes), {}, [result]
        )
        members = collect("list", mapped(order, lambda position: item_at(self._keys, position)))
        return convert_call(iter)(members)

    def _forget_order(self) -> None:
        trace = current_trace()
        trace.write(Attribute(self, "_is_replayable", trace.birth(self)), False)

    def _remove_at(self, position: Any) -> None:
        append_to(self._changes, item_at(self._keys, position))
        super()._remove_at(position)

    def _add_key(self, key: Any) -> None:
        append_to(self._changes, key)
        super()._add_key(key)

    def _select(self, other: Any, wanted: bool) -> HashedSet:
        """The members for which `member in other` is as `wanted`."""
        chosen, other = HashedSet(), _as_hashed(other)
        chosen._forget_order()

        def visit(member: Any) -> None:
            choose((other._find(member) >= 0) == wanted, lambda: chosen.add(member), lambda: None)

        convert_for(self.members(), visit)
        return chosen

    def intersection(self, other: Any, /) -> HashedSet:
        return self._select(other, True)

    def difference(self, other: Any, /) -> HashedSet:
        return self._select(other, False)

    def union(self, *others: Any) -> Any:
        joined = self.copy()
        joined._forget_order()
        joined.update(*others)
        return joined

    def symmetric_difference(self, other: Any, /) -> Any:
        other = _as_hashed(other)
        return self.difference(other).union(other.difference(self))

    def issubset(self, other: Any, /) -> Any:
        return self.difference(other).__len__() == 0

    def issuperset(self, other: Any, /) -> Any:
        return _as_hashed(other).issubset(self)

    def isdisjoint(self, other: Any, /) -> Any:
        return self.intersection(other).__len__() == 0

    def _equals(self, other: HashedSet) -> Any:
        return convert_all(self.__len__() == other.__len__(), lambda: self.issubset(other))

    def __ior__(self, other: Any) -> Any:
        if not issubclass(python_type(other), set | frozenset):
            return NotImplemented
        self.update(other)
        return self

    def copy(self) -> Any:
        made = super().copy()
        made._forget_order()
        return made

    __copy__ = copy

    def members(self) -> Any:
        return adopt([*self._keys])

    def add(self, key: Any, /) -> None:
        self._branch(key, lambda position: None, lambda: self._add_key(key))

    def update(self, *iterables: Any) -> None:
        for iterable in iterables:
            if issubclass(python_type(iterable), set | frozenset | dict):
                self._forget_order()  # Python makes room for all of these at once
            convert_for(in_any_order(iterable), functools.partial(dispatch, self.add))

    def discard(self, key: Any, /) -> None:
        self._branch(key, self._remove_at, lambda: None)

    def remove(self, key: Any, /) -> None:
        self._branch(key, self._remove_at, lambda: throw(KeyError(key)))

    def maker(self, packer: Packer) -> Maker:
        keys = packer.list(self._keys)
        return lambda values: set(keys(values))


def in_any_order(iterable: Any) -> Any:
    return iterable.members() if type(iterable) is HashedSet else iterable


def _as_hashed(members: Any) -> HashedSet:
    if type(members) is HashedSet:
        return members
    made = HashedSet()
    made.update(members)
    return made


def _order_in_a_set(members: list[Any], changes: list[Any]) -> tuple[Any]:
    """Python's order depends on the set's history, so that is played again."""
    replayed: set[Any] = set()
    for key in changes:
        (replayed.remove if key in replayed else replayed.add)(key)
    positions = {member: position for position, member in enumerate(members)}
    # A NaN is found only by its identity, and Python orders it by its address.
    found = [positions.pop(member) for member in replayed if member in positions]
    return (np.array([*found, *positions.values()], np.int64),)


def _set_operator(method: Callable[..., Any], is_reflected: bool = False) -> Callable[..., Any]:
    def operate(self: HashedSet, other: Any) -> Any:
        if not issubclass(python_type(other), set | frozenset):
            return NotImplemented
        other = _as_hashed(other)
        return method(other, self) if is_reflected else method(self, other)

    return operate


for _name, _method in (
    ("and", HashedSet.intersection),
    ("or", HashedSet.union),
    ("sub", HashedSet.difference),
    ("xor", HashedSet.symmetric_difference),
):
    setattr(HashedSet, f"__{_name}__", _set_operator(_method))
    setattr(HashedSet, f"__r{_name}__", _set_operator(_method, is_reflected=True))
for _name, _test in (
    ("eq", HashedSet._equals),
    ("ne", lambda first, second: convert_not(first._equals(second))),
    ("le", HashedSet.issubset),
    ("ge", HashedSet.issuperset),
):
    setattr(HashedSet, f"__{_name}__", _set_operator(_test))

STAND_INS[set] = HashedSet
