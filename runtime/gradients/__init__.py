"""Reverse-mode differentiation of Programs: one rule for each primitive, used by every mode."""

from .activity import Dependence, NoGradientError
from .emitter import Emitter
from .reversal import gradients, obstacle, open_blocks
from .splitting import Backward, split

__all__ = [
    "Backward",
    "Dependence",
    "Emitter",
    "NoGradientError",
    "gradients",
    "obstacle",
    "open_blocks",
    "split",
]
