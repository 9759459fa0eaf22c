"""Loop tiling, for a loop that runs along the rows of one array and down the columns of another."""

from __future__ import annotations

from collections.abc import Sequence

from tostatic.kernels.analysis import access_of, has_loops, iterations
from tostatic.kernels.builder import new_axis, strips_of
from tostatic.kernels.cost import CPU
from tostatic.kernels.index import Index, at_least, stride_of
from tostatic.kernels.ir import Axis, Local, Loop, Statement, walk
from tostatic.kernels.transforms import bind

_WIDE_BLOCK, _NARROW_BLOCK = (16, 256), (64, 16)
"""Tile heights and widths. Few lines can be cached at once if they are a power of two apart."""
_COLLIDING_BYTES = 8 * CPU.cache_line_bytes
_FITS_IN_CACHE = CPU.first_level_cache_bytes // 8
"""A loop over no more items than this is left alone."""


def tile_transposes(statements: Sequence[Statement]) -> list[Statement]:
    """Tiles loops so that each cache line of a strided access is used up before it is evicted."""
    return [_tiled(each) if isinstance(each, Loop) else each for each in statements]


def _tiled(loop: Loop) -> Loop:
    if loop.ordered or loop.private or loop.reductions or has_loops(loop.body):
        return loop
    if len(loop.axes) < 2 or at_least(_FITS_IN_CACHE, iterations(loop)):
        return loop
    *outer, last = loop.axes
    if at_least(_NARROW_BLOCK[1], last.extent):
        return loop
    for access in filter(None, map(access_of, walk(loop.body))):
        stride = stride_of(access.offset, last.counter)
        near = CPU.cache_line_bytes // access.buffer.dtype.itemsize
        if stride is None or (at_least(near, stride) and at_least(stride, -near)):
            continue
        for axis in outer:
            if stride_of(access.offset, axis.counter) in (1, -1) and not at_least(3, axis.extent):
                step = stride * access.buffer.dtype.itemsize
                spread = isinstance(step, int) and step % _COLLIDING_BYTES
                return _blocked(loop, axis, _WIDE_BLOCK if spread else _NARROW_BLOCK)
    return loop


def _blocked(loop: Loop, down: Axis, sizes: tuple[int, int]) -> Loop:
    """Tiles the axis `down` and the last axis, in tiles of these `sizes`."""
    outer = [axis for axis in loop.axes[:-1] if axis is not down]
    inner = []
    positions: dict[Local, Index] = {}
    for axis, size in zip((down, loop.axes[-1]), sizes, strict=True):
        tiles, start, length = strips_of(axis.extent, size)
        outer.append(tiles)
        inner.append(new_axis(length))
        positions[axis.counter] = start + inner[-1].counter
    block = bind(Loop([down, loop.axes[-1]], loop.body), positions)
    return Loop(outer, [Loop(inner, block.body)])
