"""Arithmetic on Python ints, which are staged in 64 bits and kept as indices where they can be."""

from __future__ import annotations

import operator

from tostatic.kernels.index import Index

from .bounds import LARGEST, SMALLEST, clamped_interval, fits, interval, is_small, proves
from .checks import (
    Condition,
    all_of,
    is_at_least,
    is_equal,
    negated,
    refuse_unless,
    require,
    require_at_least,
)
from .python_messages import message_of
from .variables import apply, bounded, integer

OVERFLOW = (
    "the result does not fit the 64 bits of a compiled Python int: "
    "compute with floats, as in `2.0**k` or `math.gamma(n + 1)`, or wrap around with `np.uint64`"
)
RING = {"add": "add", "sub": "subtract", "mul": "multiply"}
"""The op for each operator whose low 64 bits depend only on those of its operands."""
_LARGEST_SYMBOLIC_DIVIDEND = 2**60


def compare(name: str, left: Index, right: Index) -> Condition:
    """Stage the comparison that the `operator` module calls `name`."""
    if name in ("eq", "ne"):
        equal = is_equal(left, right)
        return equal if name == "eq" else negated(equal)
    larger, smaller = (left, right) if name in ("ge", "gt") else (right, left)
    return (
        is_at_least(larger, smaller)
        if name.endswith("e")
        else negated(is_at_least(smaller, larger))
    )


def without_overflow(name: str, left: Index, right: Index) -> Index | None:
    """Return the result as an index expression if Python's and NumPy's integers agree on it."""
    if name in RING:
        exact: Index = getattr(operator, name)(left, right)
        return exact if is_small(exact) and fits(exact) else None
    if name not in ("floordiv", "mod") or not proves(right, 1):
        return None
    # A remainder is a polynomial, whose terms must not overflow.
    if name == "mod" and max(map(abs, interval(left))) > _LARGEST_SYMBOLIC_DIVIDEND:
        return None
    exact = getattr(operator, name)(left, right)
    return exact if is_small(exact) else None


def _opaque(name: str, left: Index, right: Index, low: Index, high: Index) -> Index:
    """Emit an op and return its result as a new symbol, with any informative bounds."""
    value = apply(name, integer(left), integer(right))
    lower = None if isinstance(low, int) and low <= SMALLEST else low
    upper = None if isinstance(high, int) and high >= LARGEST else high
    return value if lower is None and upper is None else bounded(value, lower, upper)


def _require_no_overflow(name: str, left: Index, right: Index) -> None:
    overflows = apply(f"{name}_overflows", integer(left), integer(right))
    require(negated(overflows), OverflowError, OVERFLOW)


def arithmetic(name: str, left: Index, right: Index) -> Index:
    """Stage `operator.<name>(left, right)` with overflow checks. Powers are of exponents >= 0."""
    if any(isinstance(side, int) and not fits(side) for side in (left, right)):
        return _with_huge_constant(name, left, right)
    if name in RING:
        return _ring(name, left, right)
    if name in ("floordiv", "mod"):
        return _division(name, left, right)
    if name == "pow":
        return _power(left, right)
    if name in ("lshift", "rshift"):
        return _shift(name, left, right)
    return _bitwise(f"bitwise_{name.rstrip('_')}", left, right)


def _with_huge_constant(name: str, left: Index, right: Index) -> Index:
    if name == "and_" and isinstance(left, int):
        left, right = right, left
    if isinstance(right, int) and right > 0 and name in ("and_", "mod"):
        # For a non-negative value, a mask or a modulus this wide acts on the low bits alone.
        require_at_least(left, 0, OverflowError, OVERFLOW)
        return left if name == "mod" else arithmetic(name, left, right & LARGEST)
    raise OverflowError(OVERFLOW)


def _ring(name: str, left: Index, right: Index) -> Index:
    """Stage `+`, `-` or `*`, with a check for overflow unless the bounds rule it out."""
    function = getattr(operator, name)
    exact: Index = function(left, right)
    corners = [function(x, y) for x in clamped_interval(left) for y in clamped_interval(right)]
    low, high = min(corners), max(corners)
    if not (SMALLEST <= low and high <= LARGEST) and not fits(exact):
        _require_no_overflow(RING[name], left, right)
    return exact if is_small(exact) else _opaque(RING[name], left, right, low, high)


def _division(name: str, left: Index, right: Index) -> Index:
    """Stage `//` or `%`, with Python's `ZeroDivisionError`."""
    message = message_of(getattr(operator, name), 1, 0)
    require(negated(is_equal(right, 0)), ZeroDivisionError, message)
    if proves(right, 0) and not proves(right, 1):
        right = bounded(right, 1, right)
    if (exact := without_overflow(name, left, right)) is not None:
        return exact
    positive = proves(right, 1)
    if name == "mod":
        low, high = (0, right - 1) if positive else (SMALLEST, LARGEST)
        return _opaque("remainder", left, right, low, high)
    overflows = all_of(is_equal(right, -1), not positive and is_equal(left, SMALLEST))
    require(negated(overflows), OverflowError, OVERFLOW)
    low, high = interval(left) if positive else (SMALLEST, LARGEST)
    return _opaque("floor_divide", left, right, min(low, 0), max(high, 0))


def _power(base: Index, exponent: Index) -> Index:
    """Stage `**` with an exponent that is not negative, and a check for overflow."""
    if isinstance(exponent, int) and exponent <= 3:
        result: Index = 1
        for _ in range(exponent):
            result = _ring("mul", result, base)
        return result
    refuse_unless(
        is_at_least(exponent, 0),
        "an int to a negative power is a float, and this power was compiled as an int",
        "make the base a float",
    )
    reach = max(1, *map(abs, interval(base))) ** max(0, min(interval(exponent)[1], 64))
    if reach > LARGEST:
        _require_no_overflow("power", base, exponent)
    low = 1 if proves(base, 1) else 0 if proves(base, 0) else -reach
    return _opaque("power", base, exponent, low, reach)


def _shift(name: str, value: Index, count: Index) -> Index:
    require_at_least(count, 0, ValueError, "negative shift count")
    fewest, most = (max(0, min(end, 64)) for end in interval(count))
    function = getattr(operator, name)
    corners = [function(end, bits) for end in interval(value) for bits in (fewest, most)]
    low, high = min(corners), max(corners)
    if name == "lshift" and not (SMALLEST <= low and high <= LARGEST):
        _require_no_overflow("left_shift", value, count)
    return _opaque("left_shift" if name == "lshift" else "right_shift", value, count, low, high)


def _bitwise(name: str, left: Index, right: Index) -> Index:
    natural = [side for side in (left, right) if proves(side, 0)]
    if name == "bitwise_and" and natural:
        return _opaque(name, left, right, 0, min(natural, key=lambda side: interval(side)[1]))
    if len(natural) == 2:
        bits = max(interval(side)[1].bit_length() for side in natural)
        return _opaque(name, left, right, 0, 2**bits - 1)
    return _opaque(name, left, right, SMALLEST, LARGEST)
