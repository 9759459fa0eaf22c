"""The eager Tensor."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tostatic.runtime.staging.stage import active_stage
from tostatic.runtime.staging.values import BINARY, COMPARISONS, UNARY, Array, Scalar

# These give Python values or NumPy's own objects, which a Tensor passes on as they are.
_PLAIN = frozenset("shape ndim size dtype itemsize nbytes strides item tolist".split())


class Tensor:
    """An array that follows NumPy's rules, except that a scalar result is a 0-d Tensor.

    Make one with `to_tensor`, `zeros`, `ones` and the like. While a function is traced, the data
    is a staged array, so every method here serves eager and compiled code alike.
    """

    __slots__ = ("__weakref__", "_data")
    __array_priority__ = 2000
    __hash__ = object.__hash__
    _data: Any

    def __init__(self, data: Any, dtype: Any = None) -> None:
        self._data = apply(np.array, data, dtype)._data

    @staticmethod
    def _wrap(data: Any) -> Tensor:
        tensor = object.__new__(Tensor)
        tensor._data = data
        return tensor

    def _untracked(self) -> Any:
        """The data, for code through which no gradient flows."""
        return self._data

    def numpy(self) -> Any:
        """A copy of the contents, as a NumPy array on the host."""
        return self._data.get() if hasattr(type(self._data), "get") else self._data.copy()

    def __getattr__(self, name: str) -> Any:
        if name == "name" and isinstance(self._data, Array):
            return self._data.name
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"'Tensor' object has no attribute {name!r}")
        value = getattr(self._data, name)
        if name in _PLAIN:
            return value
        if callable(value):
            return lambda *args, **kwargs: apply(value, *args, **kwargs)
        return _wrapped(value, {})

    def __getitem__(self, key: Any) -> Any:
        return apply(operator.getitem, self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        apply(operator.setitem, self, key, value)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        return apply(ufunc if method == "__call__" else getattr(ufunc, method), *inputs, **options)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return apply(function, *args, **kwargs)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self._data, dtype, copy=copy)

    def __iter__(self) -> Iterator[Tensor]:
        return (self[position] for position in range(len(self)))

    def __len__(self) -> int:
        return len(self._data)

    def __bool__(self) -> bool:
        return bool(self._data)

    def __int__(self) -> int:
        return int(self._data)

    def __float__(self) -> float:
        return float(self._data)

    def __index__(self) -> int:
        return operator.index(self._data)

    def __format__(self, specification: str) -> str:
        return format(self._data, specification)

    def __str__(self) -> str:
        return str(self._data)

    def __repr__(self) -> str:
        return f"Tensor({self._data}, dtype={self._data.dtype})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Tensor._wrap, (self._data,)


def _unwrapped(value: Any, tensors: dict[int, Tensor]) -> Any:
    if isinstance(value, Tensor):
        tensors[id(value._data)] = value
        return value._data
    if type(value) in (list, tuple):
        return type(value)(_unwrapped(item, tensors) for item in value)
    if type(value) is slice:
        return slice(*_unwrapped((value.start, value.stop, value.step), tensors))
    return value


def _wrapped(value: Any, tensors: dict[int, Tensor]) -> Any:
    if id(value) in tensors:
        return tensors[id(value)]
    if isinstance(value, np.generic) or (isinstance(value, Scalar) and not value.weak):
        return apply(np.array, value)
    if isinstance(value, np.ndarray | Array) or hasattr(type(value), "__cuda_array_interface__"):
        return Tensor._wrap(value)
    if isinstance(value, list | tuple):
        items = [_wrapped(item, tensors) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    return value


def apply(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a NumPy function on the data of Tensors, and give Tensors back."""
    tensors: dict[int, Tensor] = {}
    args = _unwrapped(args, tensors)
    kwargs = {name: _unwrapped(value, tensors) for name, value in kwargs.items()}
    if active_stage() is not None:
        from tostatic.runtime import functions

        if functions.is_array_function(function):
            return _wrapped(functions.call(function, args, kwargs), tensors)
    return _wrapped(function(*args, **kwargs), tensors)


def _operator(function: Callable[..., Any], reflected: bool = False) -> Callable[..., Any]:
    if reflected:
        return lambda self, other: apply(function, other, self)
    return lambda self, *others: apply(function, self, *others)


for _name in BINARY:
    _function, _word = getattr(operator, _name, divmod), _name.rstrip("_")
    setattr(Tensor, f"__{_word}__", _operator(_function))
    setattr(Tensor, f"__r{_word}__", _operator(_function, reflected=True))
    if _function is not divmod:
        setattr(Tensor, f"__i{_word}__", _operator(getattr(operator, f"i{_word}")))
for _name in (*COMPARISONS, *UNARY):
    setattr(Tensor, f"__{_name}__", _operator(getattr(operator, _name)))
