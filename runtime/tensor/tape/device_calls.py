"""Runs an eager NumPy call on CuPy arrays, adapting the spellings that CuPy refuses."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from tostatic.runtime.base.transfers import is_on_device
from tostatic.runtime.base.trees import flatten

from .calls import is_ufunc_or_operator

_REDUCTIONS: dict[Any, str] = {
    np.maximum.reduce: "max",
    np.minimum.reduce: "min",
    np.logical_and.reduce: "all",
    np.logical_or.reduce: "any",
}
"""The ufunc reductions that CuPy lacks, and the array methods that do the same."""


def call_on_device(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """`function(*args, **kwargs)`, where at least one operand is a CuPy array."""
    if function in _REDUCTIONS and len(args) <= 2:
        array, *axis = args
        options = {"axis": axis[0] if axis else 0, **kwargs}
        return getattr(_operand(array), _REDUCTIONS[function])(**options)
    if function is np.array and type(args[0]) in (list, tuple):
        return sys.modules["cupy"].array(_stacked(args[0]), *args[1:], **kwargs)
    if function is operator.setitem:
        args = (*args[:2], _operand(args[2]))
    elif function is not operator.getitem and is_ufunc_or_operator(function):
        args = map(_operand, args)
    return function(*args, **kwargs)


def _operand(value: Any) -> Any:
    """Converts a list or a 0-d NumPy array for CuPy. Larger NumPy arrays are left to be refused."""
    if type(value) is np.ndarray and not value.ndim:
        return value[()]
    return _stacked(value) if type(value) in (list, tuple) else value


def _stacked(value: Any) -> Any:
    """Nested lists of numbers and CuPy arrays, as one CuPy array."""
    cupy = sys.modules["cupy"]
    if type(value) in (list, tuple) and any(map(is_on_device, flatten(value))):
        return cupy.stack([_stacked(item) for item in value])
    return cupy.asarray(value)
