"""From a Program to a Schedule: inlining, fusion and the buffer plan."""

from .schedule import lower

__all__ = ["lower"]
