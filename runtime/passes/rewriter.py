"""The base of the passes that walk a Program once, and may replace each op."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tostatic.kernels.index import Index, Shape, Simplified, Symbol
from tostatic.runtime.ir.builder import Builder, DetachedBuilder
from tostatic.runtime.ir.producers import made_by
from tostatic.runtime.ir.program import AXES, INT64, Block, Operation, Program, Variable
from tostatic.runtime.ir.program import substitute_in as substituted
from tostatic.runtime.ops import elementwise, structure
from tostatic.runtime.ops.table import Primitive


class Rewriter:
    """Visits each op in order, and replaces its results by those that a subclass's `rewrite` gives.

    A replaced Variable is also replaced where it is a symbol in a shape or an index.
    """

    def __init__(self, program: Program) -> None:
        self.changed = False
        self._program = program
        self._builder = DetachedBuilder(Builder(program))
        self._block = program.global_block()
        self._replacements: dict[Variable, Variable] = {}
        self._symbols: dict[Symbol, Index] = {}
        self._known: Simplified = {}
        self._superseded: set[Variable] = set()
        self._latest: dict[Variable, Variable] = {}

    def run(self) -> bool:
        """Rewrites the Program in place, and returns whether anything changed."""
        self.visit_block(self._program.global_block())
        return self.changed

    def rewrite(self, op: Operation) -> Variable | Sequence[Variable] | None:
        """The replacements for an op's results, or None to keep it. Its blocks come later."""
        raise NotImplementedError

    def can_read(self, variable: Variable) -> bool:
        """Whether a new use of a Variable may be added at the current op.

        An old version of an input is gone, and one of a local array would have to be copied.
        """
        if variable.home is not None:
            return self._latest[variable.home] is variable
        return variable not in self._superseded

    def emit(self, primitive: Primitive, *inputs: Variable, **attributes: Any) -> Variable:
        """Add an op ahead of the current one. It is rewritten like any other."""
        output = self._builder.emit(primitive, *inputs, **attributes)
        self._visit(self._builder.block.ops.pop())
        return self.current(output)

    def constant(self, value: Any, dtype: np.dtype[Any]) -> Variable:
        return self.emit(structure.constant, value=np.array(value, dtype, order="C"))

    def broadcast(self, value: Variable, shape: Shape) -> Variable:
        """A scalar, or an array that has that shape at run time, as an array of `shape`."""
        if value.shape == shape:
            return value
        return self.emit(structure.view, value, map=AXES[: value.ndim], shape=shape)

    def inline(self, block: Block) -> list[Variable]:
        """Put the ops of a block without parameters here. Returns its results."""
        for op in block.ops:
            self._visit(op)
        return self._current(block.results)

    def replace(self, old: Variable, new: Variable) -> None:
        """Use `new` from here on. It must have the same value wherever `old` is in scope."""
        self.changed = True
        if old.home is None:
            new = self.broadcast(new, substituted(old.shape, self._symbols, self._known))
            if new.home is not None:
                new = self.emit(elementwise.copy, new)
        self._replacements[old] = new
        if old.type == (INT64, ()):
            spelled = made_by(new, structure.index)
            symbol = new if spelled is None else spelled.attributes["expression"]
            self._symbols[old] = self._symbols.get(new, symbol)

    def visit_block(self, block: Block) -> None:
        outer, self._block = self._block, block
        self._define(block.parameters)
        ops, block.ops = block.ops, []
        for op in ops:
            self._visit(op)
        block.results = self._current(block.results)
        self._superseded.update(variable for variable in block.results if variable.shape)
        self._block = outer

    def current(self, variable: Variable) -> Variable:
        """The replacement of a Variable, or the Variable itself if it has none."""
        return self._replacements.get(variable, variable)

    def _current(self, variables: Sequence[Variable]) -> list[Variable]:
        return [self.current(variable) for variable in variables]

    def _retype(self, variables: Sequence[Variable]) -> None:
        if self._symbols:
            for variable in variables:
                if variable.shape:
                    variable.shape = substituted(variable.shape, self._symbols, self._known)
                if variable.lower is not None or variable.upper is not None:
                    variable.lower = substituted(variable.lower, self._symbols, self._known)
                    variable.upper = substituted(variable.upper, self._symbols, self._known)

    def _define(self, variables: Sequence[Variable]) -> None:
        self._retype(variables)
        for variable in variables:
            if variable.home is not None:
                self._latest[variable.home] = variable

    def _visit(self, op: Operation) -> None:
        self._builder.location = op.location
        op.inputs = self._current(op.inputs)
        if self._symbols and op.attributes:
            op.attributes = {
                key: substituted(x, self._symbols, self._known) for key, x in op.attributes.items()
            }
        self._retype(op.outputs)
        results = self.rewrite(op)
        if results is not None:
            self.changed = True
            pairs = zip(
                op.outputs, [results] if isinstance(results, Variable) else results, strict=True
            )
            # Sizes come first, since the shapes of the arrays mention them.
            for old, new in sorted(pairs, key=lambda pair: pair[0].ndim):
                self.replace(old, new)
            return
        if op.primitive is structure.while_loop:
            self._superseded.update(variable for variable in op.inputs if variable.shape)
        elif op.updated or op.primitive is structure.append:
            self._superseded.update(op.updated or op.inputs[:1])
        elif op.primitive is structure.constant and op.outputs[0].type == (INT64, ()):
            self._symbols[op.outputs[0]] = int(op.attributes["value"])
        for block in op.blocks:
            self.visit_block(block)
        self._define(op.outputs)
        self._block.ops.append(op)
