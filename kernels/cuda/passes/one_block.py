"""Runs a whole loop in one block where its run-time sizes turn out to be small.

    repeat t: for i < n: ...            # a launch for each step

becomes

    if n <= SMALL_WORK: repeat t: for i < n: ...    # one launch
    else: repeat t: for i < n: ...

A size that changes in the loop counts as its upper bound. If that is a number, there is no branch.
"""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from tostatic.kernels import analysis, ir
from tostatic.kernels.builder import INT64, arithmetic, if_positive, let, new_axis
from tostatic.kernels.cuda.dialect import OneBlockWhile, ReadBack
from tostatic.kernels.cuda.mapping import teams
from tostatic.kernels.cuda.mapping.bounds import Bounds, UnboundedError, largest
from tostatic.kernels.cuda.mapping.placement import fits_in_kernel
from tostatic.kernels.index import Index, Symbol, at_least, maximum, minimum, product
from tostatic.kernels.transforms import copied

from .fission import can_be_spread
from .products import product_loop

_MOST_ALLOCATED = 2**20
"""The most items to allocate ahead of a loop, which may end long before it needs them all."""
_ORDERED_COST = 8
"""The factor on an ordered loop's work, because a single thread runs all its iterations."""


def version_small_loops(schedule: ir.Schedule) -> ir.Schedule:
    """Gives host loops a version for one block, which runs where their sizes are small."""
    inputs: set[Symbol] = {each for each in schedule.inputs if isinstance(each, ir.Local)}
    return replace(schedule, body=_Versioner(schedule).visit(schedule.body, inputs, None))


def _in_one_block(loop: ir.While, body: list[ir.Statement]) -> OneBlockWhile:
    return OneBlockWhile(loop.counter, loop.count, loop.proceed, body, lines=loop.lines)


class _Versioner:
    """Walks a schedule, and gives each loop that may prove small a version for one block."""

    def __init__(self, schedule: ir.Schedule) -> None:
        mentioned = analysis.mentioned_in(schedule.body) + analysis.locals_in(schedule.outputs)
        self._mentions = Counter(mentioned)
        self._values: dict[Symbol, list[Index | None]] = {}
        for each in ir.walk(schedule.body):
            if isinstance(each, ir.Let | ir.Assign) and each.target.dtype == INT64:
                self._values.setdefault(each.target, []).extend(_possible_values(each.value))

    def visit(
        self, statements: Sequence[ir.Statement], visible: set[Symbol], failed: Index | None
    ) -> list[ir.Statement]:
        """Versions the loops of a block. `failed` is the margin that an enclosing loop failed."""
        visible, result = set(visible), []
        for statement in statements:
            if isinstance(statement, ir.While):
                result += self._versions(statement, visible, failed)
            elif isinstance(statement, ir.If):
                sides = (self.visit(side, visible, failed) for side in ir.nested_lists(statement))
                result.append(ir.If(statement.condition, *sides))
            else:
                result.append(statement)
            visible.update(analysis.results_of(statement))
        return result

    def _versions(
        self, loop: ir.While, visible: set[Symbol], failed: Index | None
    ) -> list[ir.Statement]:
        body, margin = self._one_block_body(loop, set())
        if at_least(margin, 1):
            return [_in_one_block(loop, body)]
        body, margin = self._one_block_body(loop, visible.difference(analysis.assigned_in([loop])))
        general = replace(loop, body=self.visit(loop.body, {*visible, loop.counter}, margin))
        if margin == failed or at_least(0, margin):
            return [general]
        # The kernel has variables of its own, or the host's would have to live on the device.
        inside, mentions = analysis.defined_in([loop]), Counter(analysis.mentioned_in([loop]))
        carried = [x for x in analysis.assignments_in([loop]) if x not in inside]
        own = {local: ir.Local(local.name, local.dtype) for local in carried}
        small: list[ir.Statement] = [ir.Let(new, old, mutable=True) for old, new in own.items()]
        small.append(copied(_in_one_block(loop, body), own))
        small += [ReadBack(x, new) for x, new in own.items() if self._mentions[x] > mentions[x]]
        return if_positive(margin, small, [general])

    def _one_block_body(
        self, loop: ir.While, known: set[Symbol]
    ) -> tuple[list[ir.Statement], Index]:
        """A loop's body for one block, and its margin: an index that is positive where it fits.

        The margin uses only the `known` symbols.
        """
        rewriter = _OneBlockBody(Bounds(known, self._values))
        try:
            body = rewriter.statements(loop.body)
        except UnboundedError:
            return [], 0
        # With fixed sizes the planner finds by itself what fits.
        return body, functools.reduce(minimum, rewriter.margins) if rewriter.has_open_sizes else 0


def _possible_values(value: ir.Value) -> list[Index | None]:
    """The indices that a value may equal. None stands for a value that is not an index."""
    match value:
        case ir.Constant():
            return [int(value.value)]
        case ir.IndexValue():
            return [value.index]
        case ir.Local():
            return [value]
        # The size that two others broadcast to is a choice between them.
        case ir.Apply(ir.ScalarFunction(name="where"), (_, chosen, other)):
            return [*_possible_values(chosen), *_possible_values(other)]
    return [None]


class _OneBlockBody:
    """Rewrites a loop's body for one block, and collects the limits that sizes must meet."""

    def __init__(self, bounds: Bounds) -> None:
        self._bounds = bounds
        self.margins: dict[Index, None] = {1: None}
        self.has_open_sizes = False

    def statements(self, statements: Sequence[ir.Statement]) -> list[ir.Statement]:
        return [new for statement in statements for new in self._statement(statement)]

    def _statement(self, statement: ir.Statement) -> list[ir.Statement]:
        match statement:
            case ir.If():
                return [
                    ir.If(statement.condition, *map(self.statements, ir.nested_lists(statement)))
                ]
            case ir.While():
                return [replace(statement, body=self.statements(statement.body))]
            case ir.Allocate():
                return [replace(statement, size=self._allocated(statement.size))]
            case ir.MatrixProduct() if (loop := product_loop(statement)) is not None:
                return self._statement(loop)
            case ir.Nonzero():
                self._limit(_ORDERED_COST * self._upper(statement.size), teams.SMALL_WORK)
                return _nonzero_in_order(statement)
            case ir.Loop():
                for buffer in (x for loop in analysis.loops_in([statement]) for x in loop.private):
                    self._limit(self._upper(product(buffer.shape)), teams.SMALL_WORK)
                if not statement.ordered or can_be_spread(statement):
                    self._limit(self._work(statement), teams.SMALL_WORK)
            case _ if not fits_in_kernel(statement):
                raise UnboundedError
        return [statement]

    def _upper(self, index: Index) -> Index:
        self.has_open_sizes |= not isinstance(index, int)
        return self._bounds.upper(index)

    def _limit(self, size: Index, most: int) -> None:
        self.margins[most + 1 - size] = None

    def _allocated(self, size: Index) -> Index:
        self._limit(bound := self._upper(size), _MOST_ALLOCATED)
        return bound

    def _work(self, loop: ir.Loop) -> Index:
        inner = largest(map(self._work, ir.kernels_in(loop.body)), 1)
        count = product(maximum(self._upper(each.extent), 0) for each in loop.axes)
        if isinstance(analysis.iterations(loop), int):
            return count * inner
        if loop.ordered:
            return _ORDERED_COST * count * inner
        # The block shares out these iterations even if they are few, and each then runs serially.
        return count if inner == 1 else maximum(count, teams.SHORT) * inner


def _nonzero_in_order(call: ir.Nonzero) -> list[ir.Statement]:
    """A `Nonzero` as a serial loop."""
    statements: list[ir.Statement] = []
    found, items = let(statements, ir.Constant.of(0, INT64), mutable=True), new_axis(call.size)
    then: list[ir.Statement] = [ir.Store(call.result, found, items.counter)]
    following = let(then, ir.Apply(arithmetic("add", INT64), (found, ir.Constant.of(1, INT64))))
    body: list[ir.Statement] = []
    is_true = let(body, ir.Load(call.mask, items.counter))
    body.append(ir.If(is_true, [*then, ir.Assign(found, following)]))
    return [*statements, ir.Loop([items], body, ordered=True, lines=call.lines)]
