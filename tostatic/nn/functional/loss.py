"""Loss functions."""

from __future__ import annotations

from typing import Any

import numpy as np

from .activation import log_softmax
from .precision import is_half, narrowed, widened


def _reduced(losses: Any, reduction: str) -> Any:
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f'reduction is "mean", "sum" or "none", not {reduction!r}')
    if reduction == "none":
        return losses
    return losses.mean() if reduction == "mean" else losses.sum()


def mse_loss(input: Any, label: Any, reduction: str = "mean", name: str | None = None) -> Any:
    """The squared-error loss, `(input - label) ** 2`."""
    difference = input - label
    return narrowed(_reduced(np.square(widened(difference)), reduction), difference)


def l1_loss(input: Any, label: Any, reduction: str = "mean", name: str | None = None) -> Any:
    """The absolute-error loss. `reduction` is "mean", "sum" or "none", as for every loss."""
    return _reduced(np.abs(input - label), reduction)


def binary_cross_entropy_with_logits(
    logit: Any, label: Any, reduction: str = "mean", *, name: str | None = None
) -> Any:
    """The cross entropy of `sigmoid(logit)` against labels between 0 and 1."""
    if np.ndim(label) not in (0, np.ndim(logit)):
        raise ValueError(f"labels of shape {label.shape} do not fit logits of shape {logit.shape}")
    return _reduced(np.logaddexp(0, logit) - logit * label, reduction)


def cross_entropy(
    input: Any,
    label: Any,
    reduction: str = "mean",
    *,
    weight: Any = None,
    ignore_index: int = -100,
    soft_label: bool = False,
    axis: int = -1,
    use_softmax: bool = True,
    label_smoothing: float = 0.0,
    name: str | None = None,
) -> Any:
    """Softmax cross entropy.

    `input` has logits on `axis`, or probabilities if `use_softmax` is off. An integer `label`
    holds classes, and one of floats probabilities. Items labelled `ignore_index` have no loss and
    do not count in the mean. With a `weight` for each class, the mean is a weighted one.
    """
    if not 0 <= label_smoothing <= 1:
        raise ValueError(f"label_smoothing lies between 0 and 1, not at {label_smoothing}")
    is_soft = label.dtype.kind == "f"
    if (is_soft or soft_label) and label.shape != input.shape:
        raise ValueError("class numbers are integers, and probabilities have the logits' shape")
    scores = log_softmax(widened(input), axis) if use_softmax else np.log(widened(input))
    if axis != -1:
        scores = np.moveaxis(scores, axis, -1)
        label = np.moveaxis(label, axis, -1) if label.ndim == input.ndim else label
    if weight is not None and weight.shape != scores.shape[-1:]:
        raise ValueError(f"weights of shape {weight.shape} do not fit {scores.shape[-1]} classes")
    if is_soft or soft_label:
        losses, counts = _soft_losses(scores, label, weight, label_smoothing)
    else:
        losses, counts = _hard_losses(scores, label, weight, label_smoothing, ignore_index)
    if reduction == "mean" and counts is not None:
        total = counts.sum().astype(losses.dtype)
        # If every item is ignored, the loss is 0. With no items at all it is NaN, like any mean.
        loss = losses.sum() / np.where(total == 0, losses.size > 0, total)
    else:
        loss = _reduced(losses, reduction)
    return loss if is_soft and not is_half(label) else narrowed(loss, input)


def _soft_losses(scores: Any, label: Any, weight: Any, smoothing: float) -> tuple[Any, Any]:
    """The loss of each item against probabilities, and its weight if classes have any."""
    if smoothing:
        label = (1 - smoothing) * label + smoothing / label.shape[-1]
    losses = -(scores * label).sum(-1)
    if weight is None:
        return losses, None
    counts = (label * weight).sum(-1)
    return losses * counts, counts


def _hard_losses(
    scores: Any, label: Any, weight: Any, smoothing: float, ignore_index: int
) -> tuple[Any, Any]:
    """The loss of each item against its class, and how much the item counts in a mean."""
    classes = label if label.ndim == scores.ndim else label[..., None]
    if classes.shape != (*scores.shape[:-1], 1):
        raise ValueError(f"labels of shape {label.shape} do not fit logits of shape {scores.shape}")
    classes = classes.astype(np.int64)
    is_kept = classes != ignore_index
    # A negative number would count from the end, so it is put out of range instead.
    classes = np.where(is_kept, np.where(classes < 0, scores.shape[-1], classes), 0)
    losses, is_kept = -np.take_along_axis(scores, classes, -1)[..., 0], is_kept[..., 0]
    if smoothing:
        losses = (1 - smoothing) * losses - smoothing * scores.mean(-1)
    if weight is None:
        return np.where(is_kept, losses, 0), is_kept
    counts = np.take(weight, classes[..., 0])
    if smoothing:
        counts = (1 - smoothing) * counts + smoothing * weight.mean()
    return np.where(is_kept, losses * counts, 0), np.where(is_kept, counts, 0)
