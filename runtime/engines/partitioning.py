"""Graph partitioning: replaces groups of convertible ops with `engine` ops.

Each op of a block gets a level, no lower than those of the ops that it has to follow: odd if it
goes to an engine, and even if it stays on our kernels. The block then runs level by level, so a
group never waits for an op that waits for the group.
"""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NoReturn

from tostatic.runtime.ir.builder import Builder
from tostatic.runtime.ir.program import Block, Operation, Program, Variable, variables_in
from tostatic.runtime.ops import structure
from tostatic.runtime.ops.table import Primitive


def _driven_from_the_host(*inputs: Any, **attributes: Any) -> NoReturn:
    raise TypeError("an `engine` op runs only in the predictor that made it")


engine = Primitive("engine", _driven_from_the_host, _driven_from_the_host, effect=True)
"""`engine(*inputs)` gives the results of its one block, which has no parameters and no effects.

The block reads the inputs, and also weights, which are frozen into the engine.
"""

_FREE = (structure.constant, structure.empty, structure.index, structure.view)
"""Ops that compute nothing. Each side copies them, so that no broadcast crosses the boundary."""


def insert_engines(
    program: Program, accepts: Callable[[Operation], bool], min_subgraph_size: int
) -> None:
    """Group the accepted ops into `engine` ops, in place. No other pass understands the result."""
    top = program.global_block()
    symbols = set[Variable]().union(*(op.symbols() for op in top.walk()))
    for block in program.blocks:
        symbols |= variables_in([size for x in block.defined.values() for size in x.shape])

    def is_convertible(op: Operation) -> bool:
        # Sizes and subscripts are needed by name, on both sides.
        is_free_scalar = op.primitive in _FREE and op.primitive is not structure.view
        return (is_free_scalar or symbols.isdisjoint(op.outputs)) and accepts(op)

    names = Builder(program)
    for block in program.blocks:
        _Partition(block, is_convertible, names).apply(min_subgraph_size)


def is_frozen(variable: Variable) -> bool:
    """Whether a Variable is a read-only dense weight, which an engine can embed."""
    return variable.persistable and variable.home is None and variable.table is None


class _Partition:
    """Assigns levels to the ops of one block, and rewrites it with an engine for each odd level."""

    def __init__(self, block: Block, accepts: Callable[[Operation], bool], names: Builder) -> None:
        self._block, self._accepts, self._names = block, accepts, names
        self._levels: dict[Operation, int] = {}
        self._free: dict[Operation, bool] = {}
        floor = highest = 0
        for op in block.ops:
            is_member = self._is_member(op)
            needed = self._sources(op) if is_member else op.uses()
            level = max([floor, *(self._levels.get(x.producer, 0) for x in needed)])  # type: ignore[arg-type]
            if any(output.home is not None for output in op.outputs):
                level = max(level, highest)  # readers of the old contents come first
            self._levels[op] = level + (level % 2 != is_member)
            highest = max(highest, self._levels[op])
            if op.has_effect:
                floor = self._levels[op]  # a check makes the ops after it safe

    def _is_free(self, op: Operation | None) -> bool:
        """Whether an op computes nothing, so that each of its readers can have a copy of it."""
        if op is None or op.primitive not in _FREE:
            return False
        if op not in self._free:
            is_snapshot = any(x.home is not None for x in op.inputs)
            is_returned = bool(op.inputs) and op.outputs[0] in self._block.results
            self._free[op] = not (is_snapshot or is_returned) and self._accepts(op)
        return self._free[op]

    def _is_member(self, op: Operation) -> bool:
        """Whether an op goes to an engine."""
        if self._is_free(op) or not self._accepts(op):
            return False
        if any(variable.shape for variable in (*op.inputs, *op.outputs)):
            return True
        # Scalar arithmetic is cheaper outside an engine, unless that would cut a group in two.
        return any(self._levels.get(x.producer, 0) % 2 for x in self._sources(op))  # type: ignore[arg-type]

    def _sources(self, op: Operation) -> Iterator[Variable]:
        """Yield the op's dependencies, looking through the free ops that it will copy."""
        yield from op.symbols()
        for variable in op.inputs:
            if variable.producer is not None and self._is_free(variable.producer):
                yield from self._sources(variable.producer)
            else:
                yield variable

    def apply(self, min_subgraph_size: int) -> None:
        """Reorders the block by level, and makes an `engine` op of each large enough group."""
        by_level = collections.defaultdict(list)
        for op in self._block.ops:
            by_level[self._levels[op]].append(op)
        # Going backwards, what the later levels need is already known.
        needed, ops = set(self._block.results), []
        for level in sorted(by_level, reverse=True):
            group = by_level[level]
            if level % 2 and len(group) >= min_subgraph_size:
                group = [self._engine(group, needed)]
            elif level % 2:
                group = self._with_own_free_ops(group, {})
            for op in reversed(group):
                if op.primitive not in _FREE or op.outputs[0] in needed:
                    ops.append(op)
                    needed |= op.uses()
        self._block.ops = ops[::-1]

    def _with_own_free_ops(
        self, group: Sequence[Operation], inner: dict[Variable, Variable]
    ) -> list[Operation]:
        """Return the group's ops, each preceded by copies of the free ops that it reads."""
        ops: list[Operation] = []

        def add(op: Operation) -> None:
            for variable in op.inputs:
                source = variable.producer
                if variable not in inner and source is not None and self._is_free(source):
                    inner[variable] = self._names.variable(variable.type)
                    add(source)
            outputs = [inner.get(output, output) for output in op.outputs]
            ops.append(replace(op, inputs=[inner.get(x, x) for x in op.inputs], outputs=outputs))
            for output in outputs:
                output.producer = ops[-1]

        for op in group:
            add(op)
        return ops

    def _engine(self, group: Sequence[Operation], needed: set[Variable]) -> Operation:
        """The `engine` op for a group. Its outputs are the group's values that are `needed`."""
        outputs = [output for op in group for output in op.outputs if output in needed]
        inner = {output: self._names.variable(output.type, output.name) for output in outputs}
        block = Block([], self._with_own_free_ops(group, inner), [inner[x] for x in outputs])
        read = {variable for variable in block.free_variables() if not is_frozen(variable)}
        read |= variables_in([size for variable in read for size in variable.shape])
        inputs = sorted(read, key=lambda variable: variable.order)
        op = Operation(engine, inputs, outputs, {}, [block], group[0].location)
        for output in outputs:
            output.producer = op
        return op
