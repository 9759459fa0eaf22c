"""Elementwise functions that are not ufuncs, and comparisons of whole arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from tostatic.kernels.index import minimum
from tostatic.runtime.functions import conversion
from tostatic.runtime.functions.registry import NoLowering, implements
from tostatic.runtime.ops import elementwise
from tostatic.runtime.staging.context import current_context
from tostatic.runtime.staging.values import Array, Scalar

from .operands import flag, is_python_number, make, operand, part, weak_operand


def _python_bool(truth: Any) -> Scalar:
    return Scalar(operand(truth).read(), weak=True)


@implements(np.isclose)
def isclose(a: Any, b: Any, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: Any = False) -> Any:
    x, y, relative, absolute = map(weak_operand, (a, b, rtol, atol))
    y = y * 1.0 if is_python_number(y) else operand(y, np.result_type(y.dtype, 1.0))
    is_within = make(np.less_equal, abs(x - y), absolute + relative * abs(y))
    close = is_within & make(np.isfinite, y) | make(np.equal, x, y)
    if flag(equal_nan, "`equal_nan`"):
        close = close | make(np.isnan, x) & make(np.isnan, y)
    return close


@implements(np.allclose)
def allclose(a: Any, b: Any, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: Any = False) -> Any:
    return _python_bool(np.all(isclose(a, b, rtol, atol, equal_nan)))


@implements(np.array_equal)
def array_equal(a1: Any, a2: Any, equal_nan: Any = False) -> Any:
    try:
        left, right = operand(a1), operand(a2)
    except ValueError:  # to NumPy, a ragged list equals nothing
        return False
    if left.ndim != right.ndim:
        return False
    same_shape = operand(True)
    for axis, (first, second) in enumerate(zip(left.shape, right.shape, strict=True)):
        if left.sizes[axis] != right.sizes[axis]:
            if isinstance(first, int) and isinstance(second, int):
                return False
            same_shape = same_shape & (first == second)
            left, right = _common_part(left, right, axis)
    same = left == right
    if flag(equal_nan, "`equal_nan`"):
        same = same | np.isnan(left) & np.isnan(right)
    return _python_bool(same_shape & np.all(same))


def _common_part(left: Array, right: Array, axis: int) -> tuple[Any, Any]:
    size = minimum(left.sizes[axis], right.sizes[axis])
    return part(left, axis, 0, size), part(right, axis, 0, size)


def _finite(values: Any, nan: Any, posinf: Any, neginf: Any) -> Any:
    """Return a copy of a real array with its NaNs and infinities replaced, for `nan_to_num`."""
    limits = np.finfo(values.dtype)
    replacements = (
        (np.isnan(values), nan),
        (values == np.inf, limits.max if posinf is None else posinf),
        (values == -np.inf, limits.min if neginf is None else neginf),
    )
    cleaned = values.copy(order="K")
    for is_bad, replacement in replacements:
        cleaned = np.where(is_bad, operand(replacement, values.dtype), cleaned)
    return cleaned


@implements(np.nan_to_num)
def nan_to_num(
    x: Any, copy: Any = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    array = operand(x)
    if conversion.constant(copy, "`copy`"):
        array = array.copy(order="K")
    if array.dtype.kind == "f" and array.storage.external is not None:
        np.copyto(array, _finite(array, nan, posinf, neginf), where=~np.isfinite(array))
    elif array.dtype.kind == "f":
        array[...] = _finite(array, nan, posinf, neginf)
    elif array.dtype.kind == "c":
        parts = [
            operand(_finite(each, nan, posinf, neginf)).read() for each in (array.real, array.imag)
        ]
        array.write(current_context().emit(elementwise.make_complex, *parts))
    return array if array.ndim else array[()]


@implements(np.angle)
def angle(z: Any, deg: Any = False) -> Any:
    array = operand(z)
    radians = (
        np.arctan2(array.imag, array.real) if array.dtype.kind == "c" else np.arctan2(0, array)
    )
    return radians * (180 / np.pi) if flag(deg, "`deg`") else radians


@implements(np.sinc)
def sinc(x: Any) -> Any:
    scaled = np.pi * operand(x)
    with np.errstate(all="ignore"):
        at_zero = np.sinc(np.zeros((), scaled.dtype))  # older releases give NaN in float16
    value = np.where(scaled != 0, np.sin(scaled) / scaled, at_zero)
    return value if value.ndim else value[()]


def _is_infinite(x: Any, sign: float, out: Any) -> Any:
    array = operand(x)
    if array.dtype.kind == "c":
        raise NoLowering
    return np.equal(array, sign * np.inf, out=out)


@implements(np.isposinf)
def isposinf(x: Any, out: Any = None) -> Any:
    return _is_infinite(x, 1.0, out)


@implements(np.isneginf)
def isneginf(x: Any, out: Any = None) -> Any:
    return _is_infinite(x, -1.0, out)


@implements(np.iscomplex)
def iscomplex(x: Any) -> Any:
    array = operand(x)
    return array.imag != 0 if array.dtype.kind == "c" else make(np.zeros, array.shape, bool)[()]


@implements(np.isreal)
def isreal(x: Any) -> Any:
    truth = operand(x).imag == 0
    return _python_bool(truth) if is_python_number(x) else truth


@implements(np.fix)
def fix(x: Any, out: Any = None) -> Any:
    return np.trunc(operand(x), out=out)
