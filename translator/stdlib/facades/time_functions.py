"""NumPy's ufuncs, reductions and searches on dates and durations."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tostatic.kernels.ir import DType
from tostatic.runtime import functions
from tostatic.runtime.functions import NoLowering
from tostatic.runtime.functions.casting import quietly
from tostatic.runtime.functions.checks import refuse_unless, require
from tostatic.runtime.functions.conversion import constant
from tostatic.runtime.staging.values import Array, Scalar, Staged
from tostatic.translator.operators.array_calls import array_operand
from tostatic.translator.operators.text import may_vary

from . import ticks
from .columns import is_time
from .conversion import converted, dtypes_in, require_no_clock, sample, staged_copy
from .ticks import NAT, from_sort_key, sort_key, staged, where
from .typed_arrays import TimeArray, Typed, typed

TIME_FUNCTIONS: dict[str, Callable[..., Any]] = {}
"""The implementation of each function and method, by NumPy's name for it."""


def _implements(*names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        TIME_FUNCTIONS.update(dict.fromkeys(names, function))
        return function

    return register


def operand(value: Any) -> Any:
    """A facade of times, a staged number or array, or a constant number."""
    if any(True for _ in dtypes_in(value)):
        value = converted(value)
        if not is_time(value.dtype):
            value.refuse("used in arithmetic")
        return value
    value = array_operand(value, tensors=False)
    if isinstance(value, Staged | int | float | np.number | np.bool_):
        return value
    if not isinstance(value, list | tuple | range):
        raise NoLowering(
            f"a {type(value).__name__} cannot be combined with dates or durations in compiled code",
            "convert it with `np.datetime64` or `np.timedelta64`",
        )
    return functions.as_array(value)


def _in_dtype(value: Any, dtype: DType) -> Any:
    """The ticks of an operand in the unit of `dtype`, or its numbers in that dtype."""
    if isinstance(value, Typed):
        if value.dtype.kind != dtype.kind:
            value.refuse(f"converted to {dtype}")
        return ticks.rescaled(value.parts[0], value.dtype, dtype)
    stored = np.dtype(np.int64) if is_time(dtype) else dtype
    return value.astype(stored) if isinstance(value, Array) else staged(stored.type, value)


def call_ufunc(ufunc: np.ufunc, *args: Any, out: Any = None) -> Any:
    """Stage a ufunc on times. NumPy decides its dtypes and errors, by a call on samples."""
    if len(args) > ufunc.nin:
        raise NoLowering
    operands = [*map(operand, args)]
    samples = [*map(sample, operands)]
    out = out[0] if isinstance(out, tuple) and len(out) == 1 else out
    if not (out is None or isinstance(out, TimeArray | Array)):
        raise NoLowering
    with quietly():
        rank = max(map(np.ndim, samples))
        ufunc(*samples, **({} if out is None else {"out": np.zeros((1,) * rank, out.dtype)}))
    given = (type(x) if type(x) in (int, float) else np.asarray(x).dtype for x in samples)
    dtypes = ufunc.resolve_dtypes((*given, *[None] * ufunc.nout))
    kinds = "".join("t" if is_time(x) else x.kind for x in dtypes[: ufunc.nin])
    if (ufunc, kinds) not in ticks.LOOPS:
        raise NoLowering
    with quietly():
        found = ticks.LOOPS[ufunc, kinds](*map(_in_dtype, operands, dtypes))
    results = [
        _as_result(value, dtype)
        for value, dtype in zip(
            found if ufunc.nout > 1 else [found], dtypes[ufunc.nin :], strict=True
        )
    ]
    if out is None:
        return tuple(results) if ufunc.nout > 1 else results[0]
    require(getattr(results[0], "ndim", 0) <= out.ndim, ValueError, "non-broadcastable output")
    out[...] = results[0]
    return out


def _as_result(value: Any, dtype: DType) -> Any:
    if isinstance(value, Array) and not value.ndim:
        value = value[()]
    return typed(dtype, [value]) if is_time(dtype) else value


def _ticks(value: Any) -> tuple[Array, DType]:
    times = operand(value)
    if not isinstance(times, Typed):
        raise NoLowering
    return functions.as_array(times.parts[0]), times.dtype


def in_common_unit(values: Sequence[Any]) -> tuple[list[Any], DType]:
    """The ticks of several dates, or of several durations, in the unit that NumPy gives them."""
    operands = [*map(operand, values)]
    dtype = np.result_type(*map(sample, operands))
    if not is_time(dtype):
        raise NoLowering
    return [_in_dtype(each, dtype) for each in operands], dtype


@_implements("min", "amin")
def _min(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    counts, dtype = _ticks(a)
    return typed(dtype, [counts.min(axis, keepdims=keepdims)])


@_implements("max", "amax")
def _max(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    counts, dtype = _ticks(a)
    return typed(dtype, [from_sort_key(sort_key(counts).max(axis, keepdims=keepdims))])


@_implements("nanmin")
def _nanmin(a: Any, axis: Any = None) -> Any:
    counts, dtype = _ticks(a)
    return typed(dtype, [from_sort_key(sort_key(counts).min(axis))])


@_implements("nanmax")
def _nanmax(a: Any, axis: Any = None) -> Any:
    counts, dtype = _ticks(a)
    return typed(dtype, [counts.max(axis)])


@_implements("ptp")
def _range(a: Any, axis: Any = None) -> Any:
    return call_ufunc(np.subtract, _max(a, axis), _min(a, axis))


@_implements("argmin")
def _argmin(a: Any, axis: Any = None) -> Any:
    return _ticks(a)[0].argmin(axis)


@_implements("argmax")
def _argmax(a: Any, axis: Any = None) -> Any:
    return sort_key(_ticks(a)[0]).argmax(axis)


def _durations(a: Any) -> tuple[Array, DType]:
    counts, dtype = _ticks(a)
    np.add(np.zeros(1, dtype), np.zeros(1, dtype))  # raises NumPy's error for dates
    return counts, dtype


@_implements("sum")
def _sum(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    counts, dtype = _durations(a)
    has_nat = staged(np.equal, counts, NAT).any(axis, keepdims=keepdims)
    return typed(dtype, [where(has_nat, NAT, counts.sum(axis, keepdims=keepdims))])


@_implements("cumsum")
def _cumsum(a: Any, axis: Any = None) -> Any:
    counts, dtype = _durations(a)
    has_nat = staged(np.equal, counts, NAT).cumsum(axis) > 0
    return typed(dtype, [where(has_nat, NAT, counts.cumsum(axis))])


@_implements("mean")
def _mean(a: Any, axis: Any = None) -> Any:
    counts, _ = _ticks(a)
    if isinstance(axis, tuple):
        raise NoLowering
    total = _sum(a, axis)
    count = counts.size if axis is None else counts.shape[constant(axis, "choosing an axis")]
    return call_ufunc(np.divide, total, count)


@_implements("median")
def _median(a: Any) -> Any:
    counts, dtype = _durations(a)
    refuse_unless(counts.size > 0, "this is the median of no durations", "test the length first")
    ordered = from_sort_key(staged(np.sort, sort_key(counts), None))
    pair = ordered[(counts.size - 1) // 2] + ordered[counts.size // 2]
    return typed(dtype, [where(ordered[-1] == NAT, NAT, ticks.LOOPS[np.divide, "ti"](pair, 2))])


@_implements("sort")
def _sort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    counts, dtype = _ticks(a)
    return typed(dtype, [from_sort_key(staged(np.sort, sort_key(counts), axis))])


@_implements("argsort")
def _argsort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    return staged(np.argsort, sort_key(_ticks(a)[0]), axis, stable=True)


@_implements("lexsort")
def _lexsort(keys: Sequence[Any]) -> Any:
    if not isinstance(keys, list | tuple):
        raise NoLowering
    found = map(operand, keys)
    return staged(np.lexsort, [sort_key(x.parts[0]) if isinstance(x, Typed) else x for x in found])


@_implements("searchsorted")
def _searchsorted(a: Any, v: Any, side: Any = "left") -> Any:
    (within, wanted), _ = in_common_unit((a, v))
    return staged(np.searchsorted, sort_key(within), sort_key(wanted), side)


@_implements("unique")
def _unique(
    ar: Any, return_index: Any = False, return_inverse: Any = False, return_counts: Any = False
) -> Any:
    counts, dtype = _ticks(ar)
    found = staged(np.unique, sort_key(counts), return_index, return_inverse, return_counts)
    if isinstance(found, tuple):
        return typed(dtype, [from_sort_key(found[0])]), *found[1:]
    return typed(dtype, [from_sort_key(found)])


@_implements("isin")
def _isin(element: Any, test_elements: Any) -> Any:
    (wanted, among), _ = in_common_unit((element, test_elements))
    return functions.as_array(staged(np.isin, wanted, among) & (wanted != NAT))


@_implements("diff")
def _diff(a: Any, n: Any = 1, axis: Any = -1, *, prepend: Any = None, append: Any = None) -> Any:
    times, (n, axis) = converted(a), constant((n, axis), "`np.diff`")
    np.diff(sample(times), n, axis)
    before = (slice(None),) * (axis % times.ndim)
    if n and (prepend is not None or append is not None):
        pieces, dtype = in_common_unit([x for x in (prepend, times, append) if x is not None])
        edge = [1 if k == len(before) else size for k, size in enumerate(times.shape)]
        pieces = [x if x.ndim else staged(np.broadcast_to, x, edge) for x in pieces]
        times = typed(dtype, [staged(np.concatenate, pieces, axis)])
    for _ in range(n):
        times = call_ufunc(np.subtract, times[*before, 1:], times[*before, :-1])
    return times


@_implements("where")
def _where(condition: Any, x: Any, y: Any, /) -> Any:
    options, dtype = in_common_unit((x, y))
    return typed(dtype, [staged(np.where, array_operand(condition, tensors=False), *options)])


@_implements("clip")
def _clip(a: Any, a_min: Any, a_max: Any, /) -> Any:
    if a_min is None and a_max is None:
        raise NoLowering
    raised = a if a_min is None else call_ufunc(np.maximum, a, a_min)
    return raised if a_max is None else call_ufunc(np.minimum, raised, a_max)


@_implements("arange")
def _arange(start: Any, stop: Any, step: Any = 1, dtype: Any = None) -> Any:
    if not may_vary((start, stop, step)):
        require_no_clock((start, stop))
        return staged_copy(np.arange(start, stop, step, dtype=dtype))
    if not isinstance(operand(step), Typed | int | Scalar):
        raise NoLowering
    start, stop, step = map(operand, (start, stop, step))
    if not (isinstance(start, Typed) and isinstance(stop, Typed)) or dtype is not None:
        raise NoLowering
    dtype = np.arange(sample(start), sample(stop), sample(step) + 1).dtype
    bounds = [_in_dtype(start, dtype), _in_dtype(stop, dtype)]
    bounds.append(_in_dtype(step, np.dtype(dtype.str.replace("M", "m", 1))))
    for each in bounds:
        require(each != NAT, ValueError, "arange: cannot use NaT (not-a-time) datetime values")
    require(bounds[2] != 0, ValueError, "arange: step cannot be zero")
    # `np.arange` counts in floats, which cannot hold nanoseconds since the epoch.
    count = -((bounds[0] - bounds[1]) // bounds[2])
    return typed(dtype, [bounds[0] + bounds[2] * staged(np.arange, count)])
