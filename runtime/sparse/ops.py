"""The host ops on sparse tables. Each takes the table's handle first.

A table can grow in the middle of a run, so its rows are never an input of the Program: ops pull
the rows of a batch out of it, and push gradients and updates back.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tostatic.kernels.index import Index
from tostatic.runtime import functions
from tostatic.runtime.base import transfers
from tostatic.runtime.ir.named_functions import GradientOp, HostOp
from tostatic.runtime.ir.program import FLOAT64, INT64, Type
from tostatic.runtime.ops.table import require
from tostatic.runtime.staging.context import current_context
from tostatic.runtime.staging.values import Array, Staged

from .initializer import Uniform
from .selected_rows import table_of
from .table import Shares, Table, keep_alive

_HANDLE = Type(FLOAT64)


def call(op: HostOp, *arguments: Any, **settings: Any) -> Sequence[Any]:
    """Appends the op if an argument is staged, or else runs it now. Gives its array results."""
    function = op.function(settings)
    if not any(isinstance(argument, Staged) for argument in arguments):
        dense = (x if x.flags.c_contiguous else x.copy() for x in arguments)
        return list(function.run(*dense)[op.counts :])
    context = current_context()
    inputs = [functions.as_array(argument).read() for argument in arguments]
    sizes = [context.builder.size()] if op.counts else []
    types = op.result_types(
        [variable.type for variable in inputs], sizes[0] if sizes else 0, function.settings
    )
    results = [context.builder.variable(type) for type in types[op.counts :]]
    context.host(function, inputs, [*sizes, *results])
    return [Array.new(result) for result in results]


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and math.isfinite(value)


def _is_id(value: Any) -> bool:
    return type(value) is int and -(2**63) <= value < 2**63


def _is_flag(value: Any) -> bool:
    return type(value) is bool


_ROW: dict[str, Any] = {
    "width": lambda value: _is_id(value) and value > 0,
    "dtype": lambda value: value in ("float16", "float32", "float64"),
}
_SKIPPING = {"padding_idx": lambda value: value is None or _is_id(value), "is_test": _is_flag}
_LOOKUP = {**_ROW, "min": _is_number, "max": _is_number, "seed": _is_id, **_SKIPPING}


def _rows_of(count: Index, width: int, dtype: str, **others: Any) -> Type:
    return Type(np.dtype(dtype), (count, width))


def _length(vector: Type) -> Index:
    require(vector.dtype == INT64 and len(vector.shape) == 1, "ids and offsets are int64 vectors")
    return vector.shape[0]


def _typed(inputs: Sequence[Type], rows: Sequence[Type] = (), **settings: Any) -> list[Type]:
    """Infers a row for each id of `(handle, ids)`, or each sequence of `(handle, ids, offsets)`."""
    require(len(inputs) in (2, 3) and inputs[0] == _HANDLE, "it takes a table's handle and ids")
    counts = [_length(vector) for vector in inputs[1:]]
    result = _rows_of(counts[0] if len(counts) == 1 else counts[1] - 1, **settings)
    for given in rows:
        fits = (given.dtype, given.shape[1:]) == (result.dtype, result.shape[1:])
        require(fits, f"rows of {given} do not fit those of the table, {result}")
    return [result]


def _table(handle: Any, width: int, dtype: str, **others: Any) -> Table:
    """The table with this handle, checked to have the rows that the op was built for."""
    table = Table.of(handle)
    if table.width != width or table.dtype != dtype:
        raise ValueError(
            f"the op is for rows of {dtype}[{width}], not {table.dtype}[{table.width}]"
        )
    return table


def _require_rows(values: Any, count: int) -> None:
    if len(values) != count:
        raise ValueError(f"a sparse table is given {len(values)} rows of values, not {count}")


def _create(ids: Any, values: Any, capacity: int, **row: Any) -> list[Any]:
    _require_rows(values, len(ids))
    if len(ids):
        table = table_of(transfers.to_host(ids), values)
    else:
        table = Table(values.shape[1], values.dtype, min(capacity, _LARGEST_FIRST_CAPACITY))
    table.height = capacity
    keep_alive(table)
    return [table.handle[()]]


_LARGEST_FIRST_CAPACITY = 2**12
"""The cap on a new table's capacity, so that memory follows the rows stored, not those declared."""

create = HostOp(
    "create_sparse_table",
    {**_ROW, "capacity": lambda value: _is_id(value) and value >= 0},
    lambda ids, values, **settings: _typed([_HANDLE, ids], [values], **settings) and [_HANDLE],
    _create,
)
"""`(ids, values)` gives the handle of a new table with these rows."""


def _look_up(handle: Any, ids: Any, *offsets: Any, **settings: Any) -> list[Any]:
    table, padding = _table(handle, **settings), settings["padding_idx"]
    table.move(transfers.is_on_device(ids))
    ids = transfers.to_host(ids)
    drawn = Uniform(settings["min"], settings["max"], settings["seed"])
    new_rows = None if settings["is_test"] else drawn
    if offsets:
        return [table.pool(ids, transfers.to_host(*offsets), new_rows, padding)]
    return [table.look_up(ids, new_rows, padding)]


def _pass_gradient(grad: Any, handle: Any, *positions: Any, **settings: Any) -> GradientOp:
    """The op that follows a lookup in the backward pass, and sends `grad` to the table."""
    kept = {name: settings[name] for name in add_gradient.settings}
    return add_gradient.function(kept), [handle, grad, *positions]


look_up = HostOp(
    "lookup_sparse_table",
    _LOOKUP,
    lambda handle, ids, **settings: _typed([handle, ids], **settings),
    _look_up,
    _pass_gradient,
)
"""`(handle, ids)` gives a row for each id."""

look_up_and_sum = HostOp(
    "lookup_sparse_table_sum",
    _LOOKUP,
    lambda handle, ids, offsets, **settings: _typed([handle, ids, offsets], **settings),
    _look_up,
    _pass_gradient,
)
"""`(handle, ids, offsets)` gives the sum of the rows of each sequence of ids."""

collect_gradient = HostOp(
    "collect_sparse_gradient",
    {**_ROW, **_SKIPPING},
    lambda handle, ids, rows, **settings: _typed([handle, ids], [rows], **settings) and [rows],
    lambda handle, ids, rows, **settings: [rows.copy()],
    lambda grad, handle, ids, rows, **settings: _pass_gradient(grad, handle, ids, **settings),
)
"""`(handle, ids, rows)` gives `rows` of a dense matrix, and the table gets their gradient."""


def _add_gradient(handle: Any, grad: Any, ids: Any, *offsets: Any, **settings: Any) -> list[Any]:
    """Adds rows to a table's gradient, skipping padding and, with `is_test`, unknown ids."""
    table, ids = _table(handle, **settings), transfers.to_host(ids)
    if offsets:
        lengths = np.diff(transfers.to_host(*offsets))
        _require_rows(grad, len(lengths))
        sources = np.repeat(np.arange(len(lengths)), lengths)
        _require_rows(sources, len(ids))
    else:
        _require_rows(grad, len(ids))
        sources = np.arange(len(ids))
    if settings["is_test"]:
        with table.lock:
            kept = table.slots(ids, None, settings["padding_idx"]) != 0
        ids, sources = ids[kept], sources[kept]
    elif settings["padding_idx"] is not None:
        kept = ids != settings["padding_idx"]
        ids, sources = ids[kept], sources[kept]
    table.add_gradient(Shares(ids, grad, sources))
    return []


add_gradient = HostOp(
    "add_sparse_gradient",
    {**_ROW, **_SKIPPING},
    lambda handle, grad, *positions, **row: _typed([handle, *positions], [grad], **row)[:0],
    _add_gradient,
)
"""`(handle, grad, ids)` or `(handle, grad, ids, offsets)` adds to the table's gradient."""


def _infer_gradient(count: Index, handle: Type, like: Type, **row: Any) -> list[Type]:
    _length(like)
    ids = Type(INT64, (count,))
    return [ids, *_typed([handle, ids], **row)]


def _read_gradient(handle: Any, like: Any, **row: Any) -> list[Any]:
    table = _table(handle, **row)
    gradient = Table(table.width, table.dtype) if table.gradient is None else table.gradient
    found = (
        transfers.moved(x, transfers.is_on_device(like))
        for x in (gradient.index.ids, gradient.values())
    )
    return [np.int64(len(gradient)), *found]


read_gradient = HostOp("sparse_gradient", _ROW, _infer_gradient, _read_gradient, counts=True)
"""`(handle, like)` gives the distinct ids of the gradient and their rows, on `like`'s device."""


def _clear_gradient(handle: Any) -> list[Any]:
    Table.of(handle).set_gradient(None)
    return []


def _infer_scalars(*inputs: Type, count: int) -> list[Type]:
    require(inputs == (_HANDLE,) * count, "it takes float64 scalars, a table's handle first")
    return []


clear_gradient = HostOp(
    "clear_sparse_gradient", {}, lambda *inputs: _infer_scalars(*inputs, count=1), _clear_gradient
)


def _descend(handle: Any, learning_rate: Any) -> list[Any]:
    Table.of(handle).descend(float(learning_rate))
    return []


descend = HostOp("sparse_sgd", {}, lambda *inputs: _infer_scalars(*inputs, count=2), _descend)
"""`(handle, learning_rate)` subtracts that multiple of the table's gradient from its rows."""


def _assign(handle: Any, ids: Any, values: Any, **row: Any) -> list[Any]:
    _require_rows(values, len(ids))
    _table(handle, **row).put(transfers.to_host(ids), values)
    return []


assign = HostOp(
    "assign_sparse_rows",
    _ROW,
    lambda handle, ids, values, **row: _typed([handle, ids], [values], **row)[:0],
    _assign,
)
"""`(handle, ids, values)` replaces the rows of distinct ids."""
