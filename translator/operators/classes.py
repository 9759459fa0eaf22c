"""Makes instances of the user's classes while tracing."""

from __future__ import annotations

import dataclasses
import enum
import inspect
from types import FunctionType
from typing import Any

from tostatic.runtime.errors import TranslationError
from tostatic.translator.tracing.objects import is_plain_object
from tostatic.translator.tracing.ownership import is_user_class
from tostatic.translator.tracing.trace import current_trace

from .calls import convert_call
from .members import bind, store_generic_attribute
from .protocols import class_attribute, concretely, user_method


def instantiate(cls: Any, /, *args: Any, **kwargs: Any) -> Any:
    if method := user_method(cls, "__call__"):
        return method(*args, **kwargs)
    if isinstance(cls, enum.EnumMeta):
        member = cls(*concretely(args, "looking up an enum member"), **kwargs)
        return current_trace().outside.fixed(member, cls.__name__)
    owner, make = class_attribute(cls, "__new__")
    if issubclass(cls, tuple) and hasattr(owner, "_fields"):
        instance = cls.__new__(cls, *args, **kwargs)
    elif owner is not None and is_user_class(owner):
        instance = convert_call(bind(make, None, cls))(cls, *args, **kwargs)
    elif owner is object:
        instance = allocate(cls)
        if cls.__init__ is object.__init__ and (args or kwargs):
            raise TypeError(f"{cls.__name__}() takes no arguments")
    else:
        instance = allocate(cls, *args, **kwargs)
    if isinstance(instance, cls) and cls.__init__ is not object.__init__:
        convert_call(bind(class_attribute(cls, "__init__")[1], instance, cls))(*args, **kwargs)
    return instance


def allocate(cls: Any, /, *args: Any, **kwargs: Any) -> Any:
    """The built-in `__new__` that the class inherits."""
    base = next(each for each in cls.__mro__ if not is_user_class(each) and "__new__" in vars(each))
    instance = base.__new__(cls, *args, **kwargs)
    if not (is_plain_object(instance) or isinstance(instance, tuple | BaseException)):
        raise TranslationError(
            f"a {cls.__qualname__} cannot be made in compiled code, "
            f"since it extends {base.__name__}",
            "make it before the call",
        )
    return current_trace().new(instance)


def is_dataclass_initializer(function: FunctionType, instance: Any) -> bool:
    return function.__name__ == "__init__" and any(
        vars(base).get("__init__") is function and "__dataclass_fields__" in vars(base)
        for base in type(instance).__mro__
    )


def initialize_dataclass(
    function: FunctionType, instance: Any, /, *args: Any, **kwargs: Any
) -> None:
    """What the generated `__init__` does, with its factories and `__post_init__` converted."""
    outside = current_trace().outside
    cls: Any = next(
        base for base in type(instance).__mro__ if vars(base).get("__init__") is function
    )
    given = inspect.signature(function).bind(instance, *args, **kwargs).arguments
    stored, extras = {field.name for field in dataclasses.fields(cls)}, []
    for name, field in cls.__dataclass_fields__.items():
        path = f"{cls.__qualname__}.{name}"
        if name not in stored and name not in inspect.signature(function).parameters:
            continue
        if name in given:
            value = given[name]
        elif field.default_factory is not dataclasses.MISSING:
            value = convert_call(outside.fixed(field.default_factory, path))()
        elif field.default is not dataclasses.MISSING:
            value = outside.fixed(field.default, path)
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
