"""Layout and overlap tests on the caller's real arrays. The guards call these on every run."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from tostatic.kernels import cuda
from tostatic.kernels.arrays import address, bounds, is_dense, strided
from tostatic.runtime.base.exchange import GPU_DEVICE_TYPES
from tostatic.runtime.base.transfers import device_array_type


def is_device_array(value: Any) -> bool:
    """Whether a value is a plain CuPy array. A subclass may have operators of its own."""
    return type(value) is device_array_type()


def is_foreign_device_array(value: Any) -> bool:
    """Whether a value is another library's array on a GPU, which CuPy can take with no copy."""
    kind = type(value)
    if issubclass(kind, (np.ndarray, type, device_array_type())):
        return False
    if hasattr(kind, "__dlpack_device__"):
        return value.__dlpack_device__()[0] in GPU_DEVICE_TYPES
    described = inspect.getattr_static(value, "__cuda_array_interface__", None)
    return described is not None and hasattr(value, "__cuda_array_interface__")


def as_device_array(value: Any) -> Any:
    """A CuPy array on the memory of another library's GPU array. None for anything else."""
    if not is_foreign_device_array(value):
        return None
    cuda.default_device()
    cupy = sys.modules["cupy"]
    # DLPack orders the two streams on the device, where the other protocol makes the host wait.
    return cupy.from_dlpack(value) if hasattr(value, "__dlpack__") else cupy.asarray(value)


def is_writeable(array: Any) -> bool:
    return bool(getattr(array.flags, "writeable", True))


def dense_order(array: Any) -> tuple[int, ...] | None:
    """The transposition that makes an array C-contiguous, if there is one."""
    if is_dense(array):
        return tuple(range(array.ndim))
    order = tuple(sorted(range(array.ndim), key=lambda axis: -array.strides[axis]))
    return order if is_dense(array.transpose(order)) else None


def overlaps(arrays: Sequence[Any], written: frozenset[int]) -> frozenset[tuple[int, int]]:
    """The pairs of positions in `arrays`, one at least in `written`, that share an element."""
    owners = {
        id(array if type(array) is np.ndarray and array.base is None else _owner(array))
        for array in arrays
    }
    if len(owners) == len(arrays) and id(None) not in owners:
        return frozenset()
    spans = sorted((*bounds(array), k) for k, array in enumerate(arrays) if array.size)
    pairs = set()
    for rank, (_, end, first) in enumerate(spans):
        for later in range(rank + 1, len(spans)):
            start, _, second = spans[later]
            if start >= end:
                break
            if not written.isdisjoint((first, second)) and _shares(arrays[first], arrays[second]):
                pairs.add((min(first, second), max(first, second)))
    return frozenset(pairs)


def _owner(view: Any) -> Any:
    """The object that allocated an array's memory; None if that is not known."""
    if is_device_array(view):
        # A CuPy array that is made from a pointer has no `base`, though the memory is another's.
        block = view.data.mem
        return block if type(block) is sys.modules["cupy"].cuda.memory.PooledMemory else None
    base = view.base
    return base if type(base) is type(view) and base.base is None else None


def _shares(first: Any, second: Any) -> bool:
    if is_device_array(first) or is_device_array(second):
        return type(first) is type(second)
    try:
        return bool(np.shares_memory(first, second, max_work=10_000))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def span(arrays: Sequence[Any]) -> tuple[int, int]:
    """The first and last-plus-one address that any of the arrays reaches."""
    lows, highs = zip(*map(bounds, arrays), strict=True)
    return min(lows), max(highs)


def joined(arrays: Sequence[Any]) -> tuple[Any, ...] | None:
    """A vector that spans overlapping arrays of one dtype, its size, and each array's offset in it.

    None if their items do not line up.
    """
    starts, size = [*map(address, arrays)], arrays[0].itemsize
    lows, highs = zip(*map(bounds, arrays, starts), strict=True)
    low, anchor, offsets = min(lows), 0, []
    for position, start in enumerate(starts):
        if (start - low) % size:
            return None
        offsets.append((start - low) // size)
        if not is_writeable(arrays[anchor]):
            anchor = position
    count = (max(highs) - low) // size
    return strided(arrays[anchor], low - starts[anchor], (count,), (size,)), count, *offsets
