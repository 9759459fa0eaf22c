"""Narrows each write to the caller's array to the items that the plain function stores.

A Program spells `a[mask] = v` as a write of `where(mask, v, a)`, which gradients, saving and export
all understand. Storing the other items back would undo what another thread writes there meanwhile,
so a back end is given a write with a mask. A scatter into a copy of a view, which is then written
back, likewise becomes a scatter into the array. The values are the same in a single thread.
"""

from __future__ import annotations

from tostatic.runtime.ir.producers import made_by
from tostatic.runtime.ir.program import AXES, Operation, Program, Variable
from tostatic.runtime.ops import elementwise, structure

from .rewriter import Rewriter


def with_narrow_writes(program: Program) -> Program:
    """The Program itself if no write can be narrowed, and otherwise a changed clone."""
    if not any(map(_update_behind, program.global_block().walk())):
        return program
    program = program.clone()
    _Narrower(program).run()
    return program


class _Narrower(Rewriter):
    """Replaces each write that stores old items back by a masked write or a scatter."""

    def rewrite(self, op: Operation) -> Variable | None:
        update = _update_behind(op)
        if update is None or not all(x.home is None or self.can_read(x) for x in update.inputs):
            return None
        base, map, shape = op.inputs[0], op.attributes["map"], op.attributes["shape"]
        if update.primitive is elementwise.where:
            mask, value, _ = update.inputs
            return self.emit(structure.write, base, value, mask, map=map, shape=shape)
        _, value, *picks = update.inputs
        places = [self.emit(structure.index, expression=index, shape=shape) for index in map]
        subscripts = [self.emit(structure.gather, each, *picks) for each in places]
        return self.emit(structure.scatter, base, value, *subscripts, **update.attributes)


def _update_behind(op: Operation) -> Operation | None:
    """For a write to an input, the `where` or `scatter` that passes on some of the old items."""
    if op.primitive is not structure.write or op.inputs[0].home is None or len(op.inputs) > 2:
        return None
    update = _source(op.inputs[1]).producer
    if update is None or update.primitive not in (elementwise.where, structure.scatter):
        return None
    if update.outputs[0].home is not None:
        return None
    old = _source(update.inputs[2 if update.primitive is elementwise.where else 0])
    if old is op.inputs[0]:
        return update if _is_whole(op) else None
    read = made_by(old, structure.view)
    is_same = read and _source(read.inputs[0]) is op.inputs[0] and read.attributes == op.attributes
    return update if is_same else None


def _source(variable: Variable) -> Variable:
    """The Variable that `variable` is a plain copy of, or else itself."""
    while (op := variable.producer) and (
        op.primitive in (elementwise.copy, elementwise.stop_gradient)
        or (op.primitive is structure.view and _is_whole(op))
    ):
        variable = op.inputs[0]
    return variable


def _is_whole(op: Operation) -> bool:
    shape = op.inputs[0].shape
    return op.attributes == {"map": AXES[: len(shape)], "shape": shape}
