"""The linear map, dropout, and the Layers that only reshape."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tostatic.runtime.tensor.array_functions import flatten

from . import functional
from .functional.common import check_dropout
from .layer import Layer
from .param_attr import AttrLike


class Linear(Layer):
    """`x @ weight + bias`, where `weight` is `[in_features, out_features]`.

    With `bias_attr=False`, it has no bias.
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        name: str | None = None,
    ) -> None:
        if weight_attr is False:
            raise ValueError("a Linear needs a weight: only `bias_attr` may be False")
        self.weight = self.create_parameter([in_features, out_features], weight_attr)
        self.bias = self.create_parameter([out_features], bias_attr, is_bias=True)

    def forward(self, x: Any) -> Any:
        return x @ self.weight if self.bias is None else x @ self.weight + self.bias


class Dropout(Layer):
    """`functional.dropout` as a Layer, which `eval()` switches off."""

    # For Layers that were pickled before these settings existed.
    axis: int | Sequence[int] | None = None
    mode = "upscale_in_train"

    def __init__(
        self,
        p: float = 0.5,
        *,
        axis: int | Sequence[int] | None = None,
        mode: str = "upscale_in_train",
        name: str | None = None,
    ) -> None:
        check_dropout(p, mode)
        self.p, self.axis, self.mode = p, axis, mode

    def forward(self, x: Any) -> Any:
        return functional.dropout(x, self.p, self.training, axis=self.axis, mode=self.mode)


class Flatten(Layer):
    """`tostatic.flatten` as a Layer, which by default keeps the first axis."""

    def __init__(self, start_axis: int = 1, stop_axis: int = -1) -> None:
        self.start_axis, self.stop_axis = start_axis, stop_axis

    def forward(self, x: Any) -> Any:
        return flatten(x, self.start_axis, self.stop_axis)


class Identity(Layer):
    """A Layer that returns its input. It accepts any arguments, so it can replace any Layer."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def forward(self, x: Any) -> Any:
        return x
