"""Turns a float32 matrix product between casts from and to float16 into a float16 product.

`np.einsum` is written so. A float16 product also sums in float32 and rounds once, so only the
order of the sum may change. This is for the GPU, where cuBLAS then reads the operands in place.
"""

from __future__ import annotations

from collections import Counter

import numpy as np

from tostatic.runtime.ir.producers import behind_views, made_by
from tostatic.runtime.ir.program import Operation, Program, Variable
from tostatic.runtime.ops import elementwise, structure

from .rewriter import Rewriter


def narrow_half_products(program: Program) -> bool:
    return _Narrower(program).run()


class _Narrower(Rewriter):
    """Replaces the final cast of each such product."""

    def __init__(self, program: Program) -> None:
        super().__init__(program)
        ops = list(program.global_block().walk())
        blocks = [program.global_block(), *(block for op in ops for block in op.blocks)]
        self._uses = Counter(x for op in ops for x in op.inputs)
        self._uses.update(x for block in blocks for x in block.results)

    def rewrite(self, op: Operation) -> Variable | None:
        if op.primitive is not elementwise.cast or op.outputs[0].dtype != np.float16:
            return None
        wide, result_views = behind_views(op.inputs[0])
        product = made_by(wide, structure.matmul)
        if product is None or wide.dtype != np.float32 or product not in self._block.ops:
            return None
        if any(self._uses[x] != 1 for x in (wide, *(view.outputs[0] for view in result_views))):
            return None
        operands = []
        for base, views in map(behind_views, product.inputs):
            cast = made_by(base, elementwise.cast)
            if not (cast and cast.inputs[0].dtype == np.float16 and self.can_read(cast.inputs[0])):
                return None
            operands.append((cast.inputs[0], views))
        narrow = self.emit(structure.matmul, *(self._viewed(*each) for each in operands))
        return self._viewed(narrow, result_views)

    def _viewed(self, variable: Variable, views: list[Operation]) -> Variable:
        for view in views:
            variable = self.emit(structure.view, variable, **view.attributes)
        return variable
