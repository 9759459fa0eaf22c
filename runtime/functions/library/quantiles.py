"""Medians and quantiles, read off sorted rows."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tostatic.kernels.index import maximum, minimum
from tostatic.runtime.functions import checks, conversion, ufuncs
from tostatic.runtime.functions.casting import quietly
from tostatic.runtime.functions.registry import NoLowering, implements

from .operands import (
    flag,
    gathered,
    is_python_number,
    make,
    merged_last,
    miniature,
    numbers,
    operand,
    part,
    reshaped,
    with_unit_axes,
)

_ROUNDINGS = {"lower": np.floor, "higher": np.ceil, "nearest": np.rint}


@implements(np.median)
def median(
    a: Any, axis: Any = None, out: Any = None, overwrite_input: Any = False, keepdims: Any = False
) -> Any:
    array = operand(a)
    if array.dtype.kind == "c":
        raise NoLowering
    axes = conversion.to_axes(axis, array.ndim)
    rows = merged_last(array, axes)
    count = rows.sizes[-1]
    start, width = maximum(count - 1, 0) // 2, minimum(count, 2 - count % 2)
    middle = np.mean(part(operand(np.sort(rows)), rows.ndim - 1, start, width), -1)
    if array.dtype.kind == "f":
        middle = np.where(np.any(np.isnan(rows), -1), np.nan, middle)
        middle = middle if middle.ndim else middle[()]
    if flag(keepdims, "`keepdims`"):
        middle = with_unit_axes(middle, array.sizes, axes)
    return ufuncs.deliver(middle, out, "unsafe")


def _without_nan(rows: Any) -> tuple[Any, Any]:
    """Sort each row, append a NaN so that none is empty, and count its non-NaN items."""
    ending = make(np.full, (*rows.shape[:-1], 1), np.nan, rows.dtype)
    return np.concatenate([np.sort(rows), ending], -1), np.sum(~np.isnan(rows), -1)


def _item_of_each_row(ordered: Any, places: Any) -> Any:
    """Take the item at `places` from each row. Leading axes of `places` select several."""
    rows = make(np.indices, ordered.shape[:-1], sparse=True)
    return gathered(ordered, *np.broadcast_arrays(*rows, operand(places, np.int64)))


@implements(np.nanmedian)
def nanmedian(
    a: Any, axis: Any = None, out: Any = None, overwrite_input: Any = False, keepdims: Any = False
) -> Any:
    array = operand(a)
    if array.dtype.kind != "f":
        return median(array, axis, out, overwrite_input, keepdims)
    axes = conversion.to_axes(axis, array.ndim)
    ordered, count = _without_nan(merged_last(array, axes))
    low, high = (_item_of_each_row(ordered, k // 2) for k in (np.maximum(count - 1, 0), count))
    middle = np.where(count % 2 == 1, low, np.mean(np.stack([low, high]), 0))
    if flag(keepdims, "`keepdims`"):
        middle = with_unit_axes(middle, array.sizes, axes)
    return ufuncs.deliver(middle if middle.ndim else middle[()], out, "unsafe")


def _interpolated(ordered: Any, count: Any, shares: Any, method: str, dtype: Any) -> Any:
    """Return the quantiles at `shares` of the first `count` items of each sorted row."""
    last = np.maximum(count - 1, 0)
    place = last * shares
    if method in _ROUNDINGS:
        return _item_of_each_row(ordered, _ROUNDINGS[method](place))
    if method == "midpoint":
        place = 0.5 * (np.floor(place) + np.ceil(place))
    below = np.floor(place)
    low, high = (_item_of_each_row(ordered, k) for k in (below, np.minimum(below + 1, last)))
    step, share = high - low, operand(place - below, dtype)
    return np.where(share >= 0.5, high - step * (1 - share), low + step * share)


def _define_quantile(function: Callable[..., Any], whole: int, skips_nan: bool) -> None:
    """Register a quantile function whose `q` runs from 0 to `whole`."""

    @implements(function)
    def quantile(
        a: Any,
        q: Any,
        axis: Any = None,
        out: Any = None,
        overwrite_input: Any = False,
        method: Any = "linear",
        keepdims: Any = False,
    ) -> Any:
        array, shares = operand(a), operand(operand(q) / whole if whole != 1 else q)
        is_known = method in ("linear", "midpoint", *_ROUNDINGS)
        if not is_known or array.dtype.kind in "bc" or 0 in array.sizes:
            raise NoLowering
        if shares.dtype != np.float64 or shares.ndim > 1 or out is not None:
            raise NoLowering
        with quietly():  # NumPy's releases differ on the dtype
            sample = miniature(q if is_python_number(q) else operand(q))
            dtype = function(np.ones(2, array.dtype), sample * 0, method=method).dtype
        complaint = f"{'Quantiles' if whole == 1 else 'Percentiles'} must be in the range [0, {{}}]"
        checks.require(np.all((shares >= 0) & (shares <= 1)), ValueError, complaint, whole)
        axes = conversion.to_axes(axis, array.ndim)
        rows, has_nan = merged_last(array, axes), array.dtype.kind == "f"
        if not skips_nan:
            checks.require_at_least(rows.sizes[-1], 1, IndexError, "index -1 is out of bounds")
        elif shares.ndim or not has_nan or dtype != array.dtype:
            cause = f"`np.{function.__name__}` of an empty array has another shape or dtype"
            checks.refuse_unless(array.size > 0, cause, "handle it in a branch of its own")
        if skips_nan and has_nan:
            ordered, count = _without_nan(rows)
        else:
            ordered, count = np.sort(rows), operand(rows.shape[-1])
        spread = reshaped(shares, (*shares.sizes, *(1,) * (rows.ndim - 1)))
        values = _interpolated(ordered, count, spread, method, dtype)
        if has_nan and not skips_nan:
            values = np.where(np.isnan(ordered[..., -1]), np.nan, values)
        if flag(keepdims, "`keepdims`"):
            kept = (1 if each in axes else size for each, size in enumerate(array.sizes))
            values = values.reshape(numbers((*shares.sizes, *kept)))
        values = values.astype(dtype, "C")
        return values if values.ndim else values[()]


_define_quantile(np.quantile, 1, skips_nan=False)
_define_quantile(np.percentile, 100, skips_nan=False)
_define_quantile(np.nanquantile, 1, skips_nan=True)
_define_quantile(np.nanpercentile, 100, skips_nan=True)
