"""ONNX forms of convolution and pooling, which are ONNX's own operators."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tostatic.kernels.index import Index, Shape
from tostatic.runtime.ir.program import INT64, Operation
from tostatic.runtime.ops.windows import position_count, span_of

from .graph import NotConvertible, Value
from .tensors import Tensors

_STEPS_OF_A_NORM = 5
"""The most arithmetic ops that a bias and a batch norm put after a convolution."""


def _images(tensors: Tensors, op: Operation) -> Value:
    if op.inputs[0].dtype != np.float32:
        raise NotConvertible("ONNX Runtime convolves and pools only float32")
    return tensors.full(op.inputs[0])


def _padding_after(length: Index, span: Index, stride: int, before: Index, size: Index) -> Any:
    """The constant padding after an axis that gives `size` positions, or None if none does."""
    if not isinstance(span, int) or not isinstance(before, int):
        return None
    needed = (size - 1) * stride + span - before - length
    # Equal padding on both sides is what runtimes are fastest with.
    for after in (before, *([max(needed, 0)] if isinstance(needed, int) else range(span + stride))):
        if position_count(before + length + after, span, stride) == size:
            return after
    return None


class _Padding:
    """An op's padding: the attribute `pads` if it is constant, and otherwise a Pad node."""

    def __init__(self, tensors: Tensors, op: Operation, spans: Shape) -> None:
        lengths, before = op.inputs[0].shape[2:], op.attributes["padding"]
        axes = [*zip(lengths, spans, op.attributes["strides"], before, op.attributes["size"])]  # noqa: B905
        after = [_padding_after(*axis) for axis in axes]
        self.is_constant = None not in after
        self.pads = [*before, *after] if self.is_constant else [0] * 4
        needed = [(n - 1) * stride + span - x - length for length, span, stride, x, n in axes]
        self._tensors, self._widths = tensors, (0, 0, *before, 0, 0, *needed)

    def applied(self, images: Value, filling: float = 0) -> Value:
        if self.is_constant:
            return images
        return images.apply("Pad", self._tensors.vector(self._widths), filling)


def convolution(tensors: Tensors, op: Operation) -> Value:
    images, filters, dilations = _images(tensors, op), op.inputs[1], op.attributes["dilations"]
    padding = _Padding(tensors, op, tuple(map(span_of, filters.shape[2:], dilations)))
    return padding.applied(images).apply(
        "Conv",
        tensors.full(filters),
        strides=op.attributes["strides"],
        dilations=dilations,
        pads=padding.pads,
        group=op.attributes["groups"],
    )


def follows_convolution(op: Operation) -> bool:
    """Whether only the steps of a bias and a batch norm lie between a convolution and this op."""
    source: Operation | None = op
    for _ in range(_STEPS_OF_A_NORM):
        if source is not None and source.type in ("add", "subtract", "multiply", "divide"):
            source = source.inputs[0].producer
    return source is not None and source.type == "convolution"


def _pooling_attributes(op: Operation, padding: _Padding) -> dict[str, Any]:
    window = op.attributes["window"]
    if not all(isinstance(length, int) for length in window):
        raise NotConvertible("the size of its window is known only at run time")
    return {"kernel_shape": window, "strides": op.attributes["strides"], "pads": padding.pads}


def max_pool(tensors: Tensors, op: Operation) -> Value:
    """Converts max pooling, which gives either the maxima or their positions."""
    padding = _Padding(tensors, op, op.attributes["window"])
    images = padding.applied(_images(tensors, op), -math.inf)
    if not op.attributes["positions"]:
        return images.apply("MaxPool", **_pooling_attributes(op, padding))
    if not padding.is_constant:
        raise NotConvertible("it gives positions, and its padding is known only at run time")
    outputs = [tensors.graph.value(dtype) for dtype in (images.dtype, INT64)]
    tensors.graph.append("MaxPool", [images], outputs, **_pooling_attributes(op, padding))
    # ONNX counts positions through the whole batch.
    height, width = op.inputs[0].shape[2:]
    return outputs[1].apply("Mod", tensors.scalar(height * width))


def average_pool(tensors: Tensors, op: Operation) -> Value:
    """Converts average pooling.

    A runtime counts the zeros of a Pad node, so an exclusive mean is then divided by the share of
    each window that lies in the image.
    """
    images, lengths = _images(tensors, op), op.inputs[0].shape[2:]
    window, exclusive = op.attributes["window"], op.attributes["exclusive"]
    if (window, op.attributes["padding"], op.attributes["size"]) == (lengths, (0, 0), (1, 1)):
        return images.apply("GlobalAveragePool")
    padding = _Padding(tensors, op, window)

    def mean(x: Value) -> Value:
        attributes = _pooling_attributes(op, padding)
        return padding.applied(x).apply(
            "AveragePool", count_include_pad=1 - exclusive, **attributes
        )

    if padding.is_constant or not exclusive:
        return mean(images)
    ones = images.like(1).apply("Expand", tensors.vector((1, 1, *lengths)))
    return mean(images).apply("Div", mean(ones))
