"""The one stream of random numbers behind `randn`, initial weights and dropout.

Compiled code draws from it through host ops, so it gets the very numbers that eager code would.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tostatic.runtime.functions.conversion import to_shape
from tostatic.runtime.ir.program import BOOL, Type
from tostatic.runtime.ops import structure
from tostatic.runtime.staging.context import active_context, eagerly
from tostatic.runtime.staging.host import Result, call_on_host
from tostatic.runtime.staging.values import Scalar, Staged

from .tape.windows import module_of
from .tensor import Tensor, apply, unwrapped

_generator = np.random.default_rng()
_MIXING = ((16, 0x7FEB352D), (15, 0x846CA68B))
"""The shift and the multiplier of each round of the integer hash in `keep_mask`."""


def seed(seed: int) -> None:
    """Seed the random numbers of `randn`, dropout, the initializers and the like."""
    with eagerly():
        if active_context() is not None:
            call_on_host("seed", _restart, (seed,), {})
        else:
            _restart(seed)


def _restart(seed: int) -> None:
    global _generator
    _generator = np.random.default_rng(operator.index(seed))


def _draw(name: str, method: Callable[..., Any], shape: Any, dtype: Any, *settings: Any) -> Any:
    """Calls `method(generator, shape, *settings)`: now, or as a host op while tracing."""
    dtype = np.dtype(dtype)
    is_sequence = isinstance(shape, list | tuple) or getattr(shape, "ndim", 0) > 0
    shape = unwrapped(tuple(shape) if is_sequence else (shape,), Tensor._untracked)
    arguments, rank = (*shape, *unwrapped(settings, Tensor._untracked)), len(shape)

    def run(*given: Any) -> list[Any]:
        return [np.asarray(method(_generator, given[:rank], *given[rank:]), dtype)]

    if active_context() is None:
        return run(*arguments)[0]
    return call_on_host(name, run, arguments, {}, [Result(dtype, to_shape(shape))])[0]


def _require_float(dtype: Any) -> None:
    if np.dtype(dtype).kind != "f":
        raise TypeError(f"random numbers are floats, not {np.dtype(dtype)}")


def normal(shape: Any, dtype: Any = "float32") -> Any:
    _require_float(dtype)
    return _draw("randn", np.random.Generator.standard_normal, shape, dtype)


def uniform(shape: Any, dtype: Any = "float32") -> Any:
    """An array of draws from the uniform distribution on [0, 1)."""
    _require_float(dtype)
    # Rounding a wider float could give 1.
    steps = 2 ** (np.finfo(dtype).nmant + 1)
    return _draw(
        "rand", lambda source, size: source.integers(steps, size=size) / steps, shape, dtype
    )


def integers(low: Any, high: Any, shape: Any, dtype: Any) -> Any:
    """An array of random integers in [low, high)."""

    def draw(source: Any, size: Any, low: Any, high: Any) -> Any:
        return source.integers(low, high, size, dtype)

    return _draw("randint", draw, shape, dtype, low, high)


def permutation(count: Any, dtype: Any) -> Any:
    return _draw("randperm", lambda source, size: source.permutation(int(*size)), [count], dtype)


def unless_testing(dropped: Any, kept: Any) -> Any:
    """Selects `dropped`, or `kept` once the Program has been cloned with `for_test`.

    Only Programs that are handed out or built by hand can be cloned, so others get `dropped`.
    """
    data = dropped._data if isinstance(dropped, Tensor) else dropped
    if not (isinstance(data, Staged) and getattr(data.context, "exporting", False)):
        return dropped
    context = data.context
    with context.active():
        training = context.builder.variable(Type(BOOL), "training")
        context.builder.append(structure.constant, [], [training], value=np.array(True))
        context.builder.block.ops[-1].tells_training = True
        context.evaluator.opaque.add(training)
        return np.where(Scalar(training), dropped, kept)


def keep_mask(like: Any, probability: Any) -> Any:
    """A dropout mask with the shape of `like`: each element is True with this probability.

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
