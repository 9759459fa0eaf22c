"""Evaluating polynomials."""

from __future__ import annotations

from typing import Any

import numpy as np

from tostatic.runtime.functions.control_flow import repeated
from tostatic.runtime.functions.registry import NoLowering, implements
from tostatic.runtime.staging.values import from_index

from .objects import RebuiltObject
from .operands import gathered, make, operand

_HIGHEST_UNROLLED_DEGREE = 32


@implements(np.polyval)
def polyval(p: Any, x: Any) -> Any:
    coefficients, points = operand(p), operand(x)
    if not coefficients.ndim:
        raise NoLowering
    count, value = coefficients.sizes[0], make(np.zeros_like, points)
    if isinstance(count, int) and count <= _HIGHEST_UNROLLED_DEGREE + 1:
        for coefficient in coefficients:
            value = value * points + coefficient
        return value
    dtype = np.result_type(points.dtype, coefficients.dtype)
    if coefficients.ndim > 1 or dtype != points.dtype or points.ndim > 1:
        raise NoLowering  # with no coefficients, the result would be of another type
    value, _ = repeated(
        lambda value, k: k < from_index(count),
        lambda value, k: (value * points + gathered(coefficients, k), k + 1),
        value,
        0,
    )
    return value if value.ndim else value[()]


class _Polynomial(RebuiltObject):
    """Proxy for an `np.poly1d` of given coefficients, made and evaluated without a host op."""

    stands_for = np.poly1d

    def __call__(self, /, val: Any) -> Any:
        if isinstance(val, RebuiltObject):
            return super().__call__(val)
        (coefficients,), _ = self._arguments()
        return make(np.polyval, coefficients, val)


@implements(np.poly1d)
def poly1d(c_or_r: Any) -> Any:
    coefficients = operand(c_or_r)
    if coefficients.ndim != 1:
        raise NoLowering
    return _Polynomial(np.poly1d(np.ones(2, coefficients.dtype)), np.poly1d, (coefficients,), {})
