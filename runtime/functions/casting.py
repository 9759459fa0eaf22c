"""Scalars as operands: promotion under NEP 50, and the conversions that NumPy checks."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np

from tostatic.kernels.ir import DType
from tostatic.kernels.scalar import DTYPES
from tostatic.runtime.ir.program import FLOAT64, INT64, Variable
from tostatic.runtime.staging.values import Scalar, Staged, snapshot

from .bounds import any_element, limits, proves
from .checks import Condition, all_of, is_at_least, require
from .registry import NoLowering
from .variables import apply, cast, index_of, literal

Operand: TypeAlias = Staged | int | float | complex
"""A ufunc operand.

Python numbers stay plain until their dtype is known, except for bools, which are not weak.
"""


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Silence warnings and floating-point errors, for running NumPy while tracing."""
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        yield


def supported_dtype(dtype: Any) -> DType:
    """Return `np.dtype(dtype)`, or raise `NoLowering` if generated code cannot hold it."""
    found: DType = np.dtype(dtype)
    if found not in DTYPES:
        raise NoLowering(
            f"arrays of dtype {found} cannot be compiled",
            "use bool, integer, float16/32/64 or complex64/128 data in native byte order",
        )
    return np.dtype(found.name)  # `longlong` equals `int64`, but has scalars of another type


def scalar(variable: Variable, weak: bool = False) -> Scalar:
    """Wrap the current value of a 0-d Variable as a staged scalar; a Python number if `weak`."""
    variable = snapshot(variable)
    return Scalar(index_of(variable) if variable.dtype == INT64 else variable, weak)


def is_weak(value: Any) -> bool:
    """Whether `value` is a Python number, staged or not: a weak scalar in NEP 50's terms."""
    if isinstance(value, Scalar):
        return value.weak
    return isinstance(value, int | float | complex) and not isinstance(value, np.generic)


def promotion_type(operand: Operand) -> Any:
    """Return the dtype or Python type that stands for `operand` in `ufunc.resolve_dtypes`."""
    if not isinstance(operand, Staged):
        return type(operand)
    return operand.python_type if is_weak(operand) and operand.dtype.kind != "b" else operand.dtype


def result_type(*operands: Operand) -> DType:
    """Return `np.result_type` of the operands, in which staged Python numbers are weak too."""
    kinds = map(promotion_type, operands)
    return np.result_type(*(kind() if isinstance(kind, type) else kind for kind in kinds))


def converted(operand: Operand, dtype: DType) -> Variable:
    """Convert an operand to the dtype of a ufunc loop, checking that a Python number fits."""
    if not isinstance(operand, Staged):
        return literal(operand, dtype)
    if isinstance(operand, Scalar) and operand.weak:
        return stored(operand, dtype)
    return cast(operand.read(), dtype)


def stored(value: Scalar, dtype: DType) -> Variable:
    """Convert a scalar to `dtype` as `array[i] = value` does.

    Integer targets go through a checked `int()`, unless the value is NumPy's and the target is
    unsigned.
    """
    variable = value.read()
    source = variable.dtype
    if source == dtype or not (value.weak or dtype.kind == "i"):
        return cast(variable, dtype)
    if source.kind == "c" and dtype.kind in "iuf" and value.weak:
        dtype.type(1j)  # raises NumPy's TypeError
    if dtype.kind in "iu":
        require_integer(variable, dtype)
    elif source == INT64 and dtype.kind != "b":
        variable = cast(variable, FLOAT64)
    return cast(variable, dtype)


def require_integer(variable: Variable, dtype: DType) -> None:
    """Check that `int()` of a scalar exists and lies within `dtype`."""
    low, high = limits(dtype)
    inside: Condition
    if variable.dtype.kind in "fc":
        real = cast(variable, FLOAT64)
        require(apply("equal", real, real), ValueError, "cannot convert float NaN to integer")
        whole = apply("trunc", real)
        inside = all_of(
            apply("greater_equal", whole, literal(low, FLOAT64)),
            apply("less", whole, literal(high + 1, FLOAT64)),
        )
    elif variable.dtype == np.uint64:
        inside = apply("less_equal", variable, literal(high, variable.dtype))
    else:
        element, index = any_element(variable), index_of(variable)
        inside = all_of(
            proves(element, low) or is_at_least(index, low),
            proves(high, element) or is_at_least(high, index),
        )
    template = "Python integer {} out of bounds for {}"
    require(inside, OverflowError, template, Scalar(variable), dtype)
