"""Finds whether a gradient arrives at a source at all, which a branch or a loop may decide.

The reverse sweep gives zeros to a source that this run did not use. The eager tape gives it
nothing, and an optimizer tells the two apart.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Collection, Sequence

from tostatic.kernels.index import at_least
from tostatic.runtime.ir.builder import Builder
from tostatic.runtime.ir.program import BOOL, INT64, Block, Operation, Type, Variable
from tostatic.runtime.ops import elementwise, structure

from .activity import Dependence, edges
from .emitter import Emitter
from .recall import is_true

Arrival = frozenset[Variable] | None
"""Bools, of which one is true if it arrives. With None it always does."""


def arrivals(
    names: Builder,
    blocks: Sequence[Block],
    results: Sequence[Variable],
    sources: Collection[Variable],
) -> list[dict[Variable, Arrival]]:
    """For each result, when it depends on each source. Branches and loops may gain results.

    Each of `blocks` encloses the next, and the bools are in scope at the end of the last.
    """
    ops = [op for block in blocks for op in block.ops]
    bits = {source: 1 << position for position, source in enumerate(sources)}
    certain = defaultdict(int, bits)
    _find_certain(ops, certain, bits)
    dependence = Dependence(ops, sources)
    upstream = [dependence.before([result]) for result in results]
    found: list[dict[Variable, Arrival]] = [{} for _ in results]
    conditions = _Conditions(names)
    for source, bit in bits.items():
        marks = None
        for result, before, each in zip(results, upstream, found, strict=True):
            if certain[result] & bit:
                each[source] = None
            elif source not in before:
                each[source] = frozenset()
            else:
                if marks is None:
                    between = dependence.after([source]) & set().union(*upstream)
                    marks = _Marks(conditions, between, {x for x in between if certain[x] & bit})
                    for block in blocks:
                        marks.follow(block)
                each[source] = marks.of(result)
    return found


def _find_certain(
    ops: Sequence[Operation], certain: dict[Variable, int], sources: Collection[Variable]
) -> None:
    """Gives each Variable a bit for each source that it depends on in every run."""
    for op in ops:
        found: dict[Variable, int] = defaultdict(int)
        if op.primitive is structure.cond:
            for block in op.blocks:
                _find_certain(block.ops, certain, sources)
            ends = zip(op.outputs, op.blocks[0].results, op.blocks[1].results, strict=True)
            found = {output: certain[first] & certain[second] for output, first, second in ends}
        elif op.primitive is structure.while_loop:
            (body,) = op.blocks
            carried, following = body.parameters[1:], body.results[1:]
            held, before = [certain[entry] for entry in op.inputs[1:]], None
            while held != before:
                certain.update(zip(carried, held, strict=True))
                _find_certain(body.ops, certain, sources)
                before, held = held, [x & certain[y] for x, y in zip(held, following, strict=True)]
            last = following if _always_runs(op) else carried
            found = {output: certain[x] for output, x in zip(op.outputs, last, strict=True)}
        else:
            for cause, effect in edges([op]):
                found[effect] |= certain[cause]
        certain.update({x: bits for x, bits in found.items() if x not in sources})


def _always_runs(loop: Operation) -> bool:
    count = loop.attributes["count"]
    return is_true(loop.inputs[0]) and (count is None or at_least(count, 1))


class _Conditions:
    """The bools that tell which way an op went. All sources share them."""

    def __init__(self, names: Builder) -> None:
        self.names = names
        self._made: dict[Operation, Variable] = {}

    def of(self, block: Block, op: Operation) -> Variable:
        """Whether a branch takes its second block, or a loop runs at least once."""
        if op not in self._made:
            emit, condition = Emitter(self.names, op.location), op.inputs[0]
            if op.primitive is structure.cond:
                condition = emit(elementwise.logical_not, condition)
            elif (count := op.attributes["count"]) is not None:
                has_turns = emit(elementwise.greater, emit.index(count), emit.constant(0, INT64))
                condition = emit(elementwise.logical_and, condition, has_turns)
            self._made[op] = condition
            _insert(block, op, emit)
        return self._made[op]


class _Marks:
    """Carries, beside each Variable `between` a source and a result, whether it came from there."""

    def __init__(
        self, conditions: _Conditions, between: set[Variable], certain: set[Variable]
    ) -> None:
        self._conditions, self._certain, self._open = conditions, certain, between - certain
        self._marks: dict[Variable, frozenset[Variable]] = defaultdict(frozenset)

    def of(self, variable: Variable) -> Arrival:
        return None if variable in self._certain else self._marks[variable]

    def follow(self, block: Block) -> None:
        for op in [op for op in block.ops if not self._open.isdisjoint(op.outputs)]:
            if op.primitive is structure.cond:
                self._branch(block, op)
            elif op.primitive is structure.while_loop:
                self._loop(block, op)
            else:
                for cause, effect in edges([op]):
                    self._marks[effect] |= self._marks[cause]

    def _branch(self, block: Block, op: Operation) -> None:
        for inner in op.blocks:
            self.follow(inner)
        for output, *ends in [*zip(op.outputs, *(x.results for x in op.blocks), strict=True)]:
            if output not in self._open:
                continue
            marks = [*map(self.of, ends)]
            if marks == [None, frozenset()]:
                mark = op.inputs[0]
            elif marks == [frozenset(), None]:
                mark = self._conditions.of(block, op)
            else:
                mark = self._new_output(op)
                for inner, end in zip(op.blocks, ends, strict=True):
                    self._hand_out(inner, end, op)
            self._marks[output] = frozenset([mark])

    def _loop(self, block: Block, op: Operation) -> None:
        (body,) = op.blocks
        every = zip(op.inputs[1:], body.parameters[1:], body.results[1:], op.outputs, strict=True)
        slots = [slot for slot in every if slot[1] in self._open]
        if all(end in self._certain for _, _, end, output in slots if output in self._open):
            for entry, _, _, output in slots:
                self._marks[output] = self._marks[entry] | {self._conditions.of(block, op)}
            return
        emit = Emitter(self._conditions.names, op.location)
        for entry, parameter, _, output in slots:
            op.inputs.append(self._as_bool(emit, entry))
            body.parameters.append(emit.names.variable(Type(BOOL), "arrives"))
            self._marks[parameter] = frozenset(body.parameters[-1:])
            self._marks[output] = frozenset([self._new_output(op)])
        _insert(block, op, emit)
        self.follow(body)
        for _, _, end, _ in slots:
            self._hand_out(body, end, op)

    def _new_output(self, op: Operation) -> Variable:
        op.outputs.append(self._conditions.names.variable(Type(BOOL), "arrives"))
        op.outputs[-1].producer = op
        return op.outputs[-1]

    def _hand_out(self, inner: Block, variable: Variable, op: Operation) -> None:
        emit = Emitter(self._conditions.names, op.location)
        inner.results.append(self._as_bool(emit, variable))
        inner.ops += emit.ops

    def _as_bool(self, emit: Emitter, variable: Variable) -> Variable:
        marks = self.of(variable)
        if not marks:
            return emit.constant(marks is None, BOOL)
        ordered = sorted(marks, key=lambda mark: mark.order)
        return functools.reduce(functools.partial(emit, elementwise.logical_or), ordered)


def _insert(block: Block, before: Operation, emit: Emitter) -> None:
    place = block.ops.index(before)
    block.ops[place:place] = emit.ops
