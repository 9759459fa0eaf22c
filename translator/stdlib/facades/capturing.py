"""Takes the caller's records, times and bytes as inputs, through numeric views of their memory."""

from __future__ import annotations

from typing import Any

import numpy as np

from tostatic.runtime.ir.program import INT64, Type
from tostatic.runtime.staging.values import Array, Rows
from tostatic.translator.input_spec import check_against
from tostatic.translator.tracing.aspects import DTYPE
from tostatic.translator.tracing.facades import TIME_SCALARS
from tostatic.translator.tracing.guards import Source
from tostatic.translator.tracing.trace import Trace

from .buffers import BYTE, ByteArray, Bytes, GrowingByteArray, may_stage
from .columns import columns_of, is_typed, view_of
from .typed_arrays import typed

_LONGEST_CONSTANT = 16
"""Bytes up to this length are likely to be a label, and stay a constant until they vary."""


def capture_typed(trace: Trace, value: Any, source: Source, constant: bool) -> Any:
    """Capture the caller's records, dates or durations, with one input for each column."""
    is_array = type(value) in (np.ndarray, np.memmap, np.recarray, np.void, np.record)
    if not (is_array or type(value) in TIME_SCALARS) or not is_typed(value.dtype):
        return NotImplemented
    guards, dtype = trace.guards, value.dtype
    columns = columns_of(dtype)
    guards.require_same(
        f"{source}.dtype == {guards.constant(dtype)} "
        f"and {source}.dtype.type is {guards.constant(dtype.type)}",
        source,
        DTYPE,
        value,
    )
    if not is_array:
        ticks = guards.source(f"{source}.view('i8')", source.path)
        if not may_stage():
            trace.inputs.fix(ticks, value.view("i8"))
            return value
        return typed(dtype, [trace.inputs.number(value.view("i8"), ticks, constant)])
    if (spec := trace.captures.specs.get(source.path)) is not None:
        check_against(spec, value, source.path)
    array, whole = np.asarray(value), guards.source(f"{guards.constant(np.asarray)}({source})", "")
    parts = []
    for column in columns:
        path = source.path + "".join(f"[{name!r}]" for name in column.path)
        # Under the argument's own name, `jit.save` would take it for an array of numbers.
        path += "" if column.path else ".view('i8')"
        view = guards.source(
            f"{guards.constant(view_of)}({whole}, {guards.constant(column)})", path
        )
        parts.append(trace.inputs.array(view_of(array, column), view, None))
    return typed(dtype, parts, isinstance(value, np.void), type(value) is np.recarray)


def capture_bytes(trace: Trace, value: Any, source: Source, constant: bool) -> Any:
    """Capture the caller's `bytes` or `bytearray` as an input of uint8."""
    path = f"frombuffer({source.path})"
    if type(value) is bytes:
        history, is_long = trace.inputs.history, len(value) > _LONGEST_CONSTANT
        history.varies((path, 1, 0), len(value))
        if not ((is_long or history.varies(source.path, value)) and may_stage()):
            return NotImplemented
    elif type(value) is not bytearray:
        return NotImplemented
    elif source.path in trace.strategy.resized:
        return _resizable(trace, value, source)
    constant_of = trace.guards.constant
    view = trace.guards.source(f"{constant_of(np.frombuffer)}({source}, {constant_of(BYTE)})", path)
    # The trace may outlive the call, and a view from `frombuffer` would forbid resizing till then.
    items = trace.inputs.array(np.ndarray(len(value), BYTE, value), view, None)
    if type(value) is bytes:
        return Bytes(BYTE, [items])
    taken = ByteArray(BYTE, [items])
    taken.site = None if trace.exporting else source.path
    return taken


def _resizable(trace: Trace, value: bytearray, source: Source) -> GrowingByteArray:
    """Take a copy of the caller's bytearray as a list, which is stored in it after each run."""
    guards, inputs = trace.guards, trace.inputs
    copy = guards.source(f"{guards.constant(np.array)}({source}, 'i8')", source.path)
    size = inputs.integer(guards.source(f"len({source})", f"len({source.path})"), len(value))
    variable = inputs.add(inputs.variable(Type(INT64, (size,)), source.path), copy.local)
    array = Array.new(variable)
    array.storage.predate_trace(None)
    trace.has_rows = True
    items = [Rows(array, "python")]
    trace.deferred.add_list(items, source, _replace_contents, list, source.path)
    return GrowingByteArray(BYTE, [items])


def _replace_contents(target: bytearray, items: list[int]) -> None:
    target[:] = items
