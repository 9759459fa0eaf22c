"""The caller's lists of lists of numbers, each as one two-dimensional input.

The rows that the trace then sees are copies. An assignment to `table[i][j]` goes to the array,
whose numbers are stored in the caller's rows afterwards. The trace does without such an input if
the function makes any other change to the list or a row, hands a row out, or asks whether a row
is some other list.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection
from typing import Any, NoReturn

import numpy as np

from tostatic.kernels.index import Index
from tostatic.runtime.base import transfers
from tostatic.runtime.ir.program import Type
from tostatic.runtime.staging.values import Array, Rows

from . import records
from .abstract_values import AbstractList, Number
from .guards import Source, tuple_text
from .inputs import packed_numbers
from .strategy import Request, Retry
from .trace import Trace

_MOST_CONSTANTS = 1024
"""The most numbers in a table that stay constants until they vary. More are an input at once."""


def give_up() -> NoReturn:
    """Asks for the trace to start again, with the rows of each table captured one by one."""
    raise Retry(Request.SEPARATE_ROWS)


def take_table(trace: Trace, table: list[Any], source: Source) -> Rows | None:
    """Capture a list of equally long lists of like numbers, if it is large or has varied."""
    strategy, inputs, guards = trace.strategy, trace.inputs, trace.guards
    if trace.exporting or strategy.specialize or not strategy.packs_rows:
        return None
    kind = type(table[0][0]) if table and type(table[0]) is list and table[0] else None
    real = _packed_table(table, kind) if kind and strategy.packs_lists else None
    if real is None:
        return None
    varied = [inputs.history.varies((source.path, list, k), n) for k, n in enumerate(real.shape)]
    if real.size <= _MOST_CONSTANTS and not inputs.history.varies(
        (source.path, list), (real.shape, real.tobytes())
    ):
        return None
    pack = f"{guards.constant(_packed_table)}({source}, {guards.constant(kind)})"
    packed = guards.source(pack, source.path)
    guards.require(f"{packed} is not None", f"{source.shown} holds like lists of numbers")
    shape: list[Index] = []
    for axis, size in enumerate(real.shape):
        found = guards.source(f"{packed}.shape[{axis}]", f"len({source.path}{'[0]' * axis})")
        shape.append(inputs.integer(found, size) if varied[axis] else inputs.fix(found, size))
    variable = inputs.variable(Type(real.dtype, tuple(shape)), source.path)
    array = Array.new(inputs.add(variable, packed.local))
    array.storage.predate_trace(None)
    inputs.tables[array.storage] = (table, source)
    cell = Number(real.dtype, weak=kind in (bool, int, float))
    # With `repeats`, no row is written through a copy of the list, where the caller would miss it.
    return records.from_columns(AbstractList((), cell, shape[1]), [array], repeats=True)


def require_no_row(trace: Trace, value: Any) -> None:
    """Give up if `value` may be a copy of a row of such an input, or a run of those."""
    if isinstance(value, records.Records):
        is_copy = any(trace.inputs.is_in_table(column.array) for column in value.columns)
    else:
        is_copy = type(value) is list and id(value) in trace.frozen
    if is_copy and trace.inputs.tables:
        give_up()


def note_stored_row(trace: Trace, row: list[Any]) -> None:
    """Note that `row` is copied into another list's array, where a write would not reach it."""
    inputs = trace.inputs
    if inputs.tables and id(row) in trace.taken_rows:
        if trace.deferred.is_table(trace.taken_rows[id(row)][1]):
            inputs.has_stored_rows = True
    if inputs.has_stored_rows and inputs.has_written_tables:
        give_up()


def write_cells(trace: Trace, table: list[Any], updated: Rows) -> None:
    """Replace the contents of one of the caller's tables by `updated`, which has new numbers."""
    if trace.inputs.has_stored_rows or _type_of_cells(updated) != _type_of_cells(table[0]):
        give_up()
    trace.inputs.has_written_tables = True
    trace.write(trace.deferred.open_table(table, _store_cells), [updated])


def _type_of_cells(table: Rows) -> object:
    row = records.abstract_item(table)
    cell = row.tail if isinstance(row, AbstractList) else None
    return (cell.dtype, cell.weak) if isinstance(cell, Number) else cell


def cells_of(contents: list[Any]) -> Array:
    """The array behind the contents of a table that `write_cells` has changed."""
    if len(contents) != 1 or not isinstance(contents[0], records.Records):
        give_up()
    (column,) = contents[0].columns
    return Array.new(column.array.read())


def _store_cells(table: list[list[Any]], cells: Any) -> None:
    cells = transfers.to_host(cells)
    are_numpy_scalars = isinstance(table[0][0], np.generic)
    for row, numbers in zip(table, cells if are_numpy_scalars else cells.tolist(), strict=True):
        row[:] = numbers


def guard_separate_rows(trace: Trace, lists: Collection[tuple[Any, Source]]) -> None:
    """Guard that each row of the tables is one list by itself, and none of the other `lists`."""
    tables = [*trace.inputs.tables.values()]
    if not _are_separate([real for real, _ in tables], [real for real, _ in lists]):
        give_up()
    found = ", ".join(tuple_text(source for _, source in each) for each in (tables, lists))
    trace.guards.require(
        f"{trace.guards.constant(_are_separate)}({found})",
        f"no row of {tables[0][1].shown} is shared",
    )


def _are_separate(tables: Collection[list[Any]], others: Collection[list[Any]]) -> bool:
    rows = {*map(id, itertools.chain.from_iterable(tables))}
    return len(rows) == sum(map(len, tables)) and rows.isdisjoint(map(id, others))


def guard_rows(trace: Trace, written: Collection[tuple[Any, Source]]) -> None:
    """Guard that none of the lists which the function changes is a row of such an input."""
    for table, source in trace.inputs.tables.values() if written else ():
        if not {id(real) for real, _ in written}.isdisjoint(map(id, table)):
            give_up()
        identities = ", ".join(f"id({found})" for _, found in written)
        trace.guards.require(
            f"{{{identities}}}.isdisjoint(map(id, {source}))",
            f"no row of {source.shown} is a list that is changed",
        )


def _packed_table(table: list[Any], kind: Any) -> np.ndarray[Any, Any] | None:
    if {*map(type, table)} != {list} or len({*map(len, table)}) != 1:
        return None
    packed = packed_numbers([*itertools.chain.from_iterable(table)], kind)
    return None if packed is None else packed.reshape(len(table), len(table[0]))
