"""Reductions and scans that skip NaN."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tostatic.runtime.functions import checks, moments, ufuncs
from tostatic.runtime.functions.registry import NoLowering, implements

from .operands import operand


def _has_nan(array: Any) -> bool:
    """Whether the array's dtype can hold a NaN."""
    return bool(array.dtype.kind in "fc")


def _instead_of_nan(array: Any, filling: float) -> Any:
    return np.where(np.isnan(array), filling, array) if _has_nan(array) else array


def _with_identity(plain: Callable[..., Any], identity: int) -> Callable[..., Any]:
    def skipping(a: Any, *args: Any, **options: Any) -> Any:
        return plain(_instead_of_nan(operand(a), identity), *args, **options)

    return skipping


implements(np.nansum)(_with_identity(np.sum, 0))
implements(np.nanprod)(_with_identity(np.prod, 1))
implements(np.nancumsum)(_with_identity(np.cumsum, 0))
implements(np.nancumprod)(_with_identity(np.cumprod, 1))


def _extreme(plain: Callable[..., Any], worst: float) -> Callable[..., Any]:
    """Make the lowering of `nanmax` or `nanmin`, in which `worst` stands in for each NaN."""

    def skipping(a: Any, axis: Any = None, out: Any = None, keepdims: Any = False) -> Any:
        array = operand(a)
        if array.dtype.kind == "c":
            raise NoLowering
        best = plain(_instead_of_nan(array, worst), axis, keepdims=keepdims)
        if _has_nan(array):
            best = np.where(np.all(np.isnan(array), axis, keepdims=keepdims), np.nan, best)
        return ufuncs.deliver(best if best.ndim else best[()], out, "unsafe")

    return skipping


implements(np.nanmax)(_extreme(np.max, -np.inf))
implements(np.nanmin)(_extreme(np.min, np.inf))


def _position(plain: Callable[..., Any], worst: float) -> Callable[..., Any]:
    def skipping(a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = False) -> Any:
        array = operand(a)
        if _has_nan(array):
            has_number = np.any(~np.isnan(array), axis) | (array.size == 0)
            checks.require(np.all(has_number), ValueError, "All-NaN slice encountered")
        return plain(_instead_of_nan(array, worst), axis, out, keepdims=keepdims)

    return skipping


implements(np.nanargmax)(_position(np.argmax, -np.inf))
implements(np.nanargmin)(_position(np.argmin, np.inf))


def _per_item(total: Any, count: Any) -> Any:
    return (total / count).astype(total.dtype)


def _require_inexact(dtype: Any, out: Any) -> None:
    if any(np.dtype(x).kind not in "fc" for x in (dtype, None if out is None else out.dtype)):
        raise TypeError("If a is inexact, then dtype and out must be inexact")


@implements(np.nanmean)
def nanmean(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: Any = False
) -> Any:
    array = operand(a)
    if not _has_nan(array):
        return np.mean(array, axis, dtype, out, keepdims=keepdims)
    _require_inexact(dtype, out)
    total = np.sum(_instead_of_nan(array, 0), axis, dtype, keepdims=keepdims)
    return ufuncs.deliver(_per_item(total, np.sum(~np.isnan(array), axis, keepdims=keepdims)), out)


@implements(np.nanvar)
def nanvar(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: Any = False,
) -> Any:
    array = operand(a)
    if not _has_nan(array):
        return np.var(array, axis, dtype, out, ddof, keepdims=keepdims)
    _require_inexact(dtype, out)
    deviations = operand(array - nanmean(array, axis, dtype, keepdims=True), array.dtype)
    deviations = np.where(np.isnan(array), 0, deviations)  # squaring a NaN would make gradients NaN
    total = np.sum((deviations * np.conjugate(deviations)).real, axis, dtype, keepdims=keepdims)
    freedom = np.sum(~np.isnan(array), axis, keepdims=keepdims) - ddof
    variance = np.where(freedom > 0, _per_item(total, freedom), np.nan)
    return ufuncs.deliver(variance if variance.ndim else variance[()], out)


implements(np.nanstd)(moments.root_of(nanvar))
