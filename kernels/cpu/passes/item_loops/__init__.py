"""Loop interchange for iterations over whole arrays: each tile of items runs many steps at a time.

    repeat step while any(alive):               repeat step while step < until:
        for i:                                      if the tiles have not run this step:
            z[i] = f(z[i]) if alive[i] ...  ->          for tile:
            alive[i] &= small(z[i])                         repeat while any lane is alive:
                                                                for lane: ...

A tile stays in the first-level cache, and stops when more steps would change none of its items.
The original loop remains without its kernels, to compute its scalars, raise its errors and notice
signals. The tiles run ahead of it, and tell it until which step its `any` or `all` keeps it going.

`selections` turns lists of chosen items into masks, `steps` restates the loop's body for one item,
`settling` proves when an item is finished, and `tiles` writes the kernel.
"""

from __future__ import annotations

import collections
from collections.abc import Iterable, Sequence
from dataclasses import replace

from tostatic.kernels import ir
from tostatic.kernels.analysis import Footprint, footprint, has_loops, size_of
from tostatic.kernels.builder import INT64, compare, compute, let
from tostatic.kernels.index import maximum, minimum
from tostatic.kernels.transforms import map_branches

from .selections import without_selections
from .settling import constants_before, finish_of
from .steps import NotItemwise, Step, require, step_of
from .tiles import tiled

_FEWEST_STEPS, _MOST_STEPS = 32, 1024
"""The bounds on the number of steps that the tiles run ahead at one time."""
_ITEM_STEPS_BETWEEN_POLLS = 2**28


def interchange_item_loops(schedule: ir.Schedule) -> ir.Schedule:
    """Rewrites each `While` whose kernels take every item through its steps by itself."""
    if not any(isinstance(statement, ir.While) for statement in ir.walk(schedule.body)):
        return schedule
    everywhere = _uses(schedule.body)
    everywhere.update(Footprint().use(schedule.outputs).reads)
    everywhere.update(x for x in schedule.inputs if isinstance(x, ir.Buffer))

    def visit(statements: Sequence[ir.Statement]) -> list[ir.Statement]:
        result: list[ir.Statement] = []
        for position, each in enumerate(statements):
            if isinstance(each, ir.If):
                result.append(map_branches(each, visit))
            elif isinstance(each, ir.ParallelWhile):
                result.append(replace(each, body=visit(each.body)))
            elif isinstance(each, ir.While) and has_loops(each.body):
                try:
                    result += _interchanged(each, everywhere, statements[:position])
                except NotItemwise:
                    result.append(replace(each, body=visit(each.body)))
            else:
                result.append(each)
        return result

    return replace(schedule, body=visit(schedule.body))


def _uses(statements: Sequence[ir.Statement]) -> collections.Counter[ir.Buffer]:
    """The number of times that each buffer is read or written, not counting its `Allocate`."""
    found = (footprint(x) for x in ir.walk(statements) if not isinstance(x, ir.Allocate))
    return collections.Counter(buffer for each in found for buffer in each.buffers)


def _interchanged(
    loop: ir.While, everywhere: collections.Counter[ir.Buffer], earlier: Sequence[ir.Statement]
) -> list[ir.Statement]:
    """The statements that replace one loop. Raises `NotItemwise` if it does not qualify.

    `everywhere` counts the uses of each buffer in the whole schedule, and `earlier` are the
    statements before the loop.
    """
    used_outside = {x for x, count in _uses(loop.body).items() if everywhere[x] > count}
    loop, unallocated = without_selections(loop, used_outside)
    step = step_of(loop, used_outside)
    require(unallocated.isdisjoint(place.buffer for place in (*step.before, *step.after)))
    leaving = step.test and step_of(loop, used_outside, like=step)
    finish = finish_of(step, leaving, constants_before(earlier, step))
    require(finish or not unallocated)  # else the selected items may be far less work than all

    before: list[ir.Statement] = []
    reached, until = (let(before, ir.Constant.of(0, INT64), mutable=True) for _ in range(2))
    ahead: list[ir.Statement] = []
    first = let(ahead, loop.counter)
    steps = _ITEM_STEPS_BETWEEN_POLLS // maximum(size_of(step.axes), 1)
    steps = let(ahead, ir.IndexValue(maximum(_FEWEST_STEPS, minimum(_MOST_STEPS, steps))))
    if loop.count is not None:
        steps = maximum(minimum(steps, loop.count - first), 0)
    ahead.append(kernel := tiled(step, finish, first, steps))
    ahead.append(ir.Assign(reached, let(ahead, ir.IndexValue(first + steps))))
    for lasted in kernel.reductions:
        ahead.append(ir.Assign(until, let(ahead, ir.IndexValue(first + lasted.target))))

    body = _scalar_part(loop.body[: step.first_kernel], step, until)
    body.append(ir.If(let(body, compare("equal", loop.counter, reached)), ahead))
    body += _scalar_part(loop.body[step.first_kernel :], step, until)
    return [*before, replace(loop, body=body)]


def _scalar_part(
    statements: Iterable[ir.Statement], step: Step, until: ir.Local
) -> list[ir.Statement]:
    """The statements without their kernels. The `any` or `all` changes at the step `until`."""
    kept: list[ir.Statement] = []
    for each in statements:
        if isinstance(each, ir.If):
            kept.append(map_branches(each, lambda side: _scalar_part(side, step, until)))
        elif isinstance(each, ir.Loop):
            for test in each.reductions:
                code = "{0} >= {1}" if test.initial.value else "{0} < {1}"
                answer = compute(code, test.target.dtype, step.counter, until, into=kept)
                kept.append(ir.Let(test.target, answer))
        elif not isinstance(each, ir.Allocate | ir.Swap):
            kept.append(each)
    return kept
