"""Views whose items have another dtype than their memory: `.real`, `.imag` and `.view(dtype)`.

A storage has one dtype, so each of these is a copy that passes writes on to the original.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tostatic.kernels.ir import DType
from tostatic.runtime.ir.program import AXES, Variable
from tostatic.runtime.staging.storage import Storage
from tostatic.runtime.staging.values import Array, Scalar, Staged

from .assignment import assign
from .casting import is_weak, scalar, supported_dtype
from .checks import is_equal, require
from .conversion import as_array
from .layout import Layout, alias, layout_like, reindexed, transposed
from .operators import to_int
from .registry import NoLowering, implements, method, property_of
from .ufuncs import call_ufunc
from .variables import apply, cast, integer, literal, positions


class _Mirror(Storage):
    """After a write to the original, reading this is refused, as for any other alias."""

    def __init__(self, variable: Variable, store: Callable[[Variable], None]) -> None:
        super().__init__(variable)
        self._store = store

    def write(self, variable: Variable) -> None:
        self._store(variable)
        self.stage.journal.write(self.spoiled, None)
        self.advance(variable)
        self.written = True


def _mirror(
    original: Array,
    layout: Layout,
    there: Callable[[Variable], Variable],
    back: Callable[[Variable], Variable],
) -> Array:
    stored = transposed(original, layout.order)
    copy = layout.new(there(stored.read()))
    storage = _Mirror(copy.storage.read(), lambda variable: stored.write(back(variable)))
    storage.may_alias(original.storage)
    return Array(storage, copy.window, original.writeable)


def _part(name: str, value: Any) -> Any:
    if not isinstance(value, Array | Scalar):
        value = as_array(value)
    if isinstance(value, Scalar):
        if value.weak and value.dtype.kind == "b":
            value = to_int(value)
        return scalar(apply(name, value.read()), value.weak)
    if value.dtype.kind != "c" and name == "real":
        return value
    layout = layout_like(value)
    if value.dtype.kind != "c":
        zeros = layout.new(apply(name, layout.read(value)))
        zeros.writeable = False
        return zeros

    def with_part(new: Variable) -> Variable:
        old = layout.read(value)
        parts = (new if each == name else apply(each, old) for each in ("real", "imag"))
        return apply("make_complex", *parts)

    return _mirror(value, layout, lambda variable: apply(name, variable), with_part)


def set_part(array: Array, name: str, value: Any) -> None:
    """`array.real = value` or `array.imag = value`."""
    if array.dtype.kind != "c" and name == "imag":
        raise TypeError("array does not have imaginary part to set")
    assign(_part(name, array), value)


@property_of("real")
@implements(np.real)
def _real(val: Any) -> Any:
    return _part("real", val)


@property_of("imag")
@implements(np.imag)
def _imag(val: Any) -> Any:
    return _part("imag", val)


@method("conj", "conjugate")
def _conjugate(value: Any) -> Any:
    if value.dtype.kind != "c":
        return _real(value)
    result = call_ufunc(np.conjugate, as_array(value))
    return Scalar(result.read(), weak=True) if is_weak(value) else result


def _unsigned(size: int) -> DType:
    return np.dtype(f"u{size}")


def _each_repeated(variable: Variable, times: int) -> tuple[Variable, Variable]:
    """Each item of the last axis `times` times over, and which repetition each result is."""
    *outer, size = variable.shape
    shape, axis = (*outer, size * times), AXES[len(outer)]
    repeated = reindexed(Array.new(variable), shape, (*AXES[: len(outer)], axis // times))
    return repeated.read(), positions(axis % times, shape)


def _interleaved(variable: Variable, count: int) -> list[Variable]:
    """`variable[..., k::count]` for each `k`."""
    *outer, size = variable.shape
    array, kept, axis = Array.new(variable), AXES[: len(outer)], AXES[len(outer)]
    shape = (*outer, size // count)
    return [reindexed(array, shape, (*kept, axis * count + k)).read() for k in range(count)]


def _resized(bits: Variable, size: int) -> Variable:
    """Unsigned integers, as those of `size` bytes in little-endian memory."""
    source, target = bits.dtype, _unsigned(size)
    if source.itemsize > size:
        repeated, place = _each_repeated(bits, source.itemsize // size)
        shift = cast(apply("multiply", place, integer(8 * size)), source)
        return cast(apply("right_shift", repeated, shift), target)
    first, *rest = (cast(each, target) for each in _interleaved(bits, size // source.itemsize))
    for number, piece in enumerate(rest, 1):
        shifted = apply("left_shift", piece, literal(8 * source.itemsize * number, target))
        first = apply("bitwise_or", first, shifted)
    return first


def _reinterpreted(variable: Variable, dtype: DType) -> Variable:
    source = variable.dtype
    if source == dtype:
        return variable
    if source.kind == "c":
        repeated, place = _each_repeated(variable, 2)
        parts = (apply(name, repeated) for name in ("real", "imag"))
        return _reinterpreted(apply("where", apply("equal", place, integer(0)), *parts), dtype)
    if dtype.kind == "c":
        reals = _reinterpreted(variable, np.dtype(f"f{dtype.itemsize // 2}"))
        return apply("make_complex", *_interleaved(reals, 2))
    if source.kind == "f":
        bits = apply("to_bits", variable)
    else:
        bits = cast(variable, _unsigned(source.itemsize))
    if source.itemsize != dtype.itemsize:
        bits = _resized(bits, dtype.itemsize)
    return apply("from_bits", bits) if dtype.kind == "f" else cast(bits, dtype)


@method("view")
def _view(value: Staged, dtype: Any = None) -> Array:
    array = as_array(value)
    if dtype is None or dtype is np.ndarray:
        return alias(array)
    if isinstance(dtype, type) and issubclass(dtype, np.ndarray):
        raise NoLowering(f"{dtype.__name__}, a subclass of ndarray, cannot be compiled")
    source, dtype = array.dtype, supported_dtype(dtype)
    if dtype == source:
        return alias(array)
    if dtype.kind == "b":
        raise NoLowering("a bool view could hold bytes other than 0 and 1", "use `astype(bool)`")
    layout = layout_like(array)
    if source.itemsize != dtype.itemsize or "c" in source.kind + dtype.kind:
        layout = _with_last_axis_contiguous(array, dtype, layout)

    def back(variable: Variable) -> Variable:
        if source.kind == "b":
            raise NoLowering("this writes to a bool array through a view", "write to the array")
        restored = Array.new(_reinterpreted(variable, source))
        return reindexed(restored, layout.arrange(array.sizes), AXES[: array.ndim]).read()

    return _mirror(array, layout, lambda variable: _reinterpreted(variable, dtype), back)


def _with_last_axis_contiguous(array: Array, dtype: DType, layout: Layout) -> Layout:
    strides = array.window.strides
    if not array.ndim or strides is None or strides[-1] != 1 or layout.order[-1] != array.ndim - 1:
        raise NoLowering
    size = array.sizes[-1] * array.dtype.itemsize
    message = "When changing to a larger dtype, its size must divide that of the last axis."
    require(is_equal(size % dtype.itemsize, 0), ValueError, message)
    return layout
