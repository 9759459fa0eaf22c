"""A `Device` that runs the exact CUDA source on the host, for tests.

It finds wrong values, accesses out of bounds or out of alignment, barriers that only some threads
reach, and results that depend on the order of threads. It uses the host's maths functions and runs
one thread at a time, so it says nothing about a GPU's rounding, memory model or speed.
"""

from .device import DeviceArray, DeviceFault, HostDevice
from .emulation import emulated_gpu

__all__ = ["DeviceArray", "DeviceFault", "HostDevice", "emulated_gpu"]
