"""Moves arrays between the host and the current GPU, through the `Device` interface alone."""

from __future__ import annotations

import math
import sys
from typing import Any

import numpy as np

from tostatic.kernels import cost, cuda
from tostatic.kernels.cuda.device.interface import NO_MEMORY
from tostatic.kernels.ir import DType

CACHE_LINE = cost.CPU.cache_line_bytes


class _NoDeviceArray:
    """Stands in for `cupy.ndarray` while CuPy is not loaded, when there can be no such array."""


def device_array_type() -> type:
    """`cupy.ndarray`, without importing CuPy."""
    return getattr(sys.modules.get("cupy"), "ndarray", _NoDeviceArray)


def is_on_device(value: Any) -> bool:
    """Whether `value` is a CuPy array. Other libraries' arrays are `exchange.is_foreign`."""
    return issubclass(type(value), device_array_type())


def to_host(array: Any) -> Any:
    """A host copy of a CuPy array; any other value unchanged."""
    return array.get() if is_on_device(array) else array


def empty(shape: tuple[int, ...], dtype: DType, on_device: bool) -> Any:
    """An uninitialised array, aligned so that each row spans as few cache lines as it can."""
    size = math.prod(shape) * dtype.itemsize
    if not on_device:
        memory = np.empty(size + CACHE_LINE, np.uint8)
        return np.ndarray(shape, dtype, memory, -memory.ctypes.data % CACHE_LINE)
    device = cuda.default_device()
    return device.array_in(device.allocate(size) if size else NO_MEMORY, shape, dtype)


def moved(array: Any, on_device: bool) -> Any:
    """The array on the GPU or on the host, with no copy if it is there already."""
    if is_on_device(array) == on_device:
        return array
    if not on_device:
        return array.get()
    result = empty(array.shape, array.dtype, on_device=True)
    if array.size:
        device = cuda.default_device()
        device.upload(device.memory_of(result), np.asarray(array, order="C"))
    return result
