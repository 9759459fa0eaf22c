"""Reduces `f(x[mask])` over the whole of `x`, with the identity in place of what is not chosen."""

from __future__ import annotations

from tostatic.runtime.ir.producers import made_by
from tostatic.runtime.ir.program import Operation, Program, Variable
from tostatic.runtime.ops import elementwise, structure

from .rewriter import Rewriter

_MAXIMUM_COST = 24
"""The highest cost of `f`. A costlier function is better computed on the chosen items alone."""


def reduce_without_gathering(program: Program) -> bool:
    return _Unmasker(program).run()


class _Unmasker(Rewriter):
    """Replaces each such reduction, which leaves its gathers dead."""

    def rewrite(self, op: Operation) -> Variable | None:
        if op.primitive is not structure.reduce or op.inputs[0].ndim != 1:
            return None
        (source,), combine = op.inputs, op.attributes["combine"]
        # A complex product with 1 turns an infinite part into NaN.
        if source.dtype.kind == "c" and combine is not elementwise.add:
            return None
        steps: dict[Variable, Operation] = {}
        masks: set[Variable] = set()
        if not self._collect(source, steps, masks, 0) or len(masks) != 1:
            return None
        if sum(map(_cost, steps.values())) > _MAXIMUM_COST:
            return None
        whole: dict[Variable, Variable] = {}
        for variable, step in steps.items():
            if step.primitive is structure.gather:
                whole[variable] = step.inputs[0]
            else:
                operands = (whole.get(operand, operand) for operand in step.inputs)
                whole[variable] = self.emit(step.primitive, *operands, **step.attributes)
        identity = self.constant(structure.identity(combine, source.dtype), source.dtype)
        chosen = self.emit(elementwise.where, masks.pop(), whole[source], identity)
        return self.emit(structure.reduce, chosen, **op.attributes)

    def _collect(
        self, variable: Variable, steps: dict[Variable, Operation], masks: set[Variable], depth: int
    ) -> bool:
        """Whether a Variable is an elementwise function of gathers by masks.

        Adds those masks to `masks`, and the ops to `steps`, each after its operands.
        """
        op = variable.producer
        if not variable.shape or variable in steps:
            return True
        if op is None or depth > _MAXIMUM_COST:
            return False
        if op.primitive is structure.gather and len(op.inputs) == 2:
            if (search := made_by(op.inputs[1], structure.nonzero)) is None:
                return False
            base, mask = op.inputs[0], search.inputs[0]
            if base.shape != mask.shape or not (self.can_read(base) and self.can_read(mask)):
                return False
            masks.add(mask)
        elif isinstance(op.primitive, elementwise.Elementwise):
            # Only the chosen exponents of an integer power have been checked.
            if op.primitive is elementwise.power and variable.dtype.kind in "iu":
                return False
            if not all(self._collect(operand, steps, masks, depth + 1) for operand in op.inputs):
                return False
        else:
            return False
        steps[variable] = op
        return True


def _cost(op: Operation) -> int:
    if not isinstance(op.primitive, elementwise.Elementwise):
        return 0
    return op.primitive.scalar_function(*(x.dtype for x in op.inputs), **op.attributes).cost
