"""Loop-invariant code motion: moves out of a loop the work that is the same in every iteration."""

from __future__ import annotations

from tostatic.kernels.index import at_least
from tostatic.runtime.ir.producers import constant_value
from tostatic.runtime.ir.program import Block, Operation, Program, Variable, variables_in
from tostatic.runtime.ops import elementwise, linear_algebra, structure

from .ranges import is_valid_shape, is_within

_SAFE_ON_ANY_INPUT = (structure.constant, structure.reduce, structure.scan, structure.sort)


def hoist_loop_invariants(program: Program) -> bool:
    return _visit(program.global_block())


def _visit(block: Block) -> bool:
    changed = False
    ops, block.ops = block.ops, []
    for op in ops:
        for nested in op.blocks:
            changed |= _visit(nested)
        if op.primitive is structure.while_loop:
            hoisted = _take_invariants(op)
            changed |= bool(hoisted)
            block.ops += hoisted
        block.ops.append(op)
    return changed


def _take_invariants(loop: Operation) -> list[Operation]:
    (body,) = loop.blocks
    count = loop.attributes["count"]
    reached = bool(constant_value(loop.inputs[0])) and (count is None or at_least(count, 1))
    varying: set[Variable] = set(body.parameters)
    # An array that each iteration overwrites would have to be copied from the hoisted one.
    overwritten = {x for op in body.walk() for x in op.updated}
    hoisted: list[Operation] = []
    ops, body.ops = body.ops, []
    for op in ops:
        if op.has_effect:
            reached = False
        elif not op.blocks and op.primitive not in (structure.empty, structure.bounded):
            (output,) = op.outputs
            bounds = [x for x in (output.lower, output.upper) if x is not None]
            invariant = varying.isdisjoint(op.uses() | variables_in(bounds))
            safe = reached or (not bounds and is_safe_anywhere(op))
            if invariant and safe and output not in overwritten:
                hoisted.append(op)
                continue
        varying.update(op.outputs)
        body.ops.append(op)
    return hoisted


def is_safe_anywhere(op: Operation) -> bool:
    """Whether an op may run speculatively, where its loop or a check would have prevented it."""
    shape = op.outputs[0].shape
    if op.primitive is structure.view:
        return is_within(op.attributes["map"], shape, op.inputs[0].shape)
    if op.primitive is structure.index:
        return is_valid_shape(shape)
    if op.primitive is elementwise.power:
        return op.outputs[0].dtype.kind != "i"  # a negative exponent is an error
    return (
        isinstance(op.primitive, elementwise.Elementwise)
        or op.primitive is structure.matmul
        or op.primitive in _SAFE_ON_ANY_INPUT
        or op.primitive in linear_algebra.FACTORIZATIONS
    )
