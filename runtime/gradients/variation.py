"""Finds the Variables that depend on given ones, whether by value, by size or by control flow."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tostatic.runtime.ir.program import Block, Operation, Variable, variables_in
from tostatic.runtime.ops import structure


class Variation:
    """The dependence of `ops` on `sources`, which differ from one item of a batch to the next."""

    def __init__(self, ops: Sequence[Operation], sources: Iterable[Variable]) -> None:
        self.varying = set(sources)
        self.divergent: set[Operation] = set()
        """The branches and loops whose path, or the size of a value inside, varies."""
        self._visit(ops)

    def reaches(self, op: Operation) -> bool:
        """Whether an op uses any value that varies."""
        return not self.varying.isdisjoint(op.uses())

    def has_ragged(self, block: Block) -> bool:
        """Whether the shape of a value that the block itself defines varies."""
        defined = [*block.parameters, *(x for op in block.ops for x in op.outputs)]
        return not self.varying.isdisjoint(variables_in([n for x in defined for n in x.shape]))

    def _visit(self, ops: Sequence[Operation]) -> None:
        for op in filter(self.reaches, ops):
            if op.custom_gradient:
                # A user's rule takes a cotangent for each item, whichever values vary.
                self.varying.update(op.blocks[1].results[: op.custom_gradient[0]], op.outputs)
            if op.blocks and op not in self.divergent and self._visit_blocks(op):
                continue
            self.varying.update(op.outputs)
            if op.blocks:
                self.divergent.add(op)

    def _visit_blocks(self, op: Operation) -> bool:
        """Follows the values through a branch or loop. Returns whether all items take one path."""
        varying, controls = self.varying, {op.inputs[0]}
        if op.primitive is structure.while_loop:
            (body,) = op.blocks
            controls |= {body.results[0], *variables_in([op.attributes["count"] or 0])}
            slots = [*zip(body.parameters[1:], op.inputs[1:], body.results[1:], strict=True)]
            before = None
            while before != len(varying):
                before = len(varying)
                varying.update(x for x, *causes in slots if not varying.isdisjoint(causes))
                self._visit(body.ops)
            ends = [body.parameters[1:]]
        else:
            for block in op.blocks:
                self._visit(block.ops)
            ends = [block.results for block in op.blocks]
        varying.update(
            x for x, *causes in zip(op.outputs, *ends, strict=True) if varying & {*causes}
        )
        return varying.isdisjoint(controls) and not any(map(self.has_ragged, op.blocks))
