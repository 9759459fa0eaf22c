"""Which of the caller's values are guarded by identity, and which by value."""

from __future__ import annotations

import numbers
import operator
import re
import weakref
from types import (
    BuiltinMethodType,
    FunctionType,
    GenericAlias,
    MethodType,
    ModuleType,
    UnionType,
)
from typing import Any

import numpy as np

from tostatic.translator.syntax import is_converted

from .markers import Marker
from .user_code import is_traced_library_function, is_user_function

BY_VALUE = (str, bytes, np.dtype, re.Pattern, range, frozenset, numbers.Rational, float)
_NUMPY_CONSTANTS = {type(each) for each in (np.sum, np.mgrid, np.ogrid, np.r_, np.c_, np.s_)} | {
    np.finfo,
    np.iinfo,
}
_GETTERS = (operator.itemgetter, operator.attrgetter, operator.methodcaller)
RETURNED_FUNCTIONS: weakref.WeakSet[FunctionType] = weakref.WeakSet()
"""The functions that compiled code defined and returned. Their code is already converted."""
RANDOM_STATE = (np.random.Generator, np.random.RandomState)


def is_fixed_by_identity(value: Any) -> bool:
    """Whether a guard on a value's identity is enough, since the trace cannot see it change."""
    if value is None or value is ... or value is NotImplemented:
        return True
    if isinstance(value, bool | Marker | type | ModuleType | np.ufunc):
        return True
    if isinstance(value, FunctionType):
        is_library = not (
            is_user_function(value)
            or is_traced_library_function(value)
            or hasattr(value, "__wrapped__")
        )
        return is_library or (is_converted(value.__code__) and value not in RETURNED_FUNCTIONS)
    if isinstance(value, BuiltinMethodType):
        return value.__self__ is None or isinstance(value.__self__, ModuleType)
    if isinstance(value, MethodType):  # as after `from numpy.random import random`
        return getattr(np.random, getattr(value, "__name__", ""), None) is value
    if type(value) is object or isinstance(value, _GETTERS):
        return True
    if type(value).__module__ == "typing" or isinstance(value, GenericAlias | UnionType):
        return True
    return type(value) in _NUMPY_CONSTANTS
