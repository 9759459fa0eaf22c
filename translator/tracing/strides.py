"""Describes the strides of a caller's array as indices, and guards what is assumed of them.

A stride is a constant until it, or the size of an axis inside it, is seen to vary. It is then an
input of the Program. Its sign, its place among the other strides and whether it leaves a gap stay
fixed, since NumPy's choices of layout, and of a view or a copy, depend on them.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from tostatic.kernels.index import Index, Shape, atoms, show
from tostatic.runtime.ir.program import Variable

from . import aspects, memory
from .guards import Source, tuple_text

if TYPE_CHECKING:
    from .inputs import Inputs


class Strides(NamedTuple):
    """The guarded strides of one of the caller's arrays."""

    items: Shape
    """The strides, in items."""
    are_separate: bool
    """Whether the guards ensure that no two positions share an item."""


class _Known(NamedTuple):
    """An index, and its value in the call that is being traced."""

    expression: Index
    value: int


def guard_strides(inputs: Inputs, real: Any, source: Source, shape: Shape) -> Strides:
    """The strides of an aligned array, whose `shape` is already guarded."""
    guards, itemsize = inputs.guards, real.itemsize
    given = guards.source(f"{source}.strides", f"{source.path}.strides")

    def text(index: Any) -> str:
        return show(index, lambda symbol: inputs.expressions[symbol])  # type: ignore[index]

    def new_input(axis: int, sign: int) -> Variable:
        path = f"{source.path}_stride_{axis}"
        found = guards.source(f"{given}[{axis}] // {sign * itemsize}", path)
        return inputs.integer(found, real.strides[axis] // (sign * itemsize))

    strides: list[Index] = [stride // itemsize for stride in real.strides]
    conditions, are_separate = [], True
    # Of the axes so far: the last stride, the next if no gap follows, and how many items they span.
    inner, packed, reach = _Known(0, 0), _Known(1, 1), _Known(1, 1)
    for axis in sorted(range(real.ndim), key=lambda axis: (abs(real.strides[axis]), -axis)):
        step, sign = abs(real.strides[axis]) // itemsize, -1 if real.strides[axis] < 0 else 1
        varies = inputs.varies((source.path, real.ndim, "stride", axis), strides[axis])
        if shape[axis] == 1:
            if varies:
                strides[axis] = unused = new_input(axis, 1)
                unused.lower = unused.upper = None
            continue
        are_separate &= step >= reach.value
        if not step:
            continue
        magnitude: Index = step
        if varies or not isinstance(reach.expression, int):
            if step in (packed.value, inner.value):
                magnitude = (packed if step == packed.value else inner).expression
            else:
                magnitude = new_input(axis, sign)
                conditions.append(f"0 < {text(magnitude)} != {text(packed.expression)}")
                magnitude.lower = reach.expression if step >= reach.value else inner.expression + 1
                conditions.append(f"{text(magnitude)} >= {text(magnitude.lower)}")
            if are_separate:
                conditions.append(f"{text(magnitude)} >= {text(reach.expression)}")
        strides[axis], size = sign * magnitude, real.shape[axis]
        inner, packed = _Known(magnitude, step), _Known(magnitude * shape[axis], step * size)
        reach = _Known(
            reach.expression + magnitude * (shape[axis] - 1), reach.value + step * (size - 1)
        )
    inputs.trace.evaluator.stride_factors.update(*map(atoms, strides))
    wanted = tuple_text(text(stride * itemsize) for stride in strides)
    parts = dict.fromkeys([f"{given} == {wanted}", *conditions, _flags(real, source)])
    guards.require_same(" and ".join(parts), source, aspects.LAYOUT, real)
    return Strides(tuple(strides), are_separate)


def _flags(real: Any, source: Source) -> str:
    if memory.is_device_array(real):
        return "True"
    if real.flags.writeable:
        return f"{source}.flags.behaved"
    return f"{source}.flags.aligned and not {source}.flags.writeable"
