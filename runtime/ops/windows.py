"""The geometry of a window that slides over images, which convolution and pooling share.

Images are `[batch, channels, height, width]`. Along each of the last two axes, item `k` of the
window at position `i` is item `i * stride + k * dilation - padding` of the image. Only the padding
before the image is given, since the number of positions implies what follows it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tostatic.kernels.index import Index, Shape, maximum
from tostatic.runtime.ir.program import FLOAT32, FLOAT64, Type

from .structure import Array
from .table import require

DTYPES = (FLOAT32, FLOAT64)


def span_of(window: Index, dilation: int) -> Index:
    """The distance from the first item of a window to the end of its last."""
    return (window - 1) * dilation + 1


def position_count(padded_length: Index, span: Index, stride: int) -> Index:
    """The number of positions at which a window fits along an axis."""
    return maximum((padded_length - span) // stride + 1, 0)


def require_images(*operands: Type) -> None:
    require(all(len(each.shape) == 4 for each in operands), "operands have four axes")
    dtypes = {each.dtype for each in operands}
    require(len(dtypes) == 1 and dtypes <= {*DTYPES}, "operands are all float32 or all float64")


def require_geometry(steps: Sequence[Shape], extents: Sequence[Shape]) -> None:
    """Checks that each attribute is a pair, and that `steps` are positive constants."""
    require(all(len(pair) == 2 for pair in (*steps, *extents)), "it takes a size for each axis")
    are_positive = (isinstance(step, int) and step > 0 for pair in steps for step in pair)
    require(all(are_positive), "strides and dilations are positive constants")


class Canvas:
    """Images inside their padding, cut or extended to exactly what the windows cover."""

    def __init__(
        self,
        shape: Sequence[int],
        window: Sequence[int],
        positions: Sequence[int],
        strides: Sequence[int],
        dilations: Sequence[int],
        padding: Sequence[int],
    ) -> None:
        self._window, self._positions = window, positions
        self._strides, self._dilations = strides, dilations
        lengths = [
            max((count - 1) * stride + (size - 1) * dilation + 1, 0)
            for count, stride, size, dilation in zip(
                positions, strides, window, dilations, strict=True
            )
        ]
        self.shape = (*shape[:2], *lengths)
        kept = [
            max(min(size, length - before), 0)
            for size, length, before in zip(shape[2:], lengths, padding, strict=True)
        ]
        self.covered: Any = (..., *(slice(count) for count in kept))
        """The part of the images that lies on the canvas."""
        self.interior: Any = (..., *(slice(x, x + y) for x, y in zip(padding, kept, strict=True)))
        """The place of that part on the canvas."""

    def holding(self, images: Array, filling: float = 0) -> Array:
        """The canvas with `images` on it, for reading only."""
        covered: Array = images[self.covered]
        if covered.shape == self.shape:
            return covered
        canvas = np.full(self.shape, filling, images.dtype)
        canvas[self.interior] = covered
        return canvas

    def windows(self, canvas: Array) -> Array:
        """A view of a canvas as `[batch, channels, *window, *positions]`."""
        steps = (*self._dilations, *self._strides)
        strides = [x * y for x, y in zip(canvas.strides[2:] * 2, steps, strict=True)]
        return np.lib.stride_tricks.as_strided(
            canvas,
            (*canvas.shape[:2], *self._window, *self._positions),
            (*canvas.strides[:2], *strides),
        )
