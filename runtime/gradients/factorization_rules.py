"""The gradients of the linear algebra of small matrices. Importing this registers them."""

from __future__ import annotations

from typing import Any

import numpy as np

from tostatic.runtime.base.nests import Slot
from tostatic.runtime.ir.program import AXES, Operation, Variable
from tostatic.runtime.ops import elementwise, linear_algebra, structure

from .cotangents import Sweep
from .emitter import Emitter, Term, where
from .rule_table import reverses

_SINGULAR = structure.Failure.with_message(np.linalg.LinAlgError, "Singular matrix")


def _cofactors(a: Any) -> list[Any]:
    """The cofactors of each matrix, computed from its SVD, which a singular one also has."""
    left, values, right = np.linalg.svd(a)
    others = np.where(np.eye(a.shape[-1], dtype=bool), 1, values[..., None, :]).prod(-1)
    sign = np.asarray(np.linalg.det(left) * np.linalg.det(right))[..., None, None]
    return [np.ascontiguousarray(sign * ((left * others[..., None, :]) @ right).conj())]


COFACTORS = structure.HostFunction(
    "gradient of numpy.linalg.det", _cofactors, is_pure=True, arguments=((Slot(0),), {})
)


def _transposed(emit: Emitter, matrices: Variable) -> Variable:
    *batch, rows, columns = matrices.shape
    map = (*AXES[: len(batch)], AXES[len(batch) + 1], AXES[len(batch)])
    return emit.view(matrices, map, (*batch, columns, rows))


def _below_diagonal(emit: Emitter, matrices: Variable) -> Term:
    """For each item, how far below the diagonal it lies."""
    row, column = AXES[matrices.ndim - 2 : matrices.ndim]
    return Term(emit, emit.index(row - column, matrices.shape))


def _halved_lower(emit: Emitter, matrices: Variable) -> Variable:
    """The lower triangles, with half of each diagonal."""
    depth, items = _below_diagonal(emit, matrices), Term(emit, matrices)
    return where(depth > 0, items, where(depth < 0, 0, items / 2)).variable


@reverses("solve")
def _solve(sweep: Sweep, op: Operation) -> None:
    (a, b), (x,), emit = op.inputs, op.outputs, sweep.emit
    by_b = emit(linear_algebra.solve, _transposed(emit, sweep.forward(a)), sweep.exact(x))
    sweep.add(b, by_b)
    if a in sweep.active:
        outer = emit(structure.matmul, by_b, _transposed(emit, sweep.forward(x)))
        sweep.add(a, emit(elementwise.negative, outer))


@reverses("det")
def _det(sweep: Sweep, op: Operation) -> None:
    """The rule for `det`. It is a host op, since a singular matrix's gradient needs an SVD."""
    a, emit = sweep.forward(op.inputs[0]), sweep.emit
    cofactors = emit.builder.variable(a.type)
    emit.append(structure.host, [a], [cofactors], function=COFACTORS)
    g = emit.fit(sweep.exact(op.outputs[0]), a.shape)
    sweep.add(op.inputs[0], emit(elementwise.multiply, g, cofactors))


@reverses("det_sign")
def _det_sign(sweep: Sweep, op: Operation) -> None:
    """The sign is piecewise constant, so nothing flows back."""


@reverses("log_abs_det")
def _log_abs_det(sweep: Sweep, op: Operation) -> None:
    emit = sweep.emit
    a = _transposed(emit, sweep.forward(op.inputs[0]))
    is_regular = (~Term(emit, emit(linear_algebra.det_sign, a)).equals(0)).variable
    if axes := tuple(range(is_regular.ndim)):
        is_regular = emit(structure.reduce, is_regular, axes=axes, combine=elementwise.logical_and)
    emit.append(structure.check, [is_regular], [], error=_SINGULAR)
    g = Term(emit, emit.fit(sweep.exact(op.outputs[0]), a.shape))
    scaled_identity = where(_below_diagonal(emit, a).equals(0), g, 0).variable
    sweep.add(op.inputs[0], emit(linear_algebra.solve, a, scaled_identity))


@reverses("cholesky")
def _cholesky(sweep: Sweep, op: Operation) -> None:
    """The rule for `cholesky`. Only the lower triangle is read, so only that has a gradient."""
    emit = sweep.emit
    upper = _transposed(emit, sweep.forward(op.outputs[0]))
    share = _halved_lower(emit, emit(structure.matmul, upper, sweep.exact(op.outputs[0])))
    for _ in range(2):
        share = _transposed(emit, emit(linear_algebra.solve, upper, share))
    symmetric = emit(elementwise.add, share, _transposed(emit, share))
    sweep.add(op.inputs[0], _halved_lower(emit, symmetric))
