"""Turns a rule for one kernel or one loop into a pass over a whole schedule."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeAlias

from tostatic.kernels.analysis import has_loops
from tostatic.kernels.ir import If, KernelFunction, Loop, Schedule, Statement
from tostatic.kernels.transforms import map_branches, rewritten

from .reductions import over_partials, partial_of

LoopRule: TypeAlias = Callable[[Loop], list[Statement]]
"""Returns the statements that replace a loop, which is `[loop]` where the rule does not apply."""

Transformation: TypeAlias = Callable[[Schedule], Schedule]


def on_kernels(rule: LoopRule) -> Transformation:
    """Applies a rule to each outermost loop. For passes that run before outlining."""
    return lambda schedule: rewritten(
        schedule, lambda statement, _: rule(statement) if isinstance(statement, Loop) else None
    )


def on_functions(rule: Callable[[KernelFunction], KernelFunction]) -> Transformation:
    """Applies a rule to each outlined kernel."""
    return lambda schedule: rewritten(
        schedule, lambda each, _: [rule(each)] if isinstance(each, KernelFunction) else None
    )


def on_bodies(rule: Callable[[Sequence[Statement]], list[Statement]]) -> Transformation:
    """Applies a rule to the statements of each outlined kernel."""
    return on_functions(lambda function: replace(function, body=rule(function.body)))


def on_innermost_loops(rule: LoopRule, also_ordered: bool = False) -> Transformation:
    """Applies `in_innermost_loops` to each outlined kernel."""
    return on_bodies(lambda body: in_innermost_loops(rule, body, also_ordered))


def in_innermost_loops(
    rule: LoopRule, statements: Sequence[Statement], also_ordered: bool = False
) -> list[Statement]:
    """Applies a rule to each loop that has axes, but no inner loop and no private buffer."""
    result: list[Statement] = []
    for each in statements:
        if isinstance(each, If):
            result.append(map_branches(each, lambda x: in_innermost_loops(rule, x, also_ordered)))
        elif not isinstance(each, Loop):
            result.append(each)
        elif has_loops(each.body):
            result.append(replace(each, body=in_innermost_loops(rule, each.body, also_ordered)))
        elif each.axes and (also_ordered or not each.ordered) and not each.private:
            result += rule(each)
        else:
            result.append(each)
    return result


def along_last_axis(loop: Loop, rule: LoopRule) -> list[Statement]:
    """Applies a rule that takes loops of one axis to the last axis of `loop`."""
    *outer, last = loop.axes
    if not outer:
        return rule(loop)
    row = Loop([last], loop.body, list(map(partial_of, loop.reductions)))
    if (body := rule(row)) == [row]:
        return [loop]
    return [Loop(outer, body, over_partials(loop.reductions, row.reductions))]
