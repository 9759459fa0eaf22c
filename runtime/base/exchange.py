"""Shares memory with other array libraries, by DLPack and the CUDA array interface."""

from __future__ import annotations

import ctypes
import sys
from typing import Any

import numpy as np

from tostatic.kernels import cuda

from .transfers import is_on_device

IMPORT_FIRST = "pass `tostatic.from_dlpack(x)` or `np.from_dlpack(x)`, which share its memory"

_CPU, _CUDA, _CUDA_MANAGED = 1, 2, 13
GPU_DEVICE_TYPES = (_CUDA, _CUDA_MANAGED)
"""DLPack's codes for CUDA's own and managed memory."""
_CAPSULE = type(np.empty(0).__dlpack__())
_LEGACY, _VERSIONED = b"dltensor", b"dltensor_versioned"

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_capsule_context = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object)(
    ("PyCapsule_GetContext", ctypes.pythonapi)
)
_set_capsule_context = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_void_p)(
    ("PyCapsule_SetContext", ctypes.pythonapi)
)
_MARK = object()


class _Legacy(ctypes.Structure):
    """The start of DLPack's `DLManagedTensor`."""

    _fields_ = (("data", ctypes.c_void_p), ("kind", ctypes.c_int32), ("number", ctypes.c_int32))


class _Versioned(ctypes.Structure):
    """The start of DLPack's `DLManagedTensorVersioned`."""

    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("context", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Legacy),
    )


class _Capsule:
    """A bare DLPack capsule, wrapped in the protocol that `np.from_dlpack` requires."""

    def __init__(self, capsule: Any) -> None:
        self._capsule, self.name = capsule, _capsule_name(capsule)
        if self.name in (b"used_" + _LEGACY, b"used_" + _VERSIONED):
            raise ValueError("this DLPack capsule has been used already: export the array again")
        if self.name not in (_LEGACY, _VERSIONED):
            raise TypeError(f"this capsule is named {self.name!r}, so it holds no DLPack tensor")

    def __dlpack__(self, **options: Any) -> Any:
        return self._capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        pointer = _capsule_pointer(self._capsule, self.name)
        is_legacy = self.name == _LEGACY
        head = (
            _Legacy.from_address(pointer) if is_legacy else _Versioned.from_address(pointer).tensor
        )
        return head.kind, head.number


class _Writable:
    """An array's memory without its read-only flag."""

    def __init__(self, array: Any) -> None:
        self.base = array
        interface = array.__array_interface__
        self.__array_interface__ = {**interface, "data": (interface["data"][0], False)}


def is_capsule(value: Any) -> bool:
    return type(value) is _CAPSULE


def marked(capsule: Any) -> Any:
    """Tags a capsule for `is_marked`, in the context field, which DLPack does not use."""
    _set_capsule_context(capsule, id(_MARK))
    return capsule


def is_marked(value: Any) -> bool:
    """Whether `value` is a DLPack capsule that `marked` has tagged."""
    return is_capsule(value) and _capsule_context(value) == id(_MARK)


def is_foreign(value: Any) -> bool:
    """Whether `value` is another library's array: exportable, but not NumPy's or CuPy's."""
    if isinstance(value, type | np.ndarray | np.generic) or is_on_device(value):
        return False
    if is_capsule(value) or hasattr(type(value), "__dlpack__"):
        return True
    return hasattr(value, "__cuda_array_interface__")


def device_of(array: Any) -> tuple[int, int]:
    """The DLPack device type and number of an array."""
    return (_CUDA, int(array.data.device_id)) if is_on_device(array) else (_CPU, 0)


def export(
    array: Any,
    *,
    stream: Any = None,
    max_version: tuple[int, int] | None = None,
    dl_device: tuple[int, int] | None = None,
    copy: bool | None = None,
) -> Any:
    """A DLPack capsule on the array's memory, with the options of `__dlpack__`."""
    runs_backwards = any(s < 0 and n > 1 for s, n in zip(array.strides, array.shape, strict=True))
    if copy or runs_backwards:
        # torch aborts the process on a negative stride.
        if not copy:
            raise BufferError("a Tensor with a negative stride cannot be shared: export a `copy()`")
        array, copy = array.copy(), None
    elif any(stride < 0 for stride in array.strides):
        array = array[tuple(slice(None, None, -1 if s < 0 else 1) for s in array.strides)]
    if not is_on_device(array) and stream == -1:
        stream = None
    options = {"stream": stream, "max_version": max_version, "dl_device": dl_device, "copy": copy}
    return array.__dlpack__(**{name: x for name, x in options.items() if x is not None})


def imported(source: Any) -> Any:
    """A NumPy or CuPy array on the memory of `source`, which it keeps alive."""
    if isinstance(source, np.ndarray) or is_on_device(source):
        return source[...]
    if is_capsule(source):
        holder = _Capsule(source)
    elif hasattr(type(source), "__dlpack__"):
        holder = source
    elif hasattr(source, "__cuda_array_interface__"):
        return _cupy().asarray(source)
    else:
        raise TypeError(
            f"a {type(source).__name__} is neither a DLPack capsule nor has `__dlpack__`: "
            "use `to_tensor`, which copies"
        )
    kind = holder.__dlpack_device__()[0]
    if kind in GPU_DEVICE_TYPES:
        return _cupy().from_dlpack(source)
    try:
        array = np.from_dlpack(holder)
    except RuntimeError as error:
        raise TypeError(f"a Tensor cannot be made on this memory: {error}") from None
    # A legacy capsule has no read-only flag. NumPy assumes read-only, but other consumers do not.
    is_legacy = isinstance(holder, _Capsule) and holder.name == _LEGACY
    return np.asarray(_Writable(array)) if is_legacy else array


def as_native(value: Any) -> Any:
    """Another library's array as a NumPy or CuPy array on its memory; anything else as it is."""
    return imported(value) if is_foreign(value) else value


def _cupy() -> Any:
    cuda.default_device()
    return sys.modules["cupy"]
