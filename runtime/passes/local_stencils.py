"""Makes a loop that applies a stencil to an input work on a copy, which is written back after.

In place, each step needs a pass into a temporary and a pass back. A local array swaps buffers with
its next version instead. The caller cannot tell, as long as nothing in the loop raises or calls the
host. So the checks must be loop-invariant, and the copy is used only if they all pass.
"""

from __future__ import annotations

import functools

from tostatic.kernels.index import at_least, product
from tostatic.runtime.ir.builder import Builder
from tostatic.runtime.ir.producers import made_by
from tostatic.runtime.ir.program import AXES, Block, Operation, Program, Variable
from tostatic.runtime.ops import elementwise, structure
from tostatic.runtime.ops.elementwise import Elementwise

from .copies import defined_by, renamed_copy

_SMALLEST = 4096
"""The size, in items, up to which an array is not worth copying."""
_THICKEST_BORDER = 16
"""The most items that a stencil may leave out along an axis that has a run-time size."""


def localize_stencils(program: Program) -> bool:
    return _visit(program.global_block(), Builder(program))


def _visit(block: Block, builder: Builder) -> bool:
    ops, block.ops = block.ops, []
    changed = False
    for op in ops:
        places = _stencil_places(op) if op.primitive is structure.while_loop else []
        tests = _invariant_checks(op) if places else None
        if tests is None:
            for nested in op.blocks:
                changed |= _visit(nested, builder)
            block.ops.append(op)
            continue
        changed = True
        with builder.inside(block), builder.at(op.location):
            if tests.results:
                _localize_if_passing(op, places, tests, builder)
            else:
                _localize(op, places, builder)
    return changed


def _invariant_checks(loop: Operation) -> Block | None:
    """A block that computes the conditions of a loop's checks ahead of it.

    None if a condition is not loop-invariant, or if the loop has another effect.
    """
    (body,) = loop.blocks
    known, ops = set(body.free_variables()), []
    for op in body.ops:
        is_pure = op.primitive in (structure.constant, structure.index, structure.bounded) or (
            # A negative power raises, and a check may keep it from running.
            isinstance(op.primitive, Elementwise) and op.primitive is not elementwise.power
        )
        if is_pure and not op.outputs[0].shape and op.uses() <= known:
            known.update(op.outputs)
            ops.append(op)
    effects = [op for op in body.walk() if op.primitive.effect]
    if not all(op.primitive is structure.check and op.inputs[0] in known for op in effects):
        return None
    return Block([], ops, [op.inputs[0] for op in effects])


def _localize_if_passing(
    loop: Operation, places: list[int], tests: Block, builder: Builder
) -> None:
    """Appends a branch between the loop on copies, if all `tests` pass, and the loop as it was."""
    tests = renamed_copy(builder, tests)
    builder.block.ops += tests.ops
    passing = functools.reduce(
        functools.partial(builder.emit, elementwise.logical_and), tests.results
    )
    local, in_place = (renamed_copy(builder, Block([], [loop], loop.outputs)) for _ in range(2))
    with builder.inside(local):
        _localize(local.ops.pop(), places, builder)
    builder.append(structure.cond, [passing], loop.outputs, [local, in_place])


def _stencil_places(loop: Operation) -> list[int]:
    """The positions among the loop's results of the inputs that it applies a stencil to."""
    (body,) = loop.blocks
    writes = [op for op in body.walk() if op.primitive is structure.write]
    if any(len(op.inputs) > 2 for op in writes):  # a masked write must leave the rest untouched
        return []
    homes = {op.inputs[0].home for op in writes if _fills_most(op) and _reads_neighbours(op)}
    homes -= {None, *(variable.home for variable in body.free_variables())}
    return [place for place, output in enumerate(loop.outputs) if output.home in homes]


def _fills_most(write: Operation) -> bool:
    """Whether a write covers all of a large array but a border."""
    shape, full = write.attributes["shape"], write.inputs[0].shape
    if len(shape) != len(full):
        return False
    if isinstance(size := product(full), int):
        return size > _SMALLEST and at_least(2 * product(shape), size)
    return all(at_least(x + _THICKEST_BORDER, y) for x, y in zip(shape, full, strict=True))


def _reads_neighbours(write: Operation) -> bool:
    """Whether a write's value is elementwise in other positions of the array that it writes."""
    home, pending, seen = write.inputs[0].home, [write.inputs[1]], set()
    while pending:
        op = pending.pop().producer
        if op is None or op in seen:
            continue
        seen.add(op)
        if op.primitive is structure.view and _original(op.inputs[0]).home is home:
            if op.attributes["map"] != write.attributes["map"]:
                return True
        elif op.primitive is structure.view or isinstance(op.primitive, Elementwise):
            pending += op.inputs
    return False


def _original(variable: Variable) -> Variable:
    copy = made_by(variable, elementwise.copy)
    return variable if copy is None else copy.inputs[0]


def _localize(loop: Operation, places: list[int], builder: Builder) -> None:
    """Appends the copies of the inputs, the loop on those, and the writes back."""
    initial, final = list(loop.inputs[1:]), list(loop.outputs)
    for place in places:
        loop.inputs[place + 1] = builder.emit(elementwise.copy, initial[place])
        loop.outputs[place] = builder.variable(final[place].type)
        loop.outputs[place].producer = loop
    homes = {final[place].home for place in places}
    for variable in defined_by([loop, *loop.blocks[0].walk()]):
        if variable.home in homes:
            variable.home = None
    builder.block.ops.append(loop)
    for place in places:
        inputs, shape = [initial[place], loop.outputs[place]], final[place].shape
        builder.append(structure.write, inputs, [final[place]], map=AXES[: len(shape)], shape=shape)
