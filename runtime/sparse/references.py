"""References to sparse tables, and the checks that every lookup makes of its arguments."""

from __future__ import annotations

import math
import numbers
import operator
from typing import Any, NamedTuple

import numpy as np

from tostatic.kernels.ir import DType
from tostatic.runtime import functions
from tostatic.runtime.base import transfers
from tostatic.runtime.base.errors import TranslationError
from tostatic.runtime.ir.levels import levels_of
from tostatic.runtime.staging.context import active_context
from tostatic.runtime.staging.values import Array, Staged
from tostatic.runtime.tensor.lod_tensor import data_of

from . import ops
from .selected_rows import SelectedRows, require_id_dtype


class TableReference(NamedTuple):
    """A table's handle, which may be staged, with the width and the dtype of its rows."""

    handle: Any
    width: int
    dtype: DType

    @property
    def row(self) -> dict[str, Any]:
        """The settings that describe a row to a table op."""
        return {"width": self.width, "dtype": self.dtype.name}

    def gradient(self, like: Any = None) -> tuple[Any, Any]:
        """The distinct ids that have a gradient and its rows, on the device of `like` (int64)."""
        like = np.zeros(0, np.int64) if like is None else like
        ids, rows = ops.call(ops.read_gradient, self.handle, like, **self.row)
        return ids, rows

    def add_gradient(self, ids: Any, rows: Any) -> None:
        skipping = {"padding_idx": None, "is_test": False}
        ops.call(ops.add_gradient, self.handle, rows, ids, **self.row, **skipping)

    def clear_gradient(self) -> None:
        ops.call(ops.clear_gradient, self.handle)

    def descend(self, learning_rate: Any) -> None:
        is_staged = isinstance(learning_rate, Staged)
        rate = functions.as_array(learning_rate) if is_staged else np.asarray(learning_rate)
        ops.call(ops.descend, self.handle, rate.astype(np.float64))

    def rows(self, ids: Any) -> Any:
        """The rows of these ids. An id that has no row yet gets zeros."""
        settings = lookup_settings(0, 0, 0, None, False)
        return ops.call(ops.look_up, self.handle, ids, **self.row, **settings)[0]

    def store(self, ids: Any, rows: Any) -> None:
        ops.call(ops.assign, self.handle, ids, rows, **self.row)


def lookup_settings(low: Any, high: Any, seed: Any, padding: Any, is_test: Any) -> dict[str, Any]:
    """Validates the arguments of a lookup, and gives them as the settings of its op."""
    for name, bound in (("min", low), ("max", high)):
        if not isinstance(bound, numbers.Real | Staged) or not math.isfinite(float(bound)):
            raise ValueError(f"`{name}` is a finite number, not {bound!r}")
    if float(low) > float(high):
        raise ValueError(f"new rows are drawn from [min, max), but {low} is above {high}")
    return {
        "min": float(low),
        "max": float(high),
        "seed": int64(seed, "seed"),
        "padding_idx": None if padding is None else int64(padding, "padding_idx"),
        "is_test": bool(is_test),
    }


def int64(value: Any, name: str) -> int:
    """The argument `name` as a Python int, which must fit int64."""
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"`{name}` is an int, not {value!r}") from None
    if not -(2**63) <= number < 2**63:
        raise ValueError(f"`{name}` must fit int64, and {number} does not")
    return number


def reference_to(table: Any) -> TableReference:
    """The reference to a table parameter or a `SelectedRows`."""
    if hasattr(type(table), "_reference"):
        reference: TableReference = table._reference()
        return reference
    if not isinstance(table, SelectedRows):
        name = repr(table.name) if isinstance(table, Array) else f"a {type(table).__name__}"
        raise TypeError(
            f"{name} is no sparse table: make one with "
            "`create_parameter(..., type=VarType.SELECTED_ROWS)`"
        )
    context = active_context()
    if context is not None and not context.is_by_hand:
        raise TranslationError(
            "a SelectedRows that is made in compiled code cannot be looked up",
            "make it outside the function, and pass it in",
        )
    return TableReference(table._handle, table._table.width, table.dtype)


def id_vector(ids: Any, staged: bool) -> Any:
    """The ids as an int64 vector."""
    ids = data_of(ids)
    name = repr(ids.name) if hasattr(type(ids), "lod_level") else "the input"
    if staged:
        ids = functions.as_array(ids)
    elif not transfers.is_on_device(ids):
        ids = np.asarray(ids)
        ids = ids if ids.size else ids.astype(np.int64)
    require_id_dtype(ids.dtype, name)
    return ids.astype(np.int64, copy=False).reshape(-1)


def require_one_id_per_row(ids: Any) -> None:
    row = tuple(data_of(ids).shape[1:])
    if not all(size == 1 for size in row):
        raise ValueError(f"ragged ids have one id in each row, but these rows have the shape {row}")


def is_ragged(ids: Any) -> bool:
    """Whether `ids` is a variable with one column, and a row for each row of a ragged input."""
    ids = data_of(ids)
    if not isinstance(ids, Array) or ids.sizes[1:] != (1,):
        return False
    return bool(levels_of(ids.sizes[0], ids.context.builder.program.global_block()))
