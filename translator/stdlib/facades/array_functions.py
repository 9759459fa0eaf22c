"""Stages the NumPy calls that take or make records and times: creating, copying and moving them."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tostatic.kernels.ir import DType
from tostatic.runtime import functions
from tostatic.runtime.base.errors import TranslationError
from tostatic.runtime.base.trees import flatten
from tostatic.runtime.functions import NoLowering
from tostatic.runtime.functions.conversion import constant, to_indices
from tostatic.runtime.functions.layout import alias, perhaps_view
from tostatic.runtime.staging.values import Array, Staged, from_index
from tostatic.translator.operators.array_calls import array_operand
from tostatic.translator.operators.text import may_vary
from tostatic.translator.tracing.devices import is_cupy_function
from tostatic.translator.tracing.facades import TIME_SCALARS, Facade
from tostatic.translator.tracing.records import Records
from tostatic.translator.tracing.user_code import name_of

from .columns import columns_of, is_time, is_typed
from .conversion import assigned, converted, dtypes_in, filled, require_no_clock, sample
from .conversion import lift as lift
from .ticks import sort_key, staged
from .time_functions import TIME_FUNCTIONS, call_ufunc, in_common_unit
from .typed_arrays import RecArray, RecordArray, TimeArray, Typed, typed

_Implementation = Callable[..., Any]
_FUNCTIONS: dict[str, _Implementation] = {}
"""The implementations that serve records and times alike, by NumPy's name for them."""
_DTYPE_POSITIONS = {
    **dict.fromkeys("array asarray asanyarray zeros ones empty astype view".split(), 1),
    **{"zeros_like": 1, "empty_like": 1, "full": 2, "full_like": 2, "arange": 3},
}
"""The functions that can make records or times from other values, and where they take a dtype."""


def _implements(*names: str) -> Callable[[_Implementation], _Implementation]:
    def register(function: _Implementation) -> _Implementation:
        _FUNCTIONS.update(dict.fromkeys(names, function))
        return function

    return register


def call(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Stage a NumPy call that takes or makes records or times; else return NotImplemented."""
    if isinstance(function, functions.BoundMethod):
        if function.name not in _DTYPE_POSITIONS:
            return NotImplemented
        function, args = getattr(np.ndarray, function.name), (function.owner, *args)
    name = getattr(function, "__name__", "")
    values = (*args, *kwargs.values())
    has_typed = any(True for _ in dtypes_in(values))
    makes_scalar = any(function is kind for kind in TIME_SCALARS)
    if not (has_typed or makes_scalar or _makes_typed(name, args, kwargs)):
        return NotImplemented
    is_method = getattr(function, "__objclass__", None) is np.ndarray
    if not (is_method or getattr(np, name, None) is function) or is_cupy_function(function):
        return _declined(function, values)
    if makes_scalar:
        return _scalar(function, *args, **kwargs)
    if not may_vary(values) and name not in _DTYPE_POSITIONS and not _has_sequence(args):
        return NotImplemented
    if any(isinstance(leaf, RecArray) for leaf in flatten(values)):
        if function is np.asarray and len(values) == 1 and isinstance(values[0], RecArray):
            return typed(values[0].dtype, values[0].parts)
        # NumPy's functions differ in whether they keep the subclass.
        if not (name in ("sort", "argsort") or (is_method and name in ("copy", "fill"))):
            raise _refusal(function)
    implementation = _implementation(function, name, is_method, values)
    if implementation is None or not _accepts(implementation, args, kwargs):
        return _declined(function, values)
    try:
        return implementation(*args, **kwargs)
    except NoLowering as refusal:
        if refusal.is_specific:
            raise
        raise _refusal(function) from None


def _implementation(
    function: Any, name: str, is_method: bool, values: Sequence[Any]
) -> _Implementation | None:
    if isinstance(function, np.ufunc):
        return functools.partial(call_ufunc, function)
    has_records = any(dtype.names for dtype in dtypes_in(values))
    found = (_RECORD_FUNCTIONS if has_records else TIME_FUNCTIONS).get(name, _FUNCTIONS.get(name))
    if is_method and found is not None and name == "sort":
        return functools.partial(_sort_in_place, found)
    return _METHODS.get(name, found) if is_method else found


def _has_sequence(args: Sequence[Any]) -> bool:
    return any(isinstance(each, list | tuple) for each in args)


def _makes_typed(name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    position = _DTYPE_POSITIONS.get(name)
    if position is None:
        return False
    dtype = args[position] if position < len(args) else kwargs.get("dtype")
    is_spelled = isinstance(dtype, str | list | dict | np.dtype) or any(
        dtype is kind for kind in TIME_SCALARS
    )
    return is_spelled and not may_vary(dtype) and is_typed(np.dtype(dtype))


def _accepts(implementation: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    try:
        inspect.signature(implementation).bind(*args, **kwargs)
    except TypeError:
        return False
    return True


def _declined(function: Any, values: Sequence[Any]) -> Any:
    """Leave a call with constant times to the usual path, and refuse any other."""
    if any(isinstance(leaf, Facade | Records) for leaf in flatten(values)):
        raise _refusal(function)
    return NotImplemented


def _refusal(function: Any) -> TranslationError:
    return TranslationError(
        f"this call of `{name_of(function)}` on records, dates or durations cannot be compiled",
        "call it on a numeric field, or on the counts that `astype(np.int64)` gives",
    )


def _dtype(given: Any) -> DType | None:
    return None if given is None else np.dtype(given)


def _scalar(kind: Any, /, *args: Any) -> Any:
    """`np.datetime64(...)` and `np.timedelta64(...)`."""
    if not may_vary(args):
        require_no_clock(args[:1])
        return kind(*args)
    value, *unit = args
    unit = constant(unit, "choosing a unit")
    if not isinstance(value, Typed | Staged) or value.python_type is np.ndarray:
        raise _refusal(kind)
    result = converted(value, kind(sample(value), *unit).dtype)
    return typed(result.dtype, result.parts, is_scalar=True)


@_implements("zeros", "empty")
def _zeros(shape: Any, dtype: Any, order: Any = "C") -> Any:
    return filled(shape, np.dtype(dtype), order)


@_implements("ones")
def _ones(shape: Any, dtype: Any) -> Any:
    return _full(shape, 1, dtype)


@_implements("full")
def _full(shape: Any, fill_value: Any, dtype: Any = None) -> Any:
    dtype = _dtype(dtype)
    if dtype is not None and not is_typed(dtype):
        raise NoLowering
    if dtype is not None and dtype.names and isinstance(fill_value, tuple | list):
        raise NoLowering  # NumPy takes it for an array of numbers, not for a record
    value = converted(fill_value, dtype)
    if dtype is not None and value.dtype != dtype:
        raise NoLowering
    array = filled(shape, value.dtype)
    array[...] = value
    return array


@_implements("zeros_like", "empty_like")
def _zeros_like(a: Any, dtype: Any = None) -> Any:
    model = converted(a) if any(True for _ in dtypes_in(a)) else staged(np.asarray, _plain(a))
    dtype = _dtype(dtype) or model.dtype
    if isinstance(model, Typed) and model.dtype.names or dtype.names:
        return (
            filled(model.shape, dtype) if is_typed(dtype) else staged(np.zeros, model.shape, dtype)
        )
    numbers = model.parts[0] if isinstance(model, Typed) else model
    if not is_time(dtype):
        return staged(np.zeros_like, numbers, dtype)
    return typed(dtype, [staged(np.zeros_like, numbers, np.int64)])


@_implements("full_like")
def _full_like(a: Any, fill_value: Any, dtype: Any = None) -> Any:
    array = _zeros_like(a, dtype)
    if not isinstance(array, TimeArray):
        raise NoLowering
    array[...] = converted(fill_value, array.dtype)
    return array


def _plain(value: Any) -> Any:
    return array_operand(value, tensors=False)


@_implements("asarray", "asanyarray")
def _asarray(a: Any, dtype: Any = None) -> Any:
    dtype = _dtype(dtype)
    if dtype is None or is_typed(dtype):
        return converted(a, dtype).as_array()
    times = converted(a)
    if not is_time(times.dtype) or not isinstance(a, Typed):
        raise NoLowering
    return functions.as_array(times.parts[0]).astype(dtype)


@_implements("array")
def _array(object: Any, dtype: Any = None, *, copy: Any = True) -> Any:
    if copy is not True:
        raise NoLowering
    array = _asarray(object, dtype)
    return array.copy() if isinstance(array, Typed) else array


@_implements("astype")
def _astype(x: Any, dtype: Any, *, copy: Any = True) -> Any:
    if not constant(copy, "`copy`") and x.dtype == np.dtype(dtype):
        return x
    is_scalar = x.python_type is not np.ndarray
    array = _array(x if isinstance(x, Typed) else functions.as_array(x), dtype)
    return array[()] if is_scalar else array


@_implements("copy")
def _copy(a: Any) -> Any:
    return _array(a)


@_implements("view")
def _view(a: Any, dtype: Any = None) -> Any:
    if dtype is None:
        return a.each_part(lambda part, _: alias(part)) if not a.is_scalar else a
    if dtype is np.recarray and isinstance(a, RecordArray):
        return typed(a.dtype, a.parts, is_recarray=True)
    dtype = np.dtype(dtype)
    if dtype.names or a.dtype.names or a.dtype.itemsize != 8 or dtype.itemsize != 8:
        raise NoLowering
    numbers = functions.as_array(a.parts[0] if isinstance(a, Typed) else a)
    view = numbers.view(np.int64 if is_time(dtype) else dtype)
    view = TimeArray(dtype, [view]) if is_time(dtype) else view
    return view if a.python_type is np.ndarray else view[()]


for _name in ("shape", "ndim", "size"):
    _FUNCTIONS[_name] = functools.partial(lambda name, a: converted(a).attribute(name), _name)


@_implements("reshape")
def _reshape(a: Any, shape: Any) -> Any:
    array, sizes = _asarray(a), [*map(from_index, to_indices(_plain(shape)))]
    return array.each_part(lambda part, column: part.reshape((*sizes, *column.axes)))


def _flatten(a: Any) -> Any:
    return _asarray(a).each_part(lambda part, column: part.copy().reshape(-1, *column.axes))


@_implements("ravel")
def _ravel(a: Any) -> Any:
    array = _asarray(a)
    if is_time(array.dtype):
        return array.each_part(lambda part, _: part.ravel())
    # The strides of the fields do not tell whether the records lie side by side.
    return typed(array.dtype, [*map(perhaps_view, _flatten(array).parts, array.parts)])


@_implements("transpose")
def _transpose(a: Any) -> Any:
    array = _asarray(a)
    axes = [*reversed(range(array.ndim))]
    return array.each_part(lambda part, _: part.transpose((*axes, *range(array.ndim, part.ndim))))


def _axis(array: Typed, axis: Any) -> Any:
    """An axis of the array, as an axis of its parts, which may have more of them."""
    if axis is not None:
        return np.lib.array_utils.normalize_axis_index(constant(axis, "an axis"), array.ndim)
    if not any(column.axes for column in array.columns):
        return None
    if array.ndim != 1:
        raise NoLowering
    return 0


def _along_an_axis(function: Any) -> _Implementation:
    def move(a: Any, amount: Any, /, axis: Any = None) -> Any:
        array, amount = _asarray(a), _plain(amount)
        axis = _axis(array, axis)
        return array.each_part(
            lambda part, _: functions.as_array(staged(function, part, amount, axis))
        )

    return move


for _function in (np.roll, np.repeat, np.delete):
    _FUNCTIONS[_function.__name__] = _along_an_axis(_function)


@_implements("take")
def _take(a: Any, indices: Any, axis: Any = None) -> Any:
    array = _asarray(a) if axis is not None else _flatten(a)
    indices = staged(np.asarray, _plain(indices), np.intp)
    picked = array[*[slice(None)] * (0 if axis is None else _axis(array, axis)), indices]
    return picked.copy() if isinstance(picked, Typed) else picked


@_implements("flip")
def _flip(m: Any, axis: Any = None) -> Any:
    array = _asarray(m)
    axes = range(array.ndim) if axis is None else [_axis(array, axis)]
    return array[*(slice(None, None, -1 if k in axes else 1) for k in range(array.ndim))]


@_implements("concatenate")
def _concatenate(arrays: Any, /, axis: Any = 0) -> Any:
    if not isinstance(arrays, list | tuple) or any(isinstance(x, Records) for x in arrays):
        raise NoLowering
    if not any(dtype.names for dtype in dtypes_in(arrays)):
        pieces, dtype = in_common_unit(arrays)
        return typed(dtype, [staged(np.concatenate, pieces, axis)])
    records = [*map(_asarray, arrays)]
    dtype = np.result_type(*(each.dtype for each in records))
    axis = _axis(records[0], axis)
    columns = zip(*(converted(each, dtype).parts for each in records), strict=True)
    return typed(dtype, [staged(np.concatenate, pieces, axis) for pieces in columns])


@_implements("append")
def _append(arr: Any, values: Any, axis: Any = None) -> Any:
    pair = (arr, values) if axis is not None else (_flatten(arr), _flatten(values))
    return _concatenate(pair, 0 if axis is None else axis)


def _fill(a: Any, value: Any) -> None:
    source = assigned(value, a.dtype)
    if a.is_scalar or source.ndim:
        raise NoLowering
    a[...] = source


def _sort_in_place(sort: _Implementation, a: Any, /, *args: Any, **kwargs: Any) -> None:
    if a.is_scalar or not _accepts(sort, (a, *args), kwargs):
        raise NoLowering
    a[...] = sort(a, *args, **kwargs)


def _argsort_records(
    a: Any, axis: Any = -1, kind: Any = None, order: Any = None, *, stable: Any = None
) -> Any:
    """Sort by the fields in `order`, and break ties with the others."""
    if not isinstance(a, RecordArray) or a.ndim != 1 or axis not in (0, -1):
        raise NoLowering
    np.argsort(sample(a), order=order)
    first = [order] if isinstance(order, str) else [*(order or ())]
    keys: list[Array] = []
    for name in dict.fromkeys((*first, *(a.dtype.names or ()))):
        field = a.some_fields([name])
        for part, column in zip(field.parts, columns_of(field.dtype), strict=True):
            is_text = column.declared.kind in "SU" and column.declared.isnative
            if len(column.axes) > is_text or (column.is_opaque and not is_text):
                raise NoLowering
            if is_text:
                keys += (part[:, k] for k in range(column.axes[0]))
            else:
                keys.append(sort_key(part) if is_time(column.declared) else part)
    return staged(np.lexsort, keys[::-1])


def _sort_records(
    a: Any, axis: Any = -1, kind: Any = None, order: Any = None, *, stable: Any = None
) -> Any:
    return a[_argsort_records(a, axis, order=order)]


def _where_records(condition: Any, x: Any, y: Any, /) -> Any:
    x, y, condition = _asarray(x), _asarray(y), staged(np.asarray, _plain(condition))
    dtype = np.where(True, sample(x), sample(y)).dtype
    parts = zip(
        columns_of(dtype), converted(x, dtype).parts, converted(y, dtype).parts, strict=True
    )
    chosen = (staged(np.where, condition[..., *[None] * len(c.axes)], a, b) for c, a, b in parts)
    return typed(dtype, [*chosen])


def _item(a: Any) -> Any:
    if not (
        a.is_scalar and a.dtype.names and all(a.dtype[x].kind in "biufc" for x in a.dtype.names)
    ):
        raise NoLowering
    return tuple(a[name].item() for name in a.dtype.names)


_RECORD_FUNCTIONS: dict[str, _Implementation] = {
    "where": _where_records,
    "sort": _sort_records,
    "argsort": _argsort_records,
}
_METHODS: dict[str, _Implementation] = {
    "copy": lambda a: a.copy() if a.is_scalar else a.each_part(lambda part, _: part.copy()),
    "fill": _fill,
    "flatten": _flatten,
    "item": _item,
    "reshape": lambda a, first, *rest: _reshape(a, (first, *rest) if rest else first),
    "tolist": _item,
}
"""The methods that are not the function of the same name."""
