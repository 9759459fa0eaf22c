"""Reverse-mode differentiation of Programs: one rule for each primitive, used by every mode."""

from .activity import Dependence, NoGradientError
from .reversal import gradients
from .splitting import Backward, split

__all__ = ["Backward", "Dependence", "NoGradientError", "gradients", "split"]
