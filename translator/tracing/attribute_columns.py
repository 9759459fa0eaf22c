"""The numbers in a captured list of like objects, as one input for each attribute.

A column is a traced list with an item for each object, so a rolled loop can read and write it at a
run-time position. Once an attribute has a column, every access to it on those objects goes there.
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from . import places
from .guards import Source
from .inputs import packed_numbers
from .objects import is_plain_object

if TYPE_CHECKING:
    from .trace import Trace


@dataclass(eq=False)
class ObjectTable:
    """The distinct objects of one class in one of the caller's lists, and their columns so far."""

    objects: tuple[Any, ...]
    source: Source
    columns: dict[str, list[Any] | None] = field(default_factory=dict)

    def first_is_number(self, name: str) -> bool:
        return isinstance(places.own_attribute(self.objects[0], name), int | float | np.number)

    def first_is_float(self, name: str) -> bool:
        return isinstance(places.own_attribute(self.objects[0], name), float | np.floating)


class AttributeColumns:
    """The tables of one trace, by their objects."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._rows: dict[int, tuple[ObjectTable, int]] = {}
        self._classes: dict[Source, type] = {}

    def note_list(self, items: Sequence[Any], source: Source) -> None:
        """Make a table of a captured list's items, if they are objects that none has yet."""
        if len(items) < 2 or isinstance(items[0], places.MUTABLE_CONTAINERS):
            return
        if not is_plain_object(items[0]) or len({*map(type, items)}) > 1:
            return
        if len({*map(id, items)}) == len(items) and self._rows.keys().isdisjoint(map(id, items)):
            table = ObjectTable((*items,), source)
            self._rows.update((id(item), (table, row)) for row, item in enumerate(items))

    def row_of(self, owner: Any) -> tuple[ObjectTable, int] | None:
        return self._rows.get(id(owner))

    def cell(self, owner: Any, name: str) -> tuple[list[Any], int] | None:
        """The column that holds an object's attribute, and the object's position in it."""
        if not self._trace.strategy.columns or id(owner) not in self._rows:
            return None
        table, row = self._rows[id(owner)]
        if name not in table.columns:
            table.columns[name] = self._capture(table, name)
        column = table.columns[name]
        return None if column is None else (column, row)

    def _capture(self, table: ObjectTable, name: str) -> list[Any] | None:
        """Make an attribute's column an input. None if its values are not numbers of one type."""
        trace, constant = self._trace, self._trace.guards.constant
        # Python often needs the value of an int, so one has a column only on request.
        if not (table.first_is_float(name) or name in (trace.strategy.columns or ())):
            return None
        values = _values(name, table.objects)
        kind = type(values[0])
        real = packed_numbers(values, kind)
        if real is None or any(trace.overlays.has(each, name) for each in table.objects):
            return None
        path = f"the {name} of each of {table.source.path}"
        # The function may change the list too, before the attributes are stored.
        objects = trace.guards.source(f"(*{table.source},)", table.source.path)
        load = functools.partial(_values, name)
        pack = f"{constant(packed_numbers)}({constant(load)}({objects}), {constant(kind)})"
        source = trace.guards.source(pack, path)
        trace.guards.require(f"{source} is not None", f"{path} has type {kind.__name__}")
        column = [trace.inputs.run_of_numbers(real, source, len(values), kind)]
        trace.deferred.add_list(column, objects, functools.partial(_store, name), load, path)
        trace.captures.scanned[source] = None
        self._classes[objects] = type(table.objects[0])
        return column

    def classes_among(self, owners: Collection[Source]) -> set[type]:
        """The classes of the objects whose columns belong to these sources."""
        return {kind for source, kind in self._classes.items() if source in owners}


def _values(name: str, objects: Sequence[Any]) -> list[Any]:
    return [places.own_attribute(each, name) for each in objects]


def _store(name: str, objects: Sequence[Any], values: Sequence[Any]) -> None:
    for each, value in zip(objects, values, strict=True):
        places.set_own_attribute(each, name, value)
