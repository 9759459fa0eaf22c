"""Layer and batch normalisation."""

from __future__ import annotations

from typing import Any

import numpy as np

from tostatic.runtime.tensor import randomness, special
from tostatic.runtime.tensor.tensor import Tensor

from .precision import narrowed, widened


def layer_norm(
    x: Any,
    normalized_shape: Any,
    weight: Any = None,
    bias: Any = None,
    epsilon: float = 1e-5,
    name: str | None = None,
) -> Any:
    """Gives the last axes, of `normalized_shape`, mean 0 and variance 1, then scales and shifts."""
    shape = (normalized_shape,) if isinstance(normalized_shape, int) else tuple(normalized_shape)
    if x.shape[x.ndim - len(shape) :] != shape:
        raise ValueError(f"the shape {x.shape} does not end in {shape}")
    axes = tuple(range(-len(shape), 0))
    wide = widened(x)
    centred = wide - wide.mean(axes, keepdims=True)
    x = narrowed(centred / np.sqrt((centred * centred).mean(axes, keepdims=True) + epsilon), x)
    x = x if weight is None else x * weight
    return x if bias is None else x + bias


def batch_norm(
    x: Any,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: float = 0.9,
    epsilon: float = 1e-5,
    data_format: str = "NCHW",
    use_global_stats: bool | None = None,
    name: str | None = None,
) -> Any:
    """Gives each channel mean 0 and variance 1, then scales and shifts.

    In training it uses the batch's mean and biased variance, and writes
    `momentum * running + (1 - momentum) * batch` to the running ones. Otherwise it uses those.
    `use_global_stats`, if it is given, overrides `training`.
    """
    if x.ndim < 2:
        raise ValueError(f"batch_norm takes a batch of channels, not the shape {x.shape}")
    axis = 1 if has_channels_first(data_format) else x.ndim - 1
    if running_mean.shape != (x.shape[axis],):
        raise ValueError(
            f"the input has {x.shape[axis]} channels on axis {axis}, "
            f"but the running mean has the shape {running_mean.shape}"
        )
    by_channel = (-1, *[1] * (x.ndim - 1 - axis))
    wide = widened(x)
    if training if use_global_stats is None else not use_global_stats:
        others = tuple(each for each in range(x.ndim) if each != axis)
        # An empty batch has no statistics, and leaves the running ones as they are.
        count = x.size // running_mean.shape[0]
        share, divisor = (1 - momentum) * (count > 0), count + (count == 0)
        mean = _tracked(wide.sum(others) / divisor, running_mean, share)
        centred = wide - mean.reshape(by_channel)
        variance = _tracked((centred * centred).sum(others) / divisor, running_var, share)
    else:
        centred = wide - special.without_gradient(running_mean).reshape(by_channel)
        variance = special.without_gradient(running_var)
    scale = (1 if weight is None else weight) / np.sqrt(variance + epsilon)
    result = centred * scale.reshape(by_channel)
    return narrowed(result if bias is None else result + bias.reshape(by_channel), x)


def _tracked(statistic: Any, running: Any, share: float) -> Any:
    """Moves a running statistic towards the batch's, and returns the one to normalise with.

    That is the batch's, unless the Program is cloned with `for_test`.
    """
    running = running.detach() if isinstance(running, Tensor) else running
    used = randomness.unless_testing(statistic, running)
    running[...] = running + share * (special.without_gradient(used) - running)
    return used


def has_channels_first(data_format: str) -> bool:
    """Whether the channels are axis 1 in this layout. An unknown layout raises ValueError."""
    if data_format not in ("NC", "NCL", "NCHW", "NCDHW", "NLC", "NHWC", "NDHWC"):
        raise ValueError(f'data_format is a layout such as "NCHW" or "NHWC", not {data_format!r}')
    return data_format[1] == "C"
