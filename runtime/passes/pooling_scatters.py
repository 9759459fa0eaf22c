"""Rewrites the gradient of max pooling from a scatter to a gather, for the GPU.

Each pixel adds the cotangents of those windows around it whose maximum it is. A GPU would run the
scatter one window after another, though a CPU is faster with it. Each pixel gets the same terms, so
only their order may change.
"""

from __future__ import annotations

import itertools
from typing import Any

from tostatic.kernels.index import Index, maximum, minimum
from tostatic.runtime.ir.producers import made_by
from tostatic.runtime.ir.program import AXES, Operation, Program, Variable
from tostatic.runtime.ops import elementwise, structure
from tostatic.runtime.ops.pooling import max_pool

from .rewriter import Rewriter

_MOST_WINDOWS = 25
"""The most windows that one pixel may lie in, each of which costs a few ops."""


def gather_pooling_gradients(program: Program) -> bool:
    return _Gatherer(program).run()


def _covering(
    pixel: Index, window: Any, stride: Any, before: Index, count: Index
) -> list[tuple[Index, Index]]:
    """The windows along an axis that may hold a pixel, from the last.

    Each comes with an index that is positive where it only repeats the first window.
    """
    last = minimum((pixel + before) // stride, count - 1)
    earlier = range(1, (window + stride - 1) // stride)
    return [(last, 0), *((maximum(last - k, 0), maximum(k - last, 0)) for k in earlier)]


def _counts_along(indices: Variable, axis: int) -> bool:
    op = made_by(indices, structure.index)
    return op is not None and op.attributes["expression"] is AXES[axis]


class _Gatherer(Rewriter):
    """Replaces each `planes[image, channel, winners] += shares`."""

    def rewrite(self, op: Operation) -> Variable | None:
        if op.primitive is not structure.scatter or len(op.inputs) != 5:
            return None
        planes, shares, images, channels, winners = op.inputs
        pool = made_by(winners, max_pool)
        if (
            pool is None
            or op.attributes["combine"] is not elementwise.add
            or planes.home is not None
        ):
            return None
        *outer, height, width = pool.inputs[0].shape
        shape = (*outer, height * width)
        if planes.shape != shape or not (_counts_along(images, 0) and _counts_along(channels, 1)):
            return None
        geometry = [pool.attributes[name] for name in ("window", "strides", "padding", "size")]
        pixel = AXES[2] // maximum(width, 1), AXES[2] % maximum(width, 1)
        windows = [*itertools.product(*map(_covering, pixel, *geometry))]
        if len(windows) > _MOST_WINDOWS:
            return None
        shares, zero = self.broadcast(shares, winners.shape), self.constant(0, planes.dtype)
        for (row, spare_rows), (column, spare_columns) in windows:
            place = (*AXES[:2], row, column)
            winner, share = (
                self.emit(structure.view, each, map=place, shape=shape)
                for each in (winners, shares)
            )
            # A repeated window is asked about a position past the last.
            asked = AXES[2] + (spare_rows + spare_columns) * shape[2]
            own = self.emit(structure.index, expression=asked, shape=shape)
            term = self.emit(
                elementwise.where, self.emit(elementwise.equal, winner, own), share, zero
            )
            planes = self.emit(elementwise.add, planes, term)
        return planes
