"""Outlining: gives each kernel a function of its own, with a declared list of parameters."""

from __future__ import annotations

import math

from tostatic.kernels.analysis import accesses_in, assigned_in, free_locals, results_of, written_in
from tostatic.kernels.builder import INT64
from tostatic.kernels.cost import work_of
from tostatic.kernels.ir import (
    Apply,
    Constant,
    IndexValue,
    KernelFunction,
    Let,
    Local,
    Loop,
    Operand,
    Statement,
    walk,
)
from tostatic.kernels.transforms import bind

_MOST_CONSTANTS = 8
"""The number of floats that a call passes in registers."""


def hoist_constants(loop: Loop) -> list[Statement]:
    """Moves a kernel's float coefficients out of it, so that they become parameters.

    Kernels that differ only in those, as unrolled steps do, then share one C function.
    """
    lets: list[Statement] = []

    def named(operand: Operand, is_divisor: bool) -> Operand:
        if not isinstance(operand, Constant) or operand.dtype.char not in "fd":
            return operand
        if is_divisor and abs(math.frexp(operand.value)[0]) == 0.5:
            return operand  # a C compiler that sees a power of two multiplies instead
        lets.append(Let(local := Local("constant", operand.dtype), operand))
        return local

    copy = bind(loop, {})
    for statement in walk([copy]):
        if isinstance(statement, Let) and isinstance(call := statement.value, Apply):
            if call.function.name in ("multiply", "divide") and len(lets) < _MOST_CONSTANTS:
                first, second = call.operands
                operands = named(first, False), named(second, call.function.name == "divide")
                statement.value = Apply(call.function, operands)
    return [*lets, copy]


def outline_kernel(loop: Loop) -> list[Statement]:
    """Wraps a kernel in a `KernelFunction`, and estimates its work before passes reshape it."""
    work = work_of(loop)
    scalars = free_locals([loop, Let(Local("work", INT64), IndexValue(work))])
    buffers = dict.fromkeys(access.buffer for access in accesses_in([loop]))
    assigned = assigned_in([loop])
    function = KernelFunction(
        body=[loop],
        buffers=[buffer for buffer in buffers if buffer.role != "private"],
        written=frozenset(x for x in written_in([loop]) if x.role != "private"),
        scalars=scalars,
        assigned=[local for local in scalars if local in assigned],
        results=results_of(loop),
        work=work,
        lines=loop.lines,
    )
    return [function]
