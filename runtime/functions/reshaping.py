"""Functions that give the same elements another shape, mostly as views."""

from __future__ import annotations

from typing import Any

import numpy as np

from tostatic.kernels.index import Index, Shape, maximum, product
from tostatic.runtime.base.errors import TranslationError
from tostatic.runtime.staging.context import current_context
from tostatic.runtime.staging.values import Array, Scalar

from .bounds import proves
from .checks import all_of, is_at_least, is_equal, negated, refuse_unless, require, require_equal
from .conversion import (
    as_array,
    constant,
    require_addressable,
    to_axes,
    to_axis,
    to_indices,
    to_shape,
)
from .layout import (
    broadcast_to,
    common_layout,
    copied,
    expanded,
    first_along,
    is_contiguous,
    layout_for,
    order_letter,
    transposed,
)
from .registry import implements, method, property_of
from .regrouping import flattened, keeps_memory, reshaped


def resolved_shape(array: Array, requested: Any) -> Shape:
    """Check the shape of a reshape against the array's size, and infer its -1."""
    sizes, total = to_indices(requested), product(array.sizes)
    free = [axis for axis, size in enumerate(sizes) if proves(-1, size)]
    if len(free) > 1:
        raise ValueError("can only specify one unknown dimension")
    refuse_unless(
        all_of(*(is_at_least(size, 0) for axis, size in enumerate(sizes) if axis not in free)),
        "a size passed to `reshape` turned out negative, which asks NumPy to work it out",
        "write -1 for that size",
    )
    shape: list[Index] = [1 if axis in free else maximum(n, 0) for axis, n in enumerate(sizes)]
    require_addressable(tuple(shape))
    template, known = "cannot reshape array of size {} into shape {}", product(shape)
    if not free:
        require_equal(total, known, ValueError, template, total, sizes)
        return tuple(shape)
    require(is_at_least(known, 1), ValueError, template, total, sizes)
    shape[free[0]] = total // known
    require_equal(total, product(shape), ValueError, template, total, sizes)
    return tuple(shape)


@property_of("T")
def _reversed_axes(a: Any) -> Any:
    return transpose(a)


@implements(np.reshape)
def reshape(a: Any, /, shape: Any, order: Any = "C", *, copy: Any = None) -> Any:
    array = as_array(a)
    letter = order_letter(order, "C", array)
    if letter == "K":
        raise ValueError("order 'K' is not permitted for reshaping")
    sizes = array.sizes if shape is None else resolved_shape(array, shape)
    if letter == "F":
        array, sizes = transpose(array), sizes[::-1]
    is_view = False if copy else keeps_memory(array, sizes)
    if copy is not None and not copy and not is_view:
        if is_view is None:
            raise TranslationError(
                "whether this reshape needs a copy is known only when the function runs",
                "leave out `copy=False`",
            )
        raise ValueError("Unable to avoid creating a copy while reshaping.")
    result = reshaped(array, sizes, is_view)
    return _like_input(a, transpose(result) if letter == "F" else result)


def _like_input(value: Any, result: Array) -> Any:
    """Return a 0-d result as a scalar if the input was a NumPy scalar, as NumPy does."""
    is_numpy_scalar = isinstance(value, Scalar) and not value.weak
    return Scalar(result.read()) if is_numpy_scalar and not result.ndim else result


@method("reshape")
def _reshape_method(a: Any, first: Any, /, *rest: Any, order: Any = "C", copy: Any = None) -> Any:
    return reshape(a, (first, *rest) if rest else first, order, copy=copy)


def _in_reading_order(array: Array, order: Any) -> Array:
    """Transpose `array` so that C order reads its items as `ravel(order)` would."""
    letter = order_letter(order, "C", array)
    # NumPy reads as a ufunc would, so a broadcast axis keeps its place, unlike in a copy.
    shape = array.sizes
    layout = common_layout([array], shape) if letter == "K" else layout_for(letter, shape)
    if not layout.certain:
        raise TranslationError(
            "order='K' needs the array's layout, which is known only when the function runs",
            "pass order='C' or order='F'",
        )
    return transposed(array, layout.order)


@method("ravel")
@implements(np.ravel)
def _ravel(a: Any, order: Any = "C") -> Array:
    array = _in_reading_order(as_array(a), order)
    return reshaped(array, (product(array.sizes),), is_contiguous(array))


@method("flatten")
def _flatten(a: Any, order: Any = "C") -> Array:
    return copied(flattened(_in_reading_order(as_array(a), order)), "C")


@implements(np.transpose)
def transpose(a: Any, axes: Any = None) -> Any:
    array = as_array(a)
    order = tuple(reversed(range(array.ndim))) if axes is None else to_axes(axes, array.ndim)
    if len(order) != array.ndim:
        raise ValueError("axes don't match array")
    return _like_input(a, transposed(array, order))


@method("transpose")
def _transpose_method(a: Any, *axes: Any) -> Any:
    return transpose(a, (axes or None) if len(axes) != 1 else axes[0])


@method("swapaxes")
@implements(np.swapaxes)
def _swapaxes(a: Any, axis1: Any, axis2: Any) -> Array:
    array = as_array(a)
    first, second = to_axis(axis1, array.ndim), to_axis(axis2, array.ndim)
    swapped = {first: second, second: first}
    return transposed(array, [swapped.get(axis, axis) for axis in range(array.ndim)])


@property_of("mT")
def _matrix_transpose(array: Array) -> Array:
    if array.ndim < 2:
        raise ValueError("matrix transpose with ndim < 2 is undefined")
    return _swapaxes(array, -1, -2)


@implements(np.moveaxis)
def _moveaxis(a: Any, source: Any, destination: Any) -> Array:
    array = as_array(a)
    sources, places = to_axes(source, array.ndim), to_axes(destination, array.ndim)
    if len(sources) != len(places):
        raise ValueError("`source` and `destination` must have the same number of elements")
    moved = dict(zip(places, sources, strict=True))
    others = (axis for axis in range(array.ndim) if axis not in sources)
    return transposed(array, [moved[k] if k in moved else next(others) for k in range(array.ndim)])


@method("squeeze")
@implements(np.squeeze)
def _squeeze(a: Any, axis: Any = None) -> Any:
    array = as_array(a)
    if axis is None:
        axes = tuple(each for each, size in enumerate(array.sizes) if _is_one(size))
    else:
        axes = () if not array.ndim and axis in (0, -1) else to_axes(axis, array.ndim)
    for each in axes:
        message = "cannot select an axis to squeeze out which has size not equal to one"
        require_equal(array.sizes[each], 1, ValueError, message)
    return _like_input(a, first_along(array, axes) if axes else array)


def _is_one(size: Index) -> bool:
    """Whether `squeeze` drops an axis of this size, which decides the result's rank.

    The trace specialises on the size if it can, and else checks at run time that it is not 1.
    """
    condition = is_equal(size, 1)
    if isinstance(condition, bool):
        return condition
    if not current_context().evaluator.unknowns(condition):
        return bool(Scalar(condition).concrete("squeezing this array"))
    refuse_unless(
        negated(condition),
        "`squeeze` met a size that is 1 on this call only, so the rank depends on the data",
        "name the axes to remove with `axis=`",
    )
    return False


@implements(np.expand_dims)
def _expand_dims(a: Any, axis: Any) -> Array:
    array, axis = as_array(a), constant(axis, "choosing an axis")
    axes = axis if isinstance(axis, tuple | list) else (axis,)
    return expanded(array, to_axes(axes, array.ndim + len(axes)))


@implements(np.broadcast_to)
def _broadcast_to(array: Any, shape: Any, subok: bool = False) -> Array:
    return broadcast_to(as_array(array), to_shape(shape))
