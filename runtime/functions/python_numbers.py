"""Operators on Python numbers, some of them staged, with Python's results and exceptions."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from tostatic.kernels.index import Index, maximum, minimum, terms
from tostatic.kernels.ir import DType
from tostatic.runtime.ir.program import BOOL, COMPLEX128, FLOAT64, INT64, Variable
from tostatic.runtime.staging.context import current_context
from tostatic.runtime.staging.values import COMPARISONS, Scalar, from_index

from . import integers, long_integers
from .bounds import LARGEST, SMALLEST, fits, interval, is_small, lowest, proves
from .casting import require_integer, scalar
from .checks import Condition, all_of, any_of, is_equal, negated, refuse_unless, require
from .python_messages import message_of
from .variables import apply, bounded, cast, index_of, integer, literal, literal_value

UFUNCS: dict[str, np.ufunc] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.divide,
    "floordiv": np.floor_divide,
    "mod": np.remainder,
    "pow": np.power,
    "matmul": np.matmul,
    "lshift": np.left_shift,
    "rshift": np.right_shift,
    "and_": np.bitwise_and,
    "or_": np.bitwise_or,
    "xor": np.bitwise_xor,
    "divmod": np.divmod,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "eq": np.equal,
    "ne": np.not_equal,
    "neg": np.negative,
    "pos": np.positive,
    "invert": np.invert,
    "abs": np.absolute,
}
"""The ufunc for each operator, by its name in the `operator` module."""

_EXACT_IN_A_FLOAT = 2**53
_MOST_EXPONENTS_UNROLLED = 64


def kind_of(number: Any) -> type:
    """Return bool, int, float or complex: the class of a Python number, staged or not."""
    if isinstance(number, Scalar):
        return number.python_type
    return next(kind for kind in (bool, int, float, complex) if isinstance(number, kind))


def int_index(number: Any) -> Index:
    """Convert a Python int or bool, staged or not, to an index."""
    if not isinstance(number, Scalar):
        return int(number)
    if number.dtype == INT64:
        return number.expression
    return bounded(cast(number.read(), INT64), 0, 1)


def variable_of(number: Any, dtype: DType) -> Variable:
    return cast(number.read(), dtype) if isinstance(number, Scalar) else literal(number, dtype)


def python_bool(condition: Condition) -> Any:
    return condition if isinstance(condition, bool) else Scalar(condition, weak=True)


def is_nonzero(variable: Variable) -> Condition:
    if (value := literal_value(variable)) is not None:
        return bool(value)
    if variable.dtype == INT64:
        return negated(is_equal(index_of(variable), 0))
    return (variable.dtype.kind != "c" and lowest(variable) > 0) or cast(variable, BOOL)


def is_finite(variable: Variable) -> Condition:
    if (value := literal_value(variable)) is not None:
        return bool(np.isfinite(value))
    return _is_whole_by_origin(variable) or apply("isfinite", variable)


def _is_whole_by_origin(variable: Variable) -> bool:
    op = variable.producer
    return op is not None and op.type == "cast" and op.inputs[0].dtype.kind in "biu"


def is_negative(variable: Variable) -> Condition:
    if (value := literal_value(variable)) is not None:
        return bool(value < 0)
    return lowest(variable) < 0 and apply("less", variable, literal(0, variable.dtype))


def binary(name: str, left: Any, right: Any) -> Any:
    """Stage the binary operator that the `operator` module calls `name`."""
    function = getattr(operator, name, divmod)
    if not isinstance(left, Scalar) and not isinstance(right, Scalar):
        return function(left, right)
    kinds = kind_of(left), kind_of(right)
    kind = type(function(kinds[0](1), kinds[1](1)))  # or Python's own TypeError
    if name == "divmod":
        return binary("floordiv", left, right), binary("mod", left, right)
    if name in COMPARISONS:
        return python_bool(_compare(name, left, right))
    if kind is bool:
        variables = variable_of(left, BOOL), variable_of(right, BOOL)
        return Scalar(apply(UFUNCS[name].__name__, *variables), weak=True)
    if kind is int and not (name == "pow" and _is_negative_exponent(int_index(right))):
        long = long_integers.arithmetic(name, left, right)
        if long is not None:
            return long
        return from_index(integers.arithmetic(name, int_index(left), int_index(right)))
    if name == "truediv" and kinds == (int, int):
        if (ratio := long_integers.quotient(left, right)) is not None:
            return ratio
    dtype = COMPLEX128 if kind is complex else FLOAT64
    first, second = variable_of(left, dtype), variable_of(right, dtype)
    if name == "pow":
        return Scalar(
            (_complex_power if kind is complex else _real_power)(first, second), weak=True
        )
    if name in ("truediv", "floordiv", "mod"):
        whole = all(each in (bool, int) for each in kinds)
        message = message_of(getattr(operator, name), 1 if whole else kind(1), 0)
        divisor = right.read() if isinstance(right, Scalar) else second
        require(is_nonzero(divisor), ZeroDivisionError, message)
        if whole and name == "truediv" and _rounds_twice(int_index(left), int_index(right)):
            pair = (variable_of(side, INT64) for side in (left, right))
            return Scalar(apply("divide_exactly", *pair), weak=True)
    return Scalar(apply(UFUNCS[name].__name__, first, second), weak=True)


def _rounds_twice(dividend: Index, divisor: Index) -> bool:
    """Whether dividing their nearest floats could miss the float nearest to their quotient."""
    if not (fits(dividend) and fits(divisor)) and int in (type(dividend), type(divisor)):
        return False  # a constant that 64 bits cannot hold
    if isinstance(divisor, int) and abs(divisor).bit_count() == 1:
        return False
    return max(map(abs, interval(dividend) + interval(divisor))) > _EXACT_IN_A_FLOAT


def _is_negative_exponent(exponent: Index) -> bool:
    """Whether an exponent is treated as negative, which makes an int's power a float.

    One that may also be 0, like `-i`, gives 1.0 there.
    """
    if proves(exponent, 0) or proves(0, exponent):
        return not proves(exponent, 0)
    context, (low, high) = current_context(), interval(exponent)
    unknowns = context.evaluator.unknowns(integer(exponent))
    in_loops = set().union(*(x.parameters for x in context.loops if isinstance(x.count, int)))
    unrolls = unknowns and unknowns <= in_loops and high - low <= _MOST_EXPONENTS_UNROLLED
    # Specialising costs a Program for each value, so it is kept for arguments written as `-k`.
    is_negated_argument = not unknowns and max(terms(exponent).values()) < 0
    if unrolls or is_negated_argument:
        return bool(Scalar(exponent).concrete("the sign of this exponent") < 0)
    return False


def _compare(name: str, left: Any, right: Any) -> Condition:
    """Stage a comparison, which is exact even between an int and a float."""
    whole = [kind_of(side) in (bool, int) for side in (left, right)]
    if all(whole):
        return integers.compare(name, int_index(left), int_index(right))
    dtype = COMPLEX128 if complex in (kind_of(left), kind_of(right)) else FLOAT64
    op = UFUNCS[name].__name__
    variables = [variable_of(left, dtype), variable_of(right, dtype)]
    rounded = apply(op, *variables)
    if not any(whole) or dtype != FLOAT64:
        return rounded
    side = whole.index(True)
    index, real = int_index((left, right)[side]), variables[1 - side]
    value = literal_value(real)
    if max(map(abs, interval(index))) <= _EXACT_IN_A_FLOAT or (
        value is not None and not _EXACT_IN_A_FLOAT <= abs(value) <= 2.0**63
    ):
        return rounded
    # Python compares exactly, so a tie after rounding the int is settled another way.
    if isinstance(index, int):
        tie = getattr(operator, name)(*(index, float(index))[:: -1 if side else 1])
        return apply("where", apply("equal", *variables), literal(tie, BOOL), rounded)
    pair = (variable_of((left, right)[side], INT64), cast(real, INT64))[:: -1 if side else 1]
    below = literal(getattr(operator, name)(*(0, 1)[:: -1 if side else 1]), BOOL)
    tie = apply("where", apply("less", real, literal(2.0**63, dtype)), apply(op, *pair), below)
    return apply("where", apply("equal", *variables), tie, rounded)


def is_fractional(variable: Variable) -> Condition:
    if (value := literal_value(variable)) is not None:
        return bool(np.floor(value) < value)
    return not _is_whole_by_origin(variable) and apply("less", apply("floor", variable), variable)


def power_faults(base: Variable, exponent: Variable) -> tuple[Condition, Condition]:
    """Return the conditions that a real power divides by zero, and that it is complex."""
    pole = all_of(negated(is_nonzero(base)), is_negative(exponent), is_finite(exponent))
    return pole, all_of(is_negative(base), is_finite(base), is_fractional(exponent))


def finite_power(base: Variable, exponent: Variable, message: str) -> Variable:
    """Stage a real power that raises `OverflowError` if finite operands give an infinity."""
    value, fixed_base = literal_value(exponent), literal_value(base)
    # NumPy's `power` takes a square root for 0.5, which differs from `pow` at -0.0 and -inf.
    result = apply("multiply", base, base) if value == 2 else apply("float_power", base, exponent)
    shrinks = fixed_base is not None and abs(fixed_base) <= 1 and lowest(exponent) >= 0
    if not shrinks and not (value is not None and -0.9 <= value <= 1):
        overflows = all_of(apply("isinf", result), is_finite(base), is_finite(exponent))
        require(negated(overflows), OverflowError, message)
    return result


def _real_power(base: Variable, exponent: Variable) -> Variable:
    pole, unreal = power_faults(base, exponent)
    require(negated(pole), ZeroDivisionError, message_of(operator.pow, 0.0, -1.0))
    refuse_unless(
        negated(unreal),
        "a negative number to a fractional power is complex, and this was compiled as a float",
        "make the base complex, or take its absolute value",
    )
    return finite_power(base, exponent, "(34, 'Numerical result out of range')")


def _complex_power(base: Variable, exponent: Variable) -> Variable:
    value = literal_value(exponent)
    if value is None or value.imag or value.real < 0:
        bad = any_of(is_negative(apply("real", exponent)), is_nonzero(apply("imag", exponent)))
        message = "0.0 to a negative or complex power"
        require(any_of(is_nonzero(base), negated(bad)), ZeroDivisionError, message)
    result = apply("multiply", base, base) if value == 2 else apply("power", base, exponent)
    require(negated(apply("isinf", result)), OverflowError, "complex exponentiation")
    return result


def unary(name: str, number: Scalar) -> Any:
    """Stage the unary operator that the `operator` module calls `name`."""
    kind = type(getattr(operator, name)(0 if number.dtype == BOOL else number.python_type()))
    if name == "neg" and isinstance(number, long_integers.LongInt):
        return binary("sub", 0, number)
    if kind is int:
        index = int_index(number)
        if name == "invert":
            return from_index(integers.arithmetic("sub", -1, index))
        if name == "pos" or (name == "abs" and proves(index, 0)):
            return from_index(index)
        opposite = integers.arithmetic("sub", 0, index)
        if name == "neg":
            return from_index(opposite)
        reach = max(map(abs, interval(index)))
        magnitude = apply("absolute", number.read())
        return from_index(bounded(magnitude, 0, reach if reach < LARGEST else None))
    result = apply(UFUNCS[name].__name__, number.read())
    if name == "abs" and number.dtype.kind == "c":
        overflows = all_of(apply("isinf", result), is_finite(number.read()))
        require(negated(overflows), OverflowError, "absolute value too large")
    return Scalar(result, weak=True)


def whole_number(variable: Variable) -> Any:
    """Stage `int()` of a scalar, checking that it fits in 64 bits."""
    if variable.dtype == BOOL:
        return from_index(int_index(scalar(variable)))
    require_integer(variable, INT64)
    return from_index(index_of(variable))


def selected_index(condition: Variable, left: Index, right: Index) -> Index:
    """Stage `left if condition else right` on indices, keeping what is known of their bounds."""
    if left == right:
        return left
    chosen = apply("where", condition, Scalar(left).read(), Scalar(right).read())
    ends = interval(left) + interval(right)
    if min(ends) <= SMALLEST and max(ends) >= LARGEST:
        return chosen
    lower, upper = minimum(left, right), maximum(left, right)
    return bounded(chosen, lower if is_small(lower) else None, upper if is_small(upper) else None)
