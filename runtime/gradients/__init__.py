"""Differentiation and batching of Programs. Every mode uses one reverse rule for each primitive."""

# These add their rules to the table.
from . import (  # noqa: F401
    factorization_rules,
    segment_rules,
    structure_rules,
    view_rule,
    window_rules,
)
from .activity import Dependence, NoGradientError
from .backward_program import Backward, split
from .emitter import Emitter
from .reversal import Cotangent, cotangents, gradients, obstacle, open_blocks
from .used_flags import Presence

__all__ = [
    "Backward",
    "Cotangent",
    "Dependence",
    "Emitter",
    "NoGradientError",
    "Presence",
    "cotangents",
    "gradients",
    "obstacle",
    "open_blocks",
    "split",
]
