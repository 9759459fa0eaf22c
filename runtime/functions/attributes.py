"""The attributes of staged arrays and numbers, and the methods that belong to no other family."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tostatic.kernels.index import product
from tostatic.runtime.base.errors import TranslationError
from tostatic.runtime.ir.program import COMPLEX128, FLOAT64, INT64
from tostatic.runtime.staging.context import current_context
from tostatic.runtime.staging.values import Array, Rows, Scalar, Staged, from_index

from .assignment import assign, set_item
from .casting import promotion_type, scalar
from .checks import all_of
from .conversion import as_array, as_type, constant, destination, to_axes, to_index
from .indexing import get_item
from .layout import is_contiguous
from .operators import only_element, to_int
from .python_numbers import is_finite, python_bool, whole_number
from .registry import NoLowering, implements, method, property_of
from .regrouping import Flat, flattened, keeps_memory, regrouped
from .reinterpreting import set_part
from .reshaping import resolved_shape
from .variables import apply, bounded, cast, literal

_SHORT_LIST = 128
"""Longest list for which `tolist` gives separate items, which every list operation supports."""
_LONGEST_LIST = 4096
"""Most items in the nested lists that `tolist` gives, each of which is a staged scalar."""


@property_of("shape")
@implements(np.shape)
def _shape(a: Any) -> tuple[Any, ...]:
    return as_array(a).shape


@property_of("ndim")
@implements(np.ndim)
def _ndim(a: Any) -> int:
    return as_array(a).ndim


@property_of("size")
@implements(np.size)
def _size(a: Any, axis: Any = None) -> Any:
    array = as_array(a)
    return from_index(product(array.sizes[each] for each in to_axes(axis, array.ndim)))


property_of("dtype")(lambda value: value.dtype)
property_of("itemsize")(lambda value: value.dtype.itemsize)
property_of("nbytes")(lambda value: from_index(product(value.sizes) * value.dtype.itemsize))
property_of("device")(lambda value: "cpu")
property_of("flat")(lambda value: Flat(as_array(value)))
property_of("numerator")(lambda value: to_int(value) if value.weak else value)
property_of("denominator")(lambda value: 1)
method("__array_namespace__")(lambda value, api_version=None: np)


def _unknown_layout(what: str) -> TranslationError:
    return TranslationError(
        f"`{what}` depends on the array's layout, which is known only when the function runs",
        "take a copy of the array first",
    )


@property_of("strides")
def _strides(value: Staged) -> tuple[Any, ...]:
    strides = as_array(value).window.strides
    if strides is None:
        raise _unknown_layout("strides")
    return tuple(from_index(stride * value.dtype.itemsize) for stride in strides)


@property_of("flags")
class Flags:
    """Read-only `array.flags`, derived from the layout known while tracing."""

    _array: Array
    _writeable: bool

    def __init__(self, value: Staged) -> None:
        array = as_array(value)
        vars(self).update(_array=array, _writeable=array is value and bool(array.writeable))

    def __getattr__(self, name: str) -> bool:
        if name.startswith("_"):
            raise AttributeError(name)
        return self[name.upper()]

    def __getitem__(self, name: str) -> bool:
        if name in ("W", "WRITEABLE"):
            return self._writeable
        if name not in ("C", "C_CONTIGUOUS", "CONTIGUOUS", "F", "F_CONTIGUOUS", "FORTRAN"):
            raise NoLowering(f"the flag {name} is not known in compiled code")
        answer = is_contiguous(self._array, name[0])
        if answer is None:
            raise _unknown_layout(f"flags.{name.lower()}")
        return answer

    def __setitem__(self, name: str, value: Any) -> None:
        raise NoLowering("an array's flags cannot be set in compiled code", "set them outside")

    __setattr__ = __setitem__


@implements(np.isfortran)
def _isfortran(a: Staged) -> bool:
    return Flags(a)["F"] and not Flags(a)["C"]


def _python_number(value: Any) -> Any:
    variable, kind = value.read(), value.dtype.kind
    if kind in "iu":
        return whole_number(variable)
    return scalar(cast(variable, {"f": FLOAT64, "c": COMPLEX128}.get(kind, value.dtype)), weak=True)


@method("item")
def _item(value: Staged, *position: Any) -> Any:
    if len(position) == 1 and isinstance(position[0], tuple):
        (position,) = position
    array = as_array(value)
    if not position:
        message = "can only convert an array of size 1 to a Python scalar"
        return _python_number(scalar(only_element(value, ValueError, message)))
    if len(position) not in (1, array.ndim):
        raise ValueError("incorrect number of indices for array")
    key = tuple(from_index(to_index(each)) for each in position)
    return _python_number(get_item(flattened(array) if len(position) == 1 else array, key))


@method("tolist")
def _tolist(value: Staged) -> Any:
    if not value.ndim:
        return _item(value)
    array = as_array(value)
    size = array.sizes[0]
    if (
        array.ndim == 1
        and not (isinstance(size, int) and size <= _SHORT_LIST)
        and array.dtype != np.uint64
    ):
        wide = {"f": FLOAT64, "c": COMPLEX128, "b": array.dtype}.get(array.dtype.kind, INT64)
        current_context().has_rows = True
        return [Rows(as_type(array, wide), "python")]
    if math.prod(constant(array.shape, "turning an array into lists")) > _LONGEST_LIST:
        raise NoLowering("this array is too large to turn into lists", "keep it as an array")
    return [_tolist(row) for row in array]


@method("fill")
def _fill(array: Any, value: Any) -> None:
    if as_array(value).ndim:
        raise ValueError("setting an array element with a sequence.")
    assign(destination(as_array(array)), value)


@method("to_device")
def _to_device(value: Staged, device: Any, /, *, stream: Any = None) -> Staged:
    np.zeros(()).to_device(device, stream=stream)  # NumPy validates the options
    return value


@method("is_integer")
def _is_integer(value: Scalar) -> Any:
    variable = value.read()
    if value.dtype.kind != "f":
        return True
    whole = apply("equal", apply("floor", variable), variable)
    return python_bool(all_of(is_finite(variable), whole))


@method("bit_count")
def _bit_count(value: Scalar) -> Any:
    return whole_number(
        apply("bitwise_count", to_int(value).read() if value.weak else value.read())
    )


@method("bit_length")
def _bit_length(value: Scalar) -> Any:
    bits = cast(apply("absolute", cast(value.read(), INT64)), np.dtype(np.uint64))
    for shift in (1, 2, 4, 8, 16, 32):
        bits = apply("bitwise_or", bits, apply("right_shift", bits, literal(shift, bits.dtype)))
    return from_index(bounded(cast(apply("bitwise_count", bits), INT64), 0, 64))


@implements(np.result_type)
def _result_type(*arrays_and_dtypes: Any) -> Any:
    def model(value: Any) -> Any:
        if not isinstance(value, Staged):
            return value
        kind = promotion_type(value)
        return kind() if isinstance(kind, type) else kind

    return np.result_type(*map(model, arrays_and_dtypes))


def set_attribute(array: Any, name: str, value: Any) -> None:
    """Stage `setattr(array, name, value)`."""
    if not isinstance(array, Array) or name not in ("shape", "real", "imag", "flat"):
        if isinstance(array, Array) and name in ("dtype", "strides"):
            raise TranslationError(f"assigning to `.{name}` cannot be compiled", "use a new array")
        raise AttributeError(f"cannot set {name!r} on a '{array.python_type.__name__}' object")
    if name == "shape":
        _set_shape(array, value)
    elif name == "flat":
        set_item(Flat(array), slice(None), value)
    else:
        set_part(destination(array), name, value)


def _set_shape(array: Array, requested: Any) -> None:
    """Stage `array.shape = requested`, which changes the array object and none of its memory."""
    # The caller's own array objects have creation time 0.
    if array.born <= current_context().path_start:
        raise TranslationError(
            "assigning to `.shape` here would change an array that exists outside this branch, "
            "loop or function",
            "write `a = a.reshape(...)` instead",
        )
    shape = resolved_shape(array, requested)
    in_place = keeps_memory(array, shape)
    if in_place is None:
        raise _unknown_layout("assigning to .shape")
    if not in_place:
        raise AttributeError("Incompatible shape for in-place modification.")
    array.window = regrouped(array, shape).window
