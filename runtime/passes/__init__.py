"""Passes from a Program to a simpler one that does the same."""

from .pipeline import optimize

__all__ = ["optimize"]
