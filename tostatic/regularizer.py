"""Penalties on weights, for an optimizer's `weight_decay` or a `ParamAttr`'s `regularizer`."""

from __future__ import annotations

__all__ = ["L1Decay", "L2Decay"]


class _Regularizer:
    """Base of the penalties, which add `_l1 * sign(weight) + _l2 * weight` to a gradient."""

    _l1 = _l2 = 0.0


class L1Decay(_Regularizer):
    """The penalty `coeff * abs(weight).sum()`."""

    def __init__(self, coeff: float = 0.0) -> None:
        self._l1 = float(coeff)


class L2Decay(_Regularizer):
    """The penalty `coeff * (weight ** 2).sum() / 2`, which a plain `weight_decay` also means."""

    def __init__(self, coeff: float = 0.0) -> None:
        self._l2 = float(coeff)
