"""Casts by which functions of float16 arrays compute in float32."""

from __future__ import annotations

from typing import Any

import numpy as np


def is_half(x: Any) -> bool:
    return bool(getattr(x, "dtype", None) == np.float16)


def widened(x: Any) -> Any:
    """Cast float16 to float32, since squares and sums overflow long before a result does."""
    return x.astype(np.float32) if is_half(x) else x


def narrowed(result: Any, like: Any) -> Any:
    """Undoes `widened`: casts `result` back to float16 if `like` has that dtype."""
    return result.astype(np.float16) if is_half(like) else result
