"""ONNX converters for the elementwise ops.

A converter sees only bool, int32, int64, float32 and float64, for which ONNX Runtime has kernels.
Narrower operands are widened and the result is cast back, which wraps and rounds as NumPy does.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tostatic.kernels.ir import DType
from tostatic.runtime.ir.program import BOOL, FLOAT64, INT64

from .graph import NotConvertible, Value, where

FLOAT32: DType = np.dtype(np.float32)
INT32: DType = np.dtype(np.int32)

CONVERTERS: dict[tuple[str, str], Callable[..., Value]] = {}
"""Converters by op name and by the kind of the widened operands: "b", "i" or "f"."""

# Ops that give the same bits for int64 and uint64 operands.
_IGNORE_SIGN = frozenset(
    """add subtract multiply negative square invert bitwise_and bitwise_or bitwise_xor where
    logical_and logical_or logical_xor logical_not""".split()
)
_UNCHANGED = frozenset({"copy", "positive", "conjugate", "real", "stop_gradient", "cast"})


def widened(value: Value, ignores_sign: bool = False) -> Value:
    """Cast to int32, int64, float32 or float64, which every kernel accepts."""
    dtype = value.dtype
    if dtype == np.uint64 and not ignores_sign:
        raise NotConvertible("ONNX Runtime has few kernels for uint64")
    if dtype.kind == "f":
        return value.cast(np.promote_types(dtype, FLOAT32))
    return value.cast(INT32 if np.can_cast(dtype, INT32) else INT64)


def apply(name: str, operands: Sequence[Value], dtype: DType) -> Value:
    """Convert the elementwise op `name`, whose result has `dtype`."""
    if name in _UNCHANGED:
        return operands[0].cast(dtype)
    if name == "where":
        chosen, other = (widened(x, ignores_sign=True) for x in operands[1:])
        return where(operands[0], chosen, other).cast(dtype)
    if operands[0].dtype != BOOL or (name, "b") not in CONVERTERS:
        alike = name in ("equal", "not_equal") and operands[0].dtype == operands[1].dtype
        operands = [widened(x, alike or name in _IGNORE_SIGN) for x in operands]
    converter = CONVERTERS.get((name, operands[0].dtype.kind))
    if converter is None:
        raise NotConvertible("ONNX has no such operator")
    return converter(*operands).cast(dtype)


def _define(names: str, kinds: str, converter: Callable[..., Value] | str) -> None:
    """Register a converter for ops and dtype kinds. A str names the equivalent ONNX operator."""
    function = (
        (lambda x, *rest: x.apply(converter, *rest)) if isinstance(converter, str) else converter
    )
    CONVERTERS.update({(name, kind): function for name in names.split() for kind in kinds})


def _converter(kinds: str) -> Callable[[Any], Any]:
    """A decorator that registers a function as the converter of the op that it is named after."""

    def register(function: Any) -> Any:
        _define(function.__name__.lstrip("_"), kinds, function)
        return function

    return register


def is_nan(x: Value) -> Value:
    return x.apply("IsNaN", dtype=BOOL)


def _is_infinite(x: Value) -> Any:
    return abs(x).equals(math.inf)


def _truth(x: Value) -> Any:
    return x if x.dtype == BOOL else ~x.equals(0)


def _call(op_type: str) -> Callable[[Value], Value]:
    return lambda x: x.apply(op_type)


_exp, _log, _sqrt, _sin, _cos, _floor = map(_call, "Exp Log Sqrt Sin Cos Floor".split())

for _name, _op_type in {
    "add": "Add",
    "subtract": "Sub",
    "multiply": "Mul",
    "negative": "Neg",
    "absolute fabs": "Abs",
    "maximum": "Max",
    "minimum": "Min",
}.items():
    _define(_name, "if", _op_type)
for _name in "Sqrt Exp Log Sin Cos Tanh Floor Ceil Reciprocal".split():
    _define(_name.lower(), "f", _name)
_define("divide", "f", "Div")
_define("rint", "f", "Round")
_define("power float_power", "f", "Pow")
_define("square", "if", lambda x: x * x)
_define("imag", "if", lambda x: x.like(0) * (x < 0).cast(x.dtype))
_define("floor ceil trunc", "i", lambda x: x)
_define("sign", "i", "Sign")
_define("sign", "f", lambda x: where(is_nan(x), x, x.apply("Sign")))
_define("fmax", "i", "Max")
_define("fmin", "i", "Min")
_define("degrees rad2deg", "f", lambda x: x * (180 / math.pi))
_define("radians deg2rad", "f", lambda x: x * (math.pi / 180))

_define("less", "if", operator.lt)
_define("less_equal", "if", operator.le)
_define("greater", "if", operator.gt)
_define("greater_equal", "if", operator.ge)
_define("equal", "bif", lambda x, y: x.equals(y))
_define("not_equal", "bif", lambda x, y: ~x.equals(y))
_define("logical_and", "bif", lambda x, y: _truth(x) & _truth(y))
_define("logical_or", "bif", lambda x, y: _truth(x) | _truth(y))
_define("logical_xor", "bif", lambda x, y: _truth(x) ^ _truth(y))
_define("logical_not", "bif", lambda x: ~_truth(x))
_define("bitwise_and", "bi", operator.and_)
_define("bitwise_or", "bi", operator.or_)
_define("bitwise_xor", "bi", operator.xor)
_define("invert", "bi", operator.invert)
_define("isnan", "f", is_nan)
_define("isinf", "f", _is_infinite)
_define("isfinite", "f", lambda x: abs(x) < math.inf)
_define("isnan isinf", "i", lambda x: ~x.equals(x))
_define("isfinite", "i", lambda x: x.equals(x))

_define("fmax", "f", lambda x, y: where(is_nan(y) | (x > y), x, y))
_define("fmin", "f", lambda x, y: where(is_nan(y) | (x < y), x, y))
_define("heaviside", "f", lambda x, y: where(x.equals(0), y, CONVERTERS["sign", "f"](x) / 2 + 0.5))
_define("exp2", "f", lambda x: x.like(2).apply("Pow", x))
_define("log2", "f", lambda x: _log(x) / math.log(2))
_define("log10", "f", lambda x: _log(x) / math.log(10))
_define("expit", "f", lambda x: 1 / (1 + _exp(-x)))
_define("tan", "f", lambda x: _sin(x) / _cos(x))

# ONNX has no wider division, so past 2**53 this rounds twice.
_define("divide_exactly", "i", lambda x, y: x.cast(FLOAT64) / y.cast(FLOAT64))

# Overflow tests for Python ints

_define("add_overflows", "i", lambda x, y: ((x ^ (x + y)) & (y ^ (x + y))) < 0)
_define("subtract_overflows", "i", lambda x, y: ((x ^ y) & (x ^ (x - y))) < 0)


@_converter("i")
def _multiply_overflows(x: Value, y: Value) -> Any:
    # Wrapping moves a product by at least 2**64, far more than float64 rounding does.
    return abs(x.cast(FLOAT64) * y.cast(FLOAT64) - (x * y).cast(FLOAT64)) > 2.0**62


# Division, and bits


def _safe_divisor(y: Value) -> Value:
    """Replace divisors of 0 and -1 by 1: they can crash the runtime's integer division."""
    if y.known is not None and (y.known > 0).all():
        return y
    return where(y.equals(0) | y.equals(-1), 1, y)


def floor_quotient(x: Value, y: Value) -> Value:
    """NumPy's `x // y` of integers, which is 0 where `y` is 0. ONNX's `Div` rounds to zero."""
    divisor = _safe_divisor(y)
    quotient = x / divisor
    inexact = ~(quotient * divisor).equals(x)
    floored: Value = quotient - (inexact & ((x < 0) ^ (divisor < 0))).cast(x.dtype)
    return floored if divisor is y else where(divisor.equals(y), floored, x * y)


_define("floor_divide", "i", floor_quotient)
_define("remainder", "i", lambda x, y: x.apply("Mod", _safe_divisor(y)))
_define("fmod", "i", lambda x, y: x - x / _safe_divisor(y) * _safe_divisor(y))
_define("fmod", "f", lambda x, y: x.apply("Mod", y, fmod=1))


def _rest(x: Value, y: Value) -> tuple[Value, Value]:
    """Return C's remainder, and whether its sign differs from that of Python's."""
    rest = x.apply("Mod", y, fmod=1)
    return rest, _truth(rest) & ((y < 0) ^ (rest < 0))


@_converter("f")
def _remainder(x: Value, y: Value) -> Value:
    rest, is_opposite = _rest(x, y)
    return where(is_opposite, rest + y, rest)


@_converter("f")
def _floor_divide(x: Value, y: Value) -> Value:
    rest, is_opposite = _rest(x, y)
    quotient = (x - rest) / y - is_opposite.cast(x.dtype)
    return where(y.equals(0), x / y, quotient.apply("Round"))


@_converter("i")
def _power(x: Value, y: Value) -> Value:
    """Compute an integer power by repeated squaring, since ONNX Runtime's `Pow` uses floats."""

    def step(_: Value, result: Value, square: Value, rest: Value) -> list[Value]:
        return [where((rest & 1).equals(1), result * square, result), square * square, rest / 2]

    if y.known is None or y.known.ndim or y.known < 0:
        zeros, bits = x * 0 + y * 0, x.graph.constant(8 * y.dtype.itemsize - 1, INT64)
        return x.graph.repeat(bits, [zeros + 1, x, y], step)[0]
    result = x * 0 + 1
    for digit in f"{int(y.known):b}":
        result = result * result * x if digit == "1" else result * result
    return result  # type: ignore[no-any-return]


@_converter("i")
def _power_overflows(x: Value, y: Value) -> Any:
    count = y.apply("Max", 0).apply("Min", 64)
    rounded = x.cast(FLOAT64).apply("Pow", count.cast(FLOAT64))
    return abs(rounded - _power(x, count).cast(FLOAT64)) > 2.0**62


def _power_of_two(count: Value, limit: int) -> Value:
    """Compute `2 ** count` in 64 bits, or 0 unless `0 <= count < limit`."""
    table = count.graph.constant([*(1 << np.arange(limit, dtype=np.int64)), 0], INT64)
    return table.apply("Gather", where((count < 0) | (count >= limit), limit, count))


_define("left_shift", "i", lambda x, y: x.cast(INT64) * _power_of_two(y, 64))


@_converter("i")
def _right_shift(x: Value, y: Value) -> Value:
    divisor = _power_of_two(y, 63)
    return where(divisor.equals(0), -(x < 0).cast(INT64), floor_quotient(x.cast(INT64), divisor))


@_converter("i")
def _left_shift_overflows(x: Value, y: Value) -> Any:
    count = y.apply("Max", 0)
    return ~_right_shift(x * _power_of_two(count, 64), count).equals(x) & _truth(x)


# Signs and whole parts


@_converter("f")
def _signbit(x: Value) -> Any:
    return (x < 0) | (1 / x < 0)


@_converter("f")
def _copysign(x: Value, y: Value) -> Any:
    return abs(x) * where(_signbit(y), x.like(-1), 1)


@_converter("f")
def _trunc(x: Value) -> Any:
    return _copysign(_floor(abs(x)), x)


_define("modf_integer", "f", _trunc)
_define("modf_fraction", "f", lambda x: where(_is_infinite(x), 0, x - _trunc(x)))

# Functions that ONNX lacks, or that ONNX Runtime has only for float32


def _polynomial(x: Value, coefficients: Sequence[float]) -> Any:
    """Evaluate a polynomial by Horner's rule. The constant term comes first."""
    return functools.reduce(lambda total, each: total * x + each, coefficients[::-1])


@functools.cache
def _erfc_coefficients() -> list[float]:
    """Fit a polynomial in `t = (x - 4) / (x + 4)` to the flat `(1 + 2x) exp(x**2) erfc(x)`."""
    import scipy.special

    chebyshev = np.polynomial.chebyshev
    t = chebyshev.chebpts1(256)
    x = 4 * (1 + t) / (1 - t)
    wanted = (1 + 2 * x) * scipy.special.erfcx(x)
    fit = chebyshev.chebfit(t, wanted, 23)
    fit += chebyshev.chebfit(t, wanted - chebyshev.chebval(t, fit), 23)  # iterative refinement
    return [*map(float, chebyshev.cheb2poly(fit))]


@_converter("f")
def _erfc(x: Value) -> Value:
    size = abs(x).cast(FLOAT64)
    size = where(size > 28, 28, size)  # the result has underflowed by then
    # The square of the leading bits is exact, and `exp` would magnify any rounding.
    head = _floor(size * 4096) / 4096
    decay = _exp(-head * head) * _exp((head - size) * (head + size))
    tail = decay * _polynomial((size - 4) / (size + 4), _erfc_coefficients()) / (1 + 2 * size)
    return where(x < 0, 2 - tail, tail)


@_converter("f")
def _erf(x: Value) -> Value:
    if x.dtype == FLOAT32:
        return x.apply("Erf")
    series = [(-1) ** n * 2 / (math.pi**0.5 * math.factorial(n) * (2 * n + 1)) for n in range(19)]
    return where(abs(x) < 1, x * _polynomial(x * x, series), 1 - _erfc(x))


@_converter("f")
def _log1p(x: Value) -> Value:
    # The rounding of `1 + x` cancels between the logarithm and the quotient.
    total = 1 + x
    corrected = _log(total) * (x / (total - 1))
    return where(total.equals(1) | x.equals(math.inf), x, corrected)


@_converter("f")
def _expm1(x: Value) -> Value:
    power = _exp(x)
    corrected = where(power.equals(1), x, (power - 1) * (x / _log(power)))
    return where(abs(x) < 1, corrected, power - 1)


@_converter("f")
def _hypot(x: Value, y: Value) -> Value:
    larger, smaller = (abs(x).apply(op_type, abs(y)) for op_type in ("Max", "Min"))
    ratio = where(larger.equals(0), 0, smaller / larger)
    return where(_is_infinite(x) | _is_infinite(y), math.inf, larger * _sqrt(1 + ratio * ratio))


@_converter("f")
def _cbrt(x: Value) -> Any:
    root = abs(x).apply("Pow", 1 / 3)
    refined = (2 * root + abs(x) / (root * root)) / 3
    return _copysign(where(is_nan(refined), root, refined), x)


@_converter("f")
def _logaddexp(x: Value, y: Value) -> Value:
    return where(x.equals(y), x + math.log(2), x.apply("Max", y) + _log1p(_exp(-abs(x - y))))


@_converter("f")
def _logaddexp2(x: Value, y: Value) -> Value:
    smaller = x.like(2).apply("Pow", -abs(x - y))
    return where(x.equals(y), x + 1, x.apply("Max", y) + _log1p(smaller) / math.log(2))


def _half_exp(x: Value) -> Any:
    """Compute `exp(x) / 2` without premature overflow."""
    root = _exp(x / 2)
    return root / 2 * root


@_converter("f")
def _sinh(x: Value) -> Value:
    return where(abs(x) < 1, (_expm1(x) - _expm1(-x)) / 2, _half_exp(x) - _half_exp(-x))


_define("cosh", "f", lambda x: _half_exp(x) + _half_exp(-x))
_define("arctanh", "f", lambda x: (_log1p(x) - _log1p(-x)) / 2)


@_converter("f")
def _arcsinh(x: Value) -> Any:
    size = abs(x)
    moderate = _log1p(size + size * size / (1 + _sqrt(1 + size * size)))
    return _copysign(where(size > 1e9, _log(size) + math.log(2), moderate), x)


@_converter("f")
def _arccosh(x: Value) -> Value:
    moderate = _log1p(x - 1 + _sqrt(x - 1) * _sqrt(x + 1))
    return where(x > 1e9, _log(x) + math.log(2), moderate)


@_converter("f")
def _arctan(x: Value) -> Value:
    angle = x.cast(FLOAT32).apply("Atan").cast(x.dtype)
    if x.dtype == FLOAT32:
        return angle
    # This is the tangent of the error, which is so small that the two are equal in float64.
    x = where(abs(x) > 1e100, _copysign(x.like(1e100), x), x)
    sine, cosine = _sin(angle), _cos(angle)
    return angle + (x * cosine - sine) / (cosine + x * sine)  # type: ignore[no-any-return]


@_converter("f")
def _arctan2(y: Value, x: Value) -> Any:
    ratio = where(abs(y).equals(abs(x)), _truth(y).cast(y.dtype), abs(y / x))
    angle = _arctan(ratio)
    return _copysign(where(_signbit(x), math.pi - angle, angle), y)


_define("arcsin", "f", lambda x: _arctan(x / _sqrt((1 - x) * (1 + x))))
_define("arccos", "f", lambda x: 2 * _arctan(_sqrt((1 - x) / (1 + x))))
