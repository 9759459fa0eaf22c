"""Reductions and scans: `ufunc.reduce` and `ufunc.accumulate`, and the functions made of them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tostatic.kernels.index import product
from tostatic.kernels.ir import DType
from tostatic.runtime.ir.program import AXES, BOOL, FLOAT32, INT64, Variable
from tostatic.runtime.ops import structure
from tostatic.runtime.ops.elementwise import ELEMENTWISE
from tostatic.runtime.staging.context import current_context
from tostatic.runtime.staging.values import Array, snapshot

from .casting import supported_dtype
from .checks import all_of, is_at_least, require, require_at_least
from .conversion import as_array, constant, joined, scalar_if_0d, to_axes, to_axis
from .layout import (
    Layout,
    broadcast_to,
    common_layout,
    copied,
    expanded,
    first_along,
    sliced,
    stretched,
    transposed,
)
from .registry import NoLowering, implements, method
from .regrouping import flattened, regrouped
from .ufuncs import as_mask, deliver, op_names, require_castable
from .variables import apply, bounded, cast, integer, literal, positions, reduced

_IN_ANY_GROUPING = (
    "add multiply maximum minimum logical_and logical_or logical_xor "
    "bitwise_and bitwise_or bitwise_xor"
).split()
"""The associative and commutative ufuncs, whose reductions may combine items in any grouping."""
_UNSET: Any = object()


def _axes(axis: Any, array: Array) -> tuple[int, ...]:
    axis = constant(axis, "choosing an axis")
    if isinstance(axis, list | bool):
        raise TypeError(f"{type(axis).__name__!r} object cannot be interpreted as an integer")
    return () if not array.ndim and axis in (0, -1) else to_axes(axis, array.ndim)


def _loop_dtype(ufunc: np.ufunc, array: Array, dtype: Any, out: Any) -> DType:
    """Return the dtype in which NumPy would reduce or accumulate `array`."""
    (name,) = op_names(ufunc)
    out = out[0] if isinstance(out, tuple) else out
    target = out.dtype if isinstance(out, Array) else None
    options = {} if dtype is None else {"signature": (np.dtype(dtype), None, None)}
    loop = ufunc.resolve_dtypes(
        (target, array.dtype, None), reduction=True, casting="unsafe", **options
    )
    if len(set(loop)) > 1 or not ELEMENTWISE[name].supports(*loop[:2]):
        raise NoLowering(f"reducing {array.dtype} with {name} has no compiled form")
    if name == "power" and loop[0].kind == "i":
        raise NoLowering("reducing integers with power has no compiled form")
    return supported_dtype(loop[0])


def _finished(array: Array, axes: Sequence[int], keepdims: Any, out: Any) -> Any:
    if constant(keepdims, "choosing the result's rank"):
        array = copied(expanded(array, axes))
    return scalar_if_0d(array) if out is None else deliver(array, out, "unsafe")


def _layout_without(layout: Layout, array: Array, axes: Sequence[int]) -> Layout:
    kept = [axis for axis in range(array.ndim) if axis not in axes]
    order = tuple(kept.index(axis) for axis in layout.order if axis in kept)
    return Layout(order, layout.certain or len(kept) < 2)


def reduce(
    ufunc: np.ufunc,
    /,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = _UNSET,
    where: Any = True,
) -> Any:
    """Stage `ufunc.reduce`."""
    if ufunc.nin != 2 or ufunc.nout != 1:
        raise ValueError("reduce only supported for binary functions with a single result")
    array, name = as_array(array), ufunc.__name__
    axes, dtype = _axes(axis, array), _loop_dtype(ufunc, array, dtype, out)
    start = None if initial is _UNSET or initial is None else _start(initial, dtype)
    if start is None and (ufunc.identity is None or initial is None):
        if where is not True:
            raise ValueError(
                f"reduction operation '{name}' does not have an identity, "
                "so to use a where mask one has to specify 'initial'"
            )
        message = f"zero-size array to reduction operation {name} which has no identity"
        require(all_of(*(is_at_least(array.sizes[each], 1) for each in axes)), ValueError, message)
    if name not in (*_IN_ANY_GROUPING, "fmax", "fmin"):
        if where is not True:
            raise NoLowering(f"{name}.reduce with a mask has no compiled form")
        if initial is _UNSET and ufunc.identity is not None:
            start = literal(ufunc.identity, dtype)
        return _finished(_folded_in_order(ufunc, array, axes, dtype, start), axes, keepdims, out)
    layout = common_layout([array], array.sizes)
    mask = None if where is True else layout.read(broadcast_to(as_mask(where), array.sizes))
    walked = tuple(layout.order.index(each) for each in axes)
    total = _folded(name, cast(layout.read(array), dtype), walked, mask, start)
    return _finished(_layout_without(layout, array, axes).new(total), axes, keepdims, out)


def _start(initial: Any, dtype: DType) -> Variable:
    start = as_array(initial, dtype)
    if start.ndim:
        raise ValueError("setting an array element with a sequence.")
    return snapshot(start.read())


def _folded(
    name: str,
    values: Variable,
    axes: tuple[int, ...],
    mask: Variable | None,
    start: Variable | None,
) -> Variable:
    """Reduce `axes` with an op whose grouping is free, from `start` and only where `mask` holds."""
    dtype, combine = values.dtype, {"fmax": "maximum", "fmin": "minimum"}.get(name, name)
    skips_nan = combine != name and dtype.kind in "fc"
    if skips_nan:
        present = apply("equal", values, values)
        mask = present if mask is None else apply("logical_and", mask, present)
    if dtype == np.float16 and name in ("add", "multiply"):
        values = cast(values, FLOAT32)
    if mask is not None:
        neutral = literal(structure.identity(ELEMENTWISE[combine], values.dtype), values.dtype)
        values = apply("where", mask, values, neutral)
    if start is not None and name == "multiply" and dtype.kind in "fc":
        return cast(_product_from(cast(start, values.dtype), values, axes), dtype)
    total = cast(reduced(combine, values, axes), dtype)
    if skips_nan and mask is not None:
        total = apply("where", reduced("logical_or", mask, axes), total, literal(np.nan, dtype))
    return total if start is None else apply(name, start, total)


def _product_from(start: Variable, values: Variable, axes: tuple[int, ...]) -> Variable:
    """Reduce by multiplication with `start` first, since the order decides what overflows."""
    is_later = cast(positions(sum(AXES[axis] for axis in axes), values.shape), BOOL)
    factors = apply("where", is_later, values, apply("multiply", start, values))
    has_items = cast(integer(product(values.shape[axis] for axis in axes)), BOOL)
    return apply("where", has_items, reduced("multiply", factors, axes), start)


def _folded_in_order(
    ufunc: np.ufunc, array: Array, axes: tuple[int, ...], dtype: DType, start: Variable | None
) -> Array:
    """Reduce strictly left to right, by taking the last item of a scan."""
    ufunc.reduce(np.ones((1,) * array.ndim, dtype), axes)  # NumPy may reject several axes
    kept = [axis for axis in range(array.ndim) if axis not in axes]
    sizes = tuple(array.sizes[axis] for axis in kept)
    count = product(array.sizes[axis] for axis in axes)
    rows = regrouped(transposed(array, [*kept, *sorted(axes)]), (*sizes, count))
    last = len(kept)
    if start is not None:
        first = stretched(Array.new(start), (*sizes, 1))
        rows = joined([first, rows], last, dtype, Layout(tuple(range(last + 1))))
    running = _scanned(ufunc, cast(rows.read(), dtype), last)
    final = first_along(sliced(Array.new(running), last, rows.sizes[last] - 1, 1), [last])
    layout = _layout_without(common_layout([array], array.sizes), array, axes)
    return layout.new(layout.read(final))


def _scanned(ufunc: np.ufunc, values: Variable, axis: int) -> Variable:
    combine = ELEMENTWISE[ufunc.__name__]
    return current_context().emit(structure.scan, values, axis=axis, combine=combine)


def accumulate(
    ufunc: np.ufunc, /, array: Any, axis: Any = 0, dtype: Any = None, out: Any = None
) -> Any:
    """Stage `ufunc.accumulate`."""
    if ufunc.nin != 2 or ufunc.nout != 1:
        raise ValueError("accumulate only supported for binary functions with a single result")
    array = as_array(array)
    axes = _axes(axis, array)
    if not array.ndim:
        raise TypeError("cannot accumulate on a scalar")
    if len(axes) != 1:
        raise ValueError("accumulate does not allow multiple axes")
    layout = common_layout([array], array.sizes)
    values = cast(layout.read(array), _loop_dtype(ufunc, array, dtype, out))
    return deliver(layout.new(_scanned(ufunc, values, layout.order.index(axes[0]))), out, "unsafe")


def _define_total(name: str, ufunc: np.ufunc) -> None:
    """Register `sum` and `cumsum`, or `prod` and `cumprod`, as functions and as methods."""

    @method(name)
    @implements(getattr(np, name))
    def total(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        keepdims: Any = False,
        initial: Any = _UNSET,
        where: Any = True,
    ) -> Any:
        return reduce(ufunc, a, axis, dtype, out, keepdims, initial, where)

    @method(f"cum{name}")
    @implements(getattr(np, f"cum{name}"))
    def running(a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
        return accumulate(ufunc, *along(a, axis), dtype, out)


def along(value: Any, axis: Any) -> tuple[Array, int]:
    """Return an array and a normalised axis, flattening if `axis` is None or the array is 0-d."""
    array = as_array(value)
    if axis is None or not array.ndim:
        array = flattened(array)
    return array, 0 if axis is None else to_axis(axis, array.ndim)


def _define_extreme(name: str, ufunc: np.ufunc) -> None:
    """Register `max` and `argmax`, or `min` and `argmin`, as functions and as methods."""

    @method(name)
    @implements(getattr(np, name), getattr(np, f"a{name}"))
    def extreme(
        a: Any,
        axis: Any = None,
        out: Any = None,
        keepdims: Any = False,
        initial: Any = _UNSET,
        where: Any = True,
    ) -> Any:
        return reduce(ufunc, a, axis, None, out, keepdims, initial, where)

    @method(f"arg{name}")
    @implements(getattr(np, f"arg{name}"))
    def position(a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = False) -> Any:
        original = as_array(a)
        array, walked = along(original, axis)
        if isinstance(out, Array):
            require_castable(out.dtype, INT64, "safe")  # NumPy works on a converted copy of `out`
        size = array.sizes[walked]
        require_at_least(size, 1, ValueError, f"attempt to get arg{name} of an empty sequence")
        combine = ELEMENTWISE[ufunc.__name__]
        found = current_context().emit(
            structure.arg_reduce, array.read(), axis=walked, combine=combine
        )
        found = found if found.shape else bounded(found, 0, size - 1)
        axes = range(original.ndim) if axis is None or not original.ndim else [walked]
        return _finished(Array.new(found), axes, keepdims, out)


def _define_test(name: str, ufunc: np.ufunc) -> None:
    @method(name)
    @implements(getattr(np, name))
    def test(
        a: Any, axis: Any = None, out: Any = None, keepdims: Any = False, *, where: Any = True
    ) -> Any:
        return reduce(ufunc, a, axis, BOOL, out, keepdims, where=where)


_define_total("sum", np.add)
_define_total("prod", np.multiply)
_define_extreme("max", np.maximum)
_define_extreme("min", np.minimum)
_define_test("any", np.logical_or)
_define_test("all", np.logical_and)
