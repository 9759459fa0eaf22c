"""The aspects of a value that a guard may check, such as its type, and how each is put in words.

One function describes both the value that was traced and the one that fails the guard later, so
that a recompile can be reported as a change from one to the other.
"""

from __future__ import annotations

import enum
import itertools
import reprlib
from collections.abc import Callable
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from tostatic.kernels.wording import counted
from tostatic.runtime.tensor.tensor import Tensor

from .markers import UNBOUND
from .places import contents_of
from .user_code import name_of

_PLAIN = frozenset({type(None), bool, int, float, complex, str, bytes, slice, range})
_BRACKETS: dict[type, str] = {list: "[]", tuple: "()", set: "{}", frozenset: "{}"}
_ARRAY_PACKAGES = ("numpy", "scipy", "cupy", "cupyx")
_NUMPY_FUNCTION: type = type(np.sum)
_SHOWN_ITEMS = 6
_LONGEST_INT = 128
"""The most bits of an int that is spelled out. Python refuses to print a very long one."""


class Aspect(NamedTuple):
    """One property of a value. A guard reads as `{path} {verb} {describe(value)}`."""

    verb: str
    describe: Callable[[Any], str]
    is_structural: bool = False
    """Whether it seldom changes unless the code does, so that `explain()` only counts it."""


def describe(value: Any) -> str:
    """A short description of a value, which runs none of the user's code."""
    kind = type(value)
    if value is UNBOUND:
        return "missing"
    if kind is int and value.bit_length() > _LONGEST_INT:
        return f"an int of {value.bit_length()} bits"
    if kind in _PLAIN:
        return reprlib.repr(value)
    if kind in _BRACKETS and value:
        first = [*itertools.islice(value, _SHOWN_ITEMS + 1)]
        if {*map(type, first)} <= _PLAIN:
            return _listed(first, _BRACKETS[kind])
    if kind in _BRACKETS or kind is dict:
        return f"a {kind.__name__} of {counted(len(value), 'item')}"
    if kind is FunctionType:
        return f"the function {value.__qualname__} of line {value.__code__.co_firstlineno}"
    if kind is MethodType and type(value.__func__) is FunctionType:
        return f"the method {value.__qualname__}"
    if issubclass(kind, type | BuiltinFunctionType | np.ufunc) or kind is _NUMPY_FUNCTION:
        return name_of(value)
    if kind is ModuleType:
        return f"the module {value.__name__}"
    if issubclass(kind, enum.Enum):
        return f"{kind.__name__}.{value._name_}"
    if issubclass(kind, Tensor):
        return describe(value._data)
    if str(kind.__module__).partition(".")[0] in _ARRAY_PACKAGES:
        if issubclass(kind, np.generic | np.dtype):
            return repr(value)
        if hasattr(kind, "shape") and hasattr(value, "dtype"):
            return f"{value.dtype}[{', '.join(map(str, value.shape))}]"
    return f"an instance of {kind.__name__}"


def _listed(items: list[Any], brackets: str = "[]") -> str:
    shown = [*map(describe, items[:_SHOWN_ITEMS])] + ["..."] * (len(items) > _SHOWN_ITEMS)
    return ", ".join(shown).join(brackets)


def _keys(container: Any) -> str:
    noun = "keys" if isinstance(container, dict) else "members"
    return f"the {noun} {_listed([*contents_of(container)])}"


def _layout(array: Any) -> str:
    flags = array.flags
    if flags.c_contiguous or flags.f_contiguous:
        order = "C-contiguous" if flags.c_contiguous else "Fortran-contiguous"
    else:
        order = f"a view with strides {array.strides}"
    # CuPy's arrays have neither flag.
    is_writeable, is_aligned = getattr(flags, "writeable", True), getattr(flags, "aligned", True)
    return order + " and read-only" * (not is_writeable) + " and misaligned" * (not is_aligned)


VALUE = Aspect("is", describe)
"""A constant's value, or an array's dtype and shape."""
CODE = Aspect("is", describe, is_structural=True)
"""Which function, class or module a name refers to, or that it refers to nothing."""
TYPE = Aspect("has", lambda value: f"type {type(value).__name__}", is_structural=True)
DTYPE = Aspect("has", lambda array: f"dtype {array.dtype}")
RANK = Aspect("has", lambda array: f"rank {array.ndim}", is_structural=True)
LAYOUT = Aspect("is", _layout, is_structural=True)
LENGTH = Aspect("has", lambda items: counted(len(items), "item"))
KEYS = Aspect("has", _keys)
