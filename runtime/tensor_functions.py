"""The functions that make and combine Tensors. They have Paddle's names and NumPy's behaviour."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from . import exchange, randomness
from .places import CPUPlace, CUDAPlace, moved_to, require_place
from .places import on as on
from .staging.stage import active_stage
from .staging.values import Scalar
from .tensor import Tensor, apply

_DEFAULT_TYPES = {"float64": "float32", "complex128": "complex64"}


def _is_python_data(data: Any) -> bool:
    if isinstance(data, list | tuple):
        return builtins.all(map(_is_python_data, data))
    return data.weak if isinstance(data, Scalar) else not hasattr(data, "dtype")


def to_tensor(
    data: Any,
    dtype: Any = None,
    place: CPUPlace | CUDAPlace | None = None,
    stop_gradient: bool = True,
) -> Tensor:
    """A Tensor of `data`. Python floats become float32; arrays keep their dtype.

    Numbers, lists, NumPy and CuPy arrays and Tensors are copied. A `LoDTensor`, a DLPack capsule
    and another library's array are shared, unless `dtype` or `place` calls for a copy.
    """
    from .lod.tensor import LoDTensor

    require_place(place)
    if isinstance(data, LoDTensor):
        made = data.values if isinstance(data.values, Tensor) else Tensor._wrap(data.values)
    elif isinstance(data, Tensor):
        made = data.detach().copy(order="K")
    elif exchange.is_cupy_array(data):
        made = Tensor._wrap(data.copy(order="K"))
    elif active_stage() is None and exchange.is_foreign(data):
        made = from_dlpack(data)
    else:
        made = apply(np.array, data, dtype)
        made = made.detach() if isinstance(data, list | tuple) and not made.stop_gradient else made
        if dtype is None and _is_python_data(data):
            dtype = _DEFAULT_TYPES.get(made.dtype.name)
    if dtype is not None:
        made = made.astype(dtype, copy=False)
    if made.dtype.kind not in "biufc":
        raise TypeError(f"a Tensor holds numbers or bools, not {made.dtype}")
    if place is not None and active_stage() is None and made.place != place:
        made = Tensor._wrap(moved_to(made._data, place))
    if stop_gradient is not True:
        made.stop_gradient = stop_gradient
    return made


def from_dlpack(source: Any) -> Tensor:
    """A Tensor on the memory of a DLPack capsule, or of an object with `__dlpack__`."""
    if isinstance(source, Tensor):
        return source.detach()
    return Tensor._wrap(exchange.imported(source))


def to_dlpack(x: Tensor) -> Any:
    """A DLPack capsule on the memory of `x`. It can be used once."""
    if not isinstance(x, Tensor):
        raise TypeError(f"to_dlpack takes a Tensor, not a {type(x).__name__}")
    # Every consumer knows the old form, but only the new one can say "read-only".
    is_writeable = getattr(x._real("DLPack").flags, "writeable", True)
    return x.__dlpack__(max_version=None if is_writeable else (1, 0))


def randn(shape: Any, dtype: Any = "float32") -> Tensor:
    """Draws from the standard normal distribution."""
    return Tensor._wrap(randomness.normal(shape, dtype))


def rand(shape: Any, dtype: Any = "float32") -> Tensor:
    """Draws from the uniform distribution on [0, 1)."""
    return Tensor._wrap(randomness.uniform(shape, dtype))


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
