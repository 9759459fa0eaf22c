"""Lets a matrix product in a loop pack its right matrix once, if the loop never changes it.

Packing copies a matrix into the panels that the product's inner kernel reads.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tostatic.kernels import ir
from tostatic.kernels.analysis import assigned_in, defined_in
from tostatic.kernels.cost import CPU, Target, estimate
from tostatic.kernels.index import at_least, maximum, minimum, symbols_in

from .strips import footprint_in, with_vector_first

_MOST_BYTES = 4 * CPU.second_level_cache_bytes
"""The largest packed copy of one matrix.

A larger matrix does not stay in the cache, and packing costs little beside reading it.
"""
_MOST_BYTES_IN_ALL = 8 * _MOST_BYTES
"""The most memory for all the packed copies of one loop."""
_MOST_BYTES_FOR_VECTORS, _FEWEST_VECTORS = 2 * CPU.second_level_cache_bytes, 32
"""The limits within which a matrix is packed for products with vectors.

Such a product needs no packing. But matrices that fit the cores' own caches are read faster in
aligned panels, which repays the copy after this many products.
"""
_PADDING = 16
"""The most items that the back end adds to each row, and also the length of its header."""


def keep_packed_weights(statements: list[ir.Statement]) -> None:
    """Allocates each packed copy before the outermost loop in which its matrix is invariant."""
    result: list[ir.Statement] = []
    for statement in statements:
        if isinstance(statement, ir.While):
            result += _room_for_weights(statement)
        if isinstance(statement, ir.While | ir.If):
            for nested in ir.nested_lists(statement):
                keep_packed_weights(nested)
        result.append(statement)
    statements[:] = result


def _room_for_weights(loop: ir.While) -> Iterator[ir.Statement]:
    calls = dict(_products_in([loop], 1))
    if not calls:
        return
    written, varying = set(footprint_in([loop]).writes), defined_in([loop]) | assigned_in([loop])
    all_are_cached = sum(map(_matrix_bytes, calls)) <= _MOST_BYTES_FOR_VECTORS
    total = 0
    for call, uses in calls.items():
        one = with_vector_first(call)
        right, dtype = one.right, call.result.dtype
        indices = (right.offset, *right.strides, one.inner, one.columns)
        if right.buffer in written or not varying.isdisjoint(symbols_in(indices)):
            continue
        if not _packs(one) or (one.rows == 1 and not (all_are_cached and uses >= _FEWEST_VECTORS)):
            continue
        # The loop may hold the check that makes these sizes valid.
        most = _MOST_BYTES // dtype.itemsize
        inner, columns = (minimum(maximum(x, 0), most) for x in (one.inner, one.columns))
        size = inner * (columns + -columns % _PADDING) + _PADDING
        if at_least(size, most + _PADDING + 1):
            continue
        size = minimum(size, most + _PADDING)
        if loop.count is not None:  # for a single use, packing block by block is faster
            size = maximum(size * minimum(maximum(loop.count - 1, 0), 1), _PADDING)
        if (total := total + estimate(size) * dtype.itemsize) > _MOST_BYTES_IN_ALL:
            break
        buffer = ir.Buffer("packed", dtype, "arena", (size,))
        yield ir.Allocate(buffer, size)
        yield ir.Store(buffer, 0, ir.Constant.of(0, dtype))
        call.left, call.right, call.rows, call.columns = one.left, right, one.rows, one.columns
        call.packed = ir.Region(buffer, (size,))


def _products_in(
    statements: Sequence[ir.Statement], runs: int
) -> Iterator[tuple[ir.MatrixProduct, int]]:
    """Each product, with an estimate of how often it runs."""
    for each in statements:
        if isinstance(each, ir.MatrixProduct):
            yield each, runs
        elif isinstance(each, ir.If):
            yield from _products_in(each.then + each.otherwise, runs)
        elif isinstance(each, ir.While):
            count = each.count if isinstance(each.count, int) else Target.guessed_size
            yield from _products_in(each.body, runs * count)


def _matrix_bytes(call: ir.MatrixProduct) -> int:
    one = with_vector_first(call)
    return estimate(one.inner * one.columns) * call.result.dtype.itemsize


def _packs(call: ir.MatrixProduct) -> bool:
    """Whether a product can pack one right matrix, and has no room to keep it yet."""
    batch = zip(call.batch, call.right.strides, strict=False)
    return (
        call.packed is None
        and call.result.dtype.kind == "f"
        and call.columns != 1
        and all(size == 1 or stride == 0 for size, stride in batch)
    )
