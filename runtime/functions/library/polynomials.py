"""Evaluating polynomials."""

from __future__ import annotations

from typing import Any, NoReturn

import numpy as np

from tostatic.runtime.errors import TranslationError
from tostatic.runtime.functions.registry import CallableStandIn, NoLowering, implements
from tostatic.runtime.staging.values import from_index

from .operands import gathered, make, operand
from .repetition import repeated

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


def _only_called(*_: Any) -> NoReturn:
    raise TranslationError(
        "a `np.poly1d` can only be called in compiled code",
        "keep the coefficients, and use `np.polyval` or `np.polyder`",
    )


@implements(np.poly1d)
class Polynomial(CallableStandIn):
    """Stands for an `np.poly1d`, which can only be called."""

    stands_for = np.poly1d

    def __init__(self, c_or_r: Any) -> None:
        self._coefficients = operand(c_or_r)
        if self._coefficients.ndim != 1:
            raise ValueError("Polynomial must be 1d only.")

    def __call__(self, val: Any) -> Any:
        return make(np.polyval, self._coefficients, val)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Polynomial):
            _only_called()
        return NotImplemented

    __hash__ = None  # type: ignore[assignment]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.poly1d, name):
            raise AttributeError(name)
        _only_called()


for _name in "add radd sub rsub mul rmul truediv pow neg len iter getitem array str".split():
    setattr(Polynomial, f"__{_name}__", _only_called)
