"""Constant folding: evaluates ops on constants, and resolves checks and branches on them."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tostatic.kernels.index import at_least, symbols_in
from tostatic.runtime.ir.producers import constant_value
from tostatic.runtime.ir.program import Operation, Program, Variable
from tostatic.runtime.ops import structure

from .rewriter import Rewriter

_LARGEST_RESULT = 32
"""The most items of a folded result, which the generated code has to store."""
_LARGEST_OPERAND = 1 << 16
"""The most items of an operand, which bounds the time that folding takes."""


def fold_constants(program: Program) -> bool:
    return _Folder(program).run()


class _Folder(Rewriter):
    """Replaces each op on constants by its value."""

    def rewrite(self, op: Operation) -> Variable | Sequence[Variable] | None:
        if op.primitive is structure.check:
            return [] if constant_value(op.inputs[0]) else None
        if op.primitive is structure.cond:
            taken = None if op.is_barrier else constant_value(op.inputs[0])
            return None if taken is None else self.inline(op.blocks[0 if taken else 1])
        if op.primitive is structure.while_loop:
            starts, count = constant_value(op.inputs[0]), op.attributes["count"]
            never = (starts is not None and not starts) or (
                count is not None and at_least(0, count)
            )
            return op.inputs[1:] if never else None
        if op.primitive in (structure.constant, structure.empty) or op.has_effect:
            return None
        operands = [constant_value(variable) for variable in op.inputs]
        arrays = [x for x in operands if x is not None and x.size <= _LARGEST_OPERAND]
        if (
            len(arrays) < len(operands)
            or not _is_worthwhile(op, arrays)
            or not _is_safe(op, arrays)
        ):
            return None
        try:
            with np.errstate(all="ignore"):
                value = op.primitive.evaluate(*arrays, **op.attributes)
        except (IndexError, ValueError):
            return None  # a check or a branch keeps this op from ever running
        (output,) = op.outputs
        return self.constant(value, output.dtype) if np.shape(value) == output.shape else None


def _is_worthwhile(op: Operation, operands: list[structure.Array]) -> bool:
    """Whether an op's result is small, and cheaper as a constant.

    A broadcast or a range costs nothing as it is, but would need memory as a constant.
    """
    shape = op.outputs[0].shape
    sizes = [size for size in shape if isinstance(size, int) and size >= 0]
    if op.symbols() or len(sizes) < len(shape) or math.prod(sizes) > _LARGEST_RESULT:
        return False
    if op.primitive is structure.view:
        return math.prod(sizes) <= operands[0].size
    return not (op.primitive is structure.index and shape)


def _is_safe(op: Operation, operands: list[structure.Array]) -> bool:
    """Whether an op's subscripts and bounds hold for these operands.

    An op behind a check that fails may be out of range, and evaluating it would not notice.
    """
    if op.primitive is structure.bounded:
        lower, upper, value = op.attributes["lower"], op.attributes["upper"], int(operands[0])
        return (lower is None or lower <= value) and (upper is None or value <= upper)
    if op.primitive in (structure.view, structure.write):
        shape = op.attributes["shape"]
        if symbols_in(shape) or min(shape, default=0) < 0 or math.prod(shape) > _LARGEST_RESULT:
            return False
        for index, size in zip(op.attributes["map"], operands[0].shape, strict=True):
            positions = structure.index.evaluate(expression=index, shape=shape)
            if ((positions < 0) | (positions >= size)).any():
                return False
    return True
