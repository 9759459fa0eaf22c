"""The linear map and dropout."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tostatic.runtime.tensor import randomness

from .precision import narrowed, widened


def linear(x: Any, weight: Any, bias: Any = None, name: str | None = None) -> Any:
    """`x @ weight + bias`, where `weight` is `[inputs, outputs]`."""
    return x @ weight if bias is None else x @ weight + bias


def check_dropout(p: float, mode: str = "upscale_in_train") -> None:
    if not 0 <= p <= 1:
        raise ValueError(f"a probability lies between 0 and 1, not at {p}")
    if mode not in ("upscale_in_train", "downscale_in_infer"):
        raise ValueError(f'mode is "upscale_in_train" or "downscale_in_infer", not {mode!r}')


def dropout(
    x: Any,
    p: float = 0.5,
    training: bool = True,
    *,
    axis: int | Sequence[int] | None = None,
    mode: str = "upscale_in_train",
    name: str | None = None,
) -> Any:
    """Zeroes each element with probability `p`, and scales up the others to keep the mean.

    With `mode="downscale_in_infer"`, it scales by `1 - p` outside training instead. With `axis`,
    one draw is made for each position on those axes, and holds along all others.
    """
    check_dropout(p, mode)
    upscales = mode == "upscale_in_train"
    inferred = x if upscales else x * (1 - p)
    if not training:
        return inferred
    scaled = narrowed(widened(x) * (1 / max(1 - p, 2.0**-24)), x) if upscales else x
    kept = randomness.keep_mask(x if axis is None else _first_along_others(x, axis), 1 - p)
    return randomness.unless_testing(np.where(kept, scaled, 0), inferred)


def _first_along_others(x: Any, axis: int | Sequence[int]) -> Any:
    """A view of `x` in which every axis but those named has the size 1."""
    axes = [axis] if isinstance(axis, int) else axis
    if not all(-x.ndim <= each < x.ndim for each in axes):
        raise ValueError(f"axis={axis} does not fit an array with {x.ndim} axes")
    whole = [each % x.ndim for each in axes]
    return x[tuple(slice(None) if each in whole else slice(1) for each in range(x.ndim))]
