"""Reads a few items of `a if flag else b` from `a` or from `b`, so that a loop copies neither.

A `cond` has to put its result in one place. Where both blocks only pass on an array that exists,
or a view of one, each read of the result becomes a `cond` of its own, and the result dies.
"""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from tostatic.kernels.cost import estimate_size
from tostatic.kernels.index import Index, Shape, Symbol, substitute
from tostatic.runtime.ir.builder import Builder, DetachedBuilder
from tostatic.runtime.ir.producers import made_by
from tostatic.runtime.ir.program import (
    AXES,
    Block,
    Operation,
    Program,
    Variable,
    ordered_variables_in,
)
from tostatic.runtime.ops import structure

_LARGEST_COPIED = 16
"""The most items for which one copy is as cheap as a branch at each read."""


class _View(NamedTuple):
    """The array `base[map]`, over `shape`."""

    base: Variable
    map: Shape
    shape: Shape


class _Choice(NamedTuple):
    """The first of two arrays if `condition`, and otherwise the second."""

    condition: Variable
    options: tuple[_View | _Choice, ...]


def read_chosen_arrays(program: Program) -> bool:
    return _Forwarder(program).run()


def _bases(source: _View | _Choice) -> list[Variable]:
    if isinstance(source, _View):
        return [source.base]
    return [base for option in source.options for base in _bases(option)]


class _Forwarder:
    """Walks a Program in order, and replaces the reads of each chosen array."""

    def __init__(self, program: Program) -> None:
        self._program, self._changed = program, False
        self._builder = DetachedBuilder(Builder(program))
        self._users: dict[Variable, list[Operation | None]] = defaultdict(list)
        """The ops that use each Variable, with None for the end of a block."""
        for block in program.blocks:
            for result in block.results:
                self._users[result].append(None)
            for op in block.ops:
                for operand in op.inputs:
                    self._users[operand].append(op)
        self._choices: dict[Variable, _View | _Choice] = {}
        self._overwritten: set[Variable] = set()
        self._latest: dict[Variable, Variable] = {}

    def run(self) -> bool:
        self._visit(self._program.global_block(), in_loop=False)
        return self._changed

    def _visit(self, block: Block, in_loop: bool) -> None:
        self._latest.update((x.home, x) for x in block.parameters if x.home is not None)
        for op in [*block.ops]:
            source = self._choices.get(op.inputs[0]) if op.inputs else None
            if source is not None and all(map(self._is_intact, _bases(source))):
                self._forward(op, source)
            elif op.primitive is structure.while_loop:
                self._overwritten.update(op.inputs)
                self._visit(op.blocks[0], in_loop=True)
            elif op.updated:
                self._overwritten.update(op.updated)
            elif op.primitive is structure.cond:
                for nested in op.blocks:
                    self._visit(nested, in_loop)
            self._latest.update((x.home, x) for x in op.outputs if x.home is not None)
            if in_loop and op.primitive is structure.cond:
                for output in [*op.outputs]:
                    if self._is_read_in_part(output) and _passes_on(op, output):
                        self._choices[output] = self._described(op, output)
                        # A version that was replaced earlier is being kept for the `cond` anyway.
                        self._overwritten.difference_update(_bases(self._choices[output]))

    def _is_intact(self, array: Variable) -> bool:
        if array.home is not None:
            return self._latest[array.home] is array
        return array not in self._overwritten

    def _is_read_in_part(self, array: Variable) -> bool:
        size, users = estimate_size(array.shape), self._users[array]
        reads = [
            op.outputs[0]
            for op in users
            if op and op.primitive in (structure.view, structure.gather)
            if all(operand is not array for operand in op.inputs[1:])
        ]
        return (
            array.home is None
            and size > _LARGEST_COPIED
            and len(reads) == len(users) > 0
            and sum(estimate_size(x.shape) for x in reads) <= size
        )

    def _described(self, op: Operation, output: Variable) -> _Choice:
        """A result of a `cond`, in terms of Variables that are in scope after the op."""
        options = []
        for block in op.blocks:
            result = block.results[op.outputs.index(output)]
            maker, source = result.producer, _View(result, AXES[: result.ndim], result.shape)
            if maker is None or maker not in block.ops:
                options.append(self._exported(op, block, source))
            elif maker.primitive is structure.cond:
                options.append(self._exported(op, block, self._described(maker, result)))
            else:
                source = _View(maker.inputs[0], maker.attributes["map"], result.shape)
                options.append(self._exported(op, block, source))
        return _Choice(op.inputs[0], tuple(options))

    def _exported(self, op: Operation, block: Block, source: _View | _Choice) -> _View | _Choice:
        """`source`, with new results of `op` in place of the scalars that `block` defines."""

        def outside(scalar: Variable) -> Variable:
            if scalar.producer not in block.ops:
                return scalar
            for each in op.blocks:
                with self._builder.inside(each):
                    zero = np.zeros((), scalar.dtype)
                    each.results.append(scalar if each is block else self._builder.constant(zero))
            op.outputs.append(self._builder.variable(scalar.type))
            op.outputs[-1].producer = op
            return op.outputs[-1]

        if isinstance(source, _Choice):
            options = tuple(self._exported(op, block, option) for option in source.options)
            return _Choice(outside(source.condition), options)
        scalars = ordered_variables_in([*source.map, *source.shape])
        values: dict[Symbol, Index] = {scalar: outside(scalar) for scalar in scalars}
        map, shape = (tuple(substitute(x, values) for x in each) for each in source[1:])
        return _View(source.base, map, shape)

    def _forward(self, read: Operation, source: _View | _Choice) -> None:
        """Turns a view or a gather into a `cond` with the same result."""
        self._builder.location, self._changed = read.location, True
        with self._builder.inside(Block()):
            cond = self._read(read, source).producer
        assert cond is not None
        read.primitive, read.inputs = cond.primitive, cond.inputs
        read.attributes, read.blocks = cond.attributes, cond.blocks

    def _read(self, read: Operation, source: _View | _Choice) -> Variable:
        builder = self._builder
        if isinstance(source, _View):
            array = builder.emit(structure.view, source.base, map=source.map, shape=source.shape)
            return builder.emit(read.primitive, array, *read.inputs[1:], **read.attributes)
        blocks = [Block(), Block()]
        for block, option in zip(blocks, source.options, strict=True):
            with builder.inside(block):
                block.results = [self._read(read, option)]
        output = builder.variable(read.outputs[0].type)
        builder.append(structure.cond, [source.condition], [output], blocks)
        return output


def _passes_on(op: Operation, output: Variable) -> bool:
    """Whether each block of a `cond` yields an array from outside it, or a view of one."""
    inside = {each for block in op.blocks for each in block.walk()}

    def exists(array: Variable, cond: Operation) -> bool:
        maker = array.producer
        if maker is None or maker not in inside:
            return True
        if view := made_by(array, structure.view):
            is_own = any(view in block.ops for block in cond.blocks)
            return is_own and view.inputs[0].producer not in inside
        is_own = any(maker in block.ops for block in cond.blocks)
        return is_own and maker.primitive is structure.cond and chooses(maker, array)

    def chooses(cond: Operation, array: Variable) -> bool:
        return all(exists(x.results[cond.outputs.index(array)], cond) for x in cond.blocks)

    return chooses(op, output)
