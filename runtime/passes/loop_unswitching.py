"""Loop unswitching: gives a loop one body for each way in which its arrays can be swapped.

After `old, new = new, old` on arrays that the caller can see, a carried number tells which is
which, and every use of them branches on it. With that number a constant, the branches fold.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tostatic.runtime.ir.builder import Builder
from tostatic.runtime.ir.producers import constant_value
from tostatic.runtime.ir.program import (
    INT64,
    Block,
    Operation,
    Program,
    Variable,
    variables_in,
)
from tostatic.runtime.ops import elementwise, structure

from .copies import renamed_copy

_MOST_STATES = 4
"""The most copies of a loop's body."""
_FEWEST_BRANCHES = 3
"""The fewest branches that must fold for the copies to be worth their code."""

State = dict[Variable, int]
"""Known values for some of a loop's carried integers."""


def unswitch_loops(program: Program) -> bool:
    builder, changed = Builder(program), False
    loops = [op for op in program.global_block().walk() if op.primitive is structure.while_loop]
    for loop in reversed(loops):
        (body,) = loop.blocks
        if sum(op.primitive is structure.cond for op in body.walk()) < _FEWEST_BRANCHES:
            continue
        sizes = variables_in([size for x in body.parameters for size in x.shape])
        states = _rotating_states(loop) if sizes.isdisjoint(body.parameters) else []
        if len(states) > 1 and _decided_branches(body, states[0]) >= _FEWEST_BRANCHES:
            original = Block([], body.ops, body.results)
            body.ops = []
            with builder.inside(body), builder.at(loop.location):
                body.results = _dispatched(builder, body.parameters[1:], original, states)
            changed = True
    return changed


def _known_in(body: Block, state: State) -> dict[Variable, Any]:
    """The scalars that follow from `state` and constants alone."""
    known: dict[Variable, Any] = {x: np.int64(value) for x, value in state.items()}
    for op in body.walk():
        if isinstance(op.primitive, elementwise.Elementwise) and not op.outputs[0].shape:
            operands = [known.get(x, constant_value(x)) for x in op.inputs]
            # A negative power raises, and a check may keep it from running.
            if all(x is not None for x in operands) and op.primitive is not elementwise.power:
                with np.errstate(all="ignore"):
                    known[op.outputs[0]] = op.primitive.evaluate(*operands, **op.attributes)
    return known


def _rotating_states(loop: Operation) -> list[State]:
    """The states of the carried integers that go through a short cycle, whatever the data."""
    (body,) = loop.blocks
    following = dict(zip(body.parameters[1:], body.results[1:], strict=True))
    first = {
        parameter: int(value)
        for parameter, initial in zip(following, loop.inputs[1:], strict=True)
        if parameter.type == (INT64, ()) and (value := constant_value(initial)) is not None
    }
    while first:
        states = [first]
        for _ in range(_MOST_STATES):
            known = _known_in(body, states[-1])
            states.append(
                {x: int(known[following[x]]) for x in states[-1] if following[x] in known}
            )
            if states[-1] == first:
                return states[:-1]
        returning = [x for x in states[-1] if first[x] in (state[x] for state in states[1:])]
        if len(returning) == len(first):
            break
        first = {x: first[x] for x in returning}
    return []


def _decided_branches(body: Block, state: State) -> int:
    known = _known_in(body, state)
    return sum(op.primitive is structure.cond and op.inputs[0] in known for op in body.walk())


def _dispatched(
    builder: Builder, carried: Sequence[Variable], body: Block, states: Sequence[State]
) -> list[Variable]:
    """Appends a chain of branches with a copy of `body` for each state, and returns its results."""

    def constant(value: Any) -> Variable:
        return builder.emit(structure.constant, value=np.array(value))

    state, *others = states
    if not others:
        copy = renamed_copy(builder, body, {x: constant(value) for x, value in state.items()})
        builder.block.ops += copy.ops
        return copy.results
    matches = constant(True)
    for parameter, value in state.items():
        equal = builder.emit(elementwise.equal, parameter, constant(value))
        matches = builder.emit(elementwise.logical_and, matches, equal)
    blocks = Block(), Block()
    for block, cases in zip(blocks, ([state], others), strict=True):
        with builder.inside(block):
            block.results = _dispatched(builder, carried, body, cases)
    outputs = [builder.variable(x.type, home=x.home) for x in (body.results[0], *carried)]
    builder.append(structure.cond, [matches], outputs, blocks)
    always = constant_value(body.results[0])
    return [outputs[0] if always is None else constant(always), *outputs[1:]]
