"""`round(x, digits)`, `pow(a, b, m)` and `a * b % m`, for which Python uses more than 64 bits."""

from __future__ import annotations

from typing import Any

import numpy as np

from tostatic.kernels.index import Index
from tostatic.runtime.ir.program import FLOAT64, INT64
from tostatic.runtime.staging.values import Scalar, from_index

from .bounds import SMALLEST, fits
from .checks import is_at_least, is_equal, negated, refuse_unless, require
from .control_flow import repeated
from .conversion import as_array
from .integers import OVERFLOW

MOST_EXACT_DIGITS = 22
"""Largest exponent for which a power of ten is exactly a float."""


def _halves(x: Any) -> tuple[Any, Any]:
    """Split `x` into two floats of 26 bits, whose products are exact (Veltkamp splitting)."""
    scaled = x * (2.0**27 + 1)
    high = scaled - (scaled - x)
    return high, x - high


def rounded(number: Scalar, digits: int) -> Scalar:
    """Stage Python's `round(number, digits)`.

    Python rounds the exact product with the scale, so the product's rounding error breaks ties.
    """
    x: Any = as_array(number)
    scale = float(10**digits)
    product = x * scale
    (high, low), (scale_high, scale_low) = _halves(x), _halves(scale)
    lost = high * scale_high - product + high * scale_low + low * scale_high + low * scale_low
    whole = np.rint(product)
    seems_tied = (abs(product - whole) == 0.5) & (lost != 0)
    whole = np.where(seems_tied, np.floor(product) + (lost > 0), whole)
    result: Any = np.where(abs(product) < 2.0**53, np.copysign(whole, x) / scale, x)
    return Scalar(result.read(), weak=True)


def _short_product(a: Any, b: Any, modulus: Any) -> Any:
    """Compute `a * b % modulus` for `b` up to 2**32.

    Floats then find the quotient closely enough, and the wrapped remainder is exact.
    """
    quotient = np.rint(a.astype(FLOAT64) * b / modulus).astype(INT64)
    return _lifted(a * b - quotient * modulus, modulus)


def _lifted(residue: Any, modulus: Any) -> Any:
    return np.where(residue < 0, residue + modulus, residue)


class Residues:
    """Arithmetic modulo the magnitude of an int that is neither 0 nor -2**63.

    A residue is a 0-d int64 array, from 0 up to that magnitude. No method stages a check.
    """

    def __init__(self, modulus: Index) -> None:
        self._signed: Any = as_array(from_index(modulus))
        self._size = abs(self._signed)
        self._is_narrow = is_at_least(2**32, modulus) is True and is_at_least(modulus, 0) is True

    def of(self, number: Index) -> Any:
        """The residue of an index, or of a constant of any length."""
        if isinstance(number, int) and not fits(number):
            high, low = divmod(number, 2**62)
            return self.add(self.multiply(self.of(high), self.of(2**62)), self.of(low))
        return from_index(number) % self._size

    def add(self, a: Any, b: Any) -> Any:
        return _lifted(a - self._size + b, self._size)

    def subtract(self, a: Any, b: Any) -> Any:
        return _lifted(a - b, self._size)

    def multiply(self, a: Any, b: Any) -> Any:
        size = self._size
        if self._is_narrow:
            return _short_product(a, b, size)
        high = _short_product(_short_product(a, b >> 32, size), 2**32, size)
        return self.add(high, _short_product(a, b & 2**32 - 1, size))

    def power(self, base: Any, exponent: Index) -> Any:
        """A residue to a power that is not negative, by repeated squaring."""

        def step(result: Any, square: Any, bits: Any) -> tuple[Any, ...]:
            extended = np.where(bits & 1, self.multiply(result, square), result)
            return extended, self.multiply(square, square), bits >> 1

        start = self.of(1), base, from_index(exponent)
        return repeated(lambda result, square, bits: bits > 0, step, *start)[0]

    def left_shift(self, a: Any, count: Index) -> Any:
        return self.multiply(a, self.power(self.of(2), count))

    def remainder(self, residue: Any) -> Any:
        """Python's remainder, which has the sign of the modulus."""
        return np.where((self._signed < 0) & (residue != 0), residue - self._size, residue)


def modular_power(base: Index, exponent: Index, modulus: Index) -> Scalar:
    """Stage `pow(base, exponent, modulus)` on Python ints."""
    require(negated(is_equal(modulus, 0)), ValueError, "pow() 3rd argument cannot be 0")
    require(negated(is_equal(modulus, SMALLEST)), OverflowError, OVERFLOW)
    refuse_unless(
        is_at_least(exponent, 0),
        "the exponent of this `pow` is computed at run time, and turned out negative",
        "invert first, as in `pow(pow(a, -1, m), -e, m)`",
    )
    residues = Residues(modulus)
    result = residues.power(residues.of(base), exponent)
    return Scalar(residues.remainder(result).read(), weak=True)
