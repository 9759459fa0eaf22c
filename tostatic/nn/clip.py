"""Gradient clipping, for an optimizer's `grad_clip`. A parameter's `grad` is never changed."""

from __future__ import annotations

from typing import Any

import numpy as np

from .functional.precision import widened


class GradientClip:
    """Base of the clipping methods."""

    _is_global = False

    def _clipped(self, gradient: Any, total: Any) -> Any:
        """Clip one gradient. If `_is_global`, `total` is the sum of the squares of all of them."""
        raise NotImplementedError


class ClipGradByValue(GradientClip):
    """Clips each element to lie between `min` and `max`. By default, `min` is `-max`."""

    def __init__(self, max: float, min: float | None = None) -> None:
        self.max, self.min = float(max), float(-max if min is None else min)
        if not self.min <= self.max:
            raise ValueError(f"min={self.min} lies above max={self.max}")

    def _clipped(self, gradient: Any, total: Any) -> Any:
        return np.clip(gradient, self.min, self.max)


class ClipGradByNorm(GradientClip):
    """Scales down each gradient whose L2 norm is above `clip_norm`."""

    def __init__(self, clip_norm: float) -> None:
        if not 0 < clip_norm < float("inf"):
            raise ValueError(f"clip_norm is a finite number above 0, not {clip_norm}")
        self.clip_norm = float(clip_norm)

    def _clipped(self, gradient: Any, total: Any) -> Any:
        norm = np.sqrt(total if self._is_global else sum_of_squares(gradient))
        wide = widened(gradient)
        scale = (self.clip_norm / np.maximum(norm, self.clip_norm)).astype(wide.dtype)
        return (wide * scale).astype(gradient.dtype, copy=False)


class ClipGradByGlobalNorm(ClipGradByNorm):
    """Scales down all gradients alike, if their joint L2 norm is above `clip_norm`."""

    _is_global = True


def sum_of_squares(gradient: Any) -> Any:
    """A gradient's squared L2 norm, as float64, so that norms of any dtypes can be added."""
    return np.square(widened(gradient)).sum().astype(np.float64)
