"""Array creation and copying: `zeros`, `full`, `array`, `astype` and their relatives."""

from __future__ import annotations

from typing import Any

import numpy as np

from tostatic.kernels.index import Shape
from tostatic.kernels.ir import DType
from tostatic.runtime.ir.program import Type
from tostatic.runtime.staging.context import current_context
from tostatic.runtime.staging.values import Array, Staged

from .casting import is_weak, supported_dtype
from .checks import require
from .conversion import (
    as_array,
    as_type,
    constant,
    scalar_if_0d,
    to_shape,
)
from .layout import (
    Layout,
    alias,
    copied,
    expanded,
    is_contiguous,
    layout_for,
    layout_like,
    order_letter,
    perhaps_view,
)
from .registry import NoLowering, implements, method
from .regrouping import Flat
from .selection import copyto
from .ufuncs import require_castable
from .variables import filled, literal


def _new(shape: Shape, dtype: DType, layout: Layout, fill: int | None) -> Array:
    stored = layout.arrange(shape)
    if fill is None:
        return layout.new(current_context().placeholder(Type(dtype, stored)))
    return layout.new(filled(literal(fill, dtype), stored))


def require_host(device: Any) -> None:
    """Check the `device` argument of the Array API, for which NumPy has only one value."""
    if device not in (None, "cpu"):
        raise ValueError(f'Device not understood. Only "cpu" is allowed, but received: {device}')


def _of_shape(shape: Any, dtype: Any, order: Any, device: Any, fill: int | None) -> Array:
    require_host(device)
    letter, sizes = order_letter(order, "C"), to_shape(shape)
    if letter not in "CF":
        raise ValueError("only 'C' or 'F' order is permitted")
    return _new(sizes, supported_dtype(dtype), layout_for(letter, sizes), fill)


def _like(model: Any, dtype: Any, order: Any, shape: Any, device: Any, fill: int | None) -> Array:
    require_host(device)
    array = as_array(model)
    sizes = array.sizes if shape is None else to_shape(shape)
    letter = order_letter(order, "K", array)
    follows = letter == "K" and len(sizes) == array.ndim
    layout = layout_like(array) if follows else layout_for(letter, sizes)
    return _new(sizes, array.dtype if dtype is None else supported_dtype(dtype), layout, fill)


def _define_uniform(name: str, fill: int | None) -> None:
    """Register `np.<name>` and `np.<name>_like`. A `fill` of None leaves the items undefined."""

    @implements(getattr(np, name))
    def of_shape(
        shape: Any, dtype: Any = None, order: Any = "C", *, device: Any = None, like: Any = None
    ) -> Array:
        return _of_shape(shape, dtype, order, device, fill)

    @implements(getattr(np, f"{name}_like"))
    def like(
        a: Any,
        dtype: Any = None,
        order: Any = "K",
        subok: bool = True,
        shape: Any = None,
        *,
        device: Any = None,
    ) -> Array:
        return _like(a, dtype, order, shape, device, fill)


_define_uniform("zeros", 0)
_define_uniform("ones", 1)
_define_uniform("empty", None)


@implements(np.ndarray)
def _ndarray(shape: Any, dtype: Any = None, *, order: Any = None) -> Array:
    return _of_shape(shape, dtype, order, None, None)


@implements(np.full)
def _full(
    shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C", *, device: Any = None
) -> Array:
    if dtype is None:
        fill_value = as_array(fill_value)
        dtype = fill_value.dtype
    array = _of_shape(shape, dtype, order, device, None)
    copyto(array, fill_value, "unsafe")
    return array


@implements(np.full_like)
def _full_like(
    a: Any,
    fill_value: Any,
    dtype: Any = None,
    order: Any = "K",
    subok: bool = True,
    shape: Any = None,
    *,
    device: Any = None,
) -> Array:
    array = _like(a, dtype, order, shape, device, None)
    copyto(array, fill_value, "unsafe")
    return array


def _in_order(array: Array, order: Any) -> Array:
    """Return `array` if its layout satisfies `order`, else a copy."""
    letter = order_letter(order, "K")
    suits = letter not in "CF" or is_contiguous(array, letter)
    if suits:
        return array
    return copied(array, letter) if suits is False else perhaps_view(copied(array, letter), array)


@implements(np.array)
def array(
    object: Any,
    dtype: Any = None,
    *,
    copy: Any = True,
    order: Any = "K",
    subok: bool = False,
    ndmin: Any = 0,
    like: Any = None,
) -> Array:
    result = as_array(object, dtype)
    if copy or result is not object or isinstance(result, Flat):
        result = copied(result, order)
    else:
        result = _in_order(result, order)
    if copy is not None and not copy and result is not object:
        if result.storage.aliases:
            raise NoLowering("whether this needs a copy is known only when the function runs")
        raise ValueError("Unable to avoid copy while creating an array as requested.")
    missing = constant(ndmin, "choosing the result's rank") - result.ndim
    return expanded(result, range(missing)) if missing > 0 else result


@implements(np.asarray, np.asanyarray)
def _asarray(
    a: Any,
    dtype: Any = None,
    order: Any = None,
    *,
    device: Any = None,
    copy: Any = None,
    like: Any = None,
) -> Array:
    require_host(device)
    return array(a, dtype, copy=copy, order=order)


@implements(np.ascontiguousarray)
def _ascontiguousarray(a: Any, dtype: Any = None) -> Array:
    return array(a, dtype, copy=None, order="C", ndmin=1)


@implements(np.asfortranarray)
def _asfortranarray(a: Any, dtype: Any = None) -> Array:
    return array(a, dtype, copy=None, order="F", ndmin=1)


@implements(np.asarray_chkfinite)
def _asarray_chkfinite(a: Any, dtype: Any = None, order: Any = None) -> Array:
    result: Any = _asarray(a, dtype, order)
    require(np.all(np.isfinite(result)), ValueError, "array must not contain infs or NaNs")
    return result  # type: ignore[no-any-return]


@implements(np.require)
def _require(a: Any, dtype: Any = None, requirements: Any = None) -> Array:
    orders = {each.upper().removesuffix("_CONTIGUOUS") for each in requirements or "K"}
    if orders not in ({"C"}, {"F"}) and requirements:
        raise NoLowering
    return _asarray(a, dtype, orders.pop())


@implements(np.from_dlpack)
def _from_dlpack(x: Any, /, *, device: Any = None, copy: Any = None) -> Array:
    if not isinstance(x, Array):
        raise NoLowering
    require_host(device)
    return copied(x) if copy else alias(x)


@implements(np.copy)
def _copy(a: Any, order: Any = "K", subok: bool = False) -> Array:
    return copied(as_array(a), order)


@method("__array__")
def _array_method(a: Any, dtype: Any = None, /, *, copy: Any = None) -> Array:
    return array(a, dtype, copy=copy)


@method("copy")
def _copy_method(a: Any, order: Any = "C") -> Array:
    return copied(as_array(a), order or "C")


@method("astype")
def _astype_method(
    a: Any,
    dtype: Any,
    order: Any = "K",
    casting: Any = "unsafe",
    subok: bool = True,
    copy: Any = True,
) -> Array:
    source, dtype = as_array(a), supported_dtype(dtype)
    if casting == "same_value":
        raise NoLowering("casting='same_value' has no compiled form")
    require_castable(source.dtype, dtype, casting)
    return (
        as_type(source, dtype, order) if copy or dtype != source.dtype else _in_order(source, order)
    )


@implements(np.astype)
def _astype(x: Any, dtype: Any, /, *, copy: Any = True, device: Any = None) -> Any:
    require_host(device)
    if is_weak(x) or not isinstance(x, Staged | np.ndarray | np.generic):
        raise TypeError("Input should be a NumPy array or scalar.")
    result = _astype_method(x, dtype, copy=copy)
    return result if isinstance(x, Array | np.ndarray) else scalar_if_0d(result)


def _define_scalar_type(kind: type) -> None:
    @implements(kind)
    def construct(value: Any, /) -> Any:
        return scalar_if_0d(as_array(value, kind))


for _kind in {np.dtype(code).type for code in "?bBhHiIlLqQefdFD"}:
    _define_scalar_type(_kind)
