"""Subscripts of `np.mgrid`, `np.ogrid`, `np.r_`, `np.c_`, `np.s_` and `np.index_exp`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tostatic.runtime.base.errors import TranslationError
from tostatic.runtime.functions import conversion

from .grids import indices, linspace
from .operands import common_dtype, is_python_number, make, operand, with_rank


def _parts(span: slice) -> tuple[Any, Any, Any]:
    return 0 if span.start is None else span.start, span.stop, 1 if span.step is None else span.step


def _is_count(step: Any) -> bool:
    """Whether a slice step is imaginary, and so gives the number of points, stop included."""
    return bool(operand(step).dtype.kind == "c")


def _count(step: Any) -> int:
    return int(abs(conversion.constant(step, "an imaginary step")))


def _axis_of_grid(span: slice) -> tuple[Any, Any, Any, list[Any]]:
    """Return the size, start and step of a grid axis, and the numbers that decide its dtype."""
    start, stop, step = _parts(span)
    if not _is_count(step):
        size = make(np.ceil, (stop - start) / step).astype(np.int64)
        return size, start, step, [start, stop, step]
    size = _count(step)
    spacing = (stop - start) / float(size - 1) if size != 1 else 1
    return size, start, spacing, [start, stop, abs(step)]


def _grid(key: Any, sparse: bool) -> Any:
    """Stage `np.mgrid[key]`, or with `sparse` `np.ogrid[key]`."""
    if isinstance(key, slice):
        if not _is_count(_parts(key)[2]):
            return make(np.arange, *_parts(key))
        size, start, step, deciding = _axis_of_grid(key)
        return make(np.arange, size, dtype=common_dtype(*deciding)) * step + start
    sizes, starts, steps, deciding = zip(*map(_axis_of_grid, key), strict=True)
    dtype = common_dtype(0, *(number for numbers in deciding for number in numbers))
    counters = indices(sizes, dtype, sparse)
    axes = [counters[k] * steps[k] + starts[k] for k in range(len(sizes))]
    return tuple(axes) if sparse else np.stack([operand(axis, dtype) for axis in axes])


def _joined(key: Any, axis: int, rank: int, position: int) -> Any:
    """Stage `np.r_[key]` or `np.c_[key]`.

    Items of lower rank than `rank` gain axes, and their own axes start at `position`.
    """
    items = list(key) if isinstance(key, tuple) else [key]
    if items and isinstance(items[0], str):
        directive = items.pop(0)
        if directive in ("r", "c") or not items:
            raise TranslationError("`np.matrix` results cannot be compiled", "use 2-d arrays")
        settings = [int(field) for field in directive.split(",")]
        axis, rank, position = [*settings, *(axis, rank, position)[len(settings) :]][:3]

    arrays, deciding = [], []
    for item in items:
        if isinstance(item, str):
            raise ValueError("special directives must be the first entry.")
        if isinstance(item, slice):
            start, stop, step = _parts(item)
            spaced = _is_count(step)
            item = (
                linspace(start, stop, _count(step))
                if spaced
                else make(np.arange, start, stop, step)
            )
        array = operand(item)
        deciding.append(item if is_python_number(item) else array)
        missing = rank - array.ndim
        array = with_rank(array, rank)
        if missing > 0 and position != -1:
            lead = position + missing + 1 if position < 0 else position
            axes = list(range(rank))
            array = array.transpose(axes[:lead] + axes[missing:] + axes[lead:missing])
        arrays.append(array)
    dtype = common_dtype(*deciding)
    typed = [
        operand(make(np.array, source, dtype)).reshape(array.shape)
        if is_python_number(source)
        else operand(array, dtype)
        for source, array in zip(deciding, arrays, strict=True)
    ]
    return np.concatenate(typed, axis)


INDEX_OBJECTS: dict[int, Callable[[Any], Any]] = {
    id(np.mgrid): functools.partial(_grid, sparse=False),
    id(np.ogrid): functools.partial(_grid, sparse=True),
    id(np.r_): functools.partial(_joined, axis=0, rank=1, position=-1),
    id(np.c_): functools.partial(_joined, axis=-1, rank=2, position=0),
    id(np.s_): np.s_.__getitem__,
    id(np.index_exp): np.index_exp.__getitem__,
}
"""The lowering of a subscript of each of NumPy's index objects, by the object's `id`."""
