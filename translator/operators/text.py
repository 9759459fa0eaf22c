"""Text that is formatted from run-time values."""

from __future__ import annotations

import enum
import operator
from collections.abc import Callable, Hashable, ItemsView, KeysView, ValuesView
from types import MappingProxyType
from typing import Any

from tostatic.runtime.base import texts
from tostatic.runtime.base.nests import Nest, Opaque
from tostatic.runtime.ir.program import INT64
from tostatic.runtime.staging.host import Result, call_on_host
from tostatic.runtime.staging.values import Deferred, Rows, Staged
from tostatic.runtime.tensor.tensor import Tensor
from tostatic.translator.tracing import calls_in_progress, places
from tostatic.translator.tracing.facades import Facade
from tostatic.translator.tracing.markers import HostObject, Variant
from tostatic.translator.tracing.objects import is_plain_object
from tostatic.translator.tracing.results import reaches_the_caller
from tostatic.translator.tracing.strategy import Hint
from tostatic.translator.tracing.trace import current_trace

from .ranges import StagedRange

_CONVERSIONS: dict[str | None, Callable[[Any], Any]] = {
    None: lambda value: value,
    "r": repr,
    "s": str,
    "a": ascii,
}


def may_vary(value: Any) -> bool:
    """Whether the text of `value` may differ from call to call."""
    if isinstance(value, Staged | Tensor | Deferred | Variant | HostObject | Rows | StagedRange):
        return True
    if isinstance(value, Facade):
        return True
    if isinstance(value, BaseException):
        return may_vary(value.args)
    if isinstance(value, tuple) or type(value) in (list, set):
        return any(map(may_vary, value))
    if type(value) is dict:
        return any(map(may_vary, places.contents_of(value).values()))
    if isinstance(value, KeysView | ValuesView | ItemsView | MappingProxyType):
        return True
    if isinstance(value, enum.Enum | str | int | float):
        return False
    return is_plain_object(value) or current_trace().captures.find(value) is not None


def make_text(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a function that gives a str, now if its arguments are constant and else at run time."""
    if not may_vary((args, kwargs)):
        return function(*args, **kwargs)
    trace = current_trace()
    if trace.formats_early or reaches_the_caller((args, kwargs), trace):
        # By the time the text is needed, what it is made from may have changed.
        return kept_text(keep_on_host("format", function, *args, **kwargs))
    return _deferred(function, args, kwargs)


def concatenated(left: Any, right: Any) -> Any:
    """Stage `left + right` on text. Text that grows in a rolled loop has to be kept on the host."""
    trace = current_trace()
    if trace.loops:
        trace.hints.add(Hint.JOINED_TEXT_IN_LOOP)
        if trace.strategy.joins_on_host:
            return kept_text(keep_on_host("concatenate_text", operator.add, left, right))
    return make_text(operator.add, left, right)


def _deferred(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Deferred:
    """Make deferred text.

    Texts that differ only in numbers share a template, so loops can carry them.
    """

    def describe(*nests: Nest) -> Nest:
        positional, keywords = nests[:-1], nests[-1]
        if function is join_parts:
            text = texts.from_parts(positional)
        else:
            text = texts.from_call(function, positional, keywords)
        return text or Opaque(lambda a, k: function(*a, **k), (positional, keywords))

    text = Deferred.described(str, describe, *args, kwargs)
    pattern = _pattern((args, tuple(kwargs.items())), {})
    templates = current_trace().text_makers
    text.template = templates.setdefault((function, pattern), text.template)
    return text


def _pattern(value: Any, positions: dict[Any, int]) -> Hashable:
    """Return a key that is equal for values which a packer flattens in the same way."""
    if isinstance(value, Staged):
        position = positions.setdefault(value.read(), len(positions))
        return position, value.python_type, value.dtype, value.ndim
    if isinstance(value, Deferred):
        return value.template, *(positions.setdefault(x, len(positions)) for x in value.variables)
    if isinstance(value, Facade):
        return value.recipe, _pattern(value.parts, positions)
    if type(value) in (tuple, list):
        return type(value), *(_pattern(item, positions) for item in value)
    is_constant = value is None or type(value) in (str, int, float, bool)
    return repr(value) if is_constant else object()


def kept_text(ticket: Any) -> Deferred:
    """The text behind a handle that `keep_on_host` gave."""
    return _deferred(calls_in_progress.kept, (ticket,), {})


def keep_on_host(name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Stage a host call of `function`. Its result stays on the host, behind a handle."""

    def run(*args: Any, **kwargs: Any) -> tuple[int]:
        return (calls_in_progress.keep(function(*args, **kwargs)),)

    return call_on_host(name, run, args, kwargs, [Result(INT64, kind="python")])[0]


def join_parts(*parts: Any) -> str:
    """Build an f-string from the real values of the parts that `format_string` takes."""
    return "".join(
        part if isinstance(part, str) else format(_CONVERSIONS[part[1]](part[0]), part[2] or "")
        for part in parts
    )


def format_string(*parts: Any) -> Any:
    """Evaluate an f-string from literal text and `(value, conversion, specification)` fields."""
    return make_text(join_parts, *parts)
