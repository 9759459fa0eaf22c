"""Built-ins on numbers and text, and the methods of immutable values."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator
from types import BuiltinMethodType, FunctionType, MethodDescriptorType, MethodWrapperType
from typing import Any

import numpy as np

from tostatic.runtime import functions
from tostatic.runtime.staging.values import Deferred, Staged, from_index
from tostatic.runtime.tensor.tensor import Tensor
from tostatic.translator.operators import characters
from tostatic.translator.operators.arithmetic import binary, unary
from tostatic.translator.operators.callee_table import Handler, handles, rule
from tostatic.translator.operators.comprehensions import collect
from tostatic.translator.operators.conditions import truth
from tostatic.translator.operators.members import StandInMethod
from tostatic.translator.operators.protocols import (
    adopt,
    as_one_number,
    concretely,
    python_type,
    require_understood,
    untensored,
    user_method,
)
from tostatic.translator.operators.ranges import make_range, to_index
from tostatic.translator.operators.text import make_text
from tostatic.translator.tracing.branches import dispatch

from .facades import buffers

_IMMUTABLE = (str, bytes, int, float, complex, range, slice, np.generic, np.dtype)
_CONVERSION_METHODS = {
    int: ("__int__", "__index__"),
    float: ("__float__", "__index__"),
    complex: ("__complex__", "__float__", "__index__"),
}
"""The special methods that each conversion tries, in order."""
_GIVE_TEXT = frozenset(
    "capitalize center format join ljust lower lstrip replace rjust rstrip strip "
    "title upper zfill".split()
)

handles(bool, operator.truth)(lambda value=False: truth(value))
handles(range)(make_range)
handles(abs, operator.abs)(lambda value: unary("abs", value))
handles(divmod)(lambda left, right: binary("divmod", left, right))
handles(operator.index)(lambda value: from_index(to_index(value)))
handles(slice)(slice)
handles(bytearray)(buffers.make_bytearray)


def _convert_number(builtin: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Trace `int`, `float` or `complex`."""
    for name in _CONVERSION_METHODS[builtin] if len(args) == 1 and not kwargs else ():
        if method := user_method(args[0], name):
            return dispatch(_convert_number, builtin, method())
        if hasattr(python_type(args[0]), name):
            break
    return _on_numbers(builtin, *map(as_one_number, args), **kwargs)


@handles(round)
def _round(number: Any, ndigits: Any = None) -> Any:
    digits = () if ndigits is None else (ndigits,)
    if method := number.round if isinstance(number, Tensor) else user_method(number, "__round__"):
        return method(*digits)
    return _on_numbers(round, number, *map(untensored, digits))


@handles(pow)
def _power(base: Any, exp: Any, mod: Any = None) -> Any:
    if mod is None:
        return binary("pow", base, exp)
    if method := user_method(base, "__pow__"):
        return method(exp, mod)
    return _on_numbers(pow, *map(untensored, (base, exp, mod)))


def _on_numbers(builtin: Any, /, *args: Any, **kwargs: Any) -> Any:
    if any(isinstance(each, Staged) for each in (*args, *kwargs.values())):
        return functions.NUMBER_BUILTINS[builtin](*args, **kwargs)
    return pure(builtin, *args, **kwargs)


def pure(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a pure function while tracing, on the concrete values of its arguments."""
    purpose = f"`{getattr(function, '__name__', 'this call')}`"
    args = tuple(collect("list", x) if isinstance(x, Iterator) else x for x in args)
    if (staged := buffers.call_builtin(function, args, kwargs)) is not NotImplemented:
        return staged
    for each in (*args, *kwargs.values()):
        require_understood(each, f"passed to {purpose}")
    keywords = {name: concretely(value, purpose) for name, value in kwargs.items()}
    return adopt(function(*concretely(args, purpose), **keywords))


for _builtin in _CONVERSION_METHODS:
    handles(_builtin)(functools.partial(_convert_number, _builtin))
for _function in (chr, bytes, object):
    handles(_function)(functools.partial(pure, _function))
for _function in (str, repr, ascii, format, hex, oct, bin):
    handles(_function, variants=True)(functools.partial(make_text, _function))


@handles(ord)
def _code(character: Any, /) -> Any:
    return (
        characters.code_of(character) if characters.is_staged(character) else pure(ord, character)
    )


def _call_text_method(owner: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    if name == "format_map":
        return dispatch(functools.partial(make_text, str.format_map, owner), *args, **kwargs)
    if name in _GIVE_TEXT:
        args = (collect("list", args[0]),) if name == "join" and len(args) == 1 else args
        return make_text(getattr(str, name), owner, *args, **kwargs)
    return pure(getattr(concretely(owner, f"`str.{name}`"), name), *args, **kwargs)


@rule
def _methods_of_immutables(callee: Any) -> Handler | None:
    if isinstance(callee, StandInMethod) and isinstance(callee.owner, Deferred):
        return functools.partial(_call_text_method, callee.owner, callee.name)
    if isinstance(callee, FunctionType) and callee.__globals__.get("__name__") == "enum":
        return lambda *args: callee(*concretely(args, "an operation on an enum"))
    if isinstance(callee, MethodDescriptorType) and callee.__objclass__ in _IMMUTABLE:
        return functools.partial(pure, callee)
    if not isinstance(callee, BuiltinMethodType | MethodWrapperType):
        return None
    owner = callee.__self__
    if isinstance(owner, str):
        return functools.partial(_call_text_method, owner, callee.__name__)
    if isinstance(owner, _IMMUTABLE) or any(owner is kind for kind in _IMMUTABLE):
        return functools.partial(pure, callee)
    return None
