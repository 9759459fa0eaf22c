"""The loss functions as Layers."""

from __future__ import annotations

from typing import Any

from . import functional
from .layer import Layer


class _Loss(Layer):
    """Base of the loss Layers, which stores their `reduction`."""

    def __init__(self, reduction: str = "mean", name: str | None = None) -> None:
        self.reduction = reduction


class MSELoss(_Loss):
    """`functional.mse_loss` as a Layer."""

    def forward(self, input: Any, label: Any) -> Any:
        return functional.mse_loss(input, label, self.reduction)


class L1Loss(_Loss):
    """`functional.l1_loss` as a Layer."""

    def forward(self, input: Any, label: Any) -> Any:
        return functional.l1_loss(input, label, self.reduction)


class BCEWithLogitsLoss(_Loss):
    """`functional.binary_cross_entropy_with_logits` as a Layer."""

    # Paddle's first argument is a weight, so `reduction` has no position.
    def __init__(self, *, reduction: str = "mean", name: str | None = None) -> None:
        super().__init__(reduction)

    def forward(self, logit: Any, label: Any) -> Any:
        return functional.binary_cross_entropy_with_logits(logit, label, self.reduction)


class CrossEntropyLoss(_Loss):
    """`functional.cross_entropy` as a Layer."""

    # For Layers that were pickled before these settings existed.
    _settings: dict[str, Any] = {}
    weight: Any = None

    def __init__(
        self,
        weight: Any = None,
        ignore_index: int = -100,
        reduction: str = "mean",
        soft_label: bool = False,
        axis: int = -1,
        use_softmax: bool = True,
        label_smoothing: float = 0.0,
        name: str | None = None,
    ) -> None:
        self.weight, self.reduction = weight, reduction
        self._settings = {
            "ignore_index": ignore_index,
            "soft_label": soft_label,
            "axis": axis,
            "use_softmax": use_softmax,
            # Compiled code takes a float as an input, but folds the int 0 and so skips smoothing.
            "label_smoothing": label_smoothing or 0,
        }

    def forward(self, input: Any, label: Any) -> Any:
        return functional.cross_entropy(
            input, label, self.reduction, weight=self.weight, **self._settings
        )
