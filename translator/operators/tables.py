"""Lists of lists of numbers, stored as one array so that loops can write `table[i][j]`.

That is correct only if no row has an alias. So a table comes from a comprehension that makes each
row afresh, and a write makes every row that was taken out earlier unreadable.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tostatic.kernels.index import Index
from tostatic.runtime import functions
from tostatic.runtime.base.errors import user_location
from tostatic.runtime.staging.values import Array, Rows, from_index, snapshot
from tostatic.translator.tracing import abstract_values, nested_inputs, records, rows
from tostatic.translator.tracing.merging import Merger
from tostatic.translator.tracing.trace import current_trace

from . import lists


def packing_rows(element: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a comprehension's `element` to pack each list that it gives into `Rows` if possible."""

    def packed_element(*bound: Any) -> Any:
        row = element(*bound)
        packed = lists.as_rows(row, scalars_only=True) if type(row) is list else None
        return row if packed is None else current_trace().new([packed])

    return packed_element


def adopt_rows(table: list[Any]) -> None:
    """Turn a list whose rows are new and unaliased into a table."""
    trace = current_trace()
    if not rows.has_rows(table) and not trace.strategy.tables:
        if any(type(row) is list and row for row in table):
            trace.possible_tables.add(id(table))
        return
    packed = lists.as_rows(table)
    row = packed and records.abstract_item(packed)
    is_over_input = trace.inputs.tables or trace.inputs.has_lists
    if is_over_input and isinstance(row, abstract_values.AbstractList) and row.head:
        # The comprehension rolled only because it runs over an input. Its rows are not runs yet.
        trace.possible_tables.add(id(table))
    if packed is not None and _abstract_cell(packed) is not None:
        arrays = [Array.new(snapshot(column.array.read())) for column in packed.columns]
        lists.replace(table, [records.from_columns(records.abstract_item(packed), arrays)])


def _abstract_cell(packed: Rows) -> abstract_values.AbstractValue | None:
    row = records.abstract_item(packed)
    if not isinstance(row, abstract_values.AbstractList) or row.head or row.tail is None:
        return None
    return row.tail if records.holds_only_scalars(row.tail) else None


def write_through(row: list[Any], position: Index, value: Any) -> bool:
    """Stage `row[position] = value` in the table that `row` came from; False if not possible."""
    trace = current_trace()
    _, table, packed, number = trace.taken_rows.get(id(row), (None, [], None, 0))
    old = _abstract_cell(packed) if packed and len(table) == 1 and table[0] is packed else None
    cell = old and abstract_values.abstract_row([old, Merger(trace).describe(value)])
    if not cell or not records.holds_only_scalars(cell) or trace.birth(row) < trace.path_start:
        return False
    length, packing = rows.length(row), records.Packing()
    position = lists.checked_position(position, length, "list assignment index out of range")
    abstract_row = abstract_values.AbstractList((), cell, length)
    arrays = [Array.new(column) for column in packing.columns([packed], abstract_row)]
    for array, part in zip(arrays, packing.cells(value, cell), strict=True):
        functions.set_item(array, (from_index(number), from_index(position)), part)
    for column in packed.columns:
        for storage in (column.array.storage, *column.array.storage.aliases):
            storage.clobber(user_location())
    updated = records.from_columns(abstract_row, arrays, packed.repeats)
    if trace.deferred.is_table(table):
        nested_inputs.write_cells(trace, table, updated)
    else:
        lists.replace(table, [updated])
    list.__setitem__(row, slice(None), updated.item(from_index(number)))
    trace.taken_rows[id(row)] = (row, table, updated, number)
    return True
