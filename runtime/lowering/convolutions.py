"""Lowers the three convolution ops: to the CPU's own routine, or else to plain loops."""

from __future__ import annotations

import functools

from tostatic.kernels import ir
from tostatic.kernels.builder import Body, arithmetic, if_positive, let, load, new_axis
from tostatic.kernels.cost import Target, estimate_size
from tostatic.kernels.index import (
    Index,
    Shape,
    at_least,
    contiguous_strides,
    dot,
    minimum,
    product,
)
from tostatic.runtime.ir.program import BOOL, Operation
from tostatic.runtime.ops.convolution import OPERANDS
from tostatic.runtime.ops.elementwise import ELEMENTWISE

from .environment import Environment
from .expressions import whole

_ARRAYS = ("images", "filters", "features")
"""The order in which the CPU's routine takes the arrays."""
_TINY = 1024
"""The most multiplications for which plain loops are faster than a call of that routine."""
_BLOCKS = (8, 4, 2)
"""The numbers of channels that one GPU thread may sum together, so that they share their loads."""


def lower_convolution(environment: Environment, op: Operation) -> None:
    (output,), (*names, wanted) = op.outputs, OPERANDS[op.primitive]
    regions = dict(zip(names, map(environment.in_memory, op.inputs), strict=True))
    shape = environment.indices(output.shape)
    result = regions[wanted] = environment.allocate(output.name, output.dtype, shape)
    padding = environment.indices(op.attributes["padding"])
    convolution = _Convolution(regions, padding, op, environment.target)
    if environment.target.is_gpu or at_least(_TINY, convolution.work):
        environment.emit(convolution.kernel(wanted))
    else:
        environment.emit(convolution.library_call(wanted))
    environment.frame.products.add(result.buffer)
    environment.bind(output, whole(result))


class _Convolution:
    """Writes the statement that computes one of the three arrays from the other two."""

    def __init__(
        self, regions: dict[str, ir.Region], padding: Shape, op: Operation, target: Target
    ) -> None:
        self._regions, self._padding, self._target = regions, padding, target
        self._strides, self._dilations = op.attributes["strides"], op.attributes["dilations"]
        images, filters, features = (regions[name].shape for name in _ARRAYS)
        self._batch, self._groups, self._dtype = (
            images[0],
            op.attributes["groups"],
            op.inputs[0].dtype,
        )
        self._lengths, self._window, self._size = images[2:], filters[2:], features[2:]
        self._outputs, self._channels = filters[0] // self._groups, filters[1]
        """The channels of one group, of the features and of the images."""
        self.work = product((*filters, self._batch, *self._size))

    def library_call(self, wanted: str) -> ir.LibraryCall:
        """The call of the CPU's routine. The sizes fill a `Convolution` of convolutions.c."""
        geometry = self._lengths, self._window, self._size, self._strides, self._dilations
        rows, columns = zip(*geometry, self._padding, strict=True)
        counts = self._batch, self._groups, self._channels, self._outputs
        entry = ir.Entry("own", f"{self._dtype.name} convolutions", "convolve")
        return ir.LibraryCall(
            "run_own",
            [entry, *(self._regions[name].buffer for name in _ARRAYS)],
            [self.work, _ARRAYS.index(wanted), *counts, *rows, *columns],
            [self._regions[wanted].buffer],
            ir.Local("convolved", BOOL),
        )

    def kernel(self, wanted: str) -> ir.Loop:
        return self._filters_kernel() if wanted == "filters" else self._pixels_kernel(wanted)

    def _pixels_kernel(self, wanted: str) -> ir.Loop:
        """The kernel for the features or the images.

        Each iteration sums a few channels of one pixel, so that neighbours read adjacent items.
        """
        is_forward = wanted == "features"
        source, counts = "images" if is_forward else "features", (self._outputs, self._channels)
        results, terms = counts if is_forward else counts[::-1]
        shape = self._regions[wanted].shape
        block = self._block(results, estimate_size(shape))
        axes = [*map(new_axis, (self._batch, self._groups, results // block, *shape[2:]))]
        taps, term = [*map(new_axis, self._window)], new_axis(terms)
        image, group, part, *pixel = (axis.counter for axis in axes)
        offsets = tuple(axis.counter for axis in taps)
        place, margins = (self._pixel_at if is_forward else self._position_of)((*pixel,), offsets)

        body, step = Body(), Body()
        item = self._load(step, source, (image, group * terms + term.counter, *place))
        stores = Body()
        for member in (part * block + k for k in range(block)):
            output, channel = (member, term.counter) if is_forward else (term.counter, member)
            weight = self._load(
                step, "filters", (group * self._outputs + output, channel, *offsets)
            )
            total = let(body, ir.Constant.of(0, self._dtype), mutable=True)
            summed = self._apply(step, "add", total, self._apply(step, "multiply", item, weight))
            step.append(ir.Assign(total, summed))
            stores.append(self._store(wanted, (image, group * results + member, *pixel), total))
        tap = _when_positive(margins, [ir.Loop([term], step, ordered=True)])
        return ir.Loop(axes, [*body, ir.Loop(taps, tap, ordered=True), *stores])

    def _filters_kernel(self) -> ir.Loop:
        """The kernel for the filters. Each iteration sums one weight of a few filters."""
        weights = estimate_size(self._regions["filters"].shape)
        block = self._block(self._outputs, weights * self._target.block_threads)
        extents = self._groups, self._outputs // block, self._channels, *self._window
        axes, inner = [*map(new_axis, extents)], [*map(new_axis, (self._batch, *self._size))]
        group, part, channel, *offsets = (axis.counter for axis in axes)
        image, *position = (axis.counter for axis in inner)
        place, margins = self._pixel_at((*position,), (*offsets,))

        zero, add = ir.Constant.of(0, self._dtype), ELEMENTWISE["add"]
        step, read = Body(), Body()
        item = let(step, zero, mutable=True)
        pixel = self._load(read, "images", (image, group * self._channels + channel, *place))
        step += _when_positive(margins, [*read, ir.Assign(item, pixel)])
        reductions, stores = [], Body()
        for output in (group * self._outputs + part * block + k for k in range(block)):
            feature = self._load(step, "features", (image, output, *position))
            term, total = self._apply(step, "multiply", item, feature), ir.Local("sum", self._dtype)
            combine = add.scalar_function(self._dtype, self._dtype)
            reductions.append(ir.Reduction(total, combine, zero, term))
            stores.append(self._store("filters", (output, channel, *offsets), total))
        return ir.Loop(axes, [ir.Loop(inner, step, reductions), *stores])

    def _block(self, channels: Index, threads: int) -> int:
        """The most channels that an iteration can take and still leave the GPU enough threads."""
        enough = self._target.saturating_threads // 2
        return next((x for x in _BLOCKS if channels % x == 0 and threads // x >= enough), 1)

    def _pixel_at(self, positions: Shape, offsets: Shape) -> tuple[Shape, list[Index]]:
        """The pixel under a window's tap, and indices that are positive unless it is padding."""
        axes = zip(positions, self._strides, offsets, self._dilations, self._padding, strict=True)
        pixel = tuple(i * stride + k * dilation - before for i, stride, k, dilation, before in axes)
        return pixel, _margins_within(pixel, self._lengths)

    def _position_of(self, pixel: Shape, offsets: Shape) -> tuple[Shape, list[Index]]:
        """The window with this tap on a pixel, and indices that are positive if there is one."""
        starts, _ = self._pixel_at((0, 0), offsets)
        axes = [(x - start, y) for x, start, y in zip(pixel, starts, self._strides, strict=True)]
        positions = tuple(distance // stride for distance, stride in axes)
        exact = [1 - distance % stride for distance, stride in axes]
        return positions, _margins_within(positions, self._size) + exact

    def _load(self, into: Body, name: str, subscripts: Shape) -> ir.Local:
        region = self._regions[name]
        return load(into, region.buffer, dot(subscripts, contiguous_strides(region.shape)))

    def _store(self, name: str, subscripts: Shape, value: ir.Local) -> ir.Store:
        region = self._regions[name]
        return ir.Store(region.buffer, dot(subscripts, contiguous_strides(region.shape)), value)

    def _apply(self, into: Body, name: str, *operands: ir.Local) -> ir.Local:
        return let(into, ir.Apply(arithmetic(name, self._dtype), operands))


def _margins_within(subscripts: Shape, lengths: Shape) -> list[Index]:
    """Indices that are all positive exactly if the subscripts are within the lengths."""
    pairs = zip(subscripts, lengths, strict=True)
    return [margin for x, length in pairs for margin in (x + 1, length - x)]


def _when_positive(margins: list[Index], statements: Body) -> Body:
    doubtful = [margin for margin in margins if not at_least(margin, 1)]
    return (
        if_positive(functools.reduce(minimum, doubtful), statements, []) if doubtful else statements
    )
