"""A `Counter` of values that come from the data."""

from __future__ import annotations

import collections
from collections.abc import Mapping
from typing import Any

from tostatic.runtime.base.nests import Collection, Nest
from tostatic.runtime.staging.packing import Packer
from tostatic.translator.operators import classes, hash_dicts, hash_tables
from tostatic.translator.operators.arithmetic import binary
from tostatic.translator.operators.callee_table import handles
from tostatic.translator.operators.calls import convert_call
from tostatic.translator.operators.loops import convert_for
from tostatic.translator.operators.members import Attributes
from tostatic.translator.operators.protocols import python_type
from tostatic.translator.operators.subscripts import Items
from tostatic.translator.tracing.user_code import traced_class

from .reductions import sorted_list, total


@traced_class
class HashedCounter(hash_dicts.HashedDict):
    """A staged `collections.Counter`."""

    __slots__ = ()
    stands_for = collections.Counter

    def __getitem__(self, key: Any) -> Any:
        return self.get(key, 0)

    def __delitem__(self, key: Any) -> None:
        self.pop(key, 0)

    def update(self, iterable: Any = None, /, **counts: Any) -> None:
        if issubclass(python_type(iterable), Mapping):
            convert_for(iterable, lambda key: _count(self, key, Items(iterable)[key]))
        elif iterable is not None:
            _count_elements(self, iterable)
        if counts:
            self.update(counts)

    def total(self) -> Any:
        return total(self.values())

    def most_common(self, n: Any = None) -> Any:
        ordered = sorted_list(self.items(), key=lambda pair: pair[1], reverse=True)
        return ordered if n is None else Items(ordered)[: n * (n > 0)]

    def nest(self, packer: Packer) -> Nest:
        return Collection("counter", super().nest(packer).parts)


# Counter's operators are plain Python over its items, and are traced as they are.
for _name in """add sub or and iadd isub ior iand pos neg eq ne lt le gt ge""".split():
    setattr(HashedCounter, f"__{_name}__", vars(collections.Counter)[f"__{_name}__"])
for _name in ("_keep_positive", "subtract"):
    setattr(HashedCounter, _name, vars(collections.Counter)[_name])

hash_tables.STAND_INS[collections.Counter] = HashedCounter


@handles(collections.Counter)
def _counter(iterable: Any = None, /, **counts: Any) -> Any:
    counter = hash_tables.track(classes.instantiate(collections.Counter))
    for source in (iterable, counts or None):
        if source is not None:
            convert_call(Attributes(counter)["update"])(source)
    return counter


def _count(counts: Any, key: Any, amount: Any) -> None:
    hash_tables.note_key(counts, key)
    Items(counts)[key] = binary("add", convert_call(Attributes(counts)["get"])(key, 0), amount)


@handles(vars(collections)["_count_elements"])
def _count_elements(counts: Any, iterable: Any, /) -> None:
    convert_for(iterable, lambda item: _count(counts, item, 1))
