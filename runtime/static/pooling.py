"""`sequence_pool`, for real and staged values alike."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tostatic.kernels.arrays import is_dense
from tostatic.runtime import functions
from tostatic.runtime.base.transfers import is_on_device, moved
from tostatic.runtime.functions.checks import require_equal
from tostatic.runtime.ir.levels import levels_of
from tostatic.runtime.ops.elementwise import ELEMENTWISE
from tostatic.runtime.ops.segments import segment_reduce
from tostatic.runtime.sparse.fusion import summed_lookup
from tostatic.runtime.sparse.row_kernels import reduce_rows, spread_rows
from tostatic.runtime.staging.context import current_context
from tostatic.runtime.staging.gradient_mode import mode
from tostatic.runtime.staging.values import Array, Staged
from tostatic.runtime.tensor.lod_tensor import LoDTensor, data_of, require_matching
from tostatic.runtime.tensor.tape.recording import record
from tostatic.runtime.tensor.tensor import Tensor, apply

POOL_TYPES = ("sum", "average", "sqrt", "max", "first", "last")


def sequence_pool(x: Any, pool_type: str) -> Any:
    """One row for each innermost sequence of `x`, and zeros for an empty one.

    `pool_type` is "sum", "average", "sqrt" (the sum over the root of the length), "max", "first" or
    "last". `x` is a LoDTensor, or a variable with the rows of a ragged input. The result keeps the
    outer levels; for a LoDTensor of one level, it is an array or a Tensor, as the values are.
    """
    kind = pool_type.lower() if isinstance(pool_type, str) else None
    if kind not in POOL_TYPES:
        raise ValueError(f"`pool_type` is one of {', '.join(POOL_TYPES)}, not {pool_type!r}")
    if isinstance(x, LoDTensor):
        require_matching(x, "the input of `sequence_pool`")
        values, levels = x.values, x._offsets
    else:
        values, levels = x, _found_levels(data_of(x))
    if not levels:
        name = repr(x.name) if isinstance(data_of(x), Array) else f"this {type(x).__name__}"
        raise ValueError(
            f"`sequence_pool` needs sequences, but {name} has no offsets: start from "
            "`data(..., lod_level=1)` or from a LoDTensor, and keep its number of rows"
        )
    if not isinstance(values, Tensor):
        pooled = _pooled(values, levels[-1], kind)
    elif isinstance(values._data, Staged):
        pooled = apply(_pooled, values, levels[-1], kind)
    else:
        pooled = _recorded(values, levels[-1], kind)
    return LoDTensor._of(pooled, levels[:-1]) if isinstance(x, LoDTensor) and levels[1:] else pooled


def _found_levels(x: Any) -> tuple[Any, ...]:
    """The offsets of the ragged input that a staged array has the rows of, if there is one."""
    if not (isinstance(x, Array) and x.ndim):
        return ()
    levels = levels_of(x.sizes[0], x.context.builder.program.global_block())
    return tuple(map(Array.new, levels))


def _pooled(values: Any, offsets: Any, kind: str) -> Any:
    """Pools the rows of a staged or a real array, between each two neighbouring offsets."""
    if isinstance(values, Staged) or isinstance(offsets, Staged):
        values, offsets = functions.as_array(values), functions.as_array(offsets)
        message = "`sequence_pool` is given {} rows, but their offsets cover {}: keep the number"
        covered = functions.to_index(offsets[-1])
        require_equal(values.sizes[0], covered, ValueError, message, values.sizes[0], covered)
    if values.dtype.kind == "c" or (values.dtype.kind != "f" and kind in ("average", "sqrt")):
        raise TypeError(f"cannot pool {values.dtype} by {kind!r}: convert the values to floats")
    matrix, (starts, ends) = _as_matrix(values), _runs(offsets, kind)
    if kind == "max":
        pooled = _folded(matrix, starts, ends, "maximum")
        pooled = np.where((ends > starts)[:, None], pooled, values.dtype.type(0))
    else:
        is_whole = isinstance(matrix, Array) and kind not in ("first", "last")
        pooled = summed_lookup(matrix, offsets) if is_whole else None
        pooled = _folded(matrix, starts, ends, "add") if pooled is None else pooled
    pooled = _scaled(pooled, starts, ends, kind)
    return pooled if values.ndim == 2 else pooled.reshape(starts.shape[0], *values.shape[1:])


def _as_matrix(values: Any) -> Any:
    if values.ndim != 2:
        values = values.reshape(values.shape[0], math.prod(values.shape[1:]))
    return values if isinstance(values, Staged) or is_dense(values) else values.copy()


def _runs(offsets: Any, kind: str) -> tuple[Any, Any]:
    """The start and the end of the rows that are pooled, for each sequence."""
    starts, ends = offsets[:-1], offsets[1:]
    if kind == "first":
        return starts, np.minimum(starts + 1, ends)
    return (np.maximum(ends - 1, starts) if kind == "last" else starts), ends


def _scaled(rows: Any, starts: Any, ends: Any, kind: str) -> Any:
    if kind not in ("average", "sqrt"):
        return rows
    lengths = np.maximum(ends - starts, 1).astype(rows.dtype)[:, None]
    return rows / (lengths if kind == "average" else np.sqrt(lengths))


def _folded(matrix: Any, starts: Any, ends: Any, combine: str) -> Any:
    """Reduces the rows from each start to its end, as an op or else at once."""
    if not isinstance(matrix, Staged):
        return reduce_rows(matrix, starts, ends, combine)
    operands = (matrix.read(), starts.read(), ends.read())
    return Array.new(
        current_context().emit(segment_reduce, *operands, combine=ELEMENTWISE[combine])
    )


def _recorded(values: Tensor, offsets: Any, kind: str) -> Tensor:
    """Pools an eager Tensor, with a hand-written backward step that new lengths do not retrace."""
    pooled, shape = _pooled(values._data, offsets, kind), values.shape
    starts, ends = _runs(offsets, kind)
    chosen = None
    if kind == "max" and mode.recording and not values.stop_gradient:
        matrix = _as_matrix(values._data)
        row = moved(np.arange(shape[0]), is_on_device(matrix))[:, None]
        is_extreme = matrix == spread_rows(_as_matrix(pooled), starts, ends, shape[0])
        candidates = np.where(is_extreme | (matrix != matrix), row, shape[0])
        first = reduce_rows(candidates, starts, ends, "minimum")
        chosen = spread_rows(first, starts, ends, shape[0]) == row

    def backward(cotangent: Any) -> list[Any]:
        share = _scaled(_as_matrix(cotangent), starts, ends, kind)
        share = spread_rows(share, starts, ends, shape[0])
        return [(share if chosen is None else np.where(chosen, share, 0)).reshape(shape)]

    return record(pooled, [values], backward)
