"""Strength reduction: cheaper code for powers with a constant exponent, and integer divisions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tostatic.kernels import ir
from tostatic.kernels.builder import INT64
from tostatic.kernels.scalar import suffix, type_name
from tostatic.kernels.transforms import map_branches

_LARGEST_WHOLE_EXPONENT = 32
_HALF_EXPONENTS = (-2.5, -1.5, -0.5, 1.5, 2.5, 3.5)
"""The exponents that become a square root and a few products, within the error of `power`."""


def reduce_strength(schedule: ir.Schedule) -> ir.Schedule:
    """Replaces each power and integer division that has a cheaper form."""
    return replace(schedule, body=_reduced(schedule.body))


def _reduced(statements: Sequence[ir.Statement]) -> list[ir.Statement]:
    result: list[ir.Statement] = []
    for each in statements:
        if isinstance(each, ir.Loop | ir.While):
            each = replace(each, body=_reduced(each.body))
        elif isinstance(each, ir.If):
            each = map_branches(each, _reduced)
        elif isinstance(each, ir.Let) and isinstance(call := each.value, ir.Apply):
            if cheaper := _power(call) or _integer_division(call):
                each = replace(each, value=cheaper)
        result.append(each)
    return result


def _power(call: ir.Apply) -> ir.Apply | None:
    """A constant power such as `x**12` or `x**-1.5` without a logarithm, or None."""
    match call:
        case ir.Apply(function, (base, ir.Constant() as constant)) if function.name == "power":
            dtype, exponent = function.result, constant.value
        case _:
            return None
    if dtype.kind == "c" and exponent.imag == 0 and 3 <= exponent.real <= _LARGEST_WHOLE_EXPONENT:
        if exponent.real == int(exponent.real):
            code = f"ts_whole_power_{suffix(dtype)}({{0}}, {int(exponent.real)})"
            return ir.Apply(ir.ScalarFunction("whole_power", (dtype,), dtype, code, 16), (base,))
    if dtype.char not in "fd":
        return None
    if exponent in _HALF_EXPONENTS:
        helper, number, cost = "half_power", int(2 * exponent), 12
    elif 0 < abs(exponent) <= _LARGEST_WHOLE_EXPONENT and exponent == int(exponent):
        helper, number, cost = "whole_power", int(exponent), 10
    else:
        return None
    code = f"ts_{helper}_{suffix(dtype)}({{0}}, {number})"
    return ir.Apply(ir.ScalarFunction("power", (dtype,), dtype, code, cost), (base,))


def _integer_division(call: ir.Apply) -> ir.Apply | None:
    """A cheaper form of `//` or `%` on integers, or None.

    `x // 8` is a shift and `x % 8` a mask. For other divisors, vector code divides floats.
    """
    function, dtype = call.function, call.function.result
    if function.name not in ("floor_divide", "remainder") or dtype.kind not in "iu":
        return None
    dividend, divisor = call.operands
    size = int(divisor.value) if isinstance(divisor, ir.Constant) else None
    if size is not None and size > 0 and size & (size - 1) == 0:
        name, code = "bitwise_and", f"& {size - 1}LL"
        if function.name == "floor_divide":
            name, code = "right_shift", f">> {size.bit_length() - 1}"
        code = f"(({type_name(dtype)})({{0}} {code}))"
        return ir.Apply(ir.ScalarFunction(name, (dtype,), dtype, code), (dividend,))
    by_floats = f"ts_{function.name}_moderate_{suffix(dtype)}({{0}}, {{1}})"
    if dtype == INT64:
        fast_path = ir.FastPath(by_floats, "ts_is_huge_quotient_i64({0}, {1})")
        return replace(call, function=replace(function, fast_path=fast_path))
    if dtype.itemsize < 8 and size is None:  # a C compiler multiplies in place of a constant one
        return replace(call, function=replace(function, vector_code=by_floats))
    return None
