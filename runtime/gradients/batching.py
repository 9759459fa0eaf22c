"""Batching: turns the ops for one item into ops on a whole batch, with one more axis.

Ops that are the same for every item stay as they are, and run once. An op with no batched form,
and a branch or loop in which each item takes its own path, gets a loop over the items to itself.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from tostatic.kernels.index import Compound, Index, Shape, Symbol, substitute, terms
from tostatic.runtime.ir.builder import Builder
from tostatic.runtime.ir.producers import made_by
from tostatic.runtime.ir.program import (
    AXES,
    BOOL,
    Block,
    Operation,
    Type,
    Variable,
    substitute_in,
    variables_in,
)
from tostatic.runtime.ops import elementwise, structure
from tostatic.runtime.ops.table import Primitive

from . import host_rules
from .copying import closure_of, copy_into
from .emitter import Emitter
from .item_loops import new_counter, stack_results
from .variation import Variation

Rule = Callable[["Batch", Operation], Variable | None]
RULES: dict[Primitive, Rule] = {}
"""The batched form of each op that is not elementwise. A rule gives None where it has none."""


class Batch:
    """Rewrites blocks in place, for all `count` values of `counter` at once.

    With `is_last`, the batch is the last axis of each array, and else the first. The last suits
    code that works on single elements or appends rows, since the items' values lie side by side.
    """

    def __init__(
        self, names: Builder, variation: Variation, counter: Variable, count: Index, is_last: bool
    ) -> None:
        self.emit, self.count, self.is_last = Emitter(names), count, is_last
        self.variation, self.varying, self._counter = variation, variation.varying, counter
        self._batched: dict[Variable, Variable] = {}
        self._closed_forms: dict[Symbol, Index] = {counter: counter}
        """The varying ints that are expressions of the counter, and so can stay in index maps."""

    def joined(self, batch: Index, item: Sequence[Index]) -> Shape:
        """A shape or a map, from its entry for the batch axis and its other entries."""
        return (*item, batch) if self.is_last else (batch, *item)

    def shape(self, item: Shape) -> Shape:
        return self.joined(self.count, item)

    def axes(self, rank: int) -> tuple[Symbol, Shape]:
        """For items of this rank, the symbols of the batch axis and of the other axes."""
        return (AXES[rank], AXES[:rank]) if self.is_last else (AXES[0], AXES[1 : rank + 1])

    def axis(self, axis: int) -> int:
        """The place of an item's axis in the batched array."""
        return axis + (not self.is_last)

    def whole(self, variable: Variable, shape: Shape | None = None) -> Variable:
        """A Variable's value for each item. A scalar is broadcast to `shape`, if that is given."""
        shape = variable.shape if shape is None else shape
        batch, axes = self.axes(len(shape))
        if variable is self._counter:
            return self.emit.index(batch, self.shape(shape))
        if variable in self._batched:
            batched = self._batched[variable]
            is_exact = variable.shape == shape
            return batched if is_exact else self.emit.view(batched, (batch,), self.shape(shape))
        if made_by(variable, structure.empty):
            return self.emit.empty(Type(variable.dtype, self.shape(shape)))
        return self.emit.view(variable, axes[: variable.ndim], self.shape(shape))

    def operand(self, variable: Variable, shape: Shape) -> Variable:
        """Like `whole`, for an operand that may stay a scalar."""
        is_shared = not variable.shape and variable not in self.varying
        return variable if is_shared else self.whole(variable, shape)

    def stacked(self, variable: Variable) -> Variable:
        """A Variable's value for each item, along the first axis."""
        batched, rank = self.whole(variable), variable.ndim
        if not (self.is_last and rank):
            return batched
        return self.emit.view(
            batched, (*AXES[1 : rank + 1], AXES[0]), (self.count, *variable.shape)
        )

    def from_stacked(self, stack: Variable) -> Variable:
        """The batched form of an array that has the items along its first axis."""
        batch, axes = self.axes(stack.ndim - 1)
        if not (self.is_last and axes):
            return stack
        return self.emit.view(stack, (batch, *axes), self.shape(stack.shape[1:]))

    def is_closed_form(self, indices: Sequence[Index]) -> bool:
        """Whether these indices vary only by expressions of the counter."""
        return self._closed_forms.keys() >= variables_in(indices) & self.varying

    def moved(self, indices: Shape, rank: int) -> Shape:
        """Closed-form indices over an item's axes, as indices over those of the batched array."""
        batch, axes = self.axes(rank)
        values: dict[Symbol, Index] = dict(zip(AXES, axes, strict=False))
        moved: Shape = substitute_in(
            substitute_in(indices, self._closed_forms), values | {self._counter: batch}
        )
        return moved

    def positions(self, index: Index, shape: Shape) -> Variable:
        """The value of an index at each point of `shape`, for each item."""
        if self.is_closed_form([index]):
            return self.emit.index(self.moved((index,), len(shape))[0], self.shape(shape))
        if isinstance(index, Variable):
            return self.whole(index, shape)
        if isinstance(index, Compound):
            sides = (self.positions(side, shape) for side in (index.left, index.right))
            return self.emit(elementwise.ELEMENTWISE[index.kind], *sides)
        monomials: list[list[Index]] = [[factor, *atoms] for atoms, factor in terms(index).items()]
        products = [
            self._folded(elementwise.multiply, [self.positions(x, shape) for x in monomial])
            for monomial in monomials
        ]
        return self._folded(elementwise.add, products)

    def _folded(self, combine: Primitive, operands: Sequence[Variable]) -> Variable:
        return functools.reduce(functools.partial(self.emit, combine), operands)

    def subscripts(self, indices: Sequence[Variable], shape: Shape) -> tuple[Variable, ...]:
        """Batched index arrays of items of `shape`, with one more for the batch axis."""
        item = self.whole(self._counter, shape)
        return (*indices, item) if self.is_last else (item, *indices)

    def rewrite(self, block: Block, widened: Sequence[int] = ()) -> None:
        """Rewrites a block's ops, and batches those of its results at the positions `widened`."""
        outer, ops = self.emit, []
        for op in block.ops:
            if not self.variation.reaches(op) and self.varying.isdisjoint(op.outputs):
                ops.append(op)
                continue
            self.emit = Emitter(outer.builder, op.location)
            self._rewrite(op)
            for added in self.emit.ops:
                added.checkpoints = op.checkpoints
            ops += self.emit.ops
        self.emit = outer.fork()
        for position in widened:
            block.results[position] = self.whole(block.results[position])
        block.ops[:], self.emit = [*ops, *self.emit.ops], outer

    def _rewrite(self, op: Operation) -> None:
        if op in self.variation.divergent:
            self._item_by_item(op)
        elif op.primitive is structure.cond:
            self._branch(op)
        elif op.primitive is structure.while_loop:
            self._loop(op)
        elif op.primitive is structure.check:
            self._check(op)
        elif isinstance(op.primitive, elementwise.Elementwise):
            operands = (self.operand(x, op.outputs[0].shape) for x in op.inputs)
            self._batched[op.outputs[0]] = self.emit(op.primitive, *operands, **op.attributes)
        elif op.primitive in RULES and (batched := RULES[op.primitive](self, op)):
            self._batched[op.outputs[0]] = batched
            self._note_closed_form(op)
        elif not self._host(op):
            self._item_by_item(op)

    def _note_closed_form(self, op: Operation) -> None:
        if op.primitive is structure.index and not op.outputs[0].shape:
            if self.is_closed_form([expression := op.attributes["expression"]]):
                self._closed_forms[op.outputs[0]] = substitute(expression, self._closed_forms)

    def _host(self, op: Operation) -> bool:
        """Applies a host op's batching rule, and returns whether it had one that applied."""
        rule = op.primitive is structure.host and host_rules.BATCHED.get(
            op.attributes["function"].name
        )
        if not rule or any(not x.shape for x in self.varying.intersection(op.inputs)):
            return False
        stacks = rule(self.emit, op, {x: self.stacked(x) for x in op.inputs if x in self.varying})
        self._batched.update(zip(op.outputs, map(self.from_stacked, stacks or ()), strict=False))
        return stacks is not None

    def _declare(self, variable: Variable) -> Variable:
        type = Type(variable.dtype, self.shape(variable.shape))
        batched = self._batched[variable] = self.emit.builder.variable(type, "items")
        batched.producer, batched.holds_items = variable.producer, variable.holds_items
        return batched

    def _branch(self, op: Operation) -> None:
        widened = [k for k, output in enumerate(op.outputs) if output in self.varying]
        if op.custom_gradient:
            # The reversal takes the first block for a list of values, with no ops.
            op.blocks[0].results = [*map(self.whole, op.blocks[0].results)]
        for block in op.blocks[bool(op.custom_gradient) :]:
            self.rewrite(block, widened)
        for position in widened:
            op.outputs[position] = self._declare(op.outputs[position])
        self.emit.ops.append(op)

    def _loop(self, op: Operation) -> None:
        (body,) = op.blocks
        widened = [k for k, parameter in enumerate(body.parameters) if parameter in self.varying]
        for position in widened:
            op.inputs[position] = self.whole(op.inputs[position])
            body.parameters[position] = self._declare(body.parameters[position])
            op.outputs[position - 1] = self._declare(op.outputs[position - 1])
        self.rewrite(body, widened)
        self.emit.ops.append(op)

    def _check(self, op: Operation) -> None:
        """Rewrites a check to test all items at once. If any fails, a loop finds the first."""
        emit, conditions = self.emit, self.whole(op.inputs[0])
        passes = emit(structure.reduce, conditions, axes=(0,), combine=elementwise.logical_and)
        self.emit = emit.fork()
        self._item_by_item(op)
        emit.append(structure.cond, [passes], [], [Block(), self.emit.builder.block])
        self.emit = emit

    def _item_by_item(self, op: Operation) -> None:
        """Puts a loop over the items around one op, and stacks its results."""
        emit, inside, block = self.emit, self.emit.fork(), Block([], [op], op.outputs)
        counter = new_counter(emit.builder, self.count)
        given = {x: x for x in closure_of(block)}
        for variable in [x for x in given if x in self.varying]:
            item = self.joined(counter, AXES[: variable.ndim])
            given[variable] = inside.view(self.whole(variable), item, variable.shape)
        copies = copy_into(inside, block, given)
        results = [inside.fit(new, old.shape) for new, old in zip(copies, op.outputs, strict=True)]
        always, after = emit.constant(True, BOOL), emit.fork()
        body = Block([counter], inside.ops, [always])
        loop = after.append(structure.while_loop, [always], [], [body], count=self.count)
        stacks = stack_results(emit, loop, results)
        emit.ops.append(loop)
        self._batched.update(zip(op.outputs, map(self.from_stacked, stacks), strict=True))
