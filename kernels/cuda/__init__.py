"""The CUDA back end of the loop IR. Importing it loads neither CuPy nor NVRTC."""

from .cupy_device import default_device
from .device import CudaUnavailableError, Device
from .loading import load, render
from .nvrtc import Cubin, CudaCompileError, compile_cubin

__all__ = [
    "Cubin",
    "CudaCompileError",
    "CudaUnavailableError",
    "Device",
    "compile_cubin",
    "default_device",
    "load",
    "render",
]
