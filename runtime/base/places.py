"""Places: the device on which a Tensor lives or a Program runs."""

from __future__ import annotations

import contextlib
import sys
from dataclasses import dataclass
from typing import Any

from tostatic.kernels import cuda

from .transfers import is_on_device


@dataclass(frozen=True)
class CPUPlace:
    """The CPU and its memory, as a place for Tensors and Programs."""

    __module__ = "tostatic"  # the stable path, which pickles record


@dataclass(frozen=True)
class CUDAPlace:
    """A GPU, by its number."""

    __module__ = "tostatic"  # the stable path, which pickles record

    device_id: int = 0

    def __post_init__(self) -> None:
        if type(self.device_id) is not int or self.device_id < 0:
            raise ValueError(f"a GPU's number is an int of at least 0, not {self.device_id!r}")


def require_place(place: object) -> None:
    if not isinstance(place, CPUPlace | CUDAPlace | None):
        raise TypeError(f"a place is CPUPlace() or CUDAPlace(i), not {place!r}")


def on(place: CPUPlace | CUDAPlace | None) -> contextlib.AbstractContextManager[Any]:
    """A context in which a `CUDAPlace` is CuPy's current device. Other places change nothing."""
    if not isinstance(place, CUDAPlace):
        return contextlib.nullcontext()
    cuda.default_device()
    device: contextlib.AbstractContextManager[Any] = sys.modules["cupy"].cuda.Device(
        place.device_id
    )
    return device


def place_of(array: Any) -> CPUPlace | CUDAPlace:
    return CUDAPlace(int(array.data.device_id)) if is_on_device(array) else CPUPlace()


def moved_to(array: Any, place: CPUPlace | CUDAPlace) -> Any:
    """The array at that place, with no copy if it is there already."""
    if place_of(array) == place:
        return array
    if isinstance(place, CPUPlace):
        return array.get()
    with on(place):
        return sys.modules["cupy"].array(array)
