"""Learning-rate schedules. The rate is an input of a compiled step, so none recompiles it."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

__all__ = ["CosineAnnealingDecay", "ExponentialDecay", "LRScheduler", "LinearWarmup", "StepDecay"]


class LRScheduler:
    """Base of schedules: define `get_lr` from `base_lr` and `last_epoch`; `step` advances it."""

    def __init__(self, learning_rate: float) -> None:
        self.base_lr = float(learning_rate)
        self.step(0)

    def get_lr(self) -> float:
        """The rate for `last_epoch`."""
        raise NotImplementedError(f"{type(self).__name__} defines no `get_lr`")

    def step(self, epoch: int | None = None) -> None:
        """Move on by one step, or to `epoch`."""
        # A float is an input of a compiled step. An int would cost one more compilation.
        self._epoch: float = self._epoch + 1 if epoch is None else float(epoch)
        self.last_lr = float(self.get_lr())

    @property
    def last_epoch(self) -> int:
        """The number of steps so far."""
        return int(self._epoch)

    def state_dict(self) -> dict[str, Any]:
        """The schedule's progress, as `last_epoch` and `last_lr`."""
        return {"last_epoch": self.last_epoch, "last_lr": self.last_lr}

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Go on from where the schedule was when `state_dict` was called."""
        self._epoch, self.last_lr = float(state_dict["last_epoch"]), float(state_dict["last_lr"])

    def __call__(self) -> float:
        return self.last_lr


class StepDecay(LRScheduler):
    """Multiplies the rate by `gamma` every `step_size` steps."""

    def __init__(self, learning_rate: float, step_size: int, gamma: float = 0.1) -> None:
        if step_size < 1:
            raise ValueError(f"step_size is at least 1, not {step_size}")
        self.step_size, self.gamma = step_size, gamma
        super().__init__(learning_rate)

    def get_lr(self) -> float:
        """`base_lr * gamma ** (last_epoch // step_size)`."""
        return self.base_lr * self.gamma ** (self.last_epoch // self.step_size)


class ExponentialDecay(StepDecay):
    """Multiplies the rate by `gamma` on every step."""

    def __init__(self, learning_rate: float, gamma: float) -> None:
        super().__init__(learning_rate, 1, gamma)


class CosineAnnealingDecay(LRScheduler):
    """Lowers the rate along half a cosine, to `eta_min` in `T_max` steps."""

    def __init__(self, learning_rate: float, T_max: int, eta_min: float = 0.0) -> None:
        if T_max < 1:
            raise ValueError(f"T_max is at least 1, not {T_max}")
        self.T_max, self.eta_min = T_max, eta_min
        super().__init__(learning_rate)

    def get_lr(self) -> float:
        """The rate at `last_epoch`, on the cosine from `base_lr` to `eta_min`."""
        height = (1 + math.cos(math.pi * self.last_epoch / self.T_max)) / 2
        return self.eta_min + (self.base_lr - self.eta_min) * height


class LinearWarmup(LRScheduler):
    """Goes from `start_lr` to `end_lr` in `warmup_steps`, and then follows `learning_rate`.

    That is a number, or a schedule whose steps count from the end of the warm-up.
    """

    def __init__(
        self, learning_rate: float | LRScheduler, warmup_steps: int, start_lr: float, end_lr: float
    ) -> None:
        if warmup_steps < 1:
            raise ValueError(f"warmup_steps is at least 1, not {warmup_steps}")
        if not 0 <= start_lr < end_lr:
            raise ValueError(f"a warm-up rises from 0 or more, not from {start_lr} to {end_lr}")
        self.learning_rate = (
            learning_rate if isinstance(learning_rate, LRScheduler) else float(learning_rate)
        )
        self.warmup_steps, self.start_lr, self.end_lr = warmup_steps, start_lr, end_lr
        super().__init__(start_lr)

    def get_lr(self) -> float:
        """The rate at `last_epoch`, on the warm-up line or from `learning_rate` after it."""
        if self.last_epoch < self.warmup_steps:
            done = self.last_epoch / self.warmup_steps
            return self.start_lr + (self.end_lr - self.start_lr) * done
        if not isinstance(self.learning_rate, LRScheduler):
            return self.learning_rate
        self.learning_rate.step(self.last_epoch - self.warmup_steps)
        return self.learning_rate()

    def state_dict(self) -> dict[str, Any]:
        """The progress of the warm-up, and under "LinearWarmup_LR" that of its schedule."""
        state = super().state_dict()
        if isinstance(self.learning_rate, LRScheduler):
            state["LinearWarmup_LR"] = self.learning_rate.state_dict()
        return state

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Restore the progress of the warm-up and of its schedule."""
        if isinstance(self.learning_rate, LRScheduler):
            self.learning_rate.set_state_dict(state_dict["LinearWarmup_LR"])
        super().set_state_dict(state_dict)
