"""The functions that make and combine Tensors. They have Paddle's names and NumPy's behaviour."""

from __future__ import annotations

import builtins
import contextlib
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tostatic.kernels import cuda

from .places import CPUPlace, CUDAPlace, require_place
from .staging.stage import active_stage
from .staging.values import Scalar, Staged
from .tensor import Tensor, apply

_DEFAULT_TYPES = {"float64": "float32", "complex128": "complex64"}


def on(place: CPUPlace | CUDAPlace | None) -> contextlib.AbstractContextManager[Any]:
    """Makes a GPU the current device."""
    if not isinstance(place, CUDAPlace):
        return contextlib.nullcontext()
    cuda.default_device()
    device: contextlib.AbstractContextManager[Any] = sys.modules["cupy"].cuda.Device(
        place.device_id
    )
    return device


def _is_python_data(data: Any) -> bool:
    if isinstance(data, list | tuple):
        return builtins.all(map(_is_python_data, data))
    return data.weak if isinstance(data, Scalar) else not hasattr(data, "dtype")


def to_tensor(data: Any, dtype: Any = None, place: CPUPlace | CUDAPlace | None = None) -> Tensor:
    """A Tensor with a copy of `data`. Python floats become float32; arrays keep their dtype."""
    require_place(place)
    array = data._data if isinstance(data, Tensor) else data
    if not isinstance(array, Staged) and hasattr(array, "__cuda_array_interface__"):
        array = array.astype(dtype or array.dtype)
        array = array.get() if isinstance(place, CPUPlace) else array
    else:
        array = apply(np.array, array, dtype)._data
        if dtype is None and _is_python_data(data):
            array = array.astype(_DEFAULT_TYPES.get(array.dtype.name, array.dtype), copy=False)
    if array.dtype.kind not in "biufc":
        raise TypeError(f"a Tensor holds numbers or bools, not {array.dtype}")
    if isinstance(place, CUDAPlace) and active_stage() is None:
        with on(place):
            array = sys.modules["cupy"].asarray(array)
    return Tensor._wrap(array)


def _call(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Tensor:
    result: Tensor = apply(function, *args, **kwargs)
    return result


def zeros(shape: Any, dtype: Any = "float32") -> Tensor:
    return _call(np.zeros, shape, dtype)


def ones(shape: Any, dtype: Any = "float32") -> Tensor:
    return _call(np.ones, shape, dtype)


def full(shape: Any, fill_value: Any, dtype: Any = "float32") -> Tensor:
    return _call(np.full, shape, fill_value, dtype)


def zeros_like(x: Any, dtype: Any = None) -> Tensor:
    return _call(np.zeros_like, x, dtype)


def ones_like(x: Any, dtype: Any = None) -> Tensor:
    return _call(np.ones_like, x, dtype)


def arange(start: Any = 0, end: Any = None, step: Any = 1, dtype: Any = None) -> Tensor:
    """Ints give int64, and floats float32."""
    result = _call(np.arange, *((0, start) if end is None else (start, end)), step, dtype=dtype)
    return result if dtype else result.astype(_DEFAULT_TYPES.get(result.dtype.name, result.dtype))


def _reduction(function: Callable[..., Any]) -> Callable[..., Tensor]:
    def reduce(x: Any, axis: int | Sequence[int] | None = None, keepdim: bool = False) -> Tensor:
        return _call(function, x, tuple(axis) if isinstance(axis, list) else axis, keepdims=keepdim)

    reduce.__name__ = reduce.__qualname__ = function.__name__
    reduce.__doc__ = f"`numpy.{function.__name__}`, giving a Tensor."
    return reduce


def _elementwise(ufunc: np.ufunc) -> Callable[[Any], Tensor]:
    def function(x: Any) -> Tensor:
        return _call(ufunc, x)

    function.__name__ = function.__qualname__ = ufunc.__name__
    function.__doc__ = f"`numpy.{ufunc.__name__}`, giving a Tensor."
    return function


mean, sum, max, min, argmax = map(_reduction, (np.mean, np.sum, np.max, np.min, np.argmax))
abs, exp, log, sqrt, tanh = map(_elementwise, (np.abs, np.exp, np.log, np.sqrt, np.tanh))


def matmul(x: Any, y: Any) -> Tensor:
    return _call(np.matmul, x, y)


def where(condition: Any, x: Any, y: Any) -> Tensor:
    return _call(np.where, condition, x, y)


def reshape(x: Any, shape: Any) -> Tensor:
    return _call(np.reshape, x, shape)


def concat(x: Sequence[Any], axis: int = 0) -> Tensor:
    return _call(np.concatenate, x, axis)


def stack(x: Sequence[Any], axis: int = 0) -> Tensor:
    return _call(np.stack, x, axis)
