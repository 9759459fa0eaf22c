"""Finds the methods that the user's classes define for Python's operators and built-ins."""

from __future__ import annotations

import abc
import enum
from collections.abc import Callable, Iterator, Sized
from types import FunctionType
from typing import Any, get_args

import numpy as np

from tostatic.runtime import functions
from tostatic.runtime.base.errors import TranslationError
from tostatic.runtime.base.trees import is_python_tuple
from tostatic.runtime.functions.operators import only_element
from tostatic.runtime.staging.storage import AliasingError
from tostatic.runtime.staging.values import Deferred, Scalar, Staged
from tostatic.runtime.tensor.tensor import NOT_ONE_NUMBER, Tensor
from tostatic.translator.tracing import rows
from tostatic.translator.tracing.facades import Facade, special_method
from tostatic.translator.tracing.markers import UNBOUND, HostObject
from tostatic.translator.tracing.objects import has_plain_attributes
from tostatic.translator.tracing.trace import current_trace
from tostatic.translator.tracing.user_code import is_traced_library_function, is_user_class


def python_type(value: Any) -> type:
    """Return what `type(value)` would be in the plain function."""
    is_stand_in = isinstance(value, Staged | Deferred | HostObject | Facade)
    found: type = (
        value.python_type if is_stand_in else getattr(type(value), "stands_for", type(value))
    )
    return found


def guard_registration(cls: type, kinds: Any) -> None:
    """Guard a failed type test against a later `register` of `cls` with an ABC in `kinds`."""
    for kind in kinds if isinstance(kinds, tuple) else get_args(kinds):
        guard_registration(cls, kind)
    is_open = isinstance(kinds, abc.ABCMeta) and not getattr(kinds, "_is_protocol", False)
    if is_open and (is_user_class(cls) or is_user_class(kinds)) and not issubclass(cls, kinds):
        guards = current_trace().guards
        guards.require(
            f"not {guards.constant(issubclass)}({guards.constant(cls)}, {guards.constant(kinds)})",
            f"{cls.__qualname__} is not registered as a {kinds.__qualname__}",
        )


def class_attribute(
    cls: type, name: str, after: type | None = None, appends: bool = False
) -> tuple[type | None, Any]:
    """Look `name` up in the MRO (past `after`), with guards. Return the class and the value."""
    captures = current_trace().captures
    order = cls.__mro__
    if len(order) > 2 and is_user_class(cls):
        captures.require_bases(cls)
    for base in order[order.index(after) + 1 :] if after else order:
        if is_user_class(base) and not isinstance(base, enum.EnumMeta):
            found = current_trace().overlays.of_attribute(base, name).read(appends)
        else:
            found = vars(base).get(name, UNBOUND)
            if isinstance(found, FunctionType) and is_user_class(base):
                found = captures.fixed(found, f"{base.__qualname__}.{name}")
        if found is not UNBOUND:
            return base, found
    return None, UNBOUND


def user_method(value: Any, name: str) -> Callable[..., Any] | None:
    """Return a special method, bound and converted, if it is Python code to trace; else None."""
    from .calls import convert_call
    from .members import bind

    if not is_user_class(type(value)):
        return special_method(value, name) if isinstance(value, Facade) else None
    owner, found = class_attribute(type(value), name)
    if (
        owner is None
        or found is None
        or not (is_user_class(owner) or is_traced_library_function(found))
    ):
        return None
    if not isinstance(found, FunctionType) and not callable(found):
        return None
    return convert_call(bind(found, value, type(value)))


def require_understood(value: Any, use: str) -> None:
    """Refuse an object of the caller's whose state no guard can see."""
    if isinstance(value, Facade):
        value.refuse(use)
    found = current_trace().captures.find(value)
    opaque = isinstance(value, HostObject) or (
        found is not None
        and found.real is value
        and not (has_plain_attributes(value) or isinstance(value, enum.Enum | FunctionType))
    )
    if opaque:
        name = f"`{found.source.path}`" if found else "this object"
        if python_type(value) is list:
            raise AliasingError(f"{name} is both appended to and read")
        raise TranslationError(
            f"{name} is a {python_type(value).__qualname__}, "
            f"which cannot be {use} in compiled code",
            _conversion_for(value),
        )


def _conversion_for(value: Any) -> str:
    module = python_type(value).__module__
    if module.startswith("numpy.ma"):
        return "pass its `data` and its `mask` as two arrays"
    if module.startswith(("scipy.sparse", "cupyx.scipy.sparse")):
        return "pass its `tocsr()` or its `toarray()`"
    if isinstance(value, np.matrix):
        return "pass `np.asarray` of it, and write `@` for its `*`"
    if isinstance(value, Iterator):
        return "pass a `list` of its items, or make it inside the function"
    return "convert it to a NumPy array or a plain Python value before the call"


def adopt(value: Any) -> Any:
    """Bring a new value into the trace: stage an array, or record when a container was made."""
    if type(value) is np.ndarray:
        return functions.as_array(value)
    if isinstance(value, list | dict | set) or hasattr(type(value), "__next__"):
        return current_trace().new(value)
    return value


def untensored(value: Any) -> Any:
    return value._untracked() if isinstance(value, Tensor) else value


def as_one_number(value: Any) -> Any:
    """What `int` or `float` converts: for a Tensor of any rank, its only element."""
    data = untensored(value)
    if data is value or not data.ndim:
        return data
    return Scalar(only_element(functions.as_array(data), TypeError, NOT_ONE_NUMBER))


def concretely(value: Any, purpose: str) -> Any:
    """Replace staged numbers and text in `value` by their concrete values, or refuse."""
    if isinstance(value, Staged | Deferred):
        return value.concrete(purpose)
    if isinstance(value, Facade):
        value.refuse(f"used for {purpose}")
    if type(value) in (tuple, list):
        return type(value)(concretely(item, purpose) for item in rows.expanded(value, purpose))
    if type(value) is slice:
        return slice(*concretely((value.start, value.stop, value.step), purpose))
    return value


def as_key(value: Any) -> Any:
    """Make a concrete dict key or set member, guarding a captured object by its identity."""
    if is_python_tuple(value):
        return tuple.__new__(type(value), map(as_key, value))
    if isinstance(value, Staged) and type(value).__hash__ is None:
        raise TypeError("unhashable type: 'numpy.ndarray'")
    if issubclass(getattr(type(value), "stands_for", object), Sized):
        raise TranslationError(
            f"a {python_type(value).__name__} that depends on the data cannot be a key",
            "use a number, a string or a tuple of them",
        )
    captures = current_trace().captures
    found = captures.find(value)
    if found is not None and found.real is value:
        captures.require_identity(found.source, value)
    if user_method(value, "__hash__") and not _is_frozen(value):
        raise TranslationError(
            f"a {type(value).__qualname__} with its own `__hash__` cannot be a key here",
            "use a number, a string or a tuple of them",
        )
    return concretely(value, "a dict key or set member")


def _is_frozen(value: Any) -> bool:
    return bool(getattr(getattr(value, "__dataclass_params__", None), "frozen", False))
