"""Activation functions."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tostatic.runtime.tensor import special

from .precision import narrowed, widened


def relu(x: Any, name: str | None = None) -> Any:
    """`maximum(x, 0)`, with the slope 0 at 0."""
    # The slope of `maximum` at a tie would be a half.
    return np.where(x <= 0, 0, x)


def _clipped(x: Any, low: float, high: float) -> Any:
    """`clip(x, low, high)`, with the slope 0 at both ends."""
    return np.where(x <= low, low, np.where(x >= high, high, x))


def relu6(x: Any, name: str | None = None) -> Any:
    """`relu`, capped at 6."""
    return _clipped(x, 0, 6)


def leaky_relu(x: Any, negative_slope: float = 0.01, name: str | None = None) -> Any:
    """`x` where it is positive, and `negative_slope * x` elsewhere."""
    return np.where(x > 0, x, negative_slope * x)


def sigmoid(x: Any, name: str | None = None) -> Any:
    """`1 / (1 + exp(-x))`."""
    return special.expit(x)


def hardsigmoid(
    x: Any, slope: float = 0.1666667, offset: float = 0.5, name: str | None = None
) -> Any:
    """`slope * x + offset`, clipped to lie between 0 and 1."""
    return _clipped(slope * x + offset, 0, 1)


def swish(x: Any, name: str | None = None) -> Any:
    """`x * sigmoid(x)`."""
    return x * sigmoid(x)


def silu(x: Any, name: str | None = None) -> Any:
    """Another name for `swish`."""
    return swish(x)


def hardswish(x: Any, name: str | None = None) -> Any:
    """`x * relu6(x + 3) / 6`."""
    return x * (relu6(x + 3) * (1 / 6))


def tanh(x: Any, name: str | None = None) -> Any:
    """`numpy.tanh`."""
    return np.tanh(x)


def gelu(x: Any, approximate: bool = False, name: str | None = None) -> Any:
    """`x` times the normal distribution function, or with `approximate` its `tanh` estimate."""
    if approximate:
        wide = widened(x)
        inner = math.sqrt(2 / math.pi) * (wide + 0.044715 * wide * wide * wide)
        return narrowed(0.5 * wide * (1 + np.tanh(inner)), x)
    return 0.5 * x * (1 + special.erf(x * math.sqrt(0.5)))


def _shifted(x: Any, axis: int) -> Any:
    """Subtract the maximum for stability. The shift cancels, so it needs no gradient."""
    return x - special.without_gradient(x).max(axis, keepdims=True)


def softmax(x: Any, axis: int = -1, dtype: Any = None, name: str | None = None) -> Any:
    """`exp(x)`, scaled to sum to 1 along an axis. With a `dtype`, `x` is cast to that first."""
    x = x if dtype is None else x.astype(dtype)
    weights = np.exp(_shifted(widened(x), axis))
    return narrowed(weights / weights.sum(axis, keepdims=True), x)


def log_softmax(x: Any, axis: int = -1, dtype: Any = None, name: str | None = None) -> Any:
    """`log(softmax(x))`, computed without overflow."""
    x = x if dtype is None else x.astype(dtype)
    shifted = _shifted(widened(x), axis)
    return narrowed(shifted - np.log(np.exp(shifted).sum(axis, keepdims=True)), x)


_BY_NAME: dict[str, Callable[[Any], Any]] = {
    function.__name__: function
    for function in (
        *(gelu, hardsigmoid, hardswish, leaky_relu, log_softmax, relu),
        *(relu6, sigmoid, silu, softmax, swish, tanh),
    )
}


def activation_named(name: str) -> Callable[[Any], Any]:
    """The activation function that a Layer's argument names, such as "relu"."""
    if name not in _BY_NAME:
        raise ValueError(f"{name!r} is none of the activations {', '.join(_BY_NAME)}")
    return _BY_NAME[name]
