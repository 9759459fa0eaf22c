"""Initializers, which give a parameter its first values. `tostatic.seed` makes them repeat."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tostatic.runtime.staging.context import eagerly as _eagerly
from tostatic.runtime.tensor import randomness as _randomness
from tostatic.runtime.tensor.tensor import Tensor

__all__ = [
    "Assign",
    "Constant",
    "Initializer",
    "KaimingNormal",
    "KaimingUniform",
    "Normal",
    "Orthogonal",
    "TruncatedNormal",
    "Uniform",
    "XavierNormal",
    "XavierUniform",
    "calculate_gain",
]

_Shape = tuple[int, ...]


class Initializer:
    """Base of the initializers. Calling one on a Tensor overwrites the Tensor's values.

    A subclass defines `__call__(param, block)`. The built-in ones also take a shape and a dtype, as
    `static.create_parameter` gives them, and then return an array.
    """

    def __call__(self, param: Any, block: Any = None) -> Any:
        with _eagerly():
            if not isinstance(param, Tensor):
                return self._values(tuple(param), np.dtype(block or "float32"))
            param.set_value(self._values(param.shape, param.dtype))
        return None

    def _values(self, shape: _Shape, dtype: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} defines no `__call__`")


class Constant(Initializer):
    """Sets every element to `value`."""

    def __init__(self, value: float = 0.0) -> None:
        self._value = value

    def _values(self, shape: _Shape, dtype: Any) -> Any:
        return np.full(shape, self._value, dtype)


class Assign(Initializer):
    """Copies an array, a list or a Tensor of the parameter's shape."""

    def __init__(self, value: Any, name: str | None = None) -> None:
        self._value = value.numpy() if isinstance(value, Tensor) else np.array(value)

    def _values(self, shape: _Shape, dtype: Any) -> Any:
        return self._value.astype(dtype)


class Uniform(Initializer):
    """Draws from the uniform distribution between `low` and `high`."""

    def __init__(self, low: float = -1.0, high: float = 1.0, name: str | None = None) -> None:
        if not low <= high:
            raise ValueError(f"low={low} lies above high={high}")
        self._low, self._high = low, high

    def _values(self, shape: _Shape, dtype: Any) -> Any:
        return _randomness.uniform(shape, dtype) * float(self._high - self._low) + float(self._low)


class Normal(Initializer):
    """Draws from a normal distribution."""

    def __init__(self, mean: float = 0.0, std: float = 1.0, name: str | None = None) -> None:
        if not std >= 0:
            raise ValueError(f"std is at least 0, not {std}")
        self._mean, self._std = float(mean), float(std)

    def _values(self, shape: _Shape, dtype: Any) -> Any:
        return _randomness.normal(shape, dtype) * self._std + self._mean


class TruncatedNormal(Normal):
    """Draws from the part of a normal distribution that lies between the values `a` and `b`."""

    def __init__(
        self,
        mean: float = 0.0,
        std: float = 1.0,
        a: float = -2.0,
        b: float = 2.0,
        name: str | None = None,
    ) -> None:
        if not (a < b and std > 0):
            raise ValueError(f"this needs a < b and std > 0, but a={a}, b={b} and std={std}")
        super().__init__(mean, std)
        self._a, self._b = a, b

    def _values(self, shape: _Shape, dtype: Any) -> Any:
        from scipy.special import ndtr, ndtri

        # The distribution function is precise only below the mean, so an upper tail is mirrored.
        std = -self._std if self._a > self._mean else self._std
        first, last = ndtr((self._a - self._mean) / std), ndtr((self._b - self._mean) / std)
        standard = ndtri(first + _randomness.uniform(shape, "float64") * (last - first))
        return np.clip(self._mean + std * standard, self._a, self._b).astype(dtype)


def _fans(shape: _Shape) -> tuple[int, int]:
    """The fan-in and the fan-out of a Linear's matrix or of a convolution's filters."""
    if len(shape) <= 2:
        return (shape[0], shape[-1]) if shape else (1, 1)
    window = math.prod(shape[2:])
    return shape[1] * window, shape[0] * window


class XavierNormal(Initializer):
    """Draws normally, with the variance `2 * gain ** 2 / (fan_in + fan_out)`."""

    def __init__(
        self,
        fan_in: float | None = None,
        fan_out: float | None = None,
        gain: float = 1.0,
        name: str | None = None,
    ) -> None:
        self._fan_in, self._fan_out, self._gain = fan_in, fan_out, gain

    def _total_fan(self, shape: _Shape) -> float:
        fan_in, fan_out = _fans(shape)
        inputs = fan_in if self._fan_in is None else self._fan_in
        return (inputs + (fan_out if self._fan_out is None else self._fan_out)) or 1

    def _values(self, shape: _Shape, dtype: Any) -> Any:
        return Normal(0, self._gain * math.sqrt(2 / self._total_fan(shape)))._values(shape, dtype)


class XavierUniform(XavierNormal):
    """Draws uniformly, with the variance of `XavierNormal`."""

    def _values(self, shape: _Shape, dtype: Any) -> Any:
        bound = self._gain * math.sqrt(6 / self._total_fan(shape))
        return Uniform(-bound, bound)._values(shape, dtype)


class KaimingNormal(Initializer):
    """Draws normally, with the variance `calculate_gain(nonlinearity) ** 2 / fan_in`."""

    def __init__(
        self,
        fan_in: float | None = None,
        negative_slope: float = 0.0,
        nonlinearity: str = "relu",
        mode: str = "fan_in",
    ) -> None:
        if mode not in ("fan_in", "fan_out"):
            raise ValueError(f'mode is "fan_in" or "fan_out", not {mode!r}')
        if mode == "fan_out" and fan_in is not None:
            raise ValueError('`fan_in` cannot be given with mode="fan_out"')
        self._fan_in, self._mode = fan_in, mode
        self._gain = calculate_gain(nonlinearity, negative_slope)

    def _deviation(self, shape: _Shape) -> float:
        fan = _fans(shape)[self._mode == "fan_out"] if self._fan_in is None else self._fan_in
        return self._gain / math.sqrt(fan or 1)

    def _values(self, shape: _Shape, dtype: Any) -> Any:
        return Normal(0, self._deviation(shape))._values(shape, dtype)


class KaimingUniform(KaimingNormal):
    """Draws uniformly, with the variance of `KaimingNormal`."""

    def _values(self, shape: _Shape, dtype: Any) -> Any:
        bound = math.sqrt(3) * self._deviation(shape)
        return Uniform(-bound, bound)._values(shape, dtype)


class Orthogonal(Initializer):
    """Draws a matrix with orthonormal rows or columns, times `gain`. Later axes count as one."""

    def __init__(self, gain: float = 1.0, name: str | None = None) -> None:
        self._gain = gain

    def _values(self, shape: _Shape, dtype: Any) -> Any:
        if len(shape) < 2:
            raise ValueError(f"an orthogonal matrix needs at least 2 axes, not the shape {shape}")
        rows, columns = shape[0], math.prod(shape[1:])
        q, r = np.linalg.qr(_randomness.normal([max(rows, columns), min(rows, columns)], "float64"))
        # Without these signs, the matrices would not be uniformly distributed.
        q = q * np.sign(np.diag(r)) * self._gain
        return (q.T if rows < columns else q).reshape(shape).astype(dtype)


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The recommended scale of initial weights for an activation. `param` is leaky_relu's slope."""
    slope = 0.01 if param is None else param
    gains = {"tanh": 5 / 3, "relu": 2**0.5, "leaky_relu": (2 / (1 + slope**2)) ** 0.5, "selu": 0.75}
    if nonlinearity in gains:
        return float(gains[nonlinearity])
    if nonlinearity in ("linear", "sigmoid") or nonlinearity.startswith("conv"):
        return 1.0
    raise ValueError(f"no gain is known for the nonlinearity {nonlinearity!r}")
