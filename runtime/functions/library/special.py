"""The functions of `scipy.special` that machine learning code uses. They are registered by name."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

from tostatic.runtime.functions import conversion, layout, ufuncs
from tostatic.runtime.functions.registry import NoLowering, implements
from tostatic.runtime.ops import elementwise
from tostatic.runtime.ops.table import Primitive
from tostatic.runtime.staging.context import current_context
from tostatic.runtime.staging.values import Array

from .operands import inexact, miniature, operand, weak_operand, with_rank


def _applying(primitive: Primitive) -> Callable[[Any], Any]:
    def apply(x: Any) -> Any:
        order = layout.memory_order(x)
        return Array.new(
            current_context().emit(primitive, layout.transposed(x, order).read()), order
        )

    return apply


def normal_probability(x: Any) -> Any:
    return 0.5 * _applying(elementwise.erfc)(operand(x * -(0.5**0.5)))


def _logit(p: Any) -> Any:
    # Near one half the quotient is close to 1, and its logarithm would lose most of its digits.
    centred = 2 * (p - 0.5)
    is_central = (p >= 0.3) & (p <= 0.65)
    return np.where(is_central, np.log1p(centred) - np.log1p(-centred), np.log(p / (1 - p)))


def _log_expit(x: Any) -> Any:
    return np.where(x < 0, x, 0) - np.log1p(np.exp(-np.abs(x)))


def _xlogy(x: Any, y: Any) -> Any:
    return np.where((x == 0) & ~np.isnan(y), 0, x * np.log(y))


def _register_ufunc(name: str, compute: Callable[..., Any]) -> None:
    """Register one of SciPy's ufuncs. `compute` gets its operands in the result's dtype."""

    @implements(f"scipy.special.{name}")
    def lowering(*args: Any, out: Any = None) -> Any:
        # SciPy is loaded by now, since the user's code has called one of its functions.
        ufunc = getattr(importlib.import_module("scipy.special"), name)
        if len(args) != ufunc.nin:
            raise NoLowering
        inputs = [weak_operand(value) for value in args]
        dtype = ufunc(*map(miniature, inputs)).dtype
        if dtype not in (np.float32, np.float64):
            raise NoLowering
        value = operand(compute(*(operand(each, dtype) for each in inputs)))
        (target,) = out if isinstance(out, tuple) else (out,)
        if isinstance(target, Array):
            value = layout.broadcast_to(value, target.sizes)
        return ufuncs.deliver(value if value.ndim else value[()], target)


_register_ufunc("erf", _applying(elementwise.erf))
_register_ufunc("erfc", _applying(elementwise.erfc))
_register_ufunc("expit", _applying(elementwise.expit))
_register_ufunc("gammaln", _applying(elementwise.lgamma))
_register_ufunc("gamma", _applying(elementwise.gamma))
_register_ufunc("ndtr", normal_probability)
_register_ufunc("logit", _logit)
_register_ufunc("log_expit", _log_expit)
_register_ufunc("xlogy", _xlogy)


@implements("scipy.special.logsumexp")
def logsumexp(a: Any, axis: Any = None, b: Any = None, keepdims: Any = False) -> Any:
    x = with_rank(inexact(operand(a)), 1)
    if b is not None or x.dtype.kind == "c":
        raise NoLowering
    axes = tuple(range(x.ndim)) if axis is None else conversion.to_axes(axis, x.ndim)
    peak = np.max(x, axes, keepdims=True, initial=-np.inf)
    # The largest term is exactly 1. Adding it through log1p keeps the digits of the others.
    is_peak = x == peak
    others = np.sum(np.where(is_peak, 0, np.exp(x - peak)), axes, keepdims=True)
    ties = np.sum(is_peak, axes, x.dtype, keepdims=True)
    total = np.where(np.isfinite(peak), np.log1p(others + (ties - 1)) + peak, peak)
    if not conversion.constant(keepdims, "`keepdims`"):
        total = np.squeeze(total, axes)
    return total if total.ndim else total[()]


@implements("scipy.special.softmax")
def softmax(x: Any, axis: Any = None) -> Any:
    array = operand(x)
    weights = np.exp(array - np.max(array, axis, keepdims=True))
    return weights / np.sum(weights, axis, keepdims=True)


@implements("scipy.special.log_softmax")
def log_softmax(x: Any, axis: Any = None) -> Any:
    array = operand(x)
    peak = np.max(array, axis, keepdims=True)
    shifted = array - np.where(np.isfinite(peak), peak, 0)
    return shifted - np.log(np.sum(np.exp(shifted), axis, keepdims=True))
