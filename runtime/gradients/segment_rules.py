"""The gradients of the segment ops and the sparse product, which work on runs of rows."""

from __future__ import annotations

from tostatic.runtime.ir.program import AXES, MAXIMUM_SIZE, Operation, Variable
from tostatic.runtime.ops import elementwise
from tostatic.runtime.ops.segments import segment_reduce, segment_spread
from tostatic.runtime.ops.sparse_product import sparse_product

from .activity import NoGradientError
from .cotangents import Sweep
from .emitter import Term, where
from .rule_table import reverses


@reverses("segment_reduce", "add", "maximum", "minimum")
def _reverse_reduce(sweep: Sweep, op: Operation) -> None:
    """The rule for `segment_reduce`. As in Paddle, only the first of equal extremes counts."""
    emit, (source, *bounds) = sweep.emit, op.inputs
    starts, ends = map(sweep.residuals.value, bounds)
    shape = sweep.residuals.shape(source)

    def spread(rows: Variable) -> Term:
        rows = emit.fit(rows, (starts.shape[0], shape[1]))
        return Term(emit, emit(segment_spread, rows, starts, ends, count=shape[0]))

    share = spread(sweep.exact(op.outputs[0]))
    if op.attributes["combine"] is not elementwise.add:
        x = Term(emit, sweep.forward(source))
        row = Term(emit, emit.index(AXES[0], shape))
        is_extreme = x.equals(spread(sweep.residuals.value(op.outputs[0]))) | ~x.equals(x)
        candidates = where(is_extreme, row, MAXIMUM_SIZE).variable
        first = emit(segment_reduce, candidates, starts, ends, combine=elementwise.minimum)
        share = where(spread(first).equals(row), share, 0)
    sweep.add(source, share.variable)


@reverses("segment_spread")
def _reverse_spread(sweep: Sweep, op: Operation) -> None:
    source, *bounds = op.inputs
    operands = (sweep.exact(op.outputs[0]), *map(sweep.residuals.value, bounds))
    sweep.add(source, sweep.emit(segment_reduce, *operands, combine=elementwise.add))


@reverses("sparse_product")
def _reverse_sparse_product(sweep: Sweep, op: Operation) -> None:
    """The rule for `sparse_product`. The same arrays in the other form are the transpose."""
    *matrix, x = op.inputs
    if matrix[0] in sweep.active:
        raise NoGradientError(
            "the entries of a sparse matrix have no gradient",
            "scale the product instead of the matrix, or `detach` what the entries come from",
            op.location,
        )
    operands = (*map(sweep.residuals.value, matrix), sweep.exact(op.outputs[0]))
    rows, by_rows = sweep.residuals.shape(x)[0], not op.attributes["by_rows"]
    sweep.add(x, sweep.emit(sparse_product, *operands, rows=rows, by_rows=by_rows))
