"""Builds statements of the loop IR. A function that takes `into` appends to that list."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from . import ir
from .index import Index, minimum

BOOL: ir.DType = np.dtype(np.bool_)
INT64: ir.DType = np.dtype(np.int64)

Body: TypeAlias = list[ir.Statement]


class Temporaries:
    """Allocates arena buffers for a pass, each in a new slot."""

    def __init__(self, slots: int) -> None:
        self.first_slot = self.slots = slots

    def allocate(self, into: list[ir.Statement], dtype: ir.DType, size: Index) -> ir.Buffer:
        buffer = ir.Buffer("temporary", dtype, "arena", (size,), self.slots)
        self.slots += 1
        into.append(ir.Allocate(buffer, size))
        return buffer


def new_axis(extent: Index) -> ir.Axis:
    return ir.Axis(ir.Local("i", INT64, 0, extent - 1), extent)


def strips_of(extent: Index, size: int) -> tuple[ir.Axis, Index, Index]:
    """Strip-mines a range. Returns the axis over the strips, and one strip's start and length."""
    strips = new_axis((extent + size - 1) // size)
    start = strips.counter * size
    return strips, start, size if extent % size == 0 else minimum(size, extent - start)


def dtype_of(value: ir.Value) -> ir.DType:
    match value:
        case ir.Apply():
            return value.function.result
        case ir.Load():
            return value.buffer.dtype
        case ir.IndexValue():
            return INT64
    return value.dtype


def let(into: Body, value: ir.Value, mutable: bool = False) -> ir.Local:
    """Defines a new local that holds `value`."""
    local = ir.Local("t", dtype_of(value))
    into.append(ir.Let(local, value, mutable))
    return local


def load(into: Body, buffer: ir.Buffer, offset: Index) -> ir.Local:
    return let(into, ir.Load(buffer, offset))


def compute(code: str, dtype: ir.DType, *operands: ir.Operand, into: Body) -> ir.Local:
    """Defines a new local by an expression in C, with `{0}`, `{1}`... for the operands."""
    function = ir.ScalarFunction("code", tuple(x.dtype for x in operands), dtype, f"({code})")
    local = ir.Local("value", dtype)
    into.append(ir.Let(local, ir.Apply(function, operands)))
    return local


def loop(extent: Index, fill: Callable[[Body, ir.Local], None], ordered: bool = False) -> ir.Loop:
    """A loop of one axis, whose body is written by `fill(body, counter)`."""
    axis, body = new_axis(extent), Body()
    fill(body, axis.counter)
    return ir.Loop([axis], body, ordered=ordered)


def compare(name: str, left: ir.Operand, right: ir.Operand | int) -> ir.Apply:
    """A comparison of two int64 values. `name` is "equal", "not_equal" or "greater"."""
    sign = {"equal": "==", "not_equal": "!=", "greater": ">"}[name]
    function = ir.ScalarFunction(name, (INT64, INT64), BOOL, f"((ts_bool)({{0}} {sign} {{1}}))")
    other = ir.Constant.of(right, INT64) if isinstance(right, int) else right
    return ir.Apply(function, (left, other))


def arithmetic(name: str, dtype: ir.DType) -> ir.ScalarFunction:
    """C's own "add", "multiply" or "bitwise_or", for floats and for ints that cannot overflow."""
    sign = {"add": "+", "multiply": "*", "bitwise_or": "|"}[name]
    return ir.ScalarFunction(name, (dtype, dtype), dtype, f"({{0}} {sign} {{1}})")


def if_positive(
    margin: Index, then: list[ir.Statement], otherwise: list[ir.Statement]
) -> list[ir.Statement]:
    """Statements that run `then` if `margin` is above zero, and else `otherwise`."""
    statements: list[ir.Statement] = []
    condition = let(statements, compare("greater", let(statements, ir.IndexValue(margin)), 0))
    return [*statements, ir.If(condition, then, otherwise)]
