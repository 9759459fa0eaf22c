"""Paddle's arguments for the methods that a Tensor shares with NumPy's arrays."""

from __future__ import annotations

from typing import Any

_REDUCTIONS = frozenset("all any max mean min prod std sum var".split())


def needs_paddles_function(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Whether NumPy's method would refuse arguments that Paddle's method of this name takes."""
    first = args[0] if args else None
    if name == "flatten":
        return type(first) is int or "start_axis" in kwargs or "stop_axis" in kwargs
    if name == "reshape":
        sizes = [x for x in first if type(x) is int] if type(first) is list else []
        return "shape" in kwargs or (0 in sizes and -1 in sizes)
    return (name == "squeeze" and type(first) is list) or (name == "transpose" and "perm" in kwargs)


def as_numpy_arguments(
    name: str, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The arguments of a method, with `keepdim` and lists of axes spelled as NumPy takes them."""
    if "keepdim" in kwargs:
        kwargs["keepdims"] = kwargs.pop("keepdim")
    if type(kwargs.get("axis")) is list:
        kwargs["axis"] = tuple(kwargs["axis"])
    if name in _REDUCTIONS and args and type(args[0]) is list:
        args = (tuple(args[0]), *args[1:])
    return args, kwargs
