"""The facades of arrays and scalars of records, dates and durations: indexing and attributes."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tostatic.kernels.index import Index, Shape
from tostatic.kernels.ir import DType
from tostatic.runtime import functions
from tostatic.runtime.base import transfers
from tostatic.runtime.base.errors import TranslationError
from tostatic.runtime.base.nests import Nest, Opaque
from tostatic.runtime.functions.layout import alias
from tostatic.runtime.functions.reinterpreting import Mirror
from tostatic.runtime.staging.values import Array, Scalar, Staged, from_index
from tostatic.translator.operators.array_calls import array_operand, call_array_function
from tostatic.translator.operators.protocols import concretely
from tostatic.translator.tracing.branches import dispatch
from tostatic.translator.tracing.facades import Facade, FacadeRecipe
from tostatic.translator.tracing.results import ResultPacker, TracePacker

from . import columns
from .columns import Column, columns_of, is_time
from .ticks import LOOPS

_BINARY = {
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide},
    **{"floordiv": np.floor_divide, "mod": np.remainder, "divmod": np.divmod},
}
_COMPARISONS = {
    **{"lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal},
    **{"eq": np.equal, "ne": np.not_equal},
}
_UNARY = {"neg": np.negative, "pos": np.positive, "abs": np.absolute}


class Typed(Facade):
    """The base of the facades of records and times, with one part for each column of the dtype."""

    @property
    def columns(self) -> tuple[Column, ...]:
        return columns_of(self.dtype)

    @property
    def sizes(self) -> Shape:
        sizes: Shape = getattr(self.parts[0], "sizes", ())
        return sizes[: len(sizes) - len(self.columns[0].axes)]

    @property
    def ndim(self) -> int:
        return len(self.sizes)

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(map(from_index, self.sizes))

    @property
    def is_scalar(self) -> bool:
        return not issubclass(self.python_type, np.ndarray)

    def each_part(self, change: Callable[[Any, Column], Any], is_scalar: bool = False) -> Any:
        """The value of this dtype whose parts are `change(part, column)`."""
        return self.like(self.dtype, [*map(change, self.parts, self.columns)], is_scalar)

    def like(self, dtype: DType, parts: Sequence[Any], is_scalar: bool) -> Any:
        """Like `typed`, but a view or a copy of a `recarray` is one too."""
        return typed(dtype, parts, is_scalar, self.python_type is np.recarray)

    def as_array(self) -> Any:
        """The value as `np.asarray` gives it."""
        return self.each_part(lambda x, _: functions.as_array(x)) if self.is_scalar else self

    def copy(self) -> Any:
        return self.each_part(lambda part, _: part.copy(order="K"), self.is_scalar)

    def __copy__(self) -> Any:
        return self.copy() if self.is_mutable else self

    def __deepcopy__(self, memo: Any) -> Any:
        return self.__copy__()

    def attribute(self, name: str) -> Any:
        if name in ("dtype", "ndim", "shape"):
            return getattr(self, name)
        if name in ("size", "nbytes"):
            return math.prod(self.shape, start=1 if name == "size" else self.dtype.itemsize)
        if name == "itemsize":
            return self.dtype.itemsize
        if name == "T":
            return call_array_function(np.transpose, (self,), {})
        is_method = callable(getattr(self.python_type, name, None)) and hasattr(np.ndarray, name)
        if is_method and not name.startswith("_"):
            return functools.partial(_call_method, getattr(np.ndarray, name), self)
        return super().attribute(name)

    def operate(self, ufunc: np.ufunc, *operands: Any, **options: Any) -> Any:
        is_equality = ufunc in (np.equal, np.not_equal)
        if is_equality and self.is_scalar and is_time(self.dtype):
            if any(each is None for each in operands):
                return ufunc is np.not_equal
        try:
            return call_array_function(ufunc, operands, options)
        except TypeError:
            if is_equality:  # where the ufunc has no loop, the operator still has an answer
                self.refuse("compared with a value of another kind")
            raise


def _call_method(method: Any, owner: Typed, /, *args: Any, **kwargs: Any) -> Any:
    return call_array_function(method, (owner, *args), kwargs)


class TypedArray(Typed):
    """An ndarray of records or times."""

    python_type: type = np.ndarray

    def describe(self) -> str:
        return f"an array of dtype {self.dtype}"

    def extent(self) -> Index:
        if not self.ndim:
            raise TypeError("iteration over a 0-d array")
        return self.sizes[0]

    def item_at(self, position: Any) -> Any:
        return self[position]

    def __len__(self) -> Any:
        if not self.ndim:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    def __getitem__(self, key: Any) -> Any:
        entries = _entries(key)
        is_element = len(entries) == self.ndim and all(map(_is_integer, entries))
        if is_element:
            entries = tuple(x[()] if isinstance(x, Array) else x for x in entries)
        return self.each_part(lambda part, column: part[_padded(entries, column)], is_element)

    def __setitem__(self, key: Any, value: Any) -> None:
        dispatch(lambda option: self._store(_entries(key), option), value)

    def _store(self, entries: tuple[Any, ...], value: Any) -> None:
        from .conversion import assigned

        # The value may be a view of this array, with its fields in another order.
        sources = [functions.as_array(x).copy() for x in assigned(value, self.dtype).parts]
        for part, column, source in zip(self.parts, self.columns, sources, strict=True):
            part[_padded(entries, column) if column.axes else entries] = (
                source if source.ndim else source[()]
            )


def _entries(key: Any) -> tuple[Any, ...]:
    key = array_operand(key, tensors=False)
    return key if isinstance(key, tuple) else (key,)


def _is_integer(entry: Any) -> bool:
    if isinstance(entry, Staged | np.generic):
        return not entry.ndim and entry.dtype.kind in "iu"
    return isinstance(entry, int) and not isinstance(entry, bool)


def _padded(entries: tuple[Any, ...], column: Column) -> tuple[Any, ...]:
    """A subscript that leaves the column's own axes alone, and never gives a scalar."""
    rest = () if any(entry is Ellipsis for entry in entries) else (Ellipsis,)
    return (*entries, *rest, *[slice(None)] * len(column.axes))


class TimeArray(TypedArray):
    """An array of dates or durations, whose one part is its ticks."""

    @classmethod
    def assemble(cls, dtype: DType, *parts: Any) -> Any:
        return transfers.to_host(parts[0]).view(dtype)

    def __contains__(self, item: Any) -> Any:
        return self.operate(np.equal, self, item).any()


class Date(Typed):
    """A `datetime64` scalar, whose one part is its ticks."""

    python_type: type = np.datetime64
    is_mutable = False

    @classmethod
    def around(cls, dtype: DType, parts: Sequence[Any]) -> Any:
        return cls(dtype, parts) if isinstance(parts[0], Staged) else cls.assemble(dtype, *parts)

    @classmethod
    def assemble(cls, dtype: DType, *parts: Any) -> Any:
        return np.asarray(transfers.to_host(parts[0]), np.int64).view(dtype)[()]

    def describe(self) -> str:
        return f"a {self.dtype} scalar"


class Duration(Date):
    """A `timedelta64` scalar."""

    python_type = np.timedelta64

    def __bool__(self) -> Any:
        return self.parts[0] != 0


class _Fields(Typed):
    """Subscripts that name fields, for both an array of records and a single record."""

    def _parts_of(self, name: str) -> list[Any]:
        return [x for x, y in zip(self.parts, self.columns, strict=True) if y.path[0] == name]

    def field(self, name: str) -> Any:
        """The array that views a field, even if it has no axes."""
        if name not in (self.dtype.names or ()):
            raise ValueError(f"no field of name {name}")
        dtype, parts = self.dtype[name].base, self._parts_of(name)
        if dtype.names:
            if self.python_type in (np.recarray, np.record):
                self.refuse("asked for a field that has fields")
            return typed(dtype, parts)
        if columns_of(dtype)[0].is_opaque:
            raise TranslationError(
                f"the field `{name}` has dtype {dtype}, which compiled code cannot use",
                "use it outside the compiled function; it is kept with its record meanwhile",
            )
        view = alias(parts[0])
        if view.storage.external is None and self.dtype[name].itemsize < self.dtype.itemsize:
            # The column is dense, but NumPy's view has gaps, so that `ravel` would copy it.
            view.window = replace(view.window, strides=None)
        return TimeArray(dtype, [view]) if is_time(dtype) else view

    def set_field(self, name: str, value: Any) -> None:
        from .conversion import constant

        if name in (self.dtype.names or ()) and isinstance(value, str | bytes):
            dtype = self.dtype[name].base
            if dtype.kind in "SU":
                self._parts_of(name)[0][...] = constant(value, dtype)[0]
                return
        target = self.field(name)
        key = () if self.is_scalar and not target.ndim else ...
        if isinstance(target, Array):
            dispatch(lambda x: target.__setitem__(key, array_operand(x, tensors=False)), value)
        else:
            target[key] = value

    def operate(self, ufunc: np.ufunc, *operands: Any, **options: Any) -> Any:
        is_alike = all(isinstance(x, _Fields) and x.dtype == self.dtype for x in operands)
        has_raw_bytes = any(x.is_opaque and x.declared.kind not in "SU" for x in self.columns)
        if ufunc not in (np.equal, np.not_equal) or not is_alike or has_raw_bytes:
            self.refuse("an operand, except of `==` and `!=` with records of the same dtype,")
        if any(isinstance(x, RecArray) for x in operands):
            raise TranslationError(
                "comparing a `recarray` gives a `recarray` of bools, which cannot be compiled",
                "compare `np.asarray` of each, or their fields",
            )
        equal: Any = True
        for column, *pair in zip(self.columns, *(x.parts for x in operands), strict=True):
            loop = LOOPS[np.equal, "tt"] if is_time(column.declared) else operator.eq
            equal = equal & loop(*pair).all(axis=tuple(range(-len(column.axes), 0)))
        return equal if ufunc is np.equal else ~equal

    def some_fields(self, names: list[str]) -> Any:
        dtype = self.dtype[names]
        return self.like(dtype, [x for name in names for x in self._parts_of(name)], self.is_scalar)

    def nest(self, packer: TracePacker) -> Nest:
        if not isinstance(packer, ResultPacker):
            return super().nest(packer)
        if all(part.storage.external is not None for part in self.parts):
            view = Opaque(columns.enclosing, (self.dtype, packer.pack(self.parts[0])))
            if self.python_type is np.recarray:
                return Opaque(np.ndarray.view, (view, np.recarray))
            return Opaque(lambda array: array[()], (view,)) if self.is_scalar else view
        for part in self.parts:
            is_lasting = packer.has_other_views(part) and packer.trace.deferred.pending()
            if is_lasting or (isinstance(part.storage, Mirror) and part.writeable):
                raise TranslationError(
                    "these records would no longer share memory with another view of them",
                    "store or return a copy",
                )
        return super().nest(packer)


def _is_list_of_names(key: Any) -> bool:
    return type(key) is list and bool(key) and all(isinstance(each, str) for each in key)


class RecordArray(_Fields, TypedArray):
    """An array of records, held as a struct of arrays."""

    @classmethod
    def assemble(cls, dtype: DType, *parts: Any) -> Any:
        return columns.joined(dtype, parts)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            return self.field(key)
        return self.some_fields(key) if _is_list_of_names(key) else super().__getitem__(key)

    def __setitem__(self, key: Any, value: Any) -> None:
        if isinstance(key, str):
            self.set_field(key, value)
        elif _is_list_of_names(key):
            self.some_fields(key)[...] = value
        else:
            super().__setitem__(key, value)


class Record(_Fields):
    """One record, an `np.void`. Like NumPy's, it is a view of the array that it came from."""

    python_type: type = np.void

    @classmethod
    def assemble(cls, dtype: DType, *parts: Any) -> Any:
        return columns.joined(dtype, parts)[()]

    def describe(self) -> str:
        return "a record"

    def extent(self) -> Index:
        return len(self.dtype.names or ())

    def item_at(self, position: Any) -> Any:
        return self[position]

    def __len__(self) -> Any:
        return self.extent()

    def _name(self, key: Any) -> str:
        key, names = concretely(key, "choosing a field"), self.dtype.names or ()
        if isinstance(key, str):
            return key
        if not _is_integer(key):
            self.refuse("indexed in this way")
        if not -len(names) <= key < len(names):
            raise IndexError(f"invalid index ({key})")
        name: str = names[key]
        return name

    def __getitem__(self, key: Any) -> Any:
        if _is_list_of_names(key):
            return self.some_fields(key)
        field = self.field(self._name(key))
        return field if field.ndim else field[()]

    def __setitem__(self, key: Any, value: Any) -> None:
        self.set_field(self._name(key), value)


class _FieldAttributes(_Fields):
    """Fields that can also be named as attributes, unless the class has one of that name."""

    def _is_field(self, name: str) -> bool:
        return name in (self.dtype.names or ()) and not hasattr(self.python_type, name)

    def attribute(self, name: str) -> Any:
        return self[name] if self._is_field(name) else super().attribute(name)

    def store_attribute(self, name: str, value: Any) -> bool:
        """Assign to a field, and return whether `name` is one."""
        if self._is_field(name):
            self.set_field(name, value)
        return self._is_field(name)


class RecArray(_FieldAttributes, RecordArray):
    """An `np.recarray`, whose fields are also attributes."""

    python_type = np.recarray

    @classmethod
    def assemble(cls, dtype: DType, *parts: Any) -> Any:
        return columns.joined(dtype, parts).view(np.recarray)


class RecArrayItem(_FieldAttributes, Record):
    """One record of an `np.recarray`."""

    python_type = np.record


def typed(
    dtype: DType, parts: Sequence[Any], is_scalar: bool = False, is_recarray: bool = False
) -> Any:
    """The array with these parts. It is a scalar if `is_scalar`, or if they are scalars."""
    kind: type[Facade] = RecArray if is_recarray else RecordArray
    if is_scalar:
        kind = RecArrayItem if is_recarray or dtype.type is np.record else Record
    if dtype.names and kind in (RecArray, RecArrayItem):
        dtype = np.dtype((np.record, dtype))
    if not dtype.names:
        if is_scalar and isinstance(parts[0], Array):
            parts = [parts[0][()]]
        scalar_kind = Date if dtype.kind == "M" else Duration
        kind = TimeArray if isinstance(parts[0], Array) else scalar_kind
        if isinstance(parts[0], Scalar) and parts[0].weak:
            parts = [Scalar(parts[0].expression)]
    return FacadeRecipe(kind, dtype, getattr(parts[0], "ndim", 0)).build(parts)


def _operator(ufunc: np.ufunc, step: int) -> Callable[..., Any]:
    return lambda self, *other: self.operate(ufunc, *(self, *other)[::step])


def _in_place(ufunc: np.ufunc) -> Callable[..., Any]:
    return lambda self, other: self.operate(ufunc, self, other, out=self)


for _name, _ufunc in (_BINARY | _COMPARISONS | _UNARY).items():
    setattr(Typed, f"__{_name}__", _operator(_ufunc, 1))
for _name, _ufunc in _BINARY.items():
    setattr(Typed, f"__r{_name}__", _operator(_ufunc, -1))
    setattr(TypedArray, f"__i{_name}__", _in_place(_ufunc))
