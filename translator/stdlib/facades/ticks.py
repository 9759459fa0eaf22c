"""NumPy's arithmetic on dates and durations, written on their ticks: int64 counts of a unit."""

from __future__ import annotations

import operator
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np

from tostatic.kernels.ir import DType
from tostatic.runtime import functions
from tostatic.runtime.staging.values import Array, Staged

NAT = np.int64(np.iinfo(np.int64).min)

_DAY = Fraction(86_400)
_YEAR = _DAY * 146_097 / 400
_SECONDS = {"Y": _YEAR, "M": _YEAR / 12, "W": 7 * _DAY, "D": _DAY, "h": Fraction(3600)}
_SECONDS |= {"m": Fraction(60)} | {
    unit: Fraction(1, 1000**power) for power, unit in enumerate("s ms us ns ps fs as".split())
}
_DAYS_FROM_YEAR_ZERO = 719_468
"""The days from 1 March of the year 0 to the epoch. From March on, a leap day ends its year."""


def staged(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Stage a NumPy function on numeric arguments."""
    return functions.call(function, args, kwargs)


def where(condition: Any, chosen: Any, other: Any) -> Any:
    """Like `np.where`, but scalars give a scalar, and a constant condition stages nothing."""
    if not isinstance(condition, Staged) and not condition:
        return other
    result = staged(np.where, condition, chosen, other)
    return result[()] if isinstance(result, Array) and not result.ndim else result


def sort_key(ticks: Any) -> Any:
    """Ints that sort as the times do. NaT, the least int64, wraps around and so comes last."""
    return staged(np.subtract, ticks, 1)


def from_sort_key(key: Any) -> Any:
    return staged(np.add, key, 1)


def from_floats(numbers: Any) -> Any:
    """Truncate floats to ticks. A NaN or an infinity becomes NaT."""
    is_finite = staged(np.isfinite, numbers)
    return where(~is_finite, NAT, where(~is_finite, 0.0, numbers).astype(np.int64))


def rescaled(ticks: Any, source: DType, target: DType) -> Any:
    """The ticks of the same times in another unit, rounded down."""
    (old, old_count), (new, new_count) = np.datetime_data(source), np.datetime_data(target)
    if old == "generic" or (old, old_count) == (new, new_count):
        return ticks
    old_length, new_length = _SECONDS[old] * old_count, _SECONDS[new] * new_count
    if source.kind == "m" or (old in "YM") == (new in "YM"):
        result = _scaled(ticks, old_length / new_length)
    elif old in "YM":
        days = _first_day(_scaled(ticks, old_length / _SECONDS["M"]))
        result = _scaled(days, _DAY / new_length)
    else:
        months = _month(_scaled(ticks, old_length / _DAY))
        result = _scaled(months, _SECONDS["M"] / new_length)
    return where(ticks == NAT, NAT, result)


def _scaled(ticks: Any, ratio: Fraction) -> Any:
    if ratio.numerator != 1:
        ticks = staged(np.multiply, ticks, ratio.numerator)
    return ticks if ratio.denominator == 1 else ticks // ratio.denominator


def _first_day(months: Any) -> Any:
    """The first day of a month of the Gregorian calendar. Both count from the epoch."""
    since_march = months + (1970 * 12 - 2)
    year, month = since_march // 12, since_march % 12
    days = 365 * year + year // 4 - year // 100 + year // 400
    return days + (153 * month + 2) // 5 - _DAYS_FROM_YEAR_ZERO


def _month(days: Any) -> Any:
    """The month in which a day lies. Both count from the epoch."""
    quarters = 4 * (days + _DAYS_FROM_YEAR_ZERO) + 3
    century, within = quarters // 146_097, quarters % 146_097 // 4 * 4 + 3
    year, day = 100 * century + within // 1461, within % 1461 // 4
    return 12 * year + (5 * day + 2) // 153 - (1970 * 12 - 2)


def _either_nat(a: Any, b: Any) -> Any:
    return (a == NAT) | (b == NAT)


def _propagating(ufunc: np.ufunc) -> Callable[[Any, Any], Any]:
    return lambda a, b: where(_either_nat(a, b), NAT, staged(ufunc, a, b))


def _ordering(ufunc: np.ufunc) -> Callable[[Any, Any], Any]:
    return lambda a, b: staged(ufunc, a, b) & ~_either_nat(a, b)


def _floor_divide(a: Any, b: Any) -> Any:
    return where(_either_nat(a, b), np.int64(0), staged(np.floor_divide, a, b))


def _remainder(a: Any, b: Any) -> Any:
    return where(_either_nat(a, b) | (b == 0), NAT, staged(np.remainder, a, b))


def _truncated(a: Any, b: Any) -> Any:
    """A duration over an integer, which NumPy rounds towards zero for `//` too."""
    quotient = staged(np.floor_divide, staged(np.subtract, a, staged(np.fmod, a, b)), b)
    return where((a == NAT) | (b == 0), NAT, quotient)


def _with_float(ufunc: np.ufunc) -> Callable[[Any, Any], Any]:
    return lambda a, b: where(a == NAT, NAT, from_floats(staged(ufunc, a, b)))


def _swapped(loop: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda a, b: loop(b, a)


def _times_integer(a: Any, b: Any) -> Any:
    return where(a == NAT, NAT, staged(np.multiply, a, b))


LOOPS: dict[tuple[np.ufunc, str], Callable[..., Any]] = {
    **{(f, "tt"): _propagating(f) for f in (np.add, np.subtract, np.maximum)},
    **{(f, "tt"): _ordering(f) for f in (np.less, np.less_equal, np.greater, np.greater_equal)},
    (np.equal, "tt"): lambda a, b: (a == b) & (b != NAT),
    (np.not_equal, "tt"): lambda a, b: (a != b) | (b == NAT),
    (np.minimum, "tt"): lambda a, b: staged(np.minimum, a, b),
    (np.fmax, "tt"): lambda a, b: staged(np.maximum, a, b),
    (np.fmin, "tt"): lambda a, b: from_sort_key(staged(np.minimum, sort_key(a), sort_key(b))),
    (np.multiply, "ti"): _times_integer,
    (np.multiply, "it"): _swapped(_times_integer),
    (np.multiply, "tf"): _with_float(np.multiply),
    (np.multiply, "ft"): _swapped(_with_float(np.multiply)),
    **{(f, "ti"): _truncated for f in (np.divide, np.floor_divide)},
    **{(f, "tf"): _with_float(np.divide) for f in (np.divide, np.floor_divide)},
    (np.divide, "tt"): lambda a, b: where(_either_nat(a, b), np.nan, staged(np.divide, a, b)),
    (np.floor_divide, "tt"): _floor_divide,
    (np.remainder, "tt"): _remainder,
    (np.divmod, "tt"): lambda a, b: (_floor_divide(a, b), _remainder(a, b)),
    # The negative of the least int64 wraps around to itself, so NaT stays NaT.
    (np.negative, "t"): operator.neg,
    (np.absolute, "t"): operator.abs,
    (np.positive, "t"): operator.pos,
    (np.isnat, "t"): lambda a: a == NAT,
    (np.isnan, "t"): lambda a: a == NAT,
    (np.isfinite, "t"): lambda a: a != NAT,
}
"""The loops of each ufunc, by the kinds of their operands: (t)icks, (i)nt64 or (f)loat64."""
