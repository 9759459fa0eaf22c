"""Dispatch of NumPy calls while tracing: evaluate now, lower to primitives, or call on the host."""

from __future__ import annotations

import cmath
import functools
import inspect
import math
import sys
import types
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tostatic.runtime.base import exchange
from tostatic.runtime.base.errors import TranslationError
from tostatic.runtime.staging.partial_evaluation import NeedsValueError
from tostatic.runtime.staging.values import Array, Scalar, Staged

from . import assignment, reductions, ufuncs
from .casting import is_weak, quietly
from .conversion import as_array, holds_staged, leaves, scalar_if_0d, unwrapped
from .cupy_names import is_from_cupy, numpy_twin
from .registry import (
    FUNCTIONS,
    METHODS,
    PROPERTIES,
    CallableStandIn,
    Implementation,
    NoLowering,
    ObjectStandIn,
)
from .unrecorded import obeys_no_grad
from .written_arguments import member, written_by

_UFUNC_METHODS: dict[str, Implementation] = {
    "__call__": ufuncs.call_ufunc,
    "reduce": reductions.reduce,
    "accumulate": reductions.accumulate,
    "outer": ufuncs.outer,
    "at": assignment.at,
}
_CREATORS = frozenset(
    """array asarray asanyarray ascontiguousarray asfortranarray zeros ones empty full zeros_like
    ones_like empty_like full_like arange linspace logspace geomspace eye identity tri indices
    meshgrid tile repeat broadcast_to""".split()
)
"""Functions never evaluated while tracing: their results may be far larger than their arguments."""
_DESCRIPTIONS = (np.dtype, np.finfo, np.iinfo, np.ndindex, np.errstate)
"""Classes whose objects hold no array data, so they can be made while tracing."""
_SAME_AS_FUNCTION = "repeat trace diagonal searchsorted argpartition put".split()
"""Methods that take the same arguments as the function of their name, and share its lowering."""
_NO_VALUE = np._NoValue


def _library() -> Any:
    # It is built on this package, and importing it registers its lowerings.
    from . import library

    return library


def _module_of(function: Any) -> str:
    owner = getattr(function, "__self__", None)
    if isinstance(owner, np.random.RandomState) and owner is np.random.random.__self__:  # type: ignore[attr-defined]
        return "numpy.random"
    if isinstance(function, types.MethodType):
        return ""
    module = getattr(function, "__module__", None)
    return module if isinstance(module, str) else ""


def _unbound_method_name(function: Any) -> str | None:
    if isinstance(function, types.MethodDescriptorType) and function.__objclass__ is np.ndarray:
        return function.__name__
    return None


def is_array_function(function: Any) -> bool:
    """Whether this package stages calls of `function`, as it does NumPy's, CuPy's and `math`'s."""
    if isinstance(function, np.ufunc | BoundMethod | CallableStandIn):
        return True
    if _unbound_method_name(function):
        return True
    if isinstance(function, Staged) or not callable(function):
        return False
    if isinstance(getattr(function, "__self__", None), np.ufunc):
        return True
    if isinstance(function, type) and issubclass(function, BaseException):
        return False
    package, _, rest = _module_of(function).partition(".")
    if package == "scipy":
        is_numerical = rest.partition(".")[0] in ("special", "linalg", "fft", "signal", "ndimage")
        library = _library()
        return (
            is_numerical or library.is_distribution(function) or bool(library.public_name(function))
        )
    if isinstance(function, types.MethodType):
        return bool(_library().public_name(function)) or package == "numpy"
    return package in ("numpy", "math", "cmath") or is_from_cupy(function)


def _lookup(function: Any) -> Implementation | None:
    """Return the lowering of a function, a ufunc or a ufunc's method, or None."""
    _library()
    name = getattr(function, "__name__", "")
    if isinstance(function, Hashable) and function in FUNCTIONS:
        return FUNCTIONS[function]
    if (full_name := _library().public_name(function)) in FUNCTIONS:
        return FUNCTIONS[full_name]
    if isinstance(function, np.ufunc):
        return functools.partial(ufuncs.call_ufunc, function)
    owner = getattr(function, "__self__", None)
    if isinstance(owner, np.ufunc) and name in _UFUNC_METHODS:
        return functools.partial(_UFUNC_METHODS[name], owner)
    return None


@functools.cache
def _signature(implementation: Implementation) -> inspect.Signature:
    return inspect.signature(implementation)


def _accepts(implementation: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    if isinstance(implementation, functools.partial):
        return _accepts(implementation.func, (*implementation.args, *args), kwargs)
    try:
        _signature(implementation).bind(*args, **kwargs)
    except TypeError:
        return False
    return True


def _lowered(
    function: Any,
    implementation: Implementation | None,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
) -> Any:
    """Stage a call by its lowering, or as a host op if there is none for these arguments."""
    if implementation is not None and _accepts(implementation, args, kwargs):
        try:
            return implementation(*args, **kwargs)
        except NoLowering as refusal:
            try:
                return _staged(_library().fallback(function, args, kwargs))
            except NeedsValueError:
                raise
            except TranslationError as error:
                raise (refusal if refusal.is_specific else error) from None
    return _staged(_library().fallback(function, args, kwargs))


def _may_run_now(function: Any, values: Sequence[Any]) -> bool:
    """Whether a call can be constant-folded: its arguments are plain and the function is pure."""
    for leaf in leaves(values):
        is_code = callable(leaf) and not isinstance(leaf, type)
        is_array = isinstance(leaf, np.ndarray) or exchange.is_foreign(leaf)
        if is_code or is_array or isinstance(leaf, Iterator) or holds_staged(leaf):
            return False
    if isinstance(function, type):
        is_scalar_type = issubclass(function, np.generic) and function is not np.datetime64
        return is_scalar_type or function in (*_DESCRIPTIONS, _library().NAMESPACE_INFO)
    if getattr(function, "__self__", None) in (math, cmath):
        return True
    if getattr(function, "__name__", "") in _CREATORS:
        return False
    from .library.purity import pure_name

    try:
        pure_name(function)
    except TranslationError:
        return False
    return True


def _holds_array(value: Any) -> bool:
    return any(isinstance(leaf, np.ndarray) for leaf in leaves(value))


def _staged(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return as_array(value)
    if not _holds_array(value):
        return value
    items = [_staged(item) for item in value]
    return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)


def _written(function: Any, args: Any, kwargs: Any) -> tuple[Any, ...]:
    if isinstance(function, BoundMethod) and hasattr(np.ndarray, function.name):
        return written_by(member(function.name), (function.owner, *args), kwargs)
    return written_by(function, args, kwargs) if type(function).__hash__ is not None else ()


@obeys_no_grad(_written)
def call(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Stage a call of a function for which `is_array_function` holds."""
    args = unwrapped(tuple(args))
    kwargs = {name: unwrapped(value) for name, value in kwargs.items() if value is not _NO_VALUE}
    if isinstance(function, BoundMethod):
        return _call_method(function.name, (function.owner, *args), kwargs)
    if isinstance(function, CallableStandIn):
        return function(*args, **kwargs)
    if (name := _unbound_method_name(function)) is not None:
        if not args or not isinstance(args[0], Array | np.ndarray):
            raise TypeError(f"descriptor {name!r} requires a 'numpy.ndarray' object")
        return _call_method(name, (as_array(args[0]), *args[1:]), kwargs)
    if is_from_cupy(function):
        if function is sys.modules["cupy"].get_array_module:
            return np  # both modules' functions are staged alike, so either will do
        function = numpy_twin(function)
    if function is np.errstate and {"raise", "call", "log", "print"} & set(kwargs.values()):
        raise TranslationError(
            "compiled code does not report floating-point errors, as this `errstate` asks",
            "test the results with `np.isfinite` instead",
        )
    for argument in args:
        if isinstance(argument, ObjectStandIn):
            return argument.passed_to(function, args, kwargs)
    implementation = _lookup(function)
    if _may_run_now(function, (*args, *kwargs.values())):
        with quietly():
            value = function(*args, **kwargs)
        is_object = _library().is_unchanging(type(value))
        if not is_object and (implementation is None or not _holds_array(value)):
            return _staged(value)
    return _lowered(function, implementation, args, kwargs)


def _call_method(name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Stage a method of `args[0]`. A NumPy scalar runs an array's method as a 0-d array."""
    _library()
    owner, implementation = args[0], METHODS.get(name)
    if implementation is None and name in _SAME_AS_FUNCTION:
        value = call(getattr(np, name), args, kwargs)
    elif hasattr(np.ndarray, name) and not is_weak(owner) and isinstance(owner, Scalar):
        value = _lowered(
            getattr(np.ndarray, name), implementation, (as_array(owner), *args[1:]), kwargs
        )
    else:
        value = _lowered(getattr(owner.python_type, name), implementation, args, kwargs)
    return scalar_if_0d(value) if isinstance(owner, Scalar) and isinstance(value, Array) else value


class BoundMethod:
    """A method of a staged array or scalar, bound to that value."""

    def __init__(self, owner: Staged, name: str) -> None:
        self.owner = owner
        self.name = name

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return call(self, args, kwargs)

    def __repr__(self) -> str:
        return f"<method {self.name} of {self.owner!r}>"


def attribute(value: Staged, name: str) -> Any:
    """Stage `getattr(value, name)`."""
    kind = value.python_type
    # `hasattr(kind, name)` would also find what only classes have, such as `__call__`.
    if not any(name in vars(base) for base in kind.__mro__):
        shown = kind.__name__ if is_weak(value) else f"numpy.{kind.__name__}"
        raise AttributeError(f"'{shown}' object has no attribute '{name}'")
    _library()
    if name == "__class__":
        return kind
    if name in PROPERTIES:
        return obeys_no_grad()(PROPERTIES[name])(value)
    if name.startswith("__") and name not in METHODS and hasattr(type(value), name):
        return getattr(value, name)
    if not callable(getattr(kind, name)):
        raise TranslationError(
            f"the attribute `{name}` is not available in compiled code",
            "read it outside the compiled function",
        )
    return BoundMethod(value, name)
