"""Copies of a block that can stand beside the original in one Program."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tostatic.runtime.ir.builder import Builder
from tostatic.runtime.ir.program import Block, Operation, Variable, clone_block


def renamed_copy(
    builder: Builder, block: Block, replacements: Mapping[Variable, Variable] | None = None
) -> Block:
    """A clone of a block, in which the ops define Variables with new names."""
    copy = clone_block(block, replacements or {})
    for variable in defined_by([*copy.walk()]):
        variable.name = builder.reserve("" if variable.is_temporary else variable.name)
    return copy


def defined_by(ops: Sequence[Operation]) -> list[Variable]:
    """The results of these ops, and the parameters of their blocks."""
    parameters = [x for op in ops for nested in op.blocks for x in nested.parameters]
    return [*(x for op in ops for x in op.outputs), *parameters]
