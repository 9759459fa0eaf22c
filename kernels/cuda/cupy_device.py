"""The `Device` of a real GPU, and the only module that touches CuPy."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tostatic.kernels.ir import DType

from .device import CudaUnavailableError, Device, Launch, Memory, View
from .nvrtc import INSTALL_ADVICE, compile_cubin, find_nvrtc


def default_device() -> Device:
    """CuPy's current device. Raises `CudaUnavailableError` where there is none."""
    cupy = _find_cupy()
    return _device_numbered(cupy, cupy.cuda.runtime.getDevice())


@functools.cache
def _find_cupy() -> Any:
    try:
        import cupy
    except ImportError as error:
        absent = isinstance(error, ModuleNotFoundError) and error.name == "cupy"
        cause = "is not installed" if absent else f"could not be imported ({error})"
        raise CudaUnavailableError(
            f"The CUDA back end needs CuPy, which {cause}. {INSTALL_ADVICE}"
        ) from error
    try:
        cause = "" if cupy.cuda.runtime.getDeviceCount() else "there is no device"
    except RuntimeError as error:
        cause = str(error)
    if cause:
        raise CudaUnavailableError(
            f"The CUDA back end needs an NVIDIA GPU and its driver, and CuPy finds none ({cause}). "
            'Install a driver as recent as CuPy\'s CUDA version, or use backend="cpu".'
        )
    find_nvrtc()
    return cupy


@functools.cache
def _device_numbered(cupy: Any, number: int) -> Device:
    return CupyDevice(cupy, number)


class CupyDevice:
    """All work goes to CuPy's current stream, and all memory comes from its allocator."""

    def __init__(self, cupy: Any, number: int) -> None:
        self._cupy = cupy
        self._number = number
        device = cupy.cuda.Device(number)
        self._architecture = f"sm_{device.compute_capability}"
        self.multiprocessors: int = device.attributes["MultiProcessorCount"]

    def holds(self, value: object) -> bool:
        return isinstance(value, self._cupy.ndarray)

    def memory_of(self, array: Any) -> Memory:
        if array.size and array.data.device_id != self._number:
            raise ValueError(
                f"an argument is on GPU {array.data.device_id}, "
                f"but the current device is GPU {self._number}"
            )
        if not array.flags.c_contiguous:
            raise ValueError("a kernel's device array must be C-contiguous")
        return Memory(np.uint64(array.data.ptr), array.nbytes, array.data)

    def array_in(self, memory: Memory, shape: tuple[int, ...], dtype: DType) -> Any:
        return self._cupy.ndarray(shape, dtype, memory.owner)

    def allocate(self, size: int) -> Memory:
        pointer = self._cupy.cuda.alloc(size)
        return Memory(np.uint64(pointer.ptr), size, pointer)

    def clear(self, memory: Memory, size: int) -> None:
        memory.owner.memset_async(0, size)

    def copy(self, target: Memory, source: Memory, size: int, target_offset: int = 0) -> None:
        (target.owner + target_offset).copy_from_device_async(source.owner, size)

    def upload(self, target: Memory, source: NDArray[Any]) -> None:
        self.array_in(target, source.shape, source.dtype).set(source)
        # The copy is asynchronous if `source` happens to lie in pinned memory.
        self._cupy.cuda.get_current_stream().synchronize()

    def download(self, target: NDArray[Any], source: Memory) -> None:
        self.array_in(source, target.shape, target.dtype).get(out=target)

    def load(self, source: str, names: Sequence[str]) -> list[Launch]:
        module = self._cupy.RawModule(path=str(compile_cubin(source, self._architecture).path))
        return [module.get_function(name) for name in names]

    def matrix_product(self, result: Memory, left: View, right: View, dtype: DType) -> None:
        product = self.array_in(result, left.shape[:-1] + right.shape[-1:], dtype)
        self._cupy.matmul(self._strided(left, dtype), self._strided(right, dtype), out=product)

    def sort(
        self, result: Memory, source: Memory, shape: tuple[int, int], dtype: DType, positions: bool
    ) -> None:
        # CuPy sorts one row much faster when it is not told that there are rows.
        rows = self.array_in(source, shape[1:] if shape[0] == 1 else shape, dtype)
        ordered = self._cupy.argsort(rows) if positions else self._cupy.sort(rows)
        self._copy_array(result, ordered)

    def nonzero(self, result: Memory, mask: Memory, size: int, count: int) -> None:
        found = self._cupy.flatnonzero(self.array_in(mask, (size,), np.dtype(bool)))
        self._copy_array(result, found[:count])

    def _copy_array(self, target: Memory, array: Any) -> None:
        self.copy(target, self.memory_of(self._cupy.ascontiguousarray(array)), array.nbytes)

    def _strided(self, view: View, dtype: DType) -> Any:
        start = view.memory.owner + view.offset * dtype.itemsize
        strides = tuple(stride * dtype.itemsize for stride in view.strides)
        return self._cupy.ndarray(view.shape, dtype, start, strides)
