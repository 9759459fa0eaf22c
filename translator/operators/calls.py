"""Calls: the user's functions are converted when called, and every other callee is looked up."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Callable
from types import CellType, FunctionType, MethodType
from typing import Any

from tostatic.runtime import functions
from tostatic.translator.syntax import NoSource, convert, is_converted, tail_calls
from tostatic.translator.syntax.conversion import Conversion, inner_generator
from tostatic.translator.tracing.branches import dispatch, unless_none
from tostatic.translator.tracing.budget import CALL
from tostatic.translator.tracing.kinds import RETURNED_FUNCTIONS
from tostatic.translator.tracing.markers import Variant
from tostatic.translator.tracing.places import cell_value
from tostatic.translator.tracing.strategy import Hint
from tostatic.translator.tracing.trace import current_trace
from tostatic.translator.tracing.user_code import (
    is_traced_library_function,
    is_user_class,
    is_user_function,
)

from . import callee_table, picked_objects
from .array_calls import call_array_function, is_ours
from .callee_table import on_each_option
from .protocols import adopt, user_method

NOT_TO_STATIC = "_tostatic_keeps_source"
"""The attribute by which `not_to_static` marks a function."""


class Transparent:
    """A wrapper that traced code sees through, to its `__wrapped__`."""

    __wrapped__: Any

    def _forwards(self, name: str) -> bool:
        """Whether the attribute `name` is delegated to `__wrapped__`."""
        return False


def convert_call(callee: Any) -> Callable[..., Any]:
    """Return the callable to trace in place of `callee`: its converted version or a handler."""
    from . import classes

    if isinstance(callee, FunctionType) and (
        is_user_function(callee) or is_traced_library_function(callee)
    ):
        return _converted(callee)
    if picked_objects.is_picked_object(callee):
        return convert_call(picked_objects.special_method(callee, "__call__") or callee.give_up())
    if isinstance(callee, Variant):
        return lambda *args, **kwargs: dispatch(
            lambda each: convert_call(each)(*args, **kwargs), callee
        )
    if isinstance(callee, Transparent):
        return convert_call(current_trace().captures.unwrap(callee))
    if handler := callee_table.find(callee):
        return handler
    if isinstance(callee, MethodType) and not functions.is_array_function(callee):
        return functools.partial(convert_call(callee.__func__), callee.__self__)
    if type(callee) is functools.partial:
        return functools.partial(convert_call(callee.func), *callee.args, **callee.keywords)
    if isinstance(callee, type) and is_user_class(callee) and not is_ours(callee):
        return functools.partial(classes.instantiate, callee)
    if method := user_method(callee, "__call__"):
        return method
    if isinstance(callee, functions.BoundMethod) or functions.is_array_function(callee):
        return on_each_option(lambda *args, **kwargs: call_array_function(callee, args, kwargs))
    if is_ours(callee):
        return on_each_option(
            lambda *args, **kwargs: callee(*map(_without_none_options, args), **kwargs)
        )
    return callee_table.unknown(callee)


def _without_none_options(argument: Any) -> Any:
    """Drop the None option from a list's items, which may be gradients that were never computed."""
    if type(argument) in (list, tuple) and any(isinstance(item, Variant) for item in argument):
        return [unless_none(item) if isinstance(item, Variant) else item for item in argument]
    return argument


def _converted(function: FunctionType) -> Callable[..., Any]:
    """Return the callable that traces a user's function, which is made once for each trace."""
    trace = current_trace()
    trace.budget.spend(CALL)
    if id(function) not in trace.callables:
        converted: Callable[..., Any] = function
        if function in RETURNED_FUNCTIONS:
            converted = _take_back(function)
        elif not is_converted(function.__code__):
            with trace.summaries.capturing():
                converted = _convert(function)
        elif written := inner_generator(function):
            converted = _inner_producer(function, written)
        if function.__code__.co_flags & inspect.CO_GENERATOR:
            converted = _noting_birth(converted)
        elif isinstance(converted, FunctionType) and is_converted(converted.__code__):
            converted = functools.partial(trace.calls.call, function, converted)
        trace.callables[id(function)] = (function, converted)
    found = trace.callables[id(function)][1]
    if getattr(found, "func", None) != trace.calls.call or function in RETURNED_FUNCTIONS:
        trace.summaries.abandon()  # what it reads from its closure would not be recorded
    return found


def _noting_birth(generator_function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a generator function, so that the trace records when each generator was made."""
    return lambda *args, **kwargs: adopt(generator_function(*args, **kwargs))


def _inner_producer(converted: FunctionType, written: FunctionType) -> Callable[..., Any]:
    """Wrap a generator function that is defined in converted code.

    It is iterated item by item at first, since a generator inlined into a loop cannot be resumed.
    """
    from tostatic.translator import operators

    trace = current_trace()
    trace.hints.add(Hint.INNER_GENERATOR)
    with contextlib.suppress(NoSource):
        if trace.strategy.pushes_inner and (pushing := convert(written).pushing):
            return _producer(converted, pushing.instantiate(written, operators))
    return converted


def _producer(pulled: FunctionType, pushed: FunctionType) -> Callable[..., Any]:
    from .generators import Producer

    return lambda *args, **kwargs: Producer(
        adopt(pulled(*args, **kwargs)), functools.partial(pushed, *args, **kwargs)
    )


def _take_back(function: FunctionType) -> FunctionType:
    """Rebind a function that an earlier call returned from the plain operators to staging ones."""
    from tostatic.translator import operators

    from . import plain

    captures = current_trace().captures
    if captures.find(function) is None:
        captures.fixed(function, function.__qualname__)
    shadows = captures.cells(function, frozenset()).values()
    cells = tuple(CellType(operators) if cell_value(each) is plain else each for each in shadows)
    made = FunctionType(function.__code__, function.__globals__, None, None, cells)
    made.__defaults__, made.__kwdefaults__ = captures.defaults(function)
    return made


def _names_itself(function: FunctionType, cells: dict[str, CellType]) -> bool:
    """Whether the function's own name, in its body, still refers to the function."""
    captures, name = current_trace().captures, function.__code__.co_name
    if name in cells:
        named = cell_value(cells[name])
    else:
        named = current_trace().overlays.of_global(function.__globals__, name).read()
    return function is (captures.unwrap(named) if isinstance(named, Transparent) else named)


def _convert(function: FunctionType) -> Callable[..., Any]:
    from tostatic.translator import operators

    from .unconverted import trace_as_it_is

    captures = current_trace().captures
    if captures.find(function) is None:
        captures.fixed(function, function.__qualname__)
    if getattr(function, NOT_TO_STATIC, None) is function:
        return trace_as_it_is(function)
    current_trace().budget.spend_on_converting(function.__code__)
    try:
        conversion = convert(function)
    except NoSource:
        return trace_as_it_is(function)
    cells = captures.cells(function, conversion.append_only)

    def instantiate(version: Conversion) -> FunctionType:
        made = version.instantiate(function, operators, cells)
        made.__defaults__, made.__kwdefaults__ = captures.defaults(function)
        return made

    trace, code = current_trace(), function.__code__
    is_staged = code in trace.strategy.recursions.staged
    if conversion.looping is not None and _names_itself(function, cells) and not is_staged:
        trace.hints.add(Hint.TAIL_CALLS)
        if conversion.is_tail_recursive:
            trace.calls.tail_recursive.add(code)
        if trace.strategy.loops_tails:
            loop, limit = instantiate(conversion.looping), trace.recursion_limit()
            loop.__kwdefaults__ = {**(loop.__kwdefaults__ or {}), tail_calls.LIMIT: limit}
            return loop
    converted = instantiate(conversion)
    if conversion.pushing is not None:
        return _producer(converted, instantiate(conversion.pushing))
    return converted
