"""`np.arange`, with NumPy's own rounding."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tostatic.kernels.index import Index, maximum
from tostatic.kernels.ir import DType
from tostatic.runtime.ir.program import AXES, FLOAT32, FLOAT64, INT64, MAXIMUM_SIZE
from tostatic.runtime.staging.values import Array, Staged, from_index

from .bounds import fits, is_small, limits, proves
from .casting import quietly, result_type, supported_dtype
from .checks import all_of, choose, is_at_least, is_equal, negated, refuse_unless, require
from .conversion import as_array, operand, require_addressable, to_index
from .creation import require_host
from .registry import NoLowering, implements
from .variables import apply, bounded, cast, integer, literal, positions


@implements(np.arange)
def _arange(
    start: Any = None,
    stop: Any = None,
    step: Any = None,
    dtype: Any = None,
    *,
    device: Any = None,
    like: Any = None,
) -> Array:
    require_host(device)
    if stop is None:
        start, stop = None, start
    if stop is None:
        raise TypeError("arange() requires stop to be specified.")
    given = (0 if start is None else start, stop, 1 if step is None else step)
    arrays = [as_array(each) for each in given]
    natural = np.result_type(INT64, *(each.dtype for each in arrays))
    dtype = natural if dtype is None else supported_dtype(dtype)
    if any(each.ndim for each in arrays) or natural.kind == "c" or dtype.kind in "bc":
        raise NoLowering("this form of `arange` has no compiled form")
    if natural == INT64 and all(each.dtype.kind != "b" for each in arrays):
        return _of_integers(*given, dtype)
    return _stepped(*given, dtype)


def _of_integers(start: Any, stop: Any, step: Any, dtype: DType) -> Array:
    """Stage `arange` with integer bounds and step, as one index expression where that is exact."""
    first, end, stride = map(to_index, (start, stop, step))
    if fits(first + stride * MAXIMUM_SIZE) or dtype == INT64:
        # NumPy subtracts the bounds in their own dtype, so a falling unsigned range wraps around.
        narrow = result_type(operand(start), operand(stop))
        if first != 0 and (narrow.kind == "u" or narrow.itemsize < 4):
            low, high = limits(narrow)
            refuse_unless(
                all_of(is_at_least(end - first, low), is_at_least(high, end - first)),
                f"`stop - start` wraps around in {narrow}, so `np.arange` miscounts its items",
                "convert the bounds with `int()`",
            )
        count = _integer_count(first, end, stride)
        items = Array.new(cast(positions(first + stride * AXES[0], (count,)), dtype))
    else:
        items = _stepped(start, stop, step, dtype)
    if dtype.kind in "iu" and dtype != INT64:
        # NumPy checks that the first two items fit, and lets the others wrap around.
        for k in (0, 1):
            item = choose(is_at_least(k, items.sizes[0]), 0, first + stride * k)
            as_array(from_index(item), dtype)
    return items


def _integer_count(start: Index, stop: Index, step: Index) -> Index:
    """Return `len(range(start, stop, step))`."""
    require(negated(is_equal(step, 0)), ZeroDivisionError, "division by zero")

    def count(distance: Index, stride: Index) -> Index:
        return (maximum(distance, 0) + maximum(stride, 1) - 1) // maximum(stride, 1)

    if proves(step, 0) or proves(0, step):
        size = count(stop - start, step) if proves(step, 0) else count(start - stop, -step)
    else:
        size = choose(is_at_least(step, 0), count(stop - start, step), count(start - stop, -step))
    require_addressable((size,))
    return size if is_small(size) and proves(size, 0) else bounded(size, 0, MAXIMUM_SIZE)


def _stepped(start: Any, stop: Any, step: Any, dtype: DType) -> Array:
    """Stage `arange` as NumPy computes it, from the rounded `start` and `start + step`."""
    with quietly():
        span = (stop - start) / step
        second = start + step
        # A positive quotient that underflows to zero, as with an infinite step, gives one item.
        span = span + (span == 0) * (stop != start) * ((stop > start) == (step > 0))
    size: Index
    if isinstance(span, Staged):
        length = apply("ceil", cast(span.read(), FLOAT64))
        sane = apply("less_equal", apply("fabs", length), literal(MAXIMUM_SIZE, FLOAT64))
        require(sane, ValueError, "arange: cannot compute length")
        size = bounded(maximum(cast(length, INT64), 0), 0, MAXIMUM_SIZE)
    elif abs(span) <= MAXIMUM_SIZE:
        size = max(math.ceil(span), 0)
    else:
        raise ValueError("arange: cannot compute length")
    wide = FLOAT32 if dtype == np.float16 else dtype
    ends = [cast(cast(as_array(each).read(), dtype), wide) for each in (start, second)]
    counter = positions(AXES[0], (size,))
    offset = apply("multiply", cast(counter, wide), apply("subtract", ends[1], ends[0]))
    values = apply("add", ends[0], offset)
    for position, end in enumerate(ends):
        values = apply("where", apply("equal", counter, integer(position)), end, values)
    return Array.new(cast(values, dtype))
