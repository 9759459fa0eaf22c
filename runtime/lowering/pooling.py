"""Lowers pooling: a small window as one expression, and a large one as a reduction."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence

from tostatic.kernels import ir
from tostatic.kernels.index import Index, Shape, at_least, maximum, minimum, product
from tostatic.runtime.ir.program import AXES, BOOL, INT64, Operation
from tostatic.runtime.ops import structure
from tostatic.runtime.ops.elementwise import ELEMENTWISE

from .computing import convert, define
from .environment import Environment
from .expressions import Call, Element, Node, as_index, from_index, whole
from .inlining import Materialization
from .patches import choose
from .steps import Fold

_LARGEST_UNROLLED_WINDOW = 16


def lower_max_pool(environment: Environment, op: Operation) -> None:
    """Lowers `max_pool`.

    A position in the padding is moved to the image's edge. The window holds that item anyway, so
    the maximum is the same.
    """
    pool = _Pool(environment, op)
    dtype = pool.dtype
    if not op.attributes["positions"]:
        node = pool.combined("maximum", pool.nearest)
    elif offsets := pool.offsets():
        largest = pool.combined("maximum", pool.nearest)
        *earlier, last = map(pool.nearest, offsets)
        node = pool.number_of(last)
        for item in reversed(earlier):
            tests = _apply("equal", dtype, item, largest), _apply("isnan", dtype, item)
            node = choose(_apply("logical_or", BOOL, *tests), pool.number_of(item), node, INT64)
    else:
        width = pool.window[1]
        item = pool.nearest((AXES[4] // width, AXES[4] % width))
        first = as_index(pool.fold("maximum", item, (product(pool.window),), position=True))
        node = pool.number_of(pool.nearest((first // width, first % width)))
    define(environment, op.outputs[0], node, Materialization.ONCE)


def lower_average_pool(environment: Environment, op: Operation) -> None:
    """Lowers `average_pool`, as the sum of each window divided by its number of items."""
    pool = _Pool(environment, op)
    total = pool.combined("add", pool.padded)
    count = product(pool.window)
    if op.attributes["exclusive"] and pool.unclamped(AXES[4:6]) != pool.inside(AXES[4:6]):
        ends = map(minimum, pool.unclamped(pool.window), pool.images.shape[2:])
        starts = (maximum(start, 0) for start in pool.unclamped((0, 0)))
        count = product(end - start for start, end in zip(starts, ends, strict=True))
    node = _apply("divide", pool.dtype, total, convert(from_index(count), INT64, pool.dtype))
    define(environment, op.outputs[0], node, Materialization.ONCE)


class _Pool:
    """The windows of one pooling op, at the position `AXES[:4]` of its result."""

    def __init__(self, environment: Environment, op: Operation) -> None:
        self._environment, (self._output,) = environment, op.outputs
        self.images = environment.in_memory(op.inputs[0])
        self.dtype = self.images.buffer.dtype
        self.window, self._strides, self._padding, self._size = (
            environment.indices(op.attributes[name])
            for name in ("window", "strides", "padding", "size")
        )

    def unclamped(self, offsets: Sequence[Index], positions: Shape = AXES[2:4]) -> Shape:
        """The row and the column of an item of the window, which may lie in the padding."""
        axes = zip(positions, self._strides, offsets, self._padding, self._size, strict=True)
        return tuple(
            (0 if count == 1 else position * stride) + offset - before
            for position, stride, offset, before, count in axes
        )

    def inside(self, offsets: Sequence[Index]) -> Shape:
        """The row and the column of an item of the window, clamped to the image."""
        least = [x if isinstance(x, int) else 0 for x in offsets]
        most = [
            x if isinstance(x, int) else y - 1 for x, y in zip(offsets, self.window, strict=True)
        ]
        lowest = self.unclamped(least, (0, 0))
        highest = self.unclamped(most, tuple(count - 1 for count in self._size))
        return tuple(map(_clamped, self.unclamped(offsets), self.images.shape[2:], lowest, highest))

    def nearest(self, offsets: Sequence[Index]) -> Element:
        """An item of the window, or the nearest one of the image if it lies in the padding."""
        return Element(self.images, (*AXES[:2], *self.inside(offsets)))

    def padded(self, offsets: Sequence[Index]) -> Node:
        """An item of the window, or zero in the padding."""
        node: Node = self.nearest(offsets)
        for unclamped, inside in zip(self.unclamped(offsets), self.inside(offsets), strict=True):
            if unclamped != inside:
                is_inside = _apply("equal", INT64, from_index(unclamped), from_index(inside))
                node = choose(is_inside, node, ir.Constant.of(0, self.dtype), self.dtype)
        return node

    def number_of(self, item: Element) -> Node:
        """An item's flat position within its channel."""
        return from_index(item.subscripts[2] * self.images.shape[3] + item.subscripts[3])

    def offsets(self) -> list[Shape]:
        """The position of each item within the window, or none if there are too many."""
        height, width = self.window
        if isinstance(height, int) and isinstance(width, int):
            if height * width <= _LARGEST_UNROLLED_WINDOW:
                return [*itertools.product(range(height), range(width))]
        return []

    def combined(self, name: str, item_at: Callable[[Shape], Node]) -> Node:
        """The items of each window, combined by the elementwise op of that name."""
        if offsets := self.offsets():
            combine = functools.partial(_apply, name, self.dtype)
            return functools.reduce(combine, map(item_at, offsets))
        return self.fold(name, item_at(AXES[4:6]), self.window)

    def fold(self, name: str, item: Node, extents: Shape, position: bool = False) -> Element:
        """Reduces `item` over further axes of these extents, into new memory."""
        environment, combine = self._environment, ELEMENTWISE[name]
        initial = ir.Constant.of(structure.identity(combine, self.dtype), self.dtype)
        kind = Fold(combine.scalar_function(self.dtype, self.dtype), initial, position)
        shape = environment.indices(self._output.shape)
        result = whole(environment.allocate("pooled", INT64 if position else self.dtype, shape))
        axes = range(4, 4 + len(extents))
        environment.add(environment.plan((*shape, *extents), result, item, axes, kind))
        return result


def _apply(name: str, dtype: ir.DType, *operands: Node) -> Node:
    """An elementwise op on operands of `dtype`."""
    return Call(ELEMENTWISE[name].scalar_function(*[dtype] * len(operands)), operands)


def _clamped(position: Index, length: Index, lowest: Index, highest: Index) -> Index:
    """The nearest position within an axis, given the bounds of `position`."""
    position = position if at_least(lowest, 0) else maximum(position, 0)
    return position if at_least(length - 1, highest) else minimum(position, length - 1)
