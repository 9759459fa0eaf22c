"""Moves a small read of an array ahead of the op that makes the array's next version.

A row that was taken from a list is read where it is used, which may be after the list has changed.
Keeping the old version for that would copy all of it.
"""

from __future__ import annotations

from tostatic.kernels.cost import estimate_size
from tostatic.runtime.ir.producers import behind_views
from tostatic.runtime.ir.program import Block, Operation, Program, Variable
from tostatic.runtime.ops import structure

from .boundaries import overwritten_by
from .ranges import is_within

_MUCH_SMALLER = 4
"""The factor by which a read must be smaller than its array."""


def read_before_writing(program: Program) -> bool:
    loops = [op for op in program.global_block().walk() if op.primitive is structure.while_loop]
    blocks = {x: None for loop in loops for op in (loop, *loop.blocks[0].walk()) for x in op.blocks}
    return any([_reorder(block) for block in blocks])


def _root(array: Variable) -> Variable:
    return behind_views(array)[0]


def _reorder(block: Block) -> bool:
    """Moves reads ahead of the ops of `block` that overwrite them. Returns whether any moved."""
    defined_at = dict.fromkeys(block.parameters, -1)
    replaced_at: dict[Variable, int] = {}
    ahead: list[list[Operation]] = [[] for _ in block.ops]
    """The reads to put before the op at each position."""
    moved: set[Operation] = set()
    for position, outer in enumerate(block.ops):
        nested = [op for each in outer.blocks for op in each.walk()]
        inner = {x for op in (outer, *nested) for each in op.blocks for x in each.parameters}
        inner.update(x for op in nested for x in op.outputs)
        for op in (outer, *nested):
            if op.primitive is not structure.view or op.inputs[0].home is not None:
                continue
            write = replaced_at.get(_root(op.inputs[0]))
            if write is None or not inner.isdisjoint(op.uses()):
                continue
            if all(defined_at.get(x, -1) < write for x in op.uses()) and _is_small_and_safe(op):
                ahead[write].append(op)
                moved.add(op)
        for op in (outer, *nested):
            for array in overwritten_by(op):
                replaced_at.setdefault(_root(array), position)
        defined_at.update(dict.fromkeys(outer.outputs, position))
    if moved:
        for each in [x for op in block.walk() for x in op.blocks]:
            each.ops = [op for op in each.ops if op not in moved]
        block.ops = [
            each
            for reads, op in zip(ahead, block.ops, strict=True)
            for each in (reads if op in moved else (*reads, op))
        ]
    return bool(moved)


def _is_small_and_safe(view: Operation) -> bool:
    """Whether a view is small, and in range even ahead of the checks and branches that it skips."""
    (base,), (output,) = view.inputs, view.outputs
    is_small = _MUCH_SMALLER * estimate_size(output.shape) <= estimate_size(base.shape)
    return is_small and is_within(view.attributes["map"], output.shape, base.shape)
