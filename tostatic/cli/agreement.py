"""Checks that a contender of `tostatic bench` computes what the plain function does."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

import tostatic
from tostatic.runtime.base import transfers

from .messages import CommandError


def numbers_in(value: Any) -> list[Any]:
    """The host arrays and the numbers in a value, with those in its containers and attributes."""
    if isinstance(value, tostatic.Tensor):
        value = value.numpy()
    if isinstance(value, np.ndarray | np.generic | int | float | complex):
        return [value]
    if transfers.is_on_device(value):
        return [value.get()]
    items = value if isinstance(value, list | tuple | dict) else getattr(value, "__dict__", ())
    items = items.values() if isinstance(items, dict) else items
    return [array for item in items for array in numbers_in(item)]


def largest_error(
    name: str, found: Sequence[Any], expected: Sequence[Any], tolerance: float | None
) -> float:
    """The largest error of any value, relative to that value's largest item.

    Raises `CommandError` if the contender `name` does not agree within the tolerance.
    """

    def disagree(how: str) -> CommandError:
        return CommandError(f"{name} does not agree, so nothing is reported: {how}")

    if len(found) != len(expected):
        raise disagree(f"it gives {len(found)} arrays and numbers, not {len(expected)}")
    largest = 0.0
    for position, (got, wanted) in enumerate(zip(found, expected, strict=True)):
        # A Python number that control flow merges with a NumPy scalar comes back as one.
        is_untyped = not isinstance(wanted, np.ndarray | np.generic)
        got, wanted = np.asarray(got), np.asarray(wanted)
        if is_untyped and np.can_cast(wanted.dtype, got.dtype, "same_kind"):
            wanted = wanted.astype(got.dtype)
        if (got.dtype, got.shape) != (wanted.dtype, wanted.shape):
            types = [f"{x.dtype}{list(x.shape)}" for x in (got, wanted)]
            raise disagree(f"value {position} is {types[0]}, not {types[1]}")
        differs = (got != wanted) & ((got == got) | (wanted == wanted))
        if not differs.any():
            continue
        is_inexact = wanted.dtype.kind in "fc"
        scale = np.abs(wanted[np.isfinite(wanted)] * 1.0).max(initial=0) or 1.0
        error = float(np.abs(got[differs] * 1.0 - wanted[differs]).max() / scale)
        usual = float(np.finfo(wanted.dtype).eps) ** 0.5 if is_inexact else -1.0
        if not error <= (usual if tolerance is None else tolerance):
            raise disagree(f"value {position} is off by {error:.1e}; --tolerance sets the limit")
        largest = max(largest, error)
    return largest
