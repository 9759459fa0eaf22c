"""Splits a dtype of records or times into numeric columns, and joins real columns again."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from tostatic.kernels.arrays import address
from tostatic.kernels.ir import DType
from tostatic.runtime.base import transfers
from tostatic.runtime.base.errors import TranslationError
from tostatic.runtime.ir.program import INT64
from tostatic.translator.input_spec import is_supported


class Column(NamedTuple):
    """One field that has no fields of its own, or the whole of a dtype that has none."""

    path: tuple[str, ...]
    """The names that lead to it."""
    declared: DType
    stored: DType
    """The numeric dtype that holds it."""
    axes: tuple[int, ...] = ()
    """The sizes that follow the array's own: those of subarrays, and the length of opaque data."""
    offset: int = 0

    @property
    def is_opaque(self) -> bool:
        """Whether it only moves with its record and cannot be read, as with text."""
        return not (is_time(self.declared) or is_supported(self.declared))


def is_time(dtype: DType) -> bool:
    return dtype.kind in "mM" and dtype.isnative


def is_typed(dtype: DType) -> bool:
    """Whether the arrays of this dtype are facades: it holds records, dates or durations."""
    return bool(dtype.names) or is_time(dtype)


@functools.lru_cache(maxsize=256)
def columns_of(dtype: DType) -> tuple[Column, ...]:
    """The columns of a dtype in the order of its fields, with nested records flattened."""
    if dtype.hasobject or not dtype.itemsize:
        raise _unsupported(dtype, "holds Python objects, or nothing")
    if is_time(dtype) or is_supported(dtype):
        return (Column((), dtype, INT64 if is_time(dtype) else dtype),)
    if not dtype.names:
        unit = np.dtype(np.uint32 if dtype.kind == "U" and dtype.isnative else np.uint8)
        return (Column((), dtype, unit, (dtype.itemsize // unit.itemsize,)),)
    fields: Any = dtype.fields
    spans = sorted((field[1], field[1] + field[0].itemsize) for field in fields.values())
    if any(start < end for (_, end), (start, _) in itertools.pairwise(spans)):
        raise _unsupported(dtype, "has titles, or fields that overlap")
    return tuple(
        inner._replace(
            path=(name, *inner.path),
            axes=(*dtype[name].shape, *inner.axes),
            offset=fields[name][1] + inner.offset,
        )
        for name in dtype.names
        for inner in columns_of(dtype[name].base)
    )


def _unsupported(dtype: DType, reason: str) -> TranslationError:
    return TranslationError(
        f"the dtype {dtype} cannot be compiled, because it {reason}",
        "use one numeric array for each field",
    )


def view_of(array: Any, column: Column) -> Any:
    """The numeric view of one column of a real array."""
    for name in column.path:
        array = array[name]
    if column.is_opaque:
        array = array[..., None]
    return array if column.stored is column.declared else array.view(column.stored)


def joined(dtype: DType, parts: Sequence[Any]) -> np.ndarray[Any, Any]:
    """A new array of records, given the contents of each column."""
    columns = columns_of(dtype)
    array = np.zeros(_outer(np.shape(parts[0]), columns[0]), dtype)
    for column, part in zip(columns, parts, strict=True):
        view_of(array, column)[...] = transfers.to_host(part)
    return array


def enclosing(dtype: DType, first: Any) -> np.ndarray[Any, Any]:
    """The view of records whose first column is `first`, which is a view of such records."""
    column = columns_of(dtype)[0]
    if not first.size:
        return np.zeros(_outer(first.shape, column), dtype)
    interface = {
        "version": 3,
        "typestr": f"|V{dtype.itemsize}",
        "data": (address(first) - column.offset, not first.flags.writeable),
        "shape": _outer(first.shape, column),
        "strides": _outer(first.strides, column),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface, base=first)).view(dtype)


def _outer(sizes: tuple[int, ...], column: Column) -> tuple[int, ...]:
    return sizes[: len(sizes) - len(column.axes)]
