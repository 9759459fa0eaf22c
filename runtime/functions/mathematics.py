"""The `math` and `cmath` modules, with their domain and range errors."""

from __future__ import annotations

import cmath
import functools
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tostatic.kernels.index import Index, minimum
from tostatic.kernels.ir import DType
from tostatic.runtime.ir.program import BOOL, COMPLEX128, FLOAT64, INT64, Variable
from tostatic.runtime.staging.host import Result, call_on_host
from tostatic.runtime.staging.values import Array, Rows, Scalar, Staged, from_index

from . import long_integers
from .bounds import SMALLEST, interval, lowest
from .casting import is_weak
from .checks import (
    Condition,
    all_of,
    any_of,
    choose,
    is_at_least,
    is_equal,
    negated,
    require,
    require_at_least,
)
from .conversion import to_index
from .integers import OVERFLOW, arithmetic
from .operators import as_number, to_float, to_int
from .python_messages import message_of
from .python_numbers import (
    finite_power,
    is_finite,
    is_negative,
    is_nonzero,
    power_faults,
    python_bool,
    unary,
    whole_number,
)
from .registry import Implementation, NoLowering, implements
from .variables import apply, bounded, cast, index_of, integer, literal

_DOMAIN, _RANGE = "math domain error", "math range error"
_LONGEST_TABLE = 1024


def _real(value: Any) -> Variable:
    if isinstance(value, Staged):
        return to_float(value).read()
    return literal(math.copysign(value, value), FLOAT64)  # unlike float(), this takes no text


def _complex(value: Any) -> Variable:
    if isinstance(value, Staged):
        return cast(as_number(complex, value), COMPLEX128)
    return literal(value + 0, COMPLEX128)


def _python(variable: Variable) -> Scalar:
    return Scalar(variable, weak=True)


def _number(value: float) -> Variable:
    return literal(value, FLOAT64)


def _is_nan(x: Variable) -> Condition:
    return is_finite(x) is not True and apply("isnan", x)


def _below(limit: float, inclusive: bool = False) -> Callable[[Variable], Condition]:
    def outside(x: Variable) -> Condition:
        if lowest(x) > limit or (lowest(x) == limit and not inclusive):
            return False
        return apply("less_equal" if inclusive else "less", x, _number(limit))

    return outside


def _infinite(x: Variable) -> Condition:
    return is_finite(x) is not True and apply("isinf", x)


def _beyond_one(comparison: str) -> Callable[[Variable], Condition]:
    return lambda x: apply(comparison, apply("fabs", x), _number(1))


def _pole(x: Variable) -> Condition:
    return all_of(_below(0, inclusive=True)(x), apply("equal", apply("floor", x), x))


def _define(
    function: Any,
    op: str,
    outside: Callable[[Variable], Condition] | None = None,
    overflows: bool = False,
) -> None:
    """Register a function of one real number as the op `op`.

    `outside(x)` is the condition for a domain error. With `overflows`, an infinite result of a
    finite operand is a range error.
    """

    @implements(function)
    def implementation(x: Any, /) -> Scalar:
        variable = _real(x)
        if outside is not None:
            _require_in_domain(function, variable, outside(variable))
        result = apply(op, variable)
        if overflows:
            _require_in_range(result, variable)
        return _python(result)


def _require_in_domain(function: Any, x: Variable, is_outside: Condition) -> None:
    """Check the operand of a function of one number. From Python 3.14, the error quotes it."""
    rejected = math.inf if function in (math.sin, math.cos, math.tan) else -2.0
    template = message_of(function, rejected).replace(repr(rejected), "{}")
    require(negated(is_outside), ValueError, template, *[_python(x)] * template.count("{}"))


def _require_in_range(result: Variable, *operands: Variable) -> None:
    overflows = all_of(apply("isinf", result), *map(is_finite, operands))
    require(negated(overflows), OverflowError, _RANGE)


for _name in "tanh fabs cbrt erf erfc degrees radians isnan isinf isfinite".split():
    _define(getattr(math, _name), _name)
for _name in "exp exp2 expm1 sinh cosh".split():
    _define(getattr(math, _name), _name, overflows=True)
for _name in "sin cos tan".split():
    _define(getattr(math, _name), _name, _infinite)
_define(math.atan, "arctan")
_define(math.asinh, "arcsinh")
_define(math.sqrt, "sqrt", _below(0))
_define(math.log2, "log2", _below(0, inclusive=True))
_define(math.log10, "log10", _below(0, inclusive=True))
_define(math.log1p, "log1p", _below(-1, inclusive=True))
_define(math.acosh, "arccosh", _below(1))
_define(math.asin, "arcsin", _beyond_one("greater"))
_define(math.acos, "arccos", _beyond_one("greater"))
_define(math.atanh, "arctanh", _beyond_one("greater_equal"))
_define(math.gamma, "gamma", _pole, overflows=True)


@implements(math.lgamma)
def _lgamma(x: Any, /) -> Scalar:
    variable = _real(x)
    _require_in_domain(math.lgamma, variable, all_of(_pole(variable), is_finite(variable)))
    result = apply("lgamma", variable)
    _require_in_range(result, variable)
    return _python(apply("where", apply("isinf", variable), _number(math.inf), result))


@implements(math.log)
def _log(x: Any, base: Any = None, /) -> Any:
    if base is not None:
        return _log(x) / _log(base)
    if not isinstance(x, Staged):
        return math.log(x)
    variable = _real(x)
    _require_in_domain(math.log, variable, _below(0, inclusive=True)(variable))
    return _python(apply("log", variable))


def _define_rounding(function: Any) -> None:
    @implements(function)
    def implementation(x: Staged, /) -> Any:
        if function is math.trunc and not hasattr(x.python_type, "__trunc__"):
            raise TypeError(f"type {x.python_type.__name__} doesn't define __trunc__ method")
        if is_weak(x) and x.dtype.kind in "bi":
            return to_int(x)
        return whole_number(apply(function.__name__, _real(x)))


for _name in ("floor", "ceil", "trunc"):
    _define_rounding(getattr(math, _name))


@implements(math.pow)
def _pow(x: Any, y: Any, /) -> Scalar:
    base, exponent = _real(x), _real(y)
    require(negated(any_of(*power_faults(base, exponent))), ValueError, _DOMAIN)
    return _python(finite_power(base, exponent, _RANGE))


@implements(math.atan2)
def _atan2(y: Any, x: Any, /) -> Scalar:
    return _python(apply("arctan2", _real(y), _real(x)))


@implements(math.copysign)
def _copysign(x: Any, y: Any, /) -> Scalar:
    return _python(apply("copysign", _real(x), _real(y)))


@implements(math.nextafter)
def _nextafter(x: Any, y: Any, /) -> Scalar:
    start, toward = _real(x), _real(y)
    moved = apply("nextafter", start, toward)
    return _python(apply("where", apply("equal", start, toward), toward, moved))


@implements(math.fmod)
def _fmod(x: Any, y: Any, /) -> Scalar:
    dividend, divisor = _real(x), _real(y)
    defined = all_of(negated(_infinite(dividend)), is_nonzero(divisor))
    require(any_of(defined, _is_nan(dividend), _is_nan(divisor)), ValueError, _DOMAIN)
    return _python(apply("fmod", dividend, divisor))


@implements(math.hypot)
def _hypot(*coordinates: Any) -> Scalar:
    first, *rest = map(_real, coordinates)
    return _python(functools.reduce(functools.partial(apply, "hypot"), rest, apply("fabs", first)))


def _items(iterable: Any) -> list[Any]:
    if isinstance(iterable, Array) and not all(
        isinstance(n, int) and n <= 64 for n in iterable.sizes
    ):
        raise NoLowering("`math` functions are not compiled over long arrays", "use NumPy's")
    items = list(iterable)
    if any(isinstance(item, Rows) for item in items):
        raise NoLowering("`math` functions are not compiled over a growing list", "use NumPy's")
    return items


@implements(math.dist)
def _dist(p: Any, q: Any, /) -> Any:
    first, second = _items(p), _items(q)
    if len(first) != len(second):
        raise ValueError("both points must have the same number of dimensions")
    pairs = zip(first, second, strict=True)
    return _hypot(0.0, *(_python(apply("subtract", _real(a), _real(b))) for a, b in pairs))


@implements(math.prod)
def _prod(iterable: Any, /, *, start: Any = 1) -> Any:
    return functools.reduce(operator.mul, _items(iterable), start)


@implements(math.modf)
def _modf(x: Any, /) -> tuple[Scalar, Scalar]:
    return _python(apply("modf_fraction", _real(x))), _python(apply("modf_integer", _real(x)))


@implements(math.frexp)
def _frexp(x: Any, /) -> tuple[Scalar, Any]:
    exponent = whole_number(apply("frexp_exponent", _real(x)))
    return _python(apply("frexp_mantissa", _real(x))), exponent


@implements(math.ldexp)
def _ldexp(x: Any, i: Any, /) -> Scalar:
    if not is_weak(i):
        raise TypeError("Expected an int as second argument to ldexp.")
    result = apply("ldexp", _real(x), integer(to_index(i)))
    _require_in_range(result, _real(x))
    return _python(result)


def _is_close(a: Variable, b: Variable, relative: Any, absolute: Any) -> Any:
    rel_tol, abs_tol = _real(relative), _real(absolute)
    negative = any_of(is_negative(rel_tol), is_negative(abs_tol))
    require(negated(negative), ValueError, "tolerances must be non-negative")
    distance = apply("absolute", apply("subtract", a, b))
    allowed = [apply("multiply", rel_tol, apply("absolute", each)) for each in (a, b)] + [abs_tol]
    near = any_of(*(apply("less_equal", distance, each) for each in allowed))
    infinite = any_of(_infinite(a), _infinite(b))
    return python_bool(any_of(apply("equal", a, b), all_of(near, negated(infinite))))


@implements(math.isclose)
def _isclose(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Any:
    return _is_close(_real(a), _real(b), rel_tol, abs_tol)


@implements(math.isqrt)
def _isqrt(n: Any, /) -> Any:
    index = to_index(n)
    require_at_least(index, 0, ValueError, "isqrt() argument must be nonnegative")
    # The float root is never too small, and at most one too large.
    root = apply(
        "minimum",
        cast(apply("sqrt", _real(from_index(index))), INT64),
        integer(math.isqrt(2**63 - 1)),
    )
    exact = choose(is_at_least(index, apply("multiply", root, root)), root, root - 1)
    return from_index(bounded(exact, 0, math.isqrt(max(interval(index)[1], 0))))


def _magnitude(value: Any) -> Index:
    index = to_index(value)
    return abs(index) if isinstance(index, int) else to_index(unary("abs", from_index(index)))


def _common_divisor(left: Index, right: Index) -> Index:
    divisor = apply("gcd", integer(left), integer(right))
    if interval(left)[0] <= SMALLEST and interval(right)[0] <= SMALLEST or 0 in (left, right):
        require(negated(is_equal(divisor, SMALLEST)), OverflowError, OVERFLOW)
    return divisor


@implements(math.gcd)
def _gcd(*numbers: Any) -> Any:
    first, *rest = map(to_index, numbers)
    divisor = functools.reduce(_common_divisor, rest or [0], first)
    return from_index(bounded(divisor, 0, None))


@implements(math.lcm)
def _lcm(*numbers: Any) -> Any:
    multiple, *rest = map(_magnitude, numbers)
    for each in rest:
        divisor = apply("gcd", integer(multiple), integer(each))
        multiple = arithmetic(
            "mul", index_of(apply("floor_divide", integer(multiple), divisor)), each
        )
    return from_index(multiple)


@implements(math.factorial)
def _factorial(n: Any, /) -> Any:
    index = to_index(n)
    require_at_least(index, 0, ValueError, "factorial() not defined for negative values")
    # From there on, the float is infinite and the low 64 bits are zero.
    return _tabulated(math.factorial, index, last=171)


def _tabulated(function: Callable[[int], int], index: Index, last: int) -> Any:
    """Stage `function(index)` as a table lookup. `index` is non-negative and clamped to `last`."""
    last = max(0, min(last, interval(index)[1]))
    position = minimum(bounded(index, 0, None), last)
    return long_integers.looked_up([*map(function, range(last + 1))], position)


def _define_complex(function: Any, op: str, overflows: bool) -> None:
    """Register a function of `cmath` as the op `op`, with its domain and range errors."""

    @implements(function)
    def implementation(z: Any, /) -> Scalar:
        variable = _complex(z)
        if op.startswith("log"):
            require(is_nonzero(variable), ValueError, _DOMAIN)
        result = apply(op, variable)
        if overflows:
            # An infinite angle is a domain error, because the result has no limit there.
            angle = apply("real" if op in ("sin", "cos") else "imag", variable)
            other = apply("imag" if op in ("sin", "cos") else "real", variable)
            vanishes = op == "exp" and apply("equal", other, _number(-math.inf))
            require(
                any_of(negated(_infinite(angle)), _is_nan(other), vanishes), ValueError, _DOMAIN
            )
            _require_in_range(result, variable)
        return _python(result)


for _name in "sqrt log log10 isnan isinf isfinite".split():
    _define_complex(getattr(cmath, _name), _name, overflows=False)
for _name in "exp sin cos sinh cosh".split():
    _define_complex(getattr(cmath, _name), _name, overflows=True)


@implements(cmath.phase)
def _phase(z: Any, /) -> Scalar:
    return _python(apply("arctan2", apply("imag", _complex(z)), apply("real", _complex(z))))


@implements(cmath.polar)
def _polar(z: Any, /) -> tuple[Scalar, Scalar]:
    return unary("abs", _python(_complex(z))), _phase(z)


@implements(cmath.isclose)
def _complex_isclose(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Any:
    return _is_close(_complex(a), _complex(b), rel_tol, abs_tol)


@implements(cmath.rect)
def _rect(r: Any, phi: Any, /) -> Scalar:
    radius, angle = _real(r), _real(phi)
    defined = any_of(negated(_infinite(angle)), negated(is_nonzero(radius)), _is_nan(radius))
    require(defined, ValueError, _DOMAIN)
    # The products would be NaN for a zero radius or angle, if the other one is not finite.
    zero = _number(0)
    has_no_direction = all_of(negated(is_nonzero(radius)), negated(is_finite(angle)))
    cosine, sine = (apply(name, angle) for name in ("cos", "sin"))
    on_axis = apply("multiply", apply("copysign", _number(1), radius), angle)
    real = apply("multiply", radius, cosine)
    imaginary = apply(
        "where", apply("equal", angle, zero), on_axis, apply("multiply", radius, sine)
    )
    if has_no_direction is not False:
        is_zero = literal(True, BOOL) if has_no_direction is True else has_no_direction
        real, imaginary = (apply("where", is_zero, zero, part) for part in (real, imaginary))
    return _python(apply("make_complex", real, imaginary))


def _on_host(function: Any, dtype: DType) -> Implementation:
    """Make the lowering that runs a function of `math` or `cmath` as a host op."""

    def run(*args: Any) -> list[Any]:
        return [np.array(function(*args), dtype)]

    def implementation(*args: Any) -> Any:
        arguments = [list(each) if isinstance(each, Iterator) else each for each in args]
        name, declared = f"{function.__module__}.{function.__name__}", Result(dtype, kind="python")
        raises = (ValueError, OverflowError)
        return call_on_host(name, run, arguments, {}, [declared], raises, is_pure=True)[0]

    return implementation


def _define_on_host(function: Any, dtype: DType) -> None:
    implements(function)(_on_host(function, dtype))


def _define_choices(function: Any) -> None:
    """Register `math.comb` or `math.perm`, as a table lookup where `n` is a small constant."""

    @implements(function)
    def count(n: Any, k: Any = None, /) -> Any:
        total = to_index(n)
        if k is None or not isinstance(total, int) or not 0 <= total <= _LONGEST_TABLE:
            return _on_host(function, INT64)(*((n,) if k is None else (n, k)))
        chosen = to_index(k)
        require_at_least(chosen, 0, ValueError, "k must be a non-negative integer")
        return _tabulated(functools.partial(function, total), chosen, last=total + 1)


_define_choices(math.comb)
_define_choices(math.perm)
for _name in ("fsum", "remainder", "ulp"):
    _define_on_host(getattr(math, _name), FLOAT64)
for _name in "tan tanh asin acos atan asinh acosh atanh".split():
    _define_on_host(getattr(cmath, _name), COMPLEX128)
