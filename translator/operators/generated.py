"""The methods that `dataclasses` generates, which have no source to convert."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import sys
from collections.abc import Callable
from types import FunctionType
from typing import Any

from tostatic.runtime.staging.values import COMPARISONS
from tostatic.translator.tracing.trace import current_trace

from .arithmetic import binary
from .calls import convert_call
from .conditions import convert_and
from .members import load_attribute, store_generic_attribute
from .protocols import python_type, user_method


def dataclass_method(function: FunctionType, instance: Any) -> Callable[..., Any] | None:
    """Return a traceable replacement for a generated dataclass method, or None."""
    name = function.__name__
    for cls in type(instance).__mro__:
        own = vars(cls).get(name)
        if "__dataclass_fields__" in vars(cls) and function is inspect.unwrap(own or _compare):
            if name == "__init__":
                return functools.partial(_initialize, function, cls)
            if name.strip("_") in COMPARISONS:
                return functools.partial(_compare, name.strip("_"), cls)
    return None


def is_dataclass_repr(function: FunctionType) -> bool:
    module = function.__globals__.get("__name__")
    return function.__name__ == "__repr__" and module in ("dataclasses", "reprlib", "collections")


def _compare(name: str, cls: Any, left: Any, right: Any) -> Any:
    if python_type(left) is not python_type(right):
        return NotImplemented
    names = [field.name for field in dataclasses.fields(cls) if field.compare]
    if name == "eq" and sys.version_info >= (3, 13):  # it compares field by field, not two tuples
        tests = (functools.partial(_equal_field, n, left, right) for n in names)
        return left is right or convert_and(True, *tests)
    return binary(name, *(tuple(load_attribute(x, n) for n in names) for x in (left, right)))


def _equal_field(name: str, left: Any, right: Any) -> Any:
    return binary("eq", load_attribute(left, name), load_attribute(right, name))


def _initialize(
    function: FunctionType, cls: Any, instance: Any, /, *args: Any, **kwargs: Any
) -> None:
    """Emulate the generated `__init__`, with its factories and `__post_init__` converted."""
    captures = current_trace().captures
    given = inspect.signature(function).bind(instance, *args, **kwargs).arguments
    stored, extras = {field.name for field in dataclasses.fields(cls)}, []
    for name, field in cls.__dataclass_fields__.items():
        path = f"{cls.__qualname__}.{name}"
        if name not in stored and name not in inspect.signature(function).parameters:
            continue
        if name in given:
            value = given[name]
        elif field.default_factory is not dataclasses.MISSING:
            value = convert_call(captures.fixed(field.default_factory, path))()
        elif field.default is not dataclasses.MISSING:
            value = captures.fixed(field.default, path)
        else:
            continue
        if name not in stored:
            extras.append(value)
        elif cls.__dataclass_params__.frozen or not (
            setter := user_method(instance, "__setattr__")
        ):
            store_generic_attribute(instance, name, value)
        else:
            setter(name, value)
    if finish := user_method(instance, "__post_init__"):
        finish(*extras)
