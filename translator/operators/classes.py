"""Makes instances of the user's classes while tracing."""

from __future__ import annotations

import enum
import typing
from typing import Any

from tostatic.runtime.base.errors import TranslationError
from tostatic.runtime.staging.values import Scalar
from tostatic.translator.tracing.objects import has_plain_attributes
from tostatic.translator.tracing.trace import current_trace
from tostatic.translator.tracing.user_code import is_user_class

from . import dictionaries
from .calls import convert_call
from .members import bind
from .protocols import class_attribute, concretely, user_method
from .text import make_text


def instantiate(cls: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Trace a call of the user's class: its `__new__`, and then its `__init__`."""
    if method := user_method(cls, "__call__"):
        return method(*args, **kwargs)
    if isinstance(cls, enum.EnumMeta):
        return _enum_member(cls, *args, **kwargs)
    if typing.is_typeddict(cls):
        return convert_call(dict)(*args, **kwargs)
    owner, make = class_attribute(cls, "__new__")
    if issubclass(cls, tuple) and owner is not None and "_fields" in vars(owner):
        instance = _named_tuple(cls, args, kwargs)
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


def _named_tuple(cls: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Make a named tuple, capturing its defaults, which may be the caller's arrays or lists."""
    items, captures = cls.__new__(cls, *args, **kwargs), current_trace().captures
    given = {*cls._fields[: len(args)], *kwargs}
    parts = (
        item if name in given else captures.fixed(item, f"{cls.__qualname__}.{name}", constant=True)
        for name, item in zip(cls._fields, items, strict=True)
    )
    return tuple.__new__(cls, parts)


def _enum_member(cls: Any, value: Any) -> Any:
    def invalid() -> Any:
        raise ValueError(make_text("{!r} is not a valid {}".format, value, cls.__qualname__))

    by_value = {member.value: member for member in cls} if isinstance(value, Scalar) else {}
    is_closed = not (issubclass(cls, enum.Flag) or "_missing_" in vars(cls))
    if is_closed and dictionaries.is_keyed_by_data(by_value, value):
        return dictionaries.look_up(by_value, value, invalid)
    member = cls(concretely(value, "looking up an enum member"))
    return current_trace().captures.fixed(member, cls.__name__)


def allocate(cls: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Allocate an instance with the built-in `__new__` that the class inherits."""
    base = next(each for each in cls.__mro__ if not is_user_class(each) and "__new__" in vars(each))
    if base in (int, float, str):
        args = concretely(args, f"making a {cls.__qualname__}")
    elif base is tuple:
        args = tuple(map(convert_call(tuple), args))
    instance = base.__new__(cls, *args, **kwargs)
    if not (has_plain_attributes(instance) or isinstance(instance, BaseException)):
        raise TranslationError(
            f"a {cls.__qualname__} cannot be made in compiled code, "
            f"since it extends {base.__name__}",
            "make it before the call",
        )
    return current_trace().new(instance)
