"""Histograms and binning: `digitize`, `bincount` and `histogram`."""

from __future__ import annotations

from typing import Any

import numpy as np

from tostatic.runtime.base.numpy_release import numpy_is_before
from tostatic.runtime.functions import checks, conversion, layout
from tostatic.runtime.functions.registry import NoLowering, implements
from tostatic.runtime.staging.values import from_index

from .grids import linspace
from .operands import common_dtype, flag, gathered, make, operand, size_from, weak_operand
from .searching import places_among, require_sorted


@implements(np.digitize)
def digitize(x: Any, bins: Any, right: Any = False) -> Any:
    values, edges = operand(x), operand(bins)
    if edges.ndim != 1 or common_dtype(values, edges).kind == "c":
        raise NoLowering
    falls, rises = np.any(edges[1:] < edges[:-1]), np.any(edges[1:] > edges[:-1])
    complaint = "bins must be monotonically increasing or decreasing"
    checks.require(~(falls & rises), ValueError, complaint)
    if edges.dtype.kind == "f" and not numpy_is_before(2, 6):
        checks.require(~np.any(np.isnan(edges[1:]) | np.isnan(edges[:-1])), ValueError, complaint)
    elif edges.dtype.kind == "f":
        # NumPy takes a step to or from NaN for a fall, and then searches the bins, sorted or not.
        falls = ~rises & np.any(edges[1:] != edges[:-1])
    rising = np.where(falls, edges[::-1], edges)
    if edges.dtype.kind == "f":
        require_sorted(rising, "np.digitize")
    side = "left" if flag(right, "`right`") else "right"
    found = places_among(rising, values, side)
    result = np.where(falls, edges.shape[0] - found, found)
    return result if values.ndim else result[()]


@implements(np.bincount)
def bincount(x: Any, /, weights: Any = None, minlength: Any = 0) -> Any:
    values = operand(x)
    amounts = None if weights is None else operand(weights)
    if values.ndim != 1 or not np.can_cast(values.dtype, np.intp) or values.sizes == (0,):
        raise NoLowering
    if amounts is not None:
        if amounts.ndim != 1 or amounts.dtype.kind == "c":
            raise NoLowering
        complaint = "The weights and list don't have the same length."
        checks.refuse_unless(
            checks.is_at_least(values.sizes[0], 1),
            "`np.bincount` of no values gives integers, and of some values with weights floats",
            "use `np.add.at` on an array of zeros",
        )
        checks.require_equal(values.sizes[0], amounts.sizes[0], ValueError, complaint)
    least = size_from(minlength, "'minlength' must not be negative")
    values = operand(values, np.intp)
    complaint = "'list' argument must have no negative elements"
    # Both come before the check, so that they share one pass with the bounds that `add.at` checks.
    lowest, highest = np.min(values, initial=0), np.max(values, initial=-1)
    checks.require(lowest >= 0, ValueError, complaint)
    length = np.maximum(highest + 1, from_index(least))
    counts = make(np.zeros, length, np.intp if amounts is None else np.float64)
    np.add.at(counts, values, 1 if amounts is None else operand(amounts, np.float64))
    return counts


def _uniform_edges(values: Any, bins: Any, span: Any) -> Any:
    """Return the edges of `bins` equal bins over `span`, or else over the range of the values."""
    count = conversion.to_index(bins)
    checks.require_at_least(count, 1, ValueError, "`bins` must be positive, when an integer")
    if span is None:
        # With no values at all, the range is from 0 to 1.
        values = values if values.dtype.kind == "f" else operand(values, np.float64)
        is_empty = operand(values.shape[0]) == 0
        low = np.where(is_empty, 0, np.min(values, initial=np.inf))
        high = np.where(is_empty, 1, np.max(values, initial=-np.inf))
        dtype = values.dtype
    else:
        low, high = map(weak_operand, span)
        dtype, working = common_dtype(low, high, values), common_dtype(low, high, 1.0)
        low, high = operand(low, working), operand(high, working)
        checks.require(~(low > high), ValueError, "max must be larger than min in range parameter.")
    complaint = "range of [{}, {}] is not finite"
    checks.require(np.isfinite(low) & np.isfinite(high), ValueError, complaint, low[()], high[()])
    low, high = np.where(low == high, low - 0.5, low), np.where(low == high, high + 0.5, high)
    edges = linspace(low, high, from_index(count + 1), dtype=dtype if dtype.kind == "f" else float)
    complaint = "Too many bins for data range. Cannot create {} finite-sized bins."
    checks.require(np.all(edges[:-1] < edges[1:]), ValueError, complaint, from_index(count))
    return edges


def _edges(values: Any, bins: Any, span: Any) -> Any:
    """Return the bin edges that the `bins` and `range` arguments of `np.histogram` describe."""
    if isinstance(bins, str) or values.dtype.kind in "bc":
        raise NoLowering
    edges = operand(bins)
    if edges.ndim == 0:
        return _uniform_edges(values, bins, span)
    if edges.ndim != 1:
        raise ValueError("`bins` must be 1d, when an array")
    complaint = "`bins` must increase monotonically, when an array"
    checks.require(~np.any(edges[:-1] > edges[1:]), ValueError, complaint)
    return edges


def _uniform_slots(values: Any, edges: Any) -> Any:
    """Find each value's uniform bin by division, then correct it against the rounded edges."""
    low, high, last = operand(edges[0], np.float64), edges[-1], edges.shape[0] - 2
    inside = (values >= edges[0]) & (values <= high)
    scaled = np.where(inside, (values - low) / (high - low) * (last + 1), 0)
    guess = np.minimum(np.maximum(scaled.astype(np.intp), 0), last)
    is_past = (values >= gathered(edges, guess + 1)) & (guess < last)
    return np.where(inside, guess + 1 - (values < gathered(edges, guess)) + is_past, 0)


@implements(np.histogram_bin_edges)
def histogram_bin_edges(a: Any, bins: Any = 10, range: Any = None) -> Any:
    return _edges(operand(a).ravel(), bins, range)


@implements(np.histogram)
def histogram(
    a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[Any, Any]:
    values = operand(a)
    amounts = operand(np.intp(1) if weights is None else weights)
    if weights is not None:
        if amounts.dtype.kind != "f" or amounts.ndim != values.ndim:
            raise NoLowering
        for sizes in zip(values.sizes, amounts.sizes, strict=True):
            checks.require_equal(*sizes, ValueError, "weights should have the same shape as a.")
        amounts = amounts.ravel()
    values = values.ravel()
    edges = _edges(values, bins, range)
    if edges.sizes == (0,):
        raise NoLowering
    has_edges = checks.is_at_least(edges.sizes[0], 1)
    checks.refuse_unless(has_edges, "this histogram has no bin edges", "pass at least two")
    # The slots at both ends collect what falls outside. The last bin includes its right edge.
    if operand(bins).ndim:
        slots = places_among(edges, values, "right") - (values == edges[-1])
    else:
        slots = _uniform_slots(values, edges)
    totals = make(np.zeros, edges.shape[0] + 1, np.intp if weights is None else np.float64)
    np.add.at(totals, slots, layout.broadcast_to(operand(amounts, totals.dtype), slots.sizes))
    counts = totals[1:-1].astype(amounts.dtype)
    if flag(density, "`density`"):
        return counts / np.diff(edges).astype(np.float64) / counts.sum(), edges
    return counts, edges
