"""The gradients of convolution and pooling."""

from __future__ import annotations

from tostatic.kernels.index import Index, maximum, minimum
from tostatic.runtime.ir.program import AXES, Operation, Type
from tostatic.runtime.ops import elementwise, structure
from tostatic.runtime.ops.convolution import OPERANDS, convolution_transpose
from tostatic.runtime.ops.pooling import max_pool

from .cotangents import Sweep
from .rule_table import RULES, reverses

_PRIMITIVE_BY_RESULT = {names[-1]: primitive for primitive, names in OPERANDS.items()}


def _reverse_convolution(sweep: Sweep, op: Operation) -> None:
    """The rule for all three convolution ops: the cotangent takes the place of the result."""
    *names, result = OPERANDS[op.primitive]
    g = sweep.exact(op.outputs[0])
    attributes = {**op.attributes, "padding": sweep.residuals.indices(op.attributes["padding"])}
    for name, operand, other in zip(names, op.inputs, reversed(op.inputs), strict=True):
        if operand in sweep.active:
            primitive = _PRIMITIVE_BY_RESULT[name]
            inputs = [
                g if each == result else sweep.residuals.value(other)
                for each in OPERANDS[primitive][:2]
            ]
            attributes["size"] = sweep.residuals.shape(operand)[2:]
            sweep.add(operand, sweep.emit(primitive, *inputs, **attributes))


RULES.update({(primitive.name, None): _reverse_convolution for primitive in OPERANDS})


@reverses("max_pool")
def _reverse_max_pool(sweep: Sweep, op: Operation) -> None:
    """The rule for `max_pool`. As in Paddle, the first of equal items gets the whole cotangent."""
    (images,), emit, g = op.inputs, sweep.emit, sweep.exact(op.outputs[0])
    shape = batch, channels, height, width = sweep.residuals.shape(images)
    geometry = {
        name: sweep.residuals.indices(op.attributes[name])
        for name in ("window", "strides", "padding", "size")
    }
    winners = emit(max_pool, sweep.residuals.value(images), positions=True, **geometry)
    planes = emit.zeros(Type(g.dtype, (batch, channels, height * width)))
    indices = (emit.index(AXES[0], g.shape), emit.index(AXES[1], g.shape), winners)
    planes = emit(structure.scatter, planes, g, *indices, combine=elementwise.add)
    sweep.add(images, emit.view(planes, (*AXES[:2], AXES[2] * width + AXES[3]), shape))


@reverses("average_pool")
def _reverse_average_pool(sweep: Sweep, op: Operation) -> None:
    """The rule for `average_pool`, which is a convolution of each channel with ones."""
    (images,), emit, g = op.inputs, sweep.emit, sweep.exact(op.outputs[0])
    shape = batch, channels, *size = sweep.residuals.shape(images)
    window, strides, padding = (
        sweep.residuals.indices(op.attributes[name]) for name in ("window", "strides", "padding")
    )
    count: Index = 1
    for axis, length, items, stride, before in zip(
        AXES[2:], size, window, strides, padding, strict=False
    ):
        start = axis * stride - before
        inside = minimum(start + items, length) - maximum(start, 0)
        count *= inside if op.attributes["exclusive"] else items
    share = emit(elementwise.divide, g, emit.cast(emit.index(count, g.shape), g.dtype))
    if (window, padding, g.shape[2:]) == (tuple(size), (0, 0), (1, 1)):
        sweep.add(images, emit.view(share, (*AXES[:2], 0, 0), shape))
        return
    # Each channel becomes an image, since the number of groups would have to be a constant.
    planes = (batch * channels, 1, *g.shape[2:])
    divisor = maximum(channels, 1)
    share = emit.view(share, (AXES[0] // divisor, AXES[0] % divisor, *AXES[2:4]), planes)
    spread = emit(
        convolution_transpose,
        share,
        emit.full(1, Type(g.dtype, (1, 1, *window))),
        strides=strides,
        dilations=(1, 1),
        padding=padding,
        groups=1,
        size=tuple(size),
    )
    sweep.add(images, emit.view(spread, (AXES[0] * channels + AXES[1], 0, *AXES[2:4]), shape))
