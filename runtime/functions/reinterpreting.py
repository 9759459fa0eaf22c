"""Views whose dtype differs from that of their memory: `.real`, `.imag` and `.view(dtype)`.

A storage has one dtype, so each such view gets a `Mirror` storage of its own.
"""

from __future__ import annotations

import dataclasses
import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tostatic.kernels.index import Shape, contiguous_strides
from tostatic.kernels.ir import DType
from tostatic.runtime.base.errors import Location
from tostatic.runtime.ir.program import AXES, BOOL, Variable
from tostatic.runtime.ir.view import View
from tostatic.runtime.ops import elementwise, structure
from tostatic.runtime.staging.context import current_context
from tostatic.runtime.staging.storage import Storage
from tostatic.runtime.staging.values import Array, Scalar, Staged

from .assignment import assign
from .casting import is_weak, scalar, supported_dtype
from .checks import is_equal, require
from .conversion import as_array
from .layout import Layout, alias, is_contiguous, layout_like, reindexed, transposed
from .operators import to_int
from .registry import NoLowering, implements, method, property_of
from .ufuncs import call_ufunc
from .variables import apply, cast, filled, integer, literal, positions


class Mirror(Storage):
    """A storage without contents, which converts each read from and each write to the original."""

    def __init__(
        self,
        original: Array,
        load: Callable[[], Variable],
        store: Callable[[Variable], None],
        take: Callable[[Any], Any],
        strides: Shape | None,
    ) -> None:
        super().__init__(load(), strides)
        self.original = original
        self.take = take
        """Function that takes the same view of the concrete original array."""
        self._load, self._store = load, store

    def version(self) -> Variable:
        return self._load()

    def write(self, variable: Variable) -> None:
        self._store(variable)
        self.written = True

    def clobber(self, write: Location | None) -> None:
        """Do nothing: a write that clobbers the mirror clobbers the original too."""


def _mirror(
    original: Array,
    layout: Layout,
    strides: Shape | None,
    convert: Callable[[Variable], Variable],
    store: Callable[[Array, Variable], None],
    take: Callable[[Any], Any],
) -> Array:
    """Make the view of `original` that reads through `convert` and writes through `store`."""
    stored = transposed(original, layout.order)
    storage = Mirror(
        original,
        lambda: convert(stored.read()),
        lambda variable: store(stored, variable),
        take,
        strides and layout.arrange(strides),
    )
    storage.may_alias(original.storage)
    window = dataclasses.replace(View.whole(storage.type.shape, layout.order), strides=strides)
    return Array(storage, window, original.writeable)


def _is_callers(array: Array) -> bool:
    storage = array.storage
    return _is_callers(storage.original) if isinstance(storage, Mirror) else bool(storage.external)


def _stored_items(old: Variable, new: Variable) -> Variable | None:
    """Return a mask of the items stored to turn `old` into `new`; None if all may have been.

    The others must not be written back to the caller's memory, which another thread may be writing.
    """
    op, emit = new.producer, current_context().emit
    if op is None or not any(each is old for each in op.inputs):
        return None
    if op.primitive is elementwise.where:
        return filled(op.inputs[0], new.shape) if op.inputs[2] is old else None
    if not op.primitive.updates or op.inputs[0] is not old:
        return None
    none, stored = filled(literal(False, BOOL), old.shape), literal(True, BOOL)
    if op.primitive is structure.scatter:
        return emit(structure.scatter, none, stored, *op.inputs[2:], combine=None)
    within = _stored_items(emit(structure.view, old, **op.attributes), op.inputs[1])
    return emit(structure.write, none, within or stored, **op.attributes)


def _write(target: Array, value: Variable, mask: Variable | None) -> None:
    target.write(value if mask is None else apply("where", mask, value, target.read()))


def _part(name: str, value: Any) -> Any:
    """Stage `value.real` or `value.imag`, which is a writable view if the array is complex."""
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

    def store(target: Array, new: Variable) -> None:
        op, old = new.producer, apply(name, target.read())
        if op and op.primitive is structure.write and op.inputs[0] is old:
            # A write to one item must not cost a pass over all of them.
            target = reindexed(target, op.attributes["shape"], op.attributes["map"])
            new, old = op.inputs[1], current_context().emit(structure.view, old, **op.attributes)
        parts = (new if each == name else apply(each, target.read()) for each in ("real", "imag"))
        mask = _stored_items(old, new) if _is_callers(target) else None
        _write(target, apply("make_complex", *parts), mask)

    strides = value.window.strides and tuple(2 * stride for stride in value.window.strides)
    take = operator.attrgetter(name)
    return _mirror(value, layout, strides, lambda whole: apply(name, whole), store, take)


def set_part(array: Array, name: str, value: Any) -> None:
    """Stage `array.real = value` or `array.imag = value`."""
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
    """Repeat each item of the last axis `times` times, and number the repetitions."""
    *outer, size = variable.shape
    shape, axis = (*outer, size * times), AXES[len(outer)]
    repeated = reindexed(Array.new(variable), shape, (*AXES[: len(outer)], axis // times))
    return repeated.read(), positions(axis % times, shape)


def _interleaved(variable: Variable, count: int) -> list[Variable]:
    """Return `variable[..., k::count]` for each `k`."""
    *outer, size = variable.shape
    array, kept, axis = Array.new(variable), AXES[: len(outer)], AXES[len(outer)]
    shape = (*outer, size // count)
    return [reindexed(array, shape, (*kept, axis * count + k)).read() for k in range(count)]


def _resized(bits: Variable, size: int) -> Variable:
    """Reinterpret unsigned integers as ones of `size` bytes, in little-endian order."""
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


def _resized_mask(mask: Variable, size: int, new_size: int) -> Variable:
    """Convert a mask of `size`-byte items to one of the `new_size`-byte items that they overlap."""
    if size >= new_size:
        return mask if size == new_size else _each_repeated(mask, size // new_size)[0]
    parts = _interleaved(mask, new_size // size)
    return functools.reduce(functools.partial(apply, "logical_or"), parts)


def _reinterpreted(variable: Variable, dtype: DType) -> Variable:
    """Return the bytes of `variable` as items of `dtype`, resizing the last axis if need be."""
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
    strides = array.window.strides
    if source.itemsize != dtype.itemsize or "c" in source.kind + dtype.kind:
        strides = _resized_strides(array, dtype, layout)

    def store(target: Array, variable: Variable) -> None:
        if source.kind == "b":
            raise NoLowering("this writes to a bool array through a view", "write to the array")

        def fitted(whole: Variable) -> Variable:
            return reindexed(Array.new(whole), target.sizes, AXES[: array.ndim]).read()

        mask = None
        if _is_callers(target):
            mask = _stored_items(_reinterpreted(target.read(), dtype), variable)
        if mask is not None:
            mask = fitted(_resized_mask(mask, dtype.itemsize, source.itemsize))
        _write(target, fitted(_reinterpreted(variable, source)), mask)

    take = operator.methodcaller("view", dtype)
    return _mirror(array, layout, strides, lambda whole: _reinterpreted(whole, dtype), store, take)


def _resized_strides(array: Array, dtype: DType, layout: Layout) -> Shape | None:
    """Return the strides of a view with another item size; None if they may not be whole items."""
    strides = array.window.strides
    if not array.ndim or strides is None or strides[-1] != 1 or layout.order[-1] != array.ndim - 1:
        raise NoLowering
    size = array.sizes[-1] * array.dtype.itemsize
    message = "When changing to a larger dtype, its size must divide that of the last axis."
    require(is_equal(size % dtype.itemsize, 0), ValueError, message)
    distances = [stride * array.dtype.itemsize for stride in strides[:-1]]
    if is_contiguous(array):
        return contiguous_strides((*array.sizes[:-1], size // dtype.itemsize))
    if any(distance % dtype.itemsize != 0 for distance in distances):
        return None
    return (*(distance // dtype.itemsize for distance in distances), 1)
