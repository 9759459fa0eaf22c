"""Computes elementwise ops before their operands are broadcast, on the fewest elements."""

from __future__ import annotations

from tostatic.kernels.index import at_least, symbols_in
from tostatic.runtime.ir.producers import made_by
from tostatic.runtime.ir.program import AXES, Operation, Program, Variable
from tostatic.runtime.ops import structure
from tostatic.runtime.ops.elementwise import Elementwise

from .ranges import is_within
from .rewriter import Rewriter


def delay_broadcasts(program: Program) -> bool:
    return _Delayer(program).run()


def _scalar_behind(variable: Variable) -> Variable:
    view = made_by(variable, structure.view)
    return variable if view is None or view.inputs[0].shape else view.inputs[0]


class _Delayer(Rewriter):
    """Moves a broadcast from the operands of an elementwise op to its result."""

    def rewrite(self, op: Operation) -> Variable | None:
        if not isinstance(op.primitive, Elementwise):
            return None
        operands = [_scalar_behind(variable) for variable in op.inputs]
        if operands != op.inputs:
            return self.emit(op.primitive, *operands, **op.attributes)
        arrays = [variable for variable in operands if variable.shape]
        views = [view for x in arrays if (view := made_by(x, structure.view)) is not None]
        if not views or len(views) < len(arrays):
            return None
        shape = op.outputs[0].shape
        used = symbols_in(index for view in views for index in view.attributes["map"])
        narrow = tuple(size if axis in used else 1 for axis, size in zip(AXES, shape, strict=False))
        if narrow == shape or not all(self.can_read(view.inputs[0]) for view in views):
            return None
        # A view with no elements may have any map, which narrowing would start to read.
        if not all(at_least(old, 1) for old, new in zip(shape, narrow, strict=True) if old != new):
            if not all(is_within(x.attributes["map"], narrow, x.inputs[0].shape) for x in views):
                return None
        narrowed = {
            view.outputs[0]: self.emit(
                structure.view, view.inputs[0], map=view.attributes["map"], shape=narrow
            )
            for view in views
        }
        result = self.emit(op.primitive, *(narrowed.get(x, x) for x in operands), **op.attributes)
        map = tuple(axis if axis in used else 0 for axis in AXES[: len(shape)])
        return self.emit(structure.view, self.broadcast(result, narrow), map=map, shape=shape)
