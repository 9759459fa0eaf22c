"""The optimizers. All their state is in Tensors, which a compiled step updates in place."""

from __future__ import annotations

from typing import Any

import numpy as np

from tostatic.nn.clip import GradientClip
from tostatic.regularizer import _Regularizer

from .base import Decay, Optimizer, Parameters, State
from .lr import LRScheduler


class SGD(Optimizer):
    """Stochastic gradient descent.

    `velocity = momentum * velocity + gradient`, and each step is `-learning_rate * velocity`.
    With `use_nesterov`, it is `-learning_rate * (gradient + momentum * velocity)`.
    """

    _is_nesterov = False

    def __init__(
        self,
        learning_rate: float | LRScheduler = 0.001,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: GradientClip | None = None,
        *,
        momentum: float = 0.0,
        use_nesterov: bool = False,
    ) -> None:
        settings = {"momentum": momentum, "use_nesterov": use_nesterov}
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, **settings)

    def _apply_settings(self, weight_decay: Decay, grad_clip: Any, **own: Any) -> None:
        super()._apply_settings(weight_decay, grad_clip)
        momentum, self._is_nesterov = own["momentum"], bool(own["use_nesterov"])
        _require_fraction("momentum", momentum)
        self._momentum = float(momentum) if momentum else None
        self._is_plain_descent = self._momentum is None

    def _initial_state(self, values: Any) -> State:
        return () if self._momentum is None else (np.zeros_like(values),)

    def _update(self, values: Any, gradient: Any, state: State, rate: Any) -> tuple[Any, State]:
        gradient = self._regularized(values, gradient)
        if self._momentum is None:
            return values - rate * gradient, ()
        velocity = self._momentum * state[0] + gradient
        direction = gradient + self._momentum * velocity if self._is_nesterov else velocity
        return values - rate * direction, (velocity,)


class Momentum(SGD):
    """Stochastic gradient descent with momentum."""

    def __init__(
        self,
        learning_rate: float | LRScheduler = 0.001,
        momentum: float = 0.9,
        parameters: Parameters = None,
        use_nesterov: bool = False,
        weight_decay: Decay = None,
        grad_clip: GradientClip | None = None,
    ) -> None:
        super().__init__(
            learning_rate,
            parameters,
            weight_decay,
            grad_clip,
            momentum=momentum,
            use_nesterov=use_nesterov,
        )


class Adagrad(Optimizer):
    """Divides each step by `epsilon` plus the root of the sum of all squared gradients so far."""

    def __init__(
        self,
        learning_rate: float | LRScheduler,
        epsilon: float = 1e-6,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: GradientClip | None = None,
        name: str | None = None,
        initial_accumulator_value: float = 0.0,
    ) -> None:
        settings = {"epsilon": epsilon, "initial_accumulator_value": initial_accumulator_value}
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, **settings)

    def _apply_settings(self, weight_decay: Decay, grad_clip: Any, **own: Any) -> None:
        super()._apply_settings(weight_decay, grad_clip)
        for name, value in own.items():
            _require_number(name, value)
            if not value >= 0:
                raise ValueError(f"{name} is at least 0, not {value}")
        self._epsilon, self._start = float(own["epsilon"]), float(own["initial_accumulator_value"])

    def _initial_state(self, values: Any) -> State:
        return (np.zeros_like(values, np.promote_types(values.dtype, np.float32)),)

    def _update(self, values: Any, gradient: Any, state: State, rate: Any) -> tuple[Any, State]:
        gradient = self._regularized(values, gradient).astype(state[0].dtype, copy=False)
        # The sum leaves out its first value, since the state of a sparse row starts at zero.
        squares = state[0] + gradient * gradient
        change = rate * gradient / (np.sqrt(squares + self._start) + self._epsilon)
        return values - change.astype(values.dtype, copy=False), (squares,)


class Adam(Optimizer):
    """The Adam optimizer. It adds `weight_decay` to the gradient, unlike `AdamW`."""

    def __init__(
        self,
        learning_rate: float | LRScheduler = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: GradientClip | None = None,
    ) -> None:
        settings = {"beta1": beta1, "beta2": beta2, "epsilon": epsilon}
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, **settings)

    def _apply_settings(self, weight_decay: Decay, grad_clip: Any, **own: Any) -> None:
        super()._apply_settings(weight_decay, grad_clip)
        _require_fraction("beta1", own["beta1"])
        _require_fraction("beta2", own["beta2"])
        self._beta1, self._beta2 = float(own["beta1"]), float(own["beta2"])
        self._epsilon = float(own["epsilon"])

    def _initial_state(self, values: Any) -> State:
        steps = np.zeros_like(values, np.float64, shape=())
        # In float16, the squares and epsilon would round to zero.
        dtype = np.promote_types(values.dtype, np.float32)
        return np.zeros_like(values, dtype), np.zeros_like(values, dtype), steps

    def _update(self, values: Any, gradient: Any, state: State, rate: Any) -> tuple[Any, State]:
        beta1, beta2, dtype = self._beta1, self._beta2, state[0].dtype
        gradient = self._regularized(values, gradient).astype(dtype, copy=False)
        mean = beta1 * state[0] + (1 - beta1) * gradient
        square = beta2 * state[1] + (1 - beta2) * gradient * gradient
        steps = state[2] + 1
        # Both bias corrections are applied to scalars.
        correction = np.sqrt(1 - beta2**steps)
        size = (rate * correction / (1 - beta1**steps)).astype(dtype)
        floor = (self._epsilon * correction).astype(dtype)
        change = (size * mean / (np.sqrt(square) + floor)).astype(values.dtype, copy=False)
        return values - change, (mean, square, steps)


class AdamW(Adam):
    """`Adam` that first multiplies the weights by `1 - learning_rate * weight_decay`."""

    def __init__(
        self,
        learning_rate: float | LRScheduler = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        parameters: Parameters = None,
        weight_decay: float = 0.01,
        *,
        grad_clip: GradientClip | None = None,
    ) -> None:
        super().__init__(learning_rate, beta1, beta2, epsilon, parameters, weight_decay, grad_clip)

    def _apply_settings(self, weight_decay: Any, grad_clip: Any, **own: Any) -> None:
        if isinstance(weight_decay, _Regularizer):
            raise TypeError("AdamW's weight_decay is a number: give a regularizer to `Adam`")
        super()._apply_settings(None, grad_clip, **own)
        self._decay = float(weight_decay)

    def _update(self, values: Any, gradient: Any, state: State, rate: Any) -> tuple[Any, State]:
        return super()._update(values * (1 - rate * self._decay), gradient, state, rate)


def _require_number(name: str, value: Any) -> None:
    if not isinstance(value, (int, float, np.floating)):
        raise TypeError(f"{name} is a number: give the Tensors to update as `parameters=`")


def _require_fraction(name: str, value: float) -> None:
    _require_number(name, value)
    if not 0 <= value < 1:
        raise ValueError(f"{name} is at least 0 and below 1, not {value}")
