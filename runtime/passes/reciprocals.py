"""Turns repeated divisions by one number into multiplications, as `fast_math=True` allows."""

from __future__ import annotations

import numpy as np

from tostatic.kernels.index import symbols_in
from tostatic.runtime.ir.producers import constant_value, made_by
from tostatic.runtime.ir.program import AXES, Operation, Program, Variable
from tostatic.runtime.ops import elementwise, structure

from .rewriter import Rewriter

_ROUNDINGS = (elementwise.rint, elementwise.floor, elementwise.ceil, elementwise.copysign)


def multiply_by_reciprocals(program: Program) -> bool:
    return _Inverter(program).run()


class _Inverter(Rewriter):
    """Replaces `x / d` by `x * (1 / d)`. Later passes move `1 / d` out of loops and broadcasts."""

    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self._in_loops = {
            op: {*loop.blocks[0].parameters, *(y for x in nested for y in x.outputs)}
            for loop in program.global_block().walk()
            if loop.primitive is structure.while_loop
            for nested in [[*loop.blocks[0].walk()]]
            for op in loop.blocks[0].ops
            if op.primitive is elementwise.divide
        }
        """For each division in a loop's body, the Variables that the loop defines."""

    def rewrite(self, op: Operation) -> Variable | None:
        if op.primitive is not elementwise.divide or op.outputs[0].dtype.char not in "fd":
            return None
        x, divisor = op.inputs
        # `round(x, 2)` divides a whole number by 100, and must give the nearest short decimal.
        if x.producer is not None and x.producer.primitive in _ROUNDINGS:
            return None
        limits = np.finfo(x.dtype)
        if (known := constant_value(divisor)) is not None and not divisor.shape:
            if not limits.tiny <= abs(known) <= 1 / limits.tiny:
                return None
            return self.emit(elementwise.multiply, x, self.constant(1 / known, x.dtype))
        if not self._is_repeated(divisor, op):
            return None
        # The reciprocal of a subnormal would overflow, and turn finite quotients into infinities.
        size = self.emit(elementwise.absolute, divisor)
        is_subnormal = self.emit(elementwise.less, size, self.constant(limits.tiny, x.dtype))
        scales = (self.constant(scale, x.dtype) for scale in (2.0**64, 1))
        scale = self.emit(elementwise.where, is_subnormal, *scales)
        inverse = self.emit(elementwise.reciprocal, self.emit(elementwise.multiply, divisor, scale))
        return self.emit(elementwise.multiply, self.emit(elementwise.multiply, x, inverse), scale)

    def _is_repeated(self, divisor: Variable, op: Operation) -> bool:
        if not divisor.shape:
            return bool(op.outputs[0].shape) or divisor not in self._in_loops.get(op, {divisor})
        view = made_by(divisor, structure.view)
        if view is None:
            return False
        used = symbols_in(view.attributes["map"])
        return any(
            x not in used and size != 1 for x, size in zip(AXES, divisor.shape, strict=False)
        )
