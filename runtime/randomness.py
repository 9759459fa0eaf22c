"""The one stream of random numbers behind `randn`, initial weights and dropout.

Compiled code draws from it through host ops, so it gets the very numbers that eager code would.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from .staging.host import Result, call_on_host
from .staging.stage import active_stage
from .tape.windows import module_of
from .tensor import Tensor, apply

_generator = np.random.default_rng()
_MIXING = ((16, 0x7FEB352D), (15, 0x846CA68B))


def seed(seed: int) -> None:
    """Restart the stream, so that what is drawn from it repeats."""
    if active_stage() is not None:
        call_on_host("seed", _restart, (seed,), {})
    else:
        _restart(seed)


def generator() -> np.random.Generator:
    return _generator


def _restart(seed: int) -> None:
    global _generator
    _generator = np.random.default_rng(operator.index(seed))


def _draw(name: str, method: Callable[[Any, Any], Any], shape: Any, dtype: Any) -> Any:
    dtype = np.dtype(dtype)
    shape = tuple(shape) if isinstance(shape, list | tuple) else (shape,)

    def run(*sizes: int) -> list[Any]:
        return [np.asarray(method(_generator, sizes), dtype)]

    if active_stage() is None:
        return run(*shape)[0]
    from .functions.conversion import to_shape

    return call_on_host(name, run, shape, {}, [Result(dtype, to_shape(shape))])[0]


def _require_float(dtype: Any) -> None:
    if np.dtype(dtype).kind != "f":
        raise TypeError(f"random numbers are floats, not {np.dtype(dtype)}")


def normal(shape: Any, dtype: Any = "float32") -> Any:
    _require_float(dtype)
    return _draw("randn", np.random.Generator.standard_normal, shape, dtype)


def uniform(shape: Any, dtype: Any = "float32") -> Any:
    """In [0, 1)."""
    _require_float(dtype)
    # Rounding a wider float could give 1.
    steps = 2 ** (np.finfo(dtype).nmant + 1)
    return _draw(
        "rand", lambda source, size: source.integers(steps, size=size) / steps, shape, dtype
    )


def keep_mask(like: Any, probability: Any) -> Any:
    """True for each element of `like`, with that probability.

    Only a key is drawn. The rest is a hash of each position, so it is computed where the data is,
    and fuses with its use.
    """
    keys = [
        _draw("dropout", lambda source, size: source.integers(2**32), (), np.uint32)[()]
        for _ in _MIXING
    ]
    module = module_of(like._data if isinstance(like, Tensor) else like)
    bits = apply(module.arange, like.size).astype(np.uint32)
    for key, (shift, factor) in zip(keys, _MIXING, strict=True):
        bits = bits + key
        bits = (bits ^ (bits >> shift)) * factor
    fraction = ((bits ^ (bits >> 16)) >> 8).astype(np.float32) * 2.0**-24
    mask = (fraction < probability).reshape(like.shape)
    return mask if isinstance(like, Tensor) else mask._data
