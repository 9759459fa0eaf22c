"""Differences, integrals, running totals, convolution and interpolation."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tostatic.kernels.index import Index, at_least, maximum, minimum
from tostatic.runtime.functions import checks, conversion, layout
from tostatic.runtime.functions.registry import NoLowering, implements
from tostatic.runtime.ir.program import AXES
from tostatic.runtime.staging.values import from_index

from .operands import (
    OMITTED,
    along,
    common_dtype,
    flag,
    gathered,
    in_order,
    inexact,
    integer,
    make,
    numbers,
    operand,
    part,
    positions,
    remapped,
    with_rank,
)
from .padding import pad
from .products import conjugated, sum_of_products
from .searching import places_of_points, require_sorted


def _neighbours(array: Any, axis: int) -> tuple[Any, Any]:
    """Return all items but the first along `axis`, and all but the last."""
    count = maximum(array.sizes[axis] - 1, 0)
    return part(array, axis, 1, count), part(array, axis, 0, count)


@implements(np.diff)
def diff(a: Any, n: Any = 1, axis: Any = -1, prepend: Any = OMITTED, append: Any = OMITTED) -> Any:
    order = integer(n, "the order of a difference")
    if order == 0:
        return a
    if order < 0:
        raise ValueError(f"order must be non-negative but got {order}")
    array = operand(a)
    if array.ndim == 0:
        raise ValueError("diff requires input that is at least one dimensional")
    axis = conversion.to_axis(axis, array.ndim)
    pieces = [operand(piece) for piece in (prepend, array, append) if piece is not OMITTED]
    if len(pieces) > 1:
        edge = layout.replaced(array.sizes, axis, 1)
        array = np.concatenate(
            [x if x.ndim else layout.broadcast_to(x, edge) for x in pieces], axis
        )
    for _ in range(order):
        later, earlier = _neighbours(array, axis)
        array = later != earlier if array.dtype == bool else later - earlier
    return array


@implements(np.ediff1d)
def ediff1d(ary: Any) -> Any:
    return np.subtract(*_neighbours(operand(ary).ravel(), 0))


def _spacing(distances: Any, size: Index) -> Any:
    """Return the spacing for `gradient`: a scalar unchanged, or the differences of coordinates."""
    coordinates = operand(distances)
    if coordinates.ndim == 0:
        return distances
    if coordinates.ndim != 1:
        raise ValueError("distances must be either scalars or 1d")
    if coordinates.dtype == bool:
        raise NoLowering
    complaint = "when 1d, distances must match the length of the corresponding dimension"
    checks.require_equal(coordinates.sizes[0], size, ValueError, complaint)
    return diff(inexact(coordinates))


def _slopes(values: Any, axis: int, spacing: Any, edge_order: int) -> list[Any]:
    """The derivative at the first point, at those between, and at the last."""
    size = values.sizes[axis]

    def three(start: Index, count: Index) -> list[Any]:
        return [part(values, axis, start + k, count) for k in range(3)]

    def step(start: Index, count: Index) -> Any:
        if operand(spacing).ndim == 0:
            return spacing
        return along(part(spacing, 0, start, count), axis, values.ndim)

    def parabola(start: Index, count: Index, point: int) -> Any:
        """Differentiate the parabola through three successive points, at number `point`."""
        (f0, f1, f2), h0, h1 = three(start, count), step(start, count), step(start + 1, count)
        if operand(spacing).ndim == 0:
            if point == 1:
                return (f2 - f0) / (2.0 * spacing)
            weights = (-1.5, 2.0, -0.5) if point == 0 else (0.5, -2.0, 1.5)
            return weights[0] / h0 * f0 + weights[1] / h0 * f1 + weights[2] / h0 * f2
        if point == 1:
            # NumPy treats evenly spaced coordinates as one spacing, and so leaves `f1` out.
            f1 = np.where(np.all(spacing == spacing[0]) & ~np.isfinite(f1), 0, f1)
        both = h0 + h1
        a, b, c = (
            (-(2.0 * h0 + h1), both, -h0),
            (-h1, h1 - h0, h0),
            (h1, -both, 2.0 * h1 + h0),
        )[point]
        return a / (h0 * both) * f0 + b / (h0 * h1) * f1 + c / (h1 * both) * f2

    def secant(start: Index) -> Any:
        return (part(values, axis, start + 1, 1) - part(values, axis, start, 1)) / step(start, 1)

    between = parabola(0, maximum(size - 2, 0), 1)
    if edge_order == 1:
        return [secant(0), between, secant(size - 2)]
    return [parabola(0, 1, 0), between, parabola(size - 3, 1, 2)]


@implements(np.gradient)
def gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: Any = 1) -> Any:
    array, order = operand(f), integer(edge_order, "`edge_order`")
    if array.dtype == bool or order not in (1, 2):
        raise NoLowering
    axes = conversion.to_axes(axis, array.ndim)
    if not varargs or (len(varargs) == 1 and operand(varargs[0]).ndim == 0):
        varargs = (varargs or (1.0,)) * len(axes)
    if len(varargs) != len(axes):
        raise TypeError("invalid number of arguments")
    values, derivatives = inexact(array), []
    for each, distances in zip(axes, varargs, strict=True):
        size = array.sizes[each]
        spacing = _spacing(distances, size)
        complaint = "Shape of array too small to calculate a numerical gradient"
        checks.require_at_least(size, order + 1, ValueError, complaint)
        derivative = make(np.empty_like, values)
        spans = ((0, 1), (1, maximum(size - 2, 0)), (size - 1, 1))
        for span, slope in zip(spans, _slopes(values, each, spacing, order), strict=True):
            part(derivative, each, *span)[...] = slope
        derivatives.append(derivative)
    return derivatives[0] if len(axes) == 1 else tuple(derivatives)


@implements(np.trapezoid)
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1) -> Any:
    heights, position = operand(y), integer(axis, "`axis`")
    if not -heights.ndim <= position < heights.ndim:
        raise NoLowering
    if x is None:
        widths = dx
    elif operand(x).ndim == 1:
        widths = along(diff(x), position % heights.ndim, heights.ndim)
    else:
        widths = diff(x, axis=position)
    later, earlier = _neighbours(heights, position % heights.ndim)
    return np.sum(widths * (later + earlier) / 2.0, position)


def _cumulative(accumulate: Callable[..., Any], identity: int) -> Callable[..., Any]:
    """Make the lowering of `np.cumulative_sum` or `np.cumulative_prod`."""

    def cumulative(
        x: Any,
        /,
        *,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        include_initial: Any = False,
    ) -> Any:
        array = with_rank(operand(x), 1)
        if axis is None and array.ndim > 1:
            raise ValueError("For arrays which have more than one dimension `axis` is required.")
        axis = conversion.to_axis(0 if axis is None else axis, array.ndim)
        if not flag(include_initial, "`include_initial`"):
            return accumulate(array, axis, dtype, out)
        if out is not None:
            raise NoLowering
        totals = accumulate(array, axis, dtype)
        first = make(
            np.full, numbers(layout.replaced(totals.sizes, axis, 1)), identity, totals.dtype
        )
        return np.concatenate([first, totals], axis)

    return cumulative


implements(np.cumulative_sum)(_cumulative(np.cumsum, 0))
implements(np.cumulative_prod)(_cumulative(np.cumprod, 1))


_SHORTEST_SPLIT = 1024
"""The shortest signal whose middle is convolved apart from its ends, with no padding."""


def _sliding_products(signal: Any, kernel: Any, start: Index, count: Index) -> Any:
    """Items `start` to `start + count` of the full convolution."""
    (length,), (width,) = signal.sizes, kernel.sizes
    if at_least(width, length) and width != length:
        signal, kernel, length, width = kernel, signal, width, length
    if at_least(start, width - 1) and at_least(length, start + count):
        windows = remapped(signal, (count, width), (start + AXES[0] - AXES[1],))
        return sum_of_products(windows, kernel)
    is_long = at_least(length, max(4 * width, _SHORTEST_SPLIT)) if isinstance(width, int) else False
    if not (is_long and at_least(width - 1, start) and at_least(start + count, length)):
        return _products_at_the_ends(signal, kernel, start, count)
    # Only the two ends of a long signal need padding.
    inside = _sliding_products(signal, kernel, width - 1, length - width + 1)
    head = _products_at_the_ends(part(signal, 0, 0, width), kernel, start, width - 1 - start)
    last = part(signal, 0, length - width, width)
    tail = _products_at_the_ends(last, kernel, width, start + count - length)
    return np.concatenate([head, inside, tail])


def _products_at_the_ends(signal: Any, kernel: Any, start: Index, count: Index) -> Any:
    """Like `_sliding_products`, where the kernel may reach past either end of the signal."""
    (length,), (width,) = signal.sizes, kernel.sizes
    padded = pad(signal, from_index(maximum(width - 1, 0)))
    position = start + AXES[0] - AXES[1]
    windows = remapped(padded, (count, width), (position + width - 1,))
    # The padding takes no part: zero times an infinite item of the kernel would be NaN.
    offsets = positions((count, width), position)
    overlaps = (offsets >= 0) & (offsets < from_index(length))
    return sum_of_products(windows, np.where(overlaps, kernel, kernel.dtype.type(0)))


def _convolution(first: Any, second: Any, mode: Any, is_correlation: bool) -> Any:
    """Stage `np.convolve`, or `np.correlate` with a kernel that is already reversed."""
    if first.ndim != 1 or second.ndim != 1 or mode not in ("full", "same", "valid"):
        raise NoLowering
    (m,), (n,) = first.sizes, second.sizes
    checks.require_at_least(m, 1, ValueError, "a cannot be empty")
    checks.require_at_least(n, 1, ValueError, "v cannot be empty")
    shorter, longer = minimum(m, n), maximum(m, n)
    start: Index
    if mode == "full":
        start, count = 0, maximum(m + n - 1, 0)
    elif mode == "valid":
        start, count = shorter - 1, longer - shorter + 1
    else:
        # With the operands swapped, a correlation is reversed, and so rounds its margin up.
        swapped = minimum(maximum(n - m, 0), 1) if is_correlation else 0
        start, count = (shorter - 1 + swapped) // 2, longer
    dtype = common_dtype(first, second)
    return _sliding_products(operand(first, dtype), operand(second, dtype), start, count)


@implements(np.convolve)
def convolve(a: Any, v: Any, mode: Any = "full") -> Any:
    return _convolution(with_rank(operand(a), 1), with_rank(operand(v), 1), mode, False)


@implements(np.correlate)
def correlate(a: Any, v: Any, mode: Any = "valid") -> Any:
    kernel = operand(v)
    if kernel.ndim != 1:
        raise NoLowering
    return _convolution(operand(a), conjugated(kernel)[::-1], mode, True)


@implements(np.interp)
def interp(
    x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None
) -> Any:
    arrays = [operand(value) for value in (x, xp, fp)]
    ends = [operand(value) for value in (left, right) if value is not None]
    if period is not None or common_dtype(*arrays, *ends).kind == "c" or any(x.ndim for x in ends):
        raise NoLowering
    points, knots, heights = (operand(array, np.float64) for array in arrays)
    if knots.ndim != 1 or heights.ndim != 1 or knots.sizes == (0,):
        raise NoLowering
    (count,) = knots.sizes
    checks.require_equal(
        count, heights.sizes[0], ValueError, "fp and xp are not of the same length."
    )
    checks.require_at_least(count, 1, ValueError, "array of sample points is empty")
    require_sorted(knots, "np.interp")
    last = from_index(count - 1)
    before = np.maximum(places_of_points(knots, points, "right") - 1, 0)
    after = np.minimum(before + 1, last)
    x0, x1, y0, y1 = (gathered(array, k) for array in (knots, heights) for k in (before, after))
    # The two knots coincide only outside the range, where an unused 0 / 0 would make the gradient
    # NaN.
    slope = (y1 - y0) / np.where(x1 == x0, 1, x1 - x0)
    value = slope * (points - x0) + y0
    # Beside an infinite height the line is NaN from one end, and may not be from the other.
    mirrored = slope * (points - x1) + y1
    value = np.where(
        np.isnan(value), np.where(np.isnan(mirrored) & (y0 == y1), y0, mirrored), value
    )
    value = np.where((points == x0) | (before == last), y0, value)
    value = np.where(np.isnan(points) & (last > 0), points, value)
    below = heights[0] if left is None else operand(left, np.float64)
    above = heights[-1] if right is None else operand(right, np.float64)
    value = np.where(points > knots[-1], above, np.where(points < knots[0], below, value))
    return in_order(value, range(value.ndim)) if value.ndim else value[()]
