"""Tracks which items of a list have a cotangent.

A list that grows with the data is one array, but on the eager tape each item has a cotangent, or
lacks one, by itself. The reverse sweep therefore counts the uses of each element of such an array.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

from tostatic.kernels.index import product
from tostatic.runtime.ir.program import AXES, Block, Operation, Variable, variables_in
from tostatic.runtime.ops import structure

from .activity import edges, reachable
from .cotangents import Sweep
from .emitter import Term
from .rule_table import RULES
from .used_flags import Presence, either

_MOVES = (structure.view, structure.gather, structure.write, structure.append)


def is_move(op: Operation) -> bool:
    """Whether an op only copies elements, as every op on a list does."""
    return op.primitive in _MOVES


def partly_used_lists(
    ops: Sequence[Operation], active: set[Variable], returned: Iterable[Variable] = ()
) -> set[Variable]:
    """The Variables on a path from an `append` to an op that picks items, or to `returned`."""
    every = [op for op in Block(ops=[*ops]).walk() if not active.isdisjoint(op.outputs)]
    grown = [op.outputs[0] for op in every if op.primitive is structure.append]
    parameters = [x for op in every for block in op.blocks for x in block.parameters]
    grown += [x for x in parameters if x.holds_items and x in active]
    if not grown:
        return set()
    moves = {x for op in every if op.blocks or is_move(op) for x in op.outputs}
    moves.update(parameters)
    later, earlier = defaultdict(list), defaultdict(list)
    for cause, effect in edges(ops):
        if effect in moves and cause in active and effect in active:
            later[cause].append(effect)
            earlier[effect].append(cause)
    picked = [op.inputs[0] for op in every if _picks(op)]
    return reachable(grown, later) & reachable([*picked, *returned], earlier)


def count_uses(sweep: Sweep, op: Operation, reached: list[Variable], presence: Presence) -> None:
    """Passes a list's use counts back through an op, by the same rule as its cotangent."""
    emit, (output,) = sweep.emit, op.outputs
    counters = {x: sweep.counters.get(x) or sweep.new_counter(x) for x in (*reached, output)}
    sweep.found[counters[output]] = sweep.uses(output)
    inputs = [counters.get(x, x) for x in op.inputs]
    counting = Operation(op.primitive, inputs, [counters[output]], op.attributes, [], op.location)
    RULES[op.type, None](sweep, counting)
    for operand in reached:
        own = presence
        if operand not in sweep.counters and output in sweep.counters:
            total = Term(emit, emit.sum(sweep.exact(counters[operand])))
            own = frozenset([(total > 0).variable])
        sweep.presence[operand] = either(sweep.presence_of(operand), own)


def _picks(op: Operation) -> bool:
    """Whether an op may leave some elements of its first input unused."""
    if op.primitive is not structure.view:
        return op.primitive in (structure.gather, structure.write)
    before, after = op.inputs[0].shape, op.outputs[0].shape
    if op.attributes["map"] == AXES[: len(after)]:
        # A view also restates the length of a list, once a closed form is known for that.
        unknown = {size for size in before if isinstance(size, Variable)} - variables_in(after)
        return any(x != y and x not in unknown for x, y in zip(before, after, strict=True))
    return bool(product(after) != product(before))
