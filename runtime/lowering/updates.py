"""Lowers the ops that make a new version of an array, in place wherever that is safe."""

from __future__ import annotations

from tostatic.kernels import ir
from tostatic.kernels.index import Index, Shape, product, stride_of, symbols_in
from tostatic.runtime.ir.program import AXES, Operation, Variable
from tostatic.runtime.ops import structure

from .estimates import estimate_size
from .expressions import Call, Element, Fetched, Node, as_index, at, elements_in, whole
from .values import Values

_WORTH_A_BORDER = 1024


def _claim(values: Values, base: Variable) -> ir.Region | None:
    return values.claim(base) if base.home is None else values.claim_input(base.home)


def _assign(values: Values, shape: Shape, target: Element, value: Variable) -> None:
    if not values.overwrite(shape, target, values.node(value)):
        values.add(values.plan(shape, target, whole(values.copy(value))))


def lower_write(values: Values, op: Operation) -> None:
    (base, value), (output,) = op.inputs, op.outputs
    shape, map = values.indices(op.attributes["shape"]), values.indices(op.attributes["map"])
    region = _claim(values, base)
    if region is None or not values.overwrite(shape, Element(region, map), values.node(value)):
        if base.home is None:
            region = _with_border_copied(values, base, map, shape) or region
        region = region or values.copy(base)
        _assign(values, shape, Element(region, map), value)
    values.bind(output, whole(region))


def _with_border_copied(
    values: Values, base: Variable, map: Shape, shape: Shape
) -> ir.Region | None:
    """A new array with only what a write to a large box leaves of `base`, if the map is such a box.

    A stencil then takes one pass, rather than one into a temporary and another back.
    """
    full = values.indices(base.shape)
    if len(map) != len(shape) or values.region(base) is None:
        return None
    starts = [index - axis for index, axis in zip(map, AXES, strict=False)]
    sizes = estimate_size(shape), estimate_size(full)
    # An empty box may start anywhere, so its sides must be known.
    if symbols_in([*starts, *shape]) or sizes[0] < max(_WORTH_A_BORDER, 0.75 * sizes[1]):
        return None
    region = values.allocate(base.name, base.dtype, full)
    for axis, start in enumerate(starts):
        end = start + shape[axis]
        for first, length in ((0, start), (end, full[axis] - end)):
            subscripts = (*map[:axis], AXES[axis] + first, *AXES[axis + 1 : len(full)])
            side = (*shape[:axis], length, *full[axis + 1 :])
            source = at(values.node(base), subscripts)
            values.add(values.plan(side, Element(region, subscripts), source))
    return region


def lower_append(values: Values, op: Operation) -> None:
    (base, item), (output,) = op.inputs, op.outputs
    old, new = values.indices(base.shape), values.indices(output.shape)
    claimed = values.claim(base)
    if claimed is None:
        region = values.allocate(output.name, output.dtype, new)
        if base not in values.undefined:
            values.add(values.plan(old, whole(region), values.node(base)))
    else:
        region = ir.Region(claimed.buffer, new)
        values.emit(ir.Allocate(region.buffer, product(new), keep=True))
    _assign(values, old[1:], Element(region, (old[0], *AXES[: item.ndim])), item)
    values.bind(output, whole(region))


def lower_scatter(values: Values, op: Operation) -> None:
    (base, value, *indices), (output,) = op.inputs, op.outputs
    shape = values.indices(next((index.shape for index in indices if index.shape), ()))
    region = _claim(values, base) or values.copy(base)

    def apart(variable: Variable) -> Node:
        node = values.node(variable)
        if any(element.region.buffer is region.buffer for element in elements_in(node)):
            return whole(values.copy(variable))
        return node

    target = Element(region, tuple(as_index(apart(index)) for index in indices))
    item = apart(value)
    if (combine := op.attributes["combine"]) is not None:
        item = Call(combine.scalar_function(base.dtype, base.dtype), (target, item), op.location)
    serial = [
        axis
        for axis in range(len(shape))
        if not any(_tells_apart(subscript, axis) for subscript in target.subscripts)
    ]
    if any(x.producer and x.producer.primitive is structure.nonzero for x in indices):
        serial = []
    values.add(values.plan(shape, target, item, serial))
    values.bind(output, whole(region))


def _tells_apart(subscript: Index, axis: int) -> bool:
    """Whether the subscript differs at any two positions that differ along `axis`."""
    stride = stride_of(subscript, AXES[axis])
    if not isinstance(stride, int) or stride == 0:
        return False
    others = symbols_in([subscript]) - {AXES[axis]}
    return not any(isinstance(symbol, Fetched) or symbol in AXES for symbol in others)
