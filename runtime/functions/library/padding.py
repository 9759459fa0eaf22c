"""`np.pad` in the modes that copy items or fill in constants."""

from __future__ import annotations

from typing import Any

import numpy as np

from tostatic.kernels.index import Index, at_least, maximum, minimum
from tostatic.runtime.functions import checks, conversion, layout
from tostatic.runtime.functions.registry import NoLowering, implements
from tostatic.runtime.ir.program import AXES
from tostatic.runtime.staging.values import Staged

from .operands import make, numbers, operand, part, remapped, size_from


def _pairs(value: Any, rank: int) -> list[tuple[Any, Any]]:
    """Broadcast an option of `np.pad` to one `(before, after)` pair for each axis."""
    sizes = operand(value).sizes
    if len(sizes) > 2 or not all(isinstance(size, int) for size in sizes):
        raise NoLowering
    np.broadcast_to(np.empty(sizes), (rank, 2))  # raises NumPy's error for any other shape

    def item(axis: int, side: int) -> Any:
        # Python's own indexing keeps a plain or staged int a size that the tracer can follow.
        found = value
        for size, position in zip(sizes, (axis, side)[2 - len(sizes) :], strict=True):
            found = found[position if size > 1 else 0]
        return found

    return [(item(axis, 0), item(axis, 1)) for axis in range(rank)]


def _source(mode: str, offset: Index, size: Index, widest: Index) -> Index:
    """Map an offset from the first item to the position to copy. `widest` is the larger margin."""
    if mode == "edge":
        return minimum(maximum(offset, 0), size - 1)
    if mode == "wrap":
        return offset % size
    repeats_edge = int(mode == "symmetric")
    period = 2 * (size - 1 + repeats_edge)
    if at_least(size - 1 + repeats_edge, widest):
        folded = maximum(offset, -offset - repeats_edge)
    else:
        period = maximum(period, 1)
        folded = offset % period
    return minimum(folded, period - repeats_edge - folded)


def _filled(array: Any, widths: list[tuple[Index, Index]], shape: list[Index], values: Any) -> Any:
    """Stage `np.pad` in the mode "constant", where `shape` is that of the result."""
    fillings = _pairs(values, array.ndim)
    padded = make(np.empty, numbers(shape), array.dtype)
    inner = padded
    # From the last axis inward, since a corner takes the value of the later axis.
    for axis in reversed(range(array.ndim)):
        (before, after), size = widths[axis], array.sizes[axis]
        for start, width, filling in zip(
            (0, before + size), (before, after), fillings[axis], strict=True
        ):
            if width != 0:
                part(inner, axis, start, width)[...] = operand(filling)[()]
        inner = part(inner, axis, before, size)
    inner[...] = array
    return padded


@implements(np.pad)
def pad(array: Any, pad_width: Any, mode: Any = "constant", **options: Any) -> Any:
    source = operand(array)
    allowed = {
        "constant": "constant_values",
        "reflect": "reflect_type",
        "symmetric": "reflect_type",
    }
    if (
        mode not in ("constant", "edge", "wrap", "reflect", "symmetric")
        or set(options) - {allowed.get(mode)}
        or options.get("reflect_type", "even") != "even"
        or isinstance(pad_width, dict)
    ):
        raise NoLowering
    if operand(pad_width).dtype.kind != "i":
        raise TypeError("`pad_width` must be of integral type.")
    if isinstance(pad_width, Staged) and pad_width.ndim:
        pad_width = conversion.constant(pad_width, "`pad_width` as an array")
    complaint = "index can't contain negative values"
    widths = [
        (size_from(before, complaint), size_from(after, complaint))
        for before, after in _pairs(pad_width, source.ndim)
    ]
    shape = [
        size + before + after for size, (before, after) in zip(source.sizes, widths, strict=True)
    ]
    if mode == "constant":
        padded = _filled(source, widths, shape, options.get("constant_values", 0))
    else:
        map: list[Index] = []
        for axis, (size, (before, after)) in enumerate(zip(source.sizes, widths, strict=True)):
            complaint = (
                f"can't extend empty axis {axis} using modes other than 'constant' or 'empty'"
            )
            checks.require_at_least(size, minimum(before + after, 1), ValueError, complaint)
            widest = maximum(before, after)
            map.append(
                AXES[axis] if widest == 0 else _source(mode, AXES[axis] - before, size, widest)
            )
        padded = remapped(source, shape, map)
    return layout.copied(padded, "F") if layout.is_fortran(source) else padded
