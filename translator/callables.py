"""Finds the Python function behind any callable, with its parameters and its line."""

from __future__ import annotations

import inspect
from types import FunctionType
from typing import Any

from tostatic.runtime.base.errors import Location

from .operators.calls import Transparent


def python_function(callee: Any) -> FunctionType | None:
    """The function whose code runs first when `callee` is called."""
    while not isinstance(callee, FunctionType):
        if isinstance(callee, Transparent):
            callee = callee.__wrapped__
        elif hasattr(callee, "__func__") or hasattr(callee, "func"):
            callee = getattr(callee, "__func__", None) or callee.func
        else:
            call = inspect.getattr_static(type(callee), "__call__", None)
            return call if isinstance(call, FunctionType) else None
    return callee


def positional_names(callee: Any) -> list[str]:
    """The names of the parameters that take positional arguments, if `callee` has a signature."""
    try:
        parameters = inspect.signature(
            callee, follow_wrapped=isinstance(callee, Transparent)
        ).parameters
    except (TypeError, ValueError):
        return []
    return [
        p.name
        for p in parameters.values()
        if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)
    ]


def shown_names(callee: Any) -> list[str]:
    """`positional_names`, or for a transformed function such as `grad(f)`, those of `f`."""
    plain = callee.__wrapped__ if isinstance(callee, Transparent) else callee
    names = vars(plain).get("_shown_names", []) if isinstance(plain, FunctionType) else []
    return positional_names(callee) or names


def shown_function(callee: Any) -> FunctionType | None:
    """The function that a user would take `callee` to run: for a Layer, its `forward`."""
    function = python_function(callee)
    if function is not None and function.__globals__.get("__name__") == "tostatic.nn.layer":
        return python_function(getattr(getattr(callee, "__self__", callee), "forward", callee))
    return function


def definition_of(callee: Any) -> Location | None:
    """The line that defines `callee`, or None unless that is in the user's code."""
    function = shown_function(callee)
    if function is None or str(function.__globals__.get("__name__")).startswith("tostatic."):
        return None
    code = function.__code__
    return Location(code.co_filename, code.co_firstlineno, code.co_name)
