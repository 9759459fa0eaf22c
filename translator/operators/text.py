"""Text that is formatted from run-time values."""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import Any

from tostatic.runtime.staging.values import Deferred, Rows, Staged
from tostatic.runtime.tensor import Tensor
from tostatic.translator.tracing import places
from tostatic.translator.tracing.markers import HostObject, Variant
from tostatic.translator.tracing.objects import is_plain_object
from tostatic.translator.tracing.trace import current_trace

from .ranges import StagedRange

_CONVERSIONS: dict[str | None, Callable[[Any], Any]] = {
    None: lambda value: value,
    "r": repr,
    "s": str,
    "a": ascii,
}


def is_late(value: Any) -> bool:
    """Whether its text may differ from call to call."""
    if isinstance(value, Staged | Tensor | Deferred | Variant | HostObject | Rows | StagedRange):
        return True
    if isinstance(value, BaseException):
        return is_late(value.args)
    if isinstance(value, tuple) or type(value) in (list, set):
        return any(map(is_late, value))
    if type(value) is dict:
        return any(map(is_late, places.contents_of(value).values()))
    if isinstance(value, enum.Enum):
        return False
    return is_plain_object(value) or current_trace().outside.find(value) is not None


def make_text(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """`function(*args, **kwargs)`, which gives a str: now if possible, else when it is needed."""
    if is_late((args, kwargs)):
        return Deferred(str, lambda args, kwargs: function(*args, **kwargs), args, kwargs)
    return function(*args, **kwargs)


def join_parts(*parts: Any) -> str:
    return "".join(
        part if isinstance(part, str) else format(_CONVERSIONS[part[1]](part[0]), part[2] or "")
        for part in parts
    )


def format_string(*parts: Any) -> Any:
    """An f-string: literal text, and `(value, conversion, specification)` for each field."""
    return make_text(join_parts, *parts)
