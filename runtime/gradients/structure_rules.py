"""The gradients of the primitives that move, combine or multiply whole arrays."""

from __future__ import annotations

import math

import numpy as np

from tostatic.kernels.index import Shape, contiguous_strides, dot
from tostatic.runtime.ir.program import AXES, INT64, Operation, Type, Variable
from tostatic.runtime.ops import elementwise, structure

from .cotangents import Sweep
from .emitter import Emitter, Term, call, where
from .rule_table import reverses

_EXTREMES = ("maximum", "minimum", "fmax", "fmin")


def _add_broadcast(sweep: Sweep, operand: Variable, cotangent: Variable) -> None:
    """Accumulates into an operand's cotangent, summing first if the operand is a scalar."""
    sweep.add(operand, cotangent if operand.shape else sweep.emit.sum(cotangent))


@reverses("write")
def _write(sweep: Sweep, op: Operation) -> None:
    (base, value), emit = op.inputs, sweep.emit
    map, shape = (sweep.residuals.indices(op.attributes[name]) for name in ("map", "shape"))
    g = sweep.padded(op.outputs[0])
    if value in sweep.active:
        _add_broadcast(sweep, value, emit.view(g, map, shape))
    is_replaced = shape == sweep.residuals.shape(base) and map == AXES[: len(shape)]
    if base in sweep.active and not is_replaced:
        sweep.add(base, emit(structure.write, g, emit.constant(0, g.dtype), map=map, shape=shape))


@reverses("append")
def _append(sweep: Sweep, op: Operation) -> None:
    base, item = op.inputs
    g = sweep.padded(op.outputs[0])
    if item in sweep.active:
        row, *shape = sweep.residuals.shape(base)
        sweep.add(item, sweep.emit.view(g, (row, *AXES[: len(shape)]), tuple(shape)))
    sweep.add(base, g)


@reverses("gather")
def _gather(sweep: Sweep, op: Operation) -> None:
    base, *indices = op.inputs
    sweep.scatter(base, sweep.exact(op.outputs[0]), [*map(sweep.residuals.value, indices)])


@reverses("scatter")
def _assignment(sweep: Sweep, op: Operation) -> None:
    base, value, emit = *op.inputs[:2], sweep.emit
    indices = [*map(sweep.residuals.value, op.inputs[2:])]
    g = sweep.padded(op.outputs[0])
    if value in sweep.active:
        picked = Term(emit, emit(structure.gather, g, *indices))
        if shape := picked.variable.shape:
            # Of the values that go to one element, only the last is kept.
            order = emit.index(dot(contiguous_strides(shape), AXES[: len(shape)]), shape)
            last = emit.empty(Type(INT64, g.shape))
            last = emit(structure.scatter, last, order, *indices, combine=None)
            is_last = Term(emit, emit(structure.gather, last, *indices)).equals(Term(emit, order))
            picked = where(is_last, picked, 0)
        _add_broadcast(sweep, value, picked.variable)
    if base in sweep.active:
        zero = emit.constant(0, g.dtype)
        sweep.add(base, emit(structure.scatter, g, zero, *indices, combine=None))


@reverses("scatter", "add", "subtract")
def _accumulation(sweep: Sweep, op: Operation) -> None:
    base, value, *indices = op.inputs
    g, emit = sweep.padded(op.outputs[0]), sweep.emit
    if value in sweep.active:
        picked = emit(structure.gather, g, *map(sweep.residuals.value, indices))
        is_sum = op.attributes["combine"] is elementwise.add
        _add_broadcast(sweep, value, picked if is_sum else emit(elementwise.negative, picked))
    sweep.add(base, g)


@reverses("scatter", *_EXTREMES)
def _scattered_extreme(sweep: Sweep, op: Operation) -> None:
    emit, g = sweep.emit, Term(sweep.emit, sweep.exact(op.outputs[0]))
    base, value, *indices = map(sweep.residuals.value, op.inputs)
    out = emit(structure.scatter, base, value, *indices, **op.attributes)
    kept = Term(emit, base).equals(Term(emit, out)).as_type_of(g)
    won = Term(emit, value).equals(Term(emit, emit(structure.gather, out, *indices))).as_type_of(g)
    ties = emit(structure.scatter, kept.variable, won.variable, *indices, combine=elementwise.add)
    share = g / Term(emit, ties)
    sweep.add(op.inputs[0], (kept * share).variable)
    picked = Term(emit, emit(structure.gather, share.variable, *indices))
    _add_broadcast(sweep, op.inputs[1], (won * picked).variable)


class _Reduction:
    """The parts that the rules for `reduce` share: its cotangent `g`, and ops along its axes."""

    def __init__(self, sweep: Sweep, op: Operation) -> None:
        self.sweep, self.op, self.emit = sweep, op, sweep.emit
        self.axes: tuple[int, ...] = op.attributes["axes"]
        self.g = Term(self.emit, sweep.exact(op.outputs[0]))

    def forward(self, variable: Variable) -> Term:
        return Term(self.emit, self.sweep.residuals.value(variable))

    def spread(self, reduced: Term) -> Term:
        shape = self.sweep.residuals.shape(self.op.inputs[0])
        map = tuple(AXES[axis] for axis in range(len(shape)) if axis not in self.axes)
        return Term(self.emit, self.emit.view(reduced.variable, map, shape))

    def fold(self, term: Term, combine: elementwise.Elementwise = elementwise.add) -> Term:
        folded = self.emit(structure.reduce, term.variable, axes=self.axes, combine=combine)
        return Term(self.emit, folded)


@reverses("reduce", "add")
def _sum(sweep: Sweep, op: Operation) -> None:
    reduction = _Reduction(sweep, op)
    sweep.add(op.inputs[0], reduction.spread(reduction.g).variable)


@reverses("reduce", *_EXTREMES)
def _extreme(sweep: Sweep, op: Operation) -> None:
    """The rule for a maximum or a minimum. Ties share the gradient."""
    reduction = _Reduction(sweep, op)
    x, out = map(reduction.forward, (op.inputs[0], op.outputs[0]))
    wins = x.equals(reduction.spread(out))
    share = reduction.g / reduction.fold(wins.as_type_of(x))
    sweep.add(op.inputs[0], where(wins, reduction.spread(share), 0).variable)


@reverses("reduce", "multiply")
def _product(sweep: Sweep, op: Operation) -> None:
    """The rule for a product: each item gets the product of the others, even if it is zero."""
    reduction = _Reduction(sweep, op)
    x, spread = reduction.forward(op.inputs[0]), reduction.spread
    is_zero = x.equals(0)
    nonzero = where(is_zero, 1, x)
    other_zeros = spread(reduction.fold(is_zero.as_type_of(x))) - is_zero.as_type_of(x)
    # With one other zero this is that zero itself, which keeps the second derivative right.
    zero = spread(reduction.fold(where(is_zero, x, 0))) - where(is_zero, x, 0)
    factor = where(other_zeros.equals(0), 1, where(other_zeros.equals(1), zero, 0))
    others = spread(reduction.g * reduction.fold(nonzero, elementwise.multiply)) / nonzero
    sweep.add(op.inputs[0], (others * factor).variable)


def _scanned(term: Term, axis: int, combine: elementwise.Elementwise = elementwise.add) -> Term:
    return Term(term.emit, term.emit(structure.scan, term.variable, axis=axis, combine=combine))


def _flipped(term: Term, axis: int) -> Term:
    shape = term.variable.shape
    map = (*AXES[:axis], shape[axis] - 1 - AXES[axis], *AXES[axis + 1 : len(shape)])
    return Term(term.emit, term.emit.view(term.variable, map, shape))


def _sums_from_the_end(term: Term, axis: int) -> Term:
    return _flipped(_scanned(_flipped(term, axis), axis), axis)


def _along(emit: Emitter, positions: Variable, axis: int) -> list[Variable]:
    """The subscripts that pick `positions` along one axis, as `np.take_along_axis` does."""
    shape: Shape = positions.shape
    return [positions if k == axis else emit.index(AXES[k], shape) for k in range(len(shape))]


@reverses("scan", "add")
def _running_sum(sweep: Sweep, op: Operation) -> None:
    g = Term(sweep.emit, sweep.exact(op.outputs[0]))
    sweep.add(op.inputs[0], _sums_from_the_end(g, op.attributes["axis"]).variable)


@reverses("scan", "multiply")
def _running_product(sweep: Sweep, op: Operation) -> None:
    """The rule for `cumprod`.

    Nothing reaches what follows the first zero, and that zero gets the products without it.
    """
    axis, g = op.attributes["axis"], Term(sweep.emit, sweep.exact(op.outputs[0]))
    x, out = (Term(sweep.emit, sweep.residuals.value(each)) for each in (*op.inputs, *op.outputs))
    is_zero = x.equals(0)
    is_first = is_zero & _scanned(is_zero.as_type_of(x), axis).equals(1)
    without = _scanned(where(is_first, 1, x), axis, elementwise.multiply)
    plain = _sums_from_the_end(g * out, axis) / where(is_zero, 1, x)
    sweep.add(op.inputs[0], where(is_first, _sums_from_the_end(g * without, axis), plain).variable)


@reverses("scan", *_EXTREMES)
def _running_extreme(sweep: Sweep, op: Operation) -> None:
    axis, g, emit = op.attributes["axis"], sweep.exact(op.outputs[0]), sweep.emit
    x, out = (Term(emit, sweep.residuals.value(each)) for each in (*op.inputs, *op.outputs))
    records = where(x.equals(out), Term(emit, emit.index(AXES[axis], g.shape)), 0)
    winners = _scanned(records, axis, elementwise.maximum).variable
    sweep.scatter(op.inputs[0], g, _along(emit, winners, axis))


@reverses("scan", "logaddexp")
def _running_log_sum(sweep: Sweep, op: Operation) -> None:
    """The rule for `logaddexp.accumulate`.

    The sums of `g * exp(x - out)` are taken as logarithms. For that, `g` is written as the
    difference of two positive terms, whose logarithms are differentiable too.
    """
    axis, g = op.attributes["axis"], Term(sweep.emit, sweep.exact(op.outputs[0]))
    x, out = (Term(sweep.emit, sweep.residuals.value(each)) for each in (*op.inputs, *op.outputs))

    is_zero, least = g.equals(0), math.sqrt(np.finfo(g.variable.dtype).tiny)
    offset = call("stop_gradient", where(is_zero, least, 2 * call("absolute", g)))

    def part(positive: Term) -> Term:
        terms = where(is_zero & ~call("isfinite", out), -math.inf, call("log", positive) - out)
        totals = _scanned(_flipped(terms, axis), axis, elementwise.logaddexp)
        return call("exp", x + _flipped(totals, axis))

    sweep.add(op.inputs[0], (part(g + offset) - part(offset)).variable)


@reverses("sort")
def _sort(sweep: Sweep, op: Operation) -> None:
    (x,), emit = op.inputs, sweep.emit
    origins = emit(structure.sort, sweep.residuals.value(x), positions=True)
    sweep.scatter(x, sweep.exact(op.outputs[0]), _along(emit, origins, x.ndim - 1))


@reverses("matmul")
def _matmul(sweep: Sweep, op: Operation) -> None:
    (left, right), emit = op.inputs, sweep.emit
    g = sweep.exact(op.outputs[0])

    def transposed(variable: Variable) -> Variable:
        *batch, rows, columns = sweep.residuals.shape(variable)
        map = (*AXES[: len(batch)], AXES[len(batch) + 1], AXES[len(batch)])
        return emit.view(sweep.residuals.value(variable), map, (*batch, columns, rows))

    if left in sweep.active:
        sweep.add(left, emit(structure.matmul, g, transposed(right)))
    if right in sweep.active:
        sweep.add(right, emit(structure.matmul, transposed(left), g))
