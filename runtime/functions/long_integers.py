"""Python ints whose intermediate values may exceed 64 bits when the result does not need them.

`h * 2654435761 & 0xFFFFFFFF` needs only the low bits, `a * b % m` only the residues of its factors,
and `x / math.factorial(k)` only the nearest float. So the check for overflow is staged switched
off, and any other use switches it on.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tostatic.kernels.index import Index
from tostatic.kernels.ir import DType
from tostatic.runtime.ir.program import BOOL, FLOAT64, INT64, Operation, Variable
from tostatic.runtime.ops import structure
from tostatic.runtime.staging.context import current_context
from tostatic.runtime.staging.values import Scalar, Staged, from_index

from . import integers
from .bounds import LARGEST, SMALLEST, Interval, clamped_interval, fits, interval, is_small, proves
from .checks import (
    Condition,
    all_of,
    any_of,
    is_at_least,
    is_equal,
    negated,
    require,
    require_at_least,
)
from .control_flow import chosen
from .exact_arithmetic import Residues
from .integers import OVERFLOW, RING
from .python_messages import message_of
from .variables import apply, bounded, cast, integer, literal

_BITWISE = {"and_": "bitwise_and", "or_": "bitwise_or", "xor": "bitwise_xor"}
_LONGEST_FORMULA = 200
"""The most operations that a remainder repeats on residues, which bounds the code for it."""
_NEGLIGIBLE = 2**48
"""Bound on addends too small to cancel the leading digits of a value beyond 64 bits."""

Checks = dict[Operation, Variable]
"""Disabled overflow checks, each with the condition that it tests once enabled."""


class Formula(NamedTuple):
    """How a `LongInt` was computed: a method of `Residues`, and its operands as Python ints."""

    method: str
    left: Any
    right: Any
    length: int
    """The number of operations, with those of the operands."""


class LongInt(Scalar):
    """A staged Python int that may have overflowed. Reading `expression` enables its checks."""

    def __init__(self, exact: Index, low: Variable, checks: Checks, rough: Variable | None) -> None:
        super().__init__(exact, weak=True)
        self.low_bits = low
        self.checks = checks
        self.rough = rough
        """A float approximation of the value."""
        self.formula: Formula | None = None

    @property
    def expression(self) -> Index:
        for check, holds in self.checks.items():
            check.inputs[0] = holds
        return self.unchecked

    @expression.setter
    def expression(self, exact: Index) -> None:
        self.unchecked = exact
        """The value and its bounds, valid as long as the checks hold."""


def _long(
    exact: Index | Interval, low: Variable, holds: Condition, rough: Variable | None, *operands: Any
) -> LongInt:
    """Make a `LongInt`. `exact` is its expression or its bounds, valid where `holds` is true."""
    checks = {op: condition for each in operands for op, condition in _checks(each).items()}
    if holds is not True:
        condition = literal(False, BOOL) if holds is False else holds
        error = structure.Failure.with_message(OverflowError, OVERFLOW)
        op = current_context().builder.append(
            structure.check, [literal(True, BOOL)], [], error=error
        )
        checks[op] = condition
    if isinstance(exact, tuple):
        least, most = exact
        exact = bounded(low, least if least > SMALLEST else None, most if most < LARGEST else None)
    return LongInt(exact, low, checks, rough)


def _with_formula(number: LongInt, method: str, left: Any, right: Any) -> LongInt:
    length = 1 + sum(formula.length for formula in map(_formula, (left, right)) if formula)
    if length <= _LONGEST_FORMULA:
        number.formula = Formula(method, left, right, length)
    return number


def _formula(number: Any) -> Formula | None:
    return number.formula if isinstance(number, LongInt) else None


def _checks(number: Any) -> Checks:
    return number.checks if isinstance(number, LongInt) else {}


def _unchecked(number: Any) -> Index:
    """Return an int's value as an index, without enabling its overflow checks."""
    if isinstance(number, LongInt):
        return number.unchecked
    if not isinstance(number, Scalar):
        return int(number)
    return number.expression if number.dtype == INT64 else bounded(cast(number.read(), INT64), 0, 1)


def _checked(number: Any) -> Index:
    return number.expression if isinstance(number, LongInt) else _unchecked(number)


def _is_huge(number: Any) -> bool:
    return isinstance(number, int) and not fits(number)


def _low_bits(number: Any) -> Variable:
    if isinstance(number, LongInt):
        return number.low_bits
    return integer(_wrapped(number) if isinstance(number, int) else _unchecked(number))


def _wrapped(number: int) -> int:
    return (number - SMALLEST) % 2**64 + SMALLEST


def _rough(number: Any) -> Variable | None:
    """Return the float approximation of an int, or None if it has no accurate one."""
    if isinstance(number, LongInt):
        return number.rough
    if isinstance(number, int):
        return literal(float(number), FLOAT64) if number.bit_length() < 1000 else None
    return cast(number.read(), FLOAT64)


def arithmetic(name: str, left: Any, right: Any) -> Any:
    """Stage an operator on two Python ints, or return None to leave it to checked arithmetic."""
    is_long = isinstance(left, LongInt) or isinstance(right, LongInt)
    is_power_of_two = isinstance(right, int) and right > 0 and right.bit_count() == 1
    if name == "mod" and is_long and is_power_of_two:
        name, right = "and_", right - 1
    if name == "mod" and _checks(left) and _formula(left) and not _is_huge(right):
        return _remainder(left, _checked(right))
    if name in _BITWISE:
        starts = name != "and_" and (_is_huge(left) or _is_huge(right))
        return _bitwise(name, left, right) if is_long or starts else None
    if name in RING:
        starts = name == "mul" or _is_huge(left) or _is_huge(right)
        return _ring(name, left, right) if is_long or starts else None
    if name in ("pow", "lshift") and not _is_huge(right):
        return _scaled(name, left, right)
    return None


def _remainder(number: LongInt, modulus: Index) -> Any:
    """Stage `number % modulus`. Only a number that did overflow is computed again, on residues."""
    require(negated(is_equal(modulus, 0)), ZeroDivisionError, message_of(operator.mod, 1, 0))
    holds = _holds(number)
    require(any_of(holds, negated(is_equal(modulus, SMALLEST))), OverflowError, OVERFLOW)

    def residue(residues: Residues, part: Any) -> Any:
        if (formula := _formula(part)) is None:
            return residues.of(_checked(part))
        left = residue(residues, formula.left)
        is_count = formula.method in ("power", "left_shift")
        right = formula.right if is_count else residue(residues, formula.right)
        return getattr(residues, formula.method)(left, right)

    def on_residues() -> Any:
        residues = Residues(modulus)
        return residues.remainder(residue(residues, number))

    def directly() -> Any:
        return Scalar(apply("remainder", number.low_bits, integer(modulus)))

    result = chosen(Scalar(holds), directly, on_residues).read()
    return from_index(bounded(result, 0, modulus - 1) if proves(modulus, 0) else result)


def _bitwise(name: str, left: Any, right: Any) -> Any:
    """Stage `&`, `|` or `^`. A non-negative 64-bit mask makes the result an ordinary int again."""
    low = apply(_BITWISE[name], _low_bits(left), _low_bits(right))
    sides = [_unchecked(side) for side in (left, right)]
    natural = [proves(side, 0) for side in sides]
    for number, side, is_natural in zip((left, right), sides, natural, strict=True):
        if name == "and_" and is_natural and not isinstance(number, LongInt) and fits(side):
            return from_index(bounded(low, 0, interval(side)[1]))
    # With a constant beyond 64 bits, the low bits are the whole result only for `&` of non-negative
    # operands.
    holds = not any(map(_is_huge, (left, right))) or (
        name == "and_" and all_of(*(is_at_least(_low_or_itself(side), 0) for side in (left, right)))
    )
    most = max(clamped_interval(side)[1].bit_length() for side in sides)
    return _long((0, 2**most - 1) if all(natural) else low, low, holds, None, left, right)


def _low_or_itself(number: Any) -> Index:
    """Return a constant int whole, and a staged one as its low 64 bits."""
    return number if isinstance(number, int) else _low_bits(number)


def _ring(name: str, left: Any, right: Any) -> Any:
    """Stage `+`, `-` or `*` as a `LongInt`, or return None if the result is sure to fit."""
    function, op = getattr(operator, name), RING[name]
    first, second = _unchecked(left), _unchecked(right)
    corners = [
        function(one, other)
        for one in clamped_interval(first)
        for other in clamped_interval(second)
    ]
    exact, is_huge = function(first, second), _is_huge(left) or _is_huge(right)
    is_safe = not is_huge and (SMALLEST <= min(corners) and max(corners) <= LARGEST or fits(exact))
    if is_safe and not (_checks(left) or _checks(right)):
        return None
    lows = _low_bits(left), _low_bits(right)
    low = apply(op, *lows)
    holds = is_safe or (not is_huge and negated(apply(f"{op}_overflows", *lows)))
    if is_huge or not is_small(exact):
        exact = low if is_huge else (min(corners), max(corners))
    keeps_digits = name == "mul" or any(
        not isinstance(number, LongInt) and max(map(abs, interval(side))) < _NEGLIGIBLE
        for number, side in ((left, first), (right, second))
    )
    one, other = _rough(left), _rough(right)
    rough = None if one is None or other is None or not keeps_digits else apply(op, one, other)
    return _with_formula(_long(exact, low, holds, rough, left, right), op, left, right)


def _scaled(name: str, number: Any, times: Any) -> Any:
    """Stage `number ** times` or `number << times`."""
    if _is_huge(number) or (name == "pow" and isinstance(times, int) and times <= 3):
        return _small_power(number, times) if isinstance(number, Scalar) else None
    base = _unchecked(number)
    count = _checked(times)
    fewest, most = (max(0, min(end, 64)) for end in interval(count))
    if name == "pow":
        high = max(1, *map(abs, interval(base))) ** most
        lowest = 1 if proves(base, 1) else 0 if proves(base, 0) else -high
    else:
        corners = [end << bits for end in interval(base) for bits in (fewest, most)]
        lowest, high = min(corners), max(corners)
    is_safe = SMALLEST <= lowest and high <= LARGEST
    if (is_safe and not _checks(number)) or (name == "pow" and not proves(count, 0)):
        return None
    require_at_least(count, 0, ValueError, "negative shift count")
    op = "power" if name == "pow" else "left_shift"
    operands = _low_bits(number), integer(count)
    low, rough = apply(op, *operands), _rough(number)
    if rough is not None:
        exponent = cast(operands[1], FLOAT64)
        if name == "pow":
            rough = apply("power", rough, exponent)
        else:
            rough = apply("multiply", rough, apply("exp2", exponent))
    holds = is_safe or negated(apply(f"{op}_overflows", *operands))
    return _with_formula(_long((lowest, high), low, holds, rough, number), op, number, count)


def _small_power(base: Scalar, exponent: int) -> Any:
    if exponent < 1 or base.dtype != INT64:
        return None
    if exponent == 1:
        return base
    lower = _small_power(base, exponent - 1)
    if lower is None:
        lower = from_index(integers.arithmetic("pow", base.expression, exponent - 1))
    return _ring("mul", base, lower)


def looked_up(values: Sequence[int], position: Index) -> Any:
    """Stage `values[position]` for a table of non-negative ints and a valid position."""
    tables: list[tuple[Any, DType]] = [
        ([_wrapped(value) for value in values], INT64),
        ([value <= LARGEST for value in values], BOOL),
        ([float(value) if value < 2**1023 else math.inf for value in values], FLOAT64),
    ]
    low, holds, rough = (
        current_context().emit(structure.gather, literal(table, dtype), integer(position))
        for table, dtype in tables
    )
    if fits(max(values)):
        return from_index(bounded(low, min(values), max(values)))
    return _long((min(values), LARGEST), low, holds, rough)


def as_float(value: Any) -> Any:
    """Convert a `LongInt` to a Python float. Any other value is returned unchanged."""
    if not isinstance(value, LongInt) or value.rough is None:
        return value
    nearest = apply("where", _holds(value), cast(value.low_bits, FLOAT64), value.rough)
    require(apply("isfinite", nearest), OverflowError, "int too large to convert to float")
    return Scalar(nearest, weak=True)


def _holds(*numbers: Any) -> Variable:
    """Return the condition that none of `numbers` has overflowed."""
    holds = all_of(*(condition for each in numbers for condition in _checks(each).values()))
    return literal(holds, BOOL) if isinstance(holds, bool) else holds


def quotient(dividend: Any, divisor: Any) -> Scalar | None:
    """Stage `/` on two Python ints of which one is long. It rounds only once while both fit."""
    sides = dividend, divisor
    if not any(map(_checks, sides)) or any(_is_huge(x) or _rough(x) is None for x in sides):
        return None
    top, bottom = (
        cast(as_float(x).read(), FLOAT64) if isinstance(x, Scalar) else literal(float(x), FLOAT64)
        for x in sides
    )
    require(cast(bottom, BOOL), ZeroDivisionError, "division by zero")
    holds = _holds(*sides)
    exact = apply(
        "divide_exactly", _low_bits(dividend), apply("where", holds, _low_bits(divisor), integer(1))
    )
    return Scalar(apply("where", holds, exact, apply("divide", top, bottom)), weak=True)


def beside_floats(name: str, left: Any, right: Any) -> tuple[Any, Any]:
    """Convert long ints to floats where the other operand of an operator is a float or complex."""
    if name not in ("add", "sub", "mul", "truediv"):
        return left, right
    if any(_is_inexact(side) for side in (left, right)):
        return as_float(left), as_float(right)
    return left, right


def _is_inexact(value: Any) -> bool:
    if isinstance(value, Staged | np.ndarray | np.generic):
        return value.dtype.kind in "fc"
    return isinstance(value, float | complex)
