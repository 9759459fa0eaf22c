"""Functions that take a callback, which is already converted and is traced like any other code."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tostatic.runtime.base.errors import TranslationError
from tostatic.runtime.functions import conversion
from tostatic.runtime.functions.registry import implements
from tostatic.runtime.staging.context import current_context

from .grids import indices
from .operands import make, operand

_MOST_UNROLLED_CALLS = 64


@implements(np.fromfunction)
def fromfunction(function: Any, shape: Any, *, dtype: Any = float, **kwargs: Any) -> Any:
    return function(*indices(shape, dtype), **kwargs)


@implements(np.apply_along_axis)
def apply_along_axis(func1d: Any, axis: Any, arr: Any, *args: Any, **kwargs: Any) -> Any:
    """The unrolled form, for Programs built by hand. The translator stages a loop instead."""
    array = operand(arr)
    axis = conversion.to_axis(axis, array.ndim)
    lines = np.moveaxis(array, axis, -1)
    outer = tuple(map(int, lines.shape[:-1]))
    if 0 in outer:
        raise ValueError("Cannot apply_along_axis when any iteration dimensions are 0")
    if math.prod(outer) > _MOST_UNROLLED_CALLS:
        raise TranslationError(
            f"`np.apply_along_axis` would trace its function {math.prod(outer)} times",
            "write a `for` loop over the rows, which compiles to one loop",
        )
    results: Any = None
    for position in np.ndindex(outer):
        value = operand(func1d(lines[(*position, ...)], *args, **kwargs))
        if results is None:
            results = make(np.zeros, outer + value.shape, value.dtype)
        results[(*position, ...)] = value
    added = range(results.ndim - len(outer))
    return np.moveaxis(results, [len(outer) + k for k in added], [axis + k for k in added])


@implements(np.apply_over_axes)
def apply_over_axes(func: Any, a: Any, axes: Any) -> Any:
    array = operand(a)
    for axis in np.atleast_1d(conversion.constant(axes, "`axes`")).tolist():
        position = axis + array.ndim if axis < 0 else axis
        reduced = operand(func(array, position))
        if reduced.ndim not in (array.ndim, array.ndim - 1):
            raise ValueError("function is not returning an array of the correct shape")
        array = reduced if reduced.ndim == array.ndim else np.expand_dims(reduced, position)
    return array


def _without_effects(piece: Callable[[], Any]) -> Any:
    """Trace one function of `np.piecewise`, refusing it if it has side effects.

    NumPy skips a piece that selects no items, whereas compiled code always runs it.
    """
    context = current_context()
    ops, mark, start = context.builder.block.ops, context.journal.mark(), context.tick()
    length = len(ops)
    value = piece()
    if any(op.has_effect for op in ops[length:]) or any(
        place.born < start for place in context.journal.originals(mark)
    ):
        raise TranslationError(
            "a function given to `np.piecewise` prints, writes or may raise",
            "use `np.where`, or assign to `y[condition]` under `if condition.any():`",
        )
    return value


@implements(np.piecewise)
def piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> Any:
    points, conditions = operand(x), operand(condlist, bool)
    if conditions.ndim == 0 or (conditions.ndim == 1 and points.ndim):
        conditions = conditions[None]
    masks = list(conditions)
    if len(funclist) == len(masks) + 1:
        masks.append(~np.any(conditions, 0))
    if len(funclist) != len(masks):
        count = len(masks)
        raise ValueError(f"with {count} condition(s), either {count} or {count + 1} functions")
    values = make(np.zeros_like, points)
    for mask, piece in zip(masks, funclist, strict=True):
        if callable(piece):
            chosen = points[mask]
            piece = _without_effects(lambda f=piece, x=chosen: f(x, *args, **kw))  # type: ignore[misc]
        values[mask] = piece
    return values
