"""Recomputes after a loop the large arrays that it carries only to leave their last values.

    for ...:                                 for ...:
        distances = f(points, centres)           labels = f(points, centres).argmin(1)
        labels = distances.argmin(1)     ->      last = centres
        centres = ...                            centres = ...
    use(distances)                           use(f(points, last))

The same ops run on the same values, and the loop no longer has to store the array.
"""

from __future__ import annotations

from tostatic.kernels.cost import estimate
from tostatic.kernels.index import at_least, symbols_in
from tostatic.runtime.ir.producers import constant_value, made_by
from tostatic.runtime.ir.program import Block, Operation, Program, Variable
from tostatic.runtime.ops import structure
from tostatic.runtime.ops.elementwise import Elementwise

from .boundaries import size_of
from .loop_invariants import is_safe_anywhere

_SMALLEST = 1 << 14
"""The items of the smallest array whose stores are worth saving."""
_MUCH_SMALLER = 8
"""How many times smaller than the array the values that are carried in its place must be."""
_FEWEST_ITERATIONS = 8
"""The fewest iterations that pay for computing the array once more."""
_LONGEST_RECIPE = 40
"""The most ops that are repeated after the loop."""


def recompute_last_values(program: Program) -> bool:
    changed = False
    for block in program.blocks:
        ops, block.ops = block.ops, []
        for op in ops:
            block.ops.append(op)
            if op.primitive is structure.while_loop:
                for position in reversed(range(len(op.outputs))):
                    if recipe := _recipe(op, position):
                        _recompute(op, position, recipe, block)
                        changed = True
    return changed


def _is_streamed(op: Operation) -> bool:
    """Whether an op takes its operands item by item, so that they need not be in memory."""
    kinds = (structure.view, structure.index, structure.reduce, structure.arg_reduce)
    return isinstance(op.primitive, Elementwise) or op.primitive in kinds


def _reads_in_order(op: Operation) -> bool:
    """Whether an op can share the loops that compute its operand: it reduces no leading axis."""
    axes = op.attributes.get("axes") or [op.attributes.get("axis")]
    return _is_streamed(op) and (0 not in axes or len(axes) == op.inputs[0].ndim)


def _recipe(loop: Operation, position: int) -> list[Operation]:
    """The ops that make a carried array from invariant and small values, if moving them pays."""
    (body,), count = loop.blocks, loop.attributes["count"]
    parameter, result = body.parameters[position + 1], body.results[position + 1]
    if size_of(result) < _SMALLEST or parameter.home is not None:
        return []
    if count is not None and estimate(count) < _FEWEST_ITERATIONS:
        return []
    if parameter in body.results or body.results.count(result) > 1:
        return []
    for op in body.ops:
        uses = op.uses()
        if parameter in uses or (result in uses and not _reads_in_order(op)):
            return []
    inside = {*body.parameters, *(x for op in body.ops for x in op.outputs)}
    needed, recipe = {result}, []
    for op in reversed(body.ops):
        if any(x in needed and not _is_small(x, result) for x in op.outputs):
            if not _is_streamed(op) or not inside.isdisjoint(op.symbols()):
                return []
            needed = needed.difference(op.outputs).union(op.inputs)
            recipe.append(op)
    for x in needed & inside:
        if not _is_small(x, result) or x.home is not None or inside & symbols_in(x.shape):
            return []
    runs = constant_value(loop.inputs[0]) and (count is None or at_least(count, 1))
    # After no iteration, a variable that was unbound may hold anything.
    is_unbound = made_by(loop.inputs[position + 1], structure.empty) is not None
    if not runs and not (is_unbound and all(map(is_safe_anywhere, recipe))):
        return []
    is_short = len(recipe) <= _LONGEST_RECIPE
    return recipe[::-1] if is_short and result.shape == loop.outputs[position].shape else []


def _is_small(variable: Variable, beside: Variable) -> bool:
    return size_of(variable) * _MUCH_SMALLER <= size_of(beside)


def _recompute(loop: Operation, position: int, recipe: list[Operation], block: Block) -> None:
    """Has the loop carry the recipe's operands and not its result, and repeats it afterwards."""
    (body,) = loop.blocks
    inside = {*body.parameters, *(x for op in body.ops for x in op.outputs)}
    del loop.inputs[position + 1], body.parameters[position + 1]
    after = {body.results.pop(position + 1): loop.outputs.pop(position)}
    made = {op.outputs[0] for op in recipe}
    for operand in dict.fromkeys(x for op in recipe for x in op.inputs):
        if operand in inside and operand not in made:
            initial, parameter, after[operand] = (
                _like(operand, x) for x in ("first", "kept", "last")
            )
            attributes = {"dtype": operand.dtype, "shape": operand.shape}
            initial.producer = Operation(structure.empty, [], [initial], attributes)
            block.ops.insert(block.ops.index(loop), initial.producer)
            loop.inputs.append(initial)
            body.parameters.append(parameter)
            body.results.append(operand)
            loop.outputs.append(after[operand])
            after[operand].producer = loop
    for op in recipe:
        output = after.setdefault(op.outputs[0], _like(op.outputs[0], "last"))
        inputs = [after.get(x, x) for x in op.inputs]
        output.producer = Operation(
            op.primitive, inputs, [output], {**op.attributes}, [], op.location
        )
        block.ops.insert(block.ops.index(loop) + 1 + recipe.index(op), output.producer)


def _like(variable: Variable, suffix: str) -> Variable:
    return Variable(f"{variable.name}_{suffix}", variable.type)
