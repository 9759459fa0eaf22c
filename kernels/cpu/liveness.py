"""Finds the locals that a function must save in its frame while it makes a call."""

from __future__ import annotations

from collections.abc import Sequence

from tostatic.kernels.analysis import Footprint, footprint, results_of
from tostatic.kernels.index import Symbol
from tostatic.kernels.ir import FunctionCall, If, Local, Schedule, Statement, While, walk


def live_across_calls(function: Schedule) -> dict[FunctionCall, list[Local]]:
    """For each call, the locals in scope that may be read afterwards, apart from the inputs."""
    live: dict[FunctionCall, list[Local]] = {}

    def visit(statements: Sequence[Statement], scope: list[Local], later: set[Symbol]) -> None:
        scope = [*scope, *(x for statement in statements for x in results_of(statement))]
        for statement in reversed(statements):
            del scope[len(scope) - len(results_of(statement)) :]
            uses = {x for each in walk([statement]) for x in footprint(each).uses}
            if isinstance(statement, FunctionCall):
                sizes = Footprint().use(statement.results).uses  # needed to take the results
                live[statement] = [x for x in scope if x in later or x in sizes]
            elif isinstance(statement, If):
                visit(statement.then, scope, later)
                visit(statement.otherwise, scope, later)
            elif isinstance(statement, While):
                counter = statement.counter
                visit(statement.body, [*scope, counter], later | uses | {counter})
            later = later | uses

    visit(function.body, [], Footprint().use(function.outputs).uses)
    return live
