"""Means, variances and standard deviations."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from tostatic.kernels.index import product
from tostatic.runtime.ir.program import FLOAT32, FLOAT64, INT64
from tostatic.runtime.staging.values import Array, Scalar, from_index

from .conversion import as_array, constant, scalar_if_0d, to_axes
from .layout import broadcast_to, layout_like
from .reductions import reduce
from .registry import Implementation, implements, method
from .ufuncs import as_mask, call_ufunc
from .variables import apply, cast


def _count(array: Array, axis: Any, keepdims: Any, where: Any) -> Any:
    """Count the items reduced into each result: a Python int, or `np.int64`s under a mask."""
    if where is not True:
        return reduce(
            np.add, broadcast_to(as_mask(where), array.sizes), axis, INT64, None, keepdims
        )
    return from_index(product(array.sizes[each] for each in to_axes(axis, array.ndim)))


def _divided(total: Any, count: Any) -> Any:
    """Divide `total` by `count`, keeping its dtype, and in place if it is an array."""
    # NumPy divides in float64. A float32 quotient is the same while the count is exact in it.
    if not (isinstance(count, int) and count <= 2**24 and total.dtype == FLOAT32):
        count = as_array(count)
    if isinstance(total, Array):
        return call_ufunc(np.divide, total, count, out=total, casting="unsafe")
    return Scalar(cast(call_ufunc(np.divide, total, count).read(), total.dtype))


@method("mean")
@implements(np.mean)
def mean(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    *,
    where: Any = True,
) -> Any:
    array = as_array(a)
    is_half = dtype is None and array.dtype == np.float16
    if dtype is None and (is_half or array.dtype.kind in "biu"):
        dtype = FLOAT32 if is_half else FLOAT64
    count = _count(array, axis, keepdims, where)
    average = _divided(reduce(np.add, array, axis, dtype, out, keepdims, where=where), count)
    return scalar_if_0d(as_array(average, np.float16)) if is_half and out is None else average


@method("var")
@implements(np.var)
def variance(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: Any = False,
    *,
    where: Any = True,
    mean: Any = None,
    correction: Any = None,
) -> Any:
    if correction is not None:
        if constant(ddof, "choosing between ddof and correction") != 0:
            raise ValueError("ddof and correction can't be provided simultaneously.")
        ddof = correction
    array = as_array(a)
    if dtype is None and array.dtype.kind in "biu":
        dtype = FLOAT64
    if mean is None:
        total = reduce(np.add, array, axis, dtype, None, True, where=where)
        mean = _divided(total, _count(array, axis, True, where))
    deviation = call_ufunc(np.subtract, array, mean)
    if deviation.dtype.kind == "c":
        layout = layout_like(as_array(deviation))
        z = layout.read(as_array(deviation))
        parts = (apply("square", apply(part, z)) for part in ("real", "imag"))
        squares = layout.new(apply("add", *parts))
    else:
        squares = call_ufunc(np.multiply, deviation, deviation)
    count = _count(array, axis, keepdims, where)
    if isinstance(count, int) and isinstance(ddof, int):
        count = max(count - ddof, 0)
    elif not (isinstance(ddof, int) and ddof == 0):
        count = call_ufunc(np.maximum, call_ufunc(np.subtract, as_array(count), ddof), 0)
    return _divided(reduce(np.add, squares, axis, dtype, out, keepdims, where=where), count)


def root_of(lowering: Implementation) -> Implementation:
    """Make the lowering of a standard deviation from that of a variance, with its signature."""

    @functools.wraps(lowering)
    def standard_deviation(*args: Any, **kwargs: Any) -> Any:
        spread = lowering(*args, **kwargs)
        if isinstance(spread, Array):
            return call_ufunc(np.sqrt, spread, out=spread)
        return Scalar(cast(call_ufunc(np.sqrt, spread).read(), spread.dtype))

    return standard_deviation


method("std")(implements(np.std)(root_of(variance)))
