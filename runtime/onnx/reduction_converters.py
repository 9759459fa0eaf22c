"""ONNX converters for reductions, scans, matrix products and sorting.

ONNX does not specify how a maximum or a sort treats NaN, so the converters do so explicitly.
"""

from __future__ import annotations

import math

from tostatic.kernels.index import Index, Shape, at_least, product
from tostatic.runtime.ir.producers import made_by
from tostatic.runtime.ir.program import BOOL, FLOAT64, INT64, Operation, Variable
from tostatic.runtime.ops import elementwise
from tostatic.runtime.ops.structure import identity

from .elementwise_converters import FLOAT32, INT32, apply, is_nan, widened
from .graph import Value, where
from .tensors import Tensors

_LONGEST_NARROW_SUM = 4096
"""Longest float sum that is not widened to float64: runtimes add in order, not pairwise."""

_ON_BOOLS = {
    **dict.fromkeys(("add", "maximum", "logical_or", "bitwise_or"), "any"),
    **dict.fromkeys(("multiply", "minimum", "logical_and", "bitwise_and"), "all"),
}


def _fold(op_type: str, x: Value, axes: tuple[int, ...]) -> Value:
    return x.apply(op_type, x.graph.integers(axes), keepdims=0)


def _any(x: Value, axes: tuple[int, ...]) -> Value:
    found: Value = _fold("ReduceMax", x.cast(FLOAT32), axes) > 0
    return found


def reduce(tensors: Tensors, op: Operation) -> Value:
    """Converts a reduction: to ONNX's operator where that is exact, or else to a `Loop`."""
    x, axes, combine = tensors.full(op.inputs[0]), op.attributes["axes"], op.attributes["combine"]
    if x.dtype == BOOL and combine.name in _ON_BOOLS:
        return _any(x, axes) if _ON_BOOLS[combine.name] == "any" else ~_any(~x, axes)
    if x.dtype == BOOL:
        return _fold("ReduceSum", x.cast(INT64), axes).apply("Mod", 2).cast(BOOL)
    if combine.name in ("add", "multiply") and x.dtype.kind == "f":
        is_short = at_least(_LONGEST_NARROW_SUM, product(op.inputs[0].shape[k] for k in axes))
        op_type = "ReduceSum" if combine.name == "add" else "ReduceProd"
        return _fold(op_type, widened(x) if is_short else x.cast(FLOAT64), axes).cast(x.dtype)
    if combine.name == "add":
        return _integer_sum(tensors, op.inputs[0], axes).cast(x.dtype)
    if combine.name not in ("maximum", "minimum"):
        return _reduce_in_a_loop(tensors, op)
    op_type, wide = combine.name[:3].title(), widened(x)
    extreme = _fold(f"Reduce{op_type}", wide, axes)
    if x.dtype.kind == "f":
        return where(_any(is_nan(wide), axes), math.nan, extreme).cast(x.dtype)
    return extreme.apply(op_type, identity(combine, x.dtype)).cast(x.dtype)


def _integer_sum(tensors: Tensors, variable: Variable, axes: tuple[int, ...]) -> Value:
    """Sum integers exactly. ONNX Runtime's ReduceSum uses floats, so it suits only small ones."""
    x, cast = tensors.full(variable).cast(INT64), made_by(variable, elementwise.cast)
    if cast is not None and cast.inputs[0].dtype.char in "?bBhH" and variable.dtype == INT64:
        return _fold("ReduceSum", x, axes)
    matrix, outer, count = _as_rows(tensors, x, variable.shape, axes)
    ones = tensors.scalar(1).apply("Expand", tensors.vector([count, 1]))
    return tensors.reshape(matrix.apply("MatMul", ones), (product(outer), 1), outer)


def _as_rows(
    tensors: Tensors, x: Value, shape: Shape, axes: tuple[int, ...]
) -> tuple[Value, Shape, Index]:
    """Reshape to a matrix with rows along `axes`. Also return the other sizes and row length."""
    kept = [axis for axis in range(len(shape)) if axis not in axes]
    outer, inner = (tuple(shape[axis] for axis in each) for each in (kept, axes))
    moved = x.apply("Transpose", perm=[*kept, *axes])
    matrix = tensors.reshape(moved, outer + inner, (product(outer), product(inner)))
    return matrix, outer, product(inner)


def _reduce_in_a_loop(tensors: Tensors, op: Operation) -> Value:
    (variable,), combine = op.inputs, op.attributes["combine"]
    x = tensors.full(variable)
    matrix, outer, count = _as_rows(tensors, x, variable.shape, op.attributes["axes"])

    def step(column: Value, total: Value) -> list[Value]:
        return [apply(combine.name, [total, matrix.apply("Gather", column, axis=1)], x.dtype)]

    start = x.like(identity(combine, x.dtype)).apply("Expand", tensors.vector([product(outer)]))
    (total,) = x.graph.repeat(tensors.scalar(count), [start], step)
    return tensors.reshape(total, (product(outer),), outer)


def arg_reduce(tensors: Tensors, op: Operation) -> Value:
    """Converts `argmax` or `argmin`, for which the first NaN wins, as in NumPy."""
    x, axis = widened(tensors.full(op.inputs[0])), op.attributes["axis"]
    op_type = "ArgMax" if op.attributes["combine"].name == "maximum" else "ArgMin"
    position = x.apply(op_type, dtype=INT64, axis=axis, keepdims=0)
    if x.dtype.kind != "f":
        return position
    first_nan = is_nan(x).cast(FLOAT32).apply("ArgMax", dtype=INT64, axis=axis, keepdims=0)
    return where(_any(is_nan(x), (axis,)), first_nan, position)


def scan(tensors: Tensors, op: Operation) -> Value:
    """Converts a running sum to `CumSum`, and any other scan to a `Loop`."""
    x, name = tensors.full(op.inputs[0]), op.attributes["combine"].name
    if name != "add" and not (x.dtype == BOOL and _ON_BOOLS.get(name) == "any"):
        return _scan_in_a_loop(tensors, op)
    axis = tensors.scalar(op.attributes["axis"])
    return widened(x, ignores_sign=True).apply("CumSum", axis).cast(x.dtype)


def _scan_in_a_loop(tensors: Tensors, op: Operation) -> Value:
    (variable,), axis, name = op.inputs, op.attributes["axis"], op.attributes["combine"].name
    x, count = tensors.full(variable), variable.shape[axis]
    others = variable.shape[:axis] + variable.shape[axis + 1 :]

    def step(position: Value, earlier: Value) -> list[Value]:
        item = x.apply("Gather", position, axis=axis)
        combined = apply(name, [earlier, item], x.dtype)
        return [apply("where", [position.equals(0), item, combined], x.dtype)] * 2

    start = x.like(0).apply("Expand", tensors.vector(others))
    _, stacked = x.graph.repeat(tensors.scalar(count), [start], step)
    # A loop that never runs does not know the shape of what it would have stacked.
    stacked = stacked.apply("Reshape", tensors.vector([count, *others]), allowzero=1)
    return stacked.apply(
        "Transpose", perm=[*range(1, axis + 1), 0, *range(axis + 1, variable.ndim)]
    )


def matmul(tensors: Tensors, op: Operation) -> Value:
    left, right = op.inputs
    compact, matrix = tensors.compact(right), right.shape[-2:]
    own = compact.shape_within(right.shape)
    if own[-2:] == matrix and all(size == 1 for size in own[:-2]):
        # A runtime packs a weight ahead of time only if it is a plain matrix.
        second = tensors.reshape(compact.value, own, matrix)
    else:
        second = tensors.full(right)
    first, second = (widened(x, ignores_sign=True) for x in (tensors.full(left), second))
    return first.apply("MatMul", second).cast(left.dtype)


def sort(tensors: Tensors, op: Operation) -> Value:
    """Converts a sort to `TopK`. A second `TopK` moves NaNs behind the infinities."""
    (variable,), graph = op.inputs, tensors.graph
    x, count = tensors.full(variable), tensors.vector(variable.shape[-1:])

    def order_of(keys: Value) -> Value:
        outputs = [graph.value(keys.dtype), graph.value(INT64)]
        graph.append("TopK", [keys, count], outputs, largest=0)
        return outputs[1]

    keys = widened(x)
    if keys.dtype.kind == "f":
        order = order_of(where(is_nan(keys), math.inf, keys))
        are_nan = is_nan(keys).cast(INT32).apply("GatherElements", order, axis=-1)
        order = order.apply("GatherElements", order_of(are_nan), axis=-1)
    else:
        order = order_of(keys)
    return order if op.attributes["positions"] else x.apply("GatherElements", order, axis=-1)


def nonzero(tensors: Tensors, op: Operation) -> Value:
    found = tensors.full(op.inputs[0]).apply("NonZero", dtype=INT64)
    return found.apply("Squeeze", tensors.graph.integers([0]))
