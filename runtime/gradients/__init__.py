"""Reverse-mode differentiation of Programs: one rule for each primitive, used by every mode."""

from .activity import Dependence, NoGradientError
from .arrivals import Arrival, arrivals
from .emitter import Emitter
from .reversal import gradients, obstacle, open_blocks
from .splitting import Backward, split

__all__ = [
    "Arrival",
    "Backward",
    "Dependence",
    "Emitter",
    "NoGradientError",
    "arrivals",
    "gradients",
    "obstacle",
    "open_blocks",
    "split",
]
