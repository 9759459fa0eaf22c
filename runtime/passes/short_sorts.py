"""Sorts many very short rows, as a median filter has, by a network of minima and maxima."""

from __future__ import annotations

from tostatic.kernels.index import at_least, product
from tostatic.runtime.ir.program import AXES, Operation, Program, Variable
from tostatic.runtime.ops import elementwise, structure

from .rewriter import Rewriter

_LONGEST = 9
"""The longest row to unroll. The network grows with the square of the length."""
_FEWEST_ROWS = 64
"""The fewest rows for which vectorising across the rows is worth the code."""


def unroll_short_sorts(program: Program) -> bool:
    return _Unroller(program).run()


class _Unroller(Rewriter):
    """Replaces each short sort by an odd-even transposition sort."""

    def rewrite(self, op: Operation) -> Variable | None:
        if op.primitive is not structure.sort or op.attributes["positions"]:
            return None
        (source,) = op.inputs
        rows, length = source.shape[:-1], source.shape[-1]
        if length not in range(2, _LONGEST + 1) or source.dtype.kind not in "iuf":
            return None
        if at_least(_FEWEST_ROWS - 1, product(rows)):
            return None
        assert isinstance(length, int)
        row = AXES[: len(rows)]
        items = [
            self.emit(structure.view, source, map=(*row, k), shape=rows) for k in range(length)
        ]
        # Exchanging only neighbours keeps ties in order. On a tie both functions take their second
        # operand, and only `maximum` takes a NaN.
        for phase in range(length):
            for k in range(phase % 2, length - 1, 2):
                first, second = items[k : k + 2]
                items[k] = self.emit(elementwise.fmin, second, first)
                items[k + 1] = self.emit(elementwise.maximum, first, second)
        result = self.emit(structure.empty, dtype=source.dtype, shape=(length, *rows))
        for k, item in enumerate(items):
            result = self.emit(structure.write, result, item, map=(k, *row), shape=rows)
        return self.emit(structure.view, result, map=(AXES[len(rows)], *row), shape=source.shape)
