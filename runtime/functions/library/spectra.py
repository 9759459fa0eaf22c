"""Companions of the Fourier transform: sample frequencies, windows and phase unwrapping."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tostatic.runtime.base.numpy_release import numpy_is_before
from tostatic.runtime.functions import conversion, layout
from tostatic.runtime.functions.registry import NoLowering, implements
from tostatic.runtime.staging.values import Array

from .operands import in_order, make, operand


def _is_whole(number: Any) -> bool:
    is_number = not isinstance(number, Array) and operand(number).ndim == 0
    return is_number and operand(number).dtype == np.int64


def _spacing(n: Any, d: Any) -> Any:
    if not _is_whole(n):
        raise NoLowering
    return 1.0 / (n * d)


@implements(np.fft.fftfreq)
def fftfreq(n: Any, d: Any = 1.0) -> Any:
    spacing = _spacing(n, d)
    conversion.to_shape(n)
    steps = make(np.arange, n)
    return np.where(steps > (n - 1) // 2, steps - n, steps) * spacing


@implements(np.fft.rfftfreq)
def rfftfreq(n: Any, d: Any = 1.0) -> Any:
    spacing = _spacing(n, d)
    return make(np.arange, n // 2 + 1) * spacing


def _define_window(function: Any, profile: Callable[[Any, Any], Any]) -> None:
    @implements(function)
    def window(M: Any) -> Any:
        if not _is_whole(M):
            raise NoLowering
        return np.where(operand(M) == 1, 1.0, profile(2 * make(np.arange, M) + (1 - M), M - 1))


def _cosine(turns: float, n: Any, last: Any) -> Any:
    return np.cos(turns * math.tau * n / last)


_define_window(np.bartlett, lambda n, last: 1 - abs(n) / last)
_define_window(np.hanning, lambda n, last: 0.5 + 0.5 * _cosine(0.5, n, last))
_define_window(np.hamming, lambda n, last: 0.54 + 0.46 * _cosine(0.5, n, last))
_define_window(
    np.blackman, lambda n, last: 0.42 + 0.5 * _cosine(0.5, n, last) + 0.08 * _cosine(1, n, last)
)


@implements(np.unwrap)
def unwrap(p: Any, discont: Any = None, axis: Any = -1, *, period: Any = math.tau) -> Any:
    phases = operand(p)
    if phases.dtype.kind != "f" or make(np.result_type, phases, period) != phases.dtype:
        raise NoLowering
    steps, half = np.diff(phases, axis=axis), period / 2
    wrapped = (steps + half) % period - half
    wrapped = np.where((wrapped == -half) & (steps > 0), half, wrapped)
    jumps = np.where(abs(steps) < (half if discont is None else discont), 0, wrapped - steps)
    unwrapped: Any = np.copy(phases)
    axis = conversion.to_axis(axis, phases.ndim)
    unwrapped[(*(slice(None),) * axis, slice(1, None))] += np.cumsum(jumps, axis)
    if numpy_is_before(2, 6):
        return unwrapped
    # NumPy has made it a generalised ufunc, whose result is contiguous along the axis.
    return in_order(unwrapped, [*(x for x in layout.memory_order(unwrapped) if x != axis), axis])
