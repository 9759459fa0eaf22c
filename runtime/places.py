"""Where a Tensor lives, or a Program runs."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class CPUPlace:
    """The host."""


@dataclass(frozen=True)
class CUDAPlace:
    """A GPU, by its number."""

    device_id: int = 0

    def __post_init__(self) -> None:
        if type(self.device_id) is not int or self.device_id < 0:
            raise ValueError(f"a GPU's number is an int of at least 0, not {self.device_id!r}")


def require_place(place: object) -> None:
    if not isinstance(place, CPUPlace | CUDAPlace | None):
        raise TypeError(f"a place is CPUPlace() or CUDAPlace(i), not {place!r}")
